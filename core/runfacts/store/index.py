"""The index: empty files whose names answer look-ups, newest first, without a scan.

It is a hint that can be rebuilt, and no part of the format. Each hit is confirmed against its record.
Times and ids are written inverted, so that an ascending listing, the only kind that object stores offer,
starts with the newest. A marker names its record even where one hit would do: an object store takes the
writes to one key in turn, so steps that shared a marker would wait for each other.
"""

import re
from collections.abc import Iterator
from itertools import groupby, islice
from typing import NamedTuple

from runfacts.model.canonical import Listing, short_hash
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.paths import ancestors, tree_folder
from runfacts.store.backend import Backend

PREFIX = "index/"
MAX_INDEXED_MEMBERS = 256  # files of a larger tree are found by their location only

_INVERT = str.maketrans("0123456789abcdef", "fedcba9876543210")
_MARKER = (
    rf"(?P<question>{PREFIX}(?P<kind>[a-z-]+)/(?:[0-9a-f]{{3}}/[0-9a-f]{{21}}-|[0-9a-f]{{2}}/[0-9a-f]{{22}}/)?)"
    r"(?P<name>[0-9a-f]{6}/?[0-9a-f]{3}/?[0-9a-f]{7,})"
)
_TIME_DIGITS = 15
_TIME_OFFSET = 2**56  # keeps years before 1970 positive


class Hit(NamedTuple):
    """The record that a marker points to, and its time."""

    time: int
    id: str


class Marker(NamedTuple):
    """One file of the index."""

    key: str
    kind: str
    question: str  # the prefix of its `Key`
    hit: Hit


class Key(NamedTuple):
    """One question that the index answers. `cuts` split the time into folders, to keep each one small."""

    prefix: str
    cuts: tuple[int, ...] = ()

    def marker(self, time: int, target: str) -> str:
        name = inverted_time(time) + target.translate(_INVERT)
        edges = (0, *self.cuts, len(name))
        return self.prefix + "/".join(name[start:end] for start, end in zip(edges, edges[1:], strict=False))  # noqa: RUF007

    def hits(self, backend: Backend) -> Iterator[Hit]:
        """Yield each target once: a manifest can have a stand-in beside its own marker."""
        seen = set()
        for key in backend.keys(self.prefix):
            name = key[len(self.prefix) :].replace("/", "").translate(_INVERT)
            target = name[_TIME_DIGITS:]
            if target and target not in seen and not name.strip("0123456789abcdef"):
                seen.add(target)
                yield Hit(int(name[:_TIME_DIGITS], 16) - _TIME_OFFSET, target)


def inverted_time(microseconds: int) -> str:
    return f"{microseconds + _TIME_OFFSET:0{_TIME_DIGITS}x}".translate(_INVERT)


def time_in(name: str) -> int:
    """Read the inverted time that a name starts with."""
    return int(name[:_TIME_DIGITS].translate(_INVERT), 16) - _TIME_OFFSET


def _few(kind: str, *parts: str | None) -> Key:
    """A key with few hits shares a folder with others."""
    name = short_hash(*parts, digits=24)
    return Key(f"{PREFIX}{kind}/{name[:3]}/{name[3:]}-")


def _many(kind: str, *parts: str | None) -> Key:
    """A key that gains a hit with every run has a folder for every 19 hours."""
    name = short_hash(*parts, digits=24)
    return Key(f"{PREFIX}{kind}/{name[:2]}/{name[2:]}/", (6,))


def every_key(kind: str, backend: Backend) -> Iterator[Key]:
    """Yield the keys of a kind that `_many` makes. The cost does not grow with their hits."""
    groups = backend.folders(f"{PREFIX}{kind}/")
    return (Key(folder, (6,)) for group in groups for folder in backend.folders(group))


def newest_of_each_partition(backend: Backend) -> Iterator[str]:
    """Yield the ids of the newest few manifests of every partition. The very newest may be unreadable."""
    markers = filter(None, map(parse_marker, backend.keys(f"{PREFIX}partition/")))
    groups = groupby(markers, lambda marker: marker.question)
    return (marker.hit.id for _, group in groups for marker in islice(group, 2))


def parse_marker(key: str) -> Marker | None:
    """Take any marker's name apart, or return None if it is none."""
    if (found := re.fullmatch(_MARKER, key)) is None:
        return None
    name = found["name"].replace("/", "").translate(_INVERT)
    hit = Hit(int(name[:_TIME_DIGITS], 16) - _TIME_OFFSET, name[_TIME_DIGITS:])
    return Marker(key, found["kind"], found["question"], hit)


# Keys whose hits are manifests.

BY_TIME = Key(f"{PREFIX}time/", (6, 9))


def by_id(manifest_id: str) -> Key:
    return _few("id", manifest_id[:8])


def by_run(run_id: str) -> Key:
    return _few("run", run_id)


