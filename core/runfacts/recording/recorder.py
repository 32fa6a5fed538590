"""The one recorder beneath the Python API and the integrations.

A step is begun, told of what it declares meanwhile, finished, and ended, in that order:

    recording = Recorder(settings).begin(step)  # hashes the inputs and writes the start record
    recording.add_output(dataset)
    ...  # the step's own work
    receipt = recording.finish()  # hashes the outputs and stores the manifest
    recording.end("succeeded")

Nothing here harms the step. A failure is logged once and kept in `Receipt.problem`; it is raised only if
`strict` is set. Interrupts always get through, and so does GateError.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext, suppress

from msgspec import Struct

from runfacts.errors import StoreError, is_success
from runfacts.evidence.clocks import file_clock
from runfacts.evidence.databases import table_key
from runfacts.evidence.datasets import Dataset, Place, declare, place_of
from runfacts.evidence.roots import Root
from runfacts.model.attempt import Outcome
from runfacts.model.times import format_time
from runfacts.observing.listener import listening, watch
from runfacts.recording.activity import Activity
from runfacts.recording.attempt import Recording
from runfacts.recording.current import Declares, make_current
from runfacts.recording.file_changes import FileState, file_state
from runfacts.recording.guard import Guard, Warn, log_warning
from runfacts.recording.producers import last_writer
from runfacts.recording.publish import now
from runfacts.recording.step import StepSpec, outline
from runfacts.recording.workspace import Workspace
from runfacts.settings import Settings
from runfacts.store.attempts import slot_prefix
from runfacts.store.producers import MOST_RUNS, ProducerFinder


class LastOutput(Struct, frozen=True):
    """Where the latest manifest of a dataset says that it lies."""

    manifest_id: str
    place: Place
    version: str | None
    observed: bool
    subset: bool


class Recorder:
    """Records one run of one step. Its manifests, if it leaves several, share the time limit and hashes."""

    def __init__(self, settings: Settings, warn: Warn = log_warning, *, began_ns: int | None = None) -> None:
        """`began_ns` is when the step began, if that was before now."""
        self.settings = settings
        self._work = Workspace(settings, warn, began_ns or file_clock())

    @property
    def activity(self) -> Activity | None:
        """The step's listener, once it is being observed."""
        return self._work.activity

    def begin(self, step: StepSpec, *, already_ran: bool = False, resumable: bool = False) -> Recording:
        """Hash the inputs and write the start record. Raises GateError if the step must not run.

        `already_ran`: it ran since `began_ns`. `resumable`: another process may finish it.
        """
        recording = Recording(self._work, step, resumable=resumable)
        recording.start(late=already_ran)
        return recording

    def resume(self, step: StepSpec) -> Recording:
        """Take up the attempt that began with this context. If there is none, begin late."""
        recording = Recording(self._work, step, resumable=True)
        recording.start(late=True, resume=True)
        return recording

    def activate(
        self, target: Declares, *, is_watched: bool = True, runs_python: bool = True
    ) -> Callable[[], None]:
        """Make `current()` declare to `target`, and observe the step, until the returned function is called.

        Unless `is_watched`, only the code that runs inside `watching()` is observed. A step that only runs a
        command, and so not `runs_python`, starts sooner without the watchers of this process.
        """
        undo = ExitStack()
        undo.callback(make_current(target, self.settings))
        with Guard("what the step touches", strict=self.settings.strict, warn=self._work.warn)():
            if self.settings.observe:
                if runs_python:
                    from runfacts.observing.install import install

                    install()
                self._work.activity = Activity(
                    self._work.observer, self._work.recordings, lambda: self._work.catalog
                )
        undo.enter_context(listening(self.activity))
        undo.enter_context(watch(self.activity if is_watched else None))
        return undo.close

    def watching(self) -> AbstractContextManager[None]:
        """Observe the code inside the block."""
        return watch(self.activity)

    def writes_unwatched(self) -> None:
        """Say that code outside `watching()` is about to store the step's data."""
        if self.activity is not None:
            self.activity.writes_unwatched = True

    def at_one_moment(self) -> AbstractContextManager[None]:
        """Several recordings finish inside the block, and none of the step's code runs between them."""
        return self.activity.at_one_moment() if self.activity else nullcontext()

    def end_unfinished(self, step: StepSpec, outcome: Outcome) -> None:
        """End the latest attempt with this context, if it has neither a manifest nor an end."""
        with suppress(StoreError):
            attempt = next(self._work.store.attempts.find(slot_prefix(outline(step, self.settings))), None)
            if attempt is not None and attempt.outcome is None and attempt.manifest_id is None:
                self._work.store.attempts.end(attempt.id, outcome, format_time(now()))

    def last_output(self, step: StepSpec, id: str, partition: str | None) -> LastOutput | None:
        """Find the latest output with this id and partition in the step's environment."""
        with suppress(StoreError):  # the recording reports that
            environment = step.context.environment or self.settings.environment
            if manifest := last_writer(id, partition, environment, self._work.catalog):
                for entry in manifest.run.outputs:
                    if (entry.id, entry.partition) == (id, partition):
                        return LastOutput(
                            manifest.id, place_of(entry), entry.version, entry.observed, entry.subset
                        )
        return None

    def is_same_place(self, first: Dataset, second: Dataset) -> bool:
        """Tell whether two datasets lie in one file or table, however each is spelt or sliced."""
        roots = self._work.observer.roots
        entries = [declare(dataset, roots) for dataset in (first, second)]
        return len({table_key(entry, roots) or (entry.root, entry.path) for entry in entries}) == 1

    def is_source(self, step: StepSpec, dataset: Dataset) -> bool:
        """Tell whether its files are older than this observed step, and no recorded run wrote there."""
        writes = self.file_state([dataset]).last_writes
        if self.activity is None or not (writes and 0 < writes[0] < self._work.began_ns):
            return False
        entry = declare(dataset, self._work.observer.roots)
        with suppress(StoreError):
            finder = ProducerFinder(
                self._work.catalog, outline(step, self.settings).environment, most=MOST_RUNS
            )
            return next(finder.writers_at(entry), None) is None and not finder.was_cut_short
        return False

    def path_of(self, dataset: Dataset) -> str:
        """Return where a dataset lies below its root, which is an observed file's id."""
        entry = declare(dataset, self._work.observer.roots)
        return entry.path or entry.name

    def base_of(self, root: str | None) -> str | None:
        """Return the folder or URL that a root stands for, if it is known."""
        return self._work.observer.roots.base(root)

    def add_root(self, root: Root) -> None:
        """Make a root known that no setting names."""
        self._work.observer.roots.add(root)

    def file_state(self, datasets: Iterable[Dataset]) -> FileState:
        """Stat the files of some datasets, to tell later whether they were touched."""
        return file_state(
            [declare(dataset, self._work.observer.roots) for dataset in datasets], self._work.observer
        )


@contextmanager
def recorded(step: StepSpec, settings: Settings, *, runs_python: bool = True) -> Iterator[Recording]:
    """Record a block as one attempt: begin, make it `current()`, finish and end."""
    recorder = Recorder(settings)
    recording = recorder.begin(step)
    outcome: Outcome = "failed"
    deactivate = recorder.activate(recording, runs_python=runs_python)
    error = None
    try:
        yield recording
    except BaseException as raised:
        error = raised
        raise
    finally:
        deactivate()
        try:
            if is_success(error):
                recording.finish()
                outcome = "succeeded"
        finally:
            recording.end(outcome)
