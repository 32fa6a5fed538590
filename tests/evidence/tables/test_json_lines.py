"""JSON Lines, and the marker files that writers leave beside parts."""

import gzip
import json

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.evidence.tables import reference
from tests.evidence.tables.helpers import digest_of, of_frame, of_path, problem_of
from tests.support import write

CLEAN = '{"id": 1, "name": "Zoë", "tags": ["a"]}\n{"id": 2, "name": null, "tags": []}\n'
ROWS = {"id": [1, 2], "name": ["Zoë", None], "tags": [["a"], []]}
WORDS = st.text(st.characters(codec="utf-8"), max_size=3)
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(WORDS, inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, deadline=None, max_examples=100)
@given(rows=st.lists(st.dictionaries(st.sampled_from("abc"), VALUES, min_size=1), min_size=1, max_size=4))
def test_each_cell_keeps_the_type_that_its_line_gives_it(rows, tmp_path_factory):
    path = write(tmp_path_factory.getbasetemp() / "a.jsonl", "\n".join(map(json.dumps, rows)))
    columns = {key: [row.get(key) for row in rows] for row in rows for key in row}
    assert digest_of(of_path(path)) == reference.digest(columns)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.jsonl", CLEAN.encode()),
        ("a.ndjson", CLEAN.replace("\n", "\r\n\r\n").encode("utf-8-sig")),
        ("a.jsonl", CLEAN.encode("utf-16")),
        ("a.jsonl.gz", gzip.compress(CLEAN.encode(), mtime=0)),
        ("a.jsonl", b'{"tags":[],"id":2}\n {"name":"Zo\\u00eb","id":1,"tags":["a"]}'),
    ],
    ids=range(5),
)
def test_the_spelling_changes_nothing_and_the_rows_equal_a_typed_tables(name, content, tmp_path):
    assert digest_of(of_path(write(tmp_path / name, content))) == digest_of(of_frame(ROWS))


@pytest.mark.parametrize("line", ['{"id": 1', "[1]", '{"a": 1, "a": 2}', '{"a": 1} {"a": 2}', "id,name"])
def test_a_bad_line_is_named(line, tmp_path):
    assert problem_of(of_path(write(tmp_path / "a.jsonl", CLEAN + line))) == ("bad-json", 3)


def test_parts_may_lack_keys_and_lie_in_partitions(tmp_path):
    write(tmp_path / "year=2023/part-0.jsonl", '{"a": 1}')
    write(tmp_path / "year=2024/part-0.jsonl", '{"b": "2024-01-01"}')
    rows = {"a": [1, None], "b": [None, "2024-01-01"], "year": [2023, 2024]}
    assert digest_of(of_path(tmp_path)) == digest_of(of_frame(rows))


def test_keys_that_may_be_data_are_not_recorded(tmp_path):
    table = of_path(write(tmp_path / "a.jsonl", '{"ann@example.com": 1}'))
    assert [column.name for column in table.columns] == ["#1"]


def test_summaries_and_commit_markers_are_no_parts_but_are_heeded(tmp_path):
    part, table = "part-00000-tid-71-ab-c000.parquet", pa.table(ROWS)
    pq.write_table(table, tmp_path / part)
    for name in "_metadata", "_common_metadata":
        pq.write_metadata(table.schema, tmp_path / name)
    write(tmp_path / "_started_71", "")
    assert problem_of(of_path(tmp_path)) == ("uncommitted-parts", part)
    write(tmp_path / "_committed_71", json.dumps({"added": [part], "removed": ["gone.parquet"]}))
    assert digest_of(of_path(tmp_path)) == digest_of(of_frame(ROWS))
    write(tmp_path / "_committed_72", json.dumps({"added": [], "removed": [part]}))
    assert problem_of(of_path(tmp_path)) == ("uncommitted-parts", part)
