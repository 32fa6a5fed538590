import csv
import datetime as dt
import gzip
import struct
from random import Random

import duckdb
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runfacts.evidence.budget import Budget
from runfacts.evidence.tables import digest_files, looks_tabular, named_like_parts
from runfacts.model.table import TableOptions
from tests.evidence.tables import reference
from tests.evidence.tables.helpers import digest_of, of_frame, of_path, problem_of, shuffled

ORDERS = {
    "id": [1, 2, 3, 4],
    "year": [2023, 2024, 2024, -1],
    "day": [dt.date(2024, 1, 1), dt.date(2024, 1, 1), dt.date(2024, 2, 29), None],
    "city": ["São Paulo", "a/b=c", None, "007"],
}
PEOPLE = {"id": ["1", "02", "3.0"], "name": ["Zoë", 'a "b",\nc;', ""]}
CLEAN = 'id,name\n1,Zoë\n02,"a ""b"",\nc;"\n3.0,\n'


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, dict):
        pq.write_table(pa.table(content), path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def test_hive_partition_columns_count(tmp_path):
    frame, keys = pa.table(ORDERS), ["year", "day", "city"]
    pq.write_to_dataset(frame, tmp_path / "arrow", keys)
    pl.from_arrow(frame).write_parquet(tmp_path / "polars", partition_by=keys)  # keeps them in the files too
    duckdb.from_arrow(frame).write_parquet(str(tmp_path / "duckdb"), partition_by=keys)
    for writer in ("arrow", "polars", "duckdb"):
        assert digest_of(of_path(tmp_path / writer)) == reference.digest(ORDERS), writer
        (tmp_path / writer / "year=2023").rename(tmp_path / writer / "year=2022")
    assert of_path(tmp_path / "arrow").digest == reference.digest({**ORDERS, "year": [2022, 2024, 2024, -1]})
    conflict = of_path(tmp_path / "polars")
    assert (conflict.unresolved, conflict.column) == ("partition-conflict", "year")


def test_partition_values_of_csv_parts_are_text_and_empty_parts_add_nothing(tmp_path):
    write(tmp_path / "n=1/a.csv", "id\n7\n")
    write(tmp_path / "n=1/b.csv", "")
    write(tmp_path / "n=2/a.csv.gz", gzip.compress(b"id\n8\n"))
    assert of_path(tmp_path).digest == reference.digest({"id": ["7", "8"], "n": ["1", "2"]})


@pytest.mark.parametrize(
    "stray",
    ["_delta_log/0.json", "_delta_log/0.checkpoint.parquet", "metadata/v1.avro", "b.csv", "test/b.parquet"],
)
def test_a_directory_with_anything_else_is_no_table(stray, tmp_path):
    write(tmp_path / "a.parquet", ORDERS)
    write(tmp_path / stray, ORDERS)
    assert problem_of(of_path(tmp_path)) == ("not-a-table", stray)
    assert not looks_tabular(["a.parquet", stray])


def test_parts_differ_only_in_counters_and_uuids():
    first, second = "0f8fad5b-d9cb-469f-a165-70867728950e", "7c9e6679-abcd-40de-944b-e07fc1f90ae7"
    for names in (
        [f"part-00000-{first}-c000.snappy.parquet", f"part-00001-{second}.c000.snappy.parquet", "_SUCCESS"],
        [f"city=Oslo/{first.replace('-', '')}-0.parquet", f"city=Lima/{second.replace('-', '')}-0.parquet"],
        ["data_0.csv", "data_10.csv.gz"],
        ["chunk9.csv", "chunk10.csv"],
    ):
        assert named_like_parts(names), names
    for names in (["train.csv", "test.csv"], ["x.train1.pq", "x.test1.pq"], ["да.csv", "нет.csv"]):
        assert not named_like_parts(names), names


def test_names_decide_what_looks_tabular():
    for names in (
        ["A.CSV"],
        ["_a.tsv.gz"],
        ["x.feather"],
        ["p/k=1/a.parquet", "p/_SUCCESS", "p/.a.parquet.crc"],
    ):
        assert looks_tabular(names)
    for names in ([], ["_SUCCESS"], ["model.pkl"], ["orders"], ["a.json"]):
        assert not looks_tabular(names)


def test_parts_with_other_columns_are_named(tmp_path):
    write(tmp_path / "a.parquet", {"id": [1]})
    write(tmp_path / "b.parquet", {"id": [2], "extra": [3]})
    assert problem_of(of_path(tmp_path)) == ("parts-differ", "b.parquet", "extra")


def test_format_names_what_the_suffix_does_not(tmp_path):
    path = write(tmp_path / "000000_0", ORDERS)
    assert problem_of(of_path(path)) == ("not-a-table",)
    assert of_path(path, format="parquet").digest == reference.digest(ORDERS)
    assert problem_of(of_path(path, format="orc")) == ("unknown-format",)


def test_a_long_repeated_value_is_not_unpacked_all_at_once(tmp_path):
    rows = pa.DictionaryArray.from_arrays([0] * 2000, ["x" * 100_000])
    pq.write_table(pa.table({"text": rows}), tmp_path / "a.parquet", store_schema=False)
    before, held = pa.total_allocated_bytes(), []
    budget = Budget(progress=lambda _: held.append(pa.total_allocated_bytes() - before))
    table = digest_files(["a.parquet"], lambda name: (tmp_path / name).open("rb"), TableOptions(), budget)
    assert table.rows == 2000 and max(held) < 60_000_000  # of 200 MB


def test_one_int96_column_can_hold_what_no_arrow_type_can(tmp_path):
    path, year_9999 = tmp_path / "a.parquet", 253_402_214_400
    table = pa.table({"t": pa.array([year_9999 * 10**6, 1], pa.timestamp("us"))})
    pq.write_table(
        table, path, use_deprecated_int96_timestamps=True, compression="none", use_dictionary=False
    )
    microsecond, nanosecond = (struct.pack("<qi", count, 2_440_588) for count in (1000, 1))  # into 1970
    write(path, path.read_bytes().replace(microsecond, nanosecond))
    stamps = [reference.Stamp(year_9999 * 10**9, False), reference.Stamp(1, False)]
    assert of_path(path).digest == reference.digest({"t": stamps})


def test_sparks_timestamps_neither_wrap_nor_lose_digits(tmp_path):
    far = pa.array([dt.datetime(9999, 12, 31), None], pa.timestamp("us"))
    table = pa.table(
        {"far": far, "fine": pa.array([1, 2], pa.timestamp("ns")), "nested": [far.to_pylist(), []]}
    )
    pq.write_table(table, tmp_path / "a.parquet", use_deprecated_int96_timestamps=True, store_schema=False)
    assert digest_of(of_path(tmp_path / "a.parquet")) == of_frame(table).digest


@pytest.mark.parametrize(
    "index",
    [None, [5, 3, 4], ["x", "y", "z"], pd.RangeIndex(10, 16, 2, name="key"), pd.Index([3, 1, 2], name="key")],
)
def test_a_pandas_frame_and_its_file_agree(index, tmp_path):
    frame = pd.DataFrame({"a": [1.5, None, 3], "b": ["x", None, "z"]}, index=index)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=2)
    frame.sample(frac=1, random_state=0).to_parquet(tmp_path / "b.parquet")
    assert (
        digest_of(of_frame(frame))
        == of_path(tmp_path / "a.parquet").digest
        == of_path(tmp_path / "b.parquet").digest
    )


