"""Who wrote what a step read: a recorded run, nobody (a source), or someone outside the pipeline."""

from collections.abc import Iterable, Iterator
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from runfacts.audit.contents import Contents, Digests, same_digests
from runfacts.model.attempt import Attempt
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import below, tree_folder, tree_takes
from runfacts.model.times import parse_time
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import CutShortError, InputOrigin, Node, Scope

_MOST_RUNS = 2000  # of a shared folder, that are asked whether they wrote a file
_MOST_PLACES = 500  # locations that the store is asked about for one input


class Authorship(Struct, frozen=True):
    """Who answers for some content: a run, nobody, someone outside the pipeline, or it is not known."""

    kind: Literal["run", "source", "outside", "unknown"]
    manifest: Manifest | None = None  # for "outside", the run whose output was changed afterwards
    output: Entry | None = None
    problem: str = ""  # why it is unknown

    @property
    def key(self) -> tuple[object, ...]:
        return self.kind, self.manifest and self.manifest.id, self.output and self.output.name, self.problem


SOURCE = Authorship("source")
_NOT_SOUGHT = Authorship("unknown", problem=f"the writers of only {_MOST_PLACES} of its files were sought")


def covers(output: Entry, root: str | None, file: str) -> bool:
    """Tell whether a file at this path, if there were one, would be part of an output."""
    if output.path is None or output.root != root:
        return False
    if not output.is_tree:
        return output.path == file
    name = below(tree_folder(output.path, output.kind), file)
    return name is not None and tree_takes(output.path, output.kind, output.exclude, name)


