"""Declarations from threads, children and mistakes: none is lost, and none harms the step."""

import multiprocessing
import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import runfacts
from runfacts.evidence.drivers.local import LocalFiles
from tests.fixtures.one_step import rules, step

pytestmark = pytest.mark.usefixtures("with_input")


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


def test_an_input_declared_again_with_more_files_does_not_pass_without_them():
    os.mkdir("data")
    Path("data/b.json").write_text("1")
    with step(inputs={"data": {"path": "data", "exclude": ["*.json"]}}):
        runfacts.current().input("data", "data")
        Path("out.txt").write_text("out")
    Path("data/b.json").write_text("2")
    assert runfacts.verify("out").status == "incomplete"


def test_a_misspelt_setting_does_not_turn_strict_off():
    Path("runfacts.toml").write_text('strict = true\nstor = "x"\n')
    with pytest.raises(runfacts.RecordingError, match="stor"), runfacts.record("step"):
        pass
    with runfacts.record("step", strict=False) as run:
        pass
    assert run.manifest is None
