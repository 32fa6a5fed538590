"""`prune`: removing old runs from a store, beside running steps and with no lock.

It can be killed at any moment and run again, because of the order in which it works:
1. A tombstone for each record that is to go. It counts only once its record is gone.
2. The manifests, newest first, so that each one that is left has its ancestors. Then their signatures.
3. Their markers in the index, and then their attempts, so that no manifest is left without its outcome.
4. The listings. A running step may rely on any that it has seen, so they are first set aside, where readers
   still find them. They go for good once every step that began before that has ended without naming them.
"""

import time
from collections.abc import Iterable, Iterator
from functools import cache, partial

from msgspec import Struct

from runfacts.model.times import format_time
from runfacts.store import index, records
from runfacts.store.attempts import attempt_from
from runfacts.store.backend import batches
from runfacts.store.layout import LISTINGS, RecordKey, aside_key, environment_name, manifest_key
from runfacts.store.listings import pieces_in
from runfacts.store.records import Damage
from runfacts.store.retention import Policy, StepRun, choose_kept
from runfacts.store.store import Store, each
from runfacts.store.survey import DAY, LONGEST_RUN_DAYS, Survey, Surveyor

_CLOCK_ERROR = 3_600_000_000  # how far a worker's clock may be ahead of ours
_HISTORIES = ("dataset", "partition")  # the kinds of marker by which a REF goes back


class Pruned(Struct, frozen=True, kw_only=True, rename="camel"):
    """How many records `prune` removed or, if `removed` is false, would remove."""

    removed: bool
    manifests: int
    attempts: int
    listings: int
    signatures: int
    kept: int  # manifests
    kept_signed: int  # manifests that only their signature, or a descendant's, keeps
    running: int  # steps
    running_since: str | None
    damaged: list[Damage]


def prune(store: Store, *, days: int, runs: int, signed: bool, remove: bool) -> Pruned:
    """`signed`: signed manifests may go too. Raises StoreError."""
    records.require_store(store)
    stored = list(store.records(LISTINGS))  # before the survey, to leave alone what new steps write
    surveyor = Surveyor(store)
    survey = surveyor.look()
    policy = partial(Policy, since=_now() - days * DAY, runs=runs, environment=store.settings.environment)
    running_since = min(survey.running, default=None)
    whole = [run for run in survey.runs if not _is_left_over(run, survey)]
    kept = choose_kept(whole, policy(signed=not signed), running_since)
    unsigned = choose_kept(whole, policy(signed=False), running_since) if survey.signatures else kept
    doomed = sorted((run for run in survey.runs if run not in kept), key=lambda run: run.time, reverse=True)

    spared = {name for run in kept for name in _ids_of(run)}
    gone = {*survey.tombstones, *survey.void, *(name for run in doomed for name in _ids_of(run))} - spared
    signatures = [key for key in survey.signatures if key.subject in gone]
    needed = _listings_of(kept, stored, store)
    unneeded = [key for key in stored if key.time is None and key not in needed]
    result = Pruned(
        removed=remove,
        manifests=sum(run.manifest_id is not None for run in doomed),
        attempts=sum(len(run.attempts) for run in doomed),
        listings=sum(key.kind == "listing" for key in unneeded),
        signatures=len(signatures),
        kept=sum(run.manifest_id is not None for run in kept),
        kept_signed=sum(run.manifest_id is not None for run in kept - unsigned),
        running=len(survey.running),
        running_since=None if running_since is None else format_time(running_since),
        damaged=survey.damaged,
    )
    if not remove:
        return result

    _remove(store, (key.path for name, key in survey.tombstones.items() if name in spared))
    for batch in batches(key.path for run in doomed for key in _tombstones_of(run, survey)):
        store.backend.mark(batch)
    _remove(store, (manifest_key(run.manifest_id) for run in doomed if run.manifest_id))
    _remove(store, (key.path for key in signatures))
    attempts = (attempt_from(keys) for run in doomed for keys in run.attempts)
    failed = {attempt.manifest_id or "" for attempt in attempts if attempt.outcome in ("failed", "skipped")}
    histories = _Histories(store, survey, spared, failed)
    _sweep_index(store, gone | {key.subject for key in unneeded}, spared, histories)
    for is_end in (False, True):  # or an attempt would seem to be running
        keys = (key for run in doomed for keys in run.attempts for key in keys)
        _remove(store, (key.path for key in keys if (key.kind == "end") == is_end))

    surveyor.forget(gone)
    del survey, histories, whole, kept, unsigned, doomed  # the second look needs the memory
    _set_aside(store, unneeded)
    _settle_listings(store, surveyor)
    return result


def _is_left_over(run: StepRun, survey: Survey) -> bool:
    """Tell whether a prune that was killed has removed a part of this."""
    return run.manifest_id is None and run.attempts[0][0].subject in survey.tombstones


