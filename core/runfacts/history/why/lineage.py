"""Two runs of a step that says what each output came from, cut down to what bears on some outputs. No I/O."""

from collections.abc import Iterable
from typing import NamedTuple

from msgspec.structs import replace

from runfacts.audit.reached import code_paths
from runfacts.model.manifest import Basis, Entry, Run


class Narrowed(NamedTuple):
    """`handed` pairs the datasets that one run built and the other only read, the baseline's first."""

    baseline: Run
    candidate: Run
    handed: list[tuple[Entry, Entry]]


def narrowed(baseline: Run, candidate: Run, outputs: frozenset[str]) -> Narrowed:
    """Leave out what only other outputs came from. The runs stay whole unless both can tell."""
    whole = Narrowed(baseline, candidate, [])
    if not (outputs and baseline.lineage and candidate.lineage):
        return whole
    handed = {built.id: (built, read) for built, read in _handed(baseline, candidate)}
    handed |= {built.id: (read, built) for built, read in _handed(candidate, baseline)}
    cut = frozenset(filter(None, handed)) - outputs
    ends = cut | _unchanged(baseline, candidate)
    then, now = (_closure(run, outputs, ends) for run in (baseline, candidate))
    if then is None or now is None:
        return whole
    # What an output began or ceased to use is kept on both sides, so that it does not look new to the step.
    basis = _joined([then, now])
    cut &= {*then.datasets} & {*now.datasets}
    return Narrowed(
        _only(baseline, basis, cut), _only(candidate, basis, cut), [handed[name] for name in sorted(cut)]
    )


def _handed(builder: Run, reader: Run) -> list[tuple[Entry, Entry]]:
    rebuilt = {output.id for output in reader.outputs}
    read = {entry.id: entry for entry in reader.inputs if entry.id not in rebuilt}
    pairs = ((output, read[output.id]) for output in builder.outputs if output.id in read)
    return [(output, entry) for output, entry in pairs if output.same_content(entry) is not None]


def _unchanged(baseline: Run, candidate: Run) -> set[str]:
    """Name the outputs at which a change died out."""
    before = {output.id: output for output in baseline.outputs}
    pairs = ((before[output.id], output) for output in candidate.outputs if output.id in before)
    return {new.id for old, new in pairs if new.id and old.same_content(new)}


def _closure(run: Run, outputs: frozenset[str], ends: frozenset[str]) -> Basis | None:
    """Gather all that some outputs came from within a run. None if an output on the way does not say."""
    written = {output.id for output in run.outputs}
    pending, seen, found = list(outputs), set(outputs), []
    for name in pending:
        if (basis := run.lineage.get(name)) is None:
            return None
        found.append(basis)
        for dataset in (dataset for dataset in basis.datasets if dataset not in seen):
            seen.add(dataset)
            pending += [dataset] if dataset in written and dataset not in ends else []
    return replace(_joined(found), datasets=tuple(seen))


def _joined(bases: Iterable[Basis]) -> Basis:
    bases = list(bases)
    return Basis(
        datasets=tuple({name for basis in bases for name in basis.datasets}),
        code=tuple({name for basis in bases for name in basis.code}),
        parameters=tuple({name for basis in bases for name in basis.parameters}),
    )


def _only(run: Run, kept: Basis, cut: frozenset[str]) -> Run:
    """What no output claims stays, since it may bear on any."""
    claimed = _joined(run.lineage.values())
    datasets = {*claimed.datasets, *run.lineage} - {*kept.datasets} | cut
    parts, parameters = {*claimed.code} - {*kept.code}, {*claimed.parameters} - {*kept.parameters}
    reached = {name: digest for name, digest in run.transformation.reached.items() if name not in parts}
    less = replace(run, transformation=replace(run.transformation, reached=reached))
    files = {*code_paths(run).values()} - {*code_paths(less).values()}
    code = tuple(entry for entry in run.transformation.code if entry.path not in files)
    return replace(
        run,
        transformation=replace(less.transformation, code=code),
        inputs=tuple(entry for entry in run.inputs if entry.id not in datasets),
        parameters=tuple(given for given in run.parameters if given.name not in parameters),
    )
