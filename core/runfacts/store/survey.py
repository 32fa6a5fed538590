"""Reading a whole store into the little that `prune` needs to know of each run, while steps write to it.

Manifests are listed first, then the announcements, then the attempts. So a step that is not seen here began
after the first list, and what it finds is at least as new as the latest in that list.
"""

import time
from collections.abc import Iterator
from functools import cache
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.model.manifest import Manifest, Run, tree_digests
from runfacts.model.times import parse_time
from runfacts.store import index
from runfacts.store.attempts import attempt_from, is_described, listings_named, step_of, time_of
from runfacts.store.catalog import Catalog
from runfacts.store.layout import MANIFESTS, PRUNED, SIGNATURES, RecordKey, manifest_key, run_name
from runfacts.store.nodes import InputOrigin
from runfacts.store.records import Damage, examine
from runfacts.store.retention import StepRun, is_updated_in_place, series_of
from runfacts.store.store import Store, each

DAY = 86_400_000_000
LONGEST_RUN_DAYS = 7  # an attempt that has no end after this long was killed


class Survey(Struct, frozen=True, kw_only=True):
    """A store at one look."""

    runs: list[StepRun]
    running: list[int]  # when each step that still runs began
    void: set[str]  # the ids of announced attempts that will never start
    signatures: list[RecordKey]
    tombstones: dict[str, RecordKey]  # by the id of each pruned record that has left any trace
    damaged: list[Damage]


