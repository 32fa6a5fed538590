"""Attempts in a store.

All records of an attempt share one name, its id, which is hex: a hash of the run id and step name, a hash of
the context, its time inverted, and a random tail. So one listing finds the attempts of a step, or of a
manifest, newest first. The outcome is in a file's name, where damage to the content cannot change it.
"""

import os
from collections.abc import Iterable, Iterator
from typing import TypeVar, get_args

import msgspec

from runfacts.model.attempt import END_SCHEMA, Attempt, Declarations, End, Outcome, Start
from runfacts.model.canonical import pretty, short_hash
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Run
from runfacts.settings import Limits
from runfacts.store import index
from runfacts.store.backend import Backend
from runfacts.store.layout import RecordKey, attempt_prefix, by_subject, parse_keys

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


def attempt_from(records: list[RecordKey]) -> Attempt:
    """Say what the names of one attempt's records tell of it."""
    manifest_id = next((record.detail for record in records if record.kind == "link"), None)
    ends = {record.detail for record in records if record.kind == "end"}
    # Airflow can report both a skip and a success for one try. Anything but success wins.
    outcome = next((outcome for outcome in reversed(get_args(Outcome)) if outcome in ends), None)
    overlapped = any(record.kind == "overlapped" for record in records)
    return Attempt(records[0].subject, manifest_id, outcome, overlapped)


class Attempts:
    """Reads and writes the records of a store's attempts."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend = backend
        self._limits = limits

    def start(self, attempt_id: str, start: Start) -> None:
        self.index_outputs(attempt_id, start, [watched.entry for watched in start.declared.outputs])
        self._write(RecordKey("start", attempt_id), start)

    def index_outputs(self, attempt_id: str, start: Start, outputs: list[Entry]) -> None:
        """Index what an attempt sets out to write, so that `gate` knows who touched it last."""
        self._backend.mark(index.attempt_markers(attempt_id, time_of(attempt_id), start.run.run_id, outputs))

    def amend(self, attempt_id: str, number: int, declared: Declarations) -> None:
        """Keep what a step declared after it began, for the process that resumes it."""
        self._write(RecordKey("more", attempt_id, f"{number:06}"), declared)

    def link(self, attempt_id: str, manifest_id: str) -> None:
        self._backend.mark([RecordKey("link", attempt_id, manifest_id).path])

    def mark_overlapped(self, attempt_ids: Iterable[str]) -> None:
        self._backend.mark([RecordKey("overlapped", attempt_id).path for attempt_id in attempt_ids])

    def end(self, attempt_id: str, outcome: Outcome, ended_at: str | None) -> None:
        record = End(schema=END_SCHEMA, ended_at=ended_at, outcome=outcome)
        self._write(RecordKey("end", attempt_id, outcome), record)

    def records(self, id_prefix: str) -> Iterator[list[RecordKey]]:
        """Yield the records of each attempt whose id starts like this; with "", of all attempts."""
        return by_subject(parse_keys(self._backend.keys(attempt_prefix(id_prefix))))

    def find(self, id_prefix: str) -> Iterator[Attempt]:
        """Yield the attempts whose ids start like this; with "", all of them."""
        return map(attempt_from, self.records(id_prefix))

    def get(self, attempt_id: str) -> Attempt | None:
        return next(self.find(attempt_id), None)

    def of_manifest(self, run: Run, manifest_id: str) -> Attempt | None:
        tries = self.find(slot_prefix(run))
        return next((attempt for attempt in tries if attempt.manifest_id == manifest_id), None)

    def read_start(self, attempt_id: str) -> Start | None:
        return self._read(RecordKey("start", attempt_id), Start)

    def read_end(self, attempt: Attempt) -> End | None:
        return self._read(RecordKey("end", attempt.id, attempt.outcome or ""), End)

    def read_amendments(self, attempt_id: str) -> list[Declarations | None]:
        keys = next(self.records(attempt_id), [])
        return [self._read(key, Declarations) for key in keys if key.kind == "more"]

    def _write(self, key: RecordKey, record: Start | Declarations | End) -> None:
        self._backend.write(key.path, pretty(record), key.must_last)

    def _read(self, key: RecordKey, model: type[T]) -> T | None:
        """Return a record, or None if it is missing or damaged."""
        try:
            data = self._backend.read(key.path, self._limits.max_document_bytes)
            return None if data is None else msgspec.json.decode(data, type=model)
        except (msgspec.DecodeError, DocumentError, UnicodeDecodeError, RecursionError):
            return None
