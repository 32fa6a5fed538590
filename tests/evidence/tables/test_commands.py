"""Tables through record, verify and compare, as a user runs them."""

import gzip
import json
import pickle
import sqlite3
import uuid
import zipfile
from contextlib import closing
from random import Random

import duckdb
import psycopg
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import runfacts
from runfacts.evidence import tables
from tests.evidence.tables import reference
from tests.evidence.tables.helpers import shuffled
from tests.services.postgres import postgres
from tests.support import cli, cli_process, everything_in, stored_manifests, write

ORDERS = {"id": [1, 2, 3, 4], "city": ["Oslo", "Lima", "Pune", "Oslo"], "total": [9.5, 20.0, 3.25, 7.0]}
EQUIVALENT = (0, "runs-equivalent")
DIFFERENT = (1, "output-nondeterministic", "outputs-differ")
UNRESOLVED = (2, "evidence-unresolved")
pytestmark = pytest.mark.usefixtures("here")


def describe(name, outputs, inputs=()):
    description = {
        "schema": "runfacts.run/v1",
        "runId": name,
        "transformation": {"id": "load", "version": "1"},
        "inputs": list(inputs),
        "outputs": list(outputs),
    }
    return write(f"{name}.run.json", json.dumps(description))


def record(name, path, *flags, **entry):
    run = describe(name, [{"id": "orders", "path": path, **entry}])
    return cli("record", "--run", run, "--out", f"{name}.json", *flags)


def output_of(name):
    with open(f"{name}.json") as file:
        return json.load(file)["run"]["outputs"][0]


def compare(*flags):
    return cli("compare", "a.json", "b.json", *flags)


def compare_frames(before, after, table=True, other_table=None):
    for name, columns, request in (("a", before, table), ("b", after, other_table or table)):
        pq.write_table(pa.table(columns), f"{name}.parquet")
        assert record(name, f"{name}.parquet", table=request).code == 0
    return compare()


def explanation(result):
    (message,) = result.messages("outputs-differ")
    return message.partition("); ")[2].removesuffix(".")


def test_parquet_bytes_vary_and_rows_do_not():
    table = pa.table(ORDERS)
    pq.write_table(table, "a.parquet")
    other = shuffled(table, Random(0)).replace_schema_metadata({"writer": "another"})
    pq.write_table(other, "b.parquet", 2, compression="zstd")
    for name in "ab":
        run = describe(name, [{"id": "orders", "path": f"{name}.parquet"}])
        assert cli_process("record", "--run", run, "--out", f"{name}.json", "--tables").code == 0
    assert output_of("a")["digests"] != output_of("b")["digests"]
    assert output_of("a")["table"] == {
        "algorithm": "blake3-rows/v1",
        "digest": reference.digest(ORDERS),
        "rows": 4,
        "columns": [
            {"name": "city", "type": "text"},
            {"name": "id", "type": "integer"},
            {"name": "total", "type": "float"},
        ],
    }
    assert compare().verdict == EQUIVALENT
    assert compare().messages("runs-equivalent") == [
        "The runs are equivalent: the output orders has other bytes but the same 4 rows."
    ]
    assert compare("--exact").verdict == DIFFERENT
    assert explanation(compare("--exact")) == "it has the same 4 rows; --exact accepts only the same bytes"
    assert runfacts.compare("a.json", "b.json") and not runfacts.compare("a.json", "b.json", exact=True)
    assert compare_frames(ORDERS, ORDERS).verdict == (0, "runs-reproduced")


def test_a_table_digest_is_asked_for():
    pq.write_table(pa.table(ORDERS), "a.parquet")
    write("notes.txt", "a,b\n")
    for path, flags, entry in [
        ("a.parquet", [], {}),
        ("a.parquet", ["--tables"], {"table": False}),
        ("notes.txt", ["--tables"], {}),
    ]:
        record("a", path, *flags, **entry)
        assert "table" not in output_of("a")
    write("runfacts.toml", '[tables]\ncolumnHints = true\nignoreColumns = ["id"]\n')
    record("a", "a.parquet", table={"ignoreColumns": ["city"]})
    assert (output_of("a")["table"]["columnHints"], output_of("a")["table"]["ignoreColumns"]) == (
        True,
        ["city"],
    )
    write("runfacts.toml", "[tables]\ncolumn_hints = true\n")
    refused = record("a", "a.parquet")
    assert refused.code == 2 and "columnHints" in refused.err


HINTS = {"columnHints": True}