@pytest.mark.parametrize("name", ["a.parquet", "a.arrow", "a.arrows", "a.csv.gz"])
def test_a_file_cut_off_anywhere_is_unresolved(name, tmp_path):
    path, table = tmp_path / name, pa.table({"id": [1, 2, 3], "name": ["a", "b", "c"]})
    if name == "a.parquet":
        pq.write_table(table, path)
    elif name == "a.csv.gz":
        write(path, gzip.compress(CLEAN.encode()))
    else:
        with (pa.ipc.new_file if name == "a.arrow" else pa.ipc.new_stream)(str(path), table.schema) as writer:
            writer.write_table(table, 1)
    whole = path.read_bytes()
    assert digest_of(of_path(path))
    for length in range(1, len(whole)):
        assert problem_of(of_path(write(path, whole[:length]))) == ("damaged-file",), length


def test_damage_to_a_parquet_file_never_crashes(tmp_path):
    path, random = tmp_path / "a.parquet", Random(0)
    frame = pl.DataFrame({**ORDERS, "tags": [["a"], [], None, ["b" * 20, "c"]]})
    frame.write_parquet(path, compression="uncompressed")
    whole, reasons = path.read_bytes(), set()
    for _ in range(300):
        damaged = bytearray(whole)
        damaged[random.randrange(len(whole))] = random.randrange(256)
        table = of_path(write(path, bytes(damaged)))
        assert (table.digest is None) != (table.unresolved is None)
        reasons.add(table.unresolved)
    assert "damaged-file" in reasons


