"""Partitions, their mappings and backfills: one manifest for each asset and partition."""

import dagster as dg

from tests.dagster.helpers import gaps, inputs, metadata, outputs, parameters, unseen, verify_as_shown
from tests.support import write

DAYS = ["2024-01-01", "2024-01-02", "2024-01-03"]
DAILY = dg.DailyPartitionsDefinition(DAYS[0], end_date="2024-01-04")
REGIONS = dg.StaticPartitionsDefinition(["eu", "us"])


def whole_range(first, last):
    return {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}


def producers(run):
    return {name: entry.get("producers") for name, entry in inputs(run).items()}


@dg.asset(partitions_def=DAILY)
def events():
    return "the same bytes in every partition"


def test_the_producer_is_the_partitions_own_and_not_the_latest(pipeline):
    @dg.asset(partitions_def=DAILY)
    def cleaned(events):
        return events

    defs = pipeline.define([events, cleaned])
    for day in DAYS:
        pipeline.run(defs, "events", partition_key=day)
    result = pipeline.run(defs, "cleaned", partition_key=DAYS[0])

    run = pipeline.latest("cleaned")
    assert producers(run) == {f"events@{DAYS[0]}": [pipeline.id_of("events", DAYS[0])]}
    assert (parameters(run), list(outputs(run))) == ({"runfacts.partition": DAYS[0]}, [f"cleaned@{DAYS[0]}"])
    assert verify_as_shown(result, "cleaned", "--chain").code == 0


def test_a_mapping_gives_an_entry_for_each_upstream_partition(pipeline):
    window = dg.TimeWindowPartitionMapping(start_offset=-1)

    @dg.asset(partitions_def=DAILY, ins={"events": dg.AssetIn(partition_mapping=window)})
    def rolling(events):
        return len(events)

    @dg.asset(deps=[events])
    def overall():
        return 1

    defs = pipeline.define([events, rolling, overall])
    for day in DAYS:
        pipeline.run(defs, "events", partition_key=day)
    pipeline.run(defs, "rolling", partition_key=DAYS[2])
    pipeline.run(defs, "overall")
    expected = {f"events@{day}": [pipeline.id_of("events", day)] for day in DAYS}
    assert producers(pipeline.latest("overall")) == expected
    del expected[f"events@{DAYS[0]}"]
    assert producers(pipeline.latest("rolling")) == expected


def test_an_asset_that_depends_on_its_previous_partition(pipeline):
    yesterday = dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)

    @dg.asset(partitions_def=DAILY, ins={"balance": dg.AssetIn(partition_mapping=yesterday)})
    def balance(balance):
        return (balance or 0) + 1

    defs = pipeline.define([balance])
    for day in DAYS[:2]:
        pipeline.run(defs, partition_key=day)
    assert producers(pipeline.latest("balance", DAYS[0])) == {}
    assert producers(pipeline.latest("balance", DAYS[1])) == {
        f"balance@{DAYS[0]}": [pipeline.id_of("balance", DAYS[0])]
    }


def test_a_partition_that_never_ran_is_not_stored(pipeline):
    @dg.asset(ins={"events": dg.AssetIn(metadata={"allow_missing_partitions": True})})
    def some(events):
        return len(events)

    defs = pipeline.define([events, some])
    pipeline.run(defs, "events", partition_key=DAYS[0])
    pipeline.run(defs, "some")
    assert [one["partition"] for one in pipeline.latest("some")["inputs"]] == [DAYS[0]]


