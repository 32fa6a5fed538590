"""Finding the manifests that wrote what an input now holds: by digest, never simply the latest run."""

from collections.abc import Iterable, Iterator
from itertools import chain, repeat
from typing import TYPE_CHECKING, TypeVar

from msgspec import Struct
from msgspec.structs import replace

from runfacts.model.canonical import TREE_SUFFIX, Listing
from runfacts.model.listings import ListingSource, behind_links
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import ancestors, below, join, tree_folder, tree_takes
from runfacts.store.nodes import CutShortError, InputOrigin, Node, Scope
from runfacts.store.store import each

if TYPE_CHECKING:
    from runfacts.store.catalog import Catalog

T = TypeVar("T")

# How far back a running step looks where the index cannot be asked for the exact digest.
MOST_RUNS = 50


class Provenance(Struct, frozen=True):
    """What a look-up found of the runs that wrote an input."""

    producers: tuple[Manifest, ...] = ()
    output: Entry | None = None  # the producer's entry, where one entry matches the whole input
    unknown: bool = False  # some step writes this dataset, but no manifest has this content
    changed_outside: Manifest | None = None  # the latest run on this location, which wrote something else
    cut_short: bool = False  # the look-up hit its cap, so a producer or a writer may have been missed
    time: int = 0  # of the latest producer, or the latest attempt on this location


