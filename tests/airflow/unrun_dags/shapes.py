"""Airflow tasks that are only ever loaded: described, and examined by `doctor`."""

import os
from functools import partial
from pathlib import Path

from either_airflow import (
    DAG,
    Asset,
    AssetAlias,
    BashOperator,
    EmptyOperator,
    Param,
    PythonOperator,
    PythonSensor,
    Variable,
    at,
    task,
)
from helpers import transform
from own_operators import CopyOperator, QueryOperator

import runfacts

OUT = [Asset("out/a.csv")]
TABLE = "orders"


def look_up(ti):
    Variable.get("threshold")
    return ti.xcom_pull(task_ids="elsewhere")


with DAG("complete", schedule=None, params={"limit": Param(5, type="integer")}):
    BashOperator(
        task_id="dated", bash_command="true", outlets=[at("daily", "{{ ds }}-{{ params.limit }}.csv")]
    )
    BashOperator(task_id="aliased", bash_command="true", outlets=[AssetAlias("exports")])
    BashOperator.partial(
        task_id="mapped", inlets=[Asset("in/raw.csv")], outlets=[at("part", "out/{{ ti.map_index }}.csv")]
    ).expand(bash_command=["echo {{ conn.first.host }}", "echo {{ var.json.second.key }}"])
    CopyOperator(task_id="located", source="in/raw.csv", target="out/copy.csv")
    CopyOperator.partial(task_id="located_mapped", source="in/raw.csv").expand(target=["out/1.csv"])
    PythonOperator(task_id="imported", python_callable=partial(transform, 1), outlets=OUT)
    QueryOperator(task_id="computed_name", sql=f"sql/{TABLE}.sql", outlets=OUT)
    QueryOperator.partial(
        task_id="mapped_query", sql="sql/orders.sql", outlets=[at("q", "{{ map_index }}")]
    ).expand(image=["etl:1"])
    BashOperator(
        task_id="references",
        bash_command="{{ conn.a.host }} {{ conn['b'].host }} {{ conn.get('c', conn.d) }} "
        "{{ conn[params.x] }} "
        "{{ var.value.e }} {{ var.value.get('f') }} {{ var.json['g'].h }} {{ my.conn.z }} {% set c = var %}",
        outlets=OUT,
    )
    PythonOperator(
        task_id="arguments",
        python_callable=print,
        op_kwargs={"limit": 1, "where": Path("in/raw.csv"), "pg_conn_id": "pg", "home": os.environ["HOME"]},
        outlets=[Asset("out/b.csv", extra={"runfacts/code": "sql/", "runfacts/incremental": True})],
    )

    @task.bash(outlets=OUT)
    def returns_template():
        return "echo {{ conn.late.password }}"

    returns_template()

    @task
    def declares():
        runfacts.current().output("found", "out/found.csv")

    declares() >> EmptyOperator(task_id="empty") >> PythonSensor(task_id="waits", python_callable=bool)

with DAG("incomplete", schedule=None):
    BashOperator(task_id="bare", bash_command="true")
    BashOperator(
        task_id="named", bash_command="true", inlets=[Asset("orders")], outlets=[Asset("x-lake://b/k")]
    )
    BashOperator(
        task_id="secret_path", bash_command="true", outlets=[at("s", "{{ var.value.folder }}/a.csv")]
    )
    BashOperator.partial(task_id="shared", outlets=OUT).expand(bash_command=["true"])
    pulls = PythonOperator(task_id="pulls", python_callable=look_up, outlets=OUT)
    BashOperator(task_id="pulls_in_template", bash_command=f"echo {pulls.output}", outlets=OUT)
    PythonOperator(task_id="object", python_callable=print, op_kwargs={"client": object()}, outlets=OUT)
