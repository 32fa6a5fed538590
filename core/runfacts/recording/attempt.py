"""One attempt of a step, from its start record to its manifest and its end."""

import mmap
import os
import threading
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import partial
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from runfacts.errors import GateError, RecordingError, StoreError
from runfacts.evidence.clocks import file_clock
from runfacts.evidence.datasets import Dataset, declare
from runfacts.evidence.drivers import is_database
from runfacts.model.attempt import OVERLAP, START_SCHEMA, Outcome, Start
from runfacts.model.manifest import Entry, Gap, Manifest, Role, Run
from runfacts.model.policy import joined
from runfacts.model.reasons import BEFORE_RESUMING, Shortfall, shortfalls
from runfacts.model.text import printable
from runfacts.model.times import format_time, parse_time
from runfacts.pycode.project import project_listing
from runfacts.recording.command import implicit_roots, verify_command
from runfacts.recording.guard import Guard
from runfacts.recording.ledger import Ledger
from runfacts.recording.lineage import with_lineage
from runfacts.recording.producers import changed_outside, declared_parents, without_vacant_partitions
from runfacts.recording.publish import UnsignedError, assign_time, now, publish, seal_checked
from runfacts.recording.reached import with_reached_code, with_values
from runfacts.recording.runtime import observe_runtime
from runfacts.recording.stand_ins import lacks_place, share_of, with_stand_ins
from runfacts.recording.step import StepSpec, Upstream, outline
from runfacts.recording.workspace import Workspace
from runfacts.store.attempts import new_attempt_id, slot_prefix, time_of
from runfacts.store.producers import MOST_RUNS, ProducerFinder
from runfacts.store.rivals import Rivals, next_attempt_time
from runfacts.store.whereabouts import remember

_CLOCK_LAG_NS = 20_000_000  # how far the clock that stamps files can lag


class Receipt(Struct, frozen=True):
    """All that an orchestrator's UI or log shows of a finished step."""

    manifest: Manifest | None
    problem: str | None = None  # why there is no manifest, in words that are safe to show
    missing: tuple[Shortfall, ...] = ()
    verify_command: str | None = None
    spooled: bool = False  # the store was out of reach, so the record waits for `runfacts sync`


