"""Assets on the filesystem IO manager, and what wrapping must leave as it is."""

import hashlib
import os
from unittest.mock import ANY

import dagster as dg
import pytest
from blake3 import blake3

import runfacts
from runfacts_dagster import manifest_io_manager, with_manifests
from tests.dagster.helpers import gaps, inputs, metadata, outputs, parameters, verify_as_shown
from tests.support import stored_manifests, write


class Scale(dg.Config):
    factor: int = 2


@dg.asset
def numbers():
    runfacts.current().input("raw", "raw.txt")
    with open("raw.txt") as stream:
        return [int(word) for word in stream.read().split()]


@dg.asset(code_version="3", key_prefix="marts")
def scaled(config: Scale, numbers):
    return [number * config.factor for number in numbers]


ASSETS = [numbers, scaled]


@pytest.fixture(autouse=True)
def raw(pipeline):
    return write(pipeline.folder / "raw.txt", "1 2 3")


def test_each_asset_gets_a_manifest_that_names_its_producer(pipeline):
    result = pipeline.run(pipeline.define(ASSETS))

    run = pipeline.latest("marts/scaled")
    stored = (pipeline.folder / "io/marts/scaled").read_bytes()
    assert outputs(run)["marts/scaled"] == {
        "id": "marts/scaled",
        "root": "io.io_manager",
        "path": "marts/scaled",
        "kind": "file",
        "bytes": len(stored),
        "digests": {"blake3": blake3(stored).hexdigest()},
        "format": "pickle",
        "value": ANY,
    }
    assert inputs(run)["numbers"]["producers"] == [pipeline.id_of("numbers")]
    assert "parents" not in run
    assert (run["runId"], run["transformation"]["version"]) == (result.run_id, "3")
    assert [one["path"].rpartition("/")[2] for one in run["transformation"]["code"]] == ["test_plain.py"]
    assert (parameters(run), gaps(run)) == ({"factor": 2}, [])
    assert pipeline.outcomes() == [("numbers", "succeeded"), ("marts/scaled", "succeeded")]


def test_the_metadata_holds_a_command_that_verifies_the_chain(pipeline, raw):
    result = pipeline.run(pipeline.define(ASSETS))

    shown = metadata(result, "marts/scaled")
    assert shown["runfacts/manifest_id"] == pipeline.id_of("marts/scaled")
    assert shown["runfacts/complete"] is True
    assert shown["runfacts/parents"] == pipeline.id_of("numbers")[:12]
    assert (
        shown["runfacts/digest"]
        == "blake3:" + blake3((pipeline.folder / "io/marts/scaled").read_bytes()).hexdigest()
    )
    assert verify_as_shown(result, "numbers").verdict == (0, "verification-complete")
    raw.write_text("1 2 4")
    assert verify_as_shown(result, "numbers").verdict == (1, "input-digest-mismatch")


def test_a_rerun_is_reproduced(pipeline):
    defs = pipeline.define(ASSETS)
    pipeline.run(defs)
    pipeline.run(defs)
    assert pipeline.cli("compare", "marts/scaled~1", "marts/scaled").verdict == (0, "runs-reproduced")


@pytest.mark.parametrize(
    "inner",
    [
        lambda base: dg.FilesystemIOManager(base_dir=base),
        lambda base: dg.fs_io_manager.configured({"base_dir": base}),
        lambda base: dg.FilesystemIOManager(base_dir=base).create_io_manager(None),
    ],
    ids=["pythonic", "legacy", "instance"],
)
def test_an_io_manager_alone_records_its_assets(pipeline, inner):
    manager = manifest_io_manager(inner(str(pipeline.folder / "io")), store=pipeline.store, strict=True)
    result = dg.materialize(ASSETS, resources={"io_manager": manager})

    assert metadata(result, "marts/scaled")["runfacts/manifest_id"] == pipeline.id_of("marts/scaled")
    assert inputs(pipeline.latest("marts/scaled"))["numbers"]["producers"] == [pipeline.id_of("numbers")]
    assert set(inputs(pipeline.latest("numbers"))) == {"raw"}


def test_a_shared_legacy_manager_is_not_marked_and_can_be_configured_later(pipeline):
    marked = manifest_io_manager(dg.fs_io_manager, store=pipeline.store)
    dg.materialize([numbers], resources={"io_manager": dg.fs_io_manager})
    assert pipeline.manifests() == []
    dg.materialize([numbers], resources={"io_manager": marked.configured({"base_dir": "elsewhere"})})
    assert outputs(pipeline.latest("numbers"))["numbers"]["bytes"] == os.path.getsize("elsewhere/numbers")


def test_the_same_assets_outside_the_wrapped_definitions_are_not_recorded(pipeline):
    pipeline.define(ASSETS)
    result = dg.materialize(ASSETS)
    assert pipeline.manifests() == []
    assert "runfacts/manifest_id" not in metadata(result, "numbers")
    assert scaled(Scale(), [1]) == [2]


def _trace(result):
    found = []
    for event in result.all_events:
        given = event.materialization.metadata if event.is_step_materialization else {}
        theirs = {name: value for name, value in given.items() if not name.startswith("runfacts/")}
        found.append((event.event_type_value, event.step_key, theirs))
    return found


