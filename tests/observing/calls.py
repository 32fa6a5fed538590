# ruff: noqa: E501
"""Runs each usual way to read or write a file as a step. Every function is imported before the first step."""

import json
import os
import pickle
import shutil
import zipfile
from gzip import open as gzip_open
from pathlib import Path

import fsspec
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
from pandas import read_csv, read_json, read_parquet, read_pickle
from polars import read_csv as polars_read_csv
from polars import read_ipc, read_ndjson, scan_csv, scan_parquet
from polars import read_parquet as polars_read_parquet
from pyarrow import OSFile, ipc, memory_map
from pyarrow.csv import read_csv as arrow_read_csv
from pyarrow.csv import write_csv
from pyarrow.dataset import dataset, write_dataset
from pyarrow.feather import read_feather, write_feather
from pyarrow.fs import LocalFileSystem
from pyarrow.json import read_json as arrow_read_json
from pyarrow.parquet import ParquetFile, read_table, write_table, write_to_dataset

import runfacts

ROWS = {"day": ["a", "b"], "n": [1, 2]}
frame, table, polars = pd.DataFrame(ROWS), pa.table(ROWS), pl.DataFrame(ROWS)
frame.to_csv("in.csv", index=False)
frame.to_json("in.jsonl", orient="records", lines=True)
frame.to_pickle("in.pickle")
write_table(table, "in.parquet")
write_feather(table, "in.arrow")
write_to_dataset(table, "parts", partition_cols=["day"])
np.save("in.npy", [1])
for name in ("edited.csv", "appended.txt", "moved.txt", "old.csv", "old.parquet"):
    shutil.copy("in.csv", name)
scanned_earlier = scan_parquet("in.parquet")


def write_ipc():
    with ipc.new_file("out.ipc", table.schema) as writer:
        writer.write(table)


def write_with(opener, *arguments):
    with opener(*arguments) as file:
        file.write(b"x")


def replace_atomically():
    Path(".draft").write_text("x")
    os.replace(".draft", "final.txt")


def scratch():
    Path("scratch").write_text("x")
    Path("scratch").read_text()
    os.remove("scratch")


