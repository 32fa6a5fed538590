"""One input that differs between two runs: it is a root cause, leads to its producers, or ends a trail."""

from collections.abc import Callable, Sequence

from runfacts.audit.contents import Contents, Files, same_digests
from runfacts.audit.pairs import Pair
from runfacts.history.why.causes import Causes, Kind, Visit
from runfacts.history.why.writers import SOURCE, Authorship, Writers, covers
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import below, tree_folder
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import InputOrigin

_RERUN = "Run the step that writes it again, or restore the data."

# A file's path in the baseline's input and in the candidate's. One of the two may hold no such file.
_Paths = tuple[str, str]


class Inputs:
    def __init__(self, catalog: Catalog, book: Causes, follow: Callable[[Visit, Entry], None]) -> None:
        """`follow` takes two producers, and the candidate's output that was read."""
        self._catalog = catalog
        self._contents = Contents(catalog.listing)
        self._book = book
        self._follow = follow
        self._origins: dict[str, dict[tuple[str | None, str | None], InputOrigin]] = {}

    def explain(self, visit: Visit, pair: Pair) -> None:
        before, after = pair.baseline, pair.candidate
        if before is None or after is None:
            reads = "no longer reads" if after is None else "now also reads"
            self._cause(visit, "input", pair.entry, f"{visit.step} {reads} {pair.entry.name}.")
            return
        then, now = self._writers(visit.before, before), self._writers(visit.after, after)
        changed = None if then.whole and now.whole else self._changed_files(before, after)
        if not changed or (then.is_source and now.is_source):
            self._judge(visit, pair, then.of_whole(), now.of_whole(), changed or [], partly=False)
            return
        groups: dict[object, tuple[Authorship, Authorship, list[_Paths]]] = {}
        for paths in changed:
            first, second = _writers_of(then, now, paths)
            groups.setdefault((first.key, second.key), (first, second, []))[2].append(paths)
        for first, second, files in groups.values():
            self._judge(visit, pair, first, second, files, partly=after.is_tree)

    def explain_earlier_state(self, visit: Visit, pair: Pair, state: Entry) -> bool:
        """For an output that is updated in place. Return false if it is just what the baseline left.

        What the baseline itself started from is no news: the baseline's output holds it already.
        """
        left = next((output for output in visit.before.run.outputs if output.same_dataset(state)), None)
        if left is not None and left.same_content(state):
            return False
        writer = self._writers(visit.after, state).of_whole()
        if writer.kind != "run" or writer.manifest is None or writer.output is None:
            self._judge(
                visit,
                pair,
                Authorship("run", visit.before, left) if left else SOURCE,
                writer,
                [],
                partly=False,
            )
        elif left is not None and writer.manifest.run.time > visit.before.run.time:
            self._follow(visit.up(visit.before, writer.manifest, state), writer.output)
        else:
            message = (
                f"{visit.step} updated {state.name} as {_title(writer.manifest)} left it, not the baseline."
            )
            self._cause(visit, "input", state, message)
        return True

    def _writers(self, reader: Manifest, entry: Entry) -> Writers:
        if reader.id not in self._origins:
            origins = self._catalog.get(reader.id).origins
            self._origins[reader.id] = {(one.entry.id, one.entry.partition): one for one in origins}
        return Writers(
            self._catalog, self._contents, reader, self._origins[reader.id][entry.id, entry.partition]
        )

    def _changed_files(self, before: Entry, after: Entry) -> list[_Paths] | None:
        old, new = self._contents.files(before), self._contents.files(after)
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

    def _judge(
        self,
        visit: Visit,
        pair: Pair,
        then: Authorship,
        now: Authorship,
        files: Sequence[_Paths],
        *,
        partly: bool,
    ) -> None:
        """`partly`: these writers account for `files` only, and not for all of the input."""
        entry, what = pair.entry, self._what(pair, files, partly=partly)
        paths = [second for _, second in files] or ([entry.path] if entry.path else [])
        for side, writer in (("baseline", then), ("candidate", now)):
            if writer.kind == "unknown":
                message = f"{what} differs, but in the {side} {writer.problem}."
                self._book.add("trail_ends", visit, "evidence", entry.name, message, files=paths)
            elif writer.kind == "outside" and writer.manifest is not None:
                message = f"{what} was changed outside the pipeline, after {_title(writer.manifest)} wrote it"
                message += " and before the baseline read it." if side == "baseline" else "."
                key = (side, writer.manifest.id, entry.root, *paths)
                remedy = _RERUN if side == "candidate" else None
                self._book.add(
                    "causes",
                    visit,
                    "edited-outside",
                    entry.name,
                    message,
                    same_as=key,
                    files=paths,
                    suggestion=remedy,
                )
        kinds = {then.kind, now.kind}
        if kinds == {"source"}:
            self._source(visit, pair, files, paths, partly=partly)
        elif kinds == {"run"}:
            self._between_runs(visit, pair, then, now, files)
        elif kinds == {"run", "source"}:
            self._one_sided(visit, pair, then, now, files, what)
        elif then.manifest and now.manifest and then.output and now.output and self._differ(then, now, files):
            # An edit covers what its writer did, so nothing shows that the writer's own change came through.
            self._follow(visit.up(then.manifest, now.manifest, now.output, proven=False), now.output)

    def _source(
        self, visit: Visit, pair: Pair, files: Sequence[_Paths], paths: list[str], *, partly: bool
    ) -> None:
        before, after = pair.baseline, pair.candidate
        assert before is not None and after is not None
        place = f" ({after.path})" if after.path not in (None, after.id) else ""
        if before.location != after.location and before.path and after.path:
            place = f" ({before.path} in the baseline, {after.path} now)"
        if after.is_tree and files:
            detail = "differs: " + listed([f"{path[1]} {self._change(pair, path)}" for path in files])
            detail += "" if partly or "; " not in pair.detail else "; " + pair.detail.rpartition("; ")[2]
            place = place if before.location != after.location else ""
        else:
            detail = pair.detail
        key = [(one.location or one.name, *one.identity.values(), one.version) for one in (before, after)]
        message = f"The source {after.name}{place} {detail}."
        self._book.add("causes", visit, "source", after.name, message, same_as=tuple(key), files=paths)

    def _between_runs(
        self, visit: Visit, pair: Pair, then: Authorship, now: Authorship, files: Sequence[_Paths]
    ) -> None:
        assert then.manifest and now.manifest and then.output and now.output
        entry, steps = pair.entry, [one.run.transformation.id for one in (then.manifest, now.manifest)]
        if steps[0] != steps[1]:
            message = f"{entry.name} was written by {steps[0]} in the baseline, and by {steps[1]} now."
            self._cause(visit, "input", entry, message)
        elif (
            then.manifest.id != now.manifest.id
            and then.output.id == now.output.id
            and self._differ(then, now, files)
        ):
            restored = _went_back(visit, then, now)
            if restored:
                message = (
                    f"{self._what(pair, files, partly=bool(files) and entry.is_tree)} was put back, by no "
                )
                message += f"recorded run, to what {_title(now.manifest)} had written earlier."
                paths = [second for _, second in files] or [entry.path or ""]
                key = (now.manifest.id, entry.root, *paths)
                self._book.add(
                    "causes", visit, "edited-outside", entry.name, message, same_as=key, files=paths
                )
            above = visit.up(then.manifest, now.manifest, now.output, proven=not restored)
            self._follow(above, now.output)
        else:
            old, new = (one.path or one.name for one in (pair.baseline or entry, entry))
            moved = f": {old} in the baseline, {new} now" if old != new else ""
            self._cause(
                visit, "input", entry, f"{visit.step} read another part of what {steps[1]} wrote{moved}."
            )

    def _differ(self, then: Authorship, now: Authorship, files: Sequence[_Paths]) -> bool:
        """Tell whether two outputs differ in the very files that were read, under the same names."""
        assert then.output is not None and now.output is not None
        old, new = self._contents.files(then.output), self._contents.files(now.output)
        if not (files and then.output.is_tree and now.output.is_tree) or old is None or new is None:
            return then.output.same_content(now.output) is not True
        folders = [tree_folder(one.path or "", one.kind) for one in (then.output, now.output)]
        return any(
            below(folders[0], first) == below(folders[1], second) and _differs(old, first, new, second)
            for first, second in files
        )

    def _one_sided(
        self, visit: Visit, pair: Pair, then: Authorship, now: Authorship, files: Sequence[_Paths], what: str
    ) -> None:
        """Only one of the runs read what a recorded step wrote."""
        entry, run = pair.entry, now.manifest or then.manifest
        assert run is not None
        changes = {self._change(pair, paths) for paths in files}
        paths = [second for _, second in files]
        if changes == {"added"} and now.manifest:
            self._cause(visit, "input", entry, f"{what} is new: {_title(run)} wrote it.", paths)
        elif changes == {"removed"} and then.manifest:
            self._cause(
                visit, "input", entry, f"{what}, which {_title(run)} wrote, is no longer read.", paths
            )
        else:
            side = "baseline" if now.manifest else "candidate"
            message = f"{what} differs, but no run is recorded as writing what the {side} read."
            self._book.add("trail_ends", visit, "evidence", entry.name, message, files=paths)

    def _change(self, pair: Pair, paths: _Paths) -> str:
        old, new = (self._contents.files(one) if one else None for one in (pair.baseline, pair.candidate))
        return (
            "added"
            if paths[0] not in (old or ())
            else "removed"
            if paths[1] not in (new or ())
            else "changed"
        )

    def _what(self, pair: Pair, files: Sequence[_Paths], *, partly: bool) -> str:
        entry = pair.entry
        if partly:
            return f"{listed([second for _, second in files], 3)} (in {entry.name})"
        return entry.name if entry.path in (None, entry.id) else f"{entry.name} ({entry.path})"

    def _cause(self, visit: Visit, kind: Kind, entry: Entry, message: str, files: Sequence[str] = ()) -> None:
        self._book.add("causes", visit, kind, entry.name, message, files=files)


