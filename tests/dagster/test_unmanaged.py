"""Assets that never touch an IO manager, or that hand it only None or a path."""

import json
import sys
import time
from pathlib import Path

import dagster as dg
import pytest

import runfacts
from tests.dagster.helpers import gaps, inputs, metadata, outputs, unseen, verify_as_shown
from tests.support import cli, write


def on_spec():
    @dg.asset(name="report", metadata={"runfacts/path": "out/report.csv"})
    def body() -> None:
        write("out/report.csv", "a\n")

    return body


def unannotated_none():
    @dg.asset(name="report", metadata={"dagster/uri": Path("out/report.csv").absolute().as_uri()})
    def body():
        write("out/report.csv", "a\n")

    return body


def in_result(key):
    @dg.asset(name="report")
    def body():
        return dg.MaterializeResult(metadata={key: dg.MetadataValue.path(write("out/report.csv", "a\n"))})

    return body


def added_metadata():
    @dg.asset(name="report")
    def body(context: dg.AssetExecutionContext) -> None:
        context.add_asset_metadata({"path": str(write("out/report.csv", "a\n"))})

    return body


def in_body(name):
    @dg.asset(name="report")
    def body():
        runfacts.current().output(name, "out/report.csv")
        write("out/report.csv", "a\n")

    return body


def returned(kind):
    @dg.asset(name="report")
    def body():
        return kind(write("out/report.csv", "a\n"))

    return body


def never_yielded():
    @dg.multi_asset(specs=[dg.AssetSpec("report", metadata={"runfacts/path": "out/report.csv"})])
    def body():
        write("out/report.csv", "a\n")
        yield dg.AssetObservation("elsewhere")

    return body


@dg.asset(deps=["report"])
def reader():
    return Path("out/report.csv").read_text()


@pytest.mark.parametrize(
    "make",
    [
        on_spec,
        unannotated_none,
        added_metadata,
        never_yielded,
        *(
            pytest.param(lambda key=key: in_result(key), id=key)
            for key in ("path", "dagster/uri", "runfacts/path")
        ),
        *(pytest.param(lambda name=name: in_body(name), id=f"body-{name}") for name in ("report", "sheet")),
        *(pytest.param(lambda kind=kind: returned(kind), id=kind.__name__) for kind in (str, Path)),
    ],
)
def test_each_way_to_say_where_an_asset_lies(pipeline, make):
    result = pipeline.run(pipeline.define([make(), reader], root=pipeline.folder))

    run = pipeline.latest("report")
    assert (outputs(run)["report"]["path"], outputs(run)["report"]["bytes"], gaps(run)) == (
        "out/report.csv",
        2,
        [],
    )
    read = inputs(pipeline.latest("reader"))["report"]
    assert (read["path"], read["producers"]) == ("out/report.csv", [pipeline.id_of("report")])
    assert verify_as_shown(result, "reader", "--chain").code == 0
    write("out/report.csv", "b\n")
    assert verify_as_shown(result, "report").verdict == (1, "output-digest-mismatch")


def test_a_pickled_none_attests_to_nothing(pipeline):
    @dg.asset(code_version="7")
    def table():
        pass

    @dg.asset(deps=[table])
    def loaded():
        return dg.MaterializeResult(data_version=dg.DataVersion("snapshot-41"))

    @dg.asset(deps=[loaded])
    def after() -> None:
        pass

    @dg.asset
    def handed(table):
        return 1

    result = pipeline.run(pipeline.define([table, loaded, after, handed]))

    assert (pipeline.folder / "io/table").exists()
    assert outputs(pipeline.latest("table"))["table"] == {"id": "table", "unresolved": "no-location"}
    assert inputs(pipeline.latest("handed"))["table"] == {"id": "table", "unresolved": "no-location"}
    assert (
        pipeline.latest("loaded")["parents"]
        == pipeline.latest("handed")["parents"]
        == [pipeline.id_of("table")]
    )
    assert outputs(pipeline.latest("loaded"))["loaded"]["version"] == "snapshot-41"
    assert inputs(pipeline.latest("after"))["loaded"]["version"] == "snapshot-41"
    assert verify_as_shown(result, "table").code == 2