def test_multi_partitions(pipeline):
    grid = dg.MultiPartitionsDefinition({"day": DAILY, "region": REGIONS})

    @dg.asset(partitions_def=grid)
    def sales():
        return 1

    @dg.asset(partitions_def=grid, metadata={"runfacts/path": "out/{partition.region}/{partition.day}.csv"})
    def exported(sales) -> None:
        write(f"out/us/{DAYS[1]}.csv", "1")

    @dg.asset(partitions_def=grid, deps=[exported])
    def mailed():
        return 1

    key = dg.MultiPartitionKey({"day": DAYS[1], "region": "us"})
    result = pipeline.run(pipeline.define([sales, exported, mailed], root=pipeline.folder), partition_key=key)
    assert outputs(pipeline.latest("sales"))[f"sales@{key}"]["path"] == f"io/sales/{DAYS[1]}/us"
    assert producers(pipeline.latest("exported")) == {f"sales@{key}": [pipeline.id_of("sales")]}
    assert producers(pipeline.latest("mailed")) == {f"exported@{key}": [pipeline.id_of("exported")]}
    assert verify_as_shown(result, "mailed", "--chain").code == 0


def test_dynamic_partitions(pipeline):
    customers = dg.DynamicPartitionsDefinition(name="customers")
    pipeline.instance.add_dynamic_partitions("customers", ["a[1]", "b"])

    @dg.asset(partitions_def=customers)
    def invoices(context: dg.AssetExecutionContext):
        return context.partition_key

    @dg.asset
    def ledger(invoices):
        return sorted(invoices)

    defs = pipeline.define([invoices, ledger])
    for name in ("a[1]", "b"):
        pipeline.run(defs, "invoices", partition_key=name)
    pipeline.run(defs, "ledger")
    assert producers(pipeline.latest("ledger")) == {
        f"invoices@{name}": [pipeline.id_of("invoices", name)] for name in ("a[1]", "b")
    }


def test_a_backfill_in_one_run(pipeline):
    def exporting(name, **options):
        @dg.asset(
            name=name,
            partitions_def=DAILY,
            backfill_policy=dg.BackfillPolicy.single_run(),
            metadata={"runfacts/path": name + "/{partition}.csv"},
            **options,
        )
        def body(context: dg.AssetExecutionContext) -> None:
            for day in context.partition_keys:
                write(f"{name}/{day}.csv", day)

        return body

    yesterday = dg.AssetDep(
        "running", partition_mapping=dg.TimeWindowPartitionMapping(start_offset=-1, end_offset=-1)
    )
    defs = pipeline.define([exporting("raw"), exporting("running", deps=["raw", yesterday])])
    result = pipeline.run(defs, tags=whole_range(DAYS[0], DAYS[2]))

    assert len(pipeline.manifests()) == 6
    for day in DAYS:
        assert metadata(result, "running", day)["runfacts/manifest_id"] == pipeline.id_of("running", day)
    run = pipeline.latest("running", DAYS[2])
    assert producers(run) == {
        f"raw@{DAYS[2]}": [pipeline.id_of("raw", DAYS[2])],
        f"running@{DAYS[1]}": [pipeline.id_of("running", DAYS[1])],
    }
    assert (gaps(run), unseen(run)) == ([], ["partition range"])
    assert verify_as_shown(result, "running", "--chain", partition=DAYS[2]).code == 0


def test_an_unpartitioned_asset_in_a_partitioned_run_has_no_partition(pipeline):
    @dg.asset
    def constants():
        return 1

    pipeline.run(pipeline.define([events, constants]), partition_key=DAYS[0])
    run = pipeline.latest("constants")
    assert (list(outputs(run)), parameters(run)) == (["constants"], {})


def test_a_partitioned_job_of_ops(pipeline):
    @dg.op(config_schema={"region": str})
    def fetch():
        return 1

    @dg.static_partitioned_config(partition_keys=["eu", "us"])
    def by_region(region):
        return {"ops": {"fetch": {"config": {"region": region}}}}

    @dg.job(config=by_region)
    def regional():
        fetch()

    pipeline.run(pipeline.define(jobs=[regional]), job="regional", partition_key="us")
    assert parameters(pipeline.latest("regional.fetch", "us")) == {"region": "us", "runfacts.partition": "us"}
