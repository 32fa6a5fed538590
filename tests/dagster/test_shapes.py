"""Multi-assets, graphs, async bodies, retries, failures and plain ops."""

import asyncio
from concurrent.futures import ThreadPoolExecutor

import dagster as dg
import pytest

import runfacts
from runfacts_dagster import with_manifests
from tests.dagster.helpers import gaps, inputs, outputs, parameters, unseen, verify_as_shown
from tests.support import write


@dg.asset
def left():
    return 1


@dg.asset
def right():
    return 2


@dg.multi_asset(
    outs={name: dg.AssetOut(is_required=False) for name in "abc"},
    internal_asset_deps={"a": {dg.AssetKey("left")}, "b": {dg.AssetKey("right")}, "c": {dg.AssetKey("a")}},
    can_subset=True,
)
def three(context: dg.AssetExecutionContext, left, right):
    for name, value in (("a", left), ("b", right), ("c", 3)):
        if dg.AssetKey(name) in context.selected_asset_keys:
            yield dg.Output(value, name)


def producers(run):
    return {name: entry.get("producers") for name, entry in inputs(run).items()}


def test_each_asset_of_a_multi_asset_descends_from_its_own_deps(pipeline):
    defs = pipeline.define([left, right, three])
    pipeline.run(defs)
    pipeline.run(defs)
    for asset, parent in (("a", "left"), ("b", "right"), ("c", "a")):
        run = pipeline.latest(asset)
        assert (producers(run), gaps(run), list(outputs(run))) == (
            {parent: [pipeline.id_of(parent)]},
            [],
            [asset],
        )
        assert "parents" not in run
    assert unseen(pipeline.latest("a")) == ["right"]


@pytest.mark.parametrize(("asset", "parent"), [("b", "right"), ("c", "a")])
def test_a_subset_records_only_what_was_selected(pipeline, asset, parent):
    defs = pipeline.define([left, right, three])
    pipeline.run(defs)
    before = len(pipeline.outcomes())
    pipeline.run(defs, asset)
    assert pipeline.outcomes()[before:] == [(asset, "succeeded")]
    assert producers(pipeline.latest(asset)) == {parent: [pipeline.id_of(parent)]}


def test_specs_without_locations_descend_from_this_runs_siblings(pipeline):
    @dg.multi_asset(specs=[dg.AssetSpec("staged"), dg.AssetSpec("mart", deps=["staged"])])
    def models():
        pass

    defs = pipeline.define([models])
    pipeline.run(defs)
    pipeline.run(defs)
    assert pipeline.latest("mart")["parents"] == [pipeline.id_of("staged")]


def test_the_body_of_a_multi_asset_declares_each_output_by_its_key(pipeline):
    @dg.multi_asset(specs=[dg.AssetSpec("x"), dg.AssetSpec("y")])
    def both():
        for name in "xy":
            runfacts.current().output(name, name)
            write(name, name * 2)

    pipeline.run(pipeline.define([both], root=pipeline.folder))
    assert [{name: one["path"] for name, one in outputs(pipeline.latest(key)).items()} for key in "xy"] == [
        {"x": "x"},
        {"y": "y"},
    ]


def test_an_optional_asset_that_is_not_yielded_is_skipped(pipeline):
    @dg.asset(output_required=False)
    def maybe():
        yield from ()

    pipeline.run(pipeline.define([maybe]))
    assert (pipeline.outcomes(), pipeline.manifests()) == ([("maybe", "skipped")], [])


def test_when_a_multi_asset_fails_midway_its_materialized_assets_stand(pipeline):
    @dg.multi_asset(outs={"done": dg.AssetOut(), "broken": dg.AssetOut()})
    def halfway():
        yield dg.Output(1, "done")
        raise ValueError

    pipeline.run(pipeline.define([halfway]), succeeds=False)
    assert sorted(pipeline.outcomes()) == [("broken", "failed"), ("done", "succeeded")]


def test_a_graph_asset_is_traced_through_its_ops(pipeline):
    @dg.op
    def double(number):
        return number * 2

    @dg.op
    def add(one, other):
        return one + other

    @dg.graph
    def quadruple(number):
        return double(double(number))

    @dg.graph_asset
    def total(left, right):
        return add(quadruple(left), right)

    defs = pipeline.define([left, right, total])
    result = pipeline.run(defs)
    assert producers(pipeline.latest("total")) == {
        "right": [pipeline.id_of("right")],
        "total.quadruple.double_2.result": [pipeline.id_of("total.quadruple.double_2")],
    }
    assert producers(pipeline.latest("total.quadruple.double")) == {"left": [pipeline.id_of("left")]}
    assert verify_as_shown(result, "total", "--chain").code == 0
    pipeline.run(defs)
    assert pipeline.cli("compare", "total~1", "total").verdict == (0, "runs-reproduced")
    write("io/left", "edited")
    assert pipeline.cli("verify", "total", "--chain").code == 1


def test_async_bodies_and_threads_can_declare(pipeline):
    write("source.txt", "1")

    @dg.asset
    async def awaited():
        await asyncio.sleep(0)
        runfacts.current().input("source", "source.txt")
        return 1

    @dg.asset
    async def streamed(awaited):
        with ThreadPoolExecutor() as pool:
            pool.submit(lambda: runfacts.current().input("source", "source.txt")).result()
        yield dg.Output(awaited)

    pipeline.run(pipeline.define([awaited, streamed]))
    assert list(inputs(pipeline.latest("awaited"))) == ["source"]
    assert list(inputs(pipeline.latest("streamed"))) == ["awaited", "source"]


