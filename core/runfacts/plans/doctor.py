"""What a described step would leave unrecorded. An integration adds the line that would fix it."""

from collections.abc import Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from runfacts.evidence.datasets import declare
from runfacts.evidence.roots import Roots
from runfacts.recording.step import StepSpec
from runfacts.settings import Settings


class Shortcoming(NamedTuple):
    kind: Literal["code", "input", "output", "parameter", "gap"]
    subject: str
    reason: str  # a word of model.reasons


class Advice(Struct, frozen=True):
    step: str
    subject: str
    reason: str
    fix: str


class Checkup(Struct, frozen=True):
    """What `runfacts_<KIND>.doctor.examine(target, overrides)` returns."""

    steps: int
    advice: list[Advice]  # grouped by step
    errors: list[str] = []  # what could not be loaded, without the exception's text


def shortcomings(step: StepSpec, settings: Settings) -> Iterator[Shortcoming]:
    """Yield what can be foreseen without running the step or reading its data."""
    roots = Roots(settings)
    for entry in step.code:
        if entry.unresolved is not None:
            yield Shortcoming("code", entry.name, entry.unresolved)
    for kind, datasets in (("input", step.inputs), ("output", step.outputs)):
        for entry in (declare(dataset, roots) for dataset in datasets):
            if entry.unresolved is not None:
                yield Shortcoming("input" if kind == "input" else "output", entry.name, entry.unresolved)
    for parameter in step.arguments.parameters:
        if parameter.withheld is not None:
            yield Shortcoming("parameter", parameter.name, parameter.withheld)
    for gap in step.gaps:
        yield Shortcoming("gap", gap.subject, gap.code)
    if not step.outputs:
        yield Shortcoming("gap", step.name, "outputs-undeclared")
