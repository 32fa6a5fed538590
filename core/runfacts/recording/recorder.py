"""The one recorder beneath the Python API and the integrations.

Nothing here harms the step. A failure is logged once and kept in `Recording.problem`; it is raised only if
`strict` is set. Interrupts always get through, and so does GateError.
"""

import mmap
import os
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress

from msgspec.structs import replace

from runfacts.errors import GateError, RecordingError, StoreError
from runfacts.evidence.budget import Budget
from runfacts.evidence.clocks import file_clock
from runfacts.evidence.observe import Observer
from runfacts.evidence.roots import CODE, FILE_SYSTEM, Root
from runfacts.model.attempt import OVERLAP, START_SCHEMA, Outcome, Start
from runfacts.model.manifest import Entry, Gap, Manifest, Run
from runfacts.model.text import printable
from runfacts.model.times import format_time, parse_time
from runfacts.recording.code import project_listing
from runfacts.recording.command import verify_command
from runfacts.recording.guard import Guard, Warn, log_warning
from runfacts.recording.ledger import InputCache, Ledger
from runfacts.recording.producers import changed_outside, declared_parents
from runfacts.recording.publish import UnsignedError, assign_time, now, publish, seal_checked
from runfacts.recording.runtime import observe_runtime
from runfacts.recording.step import Dataset, StepSpec, Upstream, declare, outline
from runfacts.settings import Settings
from runfacts.store.attempts import new_attempt_id, slot_prefix, time_of
from runfacts.store.catalog import Catalog
from runfacts.store.producers import MOST_RUNS, ProducerFinder
from runfacts.store.rivals import Rivals, next_attempt_time
from runfacts.store.store import Store

_CLOCK_LAG_NS = 20_000_000  # how far the clock that stamps files can lag


class Recorder:
    """Records one run of one step. Its manifests, if it leaves several, share the time limit and hashes."""

    def __init__(self, settings: Settings, warn: Warn = log_warning, *, began_ns: int | None = None) -> None:
        """`began_ns` is when the step began, if that was before now."""
        self.settings = settings
        self.warn = warn
        self.observer = Observer(settings, Budget(settings.max_hash_seconds))
        self.observer.roots.implicit[FILE_SYSTEM.name] = FILE_SYSTEM
        self.inputs: InputCache = {}
        self.attempt_ids: set[str] = set()
        self.began_ns = began_ns or file_clock()
        self._catalog: Catalog | None = None

    @property
    def store(self) -> Store:
        return self.catalog.store

    @property
    def catalog(self) -> Catalog:
        if self.settings.store_problem is not None:
            raise StoreError(self.settings.store_problem)
        if self._catalog is None:
            self._catalog = Catalog(Store(self.settings, recording=True, warn=self.warn), recording=True)
        return self._catalog

    def begin(self, step: StepSpec, *, late: bool = False, resumable: bool = False) -> "Recording":
        """Hash the inputs and write the start record. Raises GateError if the step must not run.

        `late`: the step has run already, since `began_ns`. `resumable`: another process may finish it.
        """
        recording = Recording(self, step, resumable=resumable)
        recording.start(late=late)
        return recording

    def resume(self, step: StepSpec) -> "Recording":
        """Take up the attempt that began with this context. If there is none, begin late."""
        recording = Recording(self, step, resumable=True)
        recording.start(late=True, resume=True)
        return recording

    def end_latest(self, step: StepSpec, outcome: Outcome) -> None:
        """End the latest attempt with this context, from a process that did not begin it."""
        with Guard(step.name, strict=False, warn=self.warn)():
            attempt = next(self.store.attempts.find(slot_prefix(outline(step, self.settings))), None)
            if attempt is not None:
                self.store.attempts.end(attempt.id, outcome, format_time(now()))


