"""Tasks that declare nothing, and work in the data folder."""

import os
from pathlib import Path

from either_airflow import DAG, Asset, BaseOperator, Variable, task

try:
    from airflow.sdk import ObjectStoragePath
except ImportError:
    from airflow.io.path import ObjectStoragePath

DATA = Path(os.environ["AIRFLOW__RUNFACTS__ROOT"])


class LateInlet(BaseOperator):
    def execute(self, context):
        self.inlets.append(Asset(str(DATA / "in/deferred.txt")))


@task
def copy(ds=None, ti=None):
    ti.xcom_push(key="rows", value=2)
    Variable.get("absent", None)
    print("Airflow's own log, database and secrets backend are none of the task's files")
    (DATA / f"out/copy-{ds}.csv").write_text((DATA / "in/raw.csv").read_text())


@task
def through_object_path(ds=None, params=None):
    source = ObjectStoragePath(f"file://{DATA}/out/copy-{ds}.csv")
    ObjectStoragePath(f"file://{DATA}/out/upper.csv").write_bytes(source.read_bytes().upper())


@task
def through_a_hook():
    from runfacts_airflow.internals import HOOK_LINEAGE

    module, noun = HOOK_LINEAGE
    collector = __import__(module, fromlist=["_"]).get_hook_lineage_collector()
    getattr(collector, f"add_output_{noun}")(None, uri="gs://bucket/report.csv")


with DAG("undeclared", schedule=None, params={"note": "none"}):
    copy() >> through_object_path() >> through_a_hook() >> LateInlet(task_id="late_inlet")
