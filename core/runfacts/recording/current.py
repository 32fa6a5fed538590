"""`runfacts.current()`: declaring datasets from inside whichever step is being recorded."""

import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from contextvars import ContextVar
from typing import Any, Protocol

from runfacts.evidence.datasets import Dataset, Place, dataset_from
from runfacts.model.manifest import Role
from runfacts.settings import Settings
from runfacts.urls import is_url

Location = str | os.PathLike[str]


class Declares(Protocol):
    """A Recording, or an integration's stand-in for the several recordings of one step."""

    def add_input(self, dataset: Dataset) -> None: ...
    def add_output(self, dataset: Dataset) -> None: ...


class CurrentStep:
    """The step that is being recorded. Outside one, its methods do nothing."""

    def __init__(self, target: Declares | None = None, root: str | None = None) -> None:
        self._target = target
        self._root = root

    def input(
        self,
        name: str,
        path: Location,
        *,
        partition: str | None = None,
        version: str | None = None,
        exclude: Iterable[str] = (),
        table: bool | Mapping[str, Any] | None = None,
        root: str | None = None,
    ) -> None:
        """Hash a file, directory or glob as an input. Call this before reading it.

        With `root`, `path` is a path or a table's name below that named root. Raises GateError if `gate`
        is set and the input was changed outside the pipeline.
        """
        options = {"partition": partition, "version": version, "exclude": exclude, "table": table}
        if self._target is not None:
            self._target.add_input(self._dataset(name, "input", path=path, root=root, **options))

    def output(
        self,
        name: str,
        path: Location,
        *,
        partition: str | None = None,
        version: str | None = None,
        exclude: Iterable[str] = (),
        table: bool | Mapping[str, Any] | None = None,
        root: str | None = None,
        incremental: bool = False,
    ) -> None:
        """Declare an output, which is hashed when the step ends. Call this before writing it."""
        options = {"partition": partition, "version": version, "exclude": exclude, "table": table}
        if self._target is not None:
            dataset = self._dataset(name, "output", path=path, root=root, incremental=incremental, **options)
            self._target.add_output(dataset)

    def _dataset(self, name: str, role: Role, **options: Any) -> Dataset:
        try:
            return anchored(dataset_from(name, options, role=role), self._root)
        except (TypeError, OSError):  # what would not stop the step unrecorded must not stop it now
            return Dataset(id=str(name))


def anchored(dataset: Dataset, default_root: str | None) -> Dataset:
    """Return a dataset with its path as `open` would read it."""
    path = dataset.place.path
    return (
        dataset if path is None or dataset.place.root else dataset.placed(path=as_opened(path, default_root))
    )


def as_opened(path: Location, default_root: str | None) -> str:
    """Anchor a relative path where `open` would, unless the process works outside the default root."""
    location = str(path) if is_url(str(path)) else os.fspath(path)
    if is_url(location) or os.path.isabs(location):
        return location
    here = os.getcwd()
    if default_root is None or (here + "/").startswith(os.path.join(os.path.realpath(default_root), "")):
        return os.path.join(here, location)
    return location


class _OneOf:
    """The steps that a thread may belong to. Each is told that it may have missed something."""

    def __init__(self, targets: list[Declares]) -> None:
        self._targets = targets

    def add_input(self, dataset: Dataset) -> None:
        doubt = Dataset(id=dataset.id, partition=dataset.partition, place=Place(unresolved="ambiguous-step"))
        for target in self._targets:
            target.add_input(doubt)

    def add_output(self, dataset: Dataset) -> None:
        self.add_input(dataset)  # as an output, it would make the wrong step that dataset's latest


_NOTHING = CurrentStep()
_in_context: ContextVar[CurrentStep] = ContextVar("runfacts_step", default=_NOTHING)
_in_process: list[CurrentStep] = []


def current() -> CurrentStep:
    """Return the step that is being recorded, to declare what it reads and writes."""
    step = _in_context.get()
    if step in _in_process:
        return step
    # A thread that the step started has a context of its own.
    steps = list(_in_process)
    if len(steps) > 1:
        return CurrentStep(_OneOf([one._target for one in steps if one._target is not None]))
    return steps[0] if steps else _NOTHING


def make_current(target: Declares, settings: Settings) -> Callable[[], None]:
    """Make `current()` declare to a recording, until the returned function is called."""
    step = CurrentStep(target, settings.start)
    token = _in_context.set(step)
    _in_process.append(step)

    def deactivate() -> None:
        if step in _in_process:
            _in_process.remove(step)
            with suppress(ValueError):  # called from another context, where there is nothing to restore
                _in_context.reset(token)

    return deactivate
