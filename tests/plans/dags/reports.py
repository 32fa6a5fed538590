import os
from datetime import datetime, timedelta

from airflow.providers.common.sql.operators.sql import SQLExecuteQueryOperator
from airflow.providers.standard.operators.empty import EmptyOperator
from airflow.sdk import DAG, Asset, AssetAlias, Param, task

RAW = Asset("raw", uri="raw/{{ ds }}.csv")
CLEAN = Asset("clean", uri=os.path.join(os.path.dirname(__file__), "clean.csv"))


@task
def clean(country, region, api_token):
    pass


with DAG(
    "Reports",
    schedule="0 3 * * *",
    start_date=datetime(2024, 1, 1),
    default_args={"retries": 2, "retry_delay": timedelta(minutes=1)},
    params={"limit": 10, "pin": Param("PLANTED-param", format="password")},
):
    cleaned = (
        clean.override(inlets=[RAW], outlets=[CLEAN])
        .partial(region=os.getenv("REGION", "eu"), api_token="PLANTED-literal")
        .expand(country=["fr", "de"])
    )
    report = SQLExecuteQueryOperator(
        task_id="report", conn_id="reporting", sql="sql/report.sql", retries=5, outlets=[AssetAlias("any")]
    )
    cleaned >> EmptyOperator(task_id="join") >> report

with DAG("on_clean", schedule=CLEAN | Asset("other")):
    EmptyOperator(task_id="noted")
