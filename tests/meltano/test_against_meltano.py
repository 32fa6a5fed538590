"""Our plans beside what real Meltano resolves, selects and hands to its plugins."""

import json
import random
from pathlib import Path

import jsonschema
import pytest

from runfacts.model.policy import flatten
from tests.meltano.generated import write_project
from tests.meltano.real import Meltano
from tests.meltano.support import copy_shop, fields_of, parameters_of, plan_of, plugins_of

pytestmark = pytest.mark.services

PROJECTS = 6  # Meltano takes about two seconds over each

SCALARS = """
project_id: scalars
plugins:
  utilities:
  - name: tool
    namespace: tool
    config:
      <<: {merged: 1}
      words: [no, On, y, ~, True, 'null']
      numbers: [017, 0o17, 0x1F, 1_000, 1e3, -.5, 12:30, 1.2.3]
      day: 2024-03-01
      utc: 2024-03-01T10:00:00Z
      offset: 2024-03-01T10:00:00+02:00
      fraction: 2024-03-01 10:00:00.25
environments: [{name: dev}, {name: prod}]
"""


@pytest.fixture(scope="module")
def meltano(tmp_path_factory):
    return Meltano(tmp_path_factory.mktemp("meltano-home"))


def ask(meltano, folders):
    return json.loads(meltano.run(Path(__file__).with_name("oracle.py"), *folders, program=meltano.python))


def test_random_projects_resolve_and_select_as_in_meltano(meltano, tmp_path):
    folders = [tmp_path / str(seed) for seed in range(PROJECTS)]
    for seed, folder in enumerate(folders):
        write_project(random.Random(seed), folder)
    compared = 0
    for folder, environments in ask(meltano, folders).items():
        for environment, plugins in environments.items():
            plan = plan_of(folder, environment or None)
            for name, real in plugins.items():
                where = (folder, environment, name)
                assert plugins_of(plan)[name]["config"] == real["config"], where
                # Meltano also lists a member of an object that it does not select, which no tap emits.
                reachable = {
                    stream: [field for field in fields if field.partition(".")[0] in fields]
                    for stream, fields in real["streams"].items()
                }
                assert fields_of(plan, name) == reachable, where
                compared += 1
    assert compared == PROJECTS * 3 * 4


def test_plain_scalars_mean_what_they_mean_to_meltano(meltano, tmp_path):
    (tmp_path / "meltano.yml").write_text(SCALARS)
    real = ask(meltano, [tmp_path])[str(tmp_path)][""]["tool"]["config"]
    assert plugins_of(plan_of(tmp_path))["tool"]["config"] == real


@pytest.mark.parametrize(
    ("schedule", "steps"),
    [
        ("nightly", {"tap": "tap-shop", "mapper": "hide-emails", "target": "target-warehouse"}),
        ("us-hourly", {"tap": "tap-shop--us", "target": "target-warehouse"}),
    ],
)
def test_a_scheduled_run_hands_each_plugin_the_plans_parameters(meltano, tmp_path, schedule, steps):
    shop = copy_shop(tmp_path / "shop")
    plan = plan_of(shop, "prod", schedule)
    # Each open reference is given its own name as its value, so that the two texts can be equal.
    shell = {"MIRROR_HOST": "${MIRROR_HOST}", "DB_PASSWORD": "PLANTED-shell"}
    meltano.run("--environment=prod", "schedule", "run", schedule, cwd=shop, **shell)
    for role, step in steps.items():
        received = flatten("", json.loads((shop / "seen" / f"{role}.json").read_text()))
        public = {name[1:]: value for name, value in received if "PLANTED-" not in str(value)}
        planned = {name: value for name, value in parameters_of(plan, step).items() if name[0] != "_"}
        assert planned == public


@pytest.mark.parametrize("tap", ["tap-shop", "tap-rates"])
def test_meltano_select_lists_the_plans_streams(meltano, tmp_path, tap):
    shop = copy_shop(tmp_path / "shop")
    plan = plan_of(shop, "dev")
    listed = {}
    for row in json.loads(meltano.run("select", tap, "--list", "--json", cwd=shop))["streams"]:
        listed.setdefault(row["stream"], []).append(row["property"])
    assert listed
    assert fields_of(plan, tap) == listed
    # Meltano has now rewritten its cached catalog with the rules applied.
    assert plan_of(shop, "dev")["streams"] == plan["streams"]


def test_the_meltano_key_validates_against_meltanos_schema(meltano, tmp_path):
    [schema] = meltano.program.parents[1].glob("lib/*/site-packages/meltano/schemas/meltano.schema.json")
    validator = jsonschema.Draft202012Validator(json.loads(schema.read_text()))
    shop = copy_shop(tmp_path / "shop")
    write_project(random.Random(1), tmp_path / "random")
    plans = [plan_of(shop), plan_of(shop, "prod", "nightly"), plan_of(shop, "dev", "us-hourly")]
    for plan in [*plans, plan_of(tmp_path / "random", "prod")]:
        validator.validate(plan["meltano"])
