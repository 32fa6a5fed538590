"""Putting what a tool says each output came from into a run, under the names that the run has."""

from collections.abc import Collection, Iterable, Sequence

from msgspec.structs import replace

from runfacts.evidence.databases import table_key
from runfacts.evidence.datasets import Dataset, declare
from runfacts.evidence.roots import Roots
from runfacts.model.manifest import Basis, Entry, Run
from runfacts.model.paths import ancestors
from runfacts.observing.listener import Derivation


def with_lineage(run: Run, derivations: Sequence[Derivation], roots: Roots) -> Run:
    """An output is left out if any dataset that it came from has no entry, so a basis is always whole."""
    if not derivations or len(run.outputs) < 2:
        return run
    outputs, known = _Ids(run.outputs, roots), _Ids((*run.inputs, *run.outputs), roots)
    by_output: dict[str, list[Derivation]] = {}
    for derivation in derivations:
        for name in outputs.of(derivation.output):
            by_output.setdefault(name, []).append(derivation)
    lineage = {}
    for name, own in sorted(by_output.items()):
        sources = [known.of(dataset) for derivation in own for dataset in derivation.inputs]
        if all(sources) and all(derivation.is_whole for derivation in own):
            given = {word for derivation in own for word in derivation.parameters}
            lineage[name] = Basis(
                datasets=_sorted(sources),
                code=_sorted(run.transformation.reached.keys() & derivation.code for derivation in own),
                parameters=tuple(sorted(one.name for one in run.parameters if _is_among(one.name, given))),
            )
    return replace(run, lineage=lineage)


class _Ids:
    """Finds the entries that stand for a dataset, which may have been renamed or be part of a folder."""

    def __init__(self, entries: Iterable[Entry], roots: Roots) -> None:
        self._roots = roots
        self._by_place: dict[object, set[str]] = {}
        for entry in entries:
            self._by_place.setdefault(self._place(entry), set()).add(entry.id or "")

    def of(self, dataset: Dataset) -> set[str]:
        entry = declare(dataset, self._roots)
        places = (self._place(entry), *((entry.root, folder) for folder in ancestors(entry.path or "")))
        return {name for place in places for name in self._by_place.get(place, ())}

    def _place(self, entry: Entry) -> object:
        return table_key(entry, self._roots) or ((entry.root, entry.path) if entry.path else entry.id)


def _sorted(groups: Iterable[Iterable[str]]) -> tuple[str, ...]:
    return tuple(sorted({name for group in groups for name in group}))


def _is_among(parameter: str, names: Collection[str]) -> bool:
    """A list or a mapping is recorded item by item."""
    return any(parameter == name or parameter.startswith(f"{name}.") for name in names)
