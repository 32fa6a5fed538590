"""The product end to end, in whichever environment run.py has built."""

import importlib
import json
import os
import pkgutil
import subprocess
import sys
import uuid
from importlib.metadata import version
from pathlib import Path

import duckdb
import fsspec
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import runfacts
from tests.support import cli, everything_in, stored_manifests, write

BIN = Path(sys.executable).parent
SECRET = "planted-secret-value"

DAGSTER_DEFS = """
import pathlib
import dagster as dg
from runfacts_dagster import with_manifests

class Scale(dg.Config):
    factor: int = 2

class Warehouse(dg.ConfigurableResource):
    password: str

raw = dg.AssetSpec("raw", metadata={"runfacts/path": "raw.csv"})

@dg.asset(deps=[raw])
def numbers(config: Scale) -> list:
    return [config.factor * int(line) for line in pathlib.Path("raw.csv").read_text().split()]

@dg.asset(metadata={"runfacts/path": "total.txt"})
def total(numbers: list, warehouse: Warehouse) -> None:
    pathlib.Path("total.txt").write_text(str(sum(numbers)))

resources = {
    "io_manager": dg.FilesystemIOManager(base_dir="out"),
    "warehouse": Warehouse(password=dg.EnvVar("WAREHOUSE_PASSWORD")),
}
defs = with_manifests(dg.Definitions(assets=[raw, numbers, total], resources=resources))
"""

AIRFLOW_DAG = """
import pathlib
try:
    from airflow.sdk import DAG, Asset, task
    def asset(name, path):
        return Asset(name, uri=str(path))
except ImportError:
    from airflow import DAG, Dataset
    from airflow.decorators import task
    def asset(name, path):
        return Dataset(str(path))

HERE = pathlib.Path(__file__).parent
RAW, NUMBERS, TOTAL = HERE / "raw.csv", HERE / "numbers.txt", HERE / "total.txt"

@task(inlets=[asset("raw", RAW)], outlets=[asset("numbers", NUMBERS)])
def numbers(factor):
    NUMBERS.write_text(" ".join(str(factor * int(line)) for line in RAW.read_text().split()))

@task(inlets=[asset("numbers", NUMBERS)], outlets=[asset("total", TOTAL)])
def total(login):
    assert login.startswith("planted")
    TOTAL.write_text(str(sum(map(int, NUMBERS.read_text().split()))))

with DAG("sums", schedule=None):
    numbers(2) >> total("{{ var.value.warehouse_password }}")
"""


@pytest.fixture
def project(here, monkeypatch):
    """A project's folder, with the orchestrators' homes beside it."""
    for name, value in {
        "DAGSTER_HOME": write(here / "home/dagster.yaml", "telemetry: {enabled: false}").parent,
        "AIRFLOW_HOME": here / "home",
        "AIRFLOW__CORE__DAGS_FOLDER": here / "project",
        "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
        "AIRFLOW__CORE__DAGBAG_IMPORT_TIMEOUT": "300",
        "AIRFLOW__USAGE_DATA_COLLECTION__ENABLED": "False",
        "AIRFLOW__RUNFACTS__ENABLED": "True",
        "AIRFLOW_VAR_WAREHOUSE_PASSWORD": SECRET,
        "WAREHOUSE_PASSWORD": SECRET,
    }.items():
        monkeypatch.setenv(name, str(value))
    write("project/runfacts.toml", 'store = ".runfacts"\nroot = "."\nstrict = true\n')
    write("project/raw.csv", "1\n2\n")
    monkeypatch.chdir("project")
    return here / "project"


def run(name, *arguments):
    done = subprocess.run([BIN / name, *arguments], capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout[-5000:] + done.stderr[-5000:]


def check_pipeline(orchestrator, target, run_pipeline):
    run_pipeline()
    run_pipeline()
    manifests = stored_manifests(".runfacts")
    assert len(manifests) == 4
    first, second = (manifest["integrity"]["digest"] for manifest in manifests[1::2])
    assert cli("verify", second, "--chain").verdict == (0, "verification-complete")
    assert cli("compare", first, second).code == 0
    assert "warehouse_password" in json.dumps(manifests[-1]["run"]["secretRefs"]).lower()
    assert SECRET.encode() not in everything_in(".runfacts")

    write("raw.csv", "1\n3\n")
    assert cli("verify", second, "--chain").verdict == (1, "input-digest-mismatch")
    compiled = cli("compile", orchestrator, target)
    assert compiled.code == 0, compiled.out + compiled.err
    assert b"total" in everything_in("plans")


def test_these_are_the_versions_that_we_claim():
    found = (
        f"{sys.version_info.major}.{sys.version_info.minor}",
        version("apache-airflow"),
        version("dagster"),
    )
    assert Path(sys.prefix).name == f".venv-python{found[0]}"
    assert found[0] == "3.13" or found == ("3.10", "2.10.5", "1.12.0")


def test_dagster(project):
    write("defs.py", DAGSTER_DEFS)
    command = ["dagster", "asset", "materialize", "-f", "defs.py", "--select", "numbers,total"]
    check_pipeline("dagster", "defs.py", lambda: run(*command))


def test_airflow(project):
    write("sums.py", AIRFLOW_DAG)
    run("airflow", "db", "migrate")
    check_pipeline("airflow", ".", lambda: run("airflow", "dags", "test", "sums", "2026-01-01"))


def test_every_module_of_the_core_imports():
    names = [module.name for module in pkgutil.walk_packages(runfacts.__path__, "runfacts.")]
    assert len([importlib.import_module(name) for name in names if not name.endswith("__main__")]) > 100


def test_tables_signatures_and_the_report(project):
    for order in ([1, 2, 3], [3, 1, 2]):
        outputs = {"rows": {"path": "rows.parquet", "table": True}}
        with runfacts.record("shuffle", inputs={"raw": "raw.csv"}, outputs=outputs) as step:
            pq.write_table(pa.table({"n": order, "text": list(map(str, order))}), "rows.parquet")
    assert cli("compare", "rows~1", "rows").code == 0
    assert cli("compare", "rows~1", "rows", "--exact").code == 1

    outputs = {"copy": {"root": "db", "path": "copy"}}
    with (
        runfacts.record("load", outputs=outputs, roots={"db": "duckdb:///db.duckdb"}) as load,
        duckdb.connect("db.duckdb") as database,
    ):
        database.execute("create table copy as from 'rows.parquet'")
    assert load.manifest.run.outputs[0].table.digest == step.manifest.run.outputs[0].table.digest

    assert cli("keygen", "--out", "key").code == cli("sign", "rows", "--key", "key.key").code == 0
    assert cli("verify", "rows", "--trust", "key.pub").code == 0
    assert cli("report", "rows", "--out", "report.html").code == 0


def test_data_and_store_on_s3(project):
    assert os.environ["AWS_ENDPOINT_URL"] == os.environ["SUITE_S3_ENDPOINT"]
    files, url = fsspec.filesystem("s3"), f"s3://lake/{uuid.uuid4().hex}"
    flags = ["--store", f"{url}/store", "--root", url]
    with runfacts.record("upload", outputs={"tree": f"{url}/tree"}, store=f"{url}/store", root=url):
        files.pipe({f"{url}/tree/small": b"1", f"{url}/tree/large": bytes(9 * 2**20)})
    assert cli("verify", "tree", *flags).code == 0
    files.pipe(f"{url}/tree/small", b"2")
    assert cli("verify", "tree", *flags).verdict == (1, "output-digest-mismatch")
