"""How every watcher reports to the step that is being recorded.

A watcher (the audit hook, a wrapper around an engine, the follower of a child process) asks
`current_listener()` and, unless that is None, tells it what the step is about to do. A location is an
absolute path or a URL. Watchers report everything; the listener decides what is noise or a secret.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from contextvars import ContextVar
from typing import Any, NamedTuple, TypeVar

from runfacts.evidence.budget import Budget
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.lakes.commits import OwnCommits
from runfacts.model.manifest import Entry, Gap, Role
from runfacts.model.policy import Argument
from runfacts.model.snapshot import Snapshot
from runfacts.observing.callers import is_steps_call
from runfacts.settings import Settings

P = TypeVar("P")


class Derivation(NamedTuple):
    """What a tool built one output from. Unless `is_whole`, it may have used more."""

    output: Dataset
    inputs: tuple[Dataset, ...]
    code: tuple[str, ...]  # named as in `Transformation.reached`
    parameters: tuple[str, ...]
    is_whole: bool


class Listener:
    """Hears what one step touches. This base ignores it all, so that a subclass overrides what it needs.

    The recorder's listener may be called from any thread, pauses watching while it works, and never raises.
    """

    def __init__(self, settings: Settings | None = None) -> None:
        self.settings = settings or Settings()
        self.budget = Budget(self.settings.max_observe_seconds)
        self.follows_children = self.settings.observe == "children"
        self.is_open = True  # False once the step has ended, so that a thread that outlives it is not heard
        self.unseen: set[str] = set()
        self.derivations: list[Derivation] = []
        self.parts: dict[Callable[..., Any], Any] = {}

    def part(self, kind: Callable[[Any], P]) -> P:
        """Return the step's one `kind(listener)`. Its `finish()` is called before outputs are hashed."""
        found: P = self.parts[kind] if kind in self.parts else self.parts.setdefault(kind, kind(self))
        return found

    def reads(self, location: str, *, pattern: bool = False, late: bool = False) -> None:
        """The step is about to read a file, a folder or what a `pattern` matches. `late`: it has."""

    def writes(self, location: str, *, keeps_content: bool = False, is_object: bool = False) -> None:
        """The step is about to write a file, or files in a folder.

        `keeps_content` is append or update. `is_object`: the URL is known to be no prefix.
        """

    def copies(self, source: str, target: str) -> None:
        """The step is about to copy or link a file. The write itself is reported apart."""

    def reads_table(self, location: str, version: Snapshot | None = None, *, is_old: bool = False) -> None:
        """The step is about to read a Delta or Iceberg table. `is_old`: it chose the version itself."""

    def writes_table(self, location: str) -> None:
        """The step is about to commit to a Delta or Iceberg table."""

    def commits_to(self, location: str) -> OwnCommits:
        """Return the account of the step's commits to a table, for the watcher of a library to add to."""
        return OwnCommits()

    def renames(self, source: str, target: str) -> None:
        """The step is about to rename a file or a folder."""

    def removes(self, location: str) -> None:
        """The step is about to remove a file."""

    def lists(self, folder: str) -> None:
        """The step is about to list a folder."""

    def probes(self, path: str, *, of_time: bool = False) -> None:
        """The step asks whether a file is there or how large it is, or else when it was written."""

    def makes_folder(self, folder: str) -> None:
        """The step is about to make a folder."""

    def mentions(self, path: str, call: object) -> None:
        """A library is about to read or write this file, and does not say which. `call` tells calls apart."""

    def may_read(self, path: str) -> None:
        """A command names this file. It is an input, unless `wrote` follows."""

    def wrote(self, path: str) -> None:
        """A command has written this file. After `reads`, that is an update in place."""

    def hides(self, path: str) -> None:
        """This file is a secret whatever its name, so it is never opened."""

    def may_open(self, path: str) -> bool:
        """Tell whether a file is no secret."""
        return True

    def add_noise(self, path: str) -> None:
        """A tool that the step starts keeps its own records in this file or folder. They are no data."""

    def is_noise(self, path: str) -> bool:
        """Tell whether a file belongs to Python, the system, the store or the orchestrator."""
        return False

    def is_off_limits(self, path: str) -> bool:
        """Tell whether a file is ignored or is named like a secret. `reads` then notes only its name."""
        return False

    def is_known_noise(self, path: str) -> bool:
        """Tell at once whether a path, as it was spelt, has been found to be of no account."""
        return False

    def has_read(self, location: str) -> bool:
        """Tell whether the step is known to have read or written a file."""
        return False

    def declared(self, dataset: Dataset) -> set[Role]:
        """Return the roles in which a declared entry covers a dataset."""
        return set()

    def add_input(self, dataset: Dataset, *, already_read: bool = False) -> None:
        """The step is about to read a whole dataset, such as a table."""

    def add_output(self, dataset: Dataset, *, already_written: bool = False) -> None:
        """The step is about to write a whole dataset."""

    def consumes(self, dataset: Dataset) -> None:
        """The step has dropped or renamed a table that is its input."""

    def will_write_table(self, dataset: Dataset) -> None:
        """The step is about to write a table, which may not last until it is an output."""

    def last_inputs(self, database: str) -> list[Entry]:
        """Return the tables of a database's file that the step was seen to read in its last run."""
        return []

    def add_code(self, path: str) -> None:
        """The step is about to run this file. One that is noise is left out."""

    def add_reached(self, parts: Mapping[str, str]) -> None:
        """The step runs these parts of its code files, named as in `Transformation.reached`."""

    def add_arguments(self, arguments: Iterable[Argument]) -> None:
        """The step uses these values, which face the parameter policy."""

    def add_derivation(self, derivation: Derivation) -> None:
        """A tool that builds many outputs in one step says what it built one of them from."""
        self.derivations.append(derivation)

    def add_gap(self, gap: Gap) -> None:
        """A watcher knows that it missed something that puts an entry in doubt."""

    def add_parent(self, dataset: str) -> None:
        """The step reads a dataset that has no digest, so the latest manifest that wrote it is a parent."""

    def misses(self, name: str) -> None:
        """The step uses something that cannot be seen into. `name` goes into `unseen` as it is."""
        self.unseen.add(name)


