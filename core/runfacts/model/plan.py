"""The plan, `runfacts.plan/v1`: what is meant to run in one environment, on one schedule, as one job."""

from collections.abc import Iterable
from typing import Any, Final, Literal

import msgspec
from msgspec.structs import replace

from runfacts.model.canonical import new_hasher, payload_of, pretty
from runfacts.model.documents import DocumentError, Problem, check_plain, convert, parse_json
from runfacts.model.manifest import (
    Entry,
    Gap,
    Hex,
    Integrity,
    Name,
    Parameter,
    Record,
    SecretRef,
    Transformation,
)

SCHEMA: Final = "runfacts.plan/v1"

# These stand for folders in a value, so that a plan is the same in every checkout and on every machine.
PROJECT_ROOT: Final = "${PROJECT_ROOT}"
SITE_PACKAGES: Final = "${SITE_PACKAGES}"
HOMES: Final = {name: f"${{{name}}}" for name in ("HOME", "AIRFLOW_HOME", "DAGSTER_HOME", "TMPDIR")}
FOLDERS: Final = (PROJECT_ROOT, SITE_PACKAGES, *HOMES.values())
# Stands for a part of a dataset's id that only a run fills in.
RUN_TIME: Final = "${RUN_TIME}"
# Marks a dataset that a run may or may not have.
DECLARED_AT_RUN_TIME: Final = "declared-at-run-time"

# A plan's gaps, each with the warning that `compile` prints for it.
GAPS: Final = {
    "secret-literal": "{} is a secret written in the project, and is left out; refer to a variable instead",
    "may-hold-credential": "{} may hold a credential, and is left out; if not, list it in [parameters] allow",
    "catalog-missing": "{} has no catalog, so its streams are unknown; `meltano select --list` caches one",
    "streams-unknown": "the streams of {} depend on a variable that the project does not define",
    "schedule-config-unknown": "the schedule {} asked for no run, or needs a resource; its config is unknown",
    "dotenv-opened": "{} opens a .env file, so its string parameters are withheld",
    "read-outside-project": "{} reads a file outside the project, so it is compiled afresh every time",
}


class PlanContext(Record, frozen=True):
    """Which plan this is. Null means none: no environment chosen, started by hand, or the whole project."""

    orchestrator: Name
    environment: Name | None
    schedule: Name | None
    job: Name | None


class Neighbours(Record, frozen=True):
    """The names that lead to the project's other plans, so that a missing one shows without a compile."""

    environments: tuple[Name, ...] = ()
    jobs: tuple[Name, ...] = ()  # only in the plan of no job
    schedules: tuple[Name, ...] = ()  # those of this plan's job


class Sources(Record, frozen=True, kw_only=True):
    """What a plan was compiled from. Paths are relative to the project's folder; digests are BLAKE3."""

    target: str
    code_root: str = "."  # where the pipeline's modules are imported from
    versions: dict[str, str]
    files: dict[str, Hex]
    modules: tuple[str, ...] = ()  # the files that were imported, and so may be any step's code
    searches: dict[str, Hex] = {}  # a pattern, and the digest of the names that it matched
    left_out: dict[str, tuple[str, ...]] = {}  # a secret literal's name, and the files that may hold it
    neighbours: Neighbours = Neighbours()


class Schedule(Record, frozen=True, kw_only=True):
    name: Name | None = None
    cron: tuple[str, ...] = ()
    timezone: str | None = None
    attributes: dict[str, Any] = {}


class Step(Record, frozen=True, kw_only=True):
    """What each manifest of a step should say. Its datasets have no digests."""

    id: Name
    upstream: tuple[Name, ...] = ()
    transformation: Transformation
    parameters: tuple[Parameter, ...] = ()
    run_time_parameters: tuple[Name, ...] = ()  # these, and what is nested in them, differ from run to run
    secret_refs: tuple[SecretRef, ...] = ()
    unseen: tuple[str, ...] = ()
    inputs: tuple[Entry, ...] = ()
    outputs: tuple[Entry, ...] = ()
    attributes: dict[str, Any] = {}  # the orchestrator's own facts, such as partitions or retries


