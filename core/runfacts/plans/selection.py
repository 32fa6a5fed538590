"""Which plans are asked for, and whether a set of them is whole."""

import re
from collections.abc import Collection, Iterable, Iterator

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from runfacts.model.plan import Draft, Neighbours, Plan, PlanContext
from runfacts.model.text import listed
from runfacts.plans.compiled import CompileError

Choice = str | None | UnsetType  # a name, none, or any

_MOST_NAMES = 50


class PlanFilter(Struct, frozen=True):
    environment: Choice = UNSET
    schedule: Choice = UNSET
    job: Choice = UNSET

    def single(self) -> "PlanFilter":
        """Narrow to one plan: what is left out means none, except that a schedule implies its job."""
        job = self.job if self.schedule else self.job or None
        return PlanFilter(self.environment or None, self.schedule or None, job)

    def takes(self, context: PlanContext) -> bool:
        return (
            self.environment in (UNSET, context.environment)
            and self.schedule in (UNSET, context.schedule)
            and self.job in (UNSET, context.job)
        )

    def environments(self, known: Collection[str]) -> list[str | None]:
        _require("environment", self.environment, known)
        return [name for name in (None, *sorted(known)) if self.environment in (UNSET, name)]

    def check_names(self, drafts: Collection[Draft]) -> None:
        """Raise CompileError if no draft has the schedule and job that are asked for."""
        jobs_of = {draft.schedule_name: draft.job for draft in drafts if draft.schedule_name}
        _require("job", self.job, {draft.job for draft in drafts if draft.job})
        _require("schedule", self.schedule, jobs_of)
        if self.schedule and self.job not in (UNSET, job := jobs_of[self.schedule]):
            runs = f"the job {job}" if job else "no job"
            raise CompileError(f"the schedule {self.schedule} runs {runs}; leave out --job")

    def is_whole(self, plans: Collection[Plan]) -> bool:
        """Tell whether these are all the plans asked for, going by what each says of its neighbours."""
        present = {plan.context for plan in plans}
        implied = (context for plan in plans for context in _neighbours(plan))
        return bool(plans) and all(context in present or not self.takes(context) for context in implied)


def _require(noun: str, choice: Choice, known: Collection[str]) -> None:
    if choice and choice not in known:
        names = f"only: {listed(sorted(known), _MOST_NAMES)}" if known else "nor any other"
        raise CompileError(f"there is no {noun} {choice!r}, {names}")


def neighbours_by_job(drafts: Iterable[Draft], environments: Iterable[str]) -> dict[str | None, Neighbours]:
    schedules: dict[str | None, list[str]] = {}
    for draft in drafts:
        schedules.setdefault(draft.job, []).extend(filter(None, [draft.schedule_name]))
    jobs, named = tuple(sorted(filter(None, schedules))), tuple(sorted(environments))
    return {job: Neighbours(named, () if job else jobs, tuple(sorted(own))) for job, own in schedules.items()}


def _neighbours(plan: Plan) -> Iterator[PlanContext]:
    context, names = plan.context, plan.sources.neighbours
    for environment in (None, *names.environments):
        yield replace(context, environment=environment)
    for schedule in (None, *names.schedules):
        yield replace(context, schedule=schedule)
    for job in (None, *names.jobs):
        yield replace(context, schedule=None, job=job)


_PREFIX, _SUFFIX = "runfacts-plan.", ".json"
_UNSAFE = re.compile(rb"[^a-z0-9_-]")


def plan_file_name(environment: str | None, schedule: str | None, job: str | None) -> str:
    return _PREFIX + ".".join(_escaped(name or "") for name in (environment, schedule, job)) + _SUFFIX


def is_plan_file(name: str) -> bool:
    return name.startswith(_PREFIX) and name.endswith(_SUFFIX) and name.count(".") == 4


def _escaped(name: str) -> str:
    return _UNSAFE.sub(lambda byte: b"%%%02X" % byte[0][0], name.encode(errors="surrogatepass")).decode()
