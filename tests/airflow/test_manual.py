"""The page on Airflow runs in real Airflow, and prints what it shows."""

from textwrap import indent

import pytest

from tests.manual import README, Command, blocks, follow, type_in
from tests.services.airflow_stack import create_database
from tests.support import cli, stored_manifests, write

pytestmark = pytest.mark.services  # Airflow's own commands are too slow for `make test`

DECLARING, DATED_ASSET, LOCATOR, VERIFYING = blocks("airflow.md", "python")
README_LINE = blocks(README, "python")[0].splitlines()[1]

# The page's fragments, with the DAG around them that it leaves to the reader.
FRAGMENTS = f"""
import shutil

from airflow.sdk import DAG, Asset, BaseOperator, task

import runfacts
import runfacts_airflow

{DATED_ASSET}

class CopyOperator(BaseOperator):
    def __init__(self, source, target, **keywords):
        super().__init__(**keywords)
        self.source, self.target = source, target

    def execute(self, context):
        shutil.copy(self.source, self.target)

@task(outlets=[DAILY, Asset("orders", uri="orders.csv"), Asset("customers", uri="customers.csv")])
def load(ds):
    rates_path, report_path = "rates.csv", "report.csv"
{indent(DECLARING, "    ")}
    for path in (f"data/{{ds}}.csv", "orders.csv", "customers.csv", report_path):
        shutil.copy(rates_path, path)

with DAG("fragments") as dag:
{indent(VERIFYING, "    ")}
    load() >> [dag.get_task("verify"), dag.get_task("verify_each")]
    CopyOperator(task_id="copy", source="rates.csv", target="copy.csv")

{README_LINE}
"""


def test_the_first_run(here):
    follow("guides/start-with-airflow.md")


def test_the_fragments_run_in_one_dag(here):
    write("runfacts.toml", 'root = "."')
    write("dags/fragments.py", FRAGMENTS)
    write("dags/acme/lineage.py", LOCATOR)
    write("rates.csv", "1")
    (here / "data").mkdir()
    create_database(here)
    type_in(
        [Command("airflow dags test fragments 2024-03-01", None)],  # fails if a VerifyOperator does
        AIRFLOW_HOME=str(here),
        AIRFLOW__CORE__LOAD_EXAMPLES="False",
        AIRFLOW__RUNFACTS__LOCATORS="CopyOperator=acme.lineage:locate_copy",
    )
    read = {entry["id"] for one in stored_manifests(".runfacts") for entry in one["run"]["inputs"]}
    assert read == {"rates", "source"}
    for ref in ("daily_orders@2024-03-01", "report", "copy"):
        assert cli("verify", ref).verdict == (0, "verification-complete")