def _ids_of(run: StepRun) -> Iterator[str]:
    yield from filter(None, [run.manifest_id])
    for attempt in map(attempt_from, run.attempts):
        yield attempt.id
        if attempt.manifest_id and attempt.outcome != "succeeded":  # its writer may have left markers alone
            yield attempt.manifest_id


def _tombstones_of(run: StepRun, survey: Survey) -> Iterator[RecordKey]:
    if run.manifest_id is not None:
        yield RecordKey("pruned", run.manifest_id, environment_name(run.environment))
    # A manifest that came without its attempt is a part of its run all the same.
    names = [keys[0].subject for keys in run.attempts] or [run.manifest_id or ""]
    yield from (
        RecordKey("pruned-step", run.run_name, name) for name in names if name not in survey.tombstones
    )


class _Histories:
    """Chooses the markers that stay in a dataset's history, one for each stretch of runs that was pruned.

    Without it, the run before the stretch would pass for the previous one.
    """

    def __init__(self, store: Store, survey: Survey, spared: set[str], failed: set[str]) -> None:
        self._store = store
        self._spared = spared
        self._failed = failed
        name = cache(environment_name)
        self._environments = {run.manifest_id: name(run.environment) for run in survey.runs}
        self._question = ""
        self._after_kept: set[str] = set()  # the environments whose last marker was of a kept run

    def is_stale(self, marker: index.Marker) -> bool:
        """Call it for each marker in the index's order, which is newest first."""
        if marker.question != self._question:
            self._question, self._after_kept = marker.question, set()
        target = marker.hit.id
        if target in self._failed:
            return True
        if (environment := self._environments.get(target)) is None:
            if (tombstone := self._store.tombstone_of(target)) is None:
                return False
            environment = tombstone.detail
        if target in self._spared:
            self._after_kept.add(environment)
            return False
        is_first = environment in self._after_kept
        self._after_kept.discard(environment)
        return not is_first


def _sweep_index(store: Store, gone: set[str], spared: set[str], histories: _Histories) -> None:
    """Remove the markers of what is gone."""
    by_time: list[str] = []
    oldest = _now() - LONGEST_RUN_DAYS * DAY

    def is_abandoned(marker: index.Marker) -> bool:
        """An announcement whose step never started."""
        is_unseen = marker.kind == "attempt-time" and marker.hit.time < oldest and marker.hit.id not in spared
        return is_unseen and store.attempts.get(marker.hit.id) is None  # `sync` may have just brought it

    def stale() -> Iterator[str]:
        for marker in filter(None, map(index.parse_marker, store.backend.keys(index.PREFIX))):
            if marker.kind in _HISTORIES:
                yield from [marker.key] if histories.is_stale(marker) else ()
            elif marker.kind == "time" and marker.hit.id in gone:
                by_time.append(marker.key)
            elif marker.hit.id in gone or is_abandoned(marker):
                yield marker.key

    _remove(store, stale())
    _remove(store, by_time)  # last, since the next prune finds by these what is left to sweep


def _listings_of(runs: Iterable[StepRun], stored: list[RecordKey], store: Store) -> set[RecordKey]:
    """Return the listings that these runs name, with their pieces."""
    named = {RecordKey("listing", digest) for run in runs for digest in run.listings}
    if any(key.kind == "piece" for key in stored):
        for data in each(store.listings.read, list(named), store):
            named.update(pieces_in(data or b""))
    return named


def _set_aside(store: Store, unneeded: list[RecordKey]) -> None:
    def copy_aside(key: RecordKey) -> str:
        if (data := store.backend.read(key.path, store.settings.max_document_bytes)) is not None:
            store.backend.write(aside_key(key, _now()).path, data, durable=False)
        return key.path

    for kind in ("listing", "piece"):  # a step that finds a listing takes its pieces for granted
        _remove(store, each(copy_aside, (key for key in unneeded if key.kind == kind), store))


def _settle_listings(store: Store, surveyor: Surveyor) -> None:
    """Put back each listing that was set aside and is named after all, and remove those that cannot be."""
    stored = list(store.records(LISTINGS))
    if not (aside := {key: key._replace(detail="") for key in stored if key.time is not None}):
        return
    survey = surveyor.look()
    needed = _listings_of(survey.runs, stored, store)
    for key in sorted(needed.intersection(aside.values()), reverse=True):  # pieces first
        if (data := store.listings.read(key)) is not None:
            store.backend.mark(records.judge(key, data, store).markers)
            store.backend.write(key.path, data)
    limit = min(survey.running) - _CLOCK_ERROR if survey.running else None
    done = (
        key for key, usual in aside.items() if usual in needed or limit is None or (key.time or 0) < limit
    )
    _remove(store, (key.path for key in done))


def _remove(store: Store, keys: Iterable[str]) -> None:
    for batch in batches(keys):
        store.backend.remove(batch)


def _now() -> int:
    return time.time_ns() // 1000
