"""The multiprocess executor, where each step loads the definitions anew in a process of its own."""

import os

import dagster as dg

from tests.dagster.helpers import inputs, metadata, parameters, verify_as_shown
from tests.support import write

DEFINITIONS = """
import os, signal
import dagster as dg
import runfacts
from runfacts_dagster import with_manifests

class Size(dg.Config):
    count: int = 3

@dg.asset(metadata={"runfacts/path": "rows.txt"}, retry_policy=dg.RetryPolicy(max_retries=1))
def rows(context: dg.AssetExecutionContext, config: Size) -> None:
    if context.retry_number == 0:
        raise ValueError
    with open("rows.txt", "w") as stream:
        stream.write("x" * config.count)

@dg.asset(deps=[rows])
def length():
    with open("unit.txt") as unit, open("note.txt", "w") as note:
        note.write(unit.read())
    return os.path.getsize("rows.txt")

@dg.asset(metadata={"runfacts/path": "half.txt"})
def killed(length) -> None:
    with open("half.txt", "w") as stream:
        stream.write("ha")
    os.kill(os.getpid(), signal.SIGKILL)

@dg.asset(deps=[killed])
def survivor():
    return 1

quickly = {"forkserver": {"preload_modules": ["dagster"]}}
defs = with_manifests(dg.Definitions(
    assets=[rows, length, killed, survivor],
    jobs=[dg.define_asset_job("everything")],
    resources={"io_manager": dg.FilesystemIOManager(base_dir="io")},
    executor=dg.multiprocess_executor.configured({"start_method": quickly}),
), store="store", gate=True, strict=True)

def job():
    return defs.resolve_job_def("everything")
"""


def test_a_retry_a_chain_and_a_killed_step(pipeline):
    file = write(pipeline.folder / "spread.py", DEFINITIONS)
    write("unit.txt", "bytes")
    import spread

    job = dg.build_reconstructable_job("spread", "job", reconstructor_working_directory=str(file.parent))
    with dg.instance_for_test() as instance, dg.execute_job(job, instance) as result:
        assert not result.success
        assert metadata(result, "length")["runfacts/manifest_id"] == pipeline.id_of("length")
        assert verify_as_shown(result, "length", "--chain").code == 0
    assert pipeline.outcomes() == [
        ("rows", "failed"),
        ("rows", "succeeded"),
        ("length", "succeeded"),
        ("killed", None),
    ]
    assert parameters(pipeline.latest("rows")) == {"count": 3}
    assert inputs(pipeline.latest("length"))["rows"]["producers"] == [pipeline.id_of("rows")]
    undeclared = [
        [
            os.path.basename(entry["path"])
            for entry in pipeline.latest("length")[side]
            if entry.get("observed")
        ]
        for side in ("inputs", "outputs")
    ]
    assert undeclared == [["unit.txt"], ["note.txt"]]

    # What the killed step left is nobody's output, and is not an edit from outside either.
    pipeline.run(spread.defs, "survivor")
    entry = inputs(pipeline.latest("survivor"))["killed"]
    assert (entry["bytes"], entry.get("producers"), entry["producerUnknown"]) == (2, None, True)
