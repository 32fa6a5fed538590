"""Which of the manifests being verified replaced another's entry by design, and so answers for its place.

A successor is always later, or the step itself, and its own entry is verified in turn. So the last state of
every place is checked, and what nothing here excuses fails.
"""

from bisect import bisect_left
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from runfacts.audit.claims import Change, Claim
from runfacts.audit.contents import Contents, overlap, same_digests
from runfacts.evidence.lakes.slices import files_in
from runfacts.evidence.lakes.versions import DataFile
from runfacts.evidence.roots import database_file
from runfacts.model.manifest import Entry, Manifest, Role, Run
from runfacts.model.paths import ancestors, below, tree_folder, tree_takes
from runfacts.store.nodes import Node

_Order = tuple[int, str]


class _Use(NamedTuple):
    order: _Order
    manifest: Manifest
    entry: Entry


class Succession:
    """The manifests being verified, by the places that they wrote and read."""

    def __init__(
        self, manifests: Iterable[Manifest], node: Callable[[str], Node], contents: Contents
    ) -> None:
        self._node = node
        self._contents = contents
        self._manifests = sorted(manifests, key=_order)
        self._uses: dict[tuple[str, str | None, str], list[_Use]] = {}
        self._readers: dict[str, list[_Use]] = {}  # by producer
        self._cleaners: dict[tuple[str | None, str], list[Manifest]] = {}  # by what they removed
        self._runs_of_step: dict[str, list[Manifest]] = {}
        self._descent: dict[str, dict[str, bool]] = {}
        self._past: tuple[set[str], set[str]] | None = None
        for manifest in self._manifests:
            run = manifest.run
            self._runs_of_step.setdefault(run.transformation.id, []).append(manifest)
            for removal in run.removed:
                self._cleaners.setdefault((removal.root, removal.path), []).append(manifest)
            groups = {**run.entries, "output": run.written}
            for role, entry in ((role, entry) for role, group in groups.items() for entry in group):
                if entry.location is None or not entry.identity:
                    continue
                use, place = _Use(_order(manifest), manifest, entry), _place(entry)
                for key in (role, "output") if entry.consumed else (role,):  # to remove is to write
                    self._uses.setdefault((key, *place), []).append(use)
                for producer in entry.producers:
                    self._readers.setdefault(producer, []).append(use)

    def successor(self, claim: Claim, change: Change) -> Manifest | None:
        """Return the manifest that replaced a claim's place, or one file of it, by design."""
        rules = self._rewriter, self._next_run, self._mover, self._cleaner
        return next(filter(None, (rule(claim, change) for rule in rules)), None)

    def heir_of_files(self, claim: Claim, expired: list[DataFile]) -> Manifest | None:
        """Return the run that answers for vacuumed files: it compacted them, or wrote their slices."""
        own, then, heir = claim.manifest, claim.entry.snapshot, None
        for order, writer, output in self._uses.get(("output", *_place(claim.entry)), ()):
            now = output.snapshot
            is_later = order > _order(own) or (writer.id == own.id and claim.role == "input")
            if then is None or now is None or now.uuid != then.uuid or not is_later:
                continue
            if now.is_compaction_of(then):
                return writer
            replaced = {file.key for file in files_in(expired, now.where)}
            if replaced and self._descends(writer, own):
                expired, heir = [file for file in expired if file.key not in replaced], writer
        return None if expired else heir

    def _rewriter(self, claim: Claim, change: Change) -> Manifest | None:
        """The step itself or a descendant wrote or removed it."""
        own = claim.manifest
        for _, writer, entry in self._later("output", claim, change) if claim.role != "code" else ():
            if not (entry.consumed or self._wrote_otherwise(writer.run, entry, claim.entry, change.file)):
                continue
            if writer.id == own.id:
                if claim.role == "input":
                    return writer
            elif (claim.role == "output" and _read(writer.run, claim.entry)) or self._descends(writer, own):
                return writer
            elif claim.role == "output" and self._node(writer.id).follows_cut(entry):
                return writer  # the runs between them were pruned
        return None

    def _next_run(self, claim: Claim, change: Change) -> Manifest | None:
        """The same step has run again, for the next partition or the next update in place."""
        own, entry = claim.manifest, claim.entry
        updated, fed_a_partition = self._history()
        if claim.role == "code" and (unmoved := self._same_reach(claim, change)):
            return unmoved
        is_past = own.id in updated or (own.id in fed_a_partition and claim.role != "code")
        if not is_past and (claim.role != "input" or not _partitions(own.run)):
            return None
        # What another step wrote for all partitions alike is no source: a partition built on it is stale.
        if (
            claim.role == "input"
            and own.id not in updated
            and not fed_a_partition.issuperset(entry.producers)
        ):
            return None
        for _, later, its in self._later(claim.role, claim, change):
            is_next = later.id != own.id and _is_same_step(later.run, own.run)
            moved_on = is_past or _partitions(later.run) != _partitions(own.run)
            if is_next and moved_on and self._differ(entry, its, change.file):
                return later
        return None

    def _same_reach(self, claim: Claim, change: Change) -> Manifest | None:
        """A later run of the step shows that the edits to a file are to nothing that the step reaches."""
        run = claim.manifest.run
        for _, later, its in self._later("code", claim, change):
            is_alike = (
                _is_same_step(later.run, run)
                and later.run.transformation.reached == run.transformation.reached
            )
            is_covered = any(key.startswith(f"{claim.entry.path}:") for key in run.transformation.reached)
            if is_alike and is_covered and self._differ(claim.entry, its, change.file):
                return later
        return None

    def _mover(self, claim: Claim, change: Change) -> Manifest | None:
        """An output is gone, and a later step read it at another place."""
        entry = claim.entry
        is_gone = claim.role == "output" and change.how == "removed"
        readers = self._readers.get(claim.manifest.id, ()) if is_gone else ()
        moved = (
            use for use in readers if use.entry.location != entry.location and use.entry.same_content(entry)
        )
        return next((use.manifest for use in moved), None)

    def _cleaner(self, claim: Claim, change: Change) -> Manifest | None:
        """It is gone, and a descendant removed it, or a later step of its run once it had been read."""
        own, entry = claim.manifest, claim.entry
        if claim.role == "code" or change.how != "removed":
            return None
        path = change.file or _place(entry)[1]
        was_read = claim.role == "input" or any(
            overlap(use.entry, entry) for use in self._readers.get(own.id, ())
        )
        for later in (
            one for at in (path, *ancestors(path)) for one in self._cleaners.get((entry.root, at), ())
        ):
            is_in_turn = was_read and later.run.run_id == own.run.run_id
            if _order(later) > _order(own) and (is_in_turn or self._descends(later, own)):
                return later
        return None

    def _later(self, role: Role, claim: Claim, change: Change) -> Iterator[_Use]:
        """Yield the entries that take in a place, from the claim's own manifest on."""
        entry, since = claim.entry, _order(claim.manifest)
        file = change.file or (entry.path if entry.kind == "file" else None)
        places = [_place(entry)] if file is None else [(entry.root, at) for at in (file, *ancestors(file))]
        if entry.location != (entry.root, entry.path):  # a slice is part of its whole table
            places.append((entry.root, entry.path or ""))
        for place in places:
            uses = self._uses.get((role, *place), [])
            for number in range(bisect_left(uses, since, key=lambda use: use.order), len(uses)):
                if self._takes(uses[number].entry, entry, file):
                    yield uses[number]

    def _takes(self, other: Entry, entry: Entry, file: str | None) -> bool:
        if file is None:
            return (other.kind, other.exclude, other.subset) == (entry.kind, entry.exclude, False) and (
                other.path == entry.path and other.takes_slice_of(entry)
            )
        if not other.is_tree:
            return other.path == file
        if other.subset or other.consumed:
            return file in (self._contents.files(other) or ())
        name = below(tree_folder(other.path or "", other.kind), file)
        return name is not None and tree_takes(other.path or "", other.kind, other.exclude, name)

    def _wrote_otherwise(self, run: Run, output: Entry, entry: Entry, file: str | None) -> bool:
        file = file or (entry.path if output.is_tree and not entry.is_tree else None)
        if file is not None and output.own is not None and file not in (self._contents.written(output) or ()):
            # It left this file alone, unless it had the file when it began, and ended without.
            had_it = any(file in (self._contents.files(read) or ()) for read in run.inputs)
            return had_it and file not in (self._contents.files(output) or (file,))
        return self._differ(entry, output, file)

    def _differ(self, entry: Entry, other: Entry, file: str | None) -> bool:
        """Tell whether two entries are known to differ, as a whole or in one file."""
        file = file or (entry.path if other.is_tree and not entry.is_tree else None)
        if file is None:
            return entry.same_content(other) is False
        first, second = self._contents.files(entry), self._contents.files(other)
        if first is None or second is None:
            return False
        return (file in first) != (file in second) or same_digests(first.get(file), second.get(file)) is False

    def _history(self) -> tuple[set[str], set[str]]:
        """Return the runs behind an earlier update in place, and those that fed only an earlier partition."""
        if self._past is None:
            updated, fed, sliced = set[str](), set[str](), set[str]()
            for runs in self._runs_of_step.values():
                later_partitions = set[frozenset[str]]()
                for number in reversed(range(len(runs))):
                    manifest, own = runs[number], _partitions(runs[number].run)
                    if own and (len(later_partitions) > 1 or later_partitions - {own}):
                        sliced.add(manifest.id)
                    later_partitions.add(own)
                    earlier = (self._node(parent).manifest for parent in self._states_read(manifest))
                    updated.update(state.id for state in earlier if state)
            for manifest in reversed(self._manifests):
                for parent in (self._node(parent).manifest for parent in self._node(manifest.id).upstream):
                    if parent and manifest.id in updated:
                        updated.add(parent.id)
                    elif parent and (manifest.id in sliced or manifest.id in fed):
                        fed.update([parent.id] if _ran_together(parent.run, manifest.run) else [])
            self._past = updated, fed
        return self._past

    def _states_read(self, manifest: Manifest) -> Iterator[str]:
        """Yield the runs that left what a step went on to update in place."""
        places = {_place(output) for output in manifest.run.written if output.location}
        for origin in self._node(manifest.id).origins:
            if origin.entry.location and _place(origin.entry) in places:
                yield from origin.producers

    def _descends(self, later: Manifest, earlier: Manifest) -> bool:
        known = self._descent.setdefault(earlier.id, {})
        if later.id not in known:
            seen, pending = {later.id}, [later.id]
            while pending and earlier.id not in seen:
                node = self._node(pending.pop())
                if node.manifest and node.manifest.run.time >= earlier.run.time:
                    fresh = [id for id in node.upstream if id not in seen and known.get(id) is not False]
                    seen.update(fresh)
                    pending += fresh
            known.update({later.id: True} if earlier.id in seen else dict.fromkeys(seen, False))
        return known[later.id]


def _order(manifest: Manifest) -> _Order:
    return manifest.run.time, manifest.id


def _place(entry: Entry) -> tuple[str | None, str]:
    if entry.is_tree or entry.location is None:
        return entry.root, tree_folder(entry.path or "", entry.kind)
    return entry.location


def _is_same_step(first: Run, second: Run) -> bool:
    """One that was renamed still writes the same datasets."""
    ids = [{output.id for output in run.outputs} for run in (first, second)]
    return first.transformation.id == second.transformation.id or bool(ids[0] and ids[0] == ids[1])


def _read(run: Run, output: Entry) -> bool:
    """Tell whether a step went on from an output. To write a table of a database file is to do so."""
    if any(database_file(table.root) == output.location for table in run.outputs):
        return True
    return any(entry.location == output.location and entry.same_content(output) for entry in run.inputs)


def _partitions(run: Run) -> frozenset[str]:
    named = (run.context.partition if run.context else None, *(output.partition for output in run.outputs))
    return frozenset(filter(None, named))


def _ran_together(parent: Run, child: Run) -> bool:
    return parent.run_id == child.run_id != "-" or bool(_partitions(parent) & _partitions(child))