class Recording:
    """One attempt, and the manifest that it may leave."""

    # Set together with `_attempt_id`.
    _ledger: Ledger
    _rivals: Rivals
    _start: Start

    def __init__(self, recorder: Recorder, step: StepSpec, *, resumable: bool) -> None:
        self.step = step
        self.manifest: Manifest | None = None
        self.outcome: Outcome | None = None
        self._recorder = recorder
        self._settings = recorder.settings
        self._guard = Guard(step.name, strict=self._settings.strict, warn=recorder.warn)
        self._resumable = resumable
        self._lock = threading.Lock()  # a step's own threads may declare at once
        self._process = os.getpid()
        self._child_declared = mmap.mmap(-1, 1)  # one byte, shared with forked children
        self._amendments = 0
        self._late = False
        self._whole = False  # false while the ledger may lack something that was declared
        self._started = False
        self._attempt_id: str | None = None

    @property
    def problem(self) -> str | None:
        """Why recording failed, in words that are safe to show."""
        return None if self.manifest is not None else self._guard.problem

    @property
    def spooled(self) -> bool:
        """Whether the store was unreachable, so that the record waits in the spool for `runfacts sync`."""
        return self.manifest is not None and getattr(self._recorder.store.backend, "holds_records", False)

    @property
    def verify_command(self) -> str | None:
        if self.manifest is None:
            return None
        return verify_command(self.manifest, self._recorder.observer.roots)

    def start(self, *, late: bool, resume: bool = False) -> None:
        with self._guard():
            run = outline(self.step, self._settings)
            if self.step.code_root is not None:
                self._recorder.observer.roots.implicit[CODE] = Root(CODE, self.step.code_root)
                project_listing(self.step.code_root, self.step.code)
            if not (resume and self._take_up(run)):
                self._late = late
                self._begin(run)
            self._whole = True
            self._write_start()
            if not (resume or late):
                self._ledger.began_ns = file_clock()
        self._check_gate(may_stop=True)

    def add_input(self, dataset: Dataset, *, late: bool = False, override: bool = False) -> None:
        """Hash an input now, before the step reads it. `late`: it has read it already.

        Unless `override`, one declared twice keeps its first digest, or is unresolved if it has moved.
        """
        self._declare(lambda: self._ledger.add_input(dataset, late=late or self._late, override=override))
        self._check_gate(may_stop=not late)

    def add_output(self, dataset: Dataset, *, written: bool = False, override: bool = False) -> None:
        """Declare an output, or say more of one. `written`: the step has written it already."""
        written = written or self._late

        def enter() -> None:
            entry = self._ledger.add_output(dataset, late=True, written=written, override=override)
            if entry is not None and not written:
                with suppress(StoreError):
                    self._rivals.excuse_ended(entry)

        self._declare(enter)
        self._check_gate(may_stop=not written)

    def input_entry(self, dataset_id: str, partition: str | None) -> Entry | None:
        """Return an input as it has been recorded so far."""
        watched = self._ledger.inputs.get((dataset_id, partition)) if self._attempt_id else None
        return watched.entry if watched else None

    def add_upstream(self, upstream: Iterable[Upstream]) -> None:
        """Name more parents, which became known only after the step began."""
        if self._attempt_id is None:
            return
        with self._lock, self._guard(), suppress(StoreError):
            run = self._start.run
            parents = {*run.parents, *declared_parents(upstream, run, self._recorder.catalog)}
            self._start = replace(self._start, run=replace(run, parents=tuple(sorted(parents))))

    def add_gap(self, gap: Gap) -> None:
        self.step = replace(self.step, gaps=(*self.step.gaps, gap))

    def finish(self, outputs: Iterable[Dataset] = ()) -> Manifest | None:
        """Hash the outputs and store the manifest. `outputs` override what was declared under their ids."""
        if os.getpid() != self._process:  # a forked child that leaves through the step's own frames
            return None
        for dataset in outputs:
            self.add_output(dataset, written=True, override=True)
        if self._whole and self._attempt_id is not None and self.manifest is None and self.outcome is None:
            with self._guard():
                manifest = self._seal()
                self._write_start()
                try:
                    publish(manifest, self._attempt_id, self._recorder.store)
                except UnsignedError as error:
                    message = printable(f"runfacts recorded {self.step.name}, but {error}")
                    if self._settings.strict:
                        raise RecordingError(message) from None
                    self._recorder.warn(message)
                self.manifest = manifest
        return self.manifest

    def end(self, outcome: Outcome) -> None:
        """Say how the attempt ended. Once it has not succeeded, that stands."""
        if self._attempt_id is None or self.outcome not in (None, "succeeded") or outcome == self.outcome:
            return
        if os.getpid() != self._process:
            return
        self.outcome = outcome
        try:
            with self._guard():
                self._write_start()
                self._recorder.store.attempts.end(self._attempt_id, outcome, format_time(now()))
                if self.manifest is None and outcome == "failed":  # it may have written before it failed
                    self._contested([watched.entry for watched in self._ledger.outputs.values()])
        except RecordingError:
            if outcome == "succeeded":  # otherwise the step's own exception is the one to see
                raise

    def _open_ledger(self, run: Run, attempt_id: str, began: int) -> None:
        recorder = self._recorder
        finder = ProducerFinder(recorder.catalog, run.environment, attempt_id=attempt_id, most=MOST_RUNS)
        self._ledger = Ledger(recorder.observer, finder, recorder.inputs, began * 1000 - _CLOCK_LAG_NS)
        self._rivals = Rivals(recorder.catalog, attempt_id, recorder.attempt_ids)
        recorder.attempt_ids.add(attempt_id)
        self._start = Start(schema=START_SCHEMA, started_at=format_time(began), run=run)
        self._attempt_id = attempt_id

    def _begin(self, run: Run) -> None:
        step, began = self.step, now()
        order, catalog = began, self._recorder.catalog
        with suppress(StoreError):  # writing the start record will report it
            run = replace(run, parents=tuple(declared_parents(step.upstream, run, catalog)))
            outputs = (declare(dataset, self._recorder.observer.roots) for dataset in step.outputs)
            order = next_attempt_time(run, outputs, catalog, began)
        self._open_ledger(run, new_attempt_id(run, order), began)
        if self._late:
            self._ledger.began_ns = self._recorder.began_ns
        for location in (*self._settings.code, *step.code_paths):
            self._ledger.add_code(location, step.code_root)
        for dataset in step.inputs:
            self._ledger.add_input(dataset, late=self._late)
        for dataset in step.outputs:
            self._ledger.add_output(dataset, late=self._late, written=self._late)
        self._ledger.settle()

    def _take_up(self, run: Run) -> bool:
        attempts = self._recorder.store.attempts
        try:
            attempt = next(attempts.find(slot_prefix(run)), None)
            if attempt is None or attempt.outcome is not None or attempt.manifest_id is not None:
                return False
            start, amendments = attempts.read_start(attempt.id), attempts.read_amendments(attempt.id)
        except StoreError:
            return False
        if start is None or None in amendments:
            return False
        self._open_ledger(start.run, attempt.id, parse_time(start.started_at) or 0)
        for declared in filter(None, (start.declared, *amendments)):
            self._ledger.restore(declared)
        # The step goes on in whatever code is deployed now.
        redeployed = (
            entry for entry in run.transformation.code if entry not in start.run.transformation.code
        )
        self._ledger.gaps.update(Gap("input-changed-during-step", entry.name) for entry in redeployed)
        self._amendments, self._started = len(amendments), True
        return True

    def _write_start(self) -> None:
        if not self._started and self._attempt_id is not None:
            store = self._recorder.store
            store.save_listings(self._ledger.listings)
            store.attempts.start(self._attempt_id, replace(self._start, declared=self._ledger.declarations()))
            self._ledger.take_news()
            self._started = True

    def _declare(self, enter: Callable[[], None]) -> None:
        if self._attempt_id is None:
            return
        if os.getpid() != self._process:  # it goes into a copy of the ledger, which the parent never sees
            self._child_declared[0] = 1
        with self._lock, self._guard():
            whole, self._whole = self._whole, False
            enter()
            self._whole = whole
            self._ledger.settle()
            news, store = self._ledger.take_news(), self._recorder.store
            if self._started and news.outputs:
                store.attempts.index_outputs(
                    self._attempt_id, self._start, [watched.entry for watched in news.outputs]
                )
            if self._started and self._resumable:
                self._amendments += 1
                store.save_listings(self._ledger.listings)
                store.attempts.amend(self._attempt_id, self._amendments, news)

    def _check_gate(self, *, may_stop: bool) -> None:
        if self._attempt_id is None:
            return
        changed, self._ledger.changed_outside = self._ledger.changed_outside, []
        messages = [printable(f"runfacts: {changed_outside(entry, writer)}") for entry, writer in changed]
        if messages and self._settings.gate and may_stop and not self._late:
            self.end("failed")
            raise GateError(f"{'; '.join(messages)}. Run that step again, or restore the data.")
        for message in messages:
            self._recorder.warn(message)

    def _contested(self, outputs: list[Entry]) -> list[Entry]:
        try:
            return self._rivals.contested(outputs)
        except StoreError:  # then no rival could announce itself either
            return []

    def _seal(self) -> Manifest:
        ledger = self._ledger
        if self._child_declared[0]:
            self._recorder.warn(f"runfacts: a child process of {printable(self.step.name)} declared in vain")
            self.add_gap(Gap("step-not-followed", self.step.name))
        runtime, listings = observe_runtime(self.step)
        run = ledger.close(
            replace(self._start.run, gaps=outline(self.step, self._settings).gaps, runtime=runtime)
        )
        proven = {producer for entry in run.inputs for producer in entry.producers}
        overlaps = (Gap(OVERLAP, output.name) for output in self._contested(list(run.outputs)))
        run = replace(run, parents=tuple(set(run.parents) - proven), gaps=(*run.gaps, *overlaps))
        times = [ledger.latest_writer, time_of(self._attempt_id or "")]
        return seal_checked(
            assign_time(run, self._recorder.catalog, times), {**ledger.listings, **listings}, self._settings
        )
