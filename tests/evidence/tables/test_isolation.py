"""Arrow files are read in a child process."""

import io
import sys

import pyarrow as pa

from runfacts.evidence import children
from runfacts.evidence.budget import Budget
from runfacts.evidence.tables import digest_files
from runfacts.model.table import TableOptions
from tests.evidence.tables.helpers import digest_of, of_path, problem_of


def arrow_bytes(columns, writer=pa.ipc.new_file):
    table, sink = pa.table(columns), io.BytesIO()
    with writer(sink, table.schema) as opened:
        opened.write_table(table)
    return sink.getvalue()


def of_bytes(data, seconds=None):
    return digest_files(["a.arrow"], lambda _: io.BytesIO(data), TableOptions(), Budget(seconds))


def test_the_child_gives_the_same_digests_and_reasons(tmp_path):
    for number, writer in enumerate((pa.ipc.new_file, pa.ipc.new_stream)):
        part = tmp_path / f"n={number}" / "part.arrow"
        part.parent.mkdir()
        part.write_bytes(arrow_bytes({"a": ["x" * 3_000_000, None], "b": [1, number]}, writer))
    options = {"column_hints": True, "ignore_columns": ("b",)}
    table = of_path(tmp_path, digest_files, **options)
    assert digest_of(table) and table == of_path(tmp_path, **options)
    part.write_bytes(part.read_bytes()[:-8])
    assert problem_of(of_path(tmp_path, digest_files)) == ("damaged-file", "n=1/part.arrow")


def test_damage_that_validation_misses_does_not_end_the_step():
    # A view of negative length, under a null. In one process, pyarrow 25 and 27 end in a segmentation fault.
    view = (-(1 << 24)).to_bytes(4, "little", signed=True) + bytes(12)
    whole = arrow_bytes({"a": pa.array(["x" * 20, None, "marker"], pa.string_view())})
    at = whole.index(b"marker") - 20
    table = of_bytes(whole[:at] + view + whole[at + 16 :])
    assert table.unresolved in ("reader-crashed", "damaged-file") or table.digest == of_bytes(whole).digest


def test_a_child_that_dies_hangs_or_cannot_start_is_a_reason(monkeypatch):
    whole = arrow_bytes({"a": [1]})
    monkeypatch.setattr(children, "_START", "import os; os.kill(os.getpid(), 9)")
    assert problem_of(of_bytes(whole)) == ("reader-crashed",)
    monkeypatch.setattr(children, "_START", "import time; time.sleep(600)")
    assert problem_of(of_bytes(whole, seconds=0.2)) == ("time-limit",)
    monkeypatch.setattr(sys, "executable", "/usr/bin/uwsgi")
    assert problem_of(of_bytes(whole)) == ("reader-not-started",)
