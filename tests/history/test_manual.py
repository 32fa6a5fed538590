"""The sessions in the pages on history, the report and security run, and print what the pages show."""

import re
import shlex
from pathlib import Path

import pytest

import runfacts
from tests.history.pipeline import begin, step
from tests.support import REPOSITORY, cli, write

pytestmark = pytest.mark.usefixtures("here")

PYTHON = {"orchestrator": "python"}


def blocks(page, language):
    text = (REPOSITORY / "docs" / page).read_text()
    return re.findall(rf"^```{language}\n(.*?)^```", text, re.DOTALL | re.MULTILINE)


def masked(text):
    """Leave out what differs on every run: digests and times."""
    return re.sub(r"\b[0-9a-f]{8,}\b|[\d-]{10} [\d:]{8}Z", "#", text.strip())


def night(run, batch, *, weather=True):
    step("flights", {"raw_flights": "data/flights.csv"}, run=run, parameters={"batch": batch}, **PYTHON)
    if weather:
        step("weather", {"raw_weather": "data/weather"}, {"weather": "out/weather.csv"}, run=run, **PYTHON)
    inputs = {"flights": "out/flights", "weather": "out/weather.csv"}
    step("joined", inputs, {"joined": "out/joined.csv"}, run=run, **PYTHON)
    step("report", {"flights": "out/flights", "joined": "out/joined.csv"}, run=run, **PYTHON)


def test_the_history_page_shows_what_is_printed():
    sessions = re.split(r"^\$ runfacts ", "".join(blocks("history.md", "console")), flags=re.MULTILINE)[1:]
    shown = dict(session.split("\n", 1) for session in sessions)

    def check(*names):
        for command in [one for one in shown if one.split()[0] in names]:
            result = cli(*shlex.split(command))
            printed = result.err if command.startswith("compare") else result.out
            assert masked(printed) == masked(shown.pop(command))

    for name in ("flights.csv", "weather/jan.csv", "weather/feb.csv"):
        write(f"data/{name}", name)
    night("mon", 500)
    write("data/weather/feb.csv", "edited")
    night("tue", 600)
    check("why", "impact")
    exec(*blocks("history.md", "python"), names := {"runfacts": runfacts})
    assert names["report"].status == "pass"
    write("out/weather.csv", "edited outside")
    night("wed", 600, weather=False)
    begin("report", outputs={"report": "out/report"}, run="thu", **PYTHON).end("failed")
    check("trace", "which", "log", "compare")
    assert shown == {}


@pytest.mark.parametrize(
    ("page", "left"), [("report.md", ["report.html"]), ("security.md", ["evidence", "backup"])]
)
def test_every_command_of_a_page_succeeds(page, left):
    step("flights", {"raw": str(write("raw.csv", "1"))})
    step("airline_delays", {"flights": "out/flights"})
    for line in "".join(blocks(page, "sh")).splitlines():
        assert cli(*shlex.split(line)[1:]).code == 0, line
    assert all(Path(name).exists() for name in left)
