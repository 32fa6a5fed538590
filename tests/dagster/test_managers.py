"""Every kind of IO manager: located, and left as it is."""

import json
import pickle
from contextlib import contextmanager
from pathlib import Path

import dagster as dg
import pytest
from blake3 import blake3

from runfacts.model.reasons import meaning
from runfacts_dagster import manifest_io_manager, with_manifests
from tests.dagster.helpers import gaps, inputs, metadata, outputs, unseen, verify_as_shown
from tests.support import write


def two_assets(**options):
    @dg.asset(**options)
    def first():
        return [1, 2]

    @dg.asset(**options)
    def second(first):
        return first * 2

    return [first, second]


class JsonFiles(dg.ConfigurableIOManager):
    folder: str

    def file(self, context):
        return Path(self.folder, "-".join(context.get_asset_identifier()) + ".json")

    def handle_output(self, context, obj):
        write(self.file(context), json.dumps(obj))

    def load_input(self, context):
        return json.loads(self.file(context).read_text())


class TextFiles(dg.UPathIOManager):
    extension = ".txt"

    def dump_to_path(self, context, obj, path):
        path.write_text(json.dumps(obj))

    def load_from_path(self, context, path):
        return json.loads(path.read_text())


def assert_linked(pipeline, file, blind=()):
    run = pipeline.latest("second")
    assert outputs(run)["second"]["digests"] == {"blake3": blake3(Path(file).read_bytes()).hexdigest()}
    assert inputs(run)["first"]["producers"] == [pipeline.id_of("first")]
    assert (gaps(run), unseen(run)) == ([], list(blind))


def test_the_default_manager_keeps_its_run_config(pipeline):
    defs = with_manifests(dg.Definitions(assets=two_assets()), store=pipeline.store, strict=True)
    result = pipeline.run(defs)
    assert_linked(pipeline, Path(pipeline.instance.storage_directory(), "second"))
    assert verify_as_shown(result, "second", "--chain").code == 0

    pipeline.run(defs, run_config={"resources": {"io_manager": {"config": {"base_dir": "chosen"}}}})
    assert_linked(pipeline, "chosen/second")


def test_a_manager_that_is_configured_at_launch(pipeline):
    defs = pipeline.define(
        two_assets(), resources={"io_manager": dg.FilesystemIOManager.configure_at_launch()}
    )
    pipeline.run(defs, run_config={"resources": {"io_manager": {"config": {"base_dir": "late"}}}})
    assert_linked(pipeline, "late/second")


def test_a_manager_given_to_one_asset(pipeline):
    own = dg.fs_io_manager.configured({"base_dir": "own"})
    pipeline.run(pipeline.define(two_assets(io_manager_def=own)))
    assert_linked(pipeline, "own/second")
    assert outputs(pipeline.latest("second"))["second"]["root"] == "io.second__io_manager"


def test_assets_that_were_given_their_resources(pipeline):
    assets = dg.with_resources(
        two_assets(io_manager_key="bound"), {"bound": dg.fs_io_manager.configured({"base_dir": "b"})}
    )
    pipeline.run(pipeline.define(assets))
    assert_linked(pipeline, "b/second")


def test_a_factory_with_a_nested_resource_is_torn_down_in_the_same_order(pipeline):
    log = []

    class Lease(dg.ConfigurableResource):
        @contextmanager
        def yield_for_execution(self, context):
            log.append("lease taken")
            yield self
            log.append("lease returned")

    class Factory(dg.ConfigurableIOManagerFactory):
        lease: Lease
        folder: str

        def create_io_manager(self, context):
            log.append("manager made")
            return TextFiles(Path(self.folder))

        def teardown_after_execution(self, context):
            log.append("manager closed")

    lease = Lease.configure_at_launch()
    resources = {"io_manager": Factory(lease=lease, folder="texts"), "lease": lease}
    pipeline.run(pipeline.define(two_assets(), resources=resources, wrap=False))
    plain, log[:] = list(log), []
    pipeline.run(pipeline.define(two_assets(), resources=resources))
    assert log == plain == ["lease taken", "manager made", "manager closed", "lease returned"]
    assert_linked(pipeline, "texts/second.txt", blind=["log"])


def test_a_marked_manager_can_still_be_nested_in_another_resource(pipeline):
    class Holder(dg.ConfigurableResource):
        manager: dg.ResourceDependency[dg.IOManager]

    manager = manifest_io_manager(dg.FilesystemIOManager.configure_at_launch(), store=pipeline.store)

    @dg.asset
    def held(holder: Holder):
        return holder.manager.base_dir[-3:]

    config = {"resources": {"io_manager": {"config": {"base_dir": "out"}}}}
    dg.materialize(
        [held], resources={"io_manager": manager, "holder": Holder(manager=manager)}, run_config=config
    )
    assert pickle.loads(Path("out/held").read_bytes()) == "out"
    assert unseen(pipeline.latest("held")) == ["holder", "io_manager"]


