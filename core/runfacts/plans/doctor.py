"""What a described step would leave unrecorded. An integration adds the line that would fix it."""

from collections.abc import Iterable, Iterator
from typing import Literal, NamedTuple

from msgspec import Struct

from runfacts.evidence.datasets import declare
from runfacts.evidence.roots import Roots
from runfacts.model.text import without_credentials
from runfacts.recording.step import StepSpec
from runfacts.settings import Settings

_NETWORK = "What a step gets from the network, apart from objects and tables under a root."
_LIMITS: dict[object, tuple[str, ...]] = {
    False: ("Whatever a step does not declare, because observe is false.",),
    True: (_NETWORK, 'Files that a command opens and does not name. Set observe = "children" to see them.'),
    "children": (_NETWORK,),
}


class Shortcoming(NamedTuple):
    """One thing that a step's manifest would lack."""

    kind: Literal["code", "input", "output", "parameter", "gap"]
    subject: str
    reason: str  # a word of model.reasons


class Advice(Struct, frozen=True):
    """A shortcoming of a step, with the line that fixes it."""

    step: str
    subject: str
    reason: str
    fix: str


class Checkup(Struct, frozen=True):
    """What `doctor` finds in a pipeline."""

    steps: int
    advice: list[Advice]  # grouped by step
    errors: list[str] = []  # what could not be loaded, without the exception's text
    blind: dict[str, list[str]] = {}  # by step, what its manifests will name in `unseen`
    limits: tuple[str, ...] = ()  # what observing cannot see under these settings


def checkup(steps: Iterable[tuple[StepSpec, Settings]], advice: list[Advice], errors: list[str]) -> Checkup:
    """Sum up the advice on some steps, with what stays blind whatever is declared."""
    blind: dict[str, list[str]] = {}
    limits: set[str] = set()
    for step, settings in steps:
        names = {*blind.get(step.name, ()), *step.unseen, *step.arguments.unseen}
        blind[step.name] = sorted(map(without_credentials, names))
        limits.update(_LIMITS[settings.observe])
    named = {step: names for step, names in sorted(blind.items()) if names}
    return Checkup(len(blind), advice, errors, named, tuple(sorted(limits)))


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
    if not step.outputs and not settings.observe:
        yield Shortcoming("gap", step.name, "outputs-undeclared")
