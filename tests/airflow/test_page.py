"""The page behind a task's Manifest link, with the store on S3 and rights for each DAG."""

import json
from urllib.parse import urlsplit

import pytest

from tests.airflow.world import World
from tests.services.airflow_stack import PASSWORD
from tests.services.browser import chromium, open_page
from tests.services.s3 import ALL_KEYS, BUCKET
from tests.support import write

pytestmark = pytest.mark.services

DAGS = """
from pathlib import Path

from airflow.sdk import DAG, task

DATA = Path(__file__).parents[1] / "data"

with DAG("kinds"):  # the one DAG that the user `viewer` may see

    @task
    def first(dag_run=None):
        assert not dag_run.conf.get("fail")

    @task
    def sort(city, rule):
        lines = (DATA / "in/raw.csv").read_text().splitlines()
        (DATA / "out/sorted.csv").write_text(" ".join(sorted(lines)))

    first() >> sort("Köln", "a<b")

with DAG("private"):

    @task
    def hidden():
        (DATA / "out/hidden.txt").write_text("1")

    hidden()
"""
SORT = "/runfacts/dags/kinds/tasks/sort?run_id={}&map_index=-1&try_number={}"
HIDDEN = "/runfacts/dags/private/tasks/hidden?run_id=first"


@pytest.fixture(scope="module")
def stack(tmp_path_factory, s3_server):
    env = s3_server.environment() | {
        "AIRFLOW__CORE__AUTH_MANAGER": "one_dag_auth.OneDagAuthManager",
        "AIRFLOW__RUNFACTS__STORE": f"s3://{BUCKET}/{s3_server.folder()}",
    }
    world = World(tmp_path_factory.mktemp("page"), files=[], env=env)
    write(world.dags / "shop.py", DAGS)
    with world.stack as started:
        for dag_id, run_id in (("kinds", "first"), ("kinds", "again"), ("private", "first")):
            started.trigger(dag_id, run_id=run_id)
            assert started.wait(dag_id, run_id) == "success"
        started.wait_until(
            lambda: "<strong>succeeded" in started.request("GET", HIDDEN)[1], "the last record"
        )
        yield started


def test_each_user_gets_the_manifests_of_their_own_dags_from_s3(stack):
    status, text = stack.request("GET", SORT.format("first", 1) + "&json=1", user="viewer")
    assert (status, json.loads(text)["run"]["transformation"]["id"]) == (200, "kinds.sort")
    for path in (HIDDEN, HIDDEN + "&json=1"):
        answers = [stack.request("GET", path, user=user) for user in ("admin", "viewer", None)]
        assert [(status, "hidden.txt" in text) for status, text in answers] == [
            (200, True),
            (403, False),
            (401, False),
        ]
        assert not any(key in answers[0][1] for key in ALL_KEYS)


def test_a_signed_out_reader_can_sign_in_and_gets_text_as_it_was_written(stack):
    with chromium() as browser:
        page, _ = open_page(browser, stack.url + SORT.format("first", 1), width=390, height=800)
        page.set_default_timeout(120_000)
        assert "You are not signed in" in page.inner_text("body")
        page.get_by_role("link", name="Sign in").click()
        page.locator("input[name=username]").fill("viewer")
        page.locator("input[name=password]").fill(PASSWORD)
        page.locator("button[type=submit]").click()
        page.wait_for_url(lambda address: urlsplit(address).path.startswith("/runfacts"))
        text = page.inner_text("body")
        page.screenshot(path=stack.home / "phone.png", full_page=True)
        assert all(part in text for part in ('"Köln"', '"a<b"', "in/raw.csv observed")), text
        assert page.evaluate("document.documentElement.scrollWidth") == 390
        page.goto(stack.url + HIDDEN)
        assert "You may not see" in page.inner_text("body")


def test_a_run_that_was_made_again_under_its_id_does_not_get_the_old_runs_manifest(stack):
    assert stack.request("GET", SORT.format("again", 1))[0] == 200
    assert stack.request("DELETE", "/api/v2/dags/kinds/dagRuns/again")[0] == 204
    stack.trigger("kinds", run_id="again", conf={"fail": True})
    assert stack.wait("kinds", "again") == "failed"
    for try_number in (0, 1):
        status, text = stack.request("GET", SORT.format("again", try_number))
        assert (status, "an earlier run with the same id" in text) == (404, True)
    assert "This try failed" in stack.request("GET", "/runfacts/dags/kinds/tasks/first?run_id=again")[1]


def test_a_manifest_that_was_removed_and_a_store_that_is_down_are_told_apart(stack, s3_server):
    path = "/runfacts/dags/kinds/tasks/first?run_id=first"
    manifest_id = json.loads(stack.request("GET", path + "&json=1")[1])["integrity"]["digest"]
    [key] = (key for key in s3_server.keys(BUCKET) if key.endswith(f"manifests/{manifest_id}.json"))
    s3_server.client.delete_object(Bucket=BUCKET, Key=key)
    status, text = stack.request("GET", path)
    assert (status, f"{manifest_id[:12]}, is no longer in the store" in text) == (404, True)
    s3_server.stop()
    try:
        status, text = stack.request("GET", path)
    finally:
        s3_server.start()
    assert (status, "The store cannot be read" in text) == (503, True)
