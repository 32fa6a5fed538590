"""What `why` answers with, and how the same finding on several paths becomes one."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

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


class Cause(Record, frozen=True, kw_only=True):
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
    dataset: str
    status: Status
    candidate: Brief
    baseline: Brief | None = None
    changes: tuple[str, ...]  # how the outputs differ or agree
    causes: tuple[Cause, ...]
    suspects: tuple[Cause, ...]  # changes that no digest ties to the dataset
    trail_ends: tuple[Cause, ...]
    notes: tuple[str, ...]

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

    @property
    def step(self) -> str:
        return self.after.run.transformation.id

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
        return Visit(before, after, name, self.proven and proven, self)


class Causes:
    def __init__(self) -> None:
        self._found: dict[Section, dict[object, Cause]] = {"causes": {}, "suspects": {}, "trail_ends": {}}
        self._steps: dict[tuple[Section, object], dict[str, None]] = {}
        self.notes: dict[str, None] = {}

    def add(
        self,
        section: Section,
        visit: Visit,
        kind: Kind,
        name: str,
        message: str,
        *,
        same_as: object = None,
        files: Sequence[str] = (),
        suggestion: str | None = None,
    ) -> None:
        """Findings with an equal `same_as` are one, whichever steps they were met at."""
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
                files=tuple(files[:MOST_FILES]),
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
