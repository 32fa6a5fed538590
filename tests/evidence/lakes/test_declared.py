"""Delta and Iceberg tables that a step declares, through verify, compare, why and the gate."""

import shutil

import pyarrow.parquet as pq
import pytest

import runfacts
from runfacts.errors import GateError
from tests.evidence.lakes.formats import Delta, Iceberg, rows
from tests.evidence.tables.helpers import digest_of, of_path
from tests.support import cli, stored_manifests, write

pytestmark = [pytest.mark.usefixtures("here"), pytest.mark.filterwarnings("ignore:Delete operation")]
DAYS = ("2024-01-01", "2024-01-02", "2024-01-03")


@pytest.fixture(params=[Delta, Iceberg])
def kind(request):
    return request.param


def load(partition=None, **options):
    return runfacts.record("load", outputs={"sales": {"path": "sales", "partition": partition}}, **options)


def total(table, partition=None, **options):
    inputs = {"sales": {"path": "sales", "partition": partition}}
    with runfacts.record("total", inputs=inputs, outputs={"total": "total.txt"}, observe=False, **options):
        write("total.txt", str(sorted(table.read()["id"].to_pylist())))
    return shown("total")["inputs"][0]


def shown(ref):
    return cli("show", ref, "--json").json["manifest"]["run"]


def causes(ref):
    return [(cause["kind"], cause["step"]) for cause in cli("why", ref, "--json").json["causes"]]


def edit(file):
    """Change one byte, and not the size."""
    content = file.read_bytes()
    file.write_bytes(content.replace(b"n1", b"n7", 1) if b"n1" in content else content[:-1] + b"2")


def test_every_version_verifies_until_it_is_vacuumed(kind):
    table = kind()
    changes = [
        ("append", rows(1, 2)),
        ("append", rows(3)),
        ("merge", rows(3, 4, day="x")),
        ("delete", 1),
        ("overwrite", rows(9)),
    ]
    for operation, argument in changes:
        with load():
            getattr(table, operation)(argument)
    refs = [f"sales~{back}" for back in range(4, -1, -1)]
    assert [len(shown(ref).get("inputs", ())) for ref in refs] == [0, 1, 1, 1, 0]
    assert [cli("verify", ref, "--chain").code for ref in refs] == [0] * 5
    assert cli("verify", "sales~1").messages("table-moved-on")
    assert not cli("verify", "sales").messages("table-moved-on")
    table.vacuum()
    assert cli("verify", "sales").code == 0
    expired = cli("verify", "sales~3")
    assert expired.code == 2 and "version-expired" in expired.out


def test_a_file_that_was_edited_or_lost_fails_and_trips_the_gate(kind):
    table = kind()
    with load():
        table.append(rows(1))
    (first,) = table.live_files()
    with load():
        table.append(rows(2))
    original = first.read_bytes()
    edit(first)
    (message,) = cli("verify", "sales").messages("output-digest-mismatch")
    assert first.name in message
    with pytest.raises(GateError):
        total(table, gate=True)
    first.unlink()
    assert cli("verify", "sales").code == 1
    first.write_bytes(original)
    assert cli("verify", "sales").code == 0


def test_an_append_reads_only_its_own_files_and_says_so(kind):
    table = kind()
    table.append(rows(1))
    (first,) = table.live_files()
    aside = first.rename("aside")  # so that reading it would fail
    with load():
        table.append(rows(2))
    aside.rename(first)
    result = cli("verify", "sales")
    assert result.code == 0 and "1 file of sales can be checked by size alone" in result.out
    assert total(table, gate=True)["producers"]
    edit(next(file for file in table.live_files() if file != first))
    with pytest.raises(GateError):
        total(table, gate=True)
    assert cli("verify", "sales").code == 1


@pytest.mark.parametrize("tables", [False, True])
def test_compaction_changes_no_rows(kind, tables):
    table = kind()
    with load(tables=tables):
        table.append(rows(1))
        table.append(rows(2))
    before = total(table, tables=tables)
    table.compact()
    assert total(table, tables=tables, gate=True)["producers"] == before["producers"]
    assert "runs-equivalent" in cli("compare", "total~1", "total").verdict
    assert cli("compare", "total~1", "total", "--exact").code == 1
    assert not cli("verify", "sales").messages("table-moved-on")
    assert cli("verify", "total", "--chain").code == 0


def test_a_commit_from_outside_trips_the_gate_and_is_the_cause(kind):
    table = kind()
    with load():
        table.append(rows(1, 2))
    total(table)
    table.delete(1)
    with pytest.raises(GateError):
        total(table, gate=True)
    total(table)
    assert [kind for kind, _ in causes("total")] == ["edited-outside"]


def test_why_follows_the_table_to_the_step_that_wrote_it(kind):
    table = kind()
    for number in 1, 2:
        with load(parameters={"number": number}, observe=False):
            table.overwrite(rows(number))
        total(table)
    assert causes("total") == [("parameter", "load")]


def test_a_table_that_was_made_anew_is_another_table_with_the_same_bytes(kind):
    table = kind()
    with load():
        table.append(rows(1))
        table.append(rows(2))
    table.drop()
    with load():
        table.append(rows(1))
        table.append(rows(2))
    assert "another table" in cli("verify", "sales~1").messages("output-digest-mismatch")[0]
    assert cli("verify", "sales").code == 0
    assert "runs-reproduced" in cli("compare", "sales~1", "sales").verdict