class Writers:
    """The writers of one input of one manifest, as a whole or file by file."""

    def __init__(self, catalog: Catalog, contents: Contents, reader: Manifest, origin: InputOrigin) -> None:
        self._catalog = catalog
        self._contents = contents
        self._reader = reader
        self._origin = origin
        self._by_file: dict[str, Authorship] = {}
        self._last: dict[object, Authorship | None] = {}
        self._own: dict[str, set[str]] = {}
        self._earlier: dict[tuple[str, str], Iterable[Node]] = {}
        self._lost: str | None = None  # why one of its producers cannot be used
        self.entry = origin.entry
        self.whole: Authorship | None = None  # the run, if one output is all of it
        self.runs: list[Authorship] = []
        for node in map(catalog.get, origin.producers):
            supplies = node.manifest and contents.supplies(node.manifest.run, origin.entry)
            if not supplies:
                problem = node.problem or "it does not show these bytes, or a listing is missing"
                self._lost = f"the manifest of its producer, {node.id[:12]}, is of no use: {problem}"
            for output, files in supplies or ():
                self.runs.append(writer := Authorship("run", node.manifest, output))
                self.whole = writer if files is None else self.whole
                for file in (file for file in files or () if self.owns(output, file)):
                    self._by_file[file] = max(writer, self._by_file.get(file, writer), key=time_written)

    @property
    def is_source(self) -> bool:
        return not (self._origin.producers or self._origin.unknown)

    def of_whole(self) -> Authorship:
        """For an input that is not taken file by file: a table, a value, or a tree with no listing."""
        if self.whole is not None or self.is_source:
            return self.whole or SOURCE
        last = None if self._origin.producers else self._last_writer(self.entry)
        if last is None or last.output is None:
            return last or self._unknown()
        comparable = last.output.exclude == self.entry.exclude
        changed = comparable and last.output.same_content(self.entry) is False
        return replace(last, kind="outside") if changed else self._unknown()

    def of_file(self, file: str, places: list[Entry]) -> Authorship:
        """Name who wrote a file or, if the input lacks it, who left it out.

        `places` are outputs that are known to cover it from the other run.
        """
        read = (self._contents.files(self.entry) or {}).get(file)
        if self.whole and self.whole.output and read and not self.owns(self.whole.output, file):
            return self._first_writer(self.whole, file, read)
        if writer := self.whole or self._by_file.get(file):
            return writer
        trees = [writer for writer in self.runs if writer.output and self._covers(writer.output, file)]
        if self._lost:
            return self._unknown()
        if not self._origin.unknown:
            if lacking := [
                tree for tree in trees if read is None and tree.output and self._lacks(tree.output, file)
            ]:
                return max(lacking, key=time_written)
            # All that was read has its producer. Yet a file that one of them wrote may be gone.
            if not (read is None and trees and self._covers(self.entry, file)):
                return SOURCE

        own = Entry(root=self.entry.root, path=file, kind="file")
        known = [*places, *(writer.output for writer in trees if writer.output)]
        lasts = [last for place in (own, self.entry, *known) if (last := self._last_writer(place))]
        if unsure := next((last for last in lasts if last.kind == "unknown"), None):
            return unsure
        last = max(
            (last for last in lasts if last.output and self._covers(last.output, file)),
            key=time_written,
            default=None,
        )
        written = self._contents.files(last.output) if last and last.output else None
        if last is None or written is None:
            return self._unknown()
        if read and last.output and last.output.own and not self.owns(last.output, file):
            return self._first_writer(last, file, read)
        if read is None and last.output and last.output.subset and file not in written:
            return SOURCE
        same = (read is None) == (file not in written) and (read is None or same_digests(read, written[file]))
        return self._unknown() if same is None else last if same else replace(last, kind="outside")

    def owns(self, output: Entry, file: str) -> bool:
        """Tell whether a run wrote a file of its output, and did not just leave it in place."""
        if output.own is None:
            return True
        if output.own not in self._own:
            self._own[output.own] = {name for name, _, _ in self._catalog.listing(output.own) or ()}
        # A folder that was moved has the same names at another place.
        folders = (tree_folder(entry.path or "", entry.kind) for entry in (output, self.entry))
        return next(filter(None, (below(folder, file) for folder in folders)), None) in self._own[output.own]

    def _first_writer(self, keeper: Authorship, file: str, read: Digests) -> Authorship:
        """Go back from a run that left a file in place to the run that wrote it."""
        assert keeper.manifest and keeper.output
        run, folder = keeper.manifest.run, tree_folder(keeper.output.path or "", keeper.output.kind)
        scope = Scope(run.environment, before=run.time, most=_MOST_RUNS)
        if (keeper.manifest.id, folder) not in self._earlier:
            self._earlier[keeper.manifest.id, folder] = self._catalog.trees_at(
                keeper.output.root, folder, scope
            )
        try:
            for node in self._earlier[keeper.manifest.id, folder]:
                if node.manifest is None and self._catalog.is_unusable(node):
                    return Authorship(
                        "unknown",
                        problem=f"the manifest {node.id[:12]} may have written it, and {node.problem}",
                    )
                for output in node.trees_at(keeper.output.root, folder):
                    written = self.owns(output, file) and (self._contents.files(output) or {}).get(file)
                    if written:
                        return Authorship(
                            "run" if same_digests(read, written) else "outside", node.manifest, output
                        )
        except CutShortError:
            return Authorship(
                "unknown", problem=f"none of the last {_MOST_RUNS:,} runs on its folder wrote it"
            )
        return SOURCE

    def _covers(self, output: Entry, file: str) -> bool:
        return covers(output, self.entry.root, file)

    def _lacks(self, output: Entry, file: str) -> bool:
        files = self._contents.files(output)
        return files is not None and file not in files

    def _unknown(self) -> Authorship:
        return Authorship("unknown", problem=self._lost or "no recorded run wrote it as it was read")

    def _last_writer(self, place: Entry) -> Authorship | None:
        """Find the last attempt on a location before the reader. One that went wrong is unknown."""
        if place.location not in self._last:
            too_many = len(self._last) >= _MOST_PLACES
            self._last[place.location] = _NOT_SOUGHT if too_many else next(self._writers_at(place), None)
        return self._last[place.location]

    def _writers_at(self, place: Entry) -> Iterator[Authorship]:
        reader = self._reader
        for view in self._catalog.attempts_on(place, Scope(reader.run.environment, before=reader.run.time)):
            if (attempt := view.record) is None or attempt.manifest_id == reader.id:
                continue
            step = view.start.run.transformation.id if view.start else "a step"
            manifest = view.node.manifest if view.node else None
            if attempt.outcome != "succeeded" or manifest is None:
                ending = {"failed": "failed", "skipped": "was skipped", None: "never ended"}
                how = ending.get(attempt.outcome, "left no manifest that can be read")
                yield Authorship("unknown", problem=f"the last attempt of {step} to write it {how}")
            elif self._ended(attempt, manifest) > self._began():
                yield Authorship("unknown", problem=f"{step} was writing it while it was read")
            else:
                outputs = (output for output in manifest.run.written if output.location == place.location)
                yield from (Authorship("run", manifest, output) for output in outputs if output.location)

    def _ended(self, attempt: Attempt, manifest: Manifest) -> int:
        """A manifest's own time may have been put forward, to follow one from a clock that was ahead."""
        ended = min(filter(None, (self._catalog.store.attempts.ended(attempt), manifest.run.time)), default=0)
        return ended if manifest.run.context else 0  # a description is of a run that was over

    def _began(self) -> int:
        attempts = self._catalog.store.attempts
        attempt = attempts.of_manifest(self._reader.run, self._reader.id)
        start = attempts.read_start(attempt.id) if attempt else None
        return (parse_time(start.started_at) if start else None) or self._reader.run.time


def time_written(writer: Authorship) -> int:
    return writer.manifest.run.time if writer.manifest else 0
