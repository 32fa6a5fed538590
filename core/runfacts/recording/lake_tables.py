"""Recording Delta and Iceberg tables, whose log says what a step changed and what it left as it was."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping
from contextlib import suppress
from itertools import islice, takewhile
from typing import Any, NamedTuple

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.clocks import TICK_NS
from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.lakes.commits import OwnCommits
from runfacts.evidence.lakes.slices import files_in
from runfacts.evidence.lakes.tables import unresolved
from runfacts.evidence.lakes.versions import Commit, DataFile
from runfacts.evidence.lakes.view import Hashes, View, digest_of
from runfacts.evidence.observe import Observation, Observer, TableRequest
from runfacts.model.attempt import Watched
from runfacts.model.manifest import Entry, Gap, Manifest, Run
from runfacts.model.reasons import BEFORE_RESUMING, COMPILED
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import Slice
from runfacts.recording.producers import link_input
from runfacts.store.producers import ProducerFinder, Provenance
from runfacts.urls import is_url

_MOST_LISTINGS = 5  # of earlier runs, that are searched for the digests of the files that a step left alone


class LakeOutput(NamedTuple):
    """A table as a step left it."""

    seen: Observation
    earlier_state: Dataset | None = None  # an input, if the step kept some of the rows that were there
    gap: Gap | None = None


class _Supply(NamedTuple):
    """The last writers of an input's slices, each with its output."""

    agreeing: list[tuple[Manifest, Entry]]
    changed: list[tuple[Manifest, Entry]]
    rest: str | None = None
    is_cut_short: bool = False


