"""`log`: what ran, newest first, with the attempts that failed or never ended."""

from collections.abc import Iterable, Iterator
from itertools import islice

from runfacts.history.subjects import state_of
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Record, Run
from runfacts.model.text import is_unicode, without_credentials
from runfacts.model.times import format_time
from runfacts.store.catalog import Catalog, Dated
from runfacts.store.names import runs_of_step, writers_at
from runfacts.store.nodes import AttemptView, Node
from runfacts.store.refs import Referent, is_run_ref, other_meanings, readings_of
from runfacts.store.runs import resolve_run
from runfacts.store.store import Store


class Written(Record, frozen=True):
    id: str
    partition: str | None = None
    digest: str | None = None

    @property
    def name(self) -> str:
        return self.id if self.partition is None else f"{self.id}@{self.partition}"


class Row(Record, frozen=True, kw_only=True):
    """One attempt. `time` is when its manifest was recorded or, if it has none, when it began."""

    time: str
    state: str  # succeeded, failed, skipped, unconfirmed, unfinished, unrecorded or damaged
    manifest: str | None = None
    step: str | None = None
    run_id: str | None = None
    job: str | None = None
    environment: str | None = None
    attempt: int | None = None
    outputs: tuple[Written, ...] = ()


class Log(Record, frozen=True, kw_only=True):
    attempts: tuple[Row, ...]
    more: bool  # there are earlier ones


def log(catalog: Catalog, subject: str | None, limit: int) -> Log:
    """`subject` is a dataset, a step, a path or a run. Raises DocumentError if the store knows no such."""
    if subject is None:
        return _first(_rows(catalog, None, None), limit)
    if is_run_ref(subject):
        return _first(_rows_of_run(catalog, subject), limit)
    name = subject.removeprefix("dataset:")
    for dataset, partition in readings_of(name):
        if (found := _first(_rows(catalog, dataset, partition), limit)).attempts:
            return found
    if (found := _first(_rows_of_step(catalog, subject), limit)).attempts:
        return found
    for meaning in other_meanings(name, catalog):
        if not meaning.back and (found := _first(_rows_meant(catalog, meaning), limit)).attempts:
            return found
    message = f"no step in the store {catalog.store.name} wrote {without_credentials(name)}"
    raise DocumentError("unreadable", f"{message}; runfacts log lists what ran")


def _first(rows: Iterable[Row], limit: int) -> Log:
    taken = tuple(islice(rows, limit + 1))
    return Log(attempts=taken[:limit], more=len(taken) > limit)


def _rows(catalog: Catalog, dataset: str | None, partition: str | None) -> Iterator[Row]:
    for found in catalog.newest(dataset, partition):
        row = (
            _manifest_row(found.node, found.time, catalog.store)
            if isinstance(found, Dated)
            else _attempt_row(found)
        )
        if row is not None and (row.step is None or _fits(row, catalog.store, dataset, partition)):
            yield row


def _rows_meant(catalog: Catalog, meaning: Referent) -> Iterator[Row]:
    kind, name, partition, _ = meaning
    if kind == "dataset":
        yield from _rows(catalog, name, partition)
    elif kind == "path":
        for _, output in islice(writers_at(name, catalog), 1):
            yield from _rows(catalog, output.id, output.partition)
    elif partition is None or any(runs_of_step(name, partition, catalog)):
        yield from _rows_of_step(catalog, name)


def _rows_of_step(catalog: Catalog, step: str) -> Iterator[Row]:
    for attempt in catalog.attempts_of_step(step, catalog.scope) if is_unicode(step) else ():
        row = attempt.node and _manifest_row(attempt.node, attempt.time, catalog.store)
        yield from filter(None, [row or _attempt_row(attempt)])


def _fits(row: Row, store: Store, dataset: str | None, partition: str | None) -> bool:
    if store.settings.environment not in (None, row.environment):
        return False
    if dataset is None or (row.manifest is None and partition is None):  # it may have declared it later
        return True
    return any(output.id == dataset and partition in (None, output.partition) for output in row.outputs)


def _rows_of_run(catalog: Catalog, ref: str) -> Iterator[Row]:
    store, run = catalog.store, resolve_run(ref, catalog, every_attempt=True)
    for step in reversed(run.steps):
        row = _manifest_row(catalog.get(step.manifest_id), step.time, store) if step.manifest_id else None
        yield row or Row(
            time=format_time(step.time),
            state=_without_manifest(step.outcome),
            step=step.name,
            run_id=run.run_id,
            job=run.job,
            environment=step.context.environment,
            attempt=step.context.attempt,
        )


def _manifest_row(node: Node, time: int, store: Store) -> Row | None:
    if node.manifest is None:
        return (
            Row(time=format_time(time), state="damaged", manifest=node.id)
            if node.state == "damaged"
            else None
        )
    run = node.manifest.run
    return _row(run, run.time, state_of(node.manifest, store), node.id, run.outputs)


def _attempt_row(attempt: AttemptView) -> Row | None:
    """Return None for one whose manifest has a row of its own."""
    if attempt.record is None or (attempt.node and attempt.node.state != "missing"):
        return None
    state = _without_manifest(attempt.record.outcome)
    if attempt.start is None:
        return Row(time=format_time(attempt.time), state=state)
    declared = (watched.entry for watched in attempt.start.declared.outputs)
    outputs = [Entry(id=entry.id, partition=entry.partition) for entry in declared]
    return _row(attempt.start.run, attempt.time, state, None, outputs)


def _without_manifest(outcome: str | None) -> str:
    return "unrecorded" if outcome == "succeeded" else outcome or "unfinished"


def _row(run: Run, time: int, state: str, manifest_id: str | None, outputs: Iterable[Entry]) -> Row:
    return Row(
        time=format_time(time),
        state=state,
        manifest=manifest_id,
        step=run.transformation.id,
        run_id=run.run_id,
        job=run.context.job if run.context else None,
        environment=run.environment,
        attempt=run.context.attempt if run.context else None,
        outputs=tuple(
            Written(output.id or "", output.partition, next(iter(output.identity.values()), None))
            for output in outputs
        ),
    )
