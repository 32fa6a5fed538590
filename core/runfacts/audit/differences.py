"""What differs between two runs, as data. No I/O."""

import json
from collections.abc import Iterator
from typing import Literal

from msgspec import UNSET, Struct, UnsetType

from runfacts.audit.pairs import Pair, pair_entries
from runfacts.model.listings import ListingSource, summarise
from runfacts.model.manifest import ExactNumber, Parameter, Run, Runtime, Scalar
from runfacts.model.policy import same_value
from runfacts.model.reasons import explain, remedy_for
from runfacts.model.text import holds_credential, listed

_LONGEST_SHOWN = 120


class Fact(Struct, frozen=True):
    """A transformation's id or version, the seed, or a parameter, in two runs."""

    kind: Literal["id", "version", "seed", "parameter"]
    name: str
    verdict: Literal["same", "differs", "unknown"]
    detail: str = ""  # completes a sentence that starts with its name
    remedy: str | None = None
    change: str | None = None  # "from 1 to 2", if both values are known


class Differences(Struct, frozen=True):
    """All that two runs of a step have in common or not."""

    facts: list[Fact]
    code: list[Pair]
    inputs: list[Pair]
    outputs: list[Pair]
    runtime: list[str]  # how the runtimes differ, `revision` apart
    unseen: list[str]  # what either run names but could not see

    @property
    def pairs(self) -> list[Pair]:
        return [*self.code, *self.inputs, *self.outputs]


def differences(
    baseline: Run, candidate: Run, listings: ListingSource, *, exact: bool = False
) -> Differences:
    code, inputs, outputs = (
        pair_entries(role, entries, candidate.entries[role], listings, exact=exact)
        for role, entries in baseline.entries.items()
    )
    before, after = baseline.transformation, candidate.transformation
    facts = [
        _fact("id", "id", before.id, after.id),
        _fact("version", "version", _given(before.version), _given(after.version)),
        _fact("seed", "seed", _given(baseline.seed), _given(candidate.seed)),
        *_parameters(baseline.parameters, candidate.parameters),
    ]
    unseen = {name for run in (baseline, candidate) if run.runtime for name in run.runtime.unseen}
    runtime = list(_runtime_changes(baseline.runtime, candidate.runtime, listings))
    return Differences(facts, code, inputs, outputs, runtime, sorted(unseen))


def shown(value: Scalar | UnsetType) -> str:
    """Print a value as JSON has it, so that 1 and "1" can be told apart."""
    if value is UNSET:
        return "absent"
    if isinstance(value, ExactNumber):
        return value.number
    if isinstance(value, str) and holds_credential(value):  # another tool's manifest, or one in `allow`
        return "a value that may hold a credential"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def _given(value: Scalar) -> Scalar | UnsetType:
    return UNSET if value is None else value


def _fact(
    kind: Literal["id", "version", "seed", "parameter"],
    name: str,
    before: Scalar | UnsetType,
    after: Scalar | UnsetType,
) -> Fact:
    if same_value(before, after):
        return Fact(kind, name, "same")
    change = f"from {shown(before)} to {shown(after)}"
    return Fact(kind, name, "differs", f"changed {change}", change=change)


def _parameters(baseline: tuple[Parameter, ...], candidate: tuple[Parameter, ...]) -> Iterator[Fact]:
    sides = [{parameter.name: parameter for parameter in side} for side in (baseline, candidate)]
    for name in sorted(sides[0].keys() | sides[1].keys()):
        before, after = (side.get(name, Parameter(name)) for side in sides)
        if reason := before.withheld or after.withheld:
            if name not in sides[0] or name not in sides[1]:
                yield Fact(
                    "parameter",
                    name,
                    "differs",
                    f"is only in the {'baseline' if before.withheld else 'candidate'}",
                )
            yield Fact(
                "parameter", name, "unknown", f"is withheld: {explain(reason)}", remedy_for(name, reason)
            )
        else:
            yield _fact("parameter", name, before.value, after.value)


def _runtime_changes(before: Runtime | None, after: Runtime | None, listings: ListingSource) -> Iterator[str]:
    if before is None or after is None:
        if before is not after:
            yield "only one of the runs has a recorded runtime"
        return
    if before.python != after.python:
        yield f"Python changed from {before.python} to {after.python}"
    if before.packages != after.packages:
        names = sorted({name for name, _ in before.packages.items() ^ after.packages.items()})
        moves = [
            f"{name} {before.packages.get(name, 'absent')} to {after.packages.get(name, 'absent')}"
            for name in names
        ]
        yield f"packages changed ({listed(moves)})"
    if before.project != after.project:
        files = summarise(
            *(listings(project) if project else [] for project in (before.project, after.project))
        )
        yield "the project's loaded modules differ" + (f" ({files})" if files else "")