class LakeTables:
    """Makes the entries of one attempt's tables. Each method gives None for what is no such table."""

    def __init__(self, observer: Observer, finder: ProducerFinder) -> None:
        self._observer = observer
        self._lakes = observer.lakes
        self._finder = finder
        self._commits: Mapping[Any, OwnCommits] = {}
        self._saw_every_commit = False

    def note_commits(self, by_location: Mapping[Any, OwnCommits], *, is_whole: bool) -> None:
        """Take the commits that the step was seen to make. `is_whole`: it had no way to make others."""
        self._commits, self._saw_every_commit = by_location, is_whole

    def input(self, entry: Entry, dataset: Dataset) -> tuple[Observation, Provenance] | None:
        """Observe and link an input. Of an output's earlier state, only the log is read unless rows are."""
        try:
            if (view := self._lakes.view(entry)) is None:
                return None
            if dataset.incremental and not view.snapshot.pinned and _is_new_partition(entry, view):
                raise UnresolvedError("not-found")
            seen = None
            if not dataset.incremental:
                seen = self._lakes.observe(entry, view, view.sizes, {})
            elif self._observer.wants_rows(dataset.table):
                with suppress(UnresolvedError):  # the step may have vacuumed them by now
                    seen = self._lakes.observe(entry, view, view.sizes, {})
            seen = seen or self._lakes.observe(entry, view, (), self._recorded_hashes(entry, view))
        except UnresolvedError as error:
            return unresolved(entry, error), Provenance()
        return self._link(seen, view, dataset)

    def output(self, watched: Watched, run: Run, began_ns: int) -> LakeOutput | None:
        """Observe an output. Unless its rows are read, only the files that the step added are hashed."""
        entry = watched.entry
        if entry.observed:  # it takes the step's partition, if that proves to be a slice
            entry = replace(entry, partition=run.partition)
        try:
            if (view := self._lakes.view(entry)) is None:
                return self._if_scratch(watched)
            commits, base = _commits_since(view, watched, began_ns)
            if not (entry.snapshot and entry.snapshot.where) and any(_crosses(c, view) for c in commits):
                view = view.at(view.snapshot, ())  # the key only looked like one of the table's partitions
            entry, before = entry if view.where else watched.entry, None
            with suppress(UnresolvedError):
                before = view.at(base, view.where) if base else None
            kept = view.sizes.keys() & before.sizes.keys() if before else set()
            unread = set() if self._observer.wants_rows(watched.table) else kept
            known = self._recorded_hashes(entry, view) if unread else {}
            seen = self._lakes.observe(entry, view, view.sizes.keys() - unread, known)
        except UnresolvedError as error:
            return LakeOutput(unresolved(entry, error))
        seen = self._observer.with_table(seen, watched.table)
        own = [commit for commit in commits if not view.where or _touched(commit, view)]
        foreign = self._foreign(watched, run, commits, began_ns, is_new=base is None)
        gap = Gap("foreign-commit", entry.name) if any(commit.version in foreign for commit in own) else None
        if before is None or not before.files:
            return LakeOutput(seen, gap=gap)
        if not (own or watched.incremental or before.snapshot.schema != view.snapshot.schema):
            return LakeOutput(seen, gap=Gap("output-not-written", entry.name))
        if kept or any(commit.rewrites for commit in own):
            return LakeOutput(seen, _earlier_state(entry, before, watched.table), gap)
        return LakeOutput(seen, gap=gap)

    def _if_scratch(self, watched: Watched) -> LakeOutput | None:
        """A table that the step was seen to make, and that is gone again, is no output."""
        entry = watched.entry
        is_scratch = entry.observed and watched.version is None and entry.location in self._commits
        if is_scratch and self._is_gone(entry.location):
            return LakeOutput(Observation(entry), gap=Gap("output-not-written", entry.name))
        return None

    def _is_gone(self, location: tuple[str | None, str] | None) -> bool:
        base = location and self._observer.roots.base(location[0])
        return bool(
            location and base and not (is_url(base) or os.path.lexists(os.path.join(base, location[1])))
        )

    def _foreign(
        self, watched: Watched, run: Run, commits: list[Commit], began_ns: int, *, is_new: bool
    ) -> set[str]:
        """Return the versions that another writer made, of those that were made while the step ran."""
        own = self._commits.get(watched.entry.location) or OwnCommits()
        unseen = run.runtime.unseen if run.runtime else ()
        is_hidden = any(name.startswith((COMPILED, BEFORE_RESUMING)) for name in unseen)
        if not own.shows_means and (is_hidden or not self._saw_every_commit):
            return set()  # it writes by means that we cannot see, so its declaration stands, as for a file
        # Where no version was noted, the clock chose the commits, and gave the step some from just before it.
        since = began_ns + 2 * TICK_NS if watched.late and not watched.entry.observed else 0
        if is_new:  # it may have been built elsewhere, by this step or before it, and moved here
            own = own.joined(other for at, other in self._commits.items() if self._is_gone(at))
            since = max(since, began_ns)
        return {commit.version for commit in own.others(commits) if commit.time_ns >= since}

    def _link(self, seen: Observation, view: View, dataset: Dataset) -> tuple[Observation, Provenance]:
        entry, found = link_input(seen, self._observer, self._finder, dataset)
        snapshot, written = entry.snapshot or view.snapshot, found.output
        is_known = written is not None and written.snapshot and written.snapshot.same_bytes(snapshot)
        seen = self._observer.with_table(
            seen, dataset.table, known=written.table if written and is_known else None
        )
        if seen.entry.table is not None and not is_known:  # its rows may find a producer, or rule one out
            entry, found = link_input(seen, self._observer, self._finder, dataset)
        with suppress(StoreError):
            supply = self._by_slices(entry, view) if found.output is None and found.unknown else None
            writers = (
                supply.agreeing
                if supply
                else [(run, found.output) for run in found.producers if found.output]
            )
            if edited := [writer for writer in writers if self._was_edited(seen, writer[1])]:
                # The log still agrees with the producer's, so a later look-up would else link the two.
                snapshot = replace(snapshot, origin=digest_of([snapshot.origin, snapshot.listing]))
                supply = supply or _Supply([], [])
                agreeing = [writer for writer in writers if writer not in edited]
                supply = supply._replace(agreeing=agreeing, changed=supply.changed + edited)
            if supply is not None:
                entry, found = _supplied(replace(entry, snapshot=snapshot), supply, found, dataset)
        return replace(seen, entry=replace(entry, table=seen.entry.table)), found

    def _by_slices(self, entry: Entry, view: View) -> _Supply | None:
        """Ask the last writer of each slice whether an input holds what it wrote. None: there is none."""
        supply, schemas = _Supply([], []), set()
        settled: dict[Slice, Snapshot] = {}
        for manifest, output in self._finder.writers_at(entry):
            wrote = output.snapshot
            if wrote is not None and wrote.uuid != view.snapshot.uuid and not settled:
                return _Supply([], [(manifest, output)])  # someone has made the table anew
            if wrote is None or wrote.uuid != view.snapshot.uuid:
                break
            schemas.add(wrote.schema)
            if wrote.where in settled:
                continue
            agrees = _agrees(view, wrote, settled.values())
            settled[wrote.where] = wrote
            if agrees is not None:
                (supply.agreeing if agrees and view.snapshot.schema in schemas else supply.changed).append(
                    (manifest, output)
                )
            if wrote.where in ((), view.where):
                break
        rest = sorted(file.key for file in _outside(view.origin, settled.values()))
        found = supply._replace(
            rest=digest_of(rest) if rest else None, is_cut_short=self._finder.was_cut_short
        )
        return found if settled else None

    def _was_edited(self, seen: Observation, output: Entry) -> bool:
        """Tell whether a file has other bytes than its writer recorded: a table's files never change."""
        written = self._listing(output)
        rows = (row for listing in seen.listings.values() for row in listing)
        return any(path in written and written[path][1] != digest for path, _, digest in rows)

    def _recorded_hashes(self, entry: Entry, view: View) -> Hashes:
        """Collect what the last runs that wrote a table recorded of the files that it still holds."""
        known: dict[str, tuple[int, str]] = {}
        with suppress(StoreError):
            for output in islice(self._overlapping(entry, view), _MOST_LISTINGS):
                known = {**self._listing(output), **known}
                if known.keys() >= view.sizes.keys():
                    break
        return known

    def _overlapping(self, entry: Entry, view: View) -> Iterator[Entry]:
        for _, output in self._finder.writers_at(entry):
            if (wrote := output.snapshot) is None or wrote.uuid != view.snapshot.uuid:
                return
            if files_in(view.files, wrote.where):
                yield output

    def _listing(self, output: Entry) -> Hashes:
        key = output.snapshot and output.snapshot.listing
        return {path: (size, digest) for path, size, digest in (key and self._finder.listing(key)) or ()}


