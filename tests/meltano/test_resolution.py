import json
import random

import jsonschema
import pytest
import yaml

from tests.meltano.support import edit, fields_of, parameters_of, plan_of, plugins_of, step_of
from tests.support import cli, write


@pytest.mark.parametrize(
    ("environment", "schedule", "tap", "page_size"),
    [
        (None, None, "tap-shop", 100),  # the lock file's default
        (None, None, "tap-shop--us", 7),  # the plugin's config
        ("prod", None, "tap-shop", 5000),  # the environment's
        ("prod", None, "tap-shop--us", 7),  # its own config beats what it inherits
        ("prod", "nightly", "tap-shop", 42),  # the schedule's variable, as an integer
    ],
)
def test_each_layer_overrides_the_one_below(shop, environment, schedule, tap, page_size):
    plan = plan_of(shop, environment, schedule)
    assert plugins_of(plan)[tap]["config"]["page_size"] == parameters_of(plan, tap)["page_size"] == page_size


def test_references_are_replaced_only_where_the_project_defines_them(shop):
    assert (
        parameters_of(plan_of(shop, "prod"), "tap-shop--us")["shop_url"]
        == "https://us-east-2.shop.invalid/prod"
    )
    plan = plan_of(shop)
    config = plugins_of(plan)["tap-shop"]["config"]
    assert config["shop_url"] == "https://eu-west-1.shop.invalid/${STAGE}"
    assert (config["price"], config["country"]) == ("$FREE", "no")
    assert step_of(plan, "tap-shop")["unseen"] == ["MIRROR_HOST", "STAGE"]


def test_an_heir_needs_nothing_from_its_parent_or_the_lock_file(shop):
    heir = plugins_of(plan_of(shop))["tap-shop--us"]
    assert "inherit_from" not in heir
    assert (heir["variant"], heir["capabilities"]) == ("acme", ["catalog", "discover", "state"])
    assert {"name": "page_size", "kind": "integer"} in heir["settings"]


def test_a_jobs_steps_are_its_blocks_in_order(shop):
    plan = plan_of(shop, "dev", "nightly")
    assert {step["id"]: step.get("upstream") for step in plan["steps"]} == {
        "tap-shop": None,
        "hide-emails": ["tap-shop"],
        "target-warehouse": ["hide-emails"],
        "notify:done": ["target-warehouse"],
    }
    assert plan["schedule"] == {"name": "nightly", "cron": ["0 0 * * *"]}
    assert parameters_of(plan, "hide-emails") == {"hidden.0": "email"}


def test_a_loader_used_twice_sees_each_extractor(shop):
    edit(shop / "orchestrate/jobs.yml", "[tap-rates target", "[tap-shop target-warehouse, tap-rates target")
    plan = plan_of(shop, job="rates")
    assert parameters_of(plan, "target-warehouse")["target_schema"] == "tap_shop"
    assert parameters_of(plan, "target-warehouse#2")["target_schema"] == "tap_rates"


def test_streams_are_the_jobs_own_after_the_rules(shop):
    plan = plan_of(shop, job="shop")
    assert {stream["step"] for stream in plan["streams"]} == {"tap-shop"}
    assert fields_of(plan, "tap-shop") == {
        "customers": ["address", "address.city", "id"],
        "orders": ["id", "total", "updated_at"],
    }
    orders = plan["streams"][1]
    assert (orders["key_properties"], orders["replication_key"]) == (["id"], "updated_at")
    assert orders["schema"]["properties"]["total"] == {"type": "number"}
    jsonschema.Draft7Validator.check_schema(orders["schema"])
    assert list(fields_of(plan_of(shop, schedule="us-hourly"), "tap-shop--us")) == ["orders"]


def test_a_declared_catalog_stands_as_it_is(shop):
    edit(shop / "meltano.yml", "catalogs/rates", "$MELTANO_PROJECT_ROOT/catalogs/rates")
    assert fields_of(plan_of(shop, job="rates"), "tap-rates") == {"rates": ["day", "rate"]}


def test_a_plan_says_when_it_does_not_know_the_streams(shop):
    (shop / ".meltano/run/tap-shop/tap.properties.json").unlink()
    edit(shop / "meltano.yml", "catalogs/rates.json", "${CATALOG}")
    for job, code, tap in (
        ("shop", "catalog-missing", "tap-shop"),
        ("rates", "streams-unknown", "tap-rates"),
    ):
        plan = plan_of(shop, job=job)
        assert plan["streams"] == []
        assert {"code": code, "subject": tap} in plan["gaps"]


def test_numbers_that_json_cannot_carry_stay_exact(shop):
    edit(shop / "meltano.yml", "{base: EUR}", "{big: 9007199254740993, far: .inf}")
    assert cli("compile", "meltano", shop, "--output", "plan.json").code == 0
    config = plugins_of(json.loads((shop.parent / "plan.json").read_text()))["tap-rates"]["config"]
    assert config == {"big": {"number": "9007199254740993"}, "far": {"number": "inf"}}


