"""A project on disk: how it is compiled, and whether an earlier plan of it still holds."""

from collections.abc import Collection
from functools import cached_property
from pathlib import Path

import msgspec
from msgspec.structs import replace

from runfacts import __version__
from runfacts.evidence.hashing import core_count
from runfacts.model.manifest import Gap
from runfacts.model.plan import Draft, Plan, PlanContext, Sources, seal_plan
from runfacts.plans.compiled import Compiled, CompileError
from runfacts.plans.integrations import integration
from runfacts.plans.left_out import holding_files
from runfacts.plans.selection import PlanFilter, neighbours_by_job
from runfacts.plans.sources import SourceLog, file_digest
from runfacts.plans.target import Target
from runfacts.settings import FILE_NAME, Settings, load_settings

_READ_OUTSIDE = "read-outside-project"


class ProjectFolder:
    def __init__(self, target: Target) -> None:
        self.target = target
        self._integration = integration(target.kind)
        self._start = str(target.path if target.path.is_dir() else target.path.parent)
        self.settings = load_settings(start=self._start)
        folders = [target.code_root]
        if self.settings.file and isinstance(self._integration.compiler, str):
            folders.append(Path(self.settings.file).parent)
        self.root = min(folders, key=lambda folder: len(folder.parts))
        self.name = target.path.relative_to(self.root).as_posix()
        self.name += f":{target.attribute}" if target.attribute else ""
        self._now = SourceLog(self.root)

    def settings_of(self, environment: str | None) -> Settings:
        if environment not in self.settings.environments:
            return self.settings
        return load_settings({"environment": environment}, start=self._start)

    def still_holds(self, plan: Plan) -> bool:
        """Tell, without importing anything, whether a compile would start from the same sources."""
        sources = plan.sources
        if (plan.context.orchestrator, sources.target) != (self.target.kind, self.name):
            return False
        if sources.versions != self._versions or any(gap.code == _READ_OUTSIDE for gap in plan.gaps):
            return False
        if sources.files.get(FILE_NAME) != self._settings_file.get(FILE_NAME):
            return False
        return all(
            name == FILE_NAME or self._now.note(name) == digest for name, digest in sources.files.items()
        ) and all(self._now.search_digest(pattern) == digest for pattern, digest in sources.searches.items())

    def compile(self, selection: PlanFilter, timeout: float) -> list[Plan]:
        known: Collection[str]
        if isinstance(compiler := self._integration.compiler, str):
            known = self.settings.environments
            compiled = self._load_all(compiler, selection.environments(known), timeout)
        else:
            files = compiler(SourceLog(self.root))
            known = files.environments
            compiled = {
                name: files.compile(name, self.settings_of(name)) for name in selection.environments(known)
            }
        selection.check_names([draft for one in compiled.values() for draft in one.drafts])
        plans = []
        for environment, one in compiled.items():
            neighbours = neighbours_by_job(one.drafts, known)
            sources = Sources(
                target=self.name,
                code_root=self.target.code_root.relative_to(self.root).as_posix(),
                versions=self._versions,
                files=one.files | self._settings_file,
                modules=one.modules,
                searches=one.searches,
            )
            holders = holding_files(one, self.root)
            for draft in one.drafts:
                context = PlanContext(self.target.kind, environment, draft.schedule_name, draft.job)
                if selection.takes(context):
                    own = {gap.subject: holders[gap.subject] for gap in draft.gaps if gap.subject in holders}
                    named = replace(sources, neighbours=neighbours[draft.job], left_out=own)
                    plans.append(seal_plan(draft, context, named))
        return plans

    def _load_all(
        self, function: str, environments: list[str | None], timeout: float
    ) -> dict[str | None, Compiled]:
        from concurrent.futures import ThreadPoolExecutor

        with ThreadPoolExecutor(min(core_count(), 4)) as pool:
            loads = pool.map(lambda environment: self._load(function, environment, timeout), environments)
            return dict(zip(environments, loads, strict=True))

    def _load(self, function: str, environment: str | None, timeout: float) -> Compiled:
        from runfacts.plans.loader import run_isolated

        try:
            loaded = run_isolated(
                function,
                self.target,
                root=self.root,
                environment=environment,
                variables=self.settings_of(environment).env,
                timeout=timeout,
            )
        except CompileError as error:
            if not self.settings.environments:
                raise
            where = f"in the environment {environment}" if environment else "with no environment"
            raise CompileError(f"{error} ({where})") from None
        drafts = msgspec.convert(loaded.result, list[Draft])
        if loaded.read_outside:
            drafts = [replace(draft, gaps=(*draft.gaps, Gap(_READ_OUTSIDE, self.name))) for draft in drafts]
        return Compiled(drafts, loaded.files, loaded.searches, loaded.modules)

    @cached_property
    def _settings_file(self) -> dict[str, str]:
        digest = self.settings.file and file_digest(Path(self.settings.file))
        return {FILE_NAME: digest} if digest else {}

    @cached_property
    def _versions(self) -> dict[str, str]:
        versions = {"runfacts": __version__}
        if distribution := self._integration.distribution:
            from importlib import metadata

            try:
                versions[distribution] = metadata.version(distribution)
            except metadata.PackageNotFoundError:
                hint = f"pip install 'runfacts[{self.target.kind}]'"
                raise CompileError(f"{distribution} is not installed: {hint}") from None
        return versions