def _is_new_partition(entry: Entry, view: View) -> bool:
    """Tell whether a partition of a partitioned table has no rows yet."""
    if view.where:
        return not view.files
    return entry.partition is not None and any(file.partition for file in view.files)


def _commits_since(view: View, watched: Watched, began_ns: int) -> tuple[list[Commit], Snapshot | None]:
    """Return the commits that were made while a step ran, and the version from before them, if any."""
    noted = watched.version
    if noted is not None and noted.uuid != view.snapshot.uuid:
        # The table was made anew.
        return list(takewhile(lambda commit: commit.time_ns >= began_ns - view.tick_ns, view.commits())), None
    commits: list[Commit] = []
    # An observed table is looked at before the step's first write to it.
    by_clock = watched.late and not (watched.entry.observed and (noted or watched.earlier == ()))
    is_later = noted is not None or not by_clock
    for commit in view.commits():
        is_later = is_later and (noted is None or commit.version != noted.version)
        # One declared after the step began may have been written by then, so the clock must tell.
        if not (is_later or (by_clock and commit.time_ns >= began_ns - view.tick_ns)):
            return commits, replace(noted or view.version.name, version=commit.version)
        commits.append(commit)
    return commits, noted if is_later else None


def _touched(commit: Commit, view: View) -> list[DataFile]:
    return files_in([*commit.added, *commit.removed], view.where)


def _crosses(commit: Commit, view: View) -> bool:
    """Tell whether a commit changed rows both inside and outside a slice."""
    return commit.changes_rows and 0 < len(_touched(commit, view)) < len(commit.added) + len(commit.removed)


def _earlier_state(output: Entry, before: View, table: TableRequest) -> Dataset:
    wanted = replace(before.version.name, pinned=True, where=before.where)
    return Dataset(
        id=output.id or "",
        partition=output.partition,
        place=Place(root=output.root, path=output.path, snapshot=wanted),
        table=table,
        incremental=True,
        observed=output.observed,
    )


def _agrees(view: View, wrote: Snapshot, later: Collection[Snapshot]) -> bool | None:
    """Tell whether the rows that a view shares with an output are as it left them. None: they share none.

    The slices that `later` outputs wrote are those outputs' to answer for.
    """
    shared = wrote.where + view.where
    try:
        now = view.at(view.snapshot, shared)
        if not view.where and view.at(view.snapshot, wrote.where).snapshot.origin == wrote.origin:
            return True  # which spares loading an old version, whose log may be gone
        sides = [view.at(wrote, shared).origin, now.origin]
    except UnresolvedError:
        return None
    before, after = ({file.key for file in _outside(side, later)} for side in sides)
    return before == after if before or after else None


def _outside(files: list[DataFile], outputs: Iterable[Snapshot]) -> list[DataFile]:
    for output in outputs:
        inside = {file.key for file in files_in(files, output.where)}
        files = [file for file in files if file.key not in inside]
    return files


def _supplied(entry: Entry, supply: _Supply, found: Provenance, dataset: Dataset) -> tuple[Entry, Provenance]:
    """Write into an input's entry what its slices' writers account for."""
    producers = {manifest.id: manifest for manifest, _ in supply.agreeing}
    origins = {output.snapshot.origin for _, output in supply.agreeing if output.snapshot}
    snapshot = entry.snapshot and replace(
        entry.snapshot,
        made_of=tuple(sorted(filter(None, origins))),
        changed_after=tuple(sorted({manifest.id for manifest, _ in supply.changed})),
        rest=supply.rest,
    )
    unknown = bool(supply.changed) or supply.is_cut_short or (dataset.expects_producer and not producers)
    # Only what was declared trips the gate.
    gating = (manifest for manifest, output in supply.changed if not (entry.observed or output.observed))
    return (
        replace(
            entry,
            snapshot=snapshot,
            producers=tuple(sorted(producers)),
            producer_unknown=unknown,
            producer_unchecked=False,
        ),
        Provenance(
            tuple(producers.values()), unknown=unknown, changed_outside=next(gating, None), time=found.time
        ),
    )
