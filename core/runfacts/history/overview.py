"""What the store's page shows: each dataset's state, recent runs and last change, and what links them."""

from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from typing import Literal, NamedTuple

from msgspec import Struct
from msgspec.structs import replace

from runfacts.audit.bearing import names_data
from runfacts.audit.pairs import pair_entries
from runfacts.evidence.budget import Progress
from runfacts.history.page import Edge
from runfacts.history.present import Latest, Present
from runfacts.history.status import DatasetStatus, Selection, Status, survey
from runfacts.history.why.causes import Explanation
from runfacts.history.why.inquiry import explain
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.reasons import explained, shortfalls
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import AttemptView
from runfacts.store.store import each

RECENT_RUNS = 12

Mark = Literal["same", "changed", "new", "failed", "unknown"]


class Beat(NamedTuple):
    """One recent run of a dataset. It is "new" if no run before it wrote that partition."""

    time: int
    mark: Mark
    run_id: str
    partition: str | None = None
    pair: tuple[str, str] | None = None  # the manifests before and after a change


class Story(Struct, kw_only=True):
    """A dataset on the page."""

    status: DatasetStatus
    manifest: Manifest | None  # its newest
    beats: list[Beat]  # oldest first
    change: Beat | None  # the last one that changed it or added to it
    why: Explanation | None = None
    sources: list[str] = []  # the inputs that no step writes


class Overview(Struct, frozen=True, kw_only=True):
    """All that the store's page shows."""

    store: str
    status: Status
    stories: list[Story]  # in the order of `status.datasets`
    links: list[Edge]
    blind: dict[str, list[str]]  # by step: what its latest manifest does not see
    entries: list[Entry]  # all that the latest manifests name


def gather_overview(catalog: Catalog, progress: Progress, *, records_only: bool) -> Overview:
    status, present, steps = survey(catalog, Selection(), progress, records_only=records_only)
    progress.begin("Reading recent runs", len(status.datasets))
    stories = []
    for story in each(
        lambda row: _story(row, present.datasets[row.id], catalog), status.datasets, catalog.store
    ):
        stories.append(story)
        progress.advance(1)
    _explain_changes(stories, catalog, progress)
    last = (attempt.node.manifest for attempt in steps.values() if attempt.node)
    manifests = filter(None, (*(story.manifest for story in stories), *last))
    by_step = {
        manifest.run.transformation.id: manifest
        for manifest in sorted(manifests, key=lambda manifest: manifest.run.time)
    }
    runs = (node.manifest.run for node in present.runs.values() if node.manifest)
    return Overview(
        store=catalog.store.name,
        status=status,
        stories=stories,
        links=list(_links(stories, present)),
        blind={step: spots for step in sorted(by_step) if (spots := list(_blind_spots(by_step[step])))},
        entries=[entry for run in runs for group in run.entries.values() for entry in group],
    )


def _story(status: DatasetStatus, latest: Latest, catalog: Catalog) -> Story:
    beats = sorted({*_written(latest.id, catalog), *_failures(latest, catalog)}, key=lambda beat: beat[:3])
    del beats[:-RECENT_RUNS]
    news = (beat for beat in reversed(beats) if beat.mark in ("changed", "new"))
    manifest = latest.newest
    origins = catalog.get(manifest.id).origins if manifest else ()
    sources = [origin.entry.name for origin in origins if not origin.producers]
    return Story(status=status, manifest=manifest, beats=beats, change=next(news, None), sources=sources)


def _explain_changes(stories: list[Story], catalog: Catalog, progress: Progress) -> None:
    """Ask `why` of the earliest change first, so that each answer can build on those above it."""
    changes = [
        (story.change.time, story.change.pair, story)
        for story in stories
        if story.change and story.change.pair
    ]
    known: dict[tuple[str, str], Explanation] = {}
    progress.begin("Explaining changes", len(changes))
    for _, (before, after), story in sorted(changes, key=lambda change: change[0]):
        with suppress(DocumentError):  # an ancestor is damaged, and the page says that no cause is proven
            story.why = known.get((before, after)) or explain(f"id:{after}", catalog, f"id:{before}", known)
            known[before, after] = story.why
        progress.advance(1)


def _written(dataset: str, catalog: Catalog) -> Iterator[Beat]:
    """Yield the recent manifests, each held against the one before it in its partition."""

    def runs(partition: str | None, before: int | None) -> Iterator[tuple[Manifest, Entry]]:
        for node in catalog.writers_of(dataset, partition, catalog.scope._replace(before=before)):
            if node.manifest and catalog.store.may_be_producer(node.manifest):
                outputs = (output for output in node.manifest.run.outputs if output.id == dataset)
                yield node.manifest, next(out for out in outputs if partition in (None, out.partition))

    recent = list(islice(runs(None, None), RECENT_RUNS + 1))
    for number, (manifest, output) in enumerate(recent[:RECENT_RUNS], 1):
        run = manifest.run
        earlier = iter(recent[number:]) if output.partition is None else runs(output.partition, run.time)
        beat = Beat(run.time, "new", run.run_id, output.partition)
        if (found := next(earlier, None)) is not None:
            twin = replace(found[1], partition=output.partition)
            verdict = pair_entries("output", [twin], [output], catalog.listing)[0].verdict
            mark: Mark = "changed" if verdict == "differs" else "unknown" if verdict == "unknown" else "same"
            beat = beat._replace(mark=mark, pair=(found[0].id, manifest.id))
        yield beat


def _failures(latest: Latest, catalog: Catalog) -> Iterator[Beat]:
    attempts: list[AttemptView] = [
        *islice(catalog.attempts_at(latest.id), RECENT_RUNS),
        *latest.setbacks.values(),
    ]
    for attempt in attempts:
        if attempt.record and attempt.record.outcome == "failed" and attempt.start:
            yield Beat(attempt.time, "failed", attempt.start.run.run_id, attempt.start.run.partition)


def _links(stories: list[Story], present: Present) -> Iterator[Edge]:
    """Link each dataset to those that its newest run rests on, through any step that ends in none."""
    numbers = {story.status.id: number for number, story in enumerate(stories)}
    for number, story in enumerate(stories):
        declared: dict[int, bool] = {}
        pending = [(story.manifest.id, False)] if story.manifest else []
        seen = {manifest_id for manifest_id, _ in pending}
        while pending:
            manifest_id, is_declared = pending.pop()
            for above, read, written in present.links[manifest_id]:
                outputs = [written] if written else above.manifest.run.outputs if above.manifest else ()
                ends = {numbers[output.id] for output in outputs if output.id in numbers} - {number}
                is_weak = is_declared or read is None
                declared |= {end: is_weak and declared.get(end, True) for end in ends}
                if not ends and above.id not in seen:
                    seen.add(above.id)
                    pending.append((above.id, is_weak))
        yield from (Edge(start, number, declared[start]) for start in sorted(declared))


def _blind_spots(manifest: Manifest) -> Iterator[str]:
    run = manifest.run
    if run.context is not None and not run.observed:
        lacks = "only what it declared is known" if names_data(run) else "it declares no data"
        yield f"It was not observed, and {lacks}."
    if run.runtime and run.runtime.unseen:
        yield f"It uses {listed(run.runtime.unseen, 10)}, which no manifest can see."
    yield from explained(shortfalls(run))
