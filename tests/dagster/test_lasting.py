"""A store that is known to vanish, and managers whose paths are no files."""

import dagster as dg
import pytest
from upath import UPath

from runfacts_dagster import with_manifests
from tests.dagster.helpers import metadata, outputs, parameters
from tests.support import everything_in, write
from tests.tokens import random_tokens


class DockerRunLauncher(dg.DefaultRunLauncher):
    pass


@dg.asset
def orders():
    return 1


def materialize_in_container(**settings):
    defs = with_manifests(dg.Definitions(assets=[orders]), **settings)
    with dg.DagsterInstance.ephemeral() as instance:
        instance._run_launcher = DockerRunLauncher()
        return defs.resolve_implicit_global_asset_job_def().execute_in_process(
            instance=instance, raise_on_error=False
        )


def test_a_default_store_in_a_runs_container_counts_as_not_recorded(pipeline):
    shown = metadata(materialize_in_container(), "orders")
    assert "would vanish with this run's container" in shown["runfacts/problem"]
    assert "runfacts/manifest_id" not in shown and not (pipeline.folder / ".runfacts").exists()
    assert not materialize_in_container(strict=True).success
    assert "runfacts/manifest_id" in metadata(materialize_in_container(store="kept"), "orders")


def test_a_manager_whose_paths_are_keys_of_a_service_is_not_taken_for_local_files(pipeline):
    class InService(dg.UPathIOManager):
        def path_exists(self, path):
            return False

        def make_directory(self, path):
            pass

        def dump_to_path(self, context, obj, path):
            pass

        def load_from_path(self, context, path):
            return 1

    write("orders/unrelated.py", "")
    pipeline.run(pipeline.define([orders], resources={"io_manager": InService(UPath())}))
    assert outputs(pipeline.latest("orders"))["orders"]["unresolved"] == "no-locator"


def test_no_token_in_a_runs_config_is_stored_or_shown(pipeline):
    class Alerts(dg.Config):
        targets: list[str]
        by_name: dict[str, int]
        region: str

    @dg.asset
    def report(config: Alerts):
        return 1

    tokens = random_tokens(seed=3, each=4)
    config = {"targets": tokens, "by_name": dict.fromkeys(tokens, 1), "region": "-".join(["eu", "west", "1"])}
    result = pipeline.run(pipeline.define([report]), run_config={"ops": {"report": {"config": config}}})
    shown = everything_in(pipeline.store).decode() + str(metadata(result, "report"))
    assert [token for token in tokens if token in shown] == []
    assert parameters(pipeline.latest("report"))["region"] == "eu-west-1"


def test_the_checks_survive_a_refresh_of_the_component_tree(pipeline):
    write("shop/__init__.py", "")
    write("shop/defs/__init__.py", "")
    write("shop/defs/assets.py", "import dagster as dg\n@dg.asset\ndef total(): return 1\n")
    import shop.defs

    tree = dg.ComponentTree.from_module(defs_module=shop.defs, project_root=pipeline.folder)
    if not hasattr(tree, "reload_with_state"):
        pytest.skip("this Dagster does not refresh a tree in place")
    defs = with_manifests(tree.build_defs(), checks=True, store=pipeline.store)
    reloaded = defs.get_repository_def().get_component_tree().reload_with_state(set())
    assert [key.name for key in reloaded.get_repository_def().asset_graph.asset_check_keys] == [
        "runfacts_verify"
    ]