class ProducerFinder:
    """Finds the producers for one reader: a step that begins, or a manifest whose look-up is repeated."""

    def __init__(
        self,
        catalog: "Catalog",
        environment: str | None,
        *,
        attempt_id: str | None = None,
        reader: Manifest | None = None,
        most: int | None = None,
    ) -> None:
        """`most` caps the runs that each look-up goes through, for a step that must not wait."""
        self._catalog = catalog
        self._store = catalog.store
        self._environment = environment
        self._reader = reader
        self._scope = Scope(environment, None if reader is None else reader.run.time + 1, attempt_id, most)
        self._cut_short = False
        self._latest_attempt = 0
        self._tree_writers: dict[tuple[str | None, str], Iterable[Node]] = {}
        self._members: dict[str, dict[str, str]] = {}
        self._standing: dict[str, bool] = {}

    def origin(self, entry: Entry) -> InputOrigin:
        """Say where an input of the reader came from."""
        if not (entry.producer_unknown or entry.producer_unchecked):
            return InputOrigin(entry, entry.producers)
        found = self.find(entry, self._catalog.listing)
        later = sorted({manifest.id for manifest in found.producers} - set(entry.producers))
        # A store that holds less than the recorder's did must not make a known miss disappear.
        unknown = found.unknown or (entry.producer_unknown and not later)
        writer = found.changed_outside.id if found.changed_outside else None
        return InputOrigin(entry, (*entry.producers, *later), unknown, writer)

    def find(self, entry: Entry, listings: ListingSource, preferred: str | None = None) -> Provenance:
        """`preferred` is the manifest that the orchestrator points to. It wins only among equals."""
        if match := self._whole_match(entry, preferred):
            return Provenance((match[0],), match[1], time=match[0].run.time)
        self._cut_short, self._latest_attempt = False, 0
        found = self._search(entry, listings)
        time = max([self._latest_attempt, *(producer.run.time for producer in found.producers)])
        return replace(found, cut_short=self._cut_short, time=time)

    def writers_at(self, entry: Entry) -> Iterator[tuple[Manifest, Entry]]:
        """Yield the outputs that were written at an entry's place, newest first. See `was_cut_short`."""
        self._cut_short = False
        scope = self._scope._replace(most=self._scope.most and self._store.settings.max_producers)
        nodes = (attempt.node for attempt in self._catalog.attempts_on(entry, scope) if attempt.node)
        for _, manifest in self._qualified(nodes):
            yield from (
                (manifest, output) for output in manifest.run.written if output.location == entry.location
            )

    @property
    def was_cut_short(self) -> bool:
        return self._cut_short

    def listing(self, digest: str) -> Listing | None:
        return self._catalog.listing(digest)

    def first_writer(self, entry: Entry) -> tuple[Manifest, Entry] | None:
        """Find the latest run that made an entry's bytes at any place, if just one dataset ever did."""
        made = [
            (manifest, output)
            for digest in list(entry.digests.values())[:1]
            for _, manifest in self._qualified(self._catalog.writers_with(digest, self._scope))
            for output in manifest.run.written
            if output.same_content(entry) and not any(map(output.same_content, manifest.run.inputs))
        ]
        return made[0] if len({output.id for _, output in made}) == 1 else None

    def _search(self, entry: Entry, listings: ListingSource) -> Provenance:
        producers, unexplained = self._file_matches(entry, listings)
        outputs = (producer.run.outputs for producer in producers)
        # A run that wrote this very tree with another digest does not explain it, whatever files remain.
        if entry.subset or not all(any(_is_comparable(entry, output) for output in own) for own in outputs):
            return Provenance(producers, unknown=unexplained)
        latest = self._latest_writer(entry)
        return replace(latest, unknown=latest.unknown or unexplained or bool(producers))

    def _capped(self, found: Iterable[T]) -> Iterator[T]:
        """Note it if the caller wanted more than the cap."""
        try:
            yield from found
        except CutShortError:
            self._cut_short = True

    def _qualified(self, nodes: Iterable[Node]) -> Iterator[tuple[Node, Manifest]]:
        intact = ((node, node.manifest) for node in self._capped(nodes) if node.manifest)
        return ((node, manifest) for node, manifest in intact if self._qualifies(manifest))

    def _qualifies(self, manifest: Manifest) -> bool:
        if self._reader is not None and (
            manifest.id == self._reader.id or manifest.run.time > self._reader.run.time
        ):
            return False
        if manifest.run.environment != self._environment:
            return False
        if manifest.id not in self._standing:
            self._standing[manifest.id] = self._store.may_be_producer(manifest)
        return self._standing[manifest.id]

    def _whole_match(self, entry: Entry, preferred: str | None = None) -> tuple[Manifest, Entry] | None:
        first = [self._catalog.get(preferred)] if preferred else []
        for node in chain(first, self._catalog.with_content(entry, self._environment)):
            for output in node.outputs_like(entry):
                if node.manifest and output.same_content(entry) and self._qualifies(node.manifest):
                    return node.manifest, output
        return None

    def _file_matches(self, entry: Entry, listings: ListingSource) -> tuple[tuple[Manifest, ...], bool]:
        """Match file by file. Also tell whether a file that some step writes was left without a producer."""
        if entry.path is None or not entry.digests:
            return (), False
        folder = tree_folder(entry.path, entry.kind)
        written_inside = entry.is_tree and self._catalog.is_written_below(entry.root, folder)
        holders = [folder, *ancestors(folder)] if entry.is_tree else ancestors(entry.path)
        if not written_inside and not any(any(self._trees_at(entry.root, holder)) for holder in holders):
            return (), False

        producers: dict[str, Manifest] = {}
        unexplained = False
        files = _files(entry, listings)
        if files is None:
            return (), True
        if written_inside and len(files) > self._store.settings.max_producers:
            files, unexplained = self._match_runs_below(files, folder, producers)
            written_inside = False
        matches = each(self._whole_match, files, self._store) if written_inside else repeat(None)
        unmatched = []
        for file, match in zip(files, matches, strict=False):
            producer, covered = (match[0], True) if match else self._tree_match(file, written_inside, holders)
            if producer is not None:
                producers[producer.id] = producer
            else:
                unexplained = unexplained or covered
                unmatched.append(file)
        if written_inside and not unexplained:
            unexplained = any(found.unknown for found in each(self._latest_writer, unmatched, self._store))
        return tuple(producers.values()), unexplained

    def _match_runs_below(
        self, files: list[Entry], folder: str, producers: dict[str, Manifest]
    ) -> tuple[list[Entry], bool]:
        """Ask for the runs that wrote in a folder, where its files are too many to ask for each.

        Adds to `producers`. Returns the files that are left, and whether a run wrote one of them otherwise.
        """
        root, left = files[0].root, {file.path or "": file for file in files}
        rewritten: set[str] = set()
        scope = self._scope._replace(most=self._scope.most and self._store.settings.max_producers)
        for _, manifest in self._qualified(self._catalog.writers_below(root, folder, scope)):
            outputs = manifest.run.written
            for output in (output for output in outputs if output.root == root and output.digests):
                written = _files(output, self._store.intact_listing)
                rewritten.update(left if written is None else ())
                for file in written or ():
                    if file.path not in left or not self._is_own(output, file.path or ""):
                        continue
                    if file.same_content(left[file.path or ""]):
                        del left[file.path or ""]
                        producers[manifest.id] = manifest
                    else:
                        rewritten.add(file.path or "")
            if not left:
                break
        return list(left.values()), not rewritten.isdisjoint(left)

    def _tree_match(self, file: Entry, deep: bool, holders: list[str]) -> tuple[Manifest | None, bool]:
        """Find the run that wrote this file into a tree. Also tell whether any step writes its path."""
        path, covered, is_shared = file.path or "", False, False
        for folder in ancestors(path) if deep else holders:
            for manifest, output in self._trees_at(file.root, folder):
                name = self._real_name(output, below(folder, path) or "")
                if not self._is_own(output, join(folder, name)):
                    is_shared = True
                    continue
                recorded = {
                    algorithm.removesuffix(TREE_SUFFIX): self._members_of(digest).get(name)
                    for algorithm, digest in output.digests.items()
                }
                shared = recorded.keys() & file.digests.keys()
                if shared and all(recorded[algorithm] == file.identity[algorithm] for algorithm in shared):
                    return manifest, True
                # A step that has a folder to itself answers for every name in it.
                covered = (
                    covered
                    or any(recorded.values())
                    or (
                        not (is_shared or output.subset)
                        and tree_takes(output.path or "", output.kind, output.exclude, name)
                    )
                )
        return None, covered

    def _real_name(self, tree: Entry, name: str) -> str:
        for algorithm, digest in tree.digests.items() if "/" in name else ():
            return behind_links(name, self._members_of(digest), algorithm.removesuffix(TREE_SUFFIX))
        return name

    def _is_own(self, output: Entry, path: str) -> bool:
        """Tell whether a run wrote a file of its output, and did not just leave it in place."""
        name = below(tree_folder(output.path or "", output.kind), path)
        return output.own is None or name in self._members_of(output.own)

    def _trees_at(self, root: str | None, folder: str) -> Iterator[tuple[Manifest, Entry]]:
        """Newest first, reading no further than the caller does: mostly the first one has the file."""
        if (root, folder) not in self._tree_writers:
            self._tree_writers[root, folder] = self._catalog.trees_at(root, folder, self._scope)
        for node, manifest in self._qualified(self._tree_writers[root, folder]):
            yield from ((manifest, output) for output in node.trees_at(root, folder))

    def _members_of(self, digest: str) -> dict[str, str]:
        if digest not in self._members:
            self._members[digest] = {
                name: member for name, _, member in self._store.intact_listing(digest) or ()
            }
        return self._members[digest]

    def _latest_writer(self, entry: Entry) -> Provenance:
        """Tell whether any step writes this dataset, and which run's output was changed since, if any."""
        for attempt in self._capped(self._catalog.attempts_on(entry, self._scope)):
            node = attempt.node
            if attempt.record is None or (node and self._reader and node.id == self._reader.id):
                continue
            self._latest_attempt = max(self._latest_attempt, attempt.time)
            if attempt.record.outcome != "succeeded" or node is None or node.manifest is None:
                return Provenance(unknown=True)
            for output in node.outputs_like(entry):
                if output.location is None or output.location != entry.location:
                    continue
                if not _is_comparable(entry, output) or output.same_content(entry):
                    return Provenance(unknown=True)
                # A running step is warned, or stopped by `gate`, only over what both steps declared.
                is_told = self._reader is not None or not (entry.observed or output.observed)
                return Provenance(unknown=True, changed_outside=node.manifest if is_told else None)
        return Provenance(unknown=self._was_written_elsewhere(entry))

    def _was_written_elsewhere(self, entry: Entry) -> bool:
        # An observed table's id is only its name, which other databases may have too.
        if entry.id is None or (entry.observed and entry.kind == "table"):
            return False
        scope = self._scope._replace(without=self._reader.id if self._reader else None)
        writers = self._capped(self._catalog.writers_of(entry.id, entry.partition, scope))
        return any(node.outputs_like(entry) for node in writers)


def _is_comparable(entry: Entry, output: Entry) -> bool:
    if entry.snapshot and output.snapshot and entry.snapshot.where != output.snapshot.where:
        return False
    same_files = (entry.location, entry.exclude) == (output.location, output.exclude)
    return same_files and not output.subset and entry.same_content(output) is not None


def _files(entry: Entry, listings: ListingSource) -> list[Entry] | None:
    """Return each file of an entry as an entry of its own, or None if a listing is missing."""
    if not entry.is_tree:
        return [entry]
    found: dict[str, Listing] = {}
    for algorithm, digest in entry.digests.items():
        if (listing := listings(digest)) is None:
            return None
        found[algorithm.removesuffix(TREE_SUFFIX)] = listing
    folder = tree_folder(entry.path or "", entry.kind)
    return [
        Entry(
            root=entry.root,
            path=join(folder, rows[0][0]),
            kind="file",
            digests={algorithm: row[2] for algorithm, row in zip(found, rows, strict=True)},  # type: ignore[misc]
        )
        for rows in zip(*found.values(), strict=False)
    ]
