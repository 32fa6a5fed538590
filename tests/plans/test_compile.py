"""Which plans there are, what they are called, and when they are compiled. Meltano is the quickest to try."""

import json
import os
import random
import shutil
from pathlib import Path

import jsonschema
import pytest

from runfacts.plans import project as projects
from runfacts.plans.compiling import is_plan_file, plan_file_name
from tests.meltano.support import copy_shop, edit
from tests.support import cli, cli_process, everything_in, write

CONTEXTS = ["..", "..rates", "..shop", ".nightly.shop", ".us-hourly."]


@pytest.fixture
def shop(here):
    return copy_shop(here / "shop")


def states(*options, code=0):
    """Compile, and map each plan's context to what happened to it."""
    result = cli("compile", "meltano", "shop", "--json", *options)
    assert result.code == code, result.err
    names = {file["path"]: file["state"] for file in result.json["files"]}
    return {
        path.removeprefix("plans/runfacts-plan.").removesuffix(".json"): one for path, one in names.items()
    }


def test_there_is_one_valid_plan_for_each_context_that_can_run(shop):
    assert set(states()) == {environment + rest for environment in ("", "dev", "prod") for rest in CONTEXTS}
    validator = jsonschema.Draft202012Validator(cli("schema", "plan").json)
    for file in Path("plans").iterdir():
        plan = json.loads(file.read_text())
        validator.validate(plan)
        assert file.name == plan_file_name(
            *(plan["context"][key] for key in ("environment", "schedule", "job"))
        )
    assert not validator.is_valid({**plan, "steps": [{"id": "no transformation"}]})


@pytest.mark.parametrize(
    ("options", "contexts"),
    [
        (["--environment", "dev", "--job", "shop"], {"dev..shop", "dev.nightly.shop"}),
        (["--schedule", "nightly"], {".nightly.shop", "dev.nightly.shop", "prod.nightly.shop"}),
        (["--environment", "", "--job", ""], {"..", ".us-hourly."}),
    ],
)
def test_options_narrow_the_set_and_change_no_plan(shop, options, contexts):
    assert states(*options) == dict.fromkeys(contexts, "written")
    assert states(*options) == dict.fromkeys(contexts, "kept")
    assert {context for context, state in states().items() if state != "written"} == contexts


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--environment", "qa"], "there is no environment 'qa', only: dev, prod"),
        (["--job", "Shop"], "there is no job 'Shop', only: rates, shop"),
        (["--schedule", "weekly"], "there is no schedule 'weekly', only: nightly, us-hourly"),
        (["--schedule", "nightly", "--job", "rates"], "the schedule nightly runs the job shop"),
        (["--job", "shop", "--job", "rates"], "--job is given twice"),
        (["--output", "a", "--output-dir", "b"], "not allowed with"),
        (["--output", "shop"], "shop cannot be written: Is a directory"),
    ],
)
def test_options_that_name_no_plan_are_refused(shop, options, message):
    result = cli("compile", "meltano", shop, *options)
    assert result.code == 2
    assert message in result.err


@pytest.mark.parametrize(
    ("options", "context"),
    [
        ([], [None, None, None]),
        (["--job", "shop"], [None, None, "shop"]),
        (["--environment", "prod", "--schedule", "nightly"], ["prod", "nightly", "shop"]),
    ],
)
def test_output_takes_one_plan(shop, options, context):
    states("--output", "one.json", "--job", "rates")
    assert states("--output", "one.json", *options) == {"one": "written"}
    assert states("--output", "one.json", *options) == {"one": "kept"}
    written = json.loads(Path("one.json").read_text())["context"]
    assert [written["environment"], written["schedule"], written["job"]] == context


def test_file_names_cannot_collide():
    assert plan_file_name(None, "Daily.v2", "a/é") == "runfacts-plan..%44aily%2Ev2.a%2F%C3%A9.json"
    rng = random.Random(7)
    words = ["".join(rng.choices("aA.%2eE/", k=rng.randrange(4))) or None for _ in range(60)]
    contexts = {tuple(rng.choices(words, k=3)) for _ in range(5000)}
    names = {plan_file_name(*context).lower() for context in contexts}
    assert len(names) == len(contexts)
    assert all(map(is_plan_file, names))


def test_the_bytes_depend_on_neither_folder_nor_shell(shop, here):
    states()
    moved = shutil.copytree(shop, here / "else where/other")
    variables = {"TZ": "Asia/Tokyo", "LC_ALL": "C", "PYTHONHASHSEED": "5", "MELTANO_ENVIRONMENT": "prod"}
    assert cli_process("compile", "meltano", ".", cwd=moved, env=variables).code == 0
    assert sorted(everything_in(moved / "plans").split(b"\n")) == sorted(everything_in("plans").split(b"\n"))


