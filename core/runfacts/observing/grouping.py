"""Turning the files that a step touched into datasets: which go together, and what each is called."""

import datetime
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence

MOST_FILES = 20  # of one folder, that are entries of their own
_PART = re.compile(
    r"(?i)(?:(?:part|chunk|shard|data|batch)[-_.]?\d+\b|\d{5}|[0-9a-f]{8}-?[0-9a-f]{4}|_SUCCESS$|_(?:common_)?metadata$)"
)
_TIME = r"(?P<time>[T_ -]\d\d[:-]?\d\d[:-]?\d\d(?:Z|\+00:?00)?|T?[012]\d(?:[0-5]\d){0,2})?"


def group(paths: Iterable[str]) -> dict[str, list[str]]:
    """Map each dataset's path to its files. One that is a single file maps to itself alone."""
    by_folder: dict[str, list[str]] = defaultdict(list)
    datasets: dict[str, list[str]] = defaultdict(list)
    for path in paths:
        folder, _, name = path.rpartition("/")
        table = re.split(r"(?:^|/)[^/=]+=", folder)[0]
        if table and (table != folder or _PART.match(name)):
            datasets[table].append(path)
        else:
            by_folder[folder].append(path)
    # From the deepest folder up: what is few enough to stay apart counts again in the folder above.
    units: dict[str, list[tuple[str, list[str]]]] = defaultdict(list)
    for folder, files in by_folder.items():
        units[folder] += ((file, [file]) for file in files)
    for table, files in datasets.items():
        units[table.rpartition("/")[0]].append((table, files))
    for depth in range(max((_depth(folder) for folder in units), default=0), -1, -1):
        for folder in [folder for folder in units if _depth(folder) == depth]:
            if len(units[folder]) > MOST_FILES:
                units[folder] = [(folder or ".", [file for _, files in units[folder] for file in files])]
            if depth:
                units[folder.rpartition("/")[0]] += units.pop(folder)
    merged: dict[str, list[str]] = defaultdict(list)
    for path, files in units[""]:
        merged[path] += files
    return {path: sorted(files) for path, files in merged.items()}


def _depth(folder: str) -> int:
    return folder.count("/") + 1 if folder else 0


class RunLabels:
    """The partition, dates and id of a run, as they may be spelt in a path."""

    def __init__(self, partition: str | None, dates: Iterable[datetime.date], run_id: str) -> None:
        self._patterns: list[tuple[str, str]] = []
        if len(run_id) >= 8:
            self._patterns.append((re.escape(run_id), run_id))
        self._patterns += ((re.escape(key), partition or "") for key in (partition or "").split("|") if key)
        for date in dict.fromkeys(dates):
            spelt = rf"{date.year}[-_/.]?(?:month=)?{date.month:02}[-_/.]?(?:day=)?{date.day:02}{_TIME}"
            self._patterns.append((spelt, date.isoformat()))

    def split(self, name: str, files: Sequence[str] = ()) -> tuple[str, str | None]:
        """Return a name without the run's label, and that label. A folder has that of all its `files`."""
        partition = None
        for pattern, label in self._patterns:
            bounded = re.compile(rf"(?<![A-Za-z0-9]){pattern}(?![A-Za-z0-9])")
            if found := bounded.search(name):
                time = found.groupdict().get("time") or ""
                partition = partition or label + ("T" if time[:1].isdigit() else "") + time
                name = bounded.sub("{partition}", name)
            elif files and all(map(bounded.search, files)):
                partition = partition or label
        return name, partition