def _stored(folder):
    files = (path for path in (folder / "io").rglob("*") if path.is_file())
    return {path: hashlib.sha256(path.read_bytes()).digest() for path in files}


def test_wrapping_changes_neither_bytes_nor_events(pipeline):
    @dg.multi_asset(specs=[dg.AssetSpec("a"), dg.AssetSpec("b", deps=["a"])])
    def pair():
        yield dg.MaterializeResult(asset_key="a", metadata={"rows": 1})
        yield dg.MaterializeResult(asset_key="b")

    @dg.asset_check(asset=numbers, blocking=True)
    def positive(numbers):
        return dg.AssetCheckResult(passed=min(numbers) > 0)

    assets = [*ASSETS, pair, positive]
    plain = _trace(pipeline.run(pipeline.define(assets, wrap=False)))
    before = _stored(pipeline.folder)
    assert _trace(pipeline.run(pipeline.define(assets))) == plain
    assert _stored(pipeline.folder) == before
    assert len(pipeline.manifests()) == 4


def test_wrapping_twice_changes_nothing(pipeline):
    once = pipeline.define(ASSETS, checks=True)
    assert with_manifests(once) is once
    twice = with_manifests(once, store=pipeline.store, strict=True, checks=True)
    assert _trace(pipeline.run(twice)) == _trace(pipeline.run(once))
    assert len(pipeline.manifests()) == 4


def test_definitions_that_were_wrapped_apart_can_be_merged(pipeline):
    parts = [with_manifests(dg.Definitions(assets=[one]), store=pipeline.store) for one in ASSETS]
    pipeline.run(dg.Definitions.merge(*parts))
    assert len(pipeline.manifests()) == 2


def test_lazy_definitions_stay_lazy(pipeline):
    loads = []

    @dg.definitions
    def lazy():
        loads.append(1)
        return dg.Definitions(assets=ASSETS)

    wrapped = with_manifests(lazy, store=pipeline.store)
    assert loads == []
    pipeline.run(wrapped())
    assert len(pipeline.manifests()) == 2


def test_a_schedule_that_targets_an_asset_still_loads_and_is_recorded(pipeline):
    @dg.schedule(target=[numbers], cron_schedule="@daily")
    def nightly():
        return {}

    defs = with_manifests(dg.Definitions(assets=ASSETS, schedules=[nightly]), store=pipeline.store)
    dg.Definitions.validate_loadable(defs)
    pipeline.run(defs, job=defs.resolve_schedule_def("nightly").job_name)
    assert pipeline.outcomes() == [("numbers", "succeeded")]


def test_an_unwritable_store_fails_no_step(pipeline):
    store = write(pipeline.folder / "a-file", "") / "store"
    result = pipeline.run(pipeline.define(ASSETS, store=store, strict=False))

    shown = metadata(result, "marts/scaled")
    assert shown["runfacts/complete"] is False
    assert "Not a directory" in shown["runfacts/problem"]
    lines = [one.user_message for one in pipeline.instance.all_logs(result.run_id)]
    assert len([line for line in lines if line.startswith("runfacts could not record")]) == 2


def test_under_strict_an_unwritable_store_stops_the_step_before_its_body(pipeline):
    store = write(pipeline.folder / "a-file", "") / "store"
    result = pipeline.run(pipeline.define(ASSETS, store=store), succeeds=False)
    assert "runfacts could not record numbers" in result.failure_data_for_node("numbers").error.message
    assert not (pipeline.folder / "io").exists()


def test_skipped_steps_leave_nothing(pipeline):
    result = pipeline.run(pipeline.define(ASSETS, skip=["marts/*"]))
    assert pipeline.outcomes() == [("numbers", "succeeded")]
    assert not any(name.startswith("runfacts/") for name in metadata(result, "marts/scaled"))


def test_settings_come_from_the_file_beside_the_pipeline(pipeline):
    write(pipeline.folder / "project/runfacts.toml", 'store = "facts"\nroot = "."\n')
    module = pipeline.load(
        """
        import dagster as dg
        from runfacts_dagster import with_manifests

        @dg.asset
        def one():
            return 1

        defs = with_manifests(dg.Definitions(assets=[one]))
        """,
        "project/definitions.py",
    )
    pipeline.run(module.defs)
    (manifest,) = stored_manifests(pipeline.folder / "project/facts")
    (code,) = manifest["run"]["transformation"]["code"]
    assert (code.get("root"), code["path"]) == (None, "definitions.py")


def test_bad_settings_are_named_and_break_no_code_location(pipeline, caplog):
    with pytest.raises(TypeError, match="did you mean 'store'"):
        with_manifests(dg.Definitions(), stor="x")
    with pytest.raises(TypeError, match="takes Definitions, not list"):
        with_manifests(ASSETS)
    with pytest.raises(TypeError, match="takes an IO manager, not str"):
        manifest_io_manager("io")
    pipeline.run(with_manifests(dg.Definitions(assets=ASSETS), algorithm="md5"))
    assert "runfacts could not record this code location: a setting is not valid" in caplog.text
    with pytest.raises(runfacts.RecordingError):
        with_manifests(dg.Definitions(assets=ASSETS), algorithm="md5", strict=True)
