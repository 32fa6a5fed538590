"""Edges where a verdict, a secret or a step once went wrong."""

import json
import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import runfacts
from runfacts.cli.main import main
from runfacts.evidence.drivers.local import LocalFiles
from runfacts.model.paths import Filter
from runfacts.store.backend import LocalBackend

MARKER = "Zq7plantedZq7"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in.txt").write_text("in")
    return tmp_path


def rules(report):
    return {finding.rule_id for finding in report.findings}


def stored():
    return "".join(file.read_text() for file in Path(".runfacts").rglob("*.json"))


def step(**keywords):
    defaults = {"inputs": {"in": "in.txt"}, "outputs": {"out": "out.txt"}, "strict": True}
    return runfacts.record("step", **defaults | keywords)


def describe(**keys):
    description = {
        "schema": "runfacts.run/v1",
        "runId": "run",
        "transformation": {"id": "step", "version": "1"},
        "inputs": [],
        "outputs": [{"id": "out", "path": "in.txt"}],
    }
    Path("run.json").write_text(json.dumps(description | keys))
    return ["record", "--run", "run.json"]


# Secrets


@pytest.mark.parametrize(
    "location",
    [
        f"jdbc:postgresql://db/shop?user=me&password={MARKER}",
        f"simplecache::s3://key:{MARKER}@bucket/a.csv",
        f"host=db user=me password={MARKER}",
        f"me:{MARKER}@tcp(db:3306)/shop",
    ],
)
def test_an_address_that_is_no_plain_url_is_not_stored_as_a_path(location):
    with step(inputs={"in": location}, code=[location]) as run:
        Path("out.txt").write_text("out")
    assert MARKER not in stored()
    assert run.manifest.run.inputs[0].unresolved == "no-root"


def test_every_url_in_a_name_loses_its_credentials():
    with step(inputs={f"zip://data/a.csv::ftp://me:{MARKER}@host/a.zip": "in.txt"}):
        Path("out.txt").write_text("out")
    assert MARKER not in stored()


@pytest.mark.parametrize(
    "name", ["DBpassword", "APItoken", "JWTsecret", "APIkey", "passWord", "slackWebHook"]
)
def test_a_secret_word_is_found_at_any_change_of_case(name):
    with step(parameters={name: MARKER}):
        Path("out.txt").write_text("out")
    assert MARKER not in stored()


def test_a_declared_secret_is_one_at_any_depth():
    with step(parameters={"env": {"WAREHOUSE_READER": MARKER}}, secrets=["WAREHOUSE_READER"]):
        Path("out.txt").write_text("out")
    assert MARKER not in stored()


def test_one_spelling_of_the_setting_secret_does_not_drop_the_other():
    Path("runfacts.toml").write_text('secret = ["conn"]\n[parameters]\nsecret = ["login"]\n')
    with (
        pytest.raises(runfacts.RecordingError, match="secret is set twice"),
        step(parameters={"conn": MARKER}),
    ):
        pass


@pytest.mark.parametrize(
    "words",
    [
        ["record", "--run", f"s3://key:{MARKER}@bucket/run.json"],
        ["record", "--run", "run.json", "--out", f"s3://key:{MARKER}@bucket/manifest.json"],
        ["verify", "out", "--root", f"db=jdbc:postgresql://me:{MARKER}@db/shop"],
    ],
)
def test_a_url_where_a_path_belongs_is_not_echoed_whole(words, capsys):
    describe()
    assert main(words) == 2
    assert MARKER not in "".join(capsys.readouterr())


# Accusing the code


def test_outputs_of_two_partitions_do_not_accuse_the_code():
    for day in ("monday", "tuesday"):
        with step(outputs={"out": {"path": f"{day}.txt", "partition": day}}):
            Path(f"{day}.txt").write_text(day)
    assert rules(runfacts.compare("out~1", "out")) == {"outputs-differ"}


@pytest.mark.parametrize("narrow", [{"path": "out", "exclude": ["*.log"]}, {"path": "out/*.csv"}])
def test_another_choice_of_files_does_not_accuse_the_code(narrow):
    os.mkdir("out")
    for output in (narrow, "out"):
        with step(outputs={"out": output}):
            Path("out/a.csv").write_text("a")
            Path("out/a.log").write_text("log")
    assert rules(runfacts.compare("out~1", "out")) == {"outputs-differ"}


def test_an_edited_notebook_cell_is_not_accused():
    for text in ("first", "second"):
        cell = (
            "import pathlib, runfacts\n"
            "with runfacts.record('step', inputs={'in': 'in.txt'}, outputs={'out': 'out.txt'}):\n"
            f"    pathlib.Path('out.txt').write_text('{text}')\n"
        )
        exec(cell, {})
    found = rules(runfacts.compare("out~1", "out"))
    assert "outputs-differ" in found
    assert "output-nondeterministic" not in found


def test_incremental_can_be_said_of_an_output_that_is_declared_already():
    Path("out.txt").write_text("start")
    for _ in range(2):
        with step():
            runfacts.current().output("out", "out.txt", incremental=True)
            with open("out.txt", "a") as file:
                file.write("more")
    assert rules(runfacts.compare("out~1", "out")) == {"inputs-differ", "outputs-differ"}


# Declarations that must not be lost


def declare_rates():
    runfacts.current().input("rates", "rates.txt")


def test_a_thread_of_one_of_two_steps_does_not_declare_into_nothing():
    Path("rates.txt").write_text("1")
    with runfacts.record("whole"), step(), ThreadPoolExecutor(1) as pool:
        pool.submit(declare_rates).result()
        Path("out.txt").write_text("out")
    Path("rates.txt").write_text("2")
    assert runfacts.verify("out").status == "incomplete"


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_child_does_not_declare_into_nothing():
    for rate in ("1", "2"):
        Path("rates.txt").write_text(rate)
        with step():
            child = multiprocessing.get_context("fork").Process(target=declare_rates)
            child.start()
            child.join()
            Path("out.txt").write_text(rate)
    assert "output-nondeterministic" not in rules(runfacts.compare("out~1", "out"))


