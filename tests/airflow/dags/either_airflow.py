"""What the test pipelines import, from Airflow 3 or Airflow 2, and the folder that they work in."""
# ruff: noqa: F401

import os
from pathlib import Path

import airflow
from airflow.exceptions import AirflowSkipException

IS_3 = not airflow.__version__.startswith("2.")

if IS_3:
    from airflow.providers.standard.operators.bash import BashOperator
    from airflow.providers.standard.operators.empty import EmptyOperator
    from airflow.providers.standard.operators.python import PythonOperator
    from airflow.providers.standard.sensors.python import PythonSensor
    from airflow.providers.standard.triggers.temporal import TimeDeltaTrigger
    from airflow.sdk import DAG, Asset, AssetAlias, BaseOperator, Metadata, Param, Variable, task, task_group
else:
    from airflow.datasets import Dataset as Asset
    from airflow.datasets import DatasetAlias as AssetAlias
    from airflow.datasets.metadata import Metadata
    from airflow.decorators import task, task_group
    from airflow.models import DAG, BaseOperator, Param, Variable
    from airflow.operators.bash import BashOperator
    from airflow.operators.empty import EmptyOperator
    from airflow.operators.python import PythonOperator
    from airflow.sensors.python import PythonSensor
    from airflow.triggers.temporal import TimeDeltaTrigger

DATA = Path(os.environ["AIRFLOW__RUNFACTS__ROOT"])


def write(name, text="written\n"):
    (DATA / name).parent.mkdir(parents=True, exist_ok=True)
    (DATA / name).write_text(text)


def note(name, word):
    with (DATA / name).open("a") as stream:
        stream.write(word + "\n")


def at(name, path):
    return Asset(name, extra={"runfacts/path": path})
