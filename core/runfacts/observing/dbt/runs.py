"""Reading what a run of dbt left, and telling a step's listener of it."""

import logging
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from importlib.util import find_spec
from itertools import dropwhile
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from runfacts.evidence.clocks import file_clock
from runfacts.evidence.datasets import Dataset
from runfacts.model.manifest import Gap
from runfacts.model.paths import is_pattern
from runfacts.observing.children.words import Invocation
from runfacts.observing.dbt.code import Node
from runfacts.observing.dbt.earlier import EarlierTables, Guess
from runfacts.observing.dbt.nodes import BUILT_KINDS, Model, Project, is_file
from runfacts.observing.dbt.options import (
    BUILDING,
    OPAQUE,
    Options,
    command_of,
    options_of,
    parse_yaml,
    selection_of,
)
from runfacts.observing.listener import Derivation, Listener
from runfacts.observing.sql.tables import StepTables
from runfacts.settings import Settings

NO_ARTIFACTS = "a run of dbt whose artifacts were not found"
OPERATION = "a dbt operation"

_TARGET = ("target", "profile")
_ARTIFACTS = ("manifest.json", "run_results.json", "semantic_manifest.json", "compiled", "run")

_log = logging.getLogger("runfacts")


class Read(NamedTuple):
    """An input of a model. `is_late` unless its digest is surely that of what dbt read."""

    dataset: Dataset
    is_late: bool


class DbtRun:
    """The dbt commands of one shell line that share a folder of artifacts. Make it before they start."""

    def __init__(self, commands: Sequence[Options], settings: Settings, guess: Guess | None = None) -> None:
        self._commands, self._settings = commands, settings
        self._building = [options for options in commands if command_of(options.words) in BUILDING]
        self._earlier = [EarlierTables(options, settings, guess) for options in self._building]
        self._began_ns = file_clock()
        self._before = {name: self._written_at(name) for name in ("manifest.json", "run_results.json")}
        self._results: Mapping[str, Any] = {}
        self._project: Project | None = None

    @property
    def ended_ns(self) -> int:
        """When dbt wrote its results, which is after its last write to a table. 0 if it has not."""
        written = self._written_at("run_results.json")
        return 0 if written == self._before["run_results.json"] else written

    def hide_artifacts(self, listener: Listener) -> None:
        """They differ at each run, and a step that looks into them has not read a source."""
        for name in _ARTIFACTS:
            listener.add_noise(self._path(name))

    def project(self) -> Project | None:
        """Return the project as this run parsed it. dbt writes that before it builds anything."""
        if self._project is None and (manifest := self._artifact("manifest.json")):
            self._results = self._artifact("run_results.json")
            if self._is_own(manifest):
                given, options = self._results.get("args", {}), self._building[-1]
                flags = {**options.flags, **{flag: given[flag] for flag in _TARGET if given.get(flag)}}
                self._project = Project(manifest, options._replace(flags=flags), self._settings)
        return self._project

    def built(self) -> list[Node]:
        """Return the models, seeds and snapshots that were built, once dbt has ended."""
        project = self.project()
        if project is None:
            return []
        statuses = {result["unique_id"]: result["status"] for result in self._results.get("results", ())}
        if self._results.get("args", {}).get("which", "build") not in BUILDING:
            statuses = {}

        def is_built(node: Node) -> bool:
            if node["unique_id"] in statuses or len(self._commands) == 1:
                return statuses.get(node["unique_id"]) in ("success", "partial success")
            # A later command has replaced the results, but not the SQL that was run.
            return self._written_at(project.artifact(node, "run")) >= self._began_ns

        return [
            node for node in project.nodes.values() if node["resource_type"] in BUILT_KINDS and is_built(node)
        ]

    def may_have_built(self, unique_id: str) -> bool:
        """Tell whether this run has built a node or, while it is still running, knows of it."""
        project = self.project()
        if project is None or unique_id not in project.nodes:
            return False
        if not self._results and self.ended_ns:
            self._results = self._artifact("run_results.json")
        return not self._results or any(
            result["unique_id"] == unique_id for result in self._results["results"]
        )

    def model(self, node: Node) -> Model:
        """Describe a node of `project()`."""
        assert self._project is not None
        model = self._project.model(node, self._vars())
        is_deferred = self._results.get("args", {}).get("defer") or "--defer" in self._building[-1].words
        return model._replace(unseen=(*model.unseen, "dbt's --defer")) if is_deferred else model

    def read(self, dataset: Dataset, ended_ns: int) -> Read:
        """Say whether it is too late to digest an input. A file's own stamp will tell."""
        return Read(dataset, not any(earlier.is_as_read(dataset, ended_ns) for earlier in self._earlier))

    def earlier_state(self, output: Dataset) -> Read | None:
        """Return what a table held before dbt added to it. None if the run did not build on that."""
        is_rebuilt = any({"--full-refresh", "-f"} & set(options.words) for options in self._building)
        if not output.incremental or output.place.path is None or is_rebuilt:
            return None
        if not all(earlier.existed(output) for earlier in self._earlier):
            return None
        state = next(filter(None, (earlier.state_of(output) for earlier in self._earlier)), None)
        return Read(state or output, state is None)

    def _vars(self) -> Mapping[str, object] | None:
        if len(self._commands) == 1 and isinstance(given := self._results.get("args", {}).get("vars"), dict):
            return given
        texts = [options.flags["vars"] for options in self._building if "vars" in options.flags]
        return (
            {name: value for text in texts for name, value in parse_yaml(text).items()}
            if all(texts)
            else None
        )

    def _is_own(self, manifest: Mapping[str, Any]) -> bool:
        """Tell whether the artifacts are of these commands. Tasks that run at once may share a folder."""
        if len({tuple(map(options.flags.get, _TARGET)) for options in self._commands}) > 1:
            return False  # the manifest names only the last one's tables
        ids = {
            artifact["metadata"].get("invocation_id") for artifact in (manifest, self._results) if artifact
        }
        selected = " ".join(self._results.get("args", {}).get("select") or ()).split()
        selections = [selection_of(options) for options in self._commands]
        is_ours = not self._results or any(words is None or words == selected for words in selections)
        return is_ours and (len(ids) == 1 or len(self._commands) > 1)

    def _artifact(self, name: str) -> Mapping[str, Any]:
        """Read an artifact, unless it is an earlier run's or is being written."""
        if self._written_at(name) != self._before[name]:
            with suppress(OSError, msgspec.MsgspecError), open(self._path(name), "rb") as file:
                return msgspec.json.decode(file.read(), type=dict[str, Any])
        return {}

    def _path(self, name: str) -> str:
        return os.path.join(self._commands[0].artifacts_folder, name)

    def _written_at(self, name: str) -> int:
        try:
            return os.stat(self._path(name)).st_mtime_ns
        except OSError:
            return 0


