"""Assets that declare nothing."""

import json
from pathlib import Path

import dagster as dg

from runfacts.observing.grouping import MOST_FILES
from runfacts.observing.touches import Touches
from tests.support import write


def places(run, side="outputs"):
    return {entry["id"]: entry.get("path") or entry["unresolved"] for entry in run.get(side, ())}


def test_an_asset_stands_for_the_file_that_it_wrote_and_links_to_its_reader(pipeline):
    @dg.asset
    def copied(context) -> None:
        context.log.info("the event log is none of the step's files")
        write("copy.txt", Path("raw.txt").read_text())

    @dg.asset(deps=[copied])
    def shouted() -> None:
        write("loud.txt", Path("copy.txt").read_text().upper())
        write("size.txt", "1")

    write("raw.txt", "a")
    write("io/kept", "")
    pipeline.run(pipeline.define([copied, shouted], root=pipeline.folder))
    first, second = pipeline.latest("copied"), pipeline.latest("shouted")
    assert (places(first, "inputs"), places(first)) == ({"raw.txt": "raw.txt"}, {"copied": "copy.txt"})
    assert places(second) == {"shouted": "loud.txt", "shouted#size.txt": "size.txt"}
    assert [entry["producers"] for entry in second["inputs"]] == [[pipeline.id_of("copied")]]
    assert pipeline.cli("verify", "shouted", "--chain").code == 0


def test_a_multi_assets_files_go_to_the_assets_of_their_names(pipeline):
    @dg.multi_asset(specs=[dg.AssetSpec("orders"), dg.AssetSpec("users")])
    def split():
        text = Path("raw.txt").read_text()
        write("out/orders.csv", text)
        write("out/users.csv", text * 2)
        yield dg.MaterializeResult(asset_key="users")
        yield dg.MaterializeResult(asset_key="orders")

    write("raw.txt", "a")
    pipeline.run(pipeline.define([split], root=pipeline.folder))
    for name in ("orders", "users"):
        run = pipeline.latest(name)
        assert (places(run, "inputs"), places(run)) == ({"raw.txt": "raw.txt"}, {name: f"out/{name}.csv"})


def test_a_file_that_is_written_after_the_yield_is_recorded(pipeline):
    @dg.asset
    def late():
        yield dg.MaterializeResult()
        write("out.txt", "x")

    pipeline.run(pipeline.define([late], root=pipeline.folder))
    assert places(pipeline.latest("late")) == {"late": "out.txt"}


def test_a_manager_of_ones_own_needs_no_locator(pipeline):
    class Json(dg.IOManager):
        def handle_output(self, context, obj):
            write(f"kept/{context.asset_key.path[0]}.json", json.dumps(obj))

        def load_input(self, context):
            return json.loads(Path(f"kept/{context.asset_key.path[0]}.json").read_text())

    write("io/kept", "")
    first = dg.asset(name="first")(lambda: 1)
    second = dg.asset(name="second")(lambda first: first + 1)
    pipeline.run(pipeline.define([first, second], resources={"io_manager": Json()}, root=pipeline.folder))
    run = pipeline.latest("second")
    assert (places(run, "inputs"), places(run)) == (
        {"first": "kept/first.json"},
        {"second": "kept/second.json"},
    )
    assert pipeline.cli("verify", "second", "--chain").code == 0


def test_each_partition_stands_for_its_own_file_also_in_one_run(pipeline, monkeypatch):
    looks, written = [], Touches.written
    monkeypatch.setattr(Touches, "written", lambda touches: looks.append(1) or written(touches))
    days = dg.DailyPartitionsDefinition("2024-01-01", end_date="2024-01-03")

    @dg.asset(partitions_def=days, backfill_policy=dg.BackfillPolicy.single_run())
    def daily(context) -> None:
        for day in context.partition_keys:
            write(f"out/{day}.txt", day)

    tags = {
        "dagster/asset_partition_range_start": "2024-01-01",
        "dagster/asset_partition_range_end": "2024-01-02",
    }
    pipeline.run(pipeline.define([daily], root=pipeline.folder), tags=tags)
    for day in ("2024-01-01", "2024-01-02"):
        assert places(pipeline.latest("daily", day)) == {"daily": f"out/{day}.txt"}
    assert len(looks) == 1  # or a backfill would take time in the square of its partitions


def test_more_assets_and_partitions_than_a_folder_keeps_apart_each_get_their_own_file(pipeline):
    names = [f"n{number}" for number in range(MOST_FILES + 1)]

    @dg.multi_asset(specs=[dg.AssetSpec(name) for name in names])
    def split():
        for name in names:
            write(f"out/{name}.csv", name)
        yield from (dg.MaterializeResult(asset_key=name) for name in names)

    @dg.asset(
        partitions_def=dg.StaticPartitionsDefinition(names), backfill_policy=dg.BackfillPolicy.single_run()
    )
    def sliced(context) -> None:
        for name in context.partition_keys:
            write(f"sliced/{name}.csv", name)

    pipeline.run(pipeline.define([split], root=pipeline.folder))
    assert places(pipeline.latest("n1")) == {"n1": "out/n1.csv"}
    tags = {"dagster/asset_partition_range_start": names[0], "dagster/asset_partition_range_end": names[-1]}
    pipeline.run(pipeline.define([sliced], root=pipeline.folder), tags=tags)
    assert places(pipeline.latest("sliced", "n1")) == {"sliced": "sliced/n1.csv"}


def test_a_resource_that_read_a_file_as_it_started_is_unseen(pipeline):
    @dg.asset(required_resource_keys={"rates"})
    def priced(context) -> None:
        write("out.txt", context.resources.rates)

    write("rates.txt", "1")
    rates = dg.resource(lambda _: Path("rates.txt").read_text())
    pipeline.run(pipeline.define([priced], resources={"rates": rates}, root=pipeline.folder))
    assert "rates" in pipeline.latest("priced")["runtime"]["unseen"]
