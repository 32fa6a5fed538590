"""Whether plans on disk are another project's. A plan names no folder, so its content has to tell."""

from collections.abc import Collection

from runfacts.model.plan import Plan
from runfacts.settings import FILE_NAME

_IN_ANY_PROJECT = {FILE_NAME, "meltano.yml"}


def is_another_project(existing: Collection[Plan], fresh: Collection[Plan], *, in_own_folder: bool) -> bool:
    """`in_own_folder` says that the existing plans lie inside the project that `fresh` was compiled from."""
    if not existing or not fresh:
        return False
    new = next(iter(fresh))
    if any(plan.context.orchestrator != new.context.orchestrator for plan in existing):
        return True
    if in_own_folder and all(plan.sources.target == new.sources.target for plan in existing):
        return False
    if _project_id(new) and any(map(_project_id, existing)):
        return any(_project_id(plan) not in (None, _project_id(new)) for plan in existing)
    marks = _marks(existing)
    return bool(marks) and marks.isdisjoint(_marks(fresh))


def _project_id(plan: Plan) -> object:
    return (plan.meltano or {}).get("project_id")


def _marks(plans: Collection[Plan]) -> set[str]:
    """Names of steps and files, some of which outlast any ordinary edit."""
    names = {name for plan in plans for name in (*(step.id for step in plan.steps), *plan.sources.files)}
    return names - _IN_ANY_PROJECT - {plan.sources.target.partition(":")[0] for plan in plans}