class DbtRuns:
    """A listener's part for dbt. All that its runs build is the step's output."""

    def __init__(self, listener: Listener) -> None:
        self._listener = listener
        self._entered: set[object] = set()  # the places that are inputs or outputs already
        self._reported: set[DbtRun] = set()

    def starts(self, invocations: Sequence[Invocation]) -> list[Callable[[], None]]:
        """Prepare for the dbt commands of one shell line, and return what to call when it has ended."""
        commands = {command_of(invocation.words) for invocation in invocations}
        if commands & OPAQUE:
            self._listener.misses(OPERATION)
        if not commands & BUILDING:
            return []
        if find_spec("yaml") is None:
            _log.warning("runfacts needs PyYAML to see what dbt builds: install runfacts with its dbt extra")
            self._listener.misses(NO_ARTIFACTS)
            return []
        by_folder: dict[str, list[Options]] = {}
        for invocation in dropwhile(lambda first: command_of(first.words) not in BUILDING, invocations):
            if options := options_of(invocation):
                by_folder.setdefault(options.artifacts_folder, []).append(options)
            else:
                self._listener.misses(NO_ARTIFACTS)
        building = (
            line
            for line in by_folder.values()
            if any(command_of(options.words) in BUILDING for options in line)
        )
        runs = [DbtRun(line, self._listener.settings) for line in building]
        for run in runs:
            run.hide_artifacts(self._listener)
        return [partial(self._report, run) for run in runs]

    def finish(self) -> None:
        """Each run was reported when it ended."""

    def _report(self, run: DbtRun) -> None:
        listener = self._listener
        if run in self._reported:
            return
        if not run.ended_ns or run.project() is None:
            listener.misses(NO_ARTIFACTS)
            return
        self._reported.add(run)
        models = [run.model(node) for node in run.built()]
        for read in list(self._reads(run, models)):
            self._add_input(read)
        for model in models:
            if model.output is not None and is_file(model.output):
                listener.wrote(model.output.id)
            elif model.output is not None:
                listener.add_output(replace(model.output, incremental=False), already_written=True)
            for file in model.code.files:
                listener.add_code(file)
            listener.add_reached(model.code.reached)
            listener.add_arguments(model.arguments)
            for name in model.unseen:
                listener.misses(name)
            if model.output is not None:
                code, given = tuple(model.code.reached), tuple(argument.name for argument in model.arguments)
                is_whole = model.unseen == ("dbt",)  # a hook, say, may read any table
                listener.add_derivation(Derivation(model.output, model.inputs, code, given, is_whole))

    def _reads(self, run: DbtRun, models: Sequence[Model]) -> Iterator[Read]:
        """Yield what the step needed from outside: no table that it has built itself."""
        for output in filter(None, (model.output for model in models)):
            if self._enter(output) and (earlier := run.earlier_state(output)):
                if earlier.is_late:  # the rows that are there now are not those
                    self._listener.add_gap(Gap("input-hashed-late", output.id))
                else:
                    yield earlier
        for dataset in (dataset for model in models for dataset in model.inputs):
            if self._enter(dataset):
                yield run.read(dataset, run.ended_ns)

    def _enter(self, dataset: Dataset) -> bool:
        key = (dataset.id, dataset.place.database, dataset.place.path)
        is_new = key not in self._entered
        self._entered.add(key)
        return is_new

    def _add_input(self, read: Read) -> None:
        dataset = read.dataset
        if is_file(dataset):
            self._listener.reads(dataset.id, pattern=is_pattern(dataset.id), late=True)
        elif dataset.place.unresolved is not None:
            self._listener.add_input(dataset)
            self._listener.add_parent(dataset.id)
        elif not self._listener.part(StepTables).has_written(dataset):
            self._listener.add_input(dataset, already_read=read.is_late)
