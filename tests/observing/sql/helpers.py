"""Running a step that declares nothing, and reading what was seen of it."""

from contextlib import closing

import runfacts
from tests.support import stored_manifests


def step(name, work, **settings):
    """Record `work()`, and return the manifest's `run` with its id."""
    with runfacts.record(name, **settings):
        work()
    manifest = stored_manifests(".runfacts")[-1]
    assert manifest["run"]["transformation"]["id"] == name
    return {**manifest["run"], "id": manifest["integrity"]["digest"]}


def rows(run, role):
    """Each entry's number of rows, its reason, "view" or "file", by its id."""

    def told(entry):
        table = entry.get("table")
        return entry.get("unresolved") or (table.get("rows", "view") if table else "file")

    return {entry["id"]: told(entry) for entry in run.get(role, [])}


def seen(run):
    return rows(run, "inputs"), rows(run, "outputs")


def unseen(run):
    """Leave out what the test's own code gives rise to."""
    words = ("SQL", "triggers", "table ", "database ", "network")
    return [name for name in run["runtime"].get("unseen", []) if any(word in name for word in words)]


def gaps(run):
    return {
        (gap["code"], gap["subject"]) for gap in run.get("gaps", []) if gap["code"] != "outputs-undeclared"
    }


def running(connect, *statements):
    """Return a function that runs statements on a new connection, and commits."""

    def work():
        with closing(connect()) as connection:
            cursor = connection.cursor()
            for statement in statements:
                cursor.execute(statement)
            connection.commit()

    return work
