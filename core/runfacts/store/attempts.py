"""Attempts in a store.

All records of an attempt share one name, its id, which is hex: a hash of the run id and step name, a hash of
the context, its time inverted, and a random tail. So one listing finds the attempts of a step, or of a
manifest, newest first. The outcome and its time are a file's name, where damage cannot change them.
"""

import os
from collections.abc import Iterable, Iterator
from typing import TypeVar, get_args

import msgspec
from msgspec.structs import replace

from runfacts.model.attempt import Attempt, Declarations, End, Outcome, Start, Watched
from runfacts.model.canonical import listing_digest, pretty, short_hash
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Run, Transformation, tree_digests
from runfacts.model.times import parse_time
from runfacts.settings import Limits
from runfacts.store import index
from runfacts.store.backend import Backend
from runfacts.store.layout import RecordKey, attempt_prefix, by_subject, end_key, parse_keys
from runfacts.store.listings import Listings

_STEP_DIGITS = 24
_SLOT_DIGITS = 36
_MOST_MARKS_INLINE = 32

T = TypeVar("T")


def step_prefix(run_id: str, step: str) -> str:
    """Start of the id of every attempt of a step in a run, whatever its partition, index or try."""
    return short_hash(run_id, step, digits=_STEP_DIGITS)


def slot_prefix(run: Run) -> str:
    """Start of the id of every attempt with this very context."""
    context = msgspec.structs.astuple(run.context) if run.context else ()
    return step_prefix(run.run_id, run.transformation.id) + short_hash(*context[:6], digits=12)


def new_attempt_id(run: Run, time: int, tail: str | None = None) -> str:
    return slot_prefix(run) + index.inverted_time(time) + (tail or os.urandom(4).hex())


def time_of(attempt_id: str) -> int:
    """Return the time that orders an attempt. It is later than its start if another clock was ahead."""
    return index.time_in(attempt_id[_SLOT_DIGITS:])


def step_of(attempt_id: str) -> str:
    """Return an attempt's `step_prefix`."""
    return attempt_id[:_STEP_DIGITS]


def is_described(attempt_id: str) -> bool:
    """Tell whether an attempt is that of a run description, which has no context."""
    return attempt_id[_STEP_DIGITS:_SLOT_DIGITS] == short_hash(digits=_SLOT_DIGITS - _STEP_DIGITS)


def listings_named(declared: Declarations) -> set[str]:
    """Return the digests of the listings that a step needs to be resumed."""
    every = (*declared.code, *declared.inputs, *declared.outputs)
    entries = tuple(watched.entry for watched in every)
    named = tree_digests(Run(run_id="-", transformation=Transformation(id="-"), inputs=entries))
    return named | {watched.earlier_listing for watched in every if watched.earlier_listing}


def attempt_from(records: list[RecordKey]) -> Attempt:
    """Say what the names of one attempt's records tell of it."""
    manifest_id = next((record.detail for record in records if record.kind == "link"), None)
    ends = {record.outcome: record.time for record in records if record.kind == "end"}
    # Airflow can report both a skip and a success for one try. Anything but success wins.
    outcome = next((outcome for outcome in reversed(get_args(Outcome)) if outcome in ends), None)
    overlapped = any(record.kind == "overlapped" for record in records)
    return Attempt(records[0].subject, manifest_id, outcome, overlapped, ends.get(outcome))


class Attempts:
    """Reads and writes the records of a store's attempts."""

    def __init__(self, backend: Backend, limits: Limits) -> None:
        self._backend = backend
        self._limits = limits
        self._listings = Listings(backend, limits)
        self._marked: set[str] = set()

    def announce(self, attempt_id: str) -> None:
        """Say that an attempt has begun, before any look-up, so that `prune` spares what it finds."""
        self._mark([index.ATTEMPTS_BY_TIME.marker(time_of(attempt_id), attempt_id)])

    def start(self, attempt_id: str, start: Start) -> None:
        self.index_outputs(attempt_id, start, [watched.entry for watched in start.declared.outputs])
        self._write(RecordKey("start", attempt_id), replace(start, declared=self._shortened(start.declared)))

    def index_outputs(self, attempt_id: str, start: Start, outputs: list[Entry]) -> None:
        """Index what an attempt sets out to write, so that `gate` knows who touched it last."""
        self._mark(index.attempt_markers(attempt_id, time_of(attempt_id), start.run, outputs))

    def amend(self, attempt_id: str, number: int, declared: Declarations) -> None:
        """Keep what a step declared after it began, for the process that resumes it."""
        self._write(RecordKey("more", attempt_id, f"{number:06}"), self._shortened(declared))

    def link(self, attempt_id: str, manifest_id: str) -> None:
        self._backend.mark([RecordKey("link", attempt_id, manifest_id).path])

    def mark_overlapped(self, attempt_ids: Iterable[str]) -> None:
        self._backend.mark([RecordKey("overlapped", attempt_id).path for attempt_id in attempt_ids])

    def end(self, attempt_id: str, outcome: Outcome, ended_at: str | None) -> None:
        key = end_key(attempt_id, outcome, parse_time(ended_at) or 0)
        self._backend.write(key.path, b"", key.must_last)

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

    def ended(self, attempt: Attempt) -> int | None:
        """Return when an attempt ended, if that is known."""
        if attempt.ended is not None or attempt.outcome is None:
            return attempt.ended
        end = self._read(RecordKey("end", attempt.id, f"{attempt.outcome}.json"), End)
        return parse_time(end.ended_at) if end else None

    def read_amendments(self, attempt_id: str) -> list[Declarations | None]:
        keys = next(self.records(attempt_id), [])
        return [self._read(key, Declarations) for key in keys if key.kind == "more"]

    def in_full(self, declared: Declarations) -> Declarations:
        """Fetch the marks that stored declarations keep in a listing. Without it, the files were not seen."""

        def restored(output: Watched) -> Watched:
            try:
                rows = self._listings.get(output.earlier_listing or "")
            except DocumentError:
                rows = None
            marks = None if rows is None else tuple(row[0] for row in rows)
            return replace(output, earlier=marks, earlier_listing=None, late=output.late or marks is None)

        outputs = (restored(output) if output.earlier_listing else output for output in declared.outputs)
        return replace(declared, outputs=tuple(outputs))

    def _shortened(self, declared: Declarations) -> Declarations:
        """The marks of a folder's files are mostly those of the run before, so they go into a listing."""
        outputs = []
        for output in declared.outputs:
            if len(output.earlier or ()) <= _MOST_MARKS_INLINE:
                outputs.append(output)
                continue
            rows = [(mark, 0, "") for mark in output.earlier or ()]
            self._listings.save({(digest := listing_digest(rows, "blake3")): rows})
            outputs.append(replace(output, earlier=None, earlier_listing=digest))
        return replace(declared, outputs=tuple(outputs))

    def _mark(self, markers: list[str]) -> None:
        self._backend.mark([marker for marker in markers if marker not in self._marked])
        self._marked.update(markers)

    def _write(self, key: RecordKey, record: Start | Declarations) -> None:
        self._backend.write(key.path, pretty(record), key.must_last)

    def _read(self, key: RecordKey, model: type[T]) -> T | None:
        """Return a record, or None if it is missing or damaged."""
        try:
            data = self._backend.read(key.path, self._limits.max_document_bytes)
            return None if data is None else msgspec.json.decode(data, type=model)
        except (msgspec.DecodeError, DocumentError, UnicodeDecodeError, RecursionError):
            return None
