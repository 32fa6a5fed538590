"""Attempts in a store.

All records of an attempt share one name, its id, which is hex: a hash of the run id and step name, a hash of
the context, its time inverted, and a random tail. So one listing finds the attempts of a step, or of a
manifest, newest first. The outcome is in a file's name, where damage to the content cannot change it.
"""

import os
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import TypeVar, get_args

import msgspec

from runfacts.model.attempt import END_SCHEMA, Attempt, Declarations, End, Outcome, Start
from runfacts.model.canonical import pretty, short_hash
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Run
from runfacts.settings import Limits
from runfacts.store import index
from runfacts.store.backend import Backend

PREFIX = "attempts/"
_SLOT_DIGITS = 36

T = TypeVar("T")


def step_prefix(run_id: str, step: str) -> str:
    """Start of the id of every attempt of a step in a run, whatever its partition, index or try."""
    return short_hash(run_id, step, digits=24)


def slot_prefix(run: Run) -> str:
    """Start of the id of every attempt with this very context."""
    context = msgspec.structs.astuple(run.context) if run.context else ()
    return step_prefix(run.run_id, run.transformation.id) + short_hash(*context[:6], digits=12)


def new_attempt_id(run: Run, time: int, tail: str | None = None) -> str:
    return slot_prefix(run) + index.inverted_time(time) + (tail or os.urandom(4).hex())


def time_of(attempt_id: str) -> int:
    """Return the time that orders an attempt. It is later than its start if another clock was ahead."""
    return index.time_in(attempt_id[_SLOT_DIGITS:])


def key_prefix(attempt_id: str) -> str:
    """Start of the key of each record of the attempts whose ids start like this."""
    return f"{PREFIX}{attempt_id[:3]}/{attempt_id}"


def must_last(key: str) -> bool:
    """Syncing is much of a step's cost. Without its start or its success, a run is at worst unconfirmed."""
    return not key.endswith((".start.json", ".end-succeeded.json"))


class Attempts:
    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend = backend
        self._limits = limits

    def start(self, attempt_id: str, start: Start) -> None:
        self.index_outputs(attempt_id, start, [watched.entry for watched in start.declared.outputs])
        self._write(f"{key_prefix(attempt_id)}.start.json", start)

    def index_outputs(self, attempt_id: str, start: Start, outputs: list[Entry]) -> None:
        """Index what an attempt sets out to write, so that `gate` knows who touched it last."""
        self._backend.mark(index.attempt_markers(attempt_id, time_of(attempt_id), start.run.run_id, outputs))

    def amend(self, attempt_id: str, number: int, declared: Declarations) -> None:
        """Keep what a step declared after it began, for the process that resumes it."""
        self._write(f"{key_prefix(attempt_id)}.more-{number:06}.json", declared)

    def link(self, attempt_id: str, manifest_id: str) -> None:
        self._backend.mark([f"{key_prefix(attempt_id)}.manifest-{manifest_id}"])

    def mark_overlapped(self, attempt_ids: Iterable[str]) -> None:
        self._backend.mark([f"{key_prefix(attempt_id)}.overlapped" for attempt_id in attempt_ids])

    def end(self, attempt_id: str, outcome: Outcome, ended_at: str | None) -> None:
        record = End(schema=END_SCHEMA, ended_at=ended_at, outcome=outcome)
        self._write(f"{key_prefix(attempt_id)}.end-{outcome}.json", record)

    def find(self, id_prefix: str) -> Iterator[Attempt]:
        """Yield the attempts whose ids start like this; with "", all of them."""
        keys = self._backend.keys(key_prefix(id_prefix) if id_prefix else PREFIX)
        names = (key.rpartition("/")[2].split(".") for key in keys)
        for attempt_id, records in groupby(
            (name for name in names if len(name) > 1), key=lambda name: name[0]
        ):
            kinds = [record[1] for record in records]
            manifests = [kind.removeprefix("manifest-") for kind in kinds if kind.startswith("manifest-")]
            # Airflow can report both a skip and a success for one try. Anything but success wins.
            ends = [outcome for outcome in get_args(Outcome) if f"end-{outcome}" in kinds]
            outcome = ends[-1] if ends else None
            yield Attempt(attempt_id, manifests[0] if manifests else None, outcome, "overlapped" in kinds)

    def get(self, attempt_id: str) -> Attempt | None:
        return next(self.find(attempt_id), None)

    def of_manifest(self, run: Run, manifest_id: str) -> Attempt | None:
        return next((one for one in self.find(slot_prefix(run)) if one.manifest_id == manifest_id), None)

    def read_start(self, attempt_id: str) -> Start | None:
        return self._read(f"{key_prefix(attempt_id)}.start.json", Start)

    def read_end(self, attempt: Attempt) -> End | None:
        return self._read(f"{key_prefix(attempt.id)}.end-{attempt.outcome}.json", End)

    def read_amendments(self, attempt_id: str) -> list[Declarations | None]:
        return [
            self._read(key, Declarations) for key in self._backend.keys(f"{key_prefix(attempt_id)}.more-")
        ]

    def _write(self, key: str, record: Start | Declarations | End) -> None:
        self._backend.write(key, pretty(record), must_last(key))

    def _read(self, key: str, model: type[T]) -> T | None:
        """Return a record, or None if it is missing or damaged."""
        try:
            data = self._backend.read(key, self._limits.max_document_bytes)
            return None if data is None else msgspec.json.decode(data, type=model)
        except (msgspec.DecodeError, DocumentError, UnicodeDecodeError, RecursionError):
            return None