def test_each_retry_is_an_attempt(pipeline):
    @dg.asset(retry_policy=dg.RetryPolicy(max_retries=2))
    def flaky(context: dg.AssetExecutionContext):
        if context.retry_number < 2:
            runfacts.current().input("only-then", write("then.txt", "1"))
            raise ValueError
        return 1

    pipeline.run(pipeline.define([flaky]))
    assert pipeline.outcomes() == [("flaky", "failed"), ("flaky", "failed"), ("flaky", "succeeded")]
    (manifest,) = pipeline.manifests()
    assert (manifest["run"]["context"]["attempt"], inputs(manifest["run"])) == (3, {})


def test_a_step_that_fails_after_its_manifest_is_no_producer(pipeline):
    @dg.asset
    def doomed():
        yield dg.Output(1)
        raise ValueError

    @dg.asset
    def child(doomed):
        return doomed

    defs = pipeline.define([doomed, child], gate=True)
    pipeline.run(defs, succeeds=False)
    assert pipeline.cli("verify", pipeline.id_of("doomed")).verdict == (1, "run-failed")
    pipeline.run(defs, "child")
    entry = inputs(pipeline.latest("child"))["doomed"]
    assert (entry.get("producers"), entry["producerUnknown"]) == (None, True)
    assert "parents" not in pipeline.latest("child")


def test_a_failed_blocking_check_in_the_step_fails_its_attempt(pipeline):
    @dg.asset(check_specs=[dg.AssetCheckSpec("sane", asset="checked", blocking=True)])
    def checked():
        yield dg.Output(1)
        yield dg.AssetCheckResult(passed=False)

    pipeline.run(pipeline.define([checked]), succeeds=False)
    assert pipeline.outcomes() == [("checked", "failed")]


def test_a_failure_to_load_an_input_is_a_failed_attempt(pipeline):
    pipeline.run(pipeline.define([left, right, three]), "a", succeeds=False)
    assert pipeline.outcomes() == [("a", "failed")]


def test_a_job_of_ops_with_dynamic_outputs(pipeline):
    @dg.op(out=dg.DynamicOut())
    def split(count: int = 2):
        for number in range(count):
            yield dg.DynamicOutput(number, f"n{number}")

    @dg.op
    def square(number):
        return number**2

    @dg.op
    def publish(squares):
        runfacts.current().output("total", "total.txt")
        write("total.txt", str(sum(squares)))

    @dg.job
    def sums():
        publish(split().map(square).collect())

    pipeline.run(pipeline.define(jobs=[sums]), job="sums")

    assert parameters(pipeline.latest("sums.split")) == {"inputs.count": 2}
    assert list(outputs(pipeline.latest("sums.split"))) == ["sums.split.result@n0", "sums.split.result@n1"]
    squares = {
        one["run"]["context"]["step"]: one["integrity"]["digest"] for one in pipeline.manifests("sums.square")
    }
    assert producers(pipeline.latest("sums.publish")) == {
        "sums.square.result@n0": [squares["square[n0]"]],
        "sums.square.result@n1": [squares["square[n1]"]],
    }
    assert list(outputs(pipeline.latest("sums.publish"))) == ["total"]
    assert pipeline.cli("verify", "total", "--chain").code == 0


def test_ops_that_only_run_in_order_have_declared_parents(pipeline):
    @dg.op(out=dg.Out(dg.Nothing))
    def before():
        pass

    @dg.op(ins={"start": dg.In(dg.Nothing)})
    def after():
        return 1

    @dg.job(resource_defs={"io_manager": dg.FilesystemIOManager(base_dir="own")})
    def ordered():
        after(start=before())

    nightly = dg.ScheduleDefinition(job=ordered, cron_schedule="@daily")
    pipeline.run(with_manifests(dg.Definitions(schedules=[nightly]), store=pipeline.store), job="ordered")
    assert gaps(pipeline.latest("ordered.before")) == ["outputs-undeclared"]
    run = pipeline.latest("ordered.after")
    assert (run["parents"], unseen(run)) == ([pipeline.id_of("ordered.before")], ["ordered.before"])


def test_an_op_that_takes_an_asset(pipeline):
    @dg.op
    def show(number):
        return str(number)

    @dg.job
    def showing():
        show(left.to_source_asset())

    defs = pipeline.define([left], jobs=[showing])
    pipeline.run(defs, "left")
    pipeline.run(defs, job="showing")
    assert producers(pipeline.latest("showing.show")) == {"left": [pipeline.id_of("left")]}


def test_a_named_job_knows_that_an_asset_outside_it_has_a_producer(pipeline):
    @dg.asset
    def child(left):
        return left

    assets, jobs = [left, child], [dg.define_asset_job("only_child", [child])]
    pipeline.run(pipeline.define(assets, wrap=False))
    pipeline.run(pipeline.define(assets, jobs=jobs), job="only_child")
    assert inputs(pipeline.latest("child"))["left"]["producerUnknown"] is True
    assert pipeline.cli("verify", "child", "--chain").code == 2
