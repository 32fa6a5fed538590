"""`runfacts doctor dagster`: each step that would be recorded incompletely, and the line that fixes it."""

import ast
import inspect
import json
import typing
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.code import closure_of, definition_of, name_of
from runfacts.adapter.planning import Advice, Checkup, Shortcoming, checkup, shortcomings
from runfacts.adapter.settings import Settings, without_credentials
from runfacts.adapter.steps import Dataset, find_locator, is_database, meaning
from runfacts_dagster import internals
from runfacts_dagster.declared import PATH, URI
from runfacts_dagster.describe import OpDescription, describe_job
from runfacts_dagster.loading import LoadError, load_target
from runfacts_dagster.project import project_of

_WRAP = "defs = runfacts_dagster.with_manifests(defs)"


_RESULTS = ("MaterializeResult", "AssetCheckResult", "AssetMaterialization", "AssetObservation")

_ON_FILES = ("FilesystemIOManager", "UPathIOManager", "S3PickleIOManager", "GCSPickleIOManager")

_LEGACY_ON_FILES = (
    "default_job_io_manager",
    "fs_io_manager",
    "s3_pickle_io_manager",
    "gcs_pickle_io_manager",
)


class Body(NamedTuple):
    gives_value: bool = True
    declares_input: bool = False
    declares_output: bool = False


def examine(target: str, overrides: Mapping[str, object]) -> Checkup:
    try:
        loaded = load_target(target, overrides)
    except LoadError as error:
        return Checkup(0, [], [str(error)])
    # A job's default config can add to what is amiss with an asset, so every job is looked at.
    steps = [
        (job, one) for job in loaded.repository.get_all_jobs() for one in describe_job(job, loaded.project)
    ]
    settings = loaded.project.settings
    written = {
        name: fault for job, one in steps for name, fault in _faults_of_outputs(job, one, settings).items()
    }
    advice: dict[tuple[str, str], Advice] = {}
    for job, described in steps:
        name = described.step.name
        if project_of(job, described.handle) is None:
            advice.setdefault((name, "the step"), Advice(name, "the step", "not-recorded", _WRAP))
        for one in _advise(job, described, written, settings):
            advice.setdefault((name, one.subject), one)
    specs = ((described.step, settings) for _, described in steps)
    return checkup(specs, sorted(advice.values(), key=lambda given: given.step), [])


def _advise(
    job: dg.JobDefinition,
    described: OpDescription,
    written: Mapping[str, tuple[str, str] | None],
    settings: Settings,
) -> Iterator[Advice]:
    step, body = described.step, body_of(job.get_op(described.handle).definition)
    for dataset in step.inputs:
        if written.get(dataset.id):
            fault = written[dataset.id]
        elif dataset.id in described.loaded and dataset.place.path is None:
            fault = _fault_of_manager(job, described.loaded[dataset.id], settings)
        elif dataset.id in written:
            fault = None  # its manifest will say where it lies
        else:
            fault = _fault_of_location(described, dataset, settings)
        if fault and not (body.declares_input and fault[0] == "no-location"):
            yield Advice(step.name, f"input {dataset.id}", *fault)
    for dataset in step.outputs:
        if fault := written[dataset.id]:
            yield Advice(step.name, f"output {dataset.id}", *fault)
    for found in shortcomings(replace(step, inputs=(), outputs=()), settings):
        if found.reason != "outputs-undeclared" or not (step.outputs or body.declares_output):
            yield Advice(step.name, f"{found.kind} {found.subject}", found.reason, _fix(found))


def _faults_of_outputs(
    job: dg.JobDefinition, described: OpDescription, settings: Settings
) -> dict[str, tuple[str, str] | None]:
    """Return the reason and the fix for each output that would get no digest, and None for the others."""
    body = body_of(job.get_op(described.handle).definition)
    faults: dict[str, tuple[str, str] | None] = {}
    for dataset in described.step.outputs:
        if body.declares_output:
            faults[dataset.id] = None
        elif body.gives_value and dataset.id in described.stored:
            fault = _fault_of_manager(job, described.stored[dataset.id], settings)
            faults[dataset.id] = (
                _fault_of_location(described, dataset, settings) if fault and dataset.place.path else fault
            )
        else:
            faults[dataset.id] = _fault_of_location(described, dataset, settings)
    # An asset that is alone in its op stands for whatever the op is seen to write.
    is_seen = settings.observe and len(job.get_op(described.handle).definition.output_defs) <= 1
    return {
        id: None if is_seen and fault and fault[0] == "no-location" else fault for id, fault in faults.items()
    }


def _fault_of_manager(job: dg.JobDefinition, key: str, settings: Settings) -> tuple[str, str] | None:
    reason, name = manager_reason(job.resource_defs.get(key), settings)
    fixes = {
        "no-locator": f"with_manifests(defs, locators={{{name}: lambda manager, context: PATH}})",
        "kept-in-memory": f'resources={{"{key}": dg.FilesystemIOManager()}}',
    }
    return (
        None if reason is None or (reason == "no-locator" and settings.observe) else (reason, fixes[reason])
    )


