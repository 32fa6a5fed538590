"""`log`: what ran, newest first, with the attempts that failed or never ended."""

import heapq
import re
from collections.abc import Iterable, Iterator
from itertools import islice

from runfacts.history.subjects import state_of
from runfacts.model.attempt import Attempt
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Record, Run
from runfacts.model.text import is_unicode, without_credentials
from runfacts.model.times import format_time
from runfacts.store import index
from runfacts.store.catalog import Lineage, Node
from runfacts.store.refs import is_run_ref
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


def log(store: Store, subject: str | None, limit: int) -> Log:
    """`subject` is DATASET[@PARTITION] or run:[JOB/]ID. Raises DocumentError if the store knows no such."""
    if subject is None:
        return _first(_rows(store, None, None), limit)
    if is_run_ref(subject):
        return _first(_rows_of_run(store, subject), limit)
    name = subject.removeprefix("dataset:")
    splits = [(name[: at.start()], name[at.end() :]) for at in re.finditer("@", name)]
    for dataset, partition in [(name, None), *reversed(splits)] if is_unicode(name) else []:
        if (found := _first(_rows(store, dataset, partition), limit)).attempts:
            return found
    message = (
        f"no step in the store {store.name} wrote {without_credentials(name)}; runfacts log lists what ran"
    )
    raise DocumentError("unreadable", message)


def _first(rows: Iterable[Row], limit: int) -> Log:
    taken = tuple(islice(rows, limit + 1))
    return Log(attempts=taken[:limit], more=len(taken) > limit)


def _rows(store: Store, dataset: str | None, partition: str | None) -> Iterator[Row]:
    lineage = Lineage(store)
    manifests = index.BY_TIME if dataset is None else index.by_dataset(dataset, partition)
    attempts = index.ATTEMPTS_BY_TIME if dataset is None else index.attempts_by_dataset(dataset)
    hits = heapq.merge(
        ((hit, True) for hit in manifests.hits(store.backend)),
        ((hit, False) for hit in attempts.hits(store.backend)),
        reverse=True,
    )
    for hit, is_manifest in hits:
        if is_manifest:
            row = _manifest_row(lineage.node(hit.id), hit.time, store)
        elif (attempt := store.attempts.get(hit.id)) is None or _has_manifest(attempt, lineage):
            continue
        else:
            row = _attempt_row(attempt, hit.time, store)
        if row is not None and (row.step is None or _fits(row, store, dataset, partition)):
            yield row


def _has_manifest(attempt: Attempt, lineage: Lineage) -> bool:
    return attempt.manifest_id is not None and lineage.node(attempt.manifest_id).state != "missing"


def _fits(row: Row, store: Store, dataset: str | None, partition: str | None) -> bool:
    if store.settings.environment not in (None, row.environment):
        return False
    if dataset is None or (row.manifest is None and partition is None):  # it may have declared it later
        return True
    return any(one.id == dataset and partition in (None, one.partition) for one in row.outputs)


def _rows_of_run(store: Store, ref: str) -> Iterator[Row]:
    lineage, run = Lineage(store), resolve_run(ref, store, every_attempt=True)
    for step in reversed(run.steps):
        row = _manifest_row(lineage.node(step.manifest_id), step.time, store) if step.manifest_id else None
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
    return _row(run, index.time_of(run), state_of(node.manifest, store), node.id, run.outputs)


def _attempt_row(attempt: Attempt, time: int, store: Store) -> Row:
    start, state = store.attempts.read_start(attempt.id), _without_manifest(attempt.outcome)
    if start is None:
        return Row(time=format_time(time), state=state)
    outputs = [Entry(id=one.entry.id, partition=one.entry.partition) for one in start.declared.outputs]
    return _row(start.run, time, state, None, outputs)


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
            Written(one.id or "", one.partition, next(iter(one.identity.values()), None)) for one in outputs
        ),
    )
