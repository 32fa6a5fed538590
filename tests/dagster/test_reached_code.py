"""What an asset reaches: its helpers and resources, its component's YAML, its partition and its variables."""

import importlib

import dagster as dg

from runfacts_dagster import with_manifests
from tests.support import cli, write

PROJECT = """
import dagster as dg

days = dg.StaticPartitionsDefinition(["mon"])

class Prices(dg.ConfigurableResource):
    region: str
    def rate(self):
        return {rate}

@dg.asset(partitions_def=days, description="{note}")
def plain(context):
    context.log.info("started")  # {note}
    return 1

@dg.asset(partitions_def=days)
def dated(context):
    return context.partition_key

@dg.asset(partitions_def=days, required_resource_keys={{"prices"}})
def priced(context):
    return context.resources.prices.rate(), bool(context)
"""


def test_an_asset_reaches_its_own_code_and_its_resources(pipeline, monkeypatch):
    monkeypatch.setenv("REGION", "eu")
    for rate, note in ((2, "a"), (3, "b")):
        module = pipeline.load(PROJECT.format(rate=rate, note=note))
        resources = {"prices": module.Prices(region=dg.EnvVar("REGION"))}
        assets = [module.plain, module.dated, module.priced]
        pipeline.run(pipeline.define(assets, resources=resources, read=["REGION"]), partition_key="mon")

    def changed(step):
        before, after = (found["run"]["transformation"]["reached"] for found in pipeline.manifests(step))
        return [key for key in after if before[key] != after[key]]

    assert (changed("plain"), changed("priced")) == ([], ["definitions.py:Prices"])
    runtimes = [pipeline.latest(step)["runtime"] for step in ("plain", "dated", "priced")]
    assert [runtime.get("usesSchedule") for runtime in runtimes] == [False, True, None]
    assert [runtime.get("unseen") for runtime in runtimes] == [None, None, ["prices"]]
    assert "dagster" in runtimes[0]["imports"]
    assert {"name": "REGION", "value": "eu"} in pipeline.latest("priced")["parameters"]


COMPONENT = """
import dagster as dg

class Constant(dg.Component, dg.Model, dg.Resolvable):
    number: int
    query: str

    def build_defs(self, context):
        @dg.asset
        def total():
            return self.number
        return dg.Definitions(assets=[total])
"""


def test_a_components_yaml_is_its_code(pipeline):
    write("stall/__init__.py", "")
    write("stall/constant.py", COMPONENT)
    write("stall/defs/__init__.py", "")
    write("stall/defs/total/total.sql", "select 1")
    for number in ("1", "1  # a comment", "2"):
        text = f"type: stall.constant.Constant\nattributes:\n  query: total.sql\n  number: {number}\n"
        write("stall/defs/total/defs.yaml", text)
        tree = dg.ComponentTree.from_module(importlib.import_module("stall.defs"), pipeline.folder)
        resources = {"io_manager": dg.FilesystemIOManager(base_dir="io")}
        defs = dg.Definitions.merge(tree.build_defs(), dg.Definitions(resources=resources))
        pipeline.run(with_manifests(defs, store=pipeline.store, root=pipeline.folder, strict=True))

    run = pipeline.latest("total")
    assert {entry["path"].rpartition("/")[2] for entry in run["transformation"]["code"]} == {
        "constant.py",
        "defs.yaml",
        "total.sql",
    }
    assert "unseen" not in run["runtime"]
    assert pipeline.cli("compare", "total~2", "total~1").code == 0
    assert (
        "defs.yaml changed"
        in pipeline.cli("compare", "total~1", "total").messages("transformation-differs")[0]
    )


FACTORY = """
import dagster as dg

def make(name, size):
    @dg.asset(name=name)
    def made():
        return size
    return made

def unused():
    return 1

assets = [make("small", 2), make("large", 30)]
"""


def test_a_factorys_asset_is_stale_only_after_an_edit_that_can_reach_it(pipeline):
    module = pipeline.load(FACTORY)
    pipeline.run(pipeline.define(module.assets))

    def state_after(old, new):
        write(module.__file__, FACTORY.replace(old, new))
        [row] = cli("status", "large", "--json", "--store", pipeline.store).json["datasets"]
        return row["state"]

    assert state_after("return 1", "return 2  # A comment.") == "ok"
    assert state_after("30", "2") == "stale"
    assert state_after("return size", "return -size") == "stale"
