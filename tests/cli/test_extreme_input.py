"""Times, paths, settings and streams at the limits of what the system takes."""

import subprocess
import sys
from pathlib import Path

import pytest

from runfacts.cli.main import main
from tests.fixtures.one_step import describe

pytestmark = pytest.mark.usefixtures("with_input")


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
