"""Airflow tasks that are written in unusual ways, which recording must neither disturb nor misread."""

import os
from functools import partial
from pathlib import Path

from either_airflow import DAG, IS_3, BaseOperator, BashOperator, PythonOperator, at, note, task, write

from runfacts_airflow import instrument, post_execute, pre_execute

BAKED = {"key": [os.environ["PLANTED"]]}
WRITTEN = {"key": ["spelled out", 3]}
PIN = int(os.environ["POKE_SECONDS"].replace(".", "77"))


class SkipsRows(BaseOperator):
    skip = 0

    def execute(self, context):
        note("unusual.log", f"skip={self.skip}")


class StaticHooks(BaseOperator):
    @staticmethod
    def pre_execute(context):
        note("unusual.log", "static")

    def execute(self, context):
        pass

    @classmethod
    def post_execute(cls, context, result=None):
        note("unusual.log", cls.__name__)


class Target:
    template_fields = ("conn_id",)

    def __init__(self, conn_id):
        self.conn_id = conn_id


def from_vault(name):
    note("vault.log", name)
    return "MARKER-vault"


FOLDER = os.path.abspath("out")


def brings_along(first, run_id=None, default=BAKED, harmless=1):
    return len([first, run_id, default, harmless, BAKED, WRITTEN, PIN, __file__, FOLDER, os.getenv("MODE")])


with DAG("unusual", schedule=None, user_defined_filters={"from_vault": from_vault}) as unusual:
    SkipsRows(task_id="skips_rows")
    StaticHooks(task_id="static_hooks")
    folder = Path("in") if IS_3 else "in/"  # Airflow 2 itself fails a task whose inlet is a Path
    BashOperator(task_id="filtered", bash_command="true {{ 'db' | from_vault | upper }}", inlets=[folder])
    PythonOperator(task_id="brings_along", python_callable=partial(brings_along, BAKED))

    @task(
        outlets=[
            at("by_one", "out/{{ task.op_kwargs.kind }}.txt"),
            at("by_both", "out/{{ task.op_kwargs.kind }}{{ task.op_kwargs.size }}.txt"),
        ]
    )
    def crossed(kind, size):
        write(f"out/{kind}.txt")
        write(f"out/{kind}{size}.txt")

    crossed.expand(kind=["k"], size=[1, 2])

instrument(unusual)

with DAG("unusual_bare", schedule=None):
    PythonOperator(
        task_id="rendered",
        python_callable=lambda target: None,
        op_args=[Target("{{ dag_run.conf.extra }}")],
        pre_execute=pre_execute,
        post_execute=post_execute,
    )
