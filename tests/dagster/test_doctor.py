"""`runfacts doctor dagster`"""

from pathlib import Path

import pytest

from tests.dagster.helpers import metadata
from tests.support import cli, cli_process, write

DEFINITIONS = """
    import pathlib
    import dagster as dg
    import runfacts
    from runfacts_dagster import with_manifests

    def touch(name):
        pathlib.Path(name).write_text("ran")
        return name

    class Custom(dg.ConfigurableIOManager):
        def setup_for_execution(self, context):
            touch("started")

        def handle_output(self, context, obj):
            pass

        def load_input(self, context):
            return 1

    class Login(dg.Config):
        address: str = "https://me:pw@host/"

    @dg.asset
    def fine():
        return 1

    @dg.asset(deps=[fine], metadata={"runfacts/path": "declared.csv"})
    def declared() -> None:
        touch("declared.csv")

    @dg.asset
    def in_result():
        return dg.MaterializeResult(metadata={"path": touch("result.csv")})

    @dg.asset(deps=[in_result])
    def in_body() -> None:
        runfacts.current().output("in_body", touch("body.csv"))

    @dg.asset
    def silent():
        touch("silent.csv")

    @dg.asset
    def bare_result():
        return dg.MaterializeResult(metadata={"rows": 1})

    @dg.asset(deps=["external"])
    def consumer():
        return 1

    @dg.asset(metadata={"dagster/uri": "gs://bucket/key"})
    def remote() -> None:
        pass

    @dg.asset(io_manager_key="custom")
    def custom():
        return 1

    @dg.asset
    def below_custom(custom):
        return 1

    @dg.asset
    def logs_in(config: Login):
        return 1

    plain = dg.Definitions(
        assets=[one for one in list(globals().values()) if isinstance(one, dg.AssetsDefinition)],
        resources={"custom": Custom()},
    )
    defs = with_manifests(plain, store="store")
"""


@pytest.fixture
def module(pipeline):
    return pipeline.load(DEFINITIONS, "located.py")


def test_doctor_names_the_very_assets_that_a_run_records_incompletely(pipeline, module):
    checkup = cli("doctor", "dagster", "located.py:defs", "--json")
    assert not any(Path(name).exists() for name in ("started", "silent.csv", "store"))
    assert (checkup.code, checkup.json["steps"]) == (1, 11)
    assert {(one["step"], one["subject"], one["reason"]) for one in checkup.json["advice"]} == {
        ("consumer", "input external", "no-location"),
        ("remote", "output remote", "no-root"),
        ("logs_in", "parameter address", "may-hold-credential"),
    }

    result = pipeline.run(module.defs)
    names = [event.asset_key.path[0] for event in result.get_asset_materialization_events()]
    incomplete = {name for name in names if not metadata(result, name)["runfacts/complete"]}
    wrote_nothing = {"bare_result", "custom", "below_custom"}  # which only a run can tell
    assert incomplete - wrote_nothing == {one["step"] for one in checkup.json["advice"]}


def test_each_finding_comes_with_a_line_to_add(module):
    shown = cli("doctor", "dagster", "located:defs").out
    assert 'fix: metadata={"runfacts/path": "PATH"}  # on the asset external' in shown
    assert "locators={Custom: " not in shown and 'Set observe = "children"' in shown
    assert 'roots={"NAME": "gs://bucket"}' in shown
    with_database = cli("doctor", "dagster", "located:defs", "--root", "wh=duckdb:///wh.duckdb").out
    assert 'metadata={"runfacts/root": "wh", "runfacts/path": "external"}' in with_database
    assert "gs://" not in cli("doctor", "dagster", "located:defs", "--root", "lake=gs://bucket").out


def test_without_observing_declarations_are_asked_for_and_each_fix_is_given_once(module):
    write("runfacts.toml", "observe = false")
    shown = cli("doctor", "dagster", "located:defs").out
    assert "silent: output silent" in shown and "below_custom: input custom" in shown
    assert shown.count("locators={Custom: ") == 1


def test_unwrapped_definitions_are_told_the_one_line(module):
    assert (
        "fix: defs = runfacts_dagster.with_manifests(defs)"
        in cli("doctor", "dagster", "located.py:plain").out
    )


def test_a_complete_project_exits_0(pipeline):
    source = "import dagster as dg, runfacts_dagster\none = dg.asset(name='one')(lambda: 1)\n"
    write("project/clean.py", source + "defs = runfacts_dagster.with_manifests(dg.Definitions([one]))\n")
    done = cli_process("doctor", "dagster", "project/clean.py")
    assert (done.code, done.out.splitlines()[-1]) == (0, "0 of 1 step would be recorded incompletely.")


@pytest.mark.parametrize(
    ("target", "source", "expected"),
    [
        ("bad.py", "raise ValueError('hun' + 'ter2')", "ValueError at"),
        ("bad.py", "def (", "SyntaxError at"),
        ("bad.py", "import absent_module", "there is no module absent_module"),
        ("bad.py", "", "has no Definitions"),
        ("bad.py:defs", "", "there is no attribute defs"),
        ("bad.py:defs", "defs = 1", "is not a Definitions"),
        ("absent/file.py", "", "there is no file /"),
        ("absent.py", "", "absent.py"),
        (".", "", "is neither a Python file nor the name of a module"),
    ],
)
def test_a_target_that_cannot_be_loaded_gets_one_clear_line(pipeline, target, source, expected):
    write("bad.py", source)
    done = cli("doctor", "dagster", target)
    assert done.code == 2
    assert expected in done.out + done.err and "hunter2" not in done.out + done.err
    assert "0 steps" not in done.out
