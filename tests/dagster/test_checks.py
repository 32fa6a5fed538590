"""The setting `checks`, on keys, partitions and managers that are out of the ordinary."""

from pathlib import Path

import dagster as dg
import pytest

from runfacts_dagster import with_manifests
from tests.support import write


def check_only(pipeline, defs, asset, **options):
    job = defs.resolve_implicit_global_asset_job_def().get_subset(
        asset_selection=set(), asset_check_selection={dg.AssetCheckKey(asset.key, "runfacts_verify")}
    )
    (evaluation,) = job.execute_in_process(
        instance=pipeline.instance, **options
    ).get_asset_check_evaluations()
    return evaluation


def assets_with(*keys):
    return [
        dg.multi_asset(name=f"op_{index}", outs={"value": dg.AssetOut(key=dg.AssetKey(key))})(lambda: 1)
        for index, key in enumerate(keys)
    ]


def test_keys_that_dagster_would_name_alike_each_get_a_check(pipeline):
    defs = pipeline.define(assets_with("a-b", "a_b", "a.b", ["x", "y"], "x__y"), checks=True)
    assert [one.passed for one in pipeline.run(defs).get_asset_check_evaluations()] == [True] * 5


def test_a_key_that_can_have_no_check_is_recorded_all_the_same(pipeline, caplog):
    result = pipeline.run(pipeline.define(assets_with("my file", "plain"), checks=True))
    assert [one.asset_key.path[0] for one in result.get_asset_check_evaluations()] == ["plain"]
    assert len(pipeline.manifests()) == 2
    assert "no check on a key such as my file" in caplog.text


@pytest.mark.parametrize(
    ("first", "last", "status"), [("a", "b", "fail"), ("b", "b", "pass"), ("b", "c", "incomplete")]
)
def test_the_check_of_a_range_verifies_each_partition(pipeline, first, last, status):
    @dg.asset(partitions_def=dg.StaticPartitionsDefinition(["a", "b", "c"]))
    def parts():
        return 1

    defs = pipeline.define([parts], checks=True)
    for partition in "ab":
        pipeline.run(defs, partition_key=partition)
    write("io/parts/a", "edited")
    tags = {"dagster/asset_partition_range_start": first, "dagster/asset_partition_range_end": last}
    assert check_only(pipeline, defs, parts, tags=tags).metadata["runfacts/status"].value == status


def test_a_mismatch_is_an_error_although_an_input_is_unresolved(pipeline):
    @dg.asset(deps=["warehouse"], metadata={"runfacts/path": "export.csv"})
    def export() -> None:
        Path("export.csv").write_text("1")

    defs = pipeline.define([export], checks=True)
    (before,) = pipeline.run(defs).get_asset_check_evaluations()
    write("export.csv", "2")
    after = check_only(pipeline, defs, export)
    assert (before.severity, after.severity) == (dg.AssetCheckSeverity.WARN, dg.AssetCheckSeverity.ERROR)
    assert "export.csv changed" in after.description


def test_a_base_that_the_check_cannot_know_is_not_taken_for_lost_data(pipeline, monkeypatch):
    class Below(dg.ConfigurableIOManagerFactory):
        top: str

        def create_io_manager(self, context):
            return dg.FilesystemIOManager(base_dir=f"{self.top}/below").create_io_manager(context)

    monkeypatch.setenv("TEST_TOP", str(pipeline.folder))
    resources = {"io_manager": Below(top=dg.EnvVar("TEST_TOP"))}
    result = pipeline.run(pipeline.define(assets_with("plain"), resources=resources, checks=True))
    (evaluation,) = result.get_asset_check_evaluations()
    assert "the root io.io_manager, which is not mapped" in evaluation.description


def test_wrapping_a_merge_covers_the_part_that_was_not_wrapped(pipeline):
    @dg.op
    def count():
        return 1

    @dg.job(resource_defs={"io_manager": dg.fs_io_manager})
    def counting():
        count()

    early, late = assets_with("early", "late")
    others = dg.Definitions(assets=[late], jobs=[counting])
    defs = with_manifests(dg.Definitions.merge(pipeline.define([early], checks=True), others))
    assert len(pipeline.run(defs).get_asset_check_evaluations()) == 2
    pipeline.run(defs, job="counting")
    assert len(pipeline.manifests("counting.count")) == 1


def test_the_check_uses_all_of_the_code_locations_settings(pipeline):
    (asset,) = assets_with("a")
    pipeline.run(pipeline.define([asset]))
    evaluation = check_only(pipeline, pipeline.define([asset], checks=True, max_file_bytes=1), asset)
    assert not evaluation.passed
    assert "larger than the limit" in evaluation.description


def test_a_key_of_ours_that_is_not_read_is_logged(pipeline, capfd):
    pipeline.run(pipeline.define([dg.asset(name="a", metadata={"runfacts/pth": "a.csv"})(lambda: 1)]))
    assert "runfacts does not read the metadata runfacts/pth of a" in capfd.readouterr().err
