"""Which of a table's files belong to a partition. A slice is always whole files. No I/O."""

import re
from collections.abc import Mapping, Sequence

from runfacts.evidence.lakes.versions import DataFile
from runfacts.model.table import Condition, Slice

_DAY = re.compile(r"\d{4}-\d\d-\d\d")
_TIME = re.compile(r"(\d{4}-\d\d-\d\d)(?:[ T-](\d\d)(:\d\d)?(:\d\d)?(?:\.0+)?(?:Z|\+00:00)?)?")


def choose_slice(files: Sequence[DataFile], asked: Slice, partition: str | None) -> Slice:
    """Return the slice that was asked for, or else the one that a partition's key names, or else all.

    A key names a slice if each of its parts, split at "|", is a value of exactly one partition column.
    """
    columns = set.intersection(*(set(file.partition) for file in files)) if files else set()
    if asked:
        return asked if not files or columns.issuperset(condition.column for condition in asked) else ()
    if partition is None:
        return ()
    values = {name: {file.partition[name] for file in files} for name in columns}
    conditions = {}
    for part in partition.split("|"):
        holders = [name for name in columns if _names_one_of(part, values[name])]
        if len(holders) != 1 or holders[0] in conditions:
            return ()
        conditions[holders[0]] = Condition(holders[0], values=(part,))
    return tuple(conditions[name] for name in sorted(conditions))


def files_in(files: Sequence[DataFile], where: Slice) -> list[DataFile]:
    """Return the files that may hold rows of a slice."""
    return [file for file in files if all(_meets(file.partition, condition) for condition in where)]


def _names_one_of(key: str, values: set[str | None]) -> bool:
    """A day's key does not name a column of hours, though it reads as their first."""
    plain = set(map(_plain, values))
    is_finer = _DAY.fullmatch(key) and not all(
        value.endswith(" 00:00:00") for value in plain if value and _TIME.fullmatch(value)
    )
    return _plain(key) in plain and not is_finer


def _meets(partition: Mapping[str, str | None], condition: Condition) -> bool:
    if condition.column not in partition:
        return True
    if (value := _plain(partition[condition.column])) is None:
        return False
    start, end = _plain(condition.start), _plain(condition.end)
    in_range = (start is None or start <= value) and (end is None or value < end)
    return in_range and (not condition.values or value in map(_plain, condition.values))


def _plain(value: str | None) -> str | None:
    """Give a date or a time one spelling, in which it also sorts."""
    if value is None or not (time := _TIME.fullmatch(value)):
        return value
    return f"{time[1]} {time[2] or '00'}{time[3] or ':00'}{time[4] or ':00'}"
