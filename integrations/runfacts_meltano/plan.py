"""Turn a Meltano project into the drafts of its plans."""

import re
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from runfacts.adapter.planning import Compiled, CompileError, Draft, Schedule, SourceLog, Step, Stream
from runfacts.adapter.settings import Settings
from runfacts.adapter.steps import Gap, SecretRef, Transformation

from .plugins import Plugin, read_plugins
from .project import Declared, Json, read_project
from .resolution import Resolution, VariableScope
from .resolved import ResolvedProject
from .secrecy import Secrecy
from .streams import Catalogs
from .values import spell

_CRON_OF_ALIAS = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
# Meltano sets these to the checkout's own folders.
_LOCAL_VARIABLES = {"MELTANO_PROJECT_ROOT", "MELTANO_SYS_DIR_ROOT"}


class _Block(NamedTuple):
    """One word of a job: a plugin, a plugin's command, or a mapping."""

    name: str
    plugin: Plugin
    command: str | None = None
    piped: bool = False  # it sees the settings of the blocks before it, back to the extractor


class Compiler:
    def __init__(self, sources: SourceLog) -> None:
        self._sources = sources
        self._project = read_project(sources)
        self._plugins = list(read_plugins(self._project, sources).values())
        self._catalogs = Catalogs()
        self._by_name: dict[str, Plugin] = {}
        for plugin in self._plugins:
            self._by_name.setdefault(plugin.name, plugin)
            for mapping in plugin.entry.get("mappings") or ():
                self._by_name.setdefault(mapping["name"], plugin.with_mapping(mapping))
        self._secrecy: dict[tuple[tuple[str, ...], ...], Secrecy] = {}
        self.environments = list(self._project.environments)

    def compile(self, environment: str | None, settings: Settings) -> Compiled:
        policy = (settings.allow, settings.secret)
        if policy not in self._secrecy:
            self._secrecy[policy] = Secrecy(self._project, self._plugins, settings)

        def resolved(schedule_env: Json) -> ResolvedProject:
            return ResolvedProject(
                VariableScope(self._project, self._secrecy[policy], environment, schedule_env), self._plugins
            )

        sources = self._sources.copy()  # which catalogs are read depends on the environment
        plain = resolved({})
        drafts = [self._draft(sources, plain, None, None)]
        drafts += (self._draft(sources, plain, job, None) for job in self._project.jobs.values())
        for schedule in self._project.schedules.values():
            variables = schedule.entry.get("env")
            drafts.append(
                self._draft(
                    sources, resolved(variables) if variables else plain, self._job_of(schedule), schedule
                )
            )
        return Compiled(
            drafts, sources.files, sources.searches, by_words=frozenset(self._secrecy[policy].by_words)
        )

    def _job_of(self, schedule: Declared) -> Declared | None:
        name = schedule.entry.get("job")
        if name and name not in self._project.jobs:
            raise CompileError(
                f"{schedule.file}: the schedule {schedule.entry['name']} runs no known job: {name}"
            )
        return self._project.jobs[name] if name else None

    def _draft(
        self, sources: SourceLog, project: ResolvedProject, job: Declared | None, schedule: Declared | None
    ) -> Draft:
        if job:
            pipelines = [list(self._blocks_of_job(job))]
        elif schedule:
            pipelines = [list(self._blocks_of_elt(schedule))]
        else:
            pipelines = [[_Block(plugin.name, plugin)] for plugin in self._plugins]
        steps: list[Step] = []
        streams: list[Stream] = []
        gaps: list[Gap] = []
        seen: Counter[str] = Counter()
        for pipeline in pipelines:
            upstream: tuple[str, ...] = ()
            for block, resolution in _resolve_pipeline(project, pipeline):
                seen[block.name] += 1
                step_id = block.name if seen[block.name] == 1 else f"{block.name}#{seen[block.name]}"
                steps.append(_step(step_id, upstream, block, resolution, project))
                gaps += resolution.gaps()
                upstream = (step_id,)
                if block.plugin.type == "extractors":
                    own, gap = self._catalogs.streams(resolution, step_id, sources)
                    streams += own
                    gaps += filter(None, [gap])
        document, left_out = project.document(job, schedule)
        return Draft(
            job=job.entry["name"] if job else None,
            schedule=_schedule(schedule.entry) if schedule else None,
            steps=tuple(steps),
            streams=tuple(streams),
            meltano=document,
            gaps=(*gaps, *left_out),
        )

    def _blocks_of_job(self, job: Declared) -> Iterator[_Block]:
        tasks = job.entry["tasks"]
        lines = (
            [tasks] if isinstance(tasks, str) else (t if isinstance(t, str) else " ".join(t) for t in tasks)
        )
        for position, word in enumerate(" ".join(lines).split(), 1):
            name, _, command = word.partition(":")
            plugin = self._by_name.get(name)
            if plugin is None or (command and command not in plugin.definition["commands"]):
                # An argument, assignment or URL is nothing that Meltano takes here, and may hold a secret.
                what = word if re.fullmatch(r"\w[\w.:-]*", word) else f"word {position}"
                raise CompileError(
                    f"{job.file}: the job {job.entry['name']} runs no known plugin or command: {what}"
                )
            yield _Block(word, plugin, command or None, plugin.type in ("mappers", "loaders"))

    def _blocks_of_elt(self, schedule: Declared) -> Iterator[_Block]:
        """A schedule of the older form, which names its plugins itself."""
        entry = schedule.entry
        where = f"{schedule.file}: the schedule {entry['name']}"
        for role in ("extractor", "loader"):
            plugin = self._by_name.get(entry.get(role) or "")
            if plugin is None:
                raise CompileError(f"{where} needs a job, or a known {role}")
            if entry.get("transform") != "only":
                yield _Block(plugin.name, plugin, piped=role == "loader")
        if entry.get("transform") in ("run", "only"):
            transformer = next((plugin for plugin in self._plugins if plugin.type == "transformers"), None)
            if transformer is None:
                raise CompileError(f"{where} transforms, and the project has no transformer")
            yield _Block(transformer.name, transformer, piped=True)