def test_a_file_saved_on_windows_gives_the_same_project(shop):
    clean = plan_of(shop, "prod")
    for name in ("meltano.yml", "orchestrate/jobs.yml", "plugins/extractors/tap-shop--acme.lock"):
        write(shop / name, b"\xef\xbb\xbf" + (shop / name).read_bytes().replace(b"\n", b"\r\n"))
    assert {**plan_of(shop, "prod"), "sources": 0, "integrity": 0} == {**clean, "sources": 0, "integrity": 0}


LAUGHS = "a0: &a0 [x, x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40))


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ("env:\n  PASSWORD: [PLANTED-yaml\n", "not valid YAML at line 3, column 1"),
        ("env:\n  PASSWORD: *PLANTED-alias\n", "not valid YAML at line 2, column 13"),
        ("env:\n  PASSWORD: !PLANTED-tag x\n", "quote a value that starts with !"),
        ("env: {A: 1, A: 2}", "a key is given twice"),
        ("day: 2024-13-45", "an impossible date or number"),
        ("a: " + "[" * 500, "nested more than 64 deep"),
        ("a: &a [*a]", "more than 1,000,000 values"),
        (LAUGHS, "more than 1,000,000 values"),
        (b"a: caf\xe9", "it is not UTF-8 text"),
        ("- PLANTED-list", "Expected `object`, got `array`"),
        ("plugins: {extractors: [{config: {}}]}", "missing required field `name`"),
        ("plugins: {taps: []}", "taps is not a type of plugin"),
        (
            "plugins: {loaders: [{name: a, inherit_from: b}, {name: b, inherit_from: a}]}",
            "cycle: a -> b -> a",
        ),
        (
            "plugins: {loaders: [{name: a, variant: v}]}",
            "nor by plugins/loaders/a--v.lock; run `meltano lock`",
        ),
        ("plugins: {loaders: [{name: a, inherit_from: b}]}", "a inherits from b, which is defined neither"),
        ("jobs: [{name: rates, tasks: []}]", "rates is already declared in orchestrate/jobs.yml"),
        ("jobs: [{name: j, tasks: [tap-gone]}]", "the job j runs no known plugin or command: tap-gone"),
        ("schedules: [{name: s, job: gone}]", "the schedule s runs no known job: gone"),
        (
            "plugins: {extractors: [{name: t, inherit_from: tap-shop, config: {page_size: PLANTED-cast}}]}",
            "the setting page_size of t is not a valid integer",
        ),
    ],
    ids=lambda value: ascii(value)[:30],
)
def test_a_bad_file_gets_one_line_with_its_name(shop, text, complaint):
    write(shop / "orchestrate/more.yml", text)
    result = cli("compile", "meltano", shop)
    assert (result.code, result.out, result.err.count("\n")) == (2, "", 1)
    assert result.err.startswith("runfacts: orchestrate/more.yml: ")
    assert complaint in result.err
    assert "PLANTED" not in result.err
    assert not (shop.parent / "plans").exists()


@pytest.mark.parametrize("pattern", ["../outside.yml", "{}/outside.yml", "link.yml"])
def test_an_include_outside_the_project_is_refused(shop, pattern):
    (shop / "link.yml").symlink_to(write(shop.parent / "outside.yml", "jobs: []"))
    edit(shop / "meltano.yml", "./orchestrate/*.yml", pattern.format(shop.parent))
    result = cli("compile", "meltano", shop)
    assert result.code == 2
    assert "is outside the project" in result.err
    assert pattern.format(shop.parent) in result.err


def places(value):
    for key, item in value.items() if isinstance(value, dict) else enumerate(value):
        yield value, key
        if isinstance(item, dict | list):
            yield from places(item)


ODD_VALUES = [
    None,
    "",
    0,
    1.5,
    2**70,
    True,
    "\0",
    "$A",
    "a.b",
    "..",
    [],
    [None],
    [[1]],
    {},
    {"": 1},
    {"a": {1: None}},
]


@pytest.mark.parametrize(
    "file", ["meltano.yml", "orchestrate/jobs.yml", "plugins/extractors/tap-shop--acme.lock"]
)
def test_any_odd_value_gives_a_valid_plan_or_one_line(shop, file):
    text, rng = (shop / file).read_text(), random.Random(file)
    for _ in range(60):
        document = yaml.safe_load(text)
        owner, key = rng.choice(list(places(document)))
        owner[key] = rng.choice(ODD_VALUES)
        write(
            shop / file,
            json.dumps(document) if file.endswith("lock") else yaml.dump(document, sort_keys=False),
        )
        result = cli("compile", "meltano", shop, "--environment", "prod", "--output", "plan.json", "--force")
        if result.code == 0:
            assert cli("compare", "plan.json", "plan.json").code == 0, (key, owner[key])
        else:
            assert (result.code, result.err.count("\n")) == (2, 1)
