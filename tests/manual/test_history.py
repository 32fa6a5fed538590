"""The sessions in the pages on history, reports, security and the store print what the pages show."""

from pathlib import Path

import pytest

from tests.history.pipeline import begin, step
from tests.manual import commands, follow, type_in
from tests.support import write

pytestmark = pytest.mark.usefixtures("here")

PYTHON = {"orchestrator": "python"}


def night(run, batch, *, weather=True):
    step("flights", {"raw_flights": "data/flights.csv"}, run=run, parameters={"batch": batch}, **PYTHON)
    if weather:
        step("weather", {"raw_weather": "data/weather"}, {"weather": "out/weather.csv"}, run=run, **PYTHON)
    inputs = {"flights": "out/flights", "weather": "out/weather.csv"}
    step("joined", inputs, {"joined": "out/joined.csv"}, run=run, **PYTHON)
    step("report", {"flights": "out/flights", "joined": "out/joined.csv"}, run=run, **PYTHON)


def test_the_history_page_shows_what_is_printed():
    waiting = commands("history.md")

    def check(*names):
        now = [one for one in waiting if one.line.split()[1] in names]
        type_in(now)
        waiting[:] = [one for one in waiting if one not in now]

    for name in ("flights.csv", "weather/jan.csv", "weather/feb.csv"):
        write(f"data/{name}", name)
    night("mon", 500)
    write("data/weather/feb.csv", "edited")
    night("tue", 600)
    check("why", "impact")
    write("out/weather.csv", "edited outside")
    night("wed", 600, weather=False)
    begin("report", outputs={"report": "out/report"}, run="thu", **PYTHON).end("failed")
    check("trace", "which", "log")
    assert waiting == []


@pytest.mark.parametrize(
    ("page", "left"), [("report.md", "report.html"), ("security.md", "evidence"), ("store.md", "backup")]
)
def test_every_command_of_a_page_succeeds(page, left):
    step("flights", {"raw": str(write("raw.csv", "1"))})
    step("airline_delays", {"flights": "out/flights"})
    follow(page)
    assert Path(left).exists()


def test_the_guide_to_why_works_from_top_to_bottom():
    follow("guides/why.md")