def test_an_output_in_the_same_folder_does_not_hide_a_changed_input():
    os.mkdir("data")
    Path("data/a.csv").write_text("before")
    inputs = {"in": {"path": "data", "exclude": ["*.out"]}}
    with step(inputs=inputs, outputs={"out": {"path": "data", "exclude": ["*.csv"]}}) as run:
        Path("data/a.csv").write_text("changed")
        Path("data/a.out").write_text("out")
    assert [gap.code for gap in run.manifest.run.gaps] == ["input-changed-during-step"]


# Harming the step


@pytest.mark.parametrize("keywords", [{"path": None}, {"path": b"in.txt"}, {"path": "in.txt", "exclude": 3}])
def test_a_declaration_that_cannot_be_used_does_not_stop_the_step(keywords):
    with step(strict=False):
        runfacts.current().input("rates", **keywords)
        Path("out.txt").write_text("out")
    assert runfacts.verify("out").status == "incomplete"


def test_a_timeout_of_any_class_gets_through(monkeypatch):
    class JobTimeoutError(Exception):
        pass

    def stop(number, frame):
        raise JobTimeoutError

    monkeypatch.setattr(LocalFiles, "hash", lambda *_: signal.raise_signal(signal.SIGUSR1))
    earlier = signal.signal(signal.SIGUSR1, stop)
    try:
        with pytest.raises(JobTimeoutError), step(strict=False):
            pass
    finally:
        signal.signal(signal.SIGUSR1, earlier)


@pytest.mark.parametrize("edited", [False, True])
def test_the_records_of_a_producer_of_many_inputs_are_read_once(edited, monkeypatch):
    paths = [f"part{number}.txt" for number in range(20)]
    for half in (paths[::2], paths[1::2]):
        with step(outputs={path: path for path in half}):
            for path in half:
                Path(path).write_text(path)
    for path in paths if edited else ():
        Path(path).write_text("edited")
    keys, read = [], LocalBackend.read
    monkeypatch.setattr(
        LocalBackend, "read", lambda self, key, most: keys.append(key) or read(self, key, most)
    )
    with step(inputs={path: path for path in paths}):
        pass
    assert len(keys) == len(set(keys)) >= 2


# Bad input


@pytest.mark.parametrize(
    "time", ["0001-01-01T00:00:00+01:00", "9999-12-31T23:59:60Z", "9999-12-31T23:59:59.999999Z"]
)
def test_a_time_at_the_end_of_the_calendar_is_refused(time, capsys):
    assert main(describe(recordedAt=time)) == 2
    assert "/recordedAt" in capsys.readouterr().out
    assert main(describe()) == 0


@pytest.mark.parametrize("entry", [{"path": "a/" * 2100}, {"path": ".", "exclude": ["a/" * 2100]}])
def test_a_path_longer_than_any_file_system_allows_is_refused(entry, capsys):
    assert main(describe(outputs=[{"id": "out", **entry}])) == 2
    assert "run-description-invalid" in capsys.readouterr().out


@pytest.mark.parametrize(
    "setting", ['store = "a\\u0000"', 'root = "a\\u0000"', "max_inputs = " + "9" * 5000], ids=range(3)
)
def test_a_setting_that_the_system_cannot_take_gets_one_line(setting, capsys):
    Path("runfacts.toml").write_text(setting)
    assert main(describe()) == 2
    assert capsys.readouterr().err.count("\n") == 1


@pytest.mark.parametrize("closed", [">&-", "2>&-"])
def test_a_closed_stream_does_not_change_the_exit_code(closed):
    command = ["sh", "-c", f'"$@" {closed}', "sh", sys.executable, "-m", "runfacts.cli", *describe()]
    assert subprocess.run(command, capture_output=True, check=False).returncode == 0


def test_recording_again_mends_a_listing_that_was_cut_off():
    os.mkdir("out")
    Path("out/a.txt").write_text("a")
    words = describe(outputs=[{"id": "out", "path": "out"}])
    assert main(words) == 0
    [listing] = Path(".runfacts/listings").rglob("*.json")
    listing.write_text("[[")
    assert main(words) == 0
    assert runfacts.verify("dataset:out")


def test_a_run_of_double_stars_costs_no_more_than_one():
    assert Filter.of("**", ["**/" * 50 + "x"]) == Filter.of("**", ["**/x"])
    assert Filter.of("a**/**/x", []).takes("ab/x")


def test_an_input_declared_again_with_more_files_does_not_pass_without_them():
    os.mkdir("data")
    Path("data/b.json").write_text("1")
    with step(inputs={"data": {"path": "data", "exclude": ["*.json"]}}):
        runfacts.current().input("data", "data")
        Path("out.txt").write_text("out")
    Path("data/b.json").write_text("2")
    assert runfacts.verify("out").status == "incomplete"


def test_a_step_does_not_reproduce_itself_through_its_file():
    with step() as run:
        Path("out.txt").write_text("out")
    assert rules(runfacts.compare(f".runfacts/manifests/{run.manifest.id}.json", "out")) == {
        "evidence-unresolved"
    }


def test_a_misspelt_setting_does_not_turn_strict_off():
    Path("runfacts.toml").write_text('strict = true\nstor = "x"\n')
    with pytest.raises(runfacts.RecordingError, match="stor"), runfacts.record("step"):
        pass
    with runfacts.record("step", strict=False) as run:
        pass
    assert run.manifest is None