def test_the_rows_are_those_of_one_parquet_file(kind):
    table = kind(by_day=True)
    table.append(rows(1, 2))
    table.append(rows(3, day="a b/c"))
    table.delete(2)
    pq.write_table(table.read(), "all.parquet")
    assert total(table, tables=True)["table"]["digest"] == digest_of(of_path("all.parquet"))
    with runfacts.record("glob", inputs={"parts": "sales/**/*.parquet"}, tables=True):
        pass
    (entry,) = next(
        found for found in stored_manifests(".runfacts") if found["run"]["transformation"]["id"] == "glob"
    )["run"]["inputs"]
    assert entry["table"]["unresolved"] == "part-of-lake-table"


def test_each_partition_is_a_slice_with_its_own_producer(kind):
    table = kind(by_day=True)

    def load_day(day, number):
        with load(day, parameters={"number": number}, observe=False):
            table.overwrite(rows(number, day=day), day)

    for number, day in enumerate(DAYS):
        load_day(day, number)
    for day in DAYS:
        assert cli("verify", f"sales@{day}").verdict == (0, "verification-complete")
    writers = [cli("show", f"sales@{day}", "--json").json["manifest"]["integrity"]["digest"] for day in DAYS]
    assert total(table, DAYS[0], gate=True)["producers"] == writers[:1]
    assert total(table, gate=True)["producers"] == sorted(writers)
    assert cli("verify", "total", "--chain").code == 0
    load_day(DAYS[1], 7)
    total(table, gate=True)
    assert causes("total") == [("parameter", "load")]
    load_day("2024-01-04", 7)
    total(table, gate=True)
    assert causes("total") == [("partition", "total")]
    table.append(rows(5, day="2023-12-31"))
    total(table, gate=True)
    assert causes("total") == [("source", "total")]
    table.overwrite(rows(8, day=DAYS[0]), DAYS[0])
    total(table, DAYS[2], gate=True)
    for partition in DAYS[0], None:
        with pytest.raises(GateError, match=writers[0][:12]):
            total(table, partition, gate=True)
    total(table)
    (cause,) = cli("why", "total", "--baseline", "total~2", "--json").json["causes"]
    assert cause["kind"] == "edited-outside" and writers[0][:12] in cause["message"]


def test_a_slice_of_a_table_that_was_written_whole_has_its_producer(kind):
    table = kind(by_day=True)
    with load():
        for number, day in enumerate(DAYS):
            table.append(rows(number, day=day))
    assert total(table, DAYS[0], gate=True)["producers"]
    assert cli("verify", "total", "--chain").code == 0


def test_gaps_come_from_the_log(kind):
    table = kind(by_day=True)
    table.append(rows(1))
    with load():
        pass
    assert [gap["code"] for gap in shown("sales")["gaps"]] == ["output-not-written"]
    for day, gaps in (DAYS[1], []), (DAYS[0], ["input-changed-during-step"]):
        inputs = {"sales": {"path": "sales", "partition": DAYS[0]}}
        with runfacts.record("read", inputs=inputs, outputs={"out": "out"}, observe=False):
            table.append(rows(2, day=day))
            write("out", day)
        assert [gap["code"] for gap in shown("out").get("gaps", ())] == gaps


def test_a_copy_verifies_without_the_original(kind, here):
    table = kind()
    with load():
        table.append(rows(1))
    shutil.move("sales", here / "copy/sales")
    assert cli("verify", "sales", "--root", "copy").messages("output-digest-mismatch") == []
    assert "sales" not in "".join(cli("verify", "sales", "--root", "copy").messages("file-unreadable"))


def test_without_the_extra_it_is_a_folder_whose_rows_name_the_extra(kind, monkeypatch):
    kind().append(rows(1))
    monkeypatch.setattr("runfacts.evidence.lakes.formats.Format.is_installed", False)
    with runfacts.record("read", inputs={"sales": "sales"}, outputs={"out": "out"}, tables=True):
        write("out", "")
    (entry,) = shown("out")["inputs"]
    assert entry["kind"] == "directory" and entry["digests"]
    assert entry["table"]["unresolved"] == f"{kind.__name__.lower()}-extra-missing"


def test_status_which_and_show_go_by_the_present_version(kind):
    def states():
        return {dataset["id"]: dataset["state"] for dataset in cli("status", "--json").json["datasets"]}

    table = kind(by_day=True)
    for day in DAYS[0], DAYS[0], DAYS[1]:
        with load(day):
            table.append(rows(1, day=day))
    total(table)
    assert states() == {"sales": "ok", "total": "ok"}
    assert f"a slice of {kind.__name__.lower()} version" in cli("show", "sales").out
    with load(DAYS[1]):
        table.overwrite(rows(2, day=DAYS[1]), DAYS[1])
    assert states() == {"sales": "ok", "total": "stale"}
    table.delete(1)
    assert states()["sales"] == "edited"
    with load():
        table.append(rows(1))
    assert cli("which", "sales").code == cli("which", table.live_files()[0]).code == 0
    edit(table.live_files()[0])
    assert cli("which", "sales").code == 1
