"""The table digests that one step has taken, so that it reads no table twice while that stands still."""

from msgspec import Struct

from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers import digest_database_table, stamp_of_table
from runfacts.model.table import Slice, Table, TableOptions


class _Taken(Struct, frozen=True):
    stamp: str | None  # from just before the rows were read
    table: Table


class TableCache:
    """Digests tables, and answers from memory while a table's stamp is the same."""

    def __init__(self) -> None:
        self._taken: dict[tuple[object, ...], _Taken] = {}

    def digest(
        self, url: str, name: str, options: TableOptions, budget: Budget, where: Slice, algorithm: str | None
    ) -> Table:
        rows = tuple((part.column, part.start, part.end, part.values) for part in where)  # without the zone
        key, stamp = (url, name, options, rows, algorithm), stamp_of_table(url, name, where, budget)
        taken = self._taken.get(key)
        if taken is None or stamp is None or taken.stamp != stamp or taken.table.digest is None:
            table = digest_database_table(url, name, options, budget, where, algorithm)
            taken = self._taken[key] = _Taken(stamp, table)
        return taken.table
