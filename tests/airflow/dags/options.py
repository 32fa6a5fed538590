"""Airflow DAGs that need settings of their own, or the policy to be off."""

import os
import random
from functools import partial

from either_airflow import DAG, DATA, Asset, BashOperator, PythonOperator, Variable, at, task, write

import runfacts_airflow
from runfacts_airflow import VerifyOperator, instrument, post_execute, pre_execute

RAW = Asset("in/raw.csv")


def writing(task_id, **options):
    outlet = f"out/{task_id}.txt"
    return PythonOperator(
        task_id=task_id, python_callable=lambda: write(outlet), outlets=[Asset(outlet)], **options
    )


with DAG("by_hand", schedule=None):
    writing("both_hooks", inlets=[RAW], pre_execute=pre_execute, post_execute=post_execute)
    writing("post_alone", inlets=[RAW], post_execute=post_execute)
    writing("with_settings", pre_execute=partial(pre_execute, algorithm="sha256"))
    instrument(instrument(writing("one_task", pre_execute=pre_execute)))
    writing("left_alone")

with DAG("reruns", schedule=None) as reruns:
    instrument(reruns, skip="reruns.skip_*")  # before its tasks exist

    @task(inlets=[RAW], outlets=[Asset("out/steady.txt")])
    def steady():
        write("out/steady.txt")

    @task(inlets=[RAW], outlets=[Asset("out/dated.txt")])
    def dated(ds=None):
        write("out/dated.txt", ds)

    @task(inlets=[RAW], outlets=[Asset("out/unseeded.txt")])
    def unseeded():
        write("out/unseeded.txt", str(random.random()))

    @task(inlets=[RAW], outlets=[Asset("out/stamped.txt")])
    def stamped(text):
        write("out/stamped.txt", text)

    steady() >> writing("skip_me") >> dated()
    unseeded()
    stamped("{{ run_id }}")

with DAG("values", schedule=None) as values:

    @task
    def produce():
        return {"b": [1, 2], "a": "MARKER-xcom"}

    @task
    def numbers():
        return [1, 2]

    @task
    def consume(value):
        pass

    @task
    def double(number):
        return number * 2

    @task(multiple_outputs=True)
    def keyed(ti):
        ti.xcom_push("pushed", [3])
        return {"low": 1, "high": 2}

    @task
    def pulls(high, ti):
        ti.xcom_pull(task_ids="keyed", key="pushed").append("changed afterwards")

    template = "echo {{ ti.xcom_pull('keyed', key='low') }}"
    pulls(keyed()["high"]) >> BashOperator(task_id="templated", bash_command=template, do_xcom_push=False)
    consume(produce())
    consume.override(task_id="gather")(double.expand(number=numbers()))

instrument(values, xcom=True)

with DAG("gated", schedule=None) as gated:

    @task
    def tampers():
        write("out/guarded.txt", "edited")

    writing("guarded") >> tampers() >> writing("stopped", inlets=[Asset("out/guarded.txt")])

instrument(gated, gate=True, skip="gated.tampers")

with DAG("no_store", schedule=None):
    instrument(writing("carries_on"), store=str(DATA / "in/raw.csv/store"))
    instrument(writing("strict"), store=str(DATA / "in/raw.csv/store"), strict=True)
    instrument(writing("bad_setting"), max_hash_seconds="soon")

with DAG("checks", schedule=None) as checks:

    @task
    def spoils():
        write("out/spoilt.txt", "edited")

    sound = writing("sound", inlets=[at("from_dagster", "in/raw.csv")])
    [sound, writing("spoilt") >> spoils()] >> VerifyOperator.partial(task_id="verify", chain=True).expand(
        ref=["out/sound.txt", "out/spoilt.txt", "no-such-dataset"]
    )
    VerifyOperator(task_id="verify_xcom", ref=sound.output["runfacts"])

runfacts_airflow.instrument(checks, skip="checks.spoils")

with DAG("variables", schedule=None, params={"zone": "a"}) as variables:
    instrument(variables, read=["rate", "zone", "unused", "POKE_SECONDS"])

    @task
    def in_code():
        write("out/variables.txt", Variable.get("zone") + Variable.get("other") + os.environ["POKE_SECONDS"])

    in_code() >> BashOperator(task_id="in_template", bash_command="echo {{ var.value.rate }} {{ ds }}")
