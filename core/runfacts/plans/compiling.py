"""Bring the plans on disk up to date with their project, or say whether they are."""

import os
from pathlib import Path
from typing import Literal

from msgspec import Struct

from runfacts.errors import cause_of
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Gap
from runfacts.model.plan import Plan, encode_plan, read_plan
from runfacts.plans.compiled import DEFAULT_TIMEOUT, CompileError
from runfacts.plans.names import is_plan_file, plan_file_name
from runfacts.plans.project import Project
from runfacts.plans.selection import Selection
from runfacts.store.files import read_document, write_atomically

_LONGEST_FILE_NAME = 255

State = Literal["kept", "unchanged", "written", "removed", "missing", "outdated", "obsolete"]


class PlanFile(Struct, frozen=True):
    path: str
    state: State
    id: str


class Outcome(Struct, frozen=True):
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
    project: Project,
    selection: Selection,
    destination: Destination,
    *,
    check: bool = False,
    force: bool = False,
    timeout: float = DEFAULT_TIMEOUT,
) -> Outcome:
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
    _check_places(fresh, on_disk if destination.is_folder and not (check or force) else {})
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


def _check_places(fresh: dict[Path, Plan], protected: dict[Path, Plan]) -> None:
    for path, plan in fresh.items():
        if len(path.name) > _LONGEST_FILE_NAME:
            raise CompileError(f"{path.name[:60]}...: too long a file name; write this plan with --output")
        if path in protected and protected[path].context.orchestrator != plan.context.orchestrator:
            raise CompileError(
                f"{path} is a plan for {protected[path].context.orchestrator}; "
                "give each project its own --output-dir, or replace it with --force"
            )


def _update(path: Path, plan: Plan | None) -> State:
    try:
        if plan is None:
            path.unlink()
            return "removed"
        path.parent.mkdir(parents=True, exist_ok=True)
        # A plan that a crash cuts short fails its id and is compiled again, so nothing waits for the disk.
        write_atomically(str(path), encode_plan(plan), sync=False)
    except OSError as error:
        raise CompileError(f"{path} cannot be written: {cause_of(error)}") from None
    return "written"


def _outcome(files: list[PlanFile], plans: dict[Path, Plan]) -> Outcome:
    return Outcome(files, sorted({gap for plan in plans.values() for gap in plan.gaps}))
