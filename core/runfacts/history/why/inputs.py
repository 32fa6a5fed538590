"""One input that differs between two runs: it is a root cause, leads to its producers, or ends a trail."""

from collections.abc import Callable, Sequence

from runfacts.audit.contents import Contents, Files, overlap, same_digests
from runfacts.audit.pairs import Pair
from runfacts.history.why.baseline import in_order, is_same_step
from runfacts.history.why.causes import Causes, Kind, Visit, title
from runfacts.history.why.slices import explain_slices, is_sliced
from runfacts.history.why.writers import SOURCE, Authorship, Writers, covers, time_written
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import below, tree_folder
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import InputOrigin, Scope

_UNDO = "If the edit was not meant, restore the data, and run the steps that read it again."

# A file's path in the baseline's input and in the candidate's. One of the two may hold no such file.
Paths = tuple[str, str]


class Inputs:
    """Explains the inputs that differ between two runs of a step."""

    def __init__(self, catalog: Catalog, book: Causes, follow: Callable[[Visit, Entry], None]) -> None:
        """`follow` takes two producers, and the candidate's output that was read."""
        self._catalog = catalog
        self.contents = Contents(catalog.listing)
        self.book = book
        self.follow = follow
        self._latest_first: dict[str, list[Entry]] = {}  # each baseline's inputs that steps wrote
        self._origins: dict[str, dict[tuple[str | None, str | None], InputOrigin]] = {}

    def explain(self, visit: Visit, pair: Pair) -> None:
        before, after = pair.baseline, pair.candidate
        if before is None or after is None:
            reads = "no longer reads" if after is None else "now also reads"
            place = [pair.entry.path] if pair.entry.path else []
            self.book.cause(
                visit, "input", pair.entry.name, f"{visit.step} {reads} {pair.entry.name}.", files=place
            )
            if after is not None:
                self._explain_arrival(visit, after)
            return
        if is_sliced(before) or is_sliced(after):
            explain_slices(self, self._catalog, visit, pair, before, after)
            return
        then, now = self.writers(visit.before, before), self.writers(visit.after, after)
        is_whole = all(side.whole and side.whole.output and not side.whole.output.own for side in (then, now))
        changed = None if is_whole else self.changed_files(before, after)
        if not changed or (then.is_source and now.is_source):
            self.judge(visit, pair, then.of_whole(), now.of_whole(), changed or [], partly=False)
            return
        groups: dict[object, tuple[Authorship, Authorship, list[Paths]]] = {}
        for paths in changed:
            first, second = _writers_of(then, now, paths)
            groups.setdefault((first.key, second.key), (first, second, []))[2].append(paths)
        for first, second, files in groups.values():
            self.judge(visit, pair, first, second, files, partly=after.is_tree)

    def explain_handed(self, visit: Visit, before: Entry, after: Entry) -> None:
        """For a dataset that one of the runs built itself, and the other read."""
        then, now = (
            Authorship("run", run, entry) if entry in run.run.outputs else self.writers(run, entry).of_whole()
            for run, entry in ((visit.before, before), (visit.after, after))
        )
        self.judge(visit, Pair("input", before, after, "differs", "differs"), then, now, [], partly=False)

    def explain_partitions(self, visit: Visit, pairs: list[Pair]) -> None:
        """For the partitions of one dataset that only one of the runs read."""
        dataset = pairs[0].entry.id or ""
        arrived = sorted((pair.candidate for pair in pairs if pair.candidate), key=_by_partition)
        left = sorted((pair.baseline for pair in pairs if pair.baseline), key=_by_partition)
        for entries, verb in ((arrived, "now also reads"), (left, "no longer reads")):
            if entries:
                names = listed([entry.partition or "" for entry in entries])
                name, noun = (dataset, "partitions") if len(entries) > 1 else (entries[0].name, "partition")
                message = f"{visit.step} {verb} the {noun} {names} of {dataset}."
                self.book.cause(visit, "partition", name, message, files=[entry.path for entry in entries])
        for entry in arrived:
            self._explain_arrival(visit, entry)

    def _explain_arrival(self, visit: Visit, entry: Entry) -> None:
        """Hold an input that the baseline lacks against the last one that it had from the same step."""
        writers = self.writers(visit.after, entry)
        now = writers.of_file(entry.path, []) if entry.kind == "file" and entry.path else writers.of_whole()
        self._report_writer(visit, entry, now, "candidate", entry.name, [entry.path or ""])
        if now.manifest is None:
            return
        if visit.before.id not in self._latest_first:
            produced = (other for other in visit.before.run.inputs if other.producers)
            self._latest_first[visit.before.id] = sorted(produced, key=_by_partition, reverse=True)
        read = self._latest_first[visit.before.id]
        siblings = (then for other in read for then in self.writers(visit.before, other).runs)
        for then in siblings:
            if _are_siblings(then, now):
                self.follow_arrival(visit, then, now)
                return

    def is_unproduced_value(self, visit: Visit, pair: Pair) -> bool:
        """A part of a value that a step passed on is no source, though no output has its digest."""
        return pair.entry.kind == "value" and any(
            entry and self.writers(run, entry).is_source and self._catalog.get(run.id).upstream
            for run, entry in ((visit.before, pair.baseline), (visit.after, pair.candidate))
        )

    def follow_arrival(self, visit: Visit, then: Authorship, now: Authorship) -> None:
        """What sets a new partition apart from the one before, such as an edit to its code, came with it."""
        if not (
            then.kind == now.kind == "run" and then.manifest and now.manifest and then.output and now.output
        ):
            return
        if then.manifest.id != now.manifest.id and not then.output.same_content(now.output):
            self.follow(visit.up(then.manifest, now.manifest, now.output)._replace(arrived=True), now.output)

    def writers(self, reader: Manifest, entry: Entry) -> Writers:
        if reader.id not in self._origins:
            origins = self._catalog.get(reader.id).origins
            self._origins[reader.id] = {
                (origin.entry.id, origin.entry.partition): origin for origin in origins
            }
        return Writers(
            self._catalog, self.contents, reader, self._origins[reader.id][entry.id, entry.partition]
        )

    def changed_files(self, before: Entry, after: Entry) -> list[Paths] | None:
        old, new = self.contents.files(before), self.contents.files(after)
        if old is None or new is None or before.is_tree != after.is_tree:
            return None
        if not after.is_tree:
            return [(before.path or "", after.path or "")]
        folders = [_prefix(before), _prefix(after)]
        names = {
            path[len(folder) :] for folder, files in zip(folders, (old, new), strict=True) for path in files
        }
        paths = ((folders[0] + name, folders[1] + name) for name in sorted(names))
        return [
            (first, second) for first, second in paths if not same_digests(old.get(first), new.get(second))
        ]

    def judge(
        self,
        visit: Visit,
        pair: Pair,
        then: Authorship,
        now: Authorship,
        files: Sequence[Paths],
        *,
        partly: bool,
    ) -> None:
        """`partly`: these writers account for `files` only, and not for all of the input."""
        entry, what = pair.entry, _what(pair, files, partly=partly)
        paths = [second for _, second in files] or ([entry.path] if entry.path else [])
        if now.manifest is None and pair.baseline and pair.baseline.location == entry.location:
            now = self._edited_after_move(visit, then, entry) or now
        for side, writer in (("baseline", then), ("candidate", now)):
            self._report_writer(visit, entry, writer, side, what, paths)
        kinds = {then.kind, now.kind}
        if kinds == {"source"}:
            self._source(visit, pair, files, paths, partly=partly)
        elif kinds == {"run"}:
            self._between_runs(visit, pair, then, now, files)
        elif kinds == {"run", "source"}:
            self._one_sided(visit, pair, then, now, files, what)
        elif then.manifest and now.manifest and then.output and now.output and self._differ(then, now, files):
            # An edit covers what its writer did, so nothing shows that the writer's own change came through.
            self.follow(visit.up(then.manifest, now.manifest, now.output, proven=False), now.output)

    def _edited_after_move(self, visit: Visit, then: Authorship, entry: Entry) -> Authorship | None:
        """The baseline read a file that was moved there, so its step's last run should give this one."""
        moved, run = then.output, visit.after.run
        if then.kind != "run" or moved is None or not entry.digests or overlap(moved, entry):
            return None
        last = next(self._catalog.attempts_on(moved, Scope(run.environment, before=run.time)), None)
        latest = last.node if last and last.record and last.record.outcome == "succeeded" else None
        for output in latest.outputs_like(moved) if latest else ():
            if latest and output.same_content(entry) is False:
                return Authorship("outside", latest.manifest, output)
        return None

    def _report_writer(
        self, visit: Visit, entry: Entry, writer: Authorship, side: str, what: str, paths: list[str]
    ) -> None:
        """Report content that is not as a recorded run left it."""
        if writer.kind == "unknown":
            message = f"{what} differs, but in the {side} {writer.problem}."
            self.book.end(visit, entry.name, message, files=paths)
        elif writer.kind == "outside" and writer.manifest is not None:
            message = f"{what} was changed outside the pipeline, after {title(writer.manifest)} wrote it"
            message += " and before the baseline read it." if side == "baseline" else "."
            key = (side, writer.manifest.id, entry.root, *paths)
            remedy = _UNDO if side == "candidate" else None
            self.book.cause(
                visit, "edited-outside", entry.name, message, same_as=key, files=paths, suggestion=remedy
            )

    def _source(
        self, visit: Visit, pair: Pair, files: Sequence[Paths], paths: list[str], *, partly: bool
    ) -> None:
        before, after = pair.baseline, pair.candidate
        assert before is not None and after is not None
        if visit.arrived and (before.location != after.location or before.partition != after.partition):
            return
        place = f" ({after.path})" if after.path not in (None, (after.id or "").lstrip("/")) else ""
        if before.location != after.location and before.path and after.path:
            place = f" ({before.path} in the baseline, {after.path} now)"
            place = "" if pair.renamed and (before.id, after.id) == (before.path, after.path) else place
        if after.is_tree and files:
            detail = "differs: " + listed([f"{path[1]} {self._change(pair, path)}" for path in files])
            detail += "" if partly or pair.rows is None else f"; {pair.rows}"
            place = place if before.location != after.location else ""
        else:
            detail = pair.detail
        key = [
            (side.location or side.name, *side.identity.values(), side.version) for side in (before, after)
        ]
        message = f"The source {after.name}{place} {detail}."
        self.book.cause(visit, "source", after.name, message, same_as=tuple(key), files=paths)

    def _between_runs(
        self, visit: Visit, pair: Pair, then: Authorship, now: Authorship, files: Sequence[Paths]
    ) -> None:
        assert then.manifest and now.manifest and then.output and now.output
        entry, steps = pair.entry, [side.run.transformation.id for side in (then.manifest, now.manifest)]
        changes = {self._change(pair, paths) for paths in files}
        is_other_part = then.output.id != now.output.id and any(
            output.id == then.output.id for output in now.manifest.run.outputs
        )
        is_one_dataset = then.output.id == now.output.id or then.output.location == now.output.location
        if changes == {"added"} and is_one_dataset and then.output.partition != now.output.partition:
            paths = [second for _, second in files]
            message = f"{entry.name} has gained {listed(paths, 3)}, of the partition {now.output.partition}."
            self.book.cause(visit, "partition", now.output.name, message, files=paths)
            self.follow_arrival(visit, then, now)
        elif not is_same_step(then.manifest.run, now.manifest.run):
            message = f"{entry.name} was written by {steps[0]} in the baseline, and by {steps[1]} now."
            self.book.cause(visit, "input", entry.name, message)
        elif then.manifest.id != now.manifest.id and not is_other_part and self._differ(then, now, files):
            restored = _went_back(visit, then, now)
            if restored:
                what = _what(pair, files, partly=bool(files) and entry.is_tree)
                message = (
                    f"{what} was put back, by no recorded run, to what {title(now.manifest)} had written."
                )
                paths = [second for _, second in files] or [entry.path or ""]
                key = (now.manifest.id, entry.root, *paths)
                self.book.cause(visit, "edited-outside", entry.name, message, same_as=key, files=paths)
            above = visit.up(then.manifest, now.manifest, now.output, proven=not restored)
            self.follow(above, now.output)
        else:
            old, new = (side.path or side.name for side in (pair.baseline or entry, entry))
            moved = f": {old} in the baseline, {new} now" if old != new else ""
            self.book.cause(
                visit, "input", entry.name, f"{visit.step} read another part of what {steps[1]} wrote{moved}."
            )

    def _differ(self, then: Authorship, now: Authorship, files: Sequence[Paths]) -> bool:
        """Tell whether two outputs differ in the very files that were read, under the same names."""
        assert then.output is not None and now.output is not None
        old, new = self.contents.files(then.output), self.contents.files(now.output)
        if not (files and then.output.is_tree and now.output.is_tree) or old is None or new is None:
            return then.output.same_content(now.output) is not True
        folders = [tree_folder(tree.path or "", tree.kind) for tree in (then.output, now.output)]
        return any(
            below(folders[0], first) == below(folders[1], second) and _differs(old, first, new, second)
            for first, second in files
        )

    def _one_sided(
        self, visit: Visit, pair: Pair, then: Authorship, now: Authorship, files: Sequence[Paths], what: str
    ) -> None:
        """Only one of the runs read what a recorded step wrote."""
        entry, run = pair.entry, now.manifest or then.manifest
        assert run is not None
        changes = {self._change(pair, paths) for paths in files}
        paths = [second for _, second in files]
        if changes == {"added"} and now.manifest:
            kind: Kind = "partition" if now.output and now.output.partition else "input"
            self.book.cause(visit, kind, entry.name, f"{what} is new: {title(run)} wrote it.", files=paths)
            writers = self.writers(visit.before, pair.baseline).runs if pair.baseline else []
            siblings = (other for other in writers if _are_siblings(other, now))
            self.follow_arrival(visit, max(siblings, key=time_written, default=SOURCE), now)
        elif changes == {"removed"} and then.manifest:
            self.book.cause(
                visit,
                "input",
                entry.name,
                f"{what}, which {title(run)} wrote, is no longer read.",
                files=paths,
            )
        elif pair.baseline and pair.baseline.id != entry.id and not overlap(pair.baseline, entry):
            self.book.cause(
                visit,
                "input",
                entry.name,
                f"{visit.step} read {entry.name} in place of {pair.baseline.name}.",
            )
        else:
            side = "baseline" if now.manifest else "candidate"
            message = f"{what} differs, but no run is recorded as writing what the {side} read."
            self.book.end(visit, entry.name, message, files=paths)

    def _change(self, pair: Pair, paths: Paths) -> str:
        old, new = (self.contents.files(side) if side else None for side in (pair.baseline, pair.candidate))
        return (
            "added"
            if paths[0] not in (old or ())
            else "removed"
            if paths[1] not in (new or ())
            else "changed"
        )


