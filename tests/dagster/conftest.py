import importlib.util
import sys
import textwrap
from itertools import count

import dagster as dg
import pytest

from runfacts.pycode.project import code_root_of
from runfacts.settings import Settings
from runfacts.store.store import Store
from runfacts_dagster import with_manifests
from tests.support import cli, stored_manifests, write

_numbers = count()


class Pipeline:
    """A folder with a store, a Dagster instance and a filesystem IO manager."""

    def __init__(self, folder, instance):
        self.folder = folder
        self.instance = instance
        self.store = folder / "store"

    def define(self, assets=(), *, resources=None, jobs=(), wrap=True, **settings):
        resources = {
            "io_manager": dg.FilesystemIOManager(base_dir=str(self.folder / "io")),
            **(resources or {}),
        }
        defs = dg.Definitions(assets=assets, jobs=jobs, resources=resources)
        return with_manifests(defs, **{"store": self.store, "strict": True, **settings}) if wrap else defs

    def run(self, defs, *selection, job=None, succeeds=True, **options):
        definition = defs.resolve_job_def(job) if job else defs.resolve_implicit_global_asset_job_def()
        keys = [dg.AssetKey.from_user_string(name) for name in selection] or None
        result = definition.execute_in_process(
            instance=self.instance, asset_selection=keys, raise_on_error=succeeds, **options
        )
        assert result.success == succeeds
        return result

    def load(self, source, name="definitions.py"):
        """Write a module and import it anew."""
        file = write(self.folder / name, textwrap.dedent(source))
        spec = importlib.util.spec_from_file_location(f"pipeline_{next(_numbers)}", file)
        module = importlib.util.module_from_spec(spec)
        sys.modules["pipeline_under_test"] = module
        exec(compile(file.read_text(), file, "exec"), module.__dict__)
        return module

    def manifests(self, step=None, partition=None):
        return [
            manifest
            for manifest in stored_manifests(self.store)
            if step in (None, manifest["run"]["transformation"]["id"])
            and partition in (None, manifest["run"]["context"].get("partition"))
        ]

    def latest(self, step, partition=None):
        return self.manifests(step, partition)[-1]["run"]

    def id_of(self, step, partition=None):
        return self.manifests(step, partition)[-1]["integrity"]["digest"]

    def outcomes(self):
        """How each attempt ended, as (step, outcome), oldest first."""

        attempts = Store(Settings(store=str(self.store))).attempts
        found = [(attempts.read_start(one.id), one.outcome) for one in attempts.find("")]
        found.sort(key=lambda pair: pair[0].started_at)
        return [(start.run.transformation.id, outcome) for start, outcome in found]

    def cli(self, *arguments):
        roots = {"io.io_manager": self.folder / "io", "fs": "/", "code": CODE_ROOT}
        flags = [word for name, base in roots.items() for word in ("--root", f"{name}={base}")]
        return cli(*arguments, "--store", self.store, *(flags if arguments[0] == "verify" else ()))


CODE_ROOT = code_root_of(__file__)


@pytest.fixture
def pipeline(here, monkeypatch):
    monkeypatch.delenv("DAGSTER_HOME", raising=False)
    monkeypatch.syspath_prepend(here)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    before = set(sys.modules)
    (here / "instance").mkdir()
    with dg.DagsterInstance.ephemeral(tempdir=str(here / "instance")) as instance:
        yield Pipeline(here, instance)
    for name in set(sys.modules) - before:
        if str(getattr(sys.modules[name], "__file__", "")).startswith(str(here)):
            del sys.modules[name]
