"""The fast path against the reference, and the laws that the digest must obey."""

import datetime as dt
import re
import tempfile
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from decimal import Decimal
from pathlib import Path
from random import Random

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from runfacts.evidence.budget import Budget
from runfacts.evidence.tables import digest_frame, engine, tally
from runfacts.evidence.tables.rows import Job, RowHashes, hash_batch
from runfacts.model.table import TableOptions
from tests.evidence.tables import generate, reference
from tests.evidence.tables.helpers import digest_of, of_frame, of_path, problem_of, shuffled

DOCS = Path(__file__).parents[3] / "docs" / "table-digest.md"


@pytest.mark.parametrize("kind", generate.KINDS, ids=lambda kind: str(kind.type))
def test_every_type_agrees_with_the_reference(kind):
    random = Random(str(kind.type))
    for rows, nulls in ((0, 0), (1, 0), (5, 1), (60, 0), (200, 0.2)):
        table, columns = generate.table([kind], random, rows, nulls)
        assert digest_of(of_frame(table)) == reference.digest(columns)
    part = {name: values[13:150] for name, values in columns.items()}
    assert digest_of(of_frame(table.slice(13, 137))) == reference.digest(part)


def test_a_table_of_all_types_agrees_with_the_reference():
    table, columns = generate.table(generate.KINDS, Random(1), 100)
    assert digest_of(of_frame(table, column_hints=True)) == reference.digest(columns)


def test_a_unions_cell_is_that_of_its_member():
    codes = pa.array([5, 2, 5, 2], pa.int8())
    sparse = pa.UnionArray.from_sparse(
        codes, [pa.array([1, 9, None, 9]), pa.array(list("-a-b"))], None, [5, 2]
    )
    dense = pa.UnionArray.from_dense(
        codes, pa.array([0, 0, 1, 1], pa.int32()), [pa.array([1, None]), pa.array(["a", "b"])], None, [5, 2]
    )
    for union in (sparse, dense):
        assert of_frame({"u": union}).digest == reference.digest({"u": [1, "a", None, "b"]})
        assert of_frame({"u": union.slice(1)}).digest == reference.digest({"u": ["a", None, "b"]})


def test_what_lies_under_a_null_does_not_count():
    validity = pa.py_buffer(b"\x01")
    for array in (
        pa.array(["a", "hidden"]),
        pa.array([1, 2**62], pa.timestamp("s")),
        pa.array([[1], [2, 3]]),
    ):
        children = [array.values] if pa.types.is_list(array.type) else None
        own = array.buffers()[1 : array.type.num_buffers]
        masked = pa.Array.from_buffers(array.type, 2, [validity, *own], children=children)
        clean = pa.concat_arrays([array.slice(0, 1), pa.nulls(1, array.type)])
        assert digest_of(of_frame({"a": masked})) == of_frame({"a": clean}).digest


@pytest.mark.parametrize("seed", range(12))
def test_shuffling_splitting_and_reencoding_change_nothing(seed, tmp_path):
    random = Random(seed)
    table, columns = generate.table(
        generate.STORABLE[seed::12] + random.sample(generate.STORABLE, 3), random, 80
    )
    expected = of_frame(table, column_hints=True)
    assert expected.digest == reference.digest(columns)
    mixed = shuffled(table, random)
    cuts = [0, *sorted(random.choices(range(80), k=3)), 80]
    for folder in ("parquet", "arrow"):
        (tmp_path / folder).mkdir()
    for number in range(4):
        part = mixed.slice(cuts[number], cuts[number + 1] - cuts[number])
        codec = random.choice(["none", "snappy", "gzip", "zstd"])
        target = tmp_path / "parquet" / f"{number}.parquet"
        pq.write_table(part, target, random.randint(5, 50), compression=codec, use_dictionary=number % 2 == 0)
        new = random.choice([pa.ipc.new_file, pa.ipc.new_stream])
        with new(str(tmp_path / "arrow" / f"{number}.arrow"), part.schema) as writer:
            writer.write_table(part, 7)
    assert of_frame(mixed, column_hints=True) == expected
    assert of_path(tmp_path / "parquet", column_hints=True) == expected
    assert of_path(tmp_path / "arrow", column_hints=True) == expected


@pytest.mark.parametrize("kind", generate.STORABLE[1:], ids=lambda kind: str(kind.type))
def test_every_edit_changes_the_digest(kind):
    random = Random(str(kind.type))
    table, columns = generate.table([kind], random, 30)
    (name,), (values,) = columns.keys(), columns.values()
    table = table.append_column("id", [range(30)])
    one = random.randrange(30)
    other = random.choice(
        [row for row in range(30) if reference.whole(values[row]) != reference.whole(values[one])]
    )
    rows = list(range(30))

    def with_values_from(moves):
        return table.set_column(0, name, table[name].take([moves.get(row, row) for row in rows]))

    versions = [
        table,
        with_values_from({one: other}),
        with_values_from({one: other, other: one}),
        table.take([row for row in rows if row != one]),
        table.take([*rows, one]),
        table.take([*rows, one, one]),
        table.take(rows + rows),
        pa.concat_tables([table, table.slice(one, 1).set_column(1, "id", [[30]])]),
        table.rename_columns([name + "_", "id"]),
        table.rename_columns(["id", name]),
    ]
    assert len({digest_of(of_frame(version)) for version in versions}) == len(versions)


