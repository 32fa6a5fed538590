"""Where the default store goes when a task's folder or container does not last."""

import json
import os
import subprocess
import sys

from tests.support import write

PROGRAM = """
import json, sys
import runfacts_airflow.options as options
settings = options.on_this_worker(options.settings_for(sys.argv[1]))
warning = options.store_warning(settings, sys.argv[1])
print(json.dumps([settings.store, settings.store_problem, warning, settings.roots, options.dag_folders()]))
"""


def ask(home, folder, program=PROGRAM, **variables):
    env = {**os.environ, "AIRFLOW_HOME": str(home), **variables}
    env["AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_STORAGE_PATH"] = str(home / "bundles")
    done = subprocess.run([sys.executable, "-c", program, folder], env=env, capture_output=True, check=True)
    return json.loads(done.stdout.splitlines()[-1])


def test_the_default_store_leaves_a_bundles_checkout_and_a_named_one_is_warned_of(tmp_path):
    checkout = tmp_path / "bundles/shop/versions/abc"
    write(checkout / "runfacts.toml", 'root = "."')
    write(tmp_path / "airflow.cfg", "[runfacts]\nroots = wh=postgresql://db/a%%20b\n")
    store, problem, warning, roots, _ = ask(tmp_path, checkout)
    assert (store, problem, warning) == (str(tmp_path / ".runfacts"), None, None)
    assert roots == {"wh": "postgresql://db/a%20b"}
    write(checkout / "runfacts.toml", 'store = "records"')
    assert "a checkout that Airflow deletes" in ask(tmp_path, checkout)[2]


def test_a_pod_with_no_store_records_nothing(tmp_path):
    assert "would vanish" in ask(tmp_path, tmp_path, AIRFLOW_IS_K8S_EXECUTOR_POD="True")[1]
    named = ask(tmp_path, tmp_path, AIRFLOW_IS_K8S_EXECUTOR_POD="True", AIRFLOW__RUNFACTS__STORE="s3://b/s")
    assert named[:3] == ["s3://b/s", None, None]


def test_the_page_looks_in_each_local_bundle(tmp_path):
    (tmp_path / "team").mkdir()
    bundles = [{"name": "team", "classpath": "x.LocalDagBundle", "kwargs": {"path": str(tmp_path / "team")}}]
    folders = ask(tmp_path, tmp_path, AIRFLOW__DAG_PROCESSOR__DAG_BUNDLE_CONFIG_LIST=json.dumps(bundles))[4]
    assert folders == [str(tmp_path / "dags"), str(tmp_path / "team")]


def test_a_question_mark_in_an_assets_uri_stays_a_glob(tmp_path):
    program = """
import json
from airflow.sdk import Asset
from runfacts_airflow import datasets, internals
print(json.dumps(repr(datasets.of_asset(internals.facts_of(Asset("s3://lake/year=202?/part.csv"))))))
"""
    assert "='s3://lake/year=202?/part.csv'" in ask(tmp_path, tmp_path, program).partition(", ")[2]