def test_the_parquet_projects_own_files(shared, tmp_path):
    files = sorted((shared / "data" / "parquet-testing").glob("*.parquet"))
    assert len(files) > 50
    for file in files:
        found = of_path(file)
        try:
            # As nanoseconds, this file's dates in the years 9999 and 290000 wrap around.
            unit = "us" if file.name == "int96_from_spark.parquet" else None
            table = pq.ParquetFile(file, coerce_int96_timestamp_unit=unit).read()
        except (pa.ArrowException, OSError):
            assert found.unresolved, file.name
            continue
        pq.write_table(shuffled(table, Random(0)), tmp_path / "again.parquet", 100, compression="zstd")
        assert found.digest == digest_of(of_path(tmp_path / "again.parquet")), (file.name, found)
        assert found.rows == table.num_rows


@pytest.mark.parametrize(
    ("name", "content", "options"),
    [
        ("a.csv", CLEAN, {}),
        ("a.csv", CLEAN.replace("\n", "\r\n"), {}),
        ("a.csv", CLEAN.replace("\n", "\r"), {}),
        ("a.csv", "\ufeff" + CLEAN.rstrip(), {}),
        ("a.csv", '\ufeff"id","name"\n"1","Zoë"\n"02","a ""b"",\nc;"\n"3.0",""\n', {}),
        ("a.csv", '\n\nname,id\n\n,3.0\n  \nZoë,1\n"a ""b"",\nc;",02\n\n\n', {}),
        *(("a.csv", f'id{s}name\n1{s}Zoë\n02{s}"a ""b"",\nc;"\n3.0{s}\n', {}) for s in ";|\t"),
        ("a.tsv", 'id\tname\n1\tZoë\n02\t"a ""b"",\nc;"\n3.0\t\n', {}),
        ("a.txt", 'id:name\n1:Zoë\n02:"a ""b"",\nc;"\n3.0:\n', {"format": "csv", "delimiter": ":"}),
        ("A.CSV.GZ", gzip.compress(CLEAN.encode(), mtime=0), {}),
        ("a.csv", CLEAN.encode("cp1252"), {"encoding": "cp1252"}),
        ("a.csv", CLEAN.encode("utf-16-le"), {"encoding": "utf-16-le"}),
        ("a.csv", CLEAN.encode("utf-16"), {}),
        ("a.csv", ("\ufeff" + CLEAN).encode("utf-16-be"), {}),
        ("a.csv.gz", gzip.compress(CLEAN.encode("utf-16"), mtime=0), {}),
    ],
)
def test_how_a_csv_file_was_saved_changes_nothing(name, content, options, tmp_path):
    assert digest_of(of_path(write(tmp_path / name, content), **options)) == reference.digest(PEOPLE)