def _writers_of(then: Writers, now: Writers, paths: _Paths) -> tuple[Authorship, Authorship]:
    """Each side's producers show which outputs cover the file, for the other side to ask about."""

    def places(side: Writers, other: Writers, file: str) -> list[Entry]:
        outputs = (writer.output for writer in other.runs if writer.output and writer.output.is_tree)
        return [output for output in outputs if covers(output, side.entry.root, file)]

    return then.of_file(paths[0], places(then, now, paths[0])), now.of_file(
        paths[1], places(now, then, paths[1])
    )


def _went_back(visit: Visit, then: Authorship, now: Authorship) -> bool:
    """Tell whether the later reader found, at one location, the work of the earlier writer."""
    if not (then.manifest and now.manifest and then.output and now.output and now.output.location):
        return False
    before, after, first, second = (
        one.run.time for one in (visit.before, visit.after, then.manifest, now.manifest)
    )
    same_place = (then.output.location, then.output.partition) == (now.output.location, now.output.partition)
    return same_place and before < after and second < first


def _differs(old: Files, first: str, new: Files, second: str) -> bool:
    return (first in old or second in new) and not same_digests(old.get(first), new.get(second))


def _prefix(tree: Entry) -> str:
    folder = tree_folder(tree.path or "", tree.kind)
    return "" if folder == "." else folder + "/"


def _title(manifest: Manifest) -> str:
    return f"{manifest.run.transformation.id} ({manifest.id[:12]})"
