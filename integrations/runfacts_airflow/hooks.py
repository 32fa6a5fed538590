"""Recording one try of one task: begin before it, finish after it, and end when Airflow knows the outcome.

Reaching the post-execute hook is not success, and some tasks never reach it, so callbacks do the rest.
A try that is killed keeps its start record and gets no end, which is what shows it as incomplete.
"""

import logging
from collections.abc import Callable, Mapping
from typing import Any

from msgspec.structs import replace

from runfacts.adapter.recording import Guard, Recorder, Recording
from runfacts.adapter.settings import check_keywords, listed, printable
from runfacts.adapter.steps import Dataset, Gap, Outcome
from runfacts_airflow import internals, lineage, sql, variables, xcom_calls
from runfacts_airflow.describe import TaskDescription, describe, is_recorded, step_name
from runfacts_airflow.instrumenting import keywords_of, loaded_of
from runfacts_airflow.internals import Context, Task
from runfacts_airflow.loaded import DagSnapshot, Nested, TaskSnapshot, load
from runfacts_airflow.options import home, is_set, on_this_worker, secrets_backend_files, store_warning
from runfacts_airflow.task_run import EVENT_KEY, POINTER_KEY, TaskRun, moment_of, pointer
from runfacts_airflow.xcoms import xcom_datasets

_log = logging.getLogger("airflow.task.runfacts")


def pre_execute(context: Context, **settings: Any) -> None:
    """Record the task that this is the `pre_execute` of. Give settings with `functools.partial`."""
    check_keywords(settings)
    begin(context, settings)


def post_execute(context: Context, result: object = None, **settings: Any) -> None:
    """Write the task's manifest. Without `pre_execute`, its inputs are hashed late, and a gap says so."""
    check_keywords(settings)
    begin(context, settings, late=True)
    _keep_result(context, result)
    _finish(context)


class _Try:
    """The try that this process is running. Hooks find it here: the context is passed on to users' code."""

    def __init__(self, context: Context, guard: Guard) -> None:
        self.context = context
        self.running = internals.running_task(context)
        self.guard = guard
        self.result: object = None
        self.finished = False
        self.deactivate: Callable[[], None] = lambda: None
        self.open: tuple[Recording, TaskDescription, TaskSnapshot, TaskRun] | None = None


_current: list[_Try] = []


def begin(context: Context, keywords: Mapping[str, object], *, late: bool = False) -> None:
    if _try_of(context) is not None:
        return
    task = internals.declared_task(context)
    while _current:  # `dag.test()` runs one task after another in a process
        _current.pop().deactivate()
    name, keywords = step_name(task), {**keywords_of(task), **keywords}
    this = _Try(context, Guard(name, strict=is_set("strict", keywords), warn=_log.warning))
    _current.append(this)
    with this.guard():
        loaded = loaded_of(task)
        if loaded is None or keywords != keywords_of(task):
            loaded = _load_late(task, keywords)
        this.guard = Guard(name, strict=loaded.project.settings.strict, warn=_log.warning)
        with this.guard():
            if is_recorded(task, loaded.project.settings):
                _open(this, context, task, loaded, late=late)
    _push_problem(this, this.guard.problem)


def _open(this: _Try, context: Context, task: Task, loaded: TaskSnapshot, *, late: bool) -> None:
    settings, moment = loaded.project.settings, moment_of(context)
    if settings.xcom:  # a task with only the bare hooks is not watched yet
        xcom_calls.watch()
    description = describe(task, loaded, moment)
    settings, started = on_this_worker(settings), getattr(context["ti"], "start_date", None)
    began_ns = int(started.timestamp() * 1e9) if late and started else None
    recorder = Recorder(settings, _log.warning, began_ns=began_ns)
    if warning := None if settings.store_problem else store_warning(settings, loaded.project.code_root):
        _log.warning("runfacts: %s", warning)
    step = replace(description.step, folders=(home(),), secret_files=secrets_backend_files())
    lineage.install()
    if settings.observe:
        sql.install()
    variables.begin({argument.name for argument in description.arguments if argument.origin == "variable"})
    if internals.is_resuming(context) and not late:
        recording = recorder.resume(step)
    else:
        if getattr(this.running, "reschedule", False):
            # No hook tells us that a sensor was rescheduled, and its open attempt would look killed.
            recorder.end_unfinished(step, "skipped")
        recording = recorder.begin(step, already_ran=late, resumable=True)
    this.open = (recording, description, loaded, moment)
    if not late:
        this.deactivate = recorder.activate(recording)
        internals.call_after(this.running, _keep_result, _finish)
        internals.call_before_skipping(this.running, _finish_branch)
    for state, callback in _CALLBACKS.items():
        internals.call_on(this.running, state, callback)