def _writers_of(then: Writers, now: Writers, paths: Paths) -> tuple[Authorship, Authorship]:
    """Each side's producers show which outputs cover the file, for the other side to ask about."""

    def places(side: Writers, other: Writers, file: str) -> list[Entry]:
        outputs = (writer.output for writer in other.runs if writer.output and writer.output.is_tree)
        return [output for output in outputs if covers(output, side.entry.root, file)]

    return then.of_file(paths[0], places(then, now, paths[0])), now.of_file(
        paths[1], places(now, then, paths[1])
    )


def _are_siblings(then: Authorship, now: Authorship) -> bool:
    """Tell whether two runs are of one step or, since that may have been renamed, wrote one dataset."""
    if not (then.manifest and now.manifest and then.output and now.output):
        return False
    steps = {side.run.transformation.id for side in (then.manifest, now.manifest)}
    return len(steps) == 1 or then.output.id == now.output.id


def _went_back(visit: Visit, then: Authorship, now: Authorship) -> bool:
    """Tell whether the later reader found, at one location, the work of the earlier writer."""
    if not (then.manifest and now.manifest and then.output and now.output and now.output.location):
        return False
    before, after, first, second = (
        side.run.time for side in (visit.before, visit.after, then.manifest, now.manifest)
    )
    same_place = (then.output.location, then.output.partition) == (now.output.location, now.output.partition)
    return same_place and before < after and second < first


def _differs(old: Files, first: str, new: Files, second: str) -> bool:
    return (first in old or second in new) and not same_digests(old.get(first), new.get(second))


def _prefix(tree: Entry) -> str:
    folder = tree_folder(tree.path or "", tree.kind)
    return "" if folder == "." else folder + "/"


def _by_partition(entry: Entry) -> tuple[list[str], list[str]]:
    return in_order(entry.partition or ""), in_order(entry.path or "")


def _what(pair: Pair, files: Sequence[Paths], *, partly: bool) -> str:
    entry = pair.entry
    if partly:
        return f"{listed([second for _, second in files], 3)} (in {entry.name})"
    return entry.name if entry.path in (None, entry.id) else f"{entry.name} ({entry.path})"