CHANGES = {
    "an included file": lambda shop: edit(shop / "orchestrate/jobs.yml", "@daily", "@weekly"),
    "a new include": lambda shop: write(shop / "orchestrate/new.yml", "env: {A: b}"),
    "a lock file": lambda shop: edit(shop / "plugins/extractors/tap-shop--acme.lock", "100", "101"),
    "a catalog that is gone": lambda shop: shutil.rmtree(shop / ".meltano/run/tap-shop"),
    "a catalog that appears": lambda shop: shutil.copytree(
        shop / ".meltano/run/tap-shop", shop / ".meltano/run/tap-shop--us"
    ),
    "new settings": lambda shop: write(shop.parent / "runfacts.toml", ""),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_source_is_compiled_again(shop, change):
    shutil.rmtree(shop / ".meltano/run/tap-shop--us")
    states()
    write(shop / ".env", "A=b")
    write(shop / "notes.yml", "not: included")
    assert set(states().values()) == {"kept"}
    CHANGES[change](shop)
    before = everything_in("plans")
    assert set(states("--check", code=1).values()) == {"outdated"}
    assert everything_in("plans") == before
    assert set(states().values()) == {"written"}
    assert set(states("--check").values()) == set(states("--force").values()) == {"unchanged"}


def test_another_version_of_runfacts_compiles_again(shop, monkeypatch):
    states()
    monkeypatch.setattr(projects, "__version__", "99")
    assert set(states().values()) == {"written"}


@pytest.mark.parametrize("context", ["..", "dev..rates", "prod.nightly.shop", "prod.us-hourly."])
@pytest.mark.parametrize("harm", ["missing", "outdated"])
def test_a_plan_that_was_deleted_or_edited_comes_back(shop, context, harm):
    states()
    file = Path(f"plans/runfacts-plan.{context}.json")
    original = file.read_bytes()
    file.unlink() if harm == "missing" else edit(file, "eu-west-1", "eu-west-2")
    assert states("--check", code=1)[context] == harm
    assert [name for name, state in states().items() if state != "unchanged"] == [context]
    assert file.read_bytes() == original


def test_only_this_projects_obsolete_plans_are_removed(shop):
    states()
    write("plans/README.json", "{}")
    edit(shop / "orchestrate/jobs.yml", "name: rates", "name: currencies")
    assert "dev..rates" not in states("--environment", "prod")
    assert states("--check", code=1)["dev..rates"] == "obsolete"
    assert states()["dev..rates"] == "removed"
    assert not [name for name in os.listdir("plans") if "rates" in name]
    assert os.path.exists("plans/README.json")


def other_project(**keys):
    extractors = [{"name": "tap-other", "namespace": "other"}]
    return write("other/meltano.yml", json.dumps({"plugins": {"extractors": extractors}, **keys})).parent


@pytest.mark.parametrize("keys", [{}, {"project_id": "other"}])
def test_another_projects_plans_are_neither_replaced_nor_removed(shop, keys):
    states()
    before = everything_in("plans")
    result = cli("compile", "meltano", other_project(**keys))
    assert result.code == 2
    assert "plans holds the plans of another project" in result.err
    assert everything_in("plans") == before
    assert cli("compile", "meltano", "other", "--force").code == 0
    assert os.listdir("plans") == ["runfacts-plan....json"]


@pytest.mark.parametrize(("keys", "folder"), [({}, "other/plans"), ({"project_id": "other"}, "plans")])
def test_a_project_whose_every_step_is_renamed_is_still_itself(here, keys, folder):
    assert cli("compile", "meltano", other_project(**keys), "--output-dir", folder).code == 0
    edit(here / "other/meltano.yml", "tap-other", "tap-renamed")
    assert cli("compile", "meltano", "other", "--output-dir", folder).code == 0
    assert b"tap-renamed" in everything_in(folder)


@pytest.mark.parametrize("options", [[], ["--force"]])
def test_output_replaces_nothing_but_a_plan(shop, options):
    before = (shop / "meltano.yml").read_bytes()
    os.mkfifo("pipe")
    for name, cause in (("shop/meltano.yml", "is not a plan"), ("pipe", "is not a regular file")):
        result = cli("compile", "meltano", "shop", "--output", name, *options)
        assert result.code == 2
        assert f"{name} is left as it is: it {cause}" in result.err
    assert (shop / "meltano.yml").read_bytes() == before
    assert Path("pipe").is_fifo()


def test_output_replaces_an_empty_file_or_a_damaged_plan_and_keeps_a_link(shop):
    file = write("real.json", "")
    os.symlink("real.json", "one.json")
    assert states("--output", "one.json") == {"one": "written"}
    original = file.read_text()
    file.write_text("<<<<<<< HEAD\n" + original)
    assert states("--output", "one.json") == {"one": "written"}
    assert (file.read_text(), os.path.islink("one.json")) == (original, True)
