"""Every kind of Airflow task that needs no scheduler. Nothing here mentions recording but one `current()`."""

import os
from datetime import timedelta

from either_airflow import (
    DAG,
    DATA,
    AirflowSkipException,
    Asset,
    AssetAlias,
    BashOperator,
    EmptyOperator,
    Metadata,
    PythonOperator,
    PythonSensor,
    at,
    note,
    task,
    task_group,
    write,
)
from own_operators import CopyOperator, DeferringOperator, OverridingOperator

import runfacts

RAW = Asset("in/raw.csv")
DAILY = at("daily", "out/{{ ds }}.csv")
HOOKED = Asset("out/hooked.txt")
ALIAS = AssetAlias("latest-export")


def nothing():
    pass


def own_pre(context):
    write("in/prepared.txt")
    note("hooks.log", "pre")


def own_post(context, result):
    write("out/hooked.txt")
    note("hooks.log", f"post {result}")
    yield Metadata(HOOKED, {"rows": 7})


def poke():
    note("pokes.log", "poke")
    return len((DATA / "pokes.log").read_text().split()) > 1


with DAG("kinds", schedule=None, params={"region": "eu"}):
    extract = BashOperator(
        task_id="extract",
        bash_command='cd "$AIRFLOW__RUNFACTS__ROOT" && sort in/raw.csv > out/{{ ds }}.csv',
        inlets=[RAW],
        outlets=[DAILY],
    )

    @task(inlets=[DAILY], outlets=[Asset("out/total-{{ ds_nodash }}.txt")])
    def total(factor, columns, ds=None, ds_nodash=None):
        write(f"out/total-{ds_nodash}.txt", (DATA / f"out/{ds}.csv").read_text() * factor)
        return ["a", "b"]

    @task
    def uses_xcom(names):
        pass

    totalled = total(2, columns=["id", "amount"])
    extract >> totalled
    uses_xcom(totalled)

    waits = PythonSensor(task_id="waits", python_callable=lambda: True)
    (
        extract
        >> EmptyOperator(task_id="empty")
        >> waits
        >> PythonOperator(task_id="undeclared", python_callable=nothing)
    )

    @task(inlets=[RAW], outlets=[at("part", "out/part-{{ task.op_kwargs.name }}.txt"), Asset("out/all.txt")])
    def mapped(name):
        write(f"out/part-{name}.txt", name)
        note("out/all.txt", name)

    mapped.expand(name=["x", "y"])

    @task_group
    def group(size):
        @task(outlets=[at("sized", "out/sized-{{ ti.map_index }}.txt")])
        def first(size, ti=None):
            write(f"out/sized-{ti.map_index}.txt", "#" * size)

        @task
        def second():
            pass

        first(size) >> second()

    group.expand(size=[10, 20])

    CopyOperator.partial(task_id="located", source="in/raw.csv").expand(target=["out/c1.csv", "out/c2.csv"])

    @task
    def dynamic():
        runfacts.current().input("rates", DATA / "in/raw.csv")
        runfacts.current().output("found", DATA / "out/found.txt")
        write("out/found.txt")

    dynamic()

    DeferringOperator(
        task_id="deferred", inlets=[Asset("in/deferred.txt")], outlets=[Asset("out/deferred.txt")]
    )

    PythonSensor(
        task_id="rescheduled",
        python_callable=poke,
        mode="reschedule",
        poke_interval=float(os.environ["POKE_SECONDS"]),
        inlets=[RAW],
    )

    @task.branch(outlets=[Asset("out/choice.txt")])
    def branch():
        write("out/choice.txt")
        return "chosen"

    branch() >> [
        EmptyOperator(task_id="chosen"),
        PythonOperator(task_id="not_chosen", python_callable=nothing),
    ]

    @task(retries=1, retry_delay=timedelta(0), outlets=[Asset("out/retried.txt")])
    def retried(ti=None):
        write("out/retried.txt", f"try {ti.try_number}")
        if ti.try_number == 1:
            raise ValueError

    retried()

    @task(outlets=[Asset("out/skipped.txt")])
    def skips():
        write("out/skipped.txt")
        raise AirflowSkipException

    @task(outlets=[Asset("out/unstorable.txt")], multiple_outputs=True)
    def fails_late():
        write("out/unstorable.txt")
        return "no dict"  # Airflow 3 finds that out only after the post-execute hooks

    leftovers = [Asset("out/skipped.txt"), Asset("out/unstorable.txt")]
    [skips(), fails_late()] >> PythonOperator(
        task_id="reads_leftovers", python_callable=nothing, inlets=leftovers, trigger_rule="all_done"
    )

    PythonOperator(
        task_id="hooked",
        python_callable=lambda: "result",
        pre_execute=own_pre,
        post_execute=own_post,
        on_success_callback=lambda context: note("hooks.log", "success"),
        inlets=[Asset("in/prepared.txt")],
        outlets=[HOOKED],
    )

    OverridingOperator(
        task_id="overriding",
        tag="plain",
        inlets=[Asset("in/fetched-plain.txt")],
        outlets=[Asset("out/overriding-plain.txt")],
    )
    OverridingOperator.partial(
        task_id="overriding_mapped",
        inlets=[at("fetched", "in/fetched-{{ ti.map_index }}.txt")],
        outlets=[at("overridden", "out/overriding-{{ ti.map_index }}.txt")],
    ).expand(tag=["0"])

    @task(outlets=[ALIAS])
    def exports(outlet_events=None):
        write("out/export-7.csv")
        outlet_events[ALIAS].add(Asset("out/export-7.csv"), extra={"rows": 1})

    exports() >> PythonOperator(task_id="reads_alias", python_callable=nothing, inlets=[ALIAS])

    PythonOperator(
        task_id="unhashable",
        python_callable=nothing,
        inlets=[
            Asset("orders"),
            Asset("x-store://bucket/key"),
            Asset("in/missing.csv"),
            at("by_connection", "in/{{ conn.never_rendered.password }}.csv"),
            at("by_default", "in/{{ var | default('raw') }}.csv"),
        ],
    )
