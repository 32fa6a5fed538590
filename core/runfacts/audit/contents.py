"""Whether a producer's outputs really are what an input holds. No I/O."""

from typing import NamedTuple

from runfacts.model.canonical import TREE_SUFFIX
from runfacts.model.listings import ListingSource, behind_links
from runfacts.model.manifest import Entry, Run
from runfacts.model.paths import below, join, tree_folder

Digests = dict[str, str]  # by algorithm
Files = dict[str, Digests]  # by path below the root


class Supply(NamedTuple):
    """What one output gave to an input."""

    output: Entry
    files: list[str] | None = None  # None if the output is the whole input


def same_digests(first: Digests | None, second: Digests | None) -> bool | None:
    """None means unknown: they have no algorithm in common."""
    if first is None or second is None:
        return None
    shared = first.keys() & second.keys()
    return all(first[name] == second[name] for name in shared) if shared else None


def overlap(first: Entry, second: Entry) -> bool:
    """Tell whether two entries lie so that they could share a file."""
    if first.path is None or second.path is None or first.root != second.root:
        return False
    here, there = tree_folder(first.path, first.kind), tree_folder(second.path, second.kind)
    return here == there or below(here, there) is not None or below(there, here) is not None


class Contents:
    """The files of entries. Each listing is unpacked once."""

    def __init__(self, listings: ListingSource) -> None:
        self._listings = listings
        self._trees: dict[tuple[str, ...], Files | None] = {}

    def files(self, entry: Entry) -> Files | None:
        """Return None for what has no files, no digest, or a listing that is not at hand."""
        if entry.path is None or not entry.digests or entry.kind == "value":
            return None
        if not entry.is_tree:
            return {entry.path: entry.identity}
        folder = tree_folder(entry.path, entry.kind)
        key = (folder, *entry.digests.values())
        if key not in self._trees:
            self._trees[key] = self._unpack(folder, entry)
        return self._trees[key]

    def written(self, output: Entry) -> Files | None:
        """Return the files of an output that its step wrote, and did not merely leave in place."""
        if output.own is None:
            return self.files(output)
        folder = tree_folder(output.path or "", output.kind)
        key = (folder, *output.digests.values(), output.own)
        if key not in self._trees:
            files, own = self.files(output), self._listings(output.own)
            paths = (join(folder, name) for name, _, _ in own or ())
            is_known = files is not None and own is not None
            self._trees[key] = (
                {path: files[path] for path in paths if files and path in files} if is_known else None
            )
        return self._trees[key]

    def supplies(self, producer: Run, entry: Entry) -> list[Supply] | None:
        """Find what a run gave to an input. [] means nothing; None, that a listing is missing to tell."""
        alike = [output for output in producer.outputs if output.same_content(entry)]
        for output in alike:
            if output.same_dataset(entry):
                return [Supply(output)]
        if entry.snapshot is not None:
            parts = entry.snapshot.made_of
            return [
                Supply(output, [])
                for output in producer.outputs
                if output.snapshot and output.snapshot.origin in parts
            ]
        found, undecided = [], False
        for output in producer.outputs:
            if not (output.digests and entry.digests and overlap(output, entry)):
                continue
            written, read = self.written(output), self.files(entry)
            if written is None or read is None:
                undecided = True
                continue
            fewer, more = sorted((written, read), key=len)
            if (
                shared := [path for path, digests in fewer.items() if same_digests(digests, more.get(path))]
            ) or (shared := self._read_through_links(output, written, read)):
                found.append(Supply(output, shared))
        if not found and alike and entry.bytes:  # it was moved after it was written
            return [Supply(alike[0])]
        return None if undecided and not found else found

    def _read_through_links(self, output: Entry, written: Files, read: Files) -> list[str]:
        folder, algorithm = tree_folder(output.path or "", output.kind), output.algorithms[0]
        listing = self._listings(output.identity.get(algorithm + TREE_SUFFIX, "")) if output.is_tree else None
        members = {name: digest for name, _, digest in listing or ()}
        real = {
            path: join(folder, behind_links(below(folder, path) or "", members, algorithm)) for path in read
        }
        return [path for path, digests in read.items() if same_digests(digests, written.get(real[path]))]

    def _unpack(self, folder: str, entry: Entry) -> Files | None:
        files: Files = {}
        for algorithm, digest in entry.digests.items():
            if (listing := self._listings(digest)) is None:
                return None
            for name, _, member in listing:
                files.setdefault(join(folder, name), {})[algorithm.removesuffix(TREE_SUFFIX)] = member
        return files