def test_a_legacy_generator_whose_handle_output_yields(pipeline):
    class Yielding(TextFiles):
        def handle_output(self, context, obj):
            yield dg.AssetMaterialization("side", metadata={"rows": len(obj)})
            self.make_directory(self._base_path)
            self.dump_to_path(context, obj, self._get_path(context))

    closed = []

    @dg.io_manager(config_schema={"folder": str})
    def legacy(context):
        yield Yielding(Path(context.resource_config["folder"]))
        closed.append(True)

    pipeline.run(
        pipeline.define(two_assets(), resources={"io_manager": legacy.configured({"folder": "old"})})
    )
    assert_linked(pipeline, "old/second.txt")
    assert closed == [True]


def test_unobserved_a_custom_manager_without_a_locator_says_so(pipeline):
    resources = {"io_manager": JsonFiles(folder="json")}
    result = pipeline.run(pipeline.define(two_assets(), resources=resources, observe=False))

    run = pipeline.latest("second")
    assert outputs(run)["second"]["unresolved"] == inputs(run)["first"]["unresolved"] == "no-locator"
    assert run["parents"] == [pipeline.id_of("first")]
    missing, (text, remedy) = metadata(result, "second")["runfacts/missing"], meaning("no-locator")
    assert missing == f"first, second: {text} (no-locator). {remedy}"
    assert verify_as_shown(result, "second").code == 2


@pytest.mark.parametrize("key", [JsonFiles, "JsonFiles"])
def test_a_locator_covers_a_custom_manager(pipeline, key):
    resources = {"io_manager": JsonFiles(folder="json")}
    result = pipeline.run(pipeline.define(two_assets(), resources=resources, locators={key: JsonFiles.file}))
    assert_linked(pipeline, "json/second.json")
    assert verify_as_shown(result, "second", "--chain").code == 0


def test_a_locator_that_raises_fails_no_step(pipeline):
    resources = {"io_manager": JsonFiles(folder="json")}
    pipeline.run(pipeline.define(two_assets(), resources=resources, locators={JsonFiles: lambda *_: 1 / 0}))
    assert outputs(pipeline.latest("second"))["second"]["unresolved"] == "locator-failed"


def test_an_input_manager_is_not_taken_for_the_manager_that_wrote(pipeline):
    @dg.input_manager
    def from_elsewhere():
        return [9]

    @dg.asset(ins={"first": dg.AssetIn(input_manager_key="other")})
    def second(first):
        return first

    pipeline.run(pipeline.define([two_assets()[0], second], resources={"other": from_elsewhere}))
    assert inputs(pipeline.latest("second"))["first"] == {"id": "first", "unresolved": "no-locator"}


def test_the_memory_manager_is_named(pipeline):
    pipeline.run(pipeline.define(two_assets(), resources={"io_manager": dg.InMemoryIOManager()}))
    assert outputs(pipeline.latest("second"))["second"]["unresolved"] == "kept-in-memory"


def test_a_configured_root_wins_over_the_managers(pipeline):
    pipeline.run(pipeline.define(two_assets(), roots={"lake": pipeline.folder}))
    entry = outputs(pipeline.latest("second"))["second"]
    assert (entry["root"], entry["path"]) == ("lake", "io/second")


def test_an_external_asset_loads_through_its_own_manager(pipeline):
    write("theirs/rates", pickle.dumps([3]))

    @dg.asset
    def priced(rates):
        return rates

    rates = dg.AssetSpec("rates").with_io_manager_key("theirs")
    pipeline.run(
        pipeline.define([rates, priced], resources={"theirs": dg.FilesystemIOManager(base_dir="theirs")})
    )
    entry = inputs(pipeline.latest("priced"))["rates"]
    assert (entry["root"], entry["path"], entry["bytes"]) == ("io.theirs", "rates", len(pickle.dumps([3])))
    assert "producerUnknown" not in entry


def test_an_asset_that_the_body_loads_by_hand_is_an_input(pipeline):
    @dg.asset
    def second(context: dg.AssetExecutionContext):
        return context.load_asset_value(dg.AssetKey("first")) * 2

    defs = pipeline.define(
        [two_assets()[0], second.map_asset_specs(lambda spec: spec.merge_attributes(deps=["first"]))]
    )
    pipeline.run(defs)
    assert_linked(pipeline, "io/second")
