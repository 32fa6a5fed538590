"""SQL operators and hooks."""

import pytest

from tests.airflow.world import World
from tests.observing.sql.helpers import seen
from tests.services.airflow_stack import AIRFLOW_2, CURRENT
from tests.services.postgres import postgres

RUN = {"file": "warehouse.py", "dag": "warehouse"}


@pytest.mark.parametrize(
    "bin_folder", [CURRENT, pytest.param(AIRFLOW_2, marks=pytest.mark.services)], ids=["3", "2"]
)
def test_a_hooks_tables_are_digested_or_named(tmp_path, bin_folder):
    world = World(tmp_path, bin_folder=bin_folder, files=["warehouse"])
    world.run_in_one_process(RUN)
    assert seen(world.run("warehouse.seed")) == ({}, {"orders": 2})
    assert seen(world.run("warehouse.sum")) == ({"orders": 2}, {"total": 1})
    assert world.cli("verify", "total", "--chain").code == 0
    assert seen(world.run("warehouse.upload")) == ({}, {"RAW.ORDERS": "no-root"})
    assert seen(world.run("warehouse.download")) == ({"RAW.ORDERS": "no-root"}, {})
    assert "MARKER" not in world.all_that_we_wrote()
    checkup = world.python(
        "-m", "runfacts.cli", "doctor", "airflow", world.dags / "warehouse.py", check=False
    )
    assert "[runfacts] roots = local=postgresql://HOST/DATABASE" in checkup.stdout


@pytest.mark.services
def test_a_root_with_a_connections_id_is_its_database_whatever_the_address(tmp_path):
    with postgres() as url:
        # libpq goes by hostaddr, so the name is never looked up.
        root = url.replace("127.0.0.1", "replica.invalid") + "?hostaddr=127.0.0.1"
        env = {
            "AIRFLOW_CONN_SHOP": url.replace("postgresql:", "postgres:"),
            "AIRFLOW__RUNFACTS__ROOTS": f"shop={root}",
        }
        env["AIRFLOW__SECRETS__BACKEND"] = ""  # the tests' own would answer for every connection
        world = World(tmp_path, files=["warehouse"], env=env)
        world.run_in_one_process(RUN)
    assert seen(world.run("warehouse.frame")) == ({}, {"framed": 3})
    assert seen(world.run("warehouse.copy")) == ({"framed": 3}, {"copied": 3})