def test_near_misses_differ():
    noon = dt.datetime(2024, 1, 1, 12)
    values = [
        None,
        float("nan"),
        "",
        b"",
        [],
        [None],
        [[]],
        {"a": None},
        {"b": None},
        0,
        0.0,
        False,
        "0",
        "é",
    ]
    values += [
        "e\u0301",
        noon,
        noon.replace(tzinfo=dt.timezone.utc),
        noon.date(),
        [1, 2],
        [2, 1],
        Decimal("0.1"),
    ]
    values += [0.1, dt.time(0), dt.timedelta(0), ["a", "b"], ["ab"], ["ab", ""]]
    assert len({digest_of(of_frame({"a": [value]})) for value in values}) == len(values)
    assert of_frame({"a": ["x"], "b": ["yz"]}).digest != of_frame({"a": ["xy"], "b": ["z"]}).digest


def test_ignoring_columns_gives_the_digest_of_the_table_without_them():
    table = of_frame({"id": [1, 2], "at": ["x", "y"]}, ignore_columns=("zz", "at", "at"))
    assert table.ignore_columns == ("at", "zz")
    assert table.digest == reference.digest({"id": [1, 2], "at": ["x", "y"]})
    assert table.digest_ignoring == reference.digest({"id": [1, 2]})
    assert of_frame({"at": [1]}, ignore_columns=("at",)).digest_ignoring is None


def test_a_column_with_no_rule_is_named():
    opaque = pa.opaque(pa.int64(), "money", "somewhere")
    unregistered = pa.field("price", pa.int64(), metadata={"ARROW:extension:name": "some.thing"})
    assert problem_of(of_frame({"a": [1], "price": pa.array([1], opaque)})) == ("unsupported-type", "price")
    assert problem_of(of_frame(pa.table([[1]], pa.schema([unregistered])))) == ("unsupported-type", "price")
    assert problem_of(of_frame({"t": pa.array([2**62], pa.timestamp("s"))})) == ("unsupported-value", "t")
    assert problem_of(of_frame(pa.table([[1], [2]], ["a", "a"]))) == ("duplicate-column", "a")
    assert problem_of(of_frame({})) == ("no-columns",)


def test_the_time_limit_is_a_reason():
    assert problem_of(digest_frame(pa.table({"a": [1]}), TableOptions(), Budget(0))) == ("time-limit",)


@pytest.mark.parametrize("distinct", [1, 7, 5000])
def test_spilled_runs_merge_to_the_sorted_counts(distinct, monkeypatch):
    monkeypatch.setattr(tally, "RUN_ROWS", 256)
    random = Random(distinct)
    # Many share their first 8 or 24 bytes, which real hashes do too rarely to test.
    starts = [b"", b"", b"\xff" * 8, b"\0" * 24]
    pool = [(random.choice(starts) + random.randbytes(32))[:32] for _ in range(distinct)]
    hashes = random.choices(pool, k=6000)
    with ThreadPoolExecutor(1) as sorter, closing(tally.Tally(sorter)) as counter:
        for start in range(0, len(hashes), 600):
            counter.add(RowHashes(b"".join(hashes[start : start + 100])))
            counted = Counter(hashes[start + 100 : start + 600])
            counter.add(RowHashes(b"".join(counted), np.array(list(counted.values()), np.int64).tobytes()))
        merged = b"".join(counter.records())
    assert merged == b"".join(h + n.to_bytes(8, "little") for h, n in sorted(Counter(hashes).items()))


@pytest.mark.parametrize("rows", [257, 2000])
def test_a_run_that_cannot_be_spilled_is_a_reason(rows, monkeypatch, tmp_path):
    monkeypatch.setattr(tally, "RUN_ROWS", 256)
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "missing"))
    assert problem_of(of_frame({"a": range(rows)})) == ("no-temporary-space",)


def test_repeated_rows_agree_with_the_reference(monkeypatch):
    monkeypatch.setattr(engine, "BATCH_ROWS", 500)
    monkeypatch.setattr(tally, "RUN_ROWS", 256)
    texts = [*Random(0).choices(["", "a", "b", None], k=1200), *map(str, range(600)), *["a"] * 300]
    columns = {"text": texts, "half": [row % 2 for row in range(len(texts))]}
    table = of_frame(columns, ignore_columns=("half",))
    assert table.digest == reference.digest(columns)
    assert table.digest_ignoring == reference.digest({"text": texts})


@pytest.mark.parametrize("order", [np.sort, np.asarray], ids=["side by side", "apart"])
def test_a_batch_of_repeats_hashes_each_distinct_row_once(order):
    batch = pa.record_batch({"a": order(np.arange(engine.BATCH_ROWS) % (engine.BATCH_ROWS // 4))})
    counts = np.frombuffer(hash_batch(batch, Job((), False)).rows.counts, np.int64)
    assert counts.tolist() == [4] * (engine.BATCH_ROWS // 4)


def test_the_documented_vectors_hold():
    names = {"Decimal": Decimal, "date": dt.date}
    vectors = re.findall(r"^\| `(\{.*\})` \| `([0-9a-f]{64})` \|$", DOCS.read_text(), re.MULTILINE)
    assert len(vectors) >= 6
    for source, expected in vectors:
        columns = eval(source, names)
        assert (reference.digest(columns), of_frame(columns).digest) == (expected, expected), source
    (row,) = re.findall(r"^```text\n(80 .*?)```", DOCS.read_text(), re.MULTILINE | re.DOTALL)
    assert bytes.fromhex(re.sub("#.*", "", row)) == reference.row_bytes([1, "ab"])
