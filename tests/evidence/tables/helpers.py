from pathlib import Path

import pyarrow as pa

from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers import digest_database_table
from runfacts.evidence.tables import digest_files_in_process, digest_frame
from runfacts.model.table import TableOptions


def of_frame(frame, **options):
    frame = pa.table(frame) if isinstance(frame, dict) else frame
    return digest_frame(frame, TableOptions(**options), Budget())


def of_path(path, digest=digest_files_in_process, **options):
    """By default with no child process for an Arrow file, which would take most of the tests' time."""
    path = Path(path)
    folder = path if path.is_dir() else path.parent
    files = [file for file in path.rglob("*") if file.is_file()] if path.is_dir() else [path]
    names = [file.relative_to(folder).as_posix() for file in files]
    return digest(names, lambda name: (folder / name).open("rb"), TableOptions(**options), Budget())


def of_database(url, table, where=None, seconds=None, **options):
    return digest_database_table(url, table, TableOptions(**options), Budget(seconds), where)


def digest_of(table):
    """The digest, which must be there: two absent ones would be equal."""
    assert table.digest, table
    return table.digest


def problem_of(table):
    assert table.digest is None
    return (
        table.unresolved,
        *(place for place in (table.file, table.line, table.column) if place is not None),
    )


def shuffled(table, random):
    """The same rows and columns, each in another order."""
    rows = random.sample(range(table.num_rows), table.num_rows)
    columns = random.sample(range(table.num_columns), table.num_columns)
    return table.take(pa.array(rows, pa.int64())).select(columns)
