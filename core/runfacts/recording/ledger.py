"""What one attempt has declared so far, and the entries and gaps that this comes to when it finishes."""

import time
from contextlib import suppress
from typing import Literal

from msgspec.structs import replace

from runfacts.errors import StoreError
from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.clocks import TICK_NS, file_clock
from runfacts.evidence.datasets import Dataset, declare
from runfacts.evidence.drivers import FileSet, Stamp, changed_at, is_same_write
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.attempt import Declarations, Watched
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Entry, Gap, Manifest, Role, Run
from runfacts.model.paths import ancestors
from runfacts.recording.code import declare_code
from runfacts.recording.file_changes import (
    copy_mark,
    fingerprint,
    holds,
    left_in_place,
    marks,
    part_of,
    predates,
    touched,
)
from runfacts.recording.lake_tables import LakeOutput, LakeTables
from runfacts.recording.producers import complete_input
from runfacts.recording.table_changes import TableChanges
from runfacts.store.producers import ProducerFinder

_LONGEST_SETTLE_NS = 1_100_000_000  # object stores tell time in whole seconds
_ABSENT = ("not-found", "no-match")  # unless there is a culprit: then only that file of a tree is

When = Literal["before-step", "during-step", "after-write"]  # when an output is declared
_Key = tuple[str | None, str | None]
# Inputs already hashed for another manifest of the same step, by root, path and exclusions.
InputCache = dict[tuple[object, ...], Observation]


