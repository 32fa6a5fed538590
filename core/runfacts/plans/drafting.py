"""Turn the steps that an integration describes into a plan's, inside the loading process."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from runfacts.evidence.datasets import Dataset, declare
from runfacts.evidence.observe import Observation, Observer
from runfacts.evidence.roots import FILE_SYSTEM
from runfacts.model import plan
from runfacts.model.manifest import Entry, Gap, Parameter
from runfacts.model.paths import escape, is_pattern, join, tree_folder
from runfacts.model.policy import SCHEDULING_PREFIX, Argument, disclose, same_value
from runfacts.model.text import without_credentials
from runfacts.plans.loader_child import Load
from runfacts.plans.sources import is_dotenv
from runfacts.pycode.declarations import declared_by
from runfacts.recording.code import declare_code
from runfacts.recording.current import current
from runfacts.recording.reached import with_reached_code
from runfacts.recording.step import StepSpec, outline
from runfacts.settings import Settings
from runfacts.urls import is_url

DOTENV_OPENED = "dotenv-opened"

_SHORTEST_DOTENV_VALUE = 4
_OUR_WORDS = ("code", "kind", "source", "unresolved", "withheld")
_SITE_FOLDER = re.compile(r"^/.*?/(?:site|dist)-packages(?=/)")


class Drafter:
    def __init__(self, load: Load) -> None:
        self._load = load
        self._code: dict[tuple[object, ...], Entry] = {}

    def step(
        self,
        step: StepSpec,
        settings: Settings,
        *,
        upstream: Iterable[str],
        attributes: Mapping[str, Any],
        functions: Iterable[object] = (),
    ) -> plan.Step:
        """Do what the recorder does when a step begins, short of looking at data."""
        run = outline(step, settings)
        observer = Observer(settings)
        observer.roots.for_step(step.code_root)
        named = (
            self._named_code(location, observer, step) for location in (*settings.code, *step.code_paths)
        )
        code = {entry.location: entry for entry in (*named, *step.code)}
        datasets = {
            "input": self._datasets(
                [*step.inputs, *(one for one in step.outputs if one.incremental)], observer
            ),
            "output": self._datasets(step.outputs, observer),
        }
        for function in functions:
            for role, name in declared_by(function, self._load.watch.in_project, current):
                entry = Entry(id=without_credentials(name), unresolved=plan.DECLARED_AT_RUN_TIME)
                datasets[role].setdefault(entry.id, entry)
        return plan.Step(
            id=run.transformation.id,
            upstream=tuple(map(without_credentials, upstream)),
            transformation=replace(
                with_reached_code(run, step, observer).transformation,
                code=tuple(map(_anchored, code.values())),
                outline=None,
            ),
            parameters=tuple(one for one in run.parameters if not one.name.startswith(SCHEDULING_PREFIX)),
            run_time_parameters=settings.read,
            secret_refs=run.secret_refs,
            unseen=(*step.arguments.unseen, *map(without_credentials, step.unseen)),
            inputs=tuple(datasets["input"].values()),
            outputs=tuple(datasets["output"].values()),
            attributes={key: value for key, value in attributes.items() if value not in (None, [], {})},
        )

    def literal_secrets(
        self, step: StepSpec, arguments: Iterable[Argument], settings: Settings
    ) -> Iterator[Gap]:
        """Name each secret that is written in the project itself."""
        for one in arguments if step.arguments.secret_refs else ():
            is_written = one.origin in ("literal", "resource") and one.value not in (None, "")
            if is_written or (one.origin == "secret" and one.reference is None):
                for secret in disclose([one], settings).secret_refs:
                    # A resource's setting is named in full, and is the same in every step.
                    owner = "" if one.origin == "resource" else f"{without_credentials(step.name)}: "
                    yield Gap("secret-literal", owner + secret.name)

    def finish(self, drafts: list[plan.Draft]) -> Any:
        """Take out what belongs to this machine, and whatever came from a `.env`."""
        load = self._load
        load.watch.stop()
        folders = {str(load.scratch / name.lower()): text for name, text in plan.HOMES.items()}
        if len(load.sources.root.parts) > 1:
            folders[str(load.sources.root)] = plan.PROJECT_ROOT
        names = {re.escape(folder) + r"(?![\w.-])": text for folder, text in folders.items()}
        if load.watch.dotenv_files:
            values = load.dotenv_values()
            drafts = [_withholding(draft, values, load.target.path.name) for draft in drafts]
            written = b"\0".join((load.sources.root / name).read_bytes() for name in load.sources.files)
            # A value that the project's own files spell out is no secret, and may be a step's name.
            for value in sorted(values, key=len, reverse=True):
                if len(value) >= _SHORTEST_DOTENV_VALUE and os.fsencode(value) not in written:
                    names.setdefault(_any_spelling(value), f"${{{values[value]}}}")
        found, texts = re.compile("|".join(f"({pattern})" for pattern in names)), ["", *names.values()]

        def portable(text: str) -> str:
            text = _SITE_FOLDER.sub(plan.SITE_PACKAGES, text)
            return found.sub(lambda match: texts[match.lastindex or 0], text)

        return _map_text(msgspec.to_builtins(drafts), portable)

    def _datasets(self, datasets: Iterable[Dataset], observer: Observer) -> dict[str | None, Entry]:
        entries = {}
        for dataset in datasets:
            entry = declare(replace(dataset, content=None), observer.roots)
            is_optional = dataset.place.unresolved == plan.DECLARED_AT_RUN_TIME
            reason = (
                dataset.place.unresolved if is_optional else None
            )  # the others say why a run has no digest
            entries[entry.id] = _anchored(replace(entry, partition=None, format=None, unresolved=reason))
        return entries

    def _named_code(self, location: str, observer: Observer, step: StepSpec) -> Entry:
        entry = declare_code(location, observer.roots, step.code_root)
        base = observer.roots.base(entry.root)
        if base is None or is_url(base):  # a plan is compiled without the network
            return replace(entry, unresolved=entry.unresolved or "unreadable")
        key = (base, entry.location)
        if key not in self._code:
            with self._load.watch.paused():
                seen = observer.observe(entry)
                self._add_to_sources(os.path.realpath(base), seen)
            self._code[key] = seen.entry
        return self._code[key]

    def _add_to_sources(self, base: str, seen: Observation) -> None:
        """Note the files that were hashed, and a search for those that could join them."""
        sources, kind = self._load.sources, seen.entry.kind
        name = self._load.watch.in_project(os.path.normpath(os.path.join(base, seen.entry.path or "")))
        if name is None:
            self._load.watch.read_outside = True
        elif kind == "file":
            sources.note(name)
        else:
            is_glob = kind != "directory" and is_pattern(name)
            for pattern in [name] if is_glob else [escape(name), join(escape(name), "**")]:
                sources.find(pattern)
            for file in seen.files.names if seen.files else ():
                if not is_dotenv(file):
                    sources.note(join(tree_folder(name, kind), file))


def common_part(variants: Sequence[plan.Step]) -> plan.Step:
    """Merge one step under several configs. A parameter that they do not agree on is left to the run."""
    first, *others = ({one.name: one for one in step.parameters} for step in variants)

    def agree(name: str) -> bool:
        return all(
            name in first and name in other and same_value(first[name].value, other[name].value)
            for other in others
        )

    differing = {name for one in (first, *others) for name in one if not agree(name)}
    return replace(
        variants[0],
        parameters=tuple(one for name, one in first.items() if name not in differing),
        run_time_parameters=tuple(sorted(differing.union(*(step.run_time_parameters for step in variants)))),
    )


def _anchored(entry: Entry) -> Entry:
    """Spell a path below `/` as an absolute one, so that the folder that it starts with can be replaced."""
    return replace(entry, path=f"/{entry.path}") if entry.root == FILE_SYSTEM.name and entry.path else entry


def _any_spelling(value: str) -> str:
    """Orchestrators make names of values by changing their case, and escaping or replacing punctuation."""
    letters = (
        one if one.isalnum() else f"(?:{re.escape(one)}|_|%[0-9A-F]{{2}})" for one in value.replace("_", "-")
    )
    return f"(?i:{''.join(letters)})"


def _withholding(draft: plan.Draft, values: Mapping[str, str], target: str) -> plan.Draft:
    def cleaned(one: Parameter) -> Parameter:
        number = getattr(one.value, "number", one.value)
        is_suspect = isinstance(one.value, str) or (not isinstance(number, bool) and str(number) in values)
        return Parameter(one.name, withheld=DOTENV_OPENED) if is_suspect else one

    steps = (replace(step, parameters=tuple(map(cleaned, step.parameters))) for step in draft.steps)
    return replace(draft, steps=tuple(steps), gaps=(*draft.gaps, Gap(DOTENV_OPENED, target)))


def _map_text(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, dict):
        ours = {key for key in _OUR_WORDS if isinstance(value.get(key), str)} | {"digests"}
        return {key: item if key in ours else _map_text(item, change) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_map_text(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