# Unset in a new thread, which then falls back on `Thread.runfacts_listener`. None: not the step's code.
_listener: ContextVar[Listener | None] = ContextVar("runfacts_listener")
_running: ContextVar[Listener | None] = ContextVar("runfacts_running", default=None)  # watched or not
_is_paused: ContextVar[bool] = ContextVar("runfacts_paused", default=False)
open_listeners: list[Listener] = []


def current_listener() -> Listener | None:
    """Return the listener of the step that makes this call. None outside a step, and while paused."""
    listener = listener_here()
    if listener is _STRAY:
        return listener if is_steps_call(by_default=False) else None
    return listener if listener is not None and is_steps_call() else None


def listener_here() -> Listener | None:
    """Return the listener of this thread or task, whoever's code is calling."""
    if not open_listeners or _is_paused.get():
        return None
    try:
        listener = _listener.get()
    except LookupError:
        # `current_thread()` would register a native thread as a dummy, and leave it there.
        thread = threading._active.get(threading.get_ident())  # type: ignore[attr-defined]
        listener = getattr(thread, "runfacts_listener", _STRAY)
    return listener if listener is None or listener.is_open else _STRAY


def listener_of_step() -> Listener | None:
    """Return the listener of this thread's step, also where it is not watched, as in an IO manager."""
    return listener_here() or (None if _is_paused.get() else _running.get())


class _Stray(Listener):
    """Hears a thread that belongs to no running step. It may be working for any of them."""

    def part(self, kind: Callable[[Any], P]) -> P:
        self.misses("")
        return kind(Listener(self.settings))

    def reads(self, location: str, **_: bool) -> None:
        if any(not listener.is_noise(location) for listener in open_listeners):
            self.misses("")

    def writes(self, location: str, **_: bool) -> None:
        self.reads(location)

    def reads_table(self, location: str, version: Snapshot | None = None, **_: bool) -> None:
        self.reads(location)

    writes_table = reads_table

    def misses(self, name: str) -> None:
        for listener in open_listeners:
            listener.misses("a thread that the step did not start")


_STRAY = _Stray()
os.register_at_fork(after_in_child=open_listeners.clear)  # the parent has noted that it forked


class _Setting(AbstractContextManager[None]):
    """Sets a context variable inside a block. Unlike a generator, it adds no frame to a traceback."""

    def __init__(self, variable: ContextVar[Any], value: object) -> None:
        self._variable, self._value = variable, value

    def __enter__(self) -> None:
        self._token = self._variable.set(self._value)

    def __exit__(self, *_: object) -> None:
        with suppress(ValueError):  # left in another context, where there is nothing to restore
            self._variable.reset(self._token)


def watch(listener: Listener | None) -> AbstractContextManager[None]:
    """Report to `listener` inside the block, and in the threads and tasks that the block starts."""
    return _Setting(_listener, listener)


@contextmanager
def listening(listener: Listener | None) -> Iterator[None]:
    """Keep a step's listener open inside the block."""
    if listener is None:
        yield
        return
    outer = _listener.get(None)
    if outer is not None and outer.is_open:
        outer.misses("a step that is recorded inside it")
    open_listeners.append(listener)
    try:
        with _Setting(_running, listener):
            yield
    finally:
        listener.is_open = False
        with suppress(ValueError):  # a forked child has forgotten it
            open_listeners.remove(listener)


def paused() -> AbstractContextManager[None]:
    """A context manager inside which nothing is reported: for our own work, and an orchestrator's."""
    return _Setting(_is_paused, True)
