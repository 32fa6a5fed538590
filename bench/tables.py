"""Table digests: against reading the file in batches with pyarrow, and beside datacompy.

Usage: tables.py [ROWS]. The default is 10 million; datacompy gets a tenth of that.
"""

import json
import sys
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from harness import RUNFACTS, Measure, command, heading, peer_environment, row, scratch, side_by_side

from runfacts.evidence.tables.workers import worker_count

GROUP_ROWS = 1_000_000
# In batches, as any reader with bounded memory must.
READ = """
import sys, pyarrow.parquet as pq
for batch in pq.ParquetFile(sys.argv[1]).iter_batches(): pass
"""
DATACOMPY = """
import sys, datacompy, polars as pl
sys.exit(not datacompy.PolarsCompare(*map(pl.read_parquet, sys.argv[1:]), join_columns="id").matches())
"""


def orders(start: int, count: int) -> pa.Table:
    """Eight mixed columns: two integers, a float with nulls, a decimal, a timestamp, a flag, two strings."""
    random = np.random.default_rng(start)
    cents = pa.array(random.integers(0, 10**6, count)).cast(pa.decimal128(19, 0))
    numbers = pa.array(random.integers(0, 10**12, count)).cast(pa.string())
    cities = pa.array(["Oslo", "São Paulo", "Nairobi", "Ho Chi Minh City", None])
    return pa.table(
        {
            "id": np.arange(start, start + count),
            "customer": random.integers(0, 100_000, count, np.int32),
            "score": pa.array(random.random(count), mask=random.random(count) < 0.1),
            "price": cents.view(pa.decimal128(19, 2)),
            "placed": pa.array(1_700_000_000 * 10**6 + random.integers(0, 10**13, count), pa.timestamp("us")),
            "paid": random.random(count) < 0.5,
            "city": cities.take(random.integers(0, len(cities), count)),
            "email": pc.binary_join_element_wise(numbers, "example.com", "@"),
        }
    )


def write(path: Path, rows: int, *, identical: bool = False) -> None:
    with pq.ParquetWriter(path, orders(0, 1).schema) as writer:
        for start in range(0, rows, GROUP_ROWS):
            count = min(GROUP_ROWS, rows - start)
            writer.write_table(orders(0, 1).take(np.zeros(count, int)) if identical else orders(start, count))


def recording(data: Path, **options: bool) -> list[object]:
    """The command that records a file as the output of a run, with its byte digest and its table digest."""
    run, manifest = data.with_suffix(".run.json"), data.with_suffix(".json")
    if options:
        run = data.with_suffix(".options.run.json")
    description = {
        "schema": "runfacts.run/v1",
        "runId": data.stem,
        "transformation": {"id": "bench", "version": "1"},
        "inputs": [],
        "outputs": [{"id": "orders", "path": data.name, "table": options or True}],
    }
    run.write_text(json.dumps(description))
    return [RUNFACTS, "record", "--run", run, "--out", manifest, "--root", data.parent, "--quiet"]


def recorded(data: Path, rows: int, **options: bool):
    record, manifest = command(recording(data, **options)), data.with_suffix(".json")

    def run() -> Measure:
        manifest.unlink(missing_ok=True)
        measure = record()
        table = json.loads(manifest.read_bytes())["run"]["outputs"][0]["table"]
        if table.get("rows") != rows:
            raise SystemExit(f"{data.name} was not digested: {table}")
        return measure

    return run


def against_reading(folder: Path, rows: int) -> None:
    heading(f"Table digest: {rows:,} rows of 8 mixed columns, from Parquet, {worker_count()} workers")
    for label, identical in (("Distinct rows", False), ("Every row the same", True)):
        data = folder / "orders.parquet"
        write(data, rows, identical=identical)
        contenders = [command([sys.executable, "-c", READ, data]), recorded(data, rows)]
        read, ours = side_by_side(*contenders, rounds=3, warm_up=False)
        detail = f"{ours.seconds:.2f} s against {read.seconds:.2f} s"
        row(
            f"{label}: time, to pyarrow's read in batches",
            ours.seconds / read.seconds,
            "x",
            detail,
            at_most=4.5,
        )
        detail = f"the largest process; the read takes {read.megabytes:,.0f} MB"
        row(f"{label}: memory", ours.megabytes, " MB", detail, at_most=350)
        if not identical:
            hinted = recorded(data, rows, columnHints=True)()
            detail = f"{hinted.seconds:.2f} s, {hinted.megabytes:.0f} MB; one run"
            row(
                f"{label}, with columnHints: time, to pyarrow's read in batches",
                hinted.seconds / read.seconds,
                "x",
                detail,
            )


def beside_datacompy(folder: Path, rows: int) -> None:
    python = peer_environment("datacompy", "datacompy", "polars", "pyarrow") / "python"
    first, second = folder / "first.parquet", folder / "second.parquet"
    write(first, rows)
    pq.write_table(pq.read_table(first).take(np.random.default_rng(0).permutation(rows)), second)
    manifests = [path.with_suffix(".json") for path in (first, second)]
    steps = [recorded(first, rows), recorded(second, rows), command([RUNFACTS, "compare", *manifests])]
    *ours, theirs = side_by_side(
        *steps, command([python, "-c", DATACOMPY, first, second]), rounds=3, warm_up=False
    )
    seconds, megabytes = sum(step.seconds for step in ours), max(step.megabytes for step in ours)
    heading(f"Showing that a shuffled copy of {rows:,} rows is the same table")
    detail = f"two records and a compare, {seconds:.2f} s; datacompy on polars, {theirs.seconds:.2f} s"
    row("Time, to datacompy's", seconds / theirs.seconds, "x", detail)
    detail = f"our largest process, {megabytes:.0f} MB; datacompy, {theirs.megabytes:.0f} MB"
    row("Memory, to datacompy's", megabytes / theirs.megabytes, "x", detail)
    row("The compare alone", ours[-1].seconds, " s", "from the manifests; datacompy needs both tables")


if __name__ == "__main__":
    total = int(sys.argv[1]) if sys.argv[1:] else 10_000_000
    with scratch() as name:
        against_reading(Path(name), total)
        beside_datacompy(Path(name), total // 10)
