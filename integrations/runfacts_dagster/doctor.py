"""`runfacts doctor dagster`: each step that would be recorded incompletely, and the line that fixes it."""

from collections.abc import Iterator, Mapping

import dagster as dg
from msgspec.structs import replace

from runfacts.model.reasons import meaning
from runfacts.model.text import without_credentials
from runfacts.plans.doctor import Advice, Checkup, Shortcoming, shortcomings
from runfacts.recording.step import Dataset
from runfacts.settings import Settings
from runfacts_dagster.describe import Described, describe_job
from runfacts_dagster.foresight import body_of, manager_reason
from runfacts_dagster.loading import LoadError, load_target
from runfacts_dagster.project import project_of

_WRAP = "defs = runfacts_dagster.with_manifests(defs)"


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
    return Checkup(
        len({one.step.name for _, one in steps}), sorted(advice.values(), key=lambda one: one.step)
    )


def _advise(
    job: dg.JobDefinition,
    described: Described,
    written: Mapping[str, tuple[str, str] | None],
    settings: Settings,
) -> Iterator[Advice]:
    step, body = described.step, body_of(job.get_op(described.handle).definition)
    for dataset in step.inputs:
        if written.get(dataset.id):
            fault = written[dataset.id]
        elif dataset.id in described.loaded and dataset.location is None:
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
    job: dg.JobDefinition, described: Described, settings: Settings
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
                _fault_of_location(described, dataset, settings) if fault and dataset.location else fault
            )
        else:
            faults[dataset.id] = _fault_of_location(described, dataset, settings)
    return faults


def _fault_of_manager(job: dg.JobDefinition, key: str, settings: Settings) -> tuple[str, str] | None:
    reason, name = manager_reason(job.resource_defs.get(key), settings)
    fixes = {
        "no-locator": f"with_manifests(defs, locators={{{name}: lambda manager, context: PATH}})",
        "tables-off": "with_manifests(defs, tables=True)",
        "kept-in-memory": f'resources={{"{key}": dg.FilesystemIOManager()}}',
    }
    return None if reason is None else (reason, fixes[reason])


def _fault_of_location(described: Described, dataset: Dataset, settings: Settings) -> tuple[str, str] | None:
    alone = replace(described.step, code=(), gaps=(), inputs=(), outputs=(dataset,))
    reason = next((one.reason for one in shortcomings(alone, settings) if one.kind == "output"), None)
    if reason is None:
        is_implicit_table = dataset.fallback is not None and not (settings.tables or dataset.table)
        return ("tables-off", "with_manifests(defs, tables=True)") if is_implicit_table else None
    if reason == "no-root":
        prefix = "/".join(without_credentials(dataset.location or "").split("/")[:3])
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
    return reason, f'metadata={{"runfacts/path": "PATH"}}  # on the asset {dataset.id}'


def _fix(found: Shortcoming) -> str:
    if found.reason == "may-hold-credential":
        return f'with_manifests(defs, secret=["{found.subject}"])  # or allow=[...], if it holds none'
    if found.reason == "not-plain":
        return f'with_manifests(defs, allow=["{found.subject}"])  # if it is no secret'
    if found.reason == "outputs-undeclared":
        return 'runfacts.current().output("NAME", PATH)  # in the body'
    return meaning(found.reason).remedy or "See docs/dagster.md."