@pytest.mark.parametrize(
    ("content", "columns"),
    [
        ("a,b\n", {"a": [], "b": []}),
        ('a\nx;y\n""\nz\nw\n', {"a": ["x;y", "", "z", "w"]}),
        ("a,b,\n,x,\n1, 2,\n", {"a": ["", "1"], "b": ["x", " 2"], "": ["", ""]}),
        (",a\n0,x\n", {"": ["0"], "a": ["x"]}),
        ("price, net;tax\n1;2\n1,5;3\n", {"price, net": ["1", "1,5"], "tax": ["2", "3"]}),
        ("a,b\n1," + "x" * 300_000, {"a": ["1"], "b": ["x" * 300_000]}),
    ],
    ids=range(6),
)
def test_csv_cells_are_text_as_written(content, columns, tmp_path):
    assert digest_of(of_path(write(tmp_path / "a.csv", content))) == reference.digest(columns)


def test_a_long_csv_file_is_read_in_batches_and_leaves_the_csv_module_alone(tmp_path):
    columns = {"n": [str(n) for n in range(3000)], "text": [f"{n}\n" * 200 for n in range(3000)]}
    pd.DataFrame(columns).to_csv(tmp_path / "a.csv", index=False)
    limit = csv.field_size_limit(10)
    try:
        assert of_path(tmp_path / "a.csv").digest == reference.digest(columns)
    finally:
        assert csv.field_size_limit(limit) == 10


@pytest.mark.parametrize(
    ("content", "options", "problem"),
    [
        ("Orders\nid,name\n1,a\n", {}, ("title-above-header", 1)),
        ("\nOrders\n\nid;name\n1;a\n", {}, ("title-above-header", 2)),
        ("Orders,,\n,,\nid,name,x\n1,a,b\n", {}, ("title-above-header", 1)),
        ("Orders,2024,\nid,name,x\n1,a,b\n", {}, ("title-above-header", 1)),
        ("Orders\tMay\t\t\nid\tname\tx\ty\n", {}, ("title-above-header", 1)),
        (",,\nid,name,x\n1,a,b\n", {}, ("empty-row", 1)),
        ("id;name\n1;a\n\n;\n2;b\n", {}, ("empty-row", 4)),
        ('id,name\n1,a\n"",""\n', {}, ("empty-row", 3)),
        ("id,name\n1,a\n,,,\n", {}, ("empty-row", 3)),
        ("sep=;\nid;name\n1;a\n", {}, ("title-above-header", 1)),
        ("Orders, May\nid,name,x\n1,a,b\n", {}, ("ragged-row", 2)),
        ('\nid,name\n1,"a\nb"\n\n2\n', {}, ("ragged-row", 6)),
        ("id,name\n1,a,b\n", {}, ("ragged-row", 2)),
        ('id,name\n1,a\n2,"cut\noff', {}, ("bad-quoting", 3)),
        ('id,name\n1,"a"b\n', {}, ("bad-quoting", 2)),
        ("a,b;c\n1,2;3\n", {}, ("ambiguous-separator", 1)),
        ("id,id\n1,2\n", {}, ("duplicate-column", "id")),
        (CLEAN.encode("cp1252"), {}, ("wrong-encoding",)),
        (CLEAN.encode("utf-16")[:-1], {}, ("wrong-encoding",)),
        ("id,name\n".encode("utf-16-le"), {}, ("wrong-encoding", 1)),
        (CLEAN, {"encoding": "klingon"}, ("unknown-encoding",)),
        (CLEAN, {"delimiter": "ab"}, ("bad-delimiter",)),
        ("", {}, ("no-columns",)),
    ],
)
def test_a_doubtful_csv_file_gets_a_reason_and_a_line(content, options, problem, tmp_path):
    assert problem_of(of_path(write(tmp_path / "a.csv", content), **options)) == problem


def test_a_range_index_named_like_a_column_counts_as_in_the_frame(tmp_path):
    pd.DataFrame({"a": [7, 8]}).rename_axis("a").to_parquet(tmp_path / "a.parquet")
    expected = reference.digest({"a": [7, 8], "__index_level_0__": [0, 1]})
    assert of_path(tmp_path / "a.parquet").digest == expected
    assert of_frame(pd.read_parquet(tmp_path / "a.parquet")).digest == expected