def _resolve_pipeline(project: ResolvedProject, blocks: list[_Block]) -> Iterator[tuple[_Block, Resolution]]:
    variables: dict[str, str] = {}
    previous = None
    for block in blocks:
        variables = variables | previous.exports() if block.piped and previous else {}
        previous = (
            Resolution(block.plugin, project.scope, variables) if variables else project.alone(block.plugin)
        )
        yield block, previous


def _step(
    step_id: str, upstream: tuple[str, ...], block: _Block, resolution: Resolution, project: ResolvedProject
) -> Step:
    settings = [*resolution.values.values(), *resolution.extras.values()]
    entry = project.plugin_entry(block.plugin)
    attributes = {"type": block.plugin.type, "plugin": block.plugin.name}
    attributes |= {key: entry[key] for key in ("variant", "executable") if key in entry}
    if block.command:
        attributes["command"] = entry.get("commands", {}).get(block.command)
    secrets = {name for one in settings for name in one.secrets} | resolution.secret_variables()
    return Step(
        id=step_id,
        upstream=upstream,
        transformation=Transformation(id=block.name, version=entry.get("pip_url")),
        parameters=tuple({item.name: item for one in settings for item in one.parameters}.values()),
        secret_refs=tuple(SecretRef(name, "env") for name in secrets - _LOCAL_VARIABLES),
        unseen=tuple({name for one in settings for name in one.unseen} - _LOCAL_VARIABLES),
        attributes=spell(attributes),
    )


def _schedule(entry: Json) -> Schedule:
    interval = entry.get("interval") or "@manual"
    cron = _CRON_OF_ALIAS.get(interval, interval)
    return Schedule(name=entry["name"], cron=() if cron.startswith("@") else (cron,))