def _fault_of_location(
    described: OpDescription, dataset: Dataset, settings: Settings
) -> tuple[str, str] | None:
    alone = replace(described.step, code=(), gaps=(), inputs=(), outputs=(dataset,))
    reason = next((one.reason for one in shortcomings(alone, settings) if one.kind == "output"), None)
    if reason is None:
        return None
    if reason == "no-root":
        prefix = "/".join(without_credentials(dataset.place.path or "").split("/")[:3])
        return reason, f'with_manifests(defs, roots={{"NAME": "{prefix}"}})'
    if reason == "no-database-root":
        return (
            reason,
            'with_manifests(defs, roots={"warehouse": "duckdb:///FILE"})  # or postgresql://HOST/DATABASE',
        )
    if reason != "no-location":
        return reason, meaning(reason).remedy or "Check its runfacts/path."
    if described.asset is None and dataset.id not in described.assets:
        return reason, 'runfacts.current().output("NAME", PATH)  # in the body'
    return reason, f"metadata={json.dumps(_declaration(dataset, settings))}  # on the asset {dataset.id}"


def _declaration(dataset: Dataset, settings: Settings) -> dict[str, str]:
    """Where a database is a root, an asset with no place is likely to be the table of its name."""
    root = next((name for name, base in sorted(settings.roots.items()) if is_database(base)), None)
    if root is None:
        return {PATH: "PATH"}
    return {"runfacts/root": root, PATH: ".".join(dataset.id.split("/")[-2:])}


def _fix(found: Shortcoming) -> str:
    if found.reason == "may-hold-credential":
        return f'with_manifests(defs, secret=["{found.subject}"])  # or allow=[...], if it holds none'
    if found.reason == "not-plain":
        return f'with_manifests(defs, allow=["{found.subject}"])  # if it is no secret'
    if found.reason == "outputs-undeclared":
        return 'runfacts.current().output("NAME", PATH)  # in the body'
    return meaning(found.reason).remedy or "See docs/dagster.md."


def body_of(op: dg.OpDefinition) -> Body:
    statements = getattr(definition_of(internals.body_of(op)), "body", None)
    if not isinstance(statements, list):
        return Body()
    nodes = [node for statement in statements for node in ast.walk(statement)]
    names = {name_of(node) for node in nodes}
    keys = {
        key.value
        for node in nodes
        if isinstance(node, ast.Dict)
        for key in node.keys
        if isinstance(key, ast.Constant)
    }
    given = (node.value for node in nodes if isinstance(node, ast.Return | ast.Yield | ast.YieldFrom))
    return Body(
        gives_value=any(map(_is_value, given)),
        declares_input={"current", "input"} <= names,
        declares_output={"current", "output"} <= names or not keys.isdisjoint((PATH, URI, "path")),
    )


def manager_reason(definition: dg.ResourceDefinition | None, settings: Settings) -> tuple[str | None, str]:
    """Return why a manager's data would get no digest, if it would not, and the manager's name."""
    if definition is None:
        return None, ""
    kinds = _classes_of(definition)
    function = getattr(definition.resource_fn, "__name__", "")
    names = {base.__name__ for kind in kinds for base in kind.__mro__}
    label = kinds[-1].__name__ if kinds else "ITS_CLASS"
    if any(find_locator(kind, settings) for kind in kinds):
        return None, label
    if not names.isdisjoint(_ON_FILES) or function.startswith(_LEGACY_ON_FILES):
        return None, label
    if "InMemoryIOManager" in names or function == "mem_io_manager":
        return "kept-in-memory", label
    if "DuckDBIOManager" in names or function == "duckdb_io_manager":
        return None, label
    return "no-locator", label


def _classes_of(definition: Any) -> list[type]:
    """Return the classes that a definition names: its own, and that which it says it makes."""
    own = getattr(definition, "configurable_resource_cls", None)
    maker = getattr(own, "create_io_manager", None) or definition.resource_fn
    try:
        made = typing.get_type_hints(maker).get("return")
    except (NameError, TypeError):
        made = None
    held = dict(closure_of(maker)).values() if inspect.isfunction(maker) else ()
    found = [own, made, *(type(one) for one in held if isinstance(one, dg.IOManager))]
    return [kind for kind in found if isinstance(kind, type) and kind is not dg.IOManager]


def _is_value(node: ast.expr | None) -> bool:
    if node is None or (isinstance(node, ast.Constant) and node.value is None):
        return False
    if isinstance(node, ast.Call) and name_of(node.func) in (
        *_RESULTS,
        "get_materialize_result",
        "get_results",
    ):
        return any(keyword.arg == "value" for keyword in node.keywords)
    return True
