import json
from pathlib import Path

import pytest

from tests.meltano.support import copy_shop, edit
from tests.support import cli, write


@pytest.fixture
def shop(here):
    folder = copy_shop(here / "shop")
    compile_to("before.json")
    return folder


def compile_to(file, environment="prod"):
    options = ["--environment", environment, "--schedule", "nightly", "--output", file]
    assert cli("compile", "meltano", "shop", *options).code == 0


def compared():
    compile_to("after.json")
    return cli("compare", "before.json", "after.json")


def test_a_comment_changes_no_step(shop):
    edit(shop / "meltano.yml", "# Every", "# Each")
    result = compared()
    assert result.verdict == (0, "plan-sources-differ", "plans-agree")
    assert result.messages("plan-sources-differ") == ["Source files differ: meltano.yml."]


@pytest.mark.parametrize(
    ("file", "old", "new", "message"),
    [
        (
            "orchestrate/jobs.yml",
            "'42'",
            "'43'",
            "tap-shop: the parameter page_size is 42 in the baseline, but 43 in the candidate.",
        ),
        ("orchestrate/jobs.yml", ", 'notify:done'", "", "notify:done: the step is removed."),
        (
            "orchestrate/jobs.yml",
            "hide-emails ",
            "",
            "target-warehouse: the upstream step tap-shop is only in the candidate.",
        ),
        (
            "orchestrate/jobs.yml",
            "@daily",
            "@hourly",
            '(schedule): cron changed from ["0 0 * * *"] to ["0 * * * *"].',
        ),
        (
            "meltano.yml",
            "${DB_PASSWORD}",
            "${PG_PASSWORD}",
            "target-warehouse: the secret PG_PASSWORD is only in the candidate.",
        ),
        (
            "meltano.yml",
            ", '!orders.card_number'",
            "",
            "tap-shop: the stream orders: schema.properties.card_number is added.",
        ),
        (
            "meltano.yml",
            "orders.*,",
            "orders.*, audit,",
            "tap-shop: the stream audit is only in the candidate.",
        ),
        (
            "meltano.yml",
            "--channel data",
            "--channel all",
            'notify:done: command changed from "--channel data" to "--channel all".',
        ),
        (
            "meltano.yml",
            "@db.invalid",
            "@other.invalid",
            "(meltano): plugins.loaders.target-warehouse.config.url changed",
        ),
    ],
)
def test_compare_says_what_a_deploy_changes(shop, file, old, new, message):
    edit(shop / file, old, new)
    result = compared()
    assert result.code == 1
    assert any(found.startswith(message) for found in result.messages("plans-differ"))


def test_what_differs_outside_the_steps_is_counted_as_checked(shop):
    steps = compared().json["summary"]["checked"]
    edit(shop / "orchestrate/jobs.yml", "@daily", "@hourly")
    summary = compared().json["summary"]
    assert summary["checked"] == steps + summary["differing"] > steps


def test_a_variable_that_every_plugin_has_is_named_once(shop):
    edit(shop / "orchestrate/jobs.yml", "'42'", "'43'")
    assert [
        message for message in compared().messages("plans-differ") if "TAP_SHOP_PAGE_SIZE" in message
    ] == ['(meltano): schedules.nightly.env.TAP_SHOP_PAGE_SIZE changed from "42" to "43".']


def test_a_withheld_value_that_may_have_changed_is_not_a_pass(shop):
    edit(shop / "meltano.yml", "${MIRROR_HOST}/api", "https://host/?page=1")
    compile_to("before.json")
    assert compared().verdict == (0, "plans-agree")
    edit(shop / "meltano.yml", "page=1", "page=2")
    assert compared().verdict == (2, "evidence-unresolved", "plan-sources-differ")


@pytest.mark.parametrize(
    ("harm", "rule"),
    [
        (lambda text: text.replace("eu-west-1", "eu-west-2"), "plan-invalid"),
        (lambda text: text[:200], "plan-unreadable"),
        (lambda text: text.replace("plan/v1", "plan/v2"), "plan-too-new"),
        (lambda text: json.dumps({"schema": "runfacts.manifest/v1"}), "plan-invalid"),
    ],
)
def test_a_file_that_is_no_intact_plan_is_incomplete(shop, harm, rule):
    write("after.json", harm(Path("before.json").read_text()))
    assert cli("compare", "before.json", "after.json").verdict == (2, rule)
