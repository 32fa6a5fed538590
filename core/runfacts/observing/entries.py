"""The entries that the files of a step's account come to."""

import logging
import os
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from msgspec.structs import replace

from runfacts.evidence.drivers import Stamp, changed_at, is_same_write
from runfacts.evidence.observe import Observation
from runfacts.model.canonical import TREE_SUFFIX, listing_digest
from runfacts.model.manifest import Entry
from runfacts.model.paths import join, path_problem, tree_folder
from runfacts.model.text import holds_credential, is_unicode, printable
from runfacts.observing.children.commands import Commands
from runfacts.observing.grouping import RunLabels, group
from runfacts.observing.kinds import is_code
from runfacts.observing.looks import DATABASE, TIME_LIMIT, Look, Looker, try_stat
from runfacts.observing.touches import Touches
from runfacts.urls import is_url

_SHORTEST_SECRET = 6  # bytes; smaller files, such as markers, are often of one size

_log = logging.getLogger("runfacts")


class Touched(NamedTuple):
    """One dataset that a step touched. Its entry's id is still its whole name."""

    location: str
    seen: Observation
    gap: str | None = None
    is_code: bool = False
    is_new: bool = False  # it was written while the step ran, though not by the step's own process


class Account:
    """Settles a step's touches. It can do so again later, and hashes no unchanged output twice."""

    def __init__(self, touches: Touches, began_ns: int) -> None:
        self._touches = touches
        self._looker = touches.looker
        self._began_ns = began_ns
        self._outputs: dict[str, Look] = {}
        self.programs: set[str] = set()  # files that were run, whatever their names

    def outputs(self, written: Mapping[str, Stamp | None]) -> list[Touched]:
        looks, secret_sizes = {}, self._sizes_of_secrets()
        for location, stamp in written.items():
            if self._touches.roles(location) & {"output", "held"}:
                continue
            if secret_sizes and (info := try_stat(location)) and info.st_size in secret_sizes:
                self._withhold(location)
                continue
            look = self._outputs.get(location)
            if look is None or look.stamp != stamp:
                is_local = stamp is not None and not is_url(location)
                look = (
                    self._looker.hash(location, stamp or b"", is_output=True)
                    if is_local
                    else self._looker.fetch(location, is_output=True)
                )
                self._outputs[location] = look
            if look.reason == DATABASE:
                self._touches.opens_database(location)
            else:
                looks[location] = look
        return [Touched(location, seen) for location, seen, _ in self._grouped(looks)]

    def _sizes_of_secrets(self) -> set[int]:
        """A command does not say what it copies, so a file of a secret's size is taken for its copy."""
        commands: Commands | None = self._touches.parts.get(Commands)
        if commands is None:
            return set()
        sizes = {file: info.st_size for file in self._touches.secrets.copy() if (info := try_stat(file))}
        return {
            size
            for file, size in sizes.items()
            if size >= _SHORTEST_SECRET and commands.may_have_copied(file, size)
        }

    def _withhold(self, location: str) -> None:
        if location not in self._touches.secrets:
            self._touches.hides(location)
            self._touches.named.add("the secret-sized output", location)
            _log.warning(
                "runfacts: %s gets no digest: it has the size of a secret that a command of the step may "
                "have copied. If it is data, declare it as an output.",
                printable(self._touches.short_name(location)),
            )

    def inputs(self, written: Mapping[str, Stamp | None]) -> Iterator[Touched]:
        touches, discarded = self._touches, self._touches.discarded()
        looks = {
            location: look
            for location, look in touches.read.copy().items()
            if location not in discarded
            and not (touches.is_inside(location, touches.made) and not os.path.lexists(location))
        }
        for location in [file for file in looks if file in self.programs or is_code(file)]:
            for _, seen, _ in self._grouped({location: looks[location]}):
                yield self._input(location, seen, {location: looks.pop(location).stamp}, written)._replace(
                    is_code=location not in written and not is_url(location)
                )
        for location, seen, files in self._grouped(looks):
            yield self._input(location, seen, {file: looks[file].stamp for file in files}, written)
        for location, seen in touches.trees.copy().items():
            if location in discarded:
                continue
            folder, names = tree_folder(location, seen.entry.kind), seen.files.names if seen.files else []
            stamps = {join(folder, name): stamp for name, stamp in zip(names, seen.stamps, strict=True)}
            entry = replace(seen.entry, id=touches.short_name(location))
            if entry.unresolved == "time-limit":
                entry = replace(entry, unresolved=TIME_LIMIT)
            yield self._input(location, replace(seen, entry=entry), stamps, written)

    def _input(
        self,
        location: str,
        seen: Observation,
        stamps: Mapping[str, Stamp | None],
        written: Mapping[str, Stamp | None],
    ) -> Touched:
        """Look again at an input's files, to tell what became of them."""
        touches, gap, consumed = self._touches, None, False
        if is_url(location) and seen.files is not None and not seen.entry.subset:
            found = self._looker.observer.try_stat(seen.entry)  # one listing, not a request for each
            now = (
                dict(zip(stamps, found[1], strict=False))
                if found and found[0].names == seen.files.names
                else {}
            )
        else:
            now = {}
        for file, before in stamps.items():
            after = now.get(file) or self._looker.stamp(file)
            if before is None or file in written or (after is not None and is_same_write(before, after)):
                continue
            if after is None and touches.is_inside(file, touches.removed):
                consumed = True
            else:
                gap = "input-changed-during-step"
        is_new = any(stamp and changed_at(stamp) >= self._began_ns for stamp in stamps.values())
        if is_new and not touches.late.isdisjoint(stamps):
            gap = gap or "input-hashed-late"
        entry = replace(seen.entry, consumed=consumed, via=self._via(location, seen.entry, stamps))
        return Touched(location, replace(seen, entry=entry), gap, is_new=is_new)

    def _via(self, location: str, entry: Entry, files: Iterable[str]) -> str | None:
        """Return the path of a link by which an input was opened, if that lies in the input's root."""
        opened_as, base = self._touches.opened_as, location.removesuffix(entry.path or "")
        file = next(filter(opened_as.__contains__, (location, *files)), None)
        path = file and opened_as[file].removesuffix(file.removeprefix(location))
        if not path or path == location or base == location or not path.startswith(base):
            return None
        via = path.removeprefix(base)
        is_named = is_unicode(via) and not (holds_credential(via) or path_problem(via))
        return via if is_named and os.path.realpath(path) == location else None

    def _grouped(self, looks: Mapping[str, Look]) -> Iterator[tuple[str, Observation, list[str]]]:
        """Yield each dataset's location, its observation and its files."""
        by_base: dict[str, list[str]] = defaultdict(list)
        bases: dict[str, str] = {}
        for location in looks:
            folder = location.rpartition("/")[0]
            if folder not in bases:
                path = self._looker.entry(folder + "/_").path
                is_below = path is not None and (folder + "/_").endswith("/" + path)
                bases[folder] = (folder + "/_").removesuffix(path or "") if is_below else folder + "/"
            by_base[bases[folder]].append(location.removeprefix(bases[folder]))
        for base, paths in sorted(by_base.items()):
            for path, members in sorted(group(paths).items()):
                location = base.rstrip("/") if path == "." else base + path
                files = [base + member for member in members]
                yield location, self._observation(location or "/", files, looks), files

    def _observation(self, location: str, files: list[str], looks: Mapping[str, Look]) -> Observation:
        is_file = files == [location]
        entry = replace(
            self._looker.entry(location),
            id=self._touches.short_name(location),
            kind="file" if is_file else "directory",
            subset=not is_file,
        )
        rows = [looks[file] for file in files]
        if reason := entry.unresolved or next((look.reason for look in rows if look.reason), None):
            return Observation(replace(entry, unresolved=reason))
        names = [file.rpartition("/")[2] if is_file else file[len(location) :].lstrip("/") for file in files]
        digests: dict[Any, str] = {}
        listings = {}
        for number, algorithm in enumerate(self._looker.algorithms):
            listing = [
                (name, look.size, look.digests[number]) for name, look in zip(names, rows, strict=True)
            ]
            if is_file:
                digests[algorithm] = listing[0][2]
            else:
                digests[algorithm + TREE_SUFFIX] = digest = listing_digest(listing, algorithm)
                listings[digest] = listing
        size, reused = sum(look.size for look in rows), any(look.reused for look in rows)
        entry = replace(entry, bytes=size, digests=digests, reused=reused)
        chosen: Any = _ChosenFiles(self._looker, dict(zip(names, files, strict=True)))
        return Observation(entry, listings, chosen, [look.stamp or b"" for look in rows])


class _ChosenFiles:
    """As much of a FileSet as a table digest needs."""

    def __init__(self, looker: Looker, locations: dict[str, str]) -> None:
        self.names = list(locations)
        self._looker = looker
        self._locations = locations

    def stamps(self) -> list[Stamp | None]:
        return [self._looker.stamp(location) for location in self._locations.values()]

    def open(self, name: str) -> BinaryIO:
        return self._looker.open(self._locations[name])


def labelled(touched: Sequence[Touched], labels: RunLabels) -> list[Entry]:
    """Move the run's date or partition from each id into the entry's partition, unless two would clash."""
    split = [
        labels.split(seen.entry.id or "", seen.files.names if seen.files and seen.entry.subset else ())
        for _, seen, *_ in touched
    ]
    clashing = {pair for pair, count in Counter(split).items() if count > 1}
    return [
        item.seen.entry if pair in clashing else replace(item.seen.entry, id=pair[0], partition=pair[1])
        for item, pair in zip(touched, split, strict=True)
    ]