@pytest.mark.parametrize(
    ("after", "table", "said"),
    [
        ({name: values[:1] for name, values in ORDERS.items()}, True, "4 rows became 1 row"),
        ({**ORDERS, "vat": [0] * 4}, HINTS, 'column "vat" added'),
        (
            {"id": ORDERS["id"], "town": ORDERS["city"]},
            True,
            'column "town" added; columns "city", "total" removed',
        ),
        ({**ORDERS, "id": [1.0, 2, 3, 4]}, True, 'column "id" retyped from integer to float'),
        (
            {**ORDERS, "total": [9.5, 20, 3.25, 7.5]},
            True,
            "both have 4 rows and the same columns, but values differ (columnHints would say where)",
        ),
        ({**ORDERS, "total": [9.5, 20, 3.25, 7.5]}, HINTS, 'only column "total" differs'),
        ({**ORDERS, "city": ["Oslo", "Lima", "Pune", "Osle"]}, HINTS, 'only column "city" differs'),
        (
            {**ORDERS, "total": [20, 9.5, 3.25, 7]},
            HINTS,
            'only column "total" differs: it holds the same values, in other rows',
        ),
        # Not "only": the ids have moved between rows too, which their own hint cannot show.
        (
            {**ORDERS, "id": [2, 1, 3, 4], "total": [9.5, 20, 3.25, 0]},
            HINTS,
            'values differ in column "total"',
        ),
        (
            {**ORDERS, "id": [2, 1, 3, 4], "total": [9.5, 20, 7, 3.25]},
            HINTS,
            "each column holds the same values, but they are combined into other rows",
        ),
        (
            {**ORDERS, "id": [5, 6, 7, 8], "total": [9.5, 20, 3.25, 0]},
            {**HINTS, "ignoreColumns": ["id"]},
            'only column "total" differs, ignoring column "id" (ignoreColumns)',
        ),
    ],
)
def test_compare_explains_from_the_manifests_alone(after, table, said, here):
    compare_frames(ORDERS, after, table)
    for name in "ab":
        (here / f"{name}.parquet").unlink()
    assert compare().verdict == DIFFERENT
    assert explanation(compare()) == said


def test_ignored_columns_count_when_both_runs_agree_and_the_report_says_so():
    before, after = ({**ORDERS, "loaded": [stamp] * 4} for stamp in (1, 2))
    ignoring = {"ignoreColumns": ["loaded"]}
    result = compare_frames(before, after, ignoring)
    assert result.verdict == EQUIVALENT
    assert 'ignoring column "loaded" (ignoreColumns)' in result.messages("runs-equivalent")[0]
    assert "ignoreColumns" in result.err
    assert compare("--exact").code == 1
    one_sided = compare_frames(before, after, True, ignoring)
    assert one_sided.code == 1 and "ignoreColumns was not applied" in explanation(one_sided)
    assert compare_frames(before, after, {"ignoreColumns": list(before)}).code == 1

    write("same", "")
    for name in "ab":
        source = {"id": "source", "path": f"{name}.parquet", "table": ignoring}
        cli(
            "record",
            "--run",
            describe(name, [{"id": "o", "path": "same"}], [source]),
            "--out",
            f"{name}.json",
        )
    assert compare().verdict == EQUIVALENT


def test_a_gzip_header_is_told_from_its_content(here):
    def pack(name, content, mtime):
        with (
            open(name, "wb") as file,
            gzip.GzipFile(f"at-{mtime}", "wb", fileobj=file, mtime=mtime) as packed,
        ):
            packed.write(content)
        return record(name[0], name, "--tables")

    header = "the unpacked content is equal, and the gzip header (a time and a file name) differs"
    pack("a.csv.gz", b"id\n1\n2\n", 1)
    pack("b.csv.gz", b"id\n1\n2\n", 2)
    assert compare().verdict == EQUIVALENT
    assert header in compare().messages("runs-equivalent")[0]
    (here / "b.csv.gz").replace("a.csv.gz")
    assert cli("verify", "a.json").verdict == (1, "output-digest-mismatch")
    pack("b.csv.gz", b"id\n1\n", 1)
    assert explanation(compare()) == "2 rows became 1 row; the unpacked content differs"

    assert pack("a.json.gz", b"{}", 1).code == pack("b.json.gz", b"{}", 2).code == 0
    assert compare().code == 1 and explanation(compare()).startswith(header)