class Ledger:
    """The code, inputs, outputs and gaps of one attempt."""

    def __init__(self, observer: Observer, finder: ProducerFinder, cache: InputCache, began_ns: int) -> None:
        self._observer = observer
        self._finder = finder
        self._cache = cache
        self.lakes = LakeTables(observer, finder)
        self.began_ns = began_ns
        self._settled_ns = 0
        self._frames: dict[_Key, object] = {}
        self.tables = TableChanges(observer)
        self._left_out: dict[_Key, frozenset[str]] = {}  # each input's exclusions, as first declared
        self._new_inputs: set[_Key] = set()
        self._new_outputs: set[_Key] = set()
        self.code: dict[_Key, Watched] = {}
        self.inputs: dict[_Key, Watched] = {}
        self.outputs: dict[_Key, Watched] = {}
        self.reached: dict[str, str] = {}  # the parts of code that became known while the step ran
        self.gaps: set[Gap] = set()
        self._observed: dict[Role, list[Entry]] = {
            "code": [],
            "input": [],
            "output": [],
        }  # files, hashed already
        self.listings: dict[str, Listing] = {}
        self._stamps: dict[str, tuple[list[str], list[Stamp]]] = {}  # by their fingerprint
        self._removed: set[tuple[str | None, str]] = set()
        self.latest_writer = 0  # the time of the last run or attempt that wrote an input
        self.changed_outside: list[tuple[Entry, Manifest]] = []

    def declarations(self) -> Declarations:
        return Declarations(
            code=tuple(self.code.values()),
            inputs=tuple(self.inputs.values()),
            outputs=tuple(self.outputs.values()),
            gaps=tuple(sorted(self.gaps)),
        )

    def take_news(self) -> Declarations:
        """Return what was declared since the last call."""
        inputs, outputs = self._new_inputs, self._new_outputs
        self._new_inputs, self._new_outputs = set(), set()
        return Declarations(
            inputs=tuple(self.inputs[key] for key in inputs if key in self.inputs),
            outputs=tuple(self.outputs[key] for key in outputs),
            gaps=tuple(sorted(self.gaps)),
        )

    def restore(self, declared: Declarations) -> None:
        self.code.update(((one.entry.root, one.entry.path), one) for one in declared.code)
        self.inputs.update((_key(one.entry), one) for one in declared.inputs)
        self.outputs.update((_key(one.entry), one) for one in declared.outputs)
        self.gaps.update(declared.gaps)

    def add_code(self, location: str, code_root: str | None, *, observed: bool = False) -> None:
        entry = declare_code(location, self._observer.roots, code_root)
        if not observed or (entry.root, entry.path) not in self.code:
            seen = self._observe_once(entry)
            self.code[entry.root, entry.path] = self._watch(
                replace(seen, entry=replace(seen.entry, observed=observed))
            )

    def add_input(self, dataset: Dataset, *, late: bool = False, override: bool = False) -> None:
        entry = declare(dataset, self._observer.roots)
        earlier = self.inputs.get(_key(entry))
        self._new_inputs.add(_key(entry))
        if earlier is not None and not override and earlier.entry.unresolved != "no-location":
            takes_more = not self._left_out.get(_key(entry), frozenset()).issubset(entry.exclude)
            if _conflict(earlier.entry, entry) or (takes_more and entry.location and earlier.entry.is_tree):
                self.inputs[_key(entry)] = _ambiguous(entry)
            return  # the first digest is the one from before the step read it
        self._left_out[_key(entry)] = frozenset(entry.exclude)
        seen, found = self.lakes.input(entry, dataset) or complete_input(
            self._observe_once(entry), dataset, self._observer, self._finder
        )
        if dataset.incremental and seen.entry.unresolved in _ABSENT and seen.culprit is None:
            return  # a first run has no earlier state
        self.inputs[_key(entry)] = self._watch(seen)
        self.tables.note_input(seen.entry, dataset)
        self.latest_writer = max(self.latest_writer, found.time)
        if found.changed_outside is not None:
            self.changed_outside.append((seen.entry, found.changed_outside))
        if late and seen.entry.identity and not predates(seen.files, seen.stamps, self.began_ns):
            self.gaps.add(Gap("input-hashed-late", entry.name))

    def add_output(self, dataset: Dataset, when: When, *, override: bool = False) -> Entry | None:
        """Enter an output, and return it if it is new."""
        written = when == "after-write"
        entry = declare(dataset, self._observer.roots)
        key, earlier = _key(entry), self.outputs.get(_key(entry))
        self._new_outputs.add(key)
        self.tables.note_output(entry, dataset, when)
        if dataset.frame is not None:
            self._frames[key] = dataset.frame
        if earlier is not None and not override and _conflict(earlier.entry, entry):
            self.outputs[key] = _ambiguous(entry)
        elif (
            earlier is not None
            and earlier.entry.location is not None
            and entry.location == earlier.entry.location
        ):
            entry = replace(entry, exclude=entry.exclude or earlier.entry.exclude)
            table = earlier.table if dataset.table is None else dataset.table
            incremental = earlier.incremental or dataset.incremental
            self.outputs[key] = replace(earlier, entry=entry, table=table, incremental=incremental)
            if incremental and not earlier.incremental:
                self._add_earlier_state(dataset.placed(exclude=entry.exclude), late=written)
        else:
            there = () if written else self._already_there(entry)
            self.outputs[key] = Watched(
                entry=entry,
                earlier=None if written else there,
                late=when != "before-step" or there is None,
                incremental=dataset.incremental,
                table=dataset.table,
                version=None if written else self._observer.lakes.version_of(entry),
            )
            if dataset.incremental and entry.location is not None:
                self._add_earlier_state(dataset, late=written)
            return entry
        return None

    def add_observed(
        self, role: Role, seen: Observation, *, gap: str | None = None, expects_producer: bool = False
    ) -> None:
        """Enter files that the step was seen to touch. They were hashed at the right moment."""
        entry = seen.entry
        if role == "input":
            dataset = Dataset(id=entry.name, expects_producer=expects_producer, observed=True)
            seen, found = complete_input(seen, dataset, self._observer, self._finder)
            self.latest_writer = max(self.latest_writer, found.time)
        elif role == "output" and entry.digests:
            seen = self._observer.with_table(seen, None)
        entry = seen.entry
        if _key(entry) in {"input": self.inputs, "output": self.outputs}.get(role, {}):
            entry = replace(entry, id=f"{entry.id}#observed")
        self._observed[role].append(entry)
        self.listings.update(seen.listings)
        self.gaps.update([Gap(gap, entry.name)] if gap else [])

    def has_producer(self, seen: Observation) -> bool:
        """Tell whether a recorded step wrote these bytes there."""
        with suppress(StoreError):
            return bool(seen.entry.digests and self._finder.find(seen.entry, seen.listings.get).producers)
        return False

    def note_removal(self, location: str) -> None:
        """Note that the step itself moves or removes a file or a folder, which may be an input."""
        with suppress(UnresolvedError):
            self._removed.add(self._observer.roots.locate(location))

    def _already_there(self, output: Entry) -> tuple[str, ...] | None:
        """Mark the files that an output holds before the step. None: they cannot be seen, so some may be."""
        try:
            found = self._observer.stat(output)
        except UnresolvedError as error:
            return () if error.reason in _ABSENT and error.culprit is None else None
        self._settle_after(*found)
        return tuple(marks(*found))

    def _add_earlier_state(self, output: Dataset, *, late: bool) -> None:
        self.add_input(replace(output, version=None, frame=None, expects_producer=False), late=late)

    def settle(self) -> None:
        """Wait out the file clock's tick, or a write right after another could leave the stamp the same."""
        while 0 <= (wait := self._settled_ns - file_clock()) < _LONGEST_SETTLE_NS:
            time.sleep(max(wait / 1e9, 0.001))

    def close(self, run: Run) -> Run:
        """Hash the outputs, look at the inputs again, and complete the run."""
        run = self._without_generated_code(run) if run.observed else run
        gaps = {*run.gaps, *self.gaps}
        outputs, left = list(self._observed["output"]), []
        for key, watched in self.outputs.items():
            if lake := self.lakes.output(watched, run, self.began_ns):
                outputs += self._take_lake_output(lake, gaps)
                continue
            seen = self._observe(watched.entry, is_output=True)
            seen = self._observer.with_table(
                seen, watched.table, frame=self._frames.get(key), known=self.tables.taken.get(key)
            )
            self.listings.update(seen.listings)
            entry, earlier = seen.entry, self._left_in_place(watched, seen)
            if entry.format == "pickle" and entry.digests and key in self._frames:
                from runfacts.evidence.values import value_digest

                entry = replace(entry, value=value_digest(self._frames[key]))
            if earlier and len(earlier) == len(seen.stamps) and not watched.incremental:
                gaps.add(Gap("output-not-written", entry.name))
            elif earlier and seen.files is not None and entry.is_tree:
                digest, listing = next(iter(part_of(seen, set(seen.files.names) - earlier).listings.items()))
                entry, self.listings[digest] = replace(entry, own=digest), listing
                left += self._as_input(part_of(seen, earlier))
            outputs.append(entry)
        if not outputs:
            gaps.add(Gap("outputs-undeclared", run.transformation.id))

        gaps.update(self.tables.gaps([watched.entry for watched in self.inputs.values()], outputs))
        updated_in_place, inputs = {(output.location, output.exclude) for output in outputs}, []
        for watched in (*self.code.values(), *self.inputs.values()):
            entry, extent = watched.entry, (watched.entry.location, watched.entry.exclude)
            if watched.stamp is not None and extent not in updated_in_place and self._has_changed(watched):
                if entry.id is not None and (explained := self._changed_by_step(watched, outputs)):
                    entry = explained
                else:
                    gaps.add(Gap("input-changed-during-step", entry.name))
            inputs += [self.tables.with_consumed(entry)] if entry.id is not None else []

        # A file that was both loaded and named keeps the digest of what was loaded.
        code = {
            entry.location: entry
            for entry in (
                *self._observed["code"],
                *(named.entry for named in self.code.values()),
                *run.transformation.code,
            )
        }
        for named in (watched.entry for watched in self.code.values() if not watched.entry.observed):
            code[named.location] = replace(code[named.location], observed=False)
        return replace(
            run,
            transformation=replace(
                run.transformation,
                code=tuple(code.values()),
                reached={**run.transformation.reached, **self.reached},
            ),
            inputs=(
                *inputs,
                *(entry for entry in left if not self._was_read(entry)),
                *self._observed["input"],
            ),
            outputs=tuple(outputs),
            gaps=tuple(gaps),
        )

    def _without_generated_code(self, run: Run) -> Run:
        """Make an input of each template that a recorded step wrote, such as a file of INSERT statements."""
        code = []
        for entry in run.transformation.code:
            is_template = entry.kind == "file" and not (entry.path or "").endswith(".py")
            if is_template and self.has_producer(Observation(entry)):
                self.add_observed("input", Observation(replace(entry, id=entry.path, observed=True)))
            else:
                code.append(entry)
        return replace(run, transformation=replace(run.transformation, code=tuple(code)))

    def _take_lake_output(self, lake: LakeOutput, gaps: set[Gap]) -> list[Entry]:
        entry = lake.seen.entry
        if entry.observed and lake.gap == Gap("output-not-written", entry.name):
            return []  # the step made no commit after all
        self.listings.update(lake.seen.listings)
        gaps.update(filter(None, [lake.gap]))
        if lake.earlier_state and all(
            read.entry.location != entry.location or read.entry.partition != entry.partition
            for read in self.inputs.values()
        ):
            self.add_input(lake.earlier_state)
        return [entry]

    def _was_read(self, earlier: Entry) -> bool:
        return any(_key(entry) == _key(earlier) for entry in self._observed["input"])

    def _left_in_place(self, watched: Watched, seen: Observation) -> set[str]:
        if seen.files is None:
            return set()
        names = left_in_place(watched, seen.files, seen.stamps, self.began_ns)
        if not (names and watched.late and seen.files.skew_ns):
            return names
        # A file server's clock may be behind ours. Then only an earlier run's digest shows an old file.
        with suppress(StoreError):
            if not self._finder.find(seen.entry, seen.listings.get).producers:
                return left_in_place(watched, seen.files, seen.stamps, self.began_ns - seen.files.skew_ns)
        return names

    def _as_input(self, earlier: Observation) -> list[Entry]:
        """Link the files that an output had before the step, unless an input holds them already."""
        entry = earlier.entry
        if any(
            read.entry.location == entry.location and not read.entry.subset for read in self.inputs.values()
        ):
            return []
        is_taken = (
            any(name == entry.id for name, _ in self.inputs)
            or sum(name == entry.id for name, _ in self.outputs) > 1
        )
        entry = replace(entry, id=f"{entry.name}#earlier" if is_taken else entry.id, partition=None)
        dataset = Dataset(id=entry.name, table=False)
        seen, found = complete_input(replace(earlier, entry=entry), dataset, self._observer, self._finder)
        self.listings.update(seen.listings)
        self.latest_writer = max(self.latest_writer, found.time)
        return [seen.entry]

    def _changed_by_step(self, watched: Watched, outputs: list[Entry]) -> Entry | None:
        """Return a changed input's entry, if each change lies in an output or is the step's own removal."""
        entry, found = watched.entry, self._observer.try_stat(watched.entry)
        if watched.stamp in self._stamps:
            before = dict(zip(*self._stamps[watched.stamp], strict=True))
        elif entry.is_tree:  # the step resumes, and its files' stamps are not at hand
            return None
        else:
            before = {(entry.path or "").rpartition("/")[2]: b""}
        now = dict(zip(found[0].names, found[1], strict=True)) if found else {}
        changes = touched(entry, before, now)
        stray = {
            path: is_gone
            for path, is_gone in changes.items()
            if not any(holds(output, entry.root, path) for output in outputs)
        }
        if not stray:
            return entry if changes else None
        is_moved = any(output.same_content(entry) for output in outputs)
        is_consumed = all(
            is_gone
            and (is_moved or any((entry.root, at) in self._removed for at in (path, *ancestors(path))))
            for path, is_gone in stray.items()
        )
        return replace(entry, consumed=True) if is_consumed else None

    def _has_changed(self, watched: Watched) -> bool:
        """Tell whether an input was written. The same bytes prove nothing: they may have been put back."""
        found = self._observer.try_stat(watched.entry)
        if found is None or fingerprint(*found) == watched.stamp:
            return found is None
        files, stamps = found
        if watched.stamp in self._stamps:
            names, earlier = self._stamps[watched.stamp]
            explained = names == files.names and all(map(is_same_write, earlier, stamps))
        else:  # the step resumes, perhaps on another machine's copy
            explained = copy_mark(stamps) != watched.copy
        return not (
            explained and self._observer.observe_again(watched.entry).entry.same_content(watched.entry)
        )

    def _observe(self, entry: Entry, *, is_output: bool = False) -> Observation:
        return (
            Observation(entry)
            if entry.kind == "value"
            else self._observer.observe(entry, is_output=is_output)
        )

    def _observe_once(self, entry: Entry) -> Observation:
        key = (entry.root, entry.path, entry.exclude, entry.unresolved, entry.id is None)
        cached = self._cache.get(key)
        if cached is not None and cached.files is not None:
            found = self._observer.try_stat(entry)
            if found is not None and fingerprint(*found) == fingerprint(cached.files, cached.stamps):
                labels = {"id": entry.id, "partition": entry.partition, "version": entry.version}
                return replace(cached, entry=replace(cached.entry, **labels))
        seen = self._cache[key] = self._observe(entry)
        return seen

    def _watch(self, seen: Observation) -> Watched:
        self.listings.update(seen.listings)
        if seen.files is None:
            return Watched(entry=seen.entry)
        if not seen.files.tick_ns:  # an object's stamp changes with its content in any case
            self._settle_after(seen.files, seen.stamps)
        stamp = fingerprint(seen.files, seen.stamps)
        self._stamps[stamp] = (seen.files.names, seen.stamps)
        return Watched(entry=seen.entry, stamp=stamp, copy=copy_mark(seen.stamps))

    def _settle_after(self, files: FileSet, stamps: list[Stamp]) -> None:
        due = max(map(changed_at, stamps), default=0) + files.tick_ns
        # A stamp from further in the future is another clock's, and is not worth waiting for.
        if due - file_clock() <= files.tick_ns + TICK_NS:
            self._settled_ns = max(self._settled_ns, due)


def _key(entry: Entry) -> _Key:
    return entry.id, entry.partition


def _conflict(earlier: Entry, later: Entry) -> bool:
    if earlier.unresolved == "ambiguous-location":
        return True
    return None not in (earlier.location, later.location) and earlier.location != later.location


def _ambiguous(entry: Entry) -> Watched:
    return Watched(entry=Entry(id=entry.id, partition=entry.partition, unresolved="ambiguous-location"))