class Surveyor:
    """Looks at a store, and reads each manifest only the first time."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._manifests: dict[str, StepRun] = {}
        self._damaged: list[Damage] = []
        self._shared = cache(lambda value: value)  # equal values of many runs take the memory of one

    def look(self) -> Survey:
        """Raises StoreError if a manifest may be intact and cannot be read, since it may need anything."""
        store, began = self._store, time.time_ns() // 1000
        oldest = began - LONGEST_RUN_DAYS * DAY
        listed = {key.subject for key in store.records(MANIFESTS)}
        hits = index.ATTEMPTS_BY_TIME.hits(store.backend)
        announced = {hit.id: hit.time for hit in takewhile(lambda hit: hit.time >= oldest, hits)}
        groups = {keys[0].subject: keys for keys in store.attempts.records("")}
        attempts = list(map(attempt_from, groups.values()))
        tombstones = self._tombstones({*listed, *groups, *announced})

        unread = {*listed, *(attempt.manifest_id or "" for attempt in attempts)} - {"", *self._manifests}
        found = filter(None, each(self._read_manifest, unread, store))
        self._manifests.update((run.manifest_id or "", run) for run in found)
        runs = {manifest_id: replace(run) for manifest_id, run in self._manifests.items()}
        bare = [groups[attempt.id] for attempt in attempts if attempt.manifest_id not in runs]
        runs.update((run.attempts[0][0].subject, run) for run in each(self._read_attempt, bare, store))

        unstarted = announced.keys() - groups.keys() - tombstones.keys()
        void = {name for name in unstarted if self._is_void(name, began)}
        running = [announced[name] for name in unstarted - void]
        for attempt in attempts:
            run = runs.get(attempt.id) or runs[attempt.manifest_id or ""]
            if run.manifest_id is not None:
                run.attempts += (groups[attempt.id],)
                run.may_produce &= attempt.outcome in (None, "succeeded")
                run.settled = (attempt.ended or run.time) if attempt.outcome == "succeeded" else None
            # The records of one that ended during the look may have been seen only in part.
            is_open = (attempt.ended or 0) >= began or (not attempt.outcome and time_of(attempt.id) >= oldest)
            if is_open and attempt.id not in tombstones:
                run.is_pinned = True
                running.append(self._began(attempt.id))
        signatures = list(store.records(SIGNATURES))
        for key in (key for key in signatures if key.subject in runs):
            runs[key.subject].is_signed = True
        for late in self._manifests.keys() - listed:  # a step that was not seen may have missed it
            runs[late].settled, runs[late].is_pinned = None, True
        return Survey(
            runs=list(runs.values()),
            running=running,
            void=void,
            signatures=signatures,
            tombstones=tombstones,
            damaged=sorted(self._damaged),
        )

    def forget(self, manifest_ids: set[str]) -> None:
        for manifest_id in manifest_ids:
            self._manifests.pop(manifest_id, None)

    def _is_void(self, announced: str, now: int) -> bool:
        """Tell whether a step was killed before its start or, as `record --run` does, took another id."""
        tries = self._store.attempts.find(step_of(announced))
        return time_of(announced) < now - DAY or (
            is_described(announced) and any(time_of(attempt.id) > time_of(announced) for attempt in tries)
        )

    def _began(self, attempt_id: str) -> int:
        """The time in its id is later if another worker's clock was ahead."""
        start = self._store.attempts.read_start(attempt_id)
        return (parse_time(start.started_at) if start else None) or time_of(attempt_id)

    def _tombstones(self, present: set[str]) -> dict[str, RecordKey]:
        """A marker by time is the last trace of a pruned manifest. Older tombstones need no memory."""
        present |= {hit.id for hit in index.BY_TIME.hits(self._store.backend)}
        return {key.pruned_id: key for key in self._store.records(PRUNED) if key.pruned_id in present}

    def _read_manifest(self, manifest_id: str) -> StepRun | None:
        node = Catalog(self._store).get(manifest_id)  # one catalog would remember them all
        damage = node.error and examine(self._store, RecordKey("manifest", manifest_id)).damage
        if damage and damage.unknown:
            raise StoreError(f"the manifest {manifest_id[:12]} may need anything, since {node.problem}")
        if node.manifest is not None:
            return self._summary(node.manifest, node.origins)
        if node.state == "missing":
            return None
        self._damaged.append(Damage(manifest_key(manifest_id), node.problem or ""))
        if node.loaded is None:
            return StepRun(time=0, manifest_id=manifest_id, is_pinned=True)
        manifest = node.loaded.manifest  # what it says is believed only to keep more
        run = self._summary(
            manifest, tuple(InputOrigin(entry, entry.producers) for entry in manifest.run.inputs)
        )
        return replace(run, manifest_id=manifest_id, series=(), earlier_states=(), is_pinned=True)

    def _summary(self, manifest: Manifest, origins: tuple[InputOrigin, ...]) -> StepRun:
        run = manifest.run
        needed, updated = set(run.parents), set[str]()
        for origin in origins:
            # A producer that only a repeated look-up finds would leave no trace of the cut.
            is_cut = origin.producers == origin.entry.producers and is_updated_in_place(origin.entry, run)
            (updated if is_cut else needed).update(origin.producers)
            needed.update(filter(None, [origin.changed_outside]))
        return replace(
            self._outline(run),
            series=self._shared(series_of(run, run.outputs, run.written)),
            manifest_id=manifest.id,
            upstream=tuple(needed | updated),
            earlier_states=tuple(updated - needed),
            listings=self._shared(tuple(sorted(tree_digests(run)))),
            may_produce=True,
            settled=run.time,
        )

    def _read_attempt(self, keys: list[RecordKey]) -> StepRun:
        attempt_id, attempts = keys[0].subject, self._store.attempts
        if (start := attempts.read_start(attempt_id)) is None:
            return StepRun(time=time_of(attempt_id), attempts=(keys,))
        amended = any(key.kind == "more" for key in keys)
        declared = [start.declared, *filter(None, attempts.read_amendments(attempt_id) if amended else ())]
        producers: Iterator[str] = (
            producer for some in declared for watched in some.inputs for producer in watched.entry.producers
        )
        is_over = attempt_from(keys).outcome is not None
        return replace(
            self._outline(start.run),
            time=time_of(attempt_id),
            series=series_of(start.run, (watched.entry for some in declared for watched in some.outputs)),
            attempts=(keys,),
            upstream=() if is_over else (*start.run.parents, *producers),
            listings=tuple(set().union(*map(listings_named, declared))),
        )

    def _outline(self, run: Run) -> StepRun:
        job = run.context.job if run.context else None
        return StepRun(
            time=run.time,
            step=self._shared(run.transformation.id),
            run_name=self._shared(run_name(run.run_id, job, run.environment)),
            environment=self._shared(run.environment),
        )
