import datetime as dt
import subprocess
import sys
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

from runfacts.evidence.tables import frames, is_frame
from tests.evidence.tables import reference
from tests.evidence.tables.helpers import digest_of, of_frame, problem_of

COLUMNS = {
    "id": [1, 2, 3],
    "name": ["a", None, "c"],
    "price": [Decimal("1.50"), Decimal(2), None],
    "day": [dt.date(2024, 1, 1), None, dt.date(1, 1, 1)],
    "tags": [["x"], [], None],
    "point": [{"x": 1.5}, None, {"x": None}],
}


def test_pandas_polars_and_arrow_agree(monkeypatch):
    monkeypatch.setattr(frames, "BATCH_ROWS", 2)
    table = pa.table(COLUMNS)
    versions = [
        table,
        table.to_batches()[0],
        pd.DataFrame(COLUMNS),
        pd.DataFrame(COLUMNS).astype({"id": "Int8", "name": "category"}),
        pd.DataFrame(COLUMNS).set_index(["id", "name"]),
        table.to_pandas(types_mapper=pd.ArrowDtype),
        pl.DataFrame(COLUMNS),
        pl.DataFrame(COLUMNS).cast({"name": pl.Categorical}),
    ]
    for version in versions:
        assert is_frame(version)
        assert digest_of(of_frame(version)) == reference.digest(COLUMNS)
    for empty in (table.slice(0, 0), pd.DataFrame(columns=list(COLUMNS)), pl.DataFrame(COLUMNS).clear()):
        assert of_frame(empty).digest == reference.digest({name: [] for name in COLUMNS})


def test_names_and_duplicates_count_and_row_numbers_do_not():
    frame = pd.DataFrame({"a": [1, 2, 3], "b": ["x", "y", "z"]})
    before = frame.copy()
    mixed = frame.iloc[[2, 0, 1]]
    assert (
        digest_of(of_frame(frame)) == of_frame(mixed).digest == of_frame(mixed.reset_index(drop=True)).digest
    )
    edits = [
        frame,
        frame.rename(columns={"a": "c"}),
        frame.iloc[[0, 1, 2, 2]],
        frame.iloc[[0, 1, 2, 2, 2]],
        frame.set_axis(["p", "q", "r"]),
        frame.set_axis(["q", "p", "r"]),
    ]
    assert len({digest_of(of_frame(edit)) for edit in edits}) == len(edits)
    pd.testing.assert_frame_equal(frame, before)


@pytest.mark.parametrize(
    ("values", "reason"),
    [
        ([1, "a"], "mixed-types"),
        (["a", b"a"], "mixed-types"),
        ([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)], "mixed-types"),
        ([dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.timezone.utc)], "mixed-types"),
        ([object()], "unsupported-type"),
        ([{"a", "b"}], "unsupported-type"),
        ([pd.Period("2024-01")], "unsupported-type"),
        ([1j], "unsupported-type"),
        ([1.5, True], "mixed-types"),
        ([[dt.date(2024, 1, 1)], [dt.datetime(2024, 1, 1, 12)]], "mixed-types"),
        ([{"k": dt.date(2024, 1, 1)}, {"k": 5}], "mixed-types"),
        ([[dt.datetime(2024, 1, 1), dt.datetime(2024, 1, 1, tzinfo=dt.timezone.utc)]], "mixed-types"),
        ([["a", b"b"]], "mixed-types"),
        ([np.array([True]), [1.5]], "mixed-types"),
        ([{"k": [{"a", "b"}]}], "unsupported-type"),
        ([{b"k": 1}], "unsupported-type"),
        ([dt.time(1, tzinfo=dt.timezone.utc)], "unsupported-type"),
        ([pd.DateOffset(day=1)], "unsupported-type"),
        ([[pd.Timestamp(1)]], "unsupported-value"),
        ([{"k": pd.Timedelta(1)}], "unsupported-value"),
        ([{str(key): 1} for key in range(1001)], "too-many-keys"),
    ],
)
def test_a_pandas_column_that_would_lose_something_is_named(values, reason):
    assert problem_of(of_frame(pd.DataFrame({"odd": pd.Series(values, dtype=object)}))) == (reason, "odd")


def test_categories_are_checked_too():
    mixed = pd.Categorical([dt.date(2024, 1, 1), dt.datetime(2024, 1, 1, 12)])
    assert problem_of(of_frame(pd.DataFrame({"odd": mixed}))) == ("mixed-types", "odd")


def test_a_list_that_holds_itself_does_not_crash_the_process():
    loop = []
    loop.append(loop)
    cells = np.fromiter([loop], object)
    assert problem_of(of_frame(pd.DataFrame({"odd": pd.Series(cells, dtype=object)})))[1:] == ("odd",)


def test_objects_keep_their_nanoseconds_and_arrays_are_lists():
    for make, kind in ((pd.Timedelta, pa.duration("ns")), (pd.Timestamp, pa.timestamp("ns"))):
        frame = pd.DataFrame({"a": pd.Series([make(1000), make(1), pd.NaT], dtype=object)})
        assert digest_of(of_frame(frame)) == of_frame({"a": pa.array([1000, 1, None], kind)}).digest
    assert digest_of(of_frame(pa.table(COLUMNS).to_pandas())) == reference.digest(COLUMNS)
    vectors = pd.DataFrame({"a": [np.array([0.5, 2], np.float32), None]})
    assert digest_of(of_frame(vectors)) == reference.digest({"a": [[0.5, 2.0], None]})


def test_a_column_name_that_is_no_unicode_can_still_be_recorded():
    assert problem_of(of_frame(pd.DataFrame({"\udc80": [object()]}))) == ("unsupported-type", "\\udc80")


def test_polars_objects_are_refused():
    assert problem_of(of_frame(pl.DataFrame({"odd": [object()]}))) == ("unsupported-type", "odd")


def test_lazy_frames_and_streams_are_never_consumed():
    stream = pa.table(COLUMNS).to_reader()
    rows = iter([1, 2])
    for value in (stream, pl.LazyFrame(COLUMNS), rows, None):
        assert not is_frame(value)
        assert problem_of(of_frame(value)) == ("not-a-table",)
    assert stream.read_all().num_rows == 3
    assert list(rows) == [1, 2]


def test_nothing_heavy_is_imported_until_asked_and_a_missing_extra_is_a_reason():
    script = """
import sys
from runfacts.evidence.budget import Budget
from runfacts.evidence import drivers, tables
from runfacts.model.table import TableOptions
assert not tables.is_frame(1) and tables.looks_tabular(["a.csv"]) and drivers.is_database("sqlite:////a")
assert not {"pyarrow", "numpy", "pandas", "duckdb", "psycopg"} & set(sys.modules)
sys.modules["pyarrow"] = None
print(tables.digest_files(["a.csv"], open, TableOptions(), Budget()).unresolved)
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "tables-extra-missing\n"
