"""Dagster's own web server, in a real browser. RUNFACTS_SCREENSHOT names a file for the manual's picture."""

import os

import dagster as dg
import pytest

from runfacts.model.reasons import meaning
from tests.dagster.helpers import metadata
from tests.services.browser import chromium, open_page
from tests.services.processes import LOOPBACK, Process, free_ports, program
from tests.support import write

pytestmark = pytest.mark.services

DEFINITIONS = '''
import csv
import dagster as dg
from runfacts_dagster import with_manifests

@dg.asset
def orders():
    with open("orders.csv") as stream:
        return list(csv.DictReader(stream))

@dg.asset
def revenue(orders):
    """The sum of all orders."""
    with open("rate.txt") as stream:
        return float(stream.read()) * sum(int(order["cents"]) for order in orders)

@dg.asset(deps=["far_away"])
def blind():
    return 1


resources = {"io_manager": dg.FilesystemIOManager(base_dir="data")}
defs = with_manifests(dg.Definitions([orders, revenue, blind], resources=resources), root=".", checks=True)
'''


def test_the_asset_page_shows_the_manifest(pipeline, monkeypatch):
    write("orders.csv", "id,cents\n1,250\n2,990\n")
    write("rate.txt", "1.1")
    write("dagster.yaml", "telemetry: {enabled: false}\nnux: {enabled: false}\n")
    monkeypatch.setenv("DAGSTER_HOME", str(pipeline.folder))
    defs = pipeline.load(DEFINITIONS, "shop.py").defs
    with dg.DagsterInstance.get() as pipeline.instance:
        shown = metadata(pipeline.run(defs), "revenue")

    assert shown["runfacts/observed"] == "read rate.txt"
    (port,) = free_ports(1)
    command = [program("dagster-webserver"), "-f", "shop.py", "-h", LOOPBACK, "-p", port]
    with Process(command, pipeline.folder / "server.log") as server, chromium() as browser:
        server.wait_for_port(port)
        page, _ = open_page(browser, f"http://{LOOPBACK}:{port}/assets/revenue", width=1800, height=940)
        for name in ("manifest_id", "digest", "parents", "observed"):
            page.get_by_text(shown[f"runfacts/{name}"], exact=True).first.wait_for(timeout=90_000)
        for text in ("runfacts/complete", f"runfacts verify {shown['runfacts/manifest_id'][:8]}"):
            page.get_by_text(text).first.wait_for()
        if picture := os.environ.get("RUNFACTS_SCREENSHOT"):
            page.wait_for_timeout(3000)
            page.screenshot(path=picture, clip={"x": 0, "y": 0, "width": 1800, "height": 846})
        page.goto(f"http://{LOOPBACK}:{port}/assets/blind")
        page.get_by_text(f"(no-location). {meaning('no-location').remedy}").first.wait_for(timeout=90_000)
