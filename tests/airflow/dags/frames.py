"""Airflow tasks whose data is a table: in a database, or in memory."""

import contextlib
import sqlite3

from either_airflow import DAG, DATA, Asset, task

from runfacts_airflow import instrument

ORDERS = Asset("x-orders", extra={"runfacts/root": "warehouse", "runfacts/path": "orders"})

with DAG("frames", schedule=None) as dag:

    @task(outlets=[ORDERS])
    def loads():
        with contextlib.closing(sqlite3.connect(DATA / "warehouse.db")) as database:
            database.executescript("create table orders (id integer); insert into orders values (1), (2);")

    @task(inlets=[ORDERS])
    def frame():
        import pandas as pd

        return pd.DataFrame({"id": [2, 1]})

    @task
    def counts(table):
        return len(table)

    table = frame()
    loads() >> table
    counts(table)

instrument(dag, tables=True, roots={"warehouse": f"sqlite:///{DATA}/warehouse.db"})