# By name: the call, its inputs and its outputs.
CALLS = {
    "open": (lambda: open("in.csv").close(), ["in.csv"], []),
    "os.open": (lambda: os.close(os.open("in.csv", os.O_RDONLY)), ["in.csv"], []),
    "pathlib": (lambda: Path("p.txt").write_text(Path("in.csv").read_text()), ["in.csv"], ["p.txt"]),
    "append": (lambda: write_with(open, "appended.txt", "ab"), ["appended.txt"], ["appended.txt"]),
    "overwrite": (lambda: write_with(open, "old.csv", "wb"), [], ["old.csv"]),
    "replace": (replace_atomically, [], ["final.txt"]),
    "scratch": (scratch, [], []),
    "shutil.copy": (lambda: shutil.copy("in.csv", "copy.csv"), ["in.csv"], ["copy.csv"]),
    "shutil.move": (lambda: shutil.move("moved.txt", "here.txt"), ["moved.txt"], ["here.txt"]),
    "gzip": (lambda: write_with(gzip_open, "out.gz", "wb"), [], ["out.gz"]),
    "zipfile": (lambda: zipfile.ZipFile("out.zip", "w").close(), [], ["out.zip"]),
    "pickle": (lambda: pickle.loads(Path("in.pickle").read_bytes()), ["in.pickle"], []),
    "fsspec": (lambda: write_with(fsspec.open, "fs.txt", "wb"), [], ["fs.txt"]),
    "numpy": (lambda: np.save("out.npy", np.load("in.npy")), ["in.npy"], ["out.npy"]),
    "numpy.fromfile": (lambda: np.fromfile("in.csv", "u1").tofile("out.bin"), ["in.csv"], ["out.bin"]),
    "pandas csv": (lambda: read_csv("in.csv").to_csv("pd.csv"), ["in.csv"], ["pd.csv"]),
    "pandas json": (lambda: read_json("in.jsonl", lines=True).to_json("pd.json"), ["in.jsonl"], ["pd.json"]),
    "pandas pickle": (lambda: read_pickle("in.pickle").to_pickle("pd.pkl"), ["in.pickle"], ["pd.pkl"]),
    "pandas parquet": (lambda: read_parquet("in.parquet").to_parquet("pd.pq"), ["in.parquet"], ["pd.pq"]),
    "pandas folder": (lambda: read_parquet("parts").to_parquet("pd", partition_cols=["day"]), ["parts"], ["pd"]),
    "arrow parquet": (lambda: write_table(read_table("in.parquet"), "old.parquet"), ["in.parquet"], ["old.parquet"]),
    "arrow file": (lambda: ParquetFile("in.parquet").read(), ["in.parquet"], []),
    "arrow csv": (lambda: write_csv(arrow_read_csv("in.csv"), "copy.csv"), ["in.csv"], ["copy.csv"]),
    "arrow in place": (lambda: write_csv(arrow_read_csv("edited.csv"), "edited.csv"), ["edited.csv"], ["edited.csv"]),
    "arrow json": (lambda: arrow_read_json("in.jsonl"), ["in.jsonl"], []),
    "arrow feather": (lambda: write_feather(read_feather("in.arrow"), "pa.arrow"), ["in.arrow"], ["pa.arrow"]),
    "arrow ipc": (lambda: (ipc.open_file("in.arrow").read_all(), write_ipc()), ["in.arrow"], ["out.ipc"]),
    "arrow map": (lambda: memory_map("in.arrow").close(), ["in.arrow"], []),
    "arrow OSFile": (lambda: write_with(OSFile, "os.bin", "wb"), [], ["os.bin"]),
    "arrow fs": (lambda: LocalFileSystem().open_input_file(os.path.abspath("in.csv")).close(), ["in.csv"], []),
    "arrow dataset": (lambda: write_dataset(dataset("parts"), "ds", format="parquet"), ["parts"], ["ds"]),
    "polars csv": (lambda: polars_read_csv("in.csv").write_csv("pl.csv"), ["in.csv"], ["pl.csv"]),
    "polars parquet": (lambda: polars_read_parquet("in.parquet").write_parquet("pl.pq"), ["in.parquet"], ["pl.pq"]),
    "polars ipc": (lambda: read_ipc("in.arrow").write_ipc("pl.arrow"), ["in.arrow"], ["pl.arrow"]),
    "polars ndjson": (lambda: read_ndjson("in.jsonl").write_ndjson("pl.jsonl"), ["in.jsonl"], ["pl.jsonl"]),
    "polars lazy": (lambda: scan_csv("in.csv").sink_parquet("sunk.pq"), ["in.csv"], ["sunk.pq"]),
    "polars glob": (lambda: scan_parquet("parts/*/*.parquet").collect(), ["parts/*/*.parquet"], []),
    "polars partitions": (lambda: polars.write_parquet("pl", partition_by="day"), [], ["pl"]),
    "polars scanned earlier": (lambda: scanned_earlier.filter(pl.col("n") > 1).collect(), ["in.parquet"], []),
}  # fmt: skip

results = {}
for name, (call, inputs, outputs) in CALLS.items():
    with runfacts.record(name, strict=True) as step:
        call()
    run = step.manifest.run
    results[name] = {
        "expected": [inputs, outputs],
        "found": [
            [entry.id for entry in side if entry.observed and entry.digests]
            for side in (run.inputs, run.outputs)
        ],
        "doubts": [gap.code for gap in run.gaps if gap.code != "outputs-undeclared"],
        "unseen": run.runtime.unseen,
        "verified": runfacts.verify(f"id:{step.manifest.id}").status,
    }
print(json.dumps(results))
