"""One manifest as people read it."""

from collections.abc import Iterator, Sequence

from runfacts.audit.differences import shown
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.reasons import describe_unresolved, explain
from runfacts.model.text import counted, listed
from runfacts.render.columns import aligned, short_time, state
from runfacts.render.terminal import Line, Span

MOST_SHOWN = 50

_Rows = list[list[Span]]


def manifest_lines(manifest: Manifest, outcome: str, damage: str | None) -> Iterator[Line]:
    run = manifest.run
    yield [(run.transformation.id, "bold"), "  ", state(outcome), "  ", short_time(run.recorded_at)]
    if damage is not None:
        yield [(f"Do not rely on what follows. It was changed after it was written: {damage}.", "bold red")]
    yield from aligned(["", (name, "dim"), value] for name, value in _facts(manifest) if value)
    yield from _section("Outputs", [_entry(entry) for entry in run.outputs])
    yield from _section("Inputs", [[*_entry(entry), _origin(entry)] for entry in run.inputs])
    yield from _section("Code", [_entry(entry)[1:] for entry in run.transformation.code])
    parameters: _Rows = [
        [one.name, (f"withheld: {explain(one.withheld)}", "yellow") if one.withheld else shown(one.value)]
        for one in run.parameters
    ]
    yield from _section("Parameters", parameters)
    yield from _section("Secrets, by name only", [[one.name, (one.source, "dim")] for one in run.secret_refs])
    yield from _section("Declared parents, which no digest proves", [[one[:12]] for one in run.parents])
    yield from _section("Gaps", [[gap.subject, (explain(gap.code), "yellow")] for gap in run.gaps])


def _facts(manifest: Manifest) -> Iterator[tuple[str, str | None]]:
    run, context = manifest.run, manifest.run.context
    yield from (("id", manifest.id), ("run", run.run_id), ("parent runs", listed(run.parent_run_ids)))
    if context is not None:
        yield from (("orchestrator", context.orchestrator), ("environment", context.environment))
        yield from (("job", context.job), ("partition", context.partition))
        yield "step", None if context.step == run.transformation.id else context.step
        yield "try", None if context.attempt is None else str(context.attempt)
    yield from (
        ("version", run.transformation.version),
        ("seed", None if run.seed is None else shown(run.seed)),
    )
    yield "observed", {True: "yes", False: "no, so only what it declared is known", None: None}[run.observed]
    yield from _runtime(run)


def _runtime(run: Run) -> Iterator[tuple[str, str | None]]:
    if run.runtime is not None:
        packages = [f"{name} {version}" for name, version in run.runtime.packages.items()]
        yield "runtime", listed([f"Python {run.runtime.python}", *packages], 8)
        yield from (("revision", run.runtime.revision), ("unseen", listed(run.runtime.unseen, 20)))


def _section(title: str, rows: Sequence[Sequence[Span]]) -> Iterator[Line]:
    if rows:
        yield from ([], [(title, "bold")])
    yield from aligned(["", *row] for row in rows[:MOST_SHOWN])
    if len(rows) > MOST_SHOWN:
        yield [(f"  ... and {len(rows) - MOST_SHOWN:,} more, which --json lists.", "dim")]


def _entry(entry: Entry) -> list[Span]:
    place = (f"{entry.root}:" if entry.root else "") + (entry.path or "(no location)")
    place += "/" if entry.kind == "directory" else ""
    facts = [] if entry.bytes is None else [counted(entry.bytes, "byte")]
    if (table := entry.table) is not None and table.rows is not None:
        facts.append(f"{counted(table.rows, 'row')} of {counted(len(table.columns), 'column')}")
    elif table is not None and table.unresolved is not None and entry.identity:
        facts.append(f"no table digest: {describe_unresolved(table)}")
    marks = {
        "observed": entry.observed,
        "some of its files": entry.subset,
        "moved or removed": entry.consumed,
    }
    facts += [mark for mark, holds in {**marks, "with files of earlier runs": entry.own}.items() if holds]
    facts += [] if entry.version is None else [f"version {entry.version}"]
    if (snapshot := entry.snapshot) is not None and snapshot.format is not None:
        facts.append(f"{'a slice of ' if snapshot.where else ''}{snapshot.format} version {snapshot.version}")
    digests = ", ".join(f"{name} {digest[:12]}" for name, digest in entry.identity.items())
    reason = entry.unresolved or (table and table.unresolved) or "unreadable"
    return [
        entry.name,
        place,
        ", ".join(facts),
        (digests, "dim") if digests else (f"no digest: {explain(reason)}", "yellow"),
    ]


def _origin(entry: Entry) -> Span:
    known = f"from {listed([producer[:12] for producer in entry.producers], 3)}" if entry.producers else ""
    if entry.producer_unknown or entry.producer_unchecked:
        return f"{known} and an unknown producer" if known else "producer unknown when it ran", "yellow"
    return known or ("source" if entry.identity else "")
