"""The commands of docs/deployment.md do what it says. Those for the example stack run in test_distributed."""

import re

import pytest

import runfacts
from tests.services.page import PAGE, blocks, in_shell, moved
from tests.support import write

pytestmark = pytest.mark.services


def test_the_commands_of_the_page_move_a_store_deliver_a_spool_and_verify(lake, point_at, here):
    places = {"s3://lake": lake.url, "/var/lib/runfacts/spool": here / "spool"}
    write("runfacts.toml", moved(*blocks("toml"), places))
    check, move, deliver = (block for block in blocks("sh") if block.startswith("runfacts"))
    [offline] = re.findall(r"`(runfacts verify [^`]*download)`", PAGE)

    def step(name, source, **settings):
        inputs, outputs = ({one: f"{lake.url}/flights/{one}"} for one in (source, name))
        with runfacts.record(name, inputs=inputs, outputs=outputs, **settings):
            lake.put({f"flights/{name}/part": name.encode()})

    def code_of(command, identity="pipeline"):
        return in_shell(command, places, env=lake.server.environment(identity)).code

    lake.put({"flights/raw/part": b"raw"})
    step("flights", "raw", store=".runfacts")
    assert code_of(move) == 0
    point_at(lake.server.endpoint, "auditor")  # which cannot write to the store
    step("airline_delays", "flights")
    assert code_of(check, "auditor") == 2
    assert code_of(deliver) == 0
    assert code_of(check, "auditor") == 0

    for name in ("flights", "airline_delays"):
        write(f"download/{name}/part", name)
    assert code_of(offline, "auditor") == 0
    write("download/flights/part", "edited")
    assert code_of(offline, "auditor") == 1