def by_dataset(dataset: str, partition: str | None = None) -> Key:
    """Manifests that wrote a dataset: in any partition, or in the one given."""
    return _many("dataset", dataset) if partition is None else _few("partition", dataset, partition)


def by_tree_folder(root: str | None, folder: str) -> Key:
    """Manifests that wrote a directory or glob whose listing is relative to this folder."""
    return _many("tree", root, folder)


def written_below(root: str | None, folder: str) -> Key:
    """Manifests that wrote anything below this folder."""
    return _many("below", root, folder)


def by_input_folder(root: str | None, folder: str) -> Key:
    """Manifests that read a directory or glob whose listing is relative to this folder."""
    return _many("read-tree", root, folder)


def by_removal(root: str | None, path: str) -> Key:
    """Manifests that removed this file or folder."""
    return _few("removed", root, path)


def by_output(digest: str) -> Key:
    return _few("output", digest)


def by_input(digest: str) -> Key:
    return _few("input", digest)


def by_link(manifest_id: str) -> Key:
    """Manifests that name this one as a producer or a parent."""
    return _few("link", manifest_id)


def by_content(entry: Entry, environment: str | None) -> list[Key]:
    """Manifests of one environment that wrote this very content as this dataset, or at this location."""
    names: list[tuple[str | None, ...]] = [("id", entry.id, entry.partition)] if entry.id else []
    names += [("at", *entry.location)] if entry.location else []
    scope = () if environment is None else (environment,)
    return [_few("wrote", *name, digest, *scope) for name in names for digest in entry.identity.values()]


# Keys whose hits are attempts.

ATTEMPTS_BY_TIME = Key(f"{PREFIX}attempt-time/", (6, 9))


def attempts_by_run(run_id: str) -> Key:
    return _few("attempt-run", run_id)


def attempts_by_step(step: str) -> Key:
    return _many("attempt-step", step)


def attempts_by_dataset(dataset: str) -> Key:
    return _many("attempt-dataset", dataset)


def attempts_by_target(output: Entry) -> Key:
    """Attempts that set out to write this location or, while that was unknown, this dataset."""
    if output.location is not None:
        return _many("attempt-at", *output.location)
    return _many("attempt-id", output.id, output.partition)


# Other keys.


def by_member(digest: str) -> Key:
    """Its hits are the digests of trees that hold a file with this digest."""
    return _few("member", digest)


def manifest_markers(manifest: Manifest) -> list[str]:
    run = manifest.run
    keys = {BY_TIME, by_id(manifest.id), by_run(run.run_id), *map(by_link, run.parents)}
    keys.update(by_removal(removal.root, removal.path) for removal in run.removed)
    for entry in run.inputs:
        keys.update(map(by_input, entry.identity.values()), map(by_link, entry.producers))
        if entry.path is not None and entry.is_tree:
            keys.add(by_input_folder(entry.root, tree_folder(entry.path, entry.kind)))
    for entry in run.outputs:
        dataset = entry.id or ""
        keys.update(map(by_output, entry.identity.values()), by_content(entry, run.environment))
        keys.update((by_dataset(dataset), by_dataset(dataset, entry.partition)))
        if entry.path is not None:
            keys.update(written_below(entry.root, folder) for folder in ancestors(entry.path))
            if entry.is_tree:
                keys.add(by_tree_folder(entry.root, tree_folder(entry.path, entry.kind)))
    return [key.marker(run.time, manifest.id) for key in keys]


def stand_in_markers(manifest_id: str, time: int, outputs: list[Entry]) -> list[str]:
    """Keep a manifest that cannot be read in its datasets' histories, by what its attempt declared."""
    keys = {
        by_dataset(entry.id or "", partition) for entry in outputs for partition in (None, entry.partition)
    }
    return [key.marker(time, manifest_id) for key in keys]


def listing_markers(digest: str, listing: Listing, time: int = 0) -> list[str]:
    """A listing has no time of its own: `time` only keeps apart the markers of steps that save it at once."""
    if len(listing) > MAX_INDEXED_MEMBERS:
        return []
    members = {member for _, _, member in listing if len(member) == len(digest)}  # not a package's version
    return [by_member(member).marker(time, digest) for member in members]


def as_rebuilt(marker: str) -> str:
    """The name that a marker gets when it is made from its record alone."""
    if not marker.startswith(f"{PREFIX}member/"):
        return marker
    key, _, name = marker.partition("-")
    return f"{key}-{inverted_time(0)}{name[_TIME_DIGITS:]}"


def attempt_markers(attempt_id: str, time: int, run: Run, outputs: list[Entry]) -> list[str]:
    keys = {ATTEMPTS_BY_TIME, attempts_by_run(run.run_id), attempts_by_step(run.transformation.id)}
    keys.update(map(attempts_by_target, outputs))
    keys.update(attempts_by_dataset(output.id or "") for output in outputs)
    return [key.marker(time, attempt_id) for key in keys]