def test_a_workbook_that_differs_only_in_its_dates_is_equivalent():
    def save(name, day, cell="1", order=1):
        created = f'<dcterms:created xsi:type="dcterms:W3CDTF">2024-01-0{day}T00:00:00Z</dcterms:created>'
        members = [("docProps/core.xml", created), ("xl/worksheets/sheet1.xml", f"<v>{cell}</v>")]
        with zipfile.ZipFile(f"{name}.xlsx", "w") as archive:
            for member, text in members[::order]:
                archive.writestr(zipfile.ZipInfo(member, (2024, 1, day, 0, 0, 0)), text)
        assert record(name, f"{name}.xlsx", "--tables").verdict == (0, "manifest-recorded")

    save("a", 1)
    save("b", 2)
    assert "the same members, with other dates" in compare().messages("runs-equivalent")[0]
    assert compare("--exact").code == 1
    save("b", 1, order=-1)
    assert "the same members, packed otherwise" in compare().messages("runs-equivalent")[0]
    save("b", 1, cell="2")
    assert explanation(compare()) == "its members differ"
    write("b.xlsx", "no zip")
    assert record("b", "b.xlsx", "--tables").messages("table-unresolved")
    assert compare().code == 1


def test_rounding_counts_when_both_runs_agree_and_the_report_says_so():
    before, after = ({"id": [1, 2], "total": [0.1 + 0.2, 1e9], "rate": [rate, 2.0]} for rate in (1.0, 1.001))
    after["total"] = [0.3, 1e9 - 0.001]
    assert compare_frames(before, after, {"round": 4}).code == 1
    (message,) = compare_frames(before, after, {"round": 3}).messages("runs-equivalent")
    assert "rounding floats to 3 significant digits (round)" in message
    assert compare("--exact").code == 1
    assert compare_frames(before, after, {"round": {"total": 9}}).code == 1
    both = {"round": {"total": 9}, "ignoreColumns": ["rate"]}
    (message,) = compare_frames(before, after, both).messages("runs-equivalent")
    assert 'column "total" to 9 significant digits (round), ignoring column "rate"' in message
    assert "round was not applied" in explanation(compare_frames(before, after, {"round": 2}, {"round": 3}))
    mistyped = compare_frames(before, after, {"round": {"totl": 3}})
    assert 'column "totl" of ignoreColumns or round matched nothing' in explanation(mistyped)
    assert "totl" in mistyped.messages("column-unmatched")[0]
    assert record("a", "a.parquet", table={"ignoreColumns": ["Id"]}).messages("column-unmatched")
    assert record("a", "a.parquet", table={"round": 0}).code == 2