class Stream(Record, frozen=True, kw_only=True, rename=None):
    """A table that a step emits, with the keys of a Singer catalog."""

    name: Name
    step: Name
    key_properties: tuple[str, ...]
    replication_key: str | None
    schema: dict[str, Any]


class Plan(Record, frozen=True, kw_only=True):
    """What is meant to run, with every default, inheritance and override applied, and no secret."""

    schema: Literal["runfacts.plan/v1"]
    context: PlanContext
    sources: Sources
    schedule: Schedule | None
    steps: tuple[Step, ...]
    streams: tuple[Stream, ...]
    meltano: dict[str, Any] | None = None
    gaps: tuple[Gap, ...] = ()
    integrity: Integrity

    @property
    def id(self) -> str:
        return self.integrity.digest


class Draft(Record, frozen=True, kw_only=True):
    """An integration's part of a plan."""

    job: str | None = None
    schedule: Schedule | None = None
    steps: tuple[Step, ...] = ()
    streams: tuple[Stream, ...] = ()
    meltano: dict[str, Any] | None = None
    gaps: tuple[Gap, ...] = ()

    @property
    def schedule_name(self) -> str | None:
        return self.schedule.name if self.schedule else None


def seal_plan(draft: Draft, context: PlanContext, sources: Sources) -> Plan:
    """Put a plan's lists in their one order, and give it its id."""
    plan = Plan(
        schema=SCHEMA,
        context=context,
        sources=sources,
        schedule=draft.schedule,
        steps=tuple(map(_ordered, sorted(draft.steps, key=lambda step: step.id))),
        streams=tuple(sorted(draft.streams, key=lambda stream: (stream.step, stream.name))),
        meltano=draft.meltano,
        gaps=tuple(sorted(set(draft.gaps))),
        integrity=Integrity("blake3", ""),
    )
    return replace(plan, integrity=_integrity(msgspec.to_builtins(plan)))


def _ordered(step: Step) -> Step:
    def entries(group: Iterable[Entry]) -> tuple[Entry, ...]:
        return tuple(sorted(group, key=lambda entry: (entry.id or "", entry.path or "", entry.root or "")))

    return replace(
        step,
        upstream=tuple(sorted(set(step.upstream))),
        transformation=replace(step.transformation, code=entries(step.transformation.code)),
        parameters=tuple(sorted(step.parameters, key=lambda parameter: parameter.name)),
        secret_refs=tuple(sorted(set(step.secret_refs))),
        unseen=tuple(sorted(set(step.unseen))),
        inputs=entries(step.inputs),
        outputs=entries(step.outputs),
    )


def _integrity(document: dict[str, Any]) -> Integrity:
    return Integrity("blake3", new_hasher("blake3", payload_of(document)).hexdigest())


def encode_plan(plan: Plan) -> bytes:
    return pretty(msgspec.to_builtins(plan))


def is_plan(document: Any) -> bool:
    """Tell whether parsed JSON claims to be a plan, of any version."""
    return isinstance(document, dict) and str(document.get("schema")).startswith("runfacts.plan/")


def read_plan(data: bytes) -> Plan:
    """Parse a plan and check it against its id, or raise DocumentError."""
    return load_plan(parse_json(data))


def load_plan(document: Any) -> Plan:
    if not is_plan(document):
        raise DocumentError("invalid", f"is not a plan: its schema must be {SCHEMA}")
    if document["schema"] != SCHEMA:
        raise DocumentError("too-new", [Problem("/schema", "is a later version of the format")])
    check_plain(document)
    try:
        intact = document.get("integrity") == msgspec.to_builtins(_integrity(document))
    except ValueError:
        raise DocumentError("invalid", "holds a number that its id cannot cover") from None
    try:
        plan = convert(document, Plan)
    except DocumentError as error:
        if intact and any(problem.is_unknown for problem in error.problems):
            raise DocumentError("too-new", error.problems) from None
        raise
    if not intact:
        raise DocumentError("invalid", "does not hash to its id: it was edited after it was compiled")
    return plan
