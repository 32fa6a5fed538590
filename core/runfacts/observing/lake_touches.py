"""The listener's account of Delta and Iceberg tables: the versions read, and the commits made."""

import os
import re
from collections import defaultdict
from collections.abc import Callable

from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.lakes.commits import OwnCommits
from runfacts.model.paths import ancestors
from runfacts.model.snapshot import Snapshot

# A Delta commit, and the manifest list of an Iceberg snapshot. Each is named after its version.
_FILE_OF_COMMIT = re.compile(r"(.+)/(?:_delta_log/0*(\d+)\.json|metadata/snap-(\d+)-[^/]+\.avro)")


class LakeTouches:
    """Keeps the tables of one step by their real locations, and says which are new entries."""

    def __init__(self, short_name: Callable[[str], str]) -> None:
        self._short_name = short_name
        self._read: dict[str, list[Snapshot | None]] = {}
        self.written: set[str] = set()
        self.commits: dict[str, OwnCommits] = defaultdict(OwnCommits)

    def holding(self, location: str) -> str | None:
        """Return the table, of those that the step has touched, that a location is or lies in."""
        places = (location, *ancestors(location)) if self._read or self.written else ()
        return next((at for at in places if at in self._read or at in self.written), None)

    def new_input(
        self, table: str, version: Snapshot | None, *, is_old: bool, is_declared: bool
    ) -> Dataset | None:
        """Note a read. `is_old`: the step chose the version itself."""
        versions = self._read.setdefault(table, [])
        # What it reads after its own commit is its own work, or the earlier state of that output.
        is_known = table in self.written or is_declared or (versions and not version)
        if version in versions or (is_known and not is_old):
            return None
        name = self._short_name(table)
        if version and (versions or is_declared):
            name += f"#{version.version}"
        versions.append(version)
        return Dataset(id=name, place=Place(path=table, snapshot=version))

    def new_output(self, table: str, *, is_declared: bool) -> Dataset | None:
        """Note a write."""
        is_new = table not in self.written and not is_declared
        self.written.add(table)
        return Dataset(id=self._short_name(table), place=Place(path=table)) if is_new else None

    def note_file(self, location: str) -> None:
        """Hear of a file before it is written. A followed command makes its commits by such files."""
        found = _FILE_OF_COMMIT.fullmatch(location)
        if found and not os.path.lexists(location):  # else another writer has won that version
            self.commits[found[1]].versions.add(found[2] or found[3])
