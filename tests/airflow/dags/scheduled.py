"""Airflow tasks that only a real scheduler runs faithfully."""

import os
import signal
from datetime import datetime

from either_airflow import DAG, DATA, IS_3, Asset, PythonOperator, at, task, write
from own_operators import DeferringOperator

DAILY = at("daily", "out/{{ ds }}.csv")
FEED = Asset("out/feed.txt")
DECISION = Asset("out/decision.txt")

with DAG("upstream", schedule=None):

    @task(outlets=[FEED])
    def feeds():
        write("out/feed.txt")

    @task(outlets=[Asset("out/killed.txt")])
    def killed():
        write("out/killed.txt")
        os.kill(os.getpid(), signal.SIGKILL)

    @task
    def undeclared():
        write("out/undeclared.txt", (DATA / "out/feed.txt").read_text())

    feeds() >> undeclared()
    killed()

    if IS_3:

        @task.short_circuit(outlets=[DECISION])
        def decides():
            write("out/decision.txt")
            return False

        @task.virtualenv(system_site_packages=False, expect_airflow=False, outlets=[Asset("out/venv.dat")])
        def in_virtualenv(name):
            import os
            import pathlib

            pathlib.Path(os.environ["AIRFLOW__RUNFACTS__ROOT"], "out", name).write_text("written")

        decides() >> PythonOperator(task_id="cut_off", python_callable=print)
        in_virtualenv("venv.dat")
    else:  # Airflow 3's scheduler gets these from the DAG `kinds`, which would take this one minutes
        DeferringOperator(
            task_id="deferred", inlets=[Asset("in/deferred.txt")], outlets=[Asset("out/deferred.txt")]
        )

        @task(outlets=[at("part", "out/part-{{ task.op_kwargs.name }}.txt")])
        def mapped(name):
            write(f"out/part-{name}.txt", name)

        mapped.expand(name=["x", "y"])

with DAG("downstream", schedule=[FEED], start_date=datetime(2024, 1, 1), catchup=False):
    PythonOperator(task_id="reads_feed", python_callable=print, inlets=[FEED, DAILY])

if IS_3:
    from airflow.sdk import asset

    with DAG("after_decision", schedule=[DECISION]):
        PythonOperator(task_id="follows", python_callable=print)

    @asset(schedule=None, uri="out/base.txt")
    def base():
        write("out/base.txt")

    @asset(schedule=base, extra={"runfacts/path": "out/derived.txt"})
    def derived(base):
        write("out/derived.txt")
