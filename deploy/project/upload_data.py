"""Put the example's raw tables at FLIGHTS_DATA, and make its bucket if there is none."""

import os
import tempfile
from pathlib import Path

import fsspec
from get_data import get_data

files, folder = fsspec.url_to_fs(os.environ["FLIGHTS_DATA"])
files.makedirs(folder.partition("/")[0], exist_ok=True)
with tempfile.TemporaryDirectory() as scratch:
    get_data(Path(scratch))
    for table in Path(scratch, "raw").iterdir():
        files.put_file(str(table), f"{folder}/raw/{table.name}")