class Recording:
    """One attempt, and the manifest that it may leave."""

    # Set together with `_attempt_id`.
    _ledger: Ledger
    _rivals: Rivals
    _start: Start

    def __init__(self, work: Workspace, step: StepSpec, *, resumable: bool) -> None:
        self.step = step
        self.manifest: Manifest | None = None
        self.outcome: Outcome | None = None
        self._work = work
        self._settings = work.settings
        self._guard = Guard(step.name, strict=self._settings.strict, warn=work.warn)
        self._resumable = resumable
        self._lock = threading.Lock()  # a step's own threads may declare at once
        self._process = os.getpid()
        self._child_declared = mmap.mmap(-1, 1)  # one byte, shared with forked children
        self._amendments = 0
        self._announced: set[object] = set()  # the places of the observed outputs that the store knows of
        self._own_outputs: list[Entry] | None = None
        self._late = False
        self._whole = False  # false while the ledger may lack something that was declared
        self._started = False
        self._written: Mapping[Any, object] = {}  # the observed outputs' stamps, when the manifest was made
        self._attempt_id: str | None = None
        work.recordings.append(self)

    @property
    def receipt(self) -> Receipt:
        if self.manifest is None:
            return Receipt(None, self._guard.problem)
        return Receipt(
            self.manifest,
            missing=tuple(shortfalls(self.manifest.run)),
            verify_command=verify_command(self.manifest, self._work.observer.roots),
            spooled=getattr(self._work.store.backend, "holds_records", False),
        )

    @property
    def is_open(self) -> bool:
        return self._attempt_id is not None and self.manifest is None and self.outcome is None

    def declared(self) -> Iterator[tuple[Role, Entry]]:
        """Yield what has been declared so far."""
        if self._attempt_id is not None and self.outcome != "skipped":
            ledger = self._ledger
            groups: dict[Role, Any] = {"code": ledger.code, "input": ledger.inputs, "output": ledger.outputs}
            for role, group in groups.items():
                yield from ((role, watched.entry) for watched in list(group.values()))

    def announce(self, output: Entry) -> None:
        """Tell the store that the step is about to write a place which it has not declared."""
        with suppress(StoreError):
            self._work.store.attempts.index_outputs(self._attempt_id or "", self._start, [output])
            self._announced.add(output.location)
            self._rivals.excuse_ended(output)

    def was_seen_to_write(self) -> bool:
        """Tell whether the step has written a file or a table that it did not declare."""
        if (activity := self._work.activity) is None:
            return False
        activity.finish_parts()
        return activity.has_written_since({}, (), or_undeclared=True) or any(
            role == "output" for role, _ in activity.added
        )

    def has_written_on(self) -> bool:
        """Tell whether the step was seen to write, after this manifest was made, what belongs in it."""
        activity, finished = self._work.activity, self._work.finished
        if activity is None or self.manifest is None:
            return False
        outputs = self.manifest.run.outputs
        takes_any = any(map(lacks_place, outputs)) or self is finished[-1]
        return activity.has_written_since(self._written, outputs, or_undeclared=takes_any)

    def start(self, *, late: bool, resume: bool = False) -> None:
        with self._guard():
            self.add_variables([(name, os.environ.get(name)) for name in self.step.readable], "env")
            run = outline(self.step, self._settings)
            if self.step.code_root is not None:
                self._work.observer.roots.for_step(self.step.code_root)
                project_listing(self.step.code_root, self.step.code)
            run = with_reached_code(run, self.step, self._work.observer)
            if not (resume and self._take_up(run)):
                self._late = late
                self._begin(run)
            elif self._settings.observe:
                self.step = replace(self.step, unseen=(*self.step.unseen, BEFORE_RESUMING))
            self._whole = True
            self._write_start()
            self._declarations_changed()
            if not (resume or late):
                self._ledger.began_ns = file_clock()
        self._check_gate(may_stop=True)

    def add_input(self, dataset: Dataset, *, already_read: bool = False, override: bool = False) -> None:
        """Hash an input now, before the step reads it.

        Unless `override`, one declared twice keeps its first digest, or is unresolved if it has moved.
        """
        late = already_read or self._late
        self._declare(lambda: self._ledger.add_input(dataset, late=late, override=override))
        self._check_gate(may_stop=not already_read)

    def add_output(self, dataset: Dataset, *, already_written: bool = False, override: bool = False) -> None:
        """Declare an output, or say more of one."""
        written = already_written or self._late

        def enter() -> None:
            entry = self._ledger.add_output(
                dataset, "after-write" if written else "during-step", override=override
            )
            if entry is not None and not written:
                with suppress(StoreError):
                    self._rivals.excuse_ended(entry)

        self._declare(enter)
        self._check_gate(may_stop=not written)

    def add_code(self, files: Iterable[str], reached: Mapping[str, str]) -> None:
        """Add code that the step was seen to run: its files, and the digests of its parts."""

        def enter() -> None:
            self._ledger.reached.update(reached)
            for file in files:
                self._ledger.add_code(file, self.step.code_root, observed=True)

        self._declare(enter)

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
            parents = {*run.parents, *declared_parents(upstream, run, self._work.catalog)}
            self._start = replace(self._start, run=replace(run, parents=tuple(sorted(parents))))

    def add_variables(self, values: list[tuple[str, object]], kind: str) -> None:
        """Record the values of variables that the setting `read` names, which are then no longer unseen."""
        if values:
            self.step = with_values(self.step, values, kind, self._settings)

    def add_gap(self, gap: Gap) -> None:
        self.step = replace(self.step, gaps=(*self.step.gaps, gap))

    def finish(self, outputs: Iterable[Dataset] = ()) -> Receipt:
        """Hash the outputs and store the manifest. `outputs` override what was declared under their ids."""
        if os.getpid() != self._process:  # a forked child that leaves through the step's own frames
            return Receipt(None)
        for dataset in outputs:
            self.add_output(dataset, already_written=True, override=True)
        if self._whole and self._attempt_id is not None and self.manifest is None and self.outcome is None:
            with self._guard():
                self._settle()
                manifest = self._seal()
                self._write_start()
                self._index_unannounced(manifest.run)
                try:
                    publish(manifest, self._attempt_id, self._work.store)
                except UnsignedError as error:
                    message = printable(f"runfacts recorded {self.step.name}, but {error}")
                    if self._settings.strict:
                        raise RecordingError(message) from None
                    self._work.warn(message)
                self.manifest = manifest
                self._work.finished.append(self)
                if roots := implicit_roots(manifest, self._work.observer.roots):
                    folders = filter(None, (self.step.code_root, *self.step.folders, self._settings.root))
                    remember(self._settings, list(folders) or [os.getcwd()], roots)
        return self.receipt

    def end(self, outcome: Outcome) -> None:
        """Say how the attempt ended. Once it has not succeeded, that stands."""
        if self._attempt_id is None or self.outcome not in (None, "succeeded") or outcome == self.outcome:
            return
        if os.getpid() != self._process:
            return
        self.outcome, self._own_outputs = outcome, None
        try:
            with self._guard():
                self._write_start()
                self._work.store.attempts.end(self._attempt_id, outcome, format_time(now()))
                if self.manifest is None and outcome == "failed":  # it may have written before it failed
                    self._contested([watched.entry for watched in self._ledger.outputs.values()])
        except RecordingError:
            if outcome == "succeeded":  # otherwise the step's own exception is the one to see
                raise

    def _open_ledger(self, run: Run, attempt_id: str, began: int) -> None:
        work = self._work
        finder = ProducerFinder(work.catalog, run.environment, attempt_id=attempt_id, most=MOST_RUNS)
        self._ledger = Ledger(work.observer, finder, work.inputs, began * 1000 - _CLOCK_LAG_NS)
        self._rivals = Rivals(work.catalog, attempt_id, work.attempt_ids)
        work.attempt_ids.add(attempt_id)
        self._start = Start(schema=START_SCHEMA, started_at=format_time(began), run=run)
        self._attempt_id = attempt_id

    def _begin(self, run: Run) -> None:
        step, began = self.step, now()
        order, catalog = began, self._work.catalog
        with suppress(StoreError):  # writing the start record will report it
            outputs = (declare(dataset, self._work.observer.roots) for dataset in step.outputs)
            order = next_attempt_time(run, outputs, catalog, began)
        attempt_id = new_attempt_id(run, order)
        with suppress(StoreError):
            catalog.store.attempts.announce(attempt_id)
            run = replace(run, parents=tuple(declared_parents(step.upstream, run, catalog)))
        self._open_ledger(run, attempt_id, began)
        if self._late:
            self._ledger.began_ns = self._work.began_ns
        for location in (*self._settings.code, *step.code_paths):
            self._ledger.add_code(location, step.code_root)
        for dataset in step.inputs:
            self._ledger.add_input(dataset, late=self._late)
        for dataset in step.outputs:
            self._ledger.add_output(dataset, "after-write" if self._late else "before-step")
        self._ledger.settle()

    def _take_up(self, run: Run) -> bool:
        attempts = self._work.store.attempts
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
            self._ledger.restore(attempts.in_full(declared))
        # The step goes on in whatever code is deployed now.
        redeployed = (
            entry for entry in run.transformation.code if entry not in start.run.transformation.code
        )
        self._ledger.gaps.update(Gap("input-changed-during-step", entry.name) for entry in redeployed)
        self._amendments, self._started = len(amendments), True
        return True

    def _declarations_changed(self) -> None:
        self._own_outputs = None
        if self._work.activity is not None:
            self._work.activity.declarations_changed()

    def _write_start(self) -> None:
        if not self._started and self._attempt_id is not None:
            store = self._work.store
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
            self._declarations_changed()
            self._whole = whole
            self._ledger.settle()
            news, store = self._ledger.take_news(), self._work.store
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
            self._work.warn(message)

    def _contested(self, outputs: list[Entry]) -> list[Entry]:
        try:
            return self._rivals.contested(outputs)
        except StoreError:  # then no rival could announce itself either
            return []

    def _settle(self) -> None:
        """Take in what the step was seen to do."""
        if (activity := self._work.activity) is not None:
            for (role, _), dataset in activity.added.items() if self._late else ():  # it is recorded again
                if role != "input":
                    self.add_output(dataset)
                elif digest := dataset.digest or activity.first_digests.get(dataset.id):  # taken in time
                    self._declare(partial(self._ledger.add_input, replace(dataset, digest=digest)))
                else:
                    self.add_input(dataset)
            activity.finish_parts()
            found = activity.settle(
                self._ledger, self.step, share_of(self._declared_outputs(), self._siblings())
            )
            self._written = found.written
            self._start = replace(self._start, run=replace(self._start.run, removed=found.removed))
            self.add_upstream(found.parents)
            arguments = joined(found.arguments, self.step.arguments)
            # A connection that a root is named after stands for that database, whose tables are seen.
            seen_into = {name for name, base in self._settings.roots.items() if is_database(base)}
            seen_into &= {secret.name for secret in arguments.secret_refs if secret.source == "other"}
            unseen = tuple(name for name in arguments.unseen if name not in seen_into)
            self.step = replace(self.step, arguments=replace(arguments, unseen=unseen))

    def _index_unannounced(self, run: Run) -> None:
        """A command's files are known only afterwards, and an edit to one must find its last writer."""
        files = (output for output in run.outputs if output.observed and output.kind == "file")
        if late := [output for output in files if output.location not in self._announced]:
            with suppress(StoreError):
                self._work.store.attempts.index_outputs(self._attempt_id or "", self._start, late)

    def _declared_outputs(self) -> list[Entry]:
        if self._own_outputs is None:  # kept, since each of a backfill's manifests asks all the others
            self._own_outputs = [
                one for role, one in self.declared() if role == "output" and not one.observed
            ]
        return self._own_outputs

    def _siblings(self) -> list[Entry]:
        """Return the declared outputs of the step's other manifests."""
        others = (other for other in self._work.recordings if other is not self)
        return [entry for other in others for entry in other._declared_outputs()]

    def _with_stand_ins(self, run: Run) -> Run:
        taken = {
            entry.location
            for other in self._work.finished
            if other.manifest and other.outcome != "skipped" and other.step.name != self.step.name
            for entry in other.manifest.run.outputs
        }
        return with_stand_ins(run, self._siblings(), taken)

    def _seal(self) -> Manifest:
        ledger = self._ledger
        if self._child_declared[0]:
            self._work.warn(f"runfacts: a child process of {printable(self.step.name)} declared in vain")
            self.add_gap(Gap("step-not-followed", self.step.name))
        runtime, listings = observe_runtime(self.step)
        facts, is_observed = outline(self.step, self._settings), self._work.activity is not None
        run = ledger.close(
            replace(
                self._start.run,
                parameters=facts.parameters,
                secret_refs=facts.secret_refs,
                gaps=facts.gaps,
                runtime=runtime,
                observed=is_observed,
            )
        )
        run = without_vacant_partitions(run, self._work.catalog)
        if any(entry.observed for entry in (*run.inputs, *run.outputs)):
            run = self._with_stand_ins(run)
        if (activity := self._work.activity) is not None:
            run = with_lineage(run, activity.derivations, activity.looker.observer.roots)
        proven = {producer for entry in run.inputs for producer in entry.producers}
        overlaps = (Gap(OVERLAP, output.name) for output in self._contested(list(run.outputs)))
        run = replace(run, parents=tuple(set(run.parents) - proven), gaps=(*run.gaps, *overlaps))
        times = [ledger.latest_writer, time_of(self._attempt_id or "")]
        return seal_checked(
            assign_time(run, self._work.catalog, times), {**ledger.listings, **listings}, self._settings
        )