def _load_late(task: Task, keywords: Mapping[str, object]) -> TaskSnapshot:
    """For a task that has only the bare hooks. Its lineage objects have been rendered in place by now."""
    loaded = load(task, DagSnapshot.of(task.dag, keywords))
    inlets, outlets = (
        [object() if isinstance(one, Nested) else one for one in items]
        for items in (loaded.inlets, loaded.outlets)
    )
    return replace(loaded, inlets=inlets, outlets=outlets)


def _try_of(context: Context) -> _Try | None:
    return next((one for one in _current if one.running is internals.running_task(context)), None)


def _keep_result(context: Context, result: object = None) -> None:
    if (this := _try_of(context)) is not None and result is not None:
        this.result = result


def _finish(context: Context, result: object = None) -> None:
    _keep_result(context, result)
    this = _try_of(context)
    if this is None or this.open is None or this.finished:
        return
    this.finished = True
    this.deactivate()
    recording = this.open[0]
    with this.guard():
        _add_late_inlets(*this.open)
        recording.add_variables(variables.take(this.open[2].project.settings.read), "var")
        receipt = recording.finish(_late_outputs(context, this.result, *this.open))
        if (manifest := receipt.manifest) is not None:
            note = (
                f" (incomplete: {printable(listed(list(map(str, receipt.missing))))})"
                if receipt.missing
                else ""
            )
            _log.info("runfacts: recorded%s. Verify with: %s", note, receipt.verify_command)
            internals.stamp_events(context, {EVENT_KEY: manifest.id})
            spooled = {"spooled": True} if receipt.spooled else {}
            context["ti"].xcom_push(key=POINTER_KEY, value={**pointer(manifest.id), **spooled})
    this.result = None
    if recording.manifest is None:
        _push_problem(this, recording.receipt.problem or this.guard.problem)


def _finish_branch() -> None:
    for this in _current:
        _finish(this.context)


def _push_problem(this: _Try, problem: str | None) -> None:
    if problem is not None:
        with this.guard():
            this.context["ti"].xcom_push(key=POINTER_KEY, value={"error": problem})


def _add_late_inlets(
    recording: Recording, description: TaskDescription, _: TaskSnapshot, run: TaskRun
) -> None:
    """An operator may add to its inlets while it runs."""
    known = {dataset.id for dataset in description.step.inputs}
    inlets = [inlet for inlet in getattr(run.running, "inlets", ()) if isinstance(inlet, internals.Asset)]
    for dataset in description.translator.inputs(inlets):
        if dataset.id not in known:
            recording.add_input(replace(dataset, observed=True), already_read=True)


def _late_outputs(
    context: Context,
    result: object,
    recording: Recording,
    description: TaskDescription,
    loaded: TaskSnapshot,
    moment: TaskRun,
) -> list[Dataset]:
    """Return what only shows once the task has run: an alias's assets, returned assets, and its XCom."""
    declared = {one.id for one in description.step.outputs}
    added: list[Any] = []
    for outlet in moment.running.outlets if moment.running else ():
        if isinstance(outlet, internals.AssetAlias):
            added += internals.emitted_through(context, outlet)
        elif isinstance(outlet, internals.Asset):
            added.append(outlet)
    outputs = [one for one in description.translator.outputs(added, own_index=True) if one.id not in declared]
    settings = loaded.project.settings
    pulled, pushed = xcom_datasets(context["ti"], moment.running, result, settings, moment.map_index)
    for found in (*pulled, *pushed):
        if isinstance(found, Gap):
            recording.add_gap(found)
        elif any(found is dataset for dataset in pulled):
            recording.add_input(found)
        else:
            outputs.append(found)
    return outputs


def _end(context: Context, outcome: Outcome) -> None:
    this = _try_of(context)
    if this is not None and this.open is not None:
        try:
            if outcome == "succeeded":
                _finish(context)
        finally:
            this.finished = True
            this.deactivate()
            this.open[0].end(outcome)


def _succeeded(context: Context) -> None:
    _end(context, "succeeded")


def _failed(context: Context) -> None:
    _end(context, "failed")


def _skipped(context: Context) -> None:
    _end(context, "skipped")


_CALLBACKS = {"success": _succeeded, "failure": _failed, "retry": _failed, "skipped": _skipped}