def test_a_step_that_is_handed_a_path_has_that_file_as_its_input(pipeline):
    @dg.asset
    def counted(report):
        return len(Path(report).read_text())

    defs = pipeline.define([returned(str), counted], gate=True, root=pipeline.folder)
    pipeline.run(defs)
    entry = inputs(pipeline.latest("counted"))["report"]
    assert (entry["path"], entry["producers"]) == ("out/report.csv", [pipeline.id_of("report")])
    assert gaps(pipeline.latest("counted")) == []
    write("out/report.csv", "edited\n")
    pipeline.run(defs, "counted", succeeds=False)


def test_a_file_that_an_asset_only_picks_is_the_source_of_its_readers(pipeline):
    write("in/a.csv", "1")
    write("in/b.csv", "333")
    time.sleep(0.05)  # past the file clock's tick

    class Choice(dg.Config):
        name: str = "a.csv"

    @dg.asset
    def picked(config: Choice) -> str:
        return f"in/{config.name}"

    @dg.asset
    def counted(picked):
        return len(Path(picked).read_text())

    def causes(**config):
        pipeline.run(defs, run_config={"ops": {"picked": {"config": config}}})
        answer = json.loads(cli("why", "counted", "--store", pipeline.store, "--json").out)
        return {cause["kind"]: cause.get("files") or cause["name"] for cause in answer["causes"]}

    defs = pipeline.define([picked, counted], root=pipeline.folder)
    result = pipeline.run(defs)
    assert (gaps(pipeline.latest("picked")), verify_as_shown(result, "counted").code) == ([], 0)
    write("in/a.csv", "22")
    time.sleep(0.05)
    assert causes() == {"source": ["in/a.csv"]}
    assert causes(name="b.csv") == {"source": ["in/b.csv"], "parameter": "name"}


def test_an_asset_that_once_stored_a_value_and_now_a_path_does_not_trip_the_gate(pipeline):
    @dg.asset
    def report():
        return [1]

    @dg.asset
    def counted(report):
        return len(report)

    pipeline.run(pipeline.define([report, counted], gate=True))
    pipeline.run(pipeline.define([returned(str), counted], gate=True))
    assert inputs(pipeline.latest("counted"))["report"]["producers"] == [pipeline.id_of("report")]


def test_a_pickled_list_of_paths_is_a_gap(pipeline):
    @dg.asset
    def parts():
        return [str(write("a.csv", "1"))]

    pipeline.run(pipeline.define([parts]))
    assert gaps(pipeline.latest("parts")) == ["paths-not-followed"]


def test_a_file_and_a_stored_value_are_both_outputs(pipeline):
    @dg.asset(metadata={"runfacts/path": "copy.csv"})
    def both():
        write("copy.csv", "1")
        return [1]

    @dg.asset
    def child(both):
        return both

    result = pipeline.run(pipeline.define([both, child], root=pipeline.folder))
    assert {name: one["path"] for name, one in outputs(pipeline.latest("both")).items()} == {
        "both": "copy.csv",
        "both#stored": "io/both",
    }
    assert inputs(pipeline.latest("child"))["both"]["producers"] == [pipeline.id_of("both")]
    write("io/both", "x")
    assert verify_as_shown(result, "both").code == 1


def test_a_declared_file_that_the_body_does_not_write_is_a_gap(pipeline):
    write("old.csv", "1")

    @dg.asset(metadata={"runfacts/path": "old.csv"})
    def idle() -> None:
        pass

    pipeline.run(pipeline.define([idle]))
    assert gaps(pipeline.latest("idle")) == ["output-not-written"]


