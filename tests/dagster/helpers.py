"""Reading manifests and events in the Dagster tests."""

import os
import shlex

from tests.support import cli


def by_name(entries):
    return {one["id"] + (f"@{one['partition']}" if "partition" in one else ""): one for one in entries}


def inputs(run):
    return by_name(run.get("inputs", ()))


def outputs(run):
    return by_name(run.get("outputs", ()))


def parameters(run):
    return {one["name"]: one.get("value", one.get("withheld")) for one in run.get("parameters", ())}


def gaps(run):
    return [gap["code"] for gap in run.get("gaps", ())]


def unseen(run):
    return run["runtime"].get("unseen", [])


def metadata(result, asset, partition=None):
    """The metadata of one materialization, as plain values."""
    (found,) = (
        event.materialization
        for event in result.get_asset_materialization_events()
        if event.asset_key.to_user_string() == asset and partition in (None, event.partition)
    )
    return {name: value.value for name, value in found.metadata.items()}


def verify_as_shown(result, asset, *flags, partition=None):
    """Run the command that the UI offers."""
    words = shlex.split(metadata(result, asset, partition)["runfacts/verify"])
    return cli(*map(os.path.expandvars, words[1:]), *flags)
