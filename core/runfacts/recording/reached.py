"""Putting what a step reaches into its description, and into its manifest."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runfacts.evidence.observe import Observer
from runfacts.evidence.roots import FILE_SYSTEM
from runfacts.model.canonical import new_hasher
from runfacts.model.manifest import Entry, Run
from runfacts.model.policy import Argument, disclose, joined
from runfacts.model.text import printable
from runfacts.pycode.project import code_root_of, project_sources
from runfacts.recording.code import declare_code
from runfacts.recording.step import StepSpec
from runfacts.settings import Settings

if TYPE_CHECKING:  # `runfacts run` traces no Python, and starts sooner without it
    from runfacts.pycode.reach import Reach, Tracer

_IN_A_COMMAND = re.compile(r"\$\{?([A-Za-z_]\w*)")


def tracer_for(
    home: str,
    code_root: str,
    code: Iterable[Entry] = (),
    is_known: Callable[[object], bool] = lambda value: False,
) -> Tracer:
    """Return a tracer that reads the project's modules as they were loaded. `home` defines the pipeline."""
    from runfacts.pycode.reach import Tracer

    return Tracer(home, project_sources(code_root, code), is_known)


def with_reach(step: StepSpec, reach: Reach, settings: Settings, environment: Iterable[str] = ()) -> StepSpec:
    """Add what a step reaches. `environment` names the variables that it uses by way of its orchestrator."""
    used = {*reach.environment, *environment}
    if settings.read:
        from runfacts.pycode.walk import ANY_ENVIRONMENT

        used.update(name for text in reach.words for name in _IN_A_COMMAND.findall(text))
        # A name may be handed to a helper that looks it up. A lowercase word is as likely a column's.
        spelled = reach.words if ANY_ENVIRONMENT in used else ()
        used.update(name for name in spelled if name.isupper() or name in os.environ)
    return replace(
        step,
        reach=reach,
        unseen=tuple(sorted({*step.unseen, *reach.unseen})),
        readable=tuple(name for name in settings.read if name in used),
    )


def with_values(
    step: StepSpec, values: Iterable[tuple[str, object]], kind: str, settings: Settings
) -> StepSpec:
    """Make parameters of variables that may be read. `kind` goes before a name that is taken."""
    values = [(name, value) for name, value in values if name not in settings.secret]
    names, taken = {name for name, _ in values}, {found.name for found in step.arguments.parameters}
    read = (Argument(f"{kind}.{name}" if name in taken else name, value, "label") for name, value in values)
    known = replace(step.arguments, unseen=tuple(name for name in step.arguments.unseen if name not in names))
    unseen = tuple(name for name in step.unseen if name not in names)
    return replace(step, arguments=joined(known, disclose(read, settings)), unseen=unseen)


def with_reached_code(run: Run, step: StepSpec, observer: Observer) -> Run:
    """Add the digests of the reached code, and an entry for each of its files that has none.

    If a file is no longer what was loaded, the digests are left out, and the files alone stand for the code.
    """
    if step.reach is None:
        return run
    entries = {entry.location: entry for entry in run.transformation.code}
    names, is_as_loaded = {"": "", "<string>": "-c:"}, True
    for file in sorted({file for file, _ in step.reach.parts} - names.keys()):
        source, entry = step.reach.sources.get(file), declare_code(file, observer.roots, step.code_root)
        if source is None and entry.location not in entries:
            continue
        if entry.location not in entries:
            entries[entry.location] = _as_loaded(
                replace(observer.observe(entry).entry, observed=True), source
            )
        is_as_loaded &= _as_loaded(entries[entry.location], source) == entries[entry.location]
        # The rest of an absolute path would differ between two copies of a project.
        path = os.path.relpath(file, code_root_of(file)) if entry.root == FILE_SYSTEM.name else entry.path
        names[file] = f"{path}:"
    parts = sorted(step.reach.parts.items()) if is_as_loaded else ()
    reached = {printable(names[file] + name): digest for (file, name), digest in parts if file in names}
    outline = step.reach.outline if reached else None
    code = tuple(entries.values())
    return replace(
        run, transformation=replace(run.transformation, code=code, reached=reached, outline=outline)
    )


def _as_loaded(entry: Entry, source: bytes | None) -> Entry:
    if source is None or not entry.digests:
        return entry
    digests = {algorithm: new_hasher(algorithm, source).hexdigest() for algorithm in entry.digests}
    return replace(entry, bytes=len(source), digests=digests)