def test_sparks_part_names_and_side_files(here):
    def export(folder, table, parts):
        for number in range(parts):
            name = f"part-{number:05}-{uuid.uuid4()}-c000.snappy.parquet"
            write(here / folder / f".{name}.crc", name)
            pq.write_table(table.slice(number * 4 // parts, 4 // parts), here / folder / name)
        write(here / folder / "_SUCCESS", "")
        record(folder, folder, "--tables")

    export("a", pa.table(ORDERS), 2)
    export("b", shuffled(pa.table(ORDERS), Random(1)), 4)
    assert output_of("a")["digests"] != output_of("b")["digests"]
    assert compare().verdict == EQUIVALENT
    (here / "a" / "_SUCCESS").unlink()
    assert cli("verify", "a.json").code == 1
    next((here / "b").glob("*.parquet")).unlink()
    record("b", "b", "--tables")
    assert compare().verdict == DIFFERENT
    assert compare().messages("outputs-differ")[0].endswith("4 rows became 3 rows.")
    pq.write_table(pa.table(ORDERS), "whole.parquet")
    record("b", "whole.parquet", "--tables")
    assert compare().verdict == EQUIVALENT


def test_a_file_with_no_table_digest_keeps_its_byte_digest_and_is_never_equivalent():
    for name, end in (("a", "\n"), ("b", "\r\n")):
        result = record(name, write(f"{name}.csv", f"id,city{end}1,Oslo{end}2{end}").name, "--tables")
        assert result.code == 0 and "(ragged-row at line 3)" in result.messages("table-unresolved")[0]
        assert output_of(name)["digests"]
    assert cli("verify", "a.json").code == 0
    assert compare().verdict == DIFFERENT
    assert explanation(compare()).startswith("neither run has a table digest: a row has more or fewer cells")


def test_rows_read_from_other_bytes_than_were_hashed_are_not_recorded(monkeypatch):
    digest_files = tables.digest_files

    def rewritten_meanwhile(*arguments):
        write("a.csv", "id\n1\n2\n")
        return digest_files(*arguments)

    monkeypatch.setattr(tables, "digest_files", rewritten_meanwhile)
    record("a", write("a.csv", "id\n1\n").name, "--tables")
    assert output_of("a")["table"] == {"algorithm": "blake3-rows/v1", "unresolved": "changed-while-read"}


class Explosive:
    def __reduce__(self):
        return open, ("loaded", "w")


def test_a_pickle_is_never_loaded(here):
    for name in "ab":
        record(name, write(f"{name}.pkl", pickle.dumps([name, Explosive()])).name, table=True)
    assert "it is a pickle, so other bytes do not prove that the values differ" in explanation(compare())
    assert not (here / "loaded").exists()


def test_an_input_copies_its_producers_table(here, monkeypatch):
    write("orders.txt", "id:city\n1:Oslo\n")
    produced = {"id": "orders", "path": "orders.txt", "table": {"format": "csv", "delimiter": ":"}}
    assert cli("record", "--run", describe("a", [produced]), "--store", "store").code == 0
    with monkeypatch.context() as patched:
        patched.delattr(tables, "digest_files")
        cli("record", "--run", describe("b", [], [{**produced, "table": True}]), "--store", "store")
    cli("record", "--run", describe("c", [], [{**produced, "table": {"format": "csv"}}]), "--store", "store")
    producer, copied, reread = (manifest["run"] for manifest in stored_manifests("store"))
    assert copied["inputs"][0]["table"] == producer["outputs"][0]["table"]
    assert reread["inputs"][0]["table"]["digest"] == reference.digest({"id:city": ["1:Oslo"]})


@pytest.fixture(params=["duckdb", "sqlite", pytest.param("postgresql", marks=pytest.mark.services)])
def warehouse(request):
    """A database's URL, and a function that runs a statement in it."""

    def runner(connect):
        def run(statement):
            with closing(connect()) as connection:
                connection.execute(statement)
                connection.commit()

        return run

    if request.param == "postgresql":
        with postgres() as url:
            yield url.replace("postgres@", "postgres:hunter2@"), runner(lambda: psycopg.connect(url))
    else:
        driver = duckdb if request.param == "duckdb" else sqlite3
        yield f"{request.param}:///wh.db", runner(lambda: driver.connect("wh.db"))


def test_a_database_is_a_root(warehouse, here):
    url, run = warehouse
    root = ("--root", f"wh={url}")
    run("CREATE TABLE orders (id INTEGER, city TEXT, total DOUBLE PRECISION)")
    run("INSERT INTO orders VALUES (4, 'Oslo', 7), (3, 'Pune', 3.25), (2, 'Lima', 20), (1, 'Oslo', 9.5)")
    assert record("a", "orders", *root, root="wh").code == 0
    entry = output_of("a")
    assert (entry["kind"], entry["table"]["digest"]) == ("table", reference.digest(ORDERS))
    assert "digests" not in entry
    assert cli("verify", "a.json", *root).verdict == (0, "verification-complete")
    assert cli("verify", "a.json").code == 2
    assert cli("verify", "a.json", "--root", "wh=.").code == 2

    pq.write_table(pa.table(ORDERS), "export.parquet")
    record("b", "export.parquet", "--tables")
    assert (compare().verdict, compare("--exact").verdict) == (EQUIVALENT, UNRESOLVED)
    record("b", "export.parquet")
    assert compare().verdict == UNRESOLVED

    run("DELETE FROM orders WHERE id = 4")
    changed = cli("verify", "a.json", *root)
    assert changed.verdict == (1, "output-digest-mismatch")
    record("b", "orders", *root, root="wh")
    assert compare().messages("outputs-differ") == ["The output orders differs: 4 rows became 3 rows."]

    run("DROP TABLE orders")
    assert cli("verify", "a.json", *root).code == 2
    for name in "ab":
        missing = record(name, "orders", *root, root="wh")
        assert missing.code == 2
    assert compare().verdict == UNRESOLVED
    assert b"hunter2" not in everything_in(here) + (changed.out + missing.out + missing.err).encode()


def test_a_database_column_with_no_rule_is_named_in_each_report():
    with duckdb.connect("wh.db") as connection:
        connection.execute("CREATE TABLE orders AS SELECT TIMETZ '12:00:00+02' AS opens")
    for result in (
        *(record(name, "orders", "--root", "wh=duckdb:///wh.db", root="wh") for name in "ab"),
        compare(),
    ):
        assert result.code == 2 and '(unsupported-type in column "opens")' in result.err


def test_rows_that_move_between_named_files_are_not_equivalent_unless_the_entry_asks():
    for name, (train, test) in (("a", "12"), ("b", "21")):
        write(f"{name}/train.csv", f"id\n{train}\n")
        write(f"{name}/test.csv", f"id\n{test}\n")
        record(name, name, "--tables")
    result = compare()
    assert result.code == 1
    assert "several-tables" in result.messages("outputs-differ")[0]
    for name in "ab":
        record(name, name, table=True)
    assert compare().code == 0
