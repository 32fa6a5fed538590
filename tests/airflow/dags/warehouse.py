"""Tasks whose tables are named only in SQL."""

import os
import sqlite3

from airflow.providers.common.sql.hooks.sql import DbApiHook
from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from either_airflow import DAG, DATA, IS_3, task


class LocalHook(DbApiHook):
    conn_name_attr, conn_type = "conn_id", "sqlite"
    _placeholder = placeholder = "?"

    def get_conn(self):
        return sqlite3.connect(DATA / "warehouse.db")


class ElsewhereHook(DbApiHook):
    """Stands in for a warehouse whose driver is not watched."""

    conn_name_attr, conn_type = "conn_id", "snowflake"

    def run(self, sql, **options):
        pass


class LocalOperator(SQLExecuteQueryOperator):
    def get_db_hook(self):
        return LocalHook("local")


with DAG("warehouse", schedule=None):

    @task
    def seed(ti=None):
        LocalHook("local").run("create table orders (n int)")
        LocalHook("local").insert_rows("orders", [(1,), (2,)])
        ti.xcom_push("in_airflows_own_database", 1)

    @task
    def upload():
        ElsewhereHook("far").run(["use schema raw", "create table orders as select 'MARKER-sql' as a"])

    @task
    def download():
        ElsewhereHook("far").get_records("select * from raw.orders")

    seed() >> LocalOperator(
        task_id="sum", conn_id="local", sql="create table total as select sum(n) from orders"
    )
    upload() >> download()

    if IS_3 and "AIRFLOW_CONN_SHOP" in os.environ:

        @task
        def frame():
            import pandas as pd
            from airflow.providers.postgres.hooks.postgres import PostgresHook

            pd.DataFrame({"n": [1, 2, 3]}).to_sql("framed", PostgresHook("shop").get_sqlalchemy_engine())

        frame() >> SQLExecuteQueryOperator(
            task_id="copy", conn_id="shop", sql="create table copied as select * from framed"
        )
