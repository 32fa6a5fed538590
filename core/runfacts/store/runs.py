"""`run:[JOB/]ID`: the latest attempt of each step and partition of one run."""

import re
from collections.abc import Iterator

from msgspec import Struct

from runfacts.model.attempt import Outcome
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Context, Entry, Run
from runfacts.model.text import is_unicode, listed, without_credentials
from runfacts.store.catalog import Catalog
from runfacts.store.layout import RecordKey, run_name
from runfacts.store.nodes import Scope
from runfacts.store.refs import RUN_PREFIX

_NO_CONTEXT = Context(orchestrator="")


class RunStep(Struct, frozen=True, kw_only=True):
    """One attempt. With no outcome it is still running, was killed, or left no end record."""

    time: int
    step: str | None  # its transformation's id; None if its records are damaged
    context: Context = _NO_CONTEXT
    partitions: tuple[str, ...] = ()
    outputs: tuple[str, ...] = ()  # their ids, where no orchestrator tells one use of a step from another
    outcome: Outcome | None = None
    manifest_id: str | None = None

    @property
    def name(self) -> str:
        if self.step is None:
            return "(a step whose records are damaged)"
        # A mapped step has its index in brackets, in both orchestrators.
        mapped = re.search(r"\[.*\]$", self.context.step or "")
        name = self.step + (mapped[0] if mapped and not self.step.endswith(mapped[0]) else "")
        return f"{name}@{listed(self.partitions, 2)}" if self.partitions else name


class WholeRun(Struct, frozen=True):
    """The steps of one run of one job."""

    run_id: str
    job: str | None
    steps: list[RunStep]  # oldest first
    pruned: list[RecordKey] = []  # the tombstones of its other steps

    @property
    def name(self) -> str:
        return self.run_id if self.job is None else f"{self.job}/{self.run_id}"


def resolve_run(ref: str, catalog: Catalog, *, every_attempt: bool = False) -> WholeRun:
    """Raises DocumentError if the REF names no run, or several."""
    text = ref.removeprefix(RUN_PREFIX)
    # Both a job and an id can hold "/", so each split is tried.
    splits = [(text[: at.start()], text[at.end() :]) for at in re.finditer("/", text)]
    for job, run_id in [(None, text), *splits] if is_unicode(text) else []:
        attempts = [
            step for step in _attempts(run_id, catalog) if _fits(step, job, catalog.settings.environment)
        ]
        if attempts:
            attempts.sort(key=lambda step: (step.time, step.manifest_id or ""))
            found = _only_job(run_id, attempts)
            names = {run_name(run_id, step.context.job, step.context.environment) for step in attempts}
            pruned = [key for key in catalog.store.tombstones_in(run_id) if key.subject in names]
            return WholeRun(run_id, found, attempts if every_attempt else _latest(attempts), pruned)
    if is_unicode(text) and any(catalog.store.tombstones_in(run_id) for _, run_id in [(None, text), *splits]):
        raise DocumentError("unreadable", f"{without_credentials(ref)} was pruned from {catalog.store.name}")
    raise DocumentError(
        "unreadable", f"{without_credentials(ref)} is no run in the store {catalog.store.name}"
    )


def _fits(attempt: RunStep, job: str | None, environment: str | None) -> bool:
    """An attempt whose records are damaged may belong to any job, so it is never left out."""
    context = attempt.context
    return attempt.step is None or (job in (None, context.job) and environment in (None, context.environment))


def _only_job(run_id: str, attempts: list[RunStep]) -> str | None:
    contexts = [step.context for step in attempts if step.step is not None]
    jobs = sorted({context.job for context in contexts if context.job is not None})
    if len(jobs) > 1:
        choices = listed([f"{RUN_PREFIX}{job}/{run_id}" for job in jobs], 20)
        raise DocumentError("unreadable", f"{RUN_PREFIX}{run_id} is shared by several jobs: {choices}")
    environments = sorted({context.environment or "(none)" for context in contexts})
    if len(environments) > 1:
        message = f"is shared by the environments {listed(environments, 20)}; choose with --environment"
        raise DocumentError("unreadable", f"{RUN_PREFIX}{run_id} {message}")
    return jobs[0] if jobs else None


def _latest(attempts: list[RunStep]) -> list[RunStep]:
    kept: list[RunStep] = []
    later: dict[tuple[str | None, str | None], dict[tuple[str, ...], set[str]]] = {}
    for attempt in reversed(attempts):
        retries = later.setdefault((attempt.step, attempt.context.step), {})
        # One that died before it declared its outputs has no partition, and any later try stands for it.
        died_early = attempt.manifest_id is None and not attempt.partitions
        rewritten: list[set[str] | None]
        rewritten = [*retries.values()] if died_early else [retries.get(attempt.partitions)]
        # A block in a loop writes other datasets each time, and so is no retry of itself.
        retried = any(
            ids is not None and not (attempt.outputs and ids.isdisjoint(attempt.outputs)) for ids in rewritten
        )
        if attempt.step is None or not retried:
            kept.append(attempt)
        retries.setdefault(attempt.partitions, set()).update(attempt.outputs)
    return kept[::-1]


def _attempts(run_id: str, catalog: Catalog) -> Iterator[RunStep]:
    linked = set()
    for attempt in catalog.attempts_of(run_id, None, Scope()):
        if attempt.record is None:
            continue
        outcome, manifest_id = attempt.record.outcome, attempt.record.manifest_id
        linked.add(manifest_id)
        if manifest := attempt.node and attempt.node.manifest:
            run, outputs = manifest.run, manifest.run.outputs
        elif start := attempt.start:
            run, outputs = start.run, tuple(watched.entry for watched in start.declared.outputs)
        else:
            yield RunStep(time=attempt.time, step=None, outcome=outcome, manifest_id=manifest_id)
            continue
        if run.run_id == run_id:
            yield _step(attempt.time, run, outputs, outcome, manifest_id)
    for time, node in catalog.manifests_of(run_id):
        if node.id in linked:
            continue
        if (manifest := node.manifest) is None:
            yield RunStep(time=time, step=None, manifest_id=node.id)
        elif manifest.run.run_id == run_id:
            yield _step(time, manifest.run, manifest.run.outputs, catalog.store.outcome(manifest), node.id)


def _step(
    time: int, run: Run, outputs: tuple[Entry, ...], outcome: Outcome | None, manifest_id: str | None
) -> RunStep:
    context = run.context or _NO_CONTEXT
    written = {output.partition for output in outputs if output.partition is not None}
    return RunStep(
        time=time,
        step=run.transformation.id,
        context=context,
        partitions=tuple(sorted(written)) if context.partition is None else (context.partition,),
        outputs=() if context.step else tuple(sorted({output.id for output in outputs if output.id})),
        outcome=outcome,
        manifest_id=manifest_id,
    )
