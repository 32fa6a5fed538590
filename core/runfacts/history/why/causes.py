"""What `why` answers with, and how the same finding on several paths becomes one."""

from collections.abc import Iterable, Iterator
from typing import Any, Literal, NamedTuple

from msgspec.structs import replace

from runfacts.history.subjects import Brief
from runfacts.model.manifest import Entry, Manifest, Record

Kind = Literal[
    "source",  # data that no step writes
    "edited-outside",
    "code",
    "version",
    "parameter",
    "seed",
    "schedule",  # another partition or data interval
    "partition",  # one arrived or left
    "external",  # the same code and inputs, and the step read from the network
    "input",  # the step read something else: a dataset or file more, less, or from another step
    "incremental",
    "nondeterministic",
    "runtime",
    "unseen",
    "evidence",  # where a trail ends
]
Section = Literal["causes", "suspects", "trail_ends"]
Status = Literal["changed", "unchanged", "unknown", "first-run"]

MOST_FILES = 1000
# Any two partitions differ in these ways, so they say nothing about one that has just arrived.
_BETWEEN_PARTITIONS = ("schedule", "partition", "input", "incremental", "external", "nondeterministic")


class Cause(Record, frozen=True, kw_only=True):
    """A change that reached the dataset, or may have, or a place where the evidence ends."""

    kind: Kind
    name: str  # the dataset, code file, parameter or step
    message: str
    files: tuple[str, ...] = ()  # the first MOST_FILES of them, as paths below their root
    step: str  # where it entered the pipeline, nearest to the dataset asked about
    other_steps: tuple[str, ...] = ()
    baseline: str  # the two manifests of that step
    candidate: str
    path: tuple[str, ...]  # the datasets that it passed through, ending with the one asked about
    suggestion: str | None = None


class Explanation(Record, frozen=True, kw_only=True):
    """The answer of `why`."""

    dataset: str
    status: Status
    certain: bool  # it has no suspect and no trail end
    candidate: Brief
    baseline: Brief | None = None
    changes: tuple[str, ...]  # how the outputs differ or agree
    causes: tuple[Cause, ...]
    suspects: tuple[Cause, ...]  # changes that no digest ties to the dataset
    trail_ends: tuple[Cause, ...]
    notes: tuple[str, ...]
    carried: tuple[str, ...] = ()  # the candidate's manifests that digests show the change to have passed

    @property
    def exit_code(self) -> int:
        return 0 if self.causes or self.status == "unchanged" else 2


class Visit(NamedTuple):
    """Two runs of one step, reached on the way up. It is proven if digests tie every link below it."""

    before: Manifest
    after: Manifest
    output: str  # the name of what it passed down
    proven: bool = True
    below: "Visit | None" = None
    arrived: bool = False  # `after` led to a new partition, and `before` to the one before it

    @property
    def step(self) -> str:
        return self.after.run.transformation.id

    def baselines(self) -> Iterator[str]:
        """Yield the id of each earlier run, from here down to the dataset."""
        visit: Visit | None = self
        while visit is not None:
            yield visit.before.id
            visit = visit.below

    def path(self) -> tuple[str, ...]:
        names: list[str] = []
        visit: Visit | None = self
        while visit is not None:
            if not names or names[-1] != visit.output:
                names.append(visit.output)
            visit = visit.below
        return tuple(names)

    def up(self, before: Manifest, after: Manifest, output: Entry | str, *, proven: bool = True) -> "Visit":
        name = output if isinstance(output, str) else output.name
        return Visit(before, after, name, self.proven and proven, self, self.arrived)


class Causes:
    """Collects the findings of one inquiry."""

    def __init__(self) -> None:
        self._found: dict[Section, dict[object, Cause]] = {"causes": {}, "suspects": {}, "trail_ends": {}}
        self._steps: dict[tuple[Section, object], dict[str, None]] = {}
        self.notes: dict[str, None] = {}

    def cause(self, visit: Visit, kind: Kind, name: str, message: str, **more: Any) -> None:
        self._add("causes", visit, kind, name, message, **more)

    def suspect(self, visit: Visit, kind: Kind, name: str, message: str, **more: Any) -> None:
        self._add("suspects", visit, kind, name, message, **more)

    def end(self, visit: Visit, name: str, message: str, suggestion: str | None = None, **more: Any) -> None:
        self._add("trail_ends", visit, "evidence", name, message, suggestion=suggestion, **more)

    def adopt(self, visit: Visit, answer: Explanation) -> None:
        """Take over all that was found above a visit, when its step was asked about itself."""
        below = visit.path()
        for section in self._found:
            for cause in getattr(answer, section) if visit.proven or section != "trail_ends" else ():
                key, into = (cause.kind, (cause.name, cause.message)), section if visit.proven else "suspects"
                self._steps.setdefault((into, key), {}).update(
                    dict.fromkeys((cause.step, *cause.other_steps))
                )
                if key not in self._found[into]:
                    self._found[into][key] = replace(cause, path=(*cause.path[:-1], *below))

    def _add(
        self,
        section: Section,
        visit: Visit,
        kind: Kind,
        name: str,
        message: str,
        *,
        same_as: object = None,
        files: Iterable[str | None] = (),
        suggestion: str | None = None,
    ) -> None:
        """Findings with an equal `same_as` are one, whichever steps they were met at."""
        if visit.arrived and kind in _BETWEEN_PARTITIONS:
            return
        if not visit.proven:
            if section == "trail_ends":  # the trail has ended already, further down
                return
            section = "suspects"
        key = (kind, (visit.step, name, message) if same_as is None else same_as)
        self._steps.setdefault((section, key), {})[visit.step] = None
        if key not in self._found[section]:
            self._found[section][key] = Cause(
                kind=kind,
                name=name,
                message=message,
                files=tuple(dict.fromkeys(filter(None, files)))[:MOST_FILES],
                step=visit.step,
                baseline=visit.before.id,
                candidate=visit.after.id,
                path=visit.path(),
                suggestion=suggestion,
            )

    def section(self, section: Section) -> tuple[Cause, ...]:
        return tuple(
            replace(cause, other_steps=tuple(self._steps[section, key])[1:])
            for key, cause in self._found[section].items()
            if section != "suspects" or key not in self._found["causes"]
        )


def title(manifest: Manifest) -> str:
    return f"{manifest.run.transformation.id} ({manifest.id[:12]})"
