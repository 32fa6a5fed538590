"""Bring the plans on disk up to date with their project, or say whether they are."""

import os
import re
from collections.abc import Collection
from pathlib import Path
from typing import Literal

from msgspec import Struct

from runfacts.errors import cause_of
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Gap
from runfacts.model.plan import Plan, encode_plan, read_plan
from runfacts.plans.compiled import DEFAULT_TIMEOUT, CompileError
from runfacts.plans.project import ProjectFolder
from runfacts.plans.selection import PlanFilter, is_plan_file, plan_file_name
from runfacts.settings import FILE_NAME
from runfacts.store.files import read_document, write_atomically

_LONGEST_FILE_NAME = 255
_PLAN_MARK = re.compile(rb'"schema":\s*"runfacts\.plan/')

State = Literal["kept", "unchanged", "written", "removed", "missing", "outdated", "obsolete"]


class PlanFile(Struct, frozen=True):
    path: str
    state: State
    id: str


class CompileResult(Struct, frozen=True):
    files: list[PlanFile]
    gaps: list[Gap]

    @property
    def is_current(self) -> bool:
        return not any(file.state in ("missing", "outdated", "obsolete") for file in self.files)


class Destination(Struct, frozen=True):
    """One file for one plan, or a folder for any number."""

    path: Path
    is_folder: bool

    def place(self, plan: Plan) -> Path:
        if not self.is_folder:
            return self.path
        return self.path / plan_file_name(plan.context.environment, plan.context.schedule, plan.context.job)

    def read(self, limit: int) -> dict[Path, Plan]:
        """Return the intact plans that lie where they belong. Any other file counts as none."""
        paths = [self.path]
        if self.is_folder:
            paths = [path for path in sorted(self.path.glob("*.json")) if is_plan_file(path.name)]
        plans = {}
        for path in paths:
            try:
                plan = read_plan(read_document(str(path), limit))
            except DocumentError:
                continue
            if self.place(plan) == path:
                plans[path] = plan
        return plans


def compile_plans(
    project: ProjectFolder,
    selection: PlanFilter,
    destination: Destination,
    *,
    check: bool = False,
    force: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> CompileResult:
    """Raise CompileError, having written nothing, unless every plan that is asked for can be compiled."""
    if not destination.is_folder:
        selection = selection.single()
    on_disk = destination.read(project.settings.max_document_bytes)
    ours = {
        path: plan
        for path, plan in on_disk.items()
        if selection.takes(plan.context)
        and (plan.context.orchestrator, plan.sources.target) == (project.target.kind, project.name)
    }
    if (
        not (check or force)
        and selection.is_whole(ours.values())
        and all(map(project.still_holds, ours.values()))
    ):
        return _outcome([PlanFile(str(path), "kept", plan.id) for path, plan in ours.items()], ours)

    try:
        fresh = {destination.place(plan): plan for plan in project.compile(selection, timeout)}
    except RecursionError:
        raise CompileError(f"{project.target.path.name}: a value is nested too deeply") from None
    for path in fresh:
        if len(path.name) > _LONGEST_FILE_NAME:
            raise CompileError(f"{path.name[:60]}...: too long a file name; write this plan with --output")
    if not check and not destination.is_folder and not on_disk:
        _protect_file(destination.path, project.settings.max_document_bytes)
    if not check and destination.is_folder and not force:
        at_stake = [plan for path, plan in on_disk.items() if path in ours or path in fresh]
        _protect_folder(destination.path, at_stake, list(fresh.values()), project)
    files = []
    for path, plan in sorted((ours | fresh).items()):
        state: State = "outdated" if os.path.exists(path) else "missing"
        if path not in fresh:
            state = "obsolete"
        elif path in on_disk and on_disk[path].id == plan.id:
            state = "unchanged"
        if not check and state != "unchanged":
            state = _update(path, fresh.get(path))
        files.append(PlanFile(str(path), state, plan.id))
    return _outcome(files, fresh)


def _protect_file(path: Path, limit: int) -> None:
    """Only a plan, however damaged, or an empty file may be replaced."""
    if not os.path.exists(path) or os.path.isdir(path):
        return
    try:
        content = read_document(str(path), limit)
    except DocumentError as error:
        raise CompileError(f"{path} is left as it is: it {error}") from None
    if content and not _PLAN_MARK.search(content):
        raise CompileError(f"{path} is left as it is: it is not a plan; name another file, or delete it")


def _protect_folder(folder: Path, at_stake: list[Plan], fresh: list[Plan], project: ProjectFolder) -> None:
    in_own_folder = Path(os.path.realpath(folder)).is_relative_to(project.root)
    if is_another_project(at_stake, fresh, in_own_folder=in_own_folder):
        raise CompileError(
            f"{folder} holds the plans of another project; "
            "give each project its own --output-dir, or replace them with --force"
        )


def _update(path: Path, plan: Plan | None) -> State:
    try:
        if plan is None:
            path.unlink()
            return "removed"
        path.parent.mkdir(parents=True, exist_ok=True)
        # A plan that a crash cuts short fails its id and is compiled again, so nothing waits for the disk.
        write_atomically(os.path.realpath(path), encode_plan(plan), sync=False)
    except OSError as error:
        raise CompileError(f"{path} cannot be written: {cause_of(error)}") from None
    return "written"


def _outcome(files: list[PlanFile], plans: dict[Path, Plan]) -> CompileResult:
    return CompileResult(files, sorted({gap for plan in plans.values() for gap in plan.gaps}))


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
