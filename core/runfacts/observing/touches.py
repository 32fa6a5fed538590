"""The listener's account of files: what each was before the step read it, and which the step wrote."""

import os
import stat
import threading
from collections.abc import Callable, Iterator
from functools import cached_property

from msgspec.structs import replace

from runfacts.evidence.database_files import SIDE_FILES
from runfacts.evidence.drivers import Stamp
from runfacts.evidence.lakes.commits import OwnCommits
from runfacts.evidence.lakes.formats import table_holding, table_of_log
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.paths import ancestors, join, tree_folder
from runfacts.model.reasons import IGNORED, LISTING, STATE
from runfacts.model.snapshot import Snapshot
from runfacts.model.text import is_unicode, without_credentials
from runfacts.observing.kinds import FileKinds, is_log
from runfacts.observing.lake_touches import LakeTouches
from runfacts.observing.listener import Listener
from runfacts.observing.looks import DATABASE, Look, Looker, RealPaths, settled, try_stat
from runfacts.observing.named_places import NamedPlaces
from runfacts.urls import is_url

_MOST_REMEMBERED = 50_000


class Touches(Listener):
    """Keeps the files that one step touches. A subclass says what is declared, and what the store knows."""

    def __init__(self, observer: Observer) -> None:
        super().__init__(observer.settings)
        self.looker = Looker(observer, self.budget)
        self.read: dict[str, Look] = {}
        self.trees: dict[str, Observation] = {}  # folders and globs that were read whole
        self.opened_as: dict[str, str] = {}  # by its real path, what was read through a link
        self.late: set[str] = set()  # read before we could look
        self.removed: set[str] = set()
        self.made: set[str] = set()  # folders
        self.secrets: set[str] = set()
        self.lakes = LakeTouches(self.short_name)
        self.named = NamedPlaces(self.misses, self.short_name)
        self._locks: dict[str, threading.RLock] = {}
        self._set_aside: dict[str, str] = {}  # by its new place, what was renamed and has not been read
        self._written: dict[str, Stamp | None] = {}  # each with its stamp from before
        self._folders: dict[str, dict[str, Stamp]] = {}  # written by native code, with their files' stamps
        self._perhaps: dict[str, object] = {}  # in `read`, unless it turns out that they were written
        self._cleared: set[str] = set()  # those of `removed` that were there to remove
        self._in_trees: set[str] = set()
        self._noise: set[str] = set()
        self._real = RealPaths()

    @cached_property
    def kinds(self) -> FileKinds:
        return FileKinds(self.settings, ())

    def roles(self, location: str) -> set[str]:
        """Return the roles in which declared entries cover a file."""
        return set()

    def has_writer(self, path: str) -> bool:
        """Tell whether a recorded step has written this place."""
        return False

    def will_write(self, location: str) -> None:
        """Hear of the first write to a file."""

    def opens_database(self, path: str) -> None:
        """Hear of a database's file that is opened as a plain one."""
        self.named.add("the database", path)

    def is_known_noise(self, path: str) -> bool:
        if not path.startswith("/"):
            try:
                path = f"{os.getcwd()}/{path}"
            except FileNotFoundError:
                return False
        if path in self._noise:
            return True
        return IGNORED in self.named.full and ".." not in path and bool(self.kinds.is_ignored(path))

    def add_noise(self, path: str) -> None:
        self.kinds.add_noise(path)

    def is_noise(self, path: str) -> bool:
        return self.kinds.is_noise(path)

    def is_off_limits(self, path: str) -> bool:
        return bool(self.kinds.is_ignored(path)) or self.kinds.is_named_secret(path)

    def has_read(self, location: str) -> bool:
        real = self._real(location)
        return (
            real in self.read
            or real in self._in_trees
            or bool(self._table_holding(real))
            or self._is_own(real)
            or bool(self.roles(real))
        )

    def may_open(self, path: str) -> bool:
        real, info = self._real(path), try_stat(path)
        return info is None or not self._is_secret(path, real, info)

    def hides(self, path: str) -> None:
        real = self._real(path)
        self.kinds.hidden.add(real)
        self.read.pop(real, None)
        self.secrets.add(real)

    def reads(self, location: str, *, pattern: bool = False, late: bool = False) -> None:
        if (real := self._of_account(location, reading=True)) is None:
            return
        with self._lock(real):
            self._will_read(real)
            self._confirm_read(real)
            if real in self.read or real in self.trees or real in self._in_trees:
                return
            if table := self._table_holding(real):
                self.reads_table(table)
                return
            if late:
                self.late.add(real)
            if location != real:
                self.opened_as[real] = os.path.normpath(location)
            if is_url(real):
                self._reads_object(real)
            elif pattern or ((info := try_stat(real)) and stat.S_ISDIR(info.st_mode)):
                self._reads_tree(real)
            elif info is not None:
                self._reads_file(location, real, info)

    def writes(self, location: str, *, keeps_content: bool = False, is_object: bool = False) -> None:
        if is_log(location) or (real := self._of_account(location, reading=False)) is None:
            return
        with self._lock(real):
            self._confirm_read(real)
            if table := table_of_log(real):
                self.writes_table(table)
            self.lakes.note_file(real)
            if is_url(real):
                self.removed.discard(real)
            if real in self._written or self.is_inside(real, self.lakes.written):
                return
            if location != real and self._is_secret(location, real, None):  # through a link
                self.kinds.hidden.add(real)
            info = None if is_url(real) else try_stat(real)
            if keeps_content and (info.st_size if info else is_url(real)):
                self.reads(location)
            if not is_object and (info is None or stat.S_ISDIR(info.st_mode)):
                self._folders[real] = self.looker.stamps_below(real) or {}  # native code may fill it
            self._written[real] = info and settled(info)
            if real not in self.secrets:
                self.will_write(real)

    def copies(self, source: str, target: str) -> None:
        """A copy of a secret has its digest, so it is a secret too."""
        self.reads(source)
        old, new = self._real(source), self._real(target)
        for file in (*self.secrets, *self.kinds.hidden) if os.path.isdir(old) else (old,):
            if (file in self.secrets or file in self.kinds.hidden) and f"{file}/".startswith(f"{old}/"):
                self.kinds.hidden.add(new + file.removeprefix(old))

    def reads_table(self, location: str, version: Snapshot | None = None, *, is_old: bool = False) -> None:
        if (real := self._table_of_account(location, reading=True)) is None:
            return
        with self._lock(real):
            is_declared = "input" in self.roles(real)
            if new := self.lakes.new_input(real, version, is_old=is_old, is_declared=is_declared):
                self.add_input(new)

    def writes_table(self, location: str) -> None:
        if (real := self._table_of_account(location, reading=False)) is None:
            return
        with self._lock(real):
            is_declared = not self.roles(real).isdisjoint({"output", "held"})
            if new := self.lakes.new_output(real, is_declared=is_declared):
                self.add_output(new)

    def commits_to(self, location: str) -> OwnCommits:
        return self.lakes.commits[self._real(location)]

    def renames(self, source: str, target: str) -> None:
        if not os.path.islink(source):
            was_read = self.has_read(source) or self._real(source) in self.trees
            self.copies(source, target)
            self.removes(source)
            if self._table_holding(old := self._real(source)) == old:
                self.writes_table(target)
                self.commits_to(target)  # so that it counts as scratch if it is removed
            self.writes(target)
            if not was_read:
                self._set_aside[self._real(target)] = old
        self._real.forget()

    def removes(self, location: str) -> None:
        self.removed.add(real := self._real(location, follow=False))
        if is_url(location) or os.path.lexists(location):
            self._cleared.add(real)
        if os.path.islink(location):
            self._real.forget()

    def makes_folder(self, folder: str) -> None:
        if not os.path.lexists(folder):
            self.made.add(self._real(folder))

    def lists(self, folder: str) -> None:
        real = self._of_account(folder, reading=False)
        if real is None or self.is_inside(real, self.made) or "input" in self.roles(real + "/"):
            return
        is_known = self.is_inside(real, self.removed) or self.is_inside(real, self.named.by_kind[LISTING])
        if not is_known and (is_url(real) or os.path.isdir(real)):
            self.named.add(LISTING, real)

    def probes(self, path: str, *, of_time: bool = False) -> None:
        self.named.add_probe(path, of_time=of_time)

    def name_probed(self, is_known: Callable[[str], bool]) -> None:
        """Name each file that the step asked about, unless an entry or its own work gives the answer."""
        for path, of_time in sorted(self.named.probed.copy().items()):
            if (path in self.read and not of_time) or not (real := self._of_account(path, reading=False)):
                continue
            is_own = real in self._written or self._is_own(real) or self.is_inside(real, self.removed)
            is_told = not of_time and (self.has_read(real) or real in self.secrets or is_known(real))
            if not (is_own or is_told or os.path.isdir(real) or is_log(real)) and is_unicode(real):
                self.named.add(STATE, real)

    def may_read(self, path: str) -> None:
        self.mentions(path, None)

    def mentions(self, path: str, call: object) -> None:
        if (real := self._of_account(path, reading=False)) is None or os.path.isdir(real):
            return
        with self._lock(real):
            self._will_read(real)
            if self._perhaps.get(real, call) != call:
                self._confirm_read(real)
            elif real not in self.read and not self._is_own(real):
                self.reads(path)
                self._perhaps[real] = call
            if call is not None:
                self._written.setdefault(real, self.looker.stamp(real))

    def wrote(self, path: str) -> None:
        if not is_log(path) and (real := self._of_account(path, reading=False)) is not None:
            with self._lock(real):
                self._written[real] = None
                if real in self._perhaps:
                    del self._perhaps[real]
                    self.read.pop(real, None)

    def written(self) -> dict[str, Stamp | None]:
        """Return the files that the step has written and that are there now, each with its stamp."""
        found: dict[str, Stamp | None] = {}
        for location, before, stamp in self._candidates():
            is_unreachable = stamp is None and is_url(location) and location not in self.removed
            if is_unreachable or (stamp is not None and stamp != before):
                found[location] = stamp
        for location in list(found):
            if location in self._perhaps:
                self.read.pop(location, None)
            if location in self.secrets or self.kinds.is_named_secret(location):
                self.secrets.add(location)
                del found[location]
            elif (
                _is_side_file(location)
                or self.is_inside(location, self.lakes.written)
                or not self._has_a_name(location)
            ):
                del found[location]
        return found

    def discarded(self) -> set[str]:
        """Return what the step moved out of the way and removed unread, such as its last output."""
        moved = self._set_aside.copy().items()
        return {old for new, old in moved if self.is_inside(new, self.removed) and not os.path.lexists(new)}

    def cleared(self) -> list[str]:
        """Return the files and folders from before the step that it removed unread."""
        gone = {path for path in self._cleared.copy() if is_url(path) or not os.path.lexists(path)}
        return sorted(
            path
            for path in gone
            if not (path in self._written or path in self.read or self.is_inside(path, self.made))
            if gone.isdisjoint(ancestors(path)) and is_unicode(path) and self._is_data(path)
            if not (self.kinds.is_named_secret(path) or is_log(path) or _is_side_file(path))
        )

    def is_inside(self, location: str, folders: set[str]) -> bool:
        """Tell whether a location is one of these, or lies below one."""
        return bool(folders) and not folders.isdisjoint((location, *ancestors(location)))

    def short_name(self, location: str) -> str:
        """Return what a location is called: its path from the default root, or else all of it."""
        entry = self.looker.entry(location)
        return entry.path if entry.path and entry.root is None else without_credentials(location)

    def _candidates(self) -> Iterator[tuple[str, Stamp | None, Stamp | None]]:
        """Yield each file that the step may have written, with its stamps from before and now."""
        for location, before in self._written.copy().items():
            below = self.looker.stamps_below(location) if location in self._folders else None
            if below is None:
                yield location, before, self.looker.stamp(location)
            for file, stamp in (below or {}).items():
                if self._is_data(file) and (not os.path.islink(file) or self.may_open(file)):
                    yield file, self._folders[location].get(file), stamp

    def _is_data(self, file: str) -> bool:
        # Writers leave checksums and markers under dot names, which no reader takes for data.
        return not (self.is_noise(file) or self.kinds.is_ignored(file) or file.endswith(".crc"))

    def _table_holding(self, real: str) -> str | None:
        """Return the Delta or Iceberg table that a file stands for."""
        return self.lakes.holding(real) or (None if self._needs_no_look(real) else table_holding(real))

    def _table_of_account(self, location: str, *, reading: bool) -> str | None:
        real = self._of_account(location, reading=reading)
        if real is not None and self.kinds.is_named_secret(real):
            self.secrets.add(real)
            return None
        return real

    def _of_account(self, location: str, *, reading: bool) -> str | None:
        """Return the real location of a file, unless it is noise or ignored."""
        if location in self._noise:
            return None
        is_spelt_out = "/../" not in location  # then its real path need not be sought
        real = location if is_spelt_out and self.is_noise(location) else self._real(location)
        is_ignored = self.kinds.is_ignored(real)
        if not is_ignored and not self.is_noise(real):
            return real
        if is_ignored and reading:
            self.named.add(IGNORED, real)
        if (reading or not is_ignored) and len(self._noise) < _MOST_REMEMBERED:
            self._noise.add(location)
        return None

    def _lock(self, real: str) -> threading.RLock:
        """One for each place: a thread that hashes an object waits for fsspec's, which may open a file."""
        return self._locks.get(real) or self._locks.setdefault(real, threading.RLock())

    def _will_read(self, real: str) -> None:
        for place in (real, *ancestors(real)) if self._set_aside else ():
            self._set_aside.pop(place, None)

    def _confirm_read(self, real: str) -> None:
        """A file that an earlier call mentioned, and left as it was, was read by it."""
        if real in self._perhaps and not self._is_own(real):
            del self._perhaps[real]

    def _is_own(self, real: str) -> bool:
        """Tell whether what is there is what this step wrote."""
        if real in self._written:
            return self._written[real] is None or self._written[real] != self.looker.stamp(real)
        for folder in ancestors(real) if self._folders else ():
            if folder in self._folders:
                return self._folders[folder].get(real) != self.looker.stamp(real)
        return False

    def _is_secret(self, spelt: str, real: str, info: os.stat_result | None) -> bool:
        if self.kinds.is_named_secret(real):
            return True
        if spelt != real and "/." not in spelt.rpartition("/")[0] and self.kinds.is_named_secret(spelt):
            return True
        if spelt.rpartition("/")[2].startswith("."):
            return True
        return bool(info and self.kinds.is_secret_unless_written(real, info) and not self.has_writer(real))

    def _has_a_name(self, location: str) -> bool:
        if not is_unicode(location):
            self.misses("a file whose name is not UTF-8")
        return is_unicode(location)

    def _needs_no_look(self, real: str) -> bool:
        return self._is_own(real) or not {"input", "code"}.isdisjoint(self.roles(real))

    def _reads_file(self, spelt: str, real: str, info: os.stat_result) -> None:
        if not stat.S_ISREG(info.st_mode):
            self.misses("a pipe or a device")
        elif self._needs_no_look(real) or _is_side_file(real) or not self._has_a_name(real):
            return
        elif self._is_secret(spelt, real, info):
            self.secrets.add(real)
        elif (look := self.looker.hash(real, settled(info))).reason == DATABASE:
            self.opens_database(real)
        else:
            self.read[real] = look

    def _reads_object(self, url: str) -> None:
        if self._needs_no_look(url):
            return
        if self._is_secret(url, url, None):
            self.secrets.add(url)
            return
        found = self.looker.observer.try_stat(self.looker.entry(url))
        if found is not None and found[0].kind != "file":
            self._reads_tree(url)
        elif (look := self.looker.fetch(url)).reason != "not-found":
            self.read[url] = look

    def _reads_tree(self, real: str) -> None:
        """Take a folder or a glob whole, unless some of its files must be left out."""
        entry = self.looker.entry(real)
        found = self.looker.observer.try_stat(entry)
        if found is None:
            if os.path.isdir(real):
                self.trees[real] = Observation(replace(entry, kind="directory", unresolved="unreadable"))
            return
        folder = tree_folder(real, found[0].kind)
        files = [join(folder, name) for name in found[0].names]
        infos = (None if is_url(file) else try_stat(file) for file in files)
        if any(
            self._needs_no_look(file)
            or not self._is_data(file)
            or self._is_secret(file, self._real(file), info)
            for file, info in zip(files, infos, strict=True)
        ):
            for file in filter(lambda file: not file.endswith(".crc"), files):
                self.reads(file)
        elif files:
            self.trees[real] = self.looker.observer.observe(entry)
            self._in_trees.update(files)


def _is_side_file(path: str) -> bool:
    return path.endswith(SIDE_FILES) and os.path.isfile(
        path.removesuffix(next(filter(path.endswith, SIDE_FILES)))
    )
