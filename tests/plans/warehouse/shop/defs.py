import os
from datetime import date
from pathlib import Path

import dagster as dg

from runfacts_dagster import with_manifests

from . import rules

DAILY = dg.DailyPartitionsDefinition(start_date="2024-01-01")
COLUMNS = [
    dg.TableColumn("id", "BIGINT", constraints=dg.TableColumnConstraints(nullable=False, unique=True)),
    dg.TableColumn("placed", "timestamp"),
    dg.TableColumn("area", "geometry"),
]


class Warehouse(dg.ConfigurableResource):
    host: str
    password: str
    token: str


class Load(dg.Config):
    batch: int = 100 if os.getenv("DEPLOYMENT") == "prod" else 10
    region: str = os.getenv("REGION", "eu")
    day: str = "none"


@dg.asset(
    partitions_def=DAILY,
    code_version="3",
    metadata={
        "runfacts/code": str(Path(__file__).parents[1] / "sql"),
        "dagster/column_schema": dg.TableSchema(COLUMNS),
    },
)
def orders(config: Load, warehouse: Warehouse) -> int:
    rules.declare_rates("eur")
    return config.batch * rules.RATE


@dg.asset(partitions_def=DAILY)
def revenue(orders: int) -> int:
    return orders


@dg.op(out=dg.DynamicOut(), config_schema={"parts": dg.Field(int, default_value=2), "folder": str})
def split(context):
    for part in range(context.op_config["parts"]):
        yield dg.DynamicOutput(part, mapping_key=f"p{part}")


@dg.op
def double(part: int) -> int:
    return 2 * part


@dg.job(config={"ops": {"split": {"config": {"folder": str(Path(__file__).parent)}}}})
def chores():
    split().map(double)


sales = dg.define_asset_job("sales", [orders, revenue])


@dg.schedule(job=sales, cron_schedule="0 2 * * *", execution_timezone="Europe/Paris")
def nightly(context):
    config = Load(batch=500, day=context.scheduled_execution_time.date().isoformat())
    return dg.RunRequest(partition_key="2024-01-01", run_config=dg.RunConfig(ops={"orders": config}))


@dg.schedule(job=sales, cron_schedule="@hourly")
def by_the_clock():
    config = {"ops": {"orders": {"config": {"day": str(date.today())}}}}
    return dg.RunRequest(partition_key="2024-01-01", run_config=config)


@dg.schedule(job=chores, cron_schedule="@daily")
def needs_resource(warehouse: Warehouse):
    return dg.RunRequest()


fixed = dg.ScheduleDefinition(
    name="fixed",
    job=chores,
    cron_schedule="@weekly",
    run_config={"ops": {"split": {"config": {"parts": 3, "folder": "/srv"}}}},
)

defs = with_manifests(
    dg.Definitions(
        assets=[orders, revenue],
        jobs=[sales, chores],
        schedules=[nightly, by_the_clock, needs_resource, fixed],
        resources={
            "warehouse": Warehouse(
                host="PLANTED-host", password="PLANTED-literal", token=dg.EnvVar("WAREHOUSE_TOKEN")
            )
        },
    )
)