def test_an_external_assets_file_is_hashed_before_the_body(pipeline):
    write("in/rates.csv", "1")
    rates = dg.AssetSpec("rates", metadata={"runfacts/path": "in/*.csv"})

    @dg.asset(deps=[rates])
    def meddler():
        write("in/rates.csv", "22")
        return 1

    pipeline.run(pipeline.define([rates, meddler]))
    run = pipeline.latest("meddler")
    assert (inputs(run)["rates"]["bytes"], gaps(run)) == (1, ["input-changed-during-step"])


def test_an_observed_version_labels_an_input(pipeline):
    @dg.observable_source_asset
    def feed():
        return dg.DataVersion("etag-1")

    @dg.asset(deps=[feed])
    def user():
        return 1

    pipeline.run(pipeline.define([feed, user]), "feed")
    pipeline.run(pipeline.define([feed, user]), "user")
    assert pipeline.outcomes() == [("user", "succeeded")]
    assert inputs(pipeline.latest("user"))["feed"] == {
        "id": "feed",
        "unresolved": "no-location",
        "version": "etag-1",
    }


def test_an_incremental_asset_has_its_earlier_state_as_an_input(pipeline):
    @dg.asset(metadata={"runfacts/path": "log.txt", "runfacts/incremental": True})
    def log() -> None:
        with open("log.txt", "a") as stream:
            stream.write("line\n")

    defs = pipeline.define([log])
    pipeline.run(defs)
    first = pipeline.id_of("log")
    result = pipeline.run(defs)
    assert inputs(pipeline.latest("log"))["log"]["producers"] == [first]
    assert verify_as_shown(result, "log").code == 0


def test_a_generator_that_yields_before_it_writes(pipeline):
    @dg.asset(metadata={"runfacts/path": "late.csv"})
    def eager():
        yield dg.MaterializeResult()
        write("late.csv", "123")

    result = pipeline.run(pipeline.define([eager]))
    run = pipeline.latest("eager")
    assert (outputs(run)["eager"]["bytes"], gaps(run)) == (3, [])
    assert "recorded when the step ends" in metadata(result, "eager")["runfacts/problem"]


def test_a_generator_that_writes_on_after_it_yielded_blames_nobody_else(pipeline):
    @dg.asset(name="report", metadata={"runfacts/path": "out/report.csv"})
    def body():
        write("out/report.csv", "1")
        yield dg.MaterializeResult()
        write("out/report.csv", "123")

    pipeline.run(pipeline.define([body, reader], gate=True))
    assert outputs(pipeline.latest("report"))["report"]["bytes"] == 3
    assert pipeline.outcomes() == [("report", "skipped"), ("report", "succeeded"), ("reader", "succeeded")]


def test_two_locations_for_one_asset_are_not_guessed_between(pipeline):
    @dg.asset
    def torn() -> None:
        for name in ("a.csv", "b.csv"):
            runfacts.current().output("torn", write(name, "1"))

    pipeline.run(pipeline.define([torn]))
    assert outputs(pipeline.latest("torn"))["torn"]["unresolved"] == "ambiguous-location"


def test_pipes(pipeline):
    script = write(
        "script.py",
        "from dagster_pipes import open_dagster_pipes\n"
        "with open_dagster_pipes() as pipes:\n"
        "    open('piped.csv', 'w').write('a,b')\n"
        "    pipes.report_asset_materialization(metadata={'runfacts/path': 'piped.csv'})\n",
    )

    @dg.asset(metadata={"runfacts/code": "script.py"})
    def piped(context: dg.AssetExecutionContext, client: dg.PipesSubprocessClient):
        return client.run(command=[sys.executable, str(script)], context=context).get_materialize_result()

    result = pipeline.run(pipeline.define([piped], resources={"client": dg.PipesSubprocessClient()}))
    run = pipeline.latest("piped")
    assert (outputs(run)["piped"]["bytes"], unseen(run)) == (3, ["client", "the command python"])
    assert verify_as_shown(result, "piped").code == 0
    write("script.py", "")
    assert verify_as_shown(result, "piped").verdict == (1, "code-digest-mismatch")
