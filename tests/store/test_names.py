"""A REF may be a step, a path or a short name."""

import pytest

import runfacts
from runfacts.store import names
from tests.history.pipeline import step
from tests.support import cli

pytestmark = pytest.mark.usefixtures("here")


def named(ref):
    result = cli("show", ref, "--json")
    return result.json["id"] if result.out else result.err


def test_a_step_a_short_name_and_a_path_name_the_latest_run():
    first, second = (step("shop.load", None, {"warehouse/orders": "out/orders.csv"}) for _ in range(2))
    step("shop.load", None, {"warehouse/orders": "out/other.csv"}, outcome="failed")
    for name in ("shop.load", "load", "orders", "out/orders.csv", "./out/orders.csv"):
        assert (named(name), named(f"{name}~1")) == (second, first), name


def test_a_file_names_the_run_that_wrote_its_folder():
    writer = step("parts", writes={"out/parts/a": "1"})
    assert named("out/parts/a") == writer


def test_a_step_takes_a_partition():
    ids = [step("load", None, {"rows": f"out/{day}"}, partition=day) for day in "12"]
    assert [named(f"load@{day}") for day in "12"] == ids
    assert "names a partition that never ran" in named("rows@3")


def test_a_short_name_of_several_datasets_is_refused():
    for schema in ("raw", "marts"):
        step(schema, None, {f"{schema}/orders": f"out/{schema}"})
    assert "several datasets: marts/orders, raw/orders" in named("orders").replace(" and ", ", ")


def test_an_unknown_name_gets_near_matches():
    step("load", None, {"marts/customers": "out/customers"})
    assert "did you mean marts/customers?" in named("custmers")
    assert cli("verify", "custmers").json["findings"][0]["message"].endswith("marts/customers?")
    assert "runfacts log lists what ran" in named("zebra")


def test_log_takes_the_short_name_of_a_step_that_never_succeeded(here):
    with pytest.raises(ZeroDivisionError), runfacts.record("daily.load"):
        raise ZeroDivisionError
    assert [row["state"] for row in cli("log", "load", "--json").json["attempts"]] == ["failed"]


def test_log_searches_a_short_name_once(monkeypatch):
    searched, search = [], names._ending_like
    monkeypatch.setattr(names, "_ending_like", lambda *given: searched.append(given[0]) or search(*given))
    step("daily.load", None, {"rows": "out/rows"}, outcome="failed")
    assert (cli("log", "load").code, cli("log", "zebra").code, searched) == (0, 2, ["load", "zebra"])
