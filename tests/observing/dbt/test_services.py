"""dbt on a real PostgreSQL, in Airflow: through Cosmos in both its ways, and through a Bash task."""

import json
import subprocess
from pathlib import Path
from urllib.parse import urlsplit

import psycopg
import pytest

from tests.observing.dbt.shop import PASSWORD, RAW, digested, make_shop, with_dbt
from tests.services.airflow_stack import airflow_environment, create_database
from tests.services.postgres import postgres
from tests.support import REPOSITORY, cli, everything_in, stored_manifests, write

pytestmark = pytest.mark.services
BIN = REPOSITORY / ".venv-dbt" / "bin"

DAG = """
from pathlib import Path
from airflow.providers.standard.operators.bash import BashOperator
from airflow.sdk import DAG
from cosmos import ProfileConfig
from cosmos.constants import InvocationMode
from cosmos.operators.local import DbtRunLocalOperator, DbtSeedLocalOperator

SHOP = Path(__file__).parents[1] / "shop"
profile = ProfileConfig("shop", "prod", profiles_yml_filepath=SHOP / "profiles.yml")
given = {"project_dir": SHOP, "profile_config": profile, "install_deps": False, "append_env": True}
with DAG("shop") as dag:
    seed = DbtSeedLocalOperator(task_id="seed", **given)
    apart = InvocationMode.SUBPROCESS
    view = DbtRunLocalOperator(task_id="view", select="staged", invocation_mode=apart, **given)
    total = DbtRunLocalOperator(task_id="total", select="total", vars={"floor": 3}, **given)
    ledger = BashOperator(task_id="ledger", bash_command=f"cd {SHOP} && dbt run -s ledger -t prod")
    seed >> view >> total >> ledger
"""


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """Two runs of the DAG, with a manual UPDATE of the source between them."""
    with pytest.MonkeyPatch.context() as patch, postgres("shop") as url:
        patch.chdir(folder := tmp_path_factory.mktemp("cosmos"))
        address = {"host": "127.0.0.1", "port": urlsplit(url).port, "dbname": "shop"}
        make_shop({"type": "postgres", "user": "postgres", "password": PASSWORD, **address})
        write("dags/shop.py", DAG)
        decoy = "postgresql://postgres@127.0.0.1:1/shop"  # the same name, on another server
        write("runfacts.toml", f'[roots]\nother = "{decoy}"\nwarehouse = "{url}?sslmode=disable"\n')
        own = {"AIRFLOW__RUNFACTS__ENABLED": "True", "AIRFLOW__COSMOS__ENABLE_TELEMETRY": "False"}
        own |= {"AIRFLOW__COSMOS__CACHE_DIR": folder / "cache", "SCARF_NO_ANALYTICS": "true", **with_dbt(BIN)}
        env = airflow_environment(folder / "home", folder / "dags", bin_folder=BIN, env=own)
        create_database(folder / "home", BIN)
        for day, sql in (("2024-03-01", RAW), ("2024-03-02", "update raw.orders set amount = 20")):
            with psycopg.connect(url, autocommit=True) as connection:
                connection.execute(sql)
            done = subprocess.run(
                [BIN / "airflow", "dags", "test", "shop", day], env=env, capture_output=True, check=False
            )
            assert done.returncode == 0, done.stdout[-4000:].decode()
        yield folder


@pytest.fixture
def runs(world, monkeypatch):
    monkeypatch.chdir(world)
    found = {}
    for manifest in stored_manifests(".runfacts"):
        found.setdefault(manifest["run"]["context"]["step"], []).append(manifest["run"])
    return found


@pytest.mark.parametrize(
    ("task", "inputs", "output"),
    [
        ("seed", {"shop/seeds/rates.csv"}, "prod.rates"),
        ("view", {"raw.orders"}, "prod.staged"),
        ("total", {"raw.orders", "prod.staged", "prod.rates"}, "prod.total"),
        ("ledger", {"prod.total", "raw.extra"}, "prod.book"),
    ],
)
def test_each_task_has_its_own_tables_and_nothing_else(runs, task, inputs, output):
    first, second = runs[task]
    for run, expected in ((first, inputs), (second, inputs | {output} if task == "ledger" else inputs)):
        assert (digested(run, "inputs"), len(run["inputs"]), run.get("gaps")) == (
            expected,
            len(expected),
            None,
        )
        assert (digested(run, "outputs"), {entry["root"] for entry in run["outputs"]}) == (
            {output},
            {"warehouse"},
        )


def test_code_lies_in_the_project_and_not_in_the_temporary_copy(runs):
    files = {entry["path"] for entry in runs["total"][0]["transformation"]["code"]}
    assert "shop/models/total.sql" in files
    assert all(Path(file).is_file() for file in files)
    assert {"name": "vars.floor", "value": 3} in runs["total"][0]["parameters"]


def test_the_chain_holds_and_leads_to_the_source(runs):
    assert cli("verify", "prod.total", "--chain").code == 0
    assert "raw.orders" in json.dumps(cli("why", "prod.total", "--json").json["causes"])
    assert PASSWORD.encode() not in everything_in(".runfacts")
