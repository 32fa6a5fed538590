"""What is worked out of a dbt command and its project before it runs."""

import pytest

from runfacts.observing.children.words import named_by
from runfacts.observing.dbt.code import ProjectCode
from runfacts.observing.dbt.earlier import guess_from_text
from runfacts.observing.dbt.options import options_of, selection_of
from runfacts.observing.dbt.profiles import DbtTarget
from tests.observing.dbt.shop import make_shop
from tests.support import write


@pytest.fixture
def options(here):
    make_shop()

    def options(line):
        (dbt,) = (
            found for found in named_by(["sh", "-c", line], str(here), {}, bool).invocations if found.is_dbt
        )
        return options_of(dbt)

    return options


@pytest.mark.parametrize(
    ("line", "artifacts", "file", "schema"),
    [
        ("cd shop && uv run dbt run", "shop/target", "wh.duckdb", "dev"),
        (
            "cd shop; SHOP_FILE=a.duckdb DBT_TARGET=prod dbt run --target-path=out",
            "shop/out",
            "shop/a.duckdb",
            "prod",
        ),
        (
            "cd shop/models; python -m dbt.cli.main run -t prod --profiles-dir ..",
            "shop/target",
            "shop/wh.duckdb",
            "prod",
        ),
    ],
)
def test_a_command_says_where_dbt_works(here, options, line, artifacts, file, schema):
    target = DbtTarget(found := options(line), {})
    assert found.artifacts_folder == str(here / artifacts)
    assert (target.url, target.schema) == (f"duckdb:///{here / file}", schema)


@pytest.mark.parametrize("start", [b"", b"\xef\xbb\xbf"])
def test_a_profile_as_editors_save_it(options, start):
    text = (
        b"shop:\r\n  target: a\r\n  outputs:\r\n    a: {type: postgres, host: db, port: 5, dbname: shop}\r\n"
    )
    write("shop/profiles.yml", start + text)
    assert DbtTarget(options("cd shop; dbt run"), {}).url == "postgresql:///shop?host=db&port=5"


@pytest.mark.parametrize(
    "text", ["", "shop: [", "shop: {target: dev, outputs: {dev: {type: duckdb, path: '{{ x }}'}}}"]
)
def test_a_profile_that_cannot_be_read_names_no_database(options, text):
    write("shop/profiles.yml", text)
    assert DbtTarget(options("cd shop; dbt run"), {}).url.endswith("://")


@pytest.mark.parametrize(
    ("flags", "selection"),
    [("", []), ("-s a 'b c' --exclude d --select=e", ["a", "b", "c", "e"]), ("-s $(date)", None)],
)
def test_the_selection(options, flags, selection):
    assert selection_of(options(f"cd shop; dbt run {flags}")) == selection


def test_the_guess_goes_through_views_and_keeps_to_the_selection(options):
    tables = {"orders", "rates", "total", "book", "history"}
    total, everything = (
        guess_from_text(options(f"cd shop; dbt build {flags}"), tables) for flags in ("-s total", "")
    )
    assert (tables & set(total.read), set(total.changed_in_part)) == ({"orders", "rates"}, set())
    assert tables & set(everything.changed_in_part) == {"book", "history"}


def test_a_setting_for_one_model_is_no_code_of_another(options):
    node = {"resource_type": "seed", "name": "a", "fqn": ["shop", "a"], "package_name": "shop", "config": {}}

    def reached(seeds):
        given = options("cd shop && dbt seed")._replace(project={"seeds": seeds})
        return ProjectCode({"metadata": {"project_name": "shop"}}, given).of(node, [], []).reached

    assert reached({}) == reached({"shop": {"+tags": ["x"], "b": {"+quote_columns": True}}})
    assert reached({}) != reached({"shop": {"a": {"+quote_columns": True}}})
