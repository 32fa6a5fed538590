"""`why`: from a dataset that differs from its previous run, up to the changes that made it so.

Only an input that differs is followed, so a change that died out on the way is never blamed. A cause is tied
to the dataset by digests all the way. Whatever is not, such as a change above a declared link, is a suspect.
"""

from collections import deque
from collections.abc import Iterator

from runfacts.audit.compare_rules import other_suspects
from runfacts.audit.differences import Differences, Fact, differences
from runfacts.audit.pairs import Pair, pair_entries
from runfacts.history.subjects import brief, find_intact, state_of
from runfacts.history.why.baseline import previous_run
from runfacts.history.why.causes import Causes, Explanation, Kind, Section, Status, Visit
from runfacts.history.why.inputs import Inputs
from runfacts.model.attempt import gaps_of
from runfacts.model.documents import DocumentError
from runfacts.model.listings import changed_files
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import join, tree_folder
from runfacts.model.policy import SCHEDULING_PREFIX
from runfacts.model.reasons import explain as explain_word
from runfacts.model.reasons import meaning
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog
from runfacts.store.refs import Resolved

_HUNT = "Look for an unseeded random number, the clock, an unordered result or an undeclared input."


def explain(ref: str, catalog: Catalog, baseline: str | None = None) -> Explanation:
    """Raises DocumentError if a REF names nothing that can be used, and StoreError."""
    subject = find_intact(ref, catalog)
    named_in, catalog, candidate = catalog, subject.catalog, subject.manifest
    catalog.adopt(subject.loaded)
    outputs = [output for output in candidate.run.outputs if _is_asked(output, subject)]
    if baseline is not None:
        earlier: Manifest | None = catalog.adopt(find_intact(baseline, named_in).loaded).manifest
        if earlier is not None and earlier.id == candidate.id:
            raise DocumentError("invalid", f"both REFs name the manifest {candidate.id[:12]}")
    elif outputs:
        earlier = next(filter(None, (previous_run(candidate, output, catalog) for output in outputs)), None)
    else:
        step = candidate.run.transformation.id
        raise DocumentError(
            "invalid", f"{step} has no output to find its previous run by; name one with --baseline"
        )

    name = listed([output.name for output in outputs]) or candidate.run.transformation.id
    inquiry, status, changes = _Inquiry(catalog), "first-run", list[str]()
    if earlier is not None:
        status, changes = inquiry.run(Visit(earlier, candidate, name), outputs)
    return Explanation(
        dataset=name,
        status=status,  # type: ignore[arg-type]
        candidate=brief(candidate),
        baseline=None if earlier is None else brief(earlier),
        changes=tuple(changes),
        causes=inquiry.book.section("causes"),
        suspects=inquiry.book.section("suspects"),
        trail_ends=inquiry.book.section("trail_ends"),
        notes=tuple(inquiry.book.notes),
    )


def _is_asked(output: Entry, subject: Resolved) -> bool:
    return subject.dataset in (None, output.id) and subject.partition in (None, output.partition)


class _Inquiry:
    def __init__(self, catalog: Catalog) -> None:
        self.book = Causes()
        self._catalog = catalog
        self._inputs = Inputs(catalog, self.book, self._follow)
        self._pending: dict[bool, deque[tuple[Visit, bool]]] = {True: deque(), False: deque()}
        self._seen: set[tuple[str, str]] = set()
        self._schedule: str | None = None

    def run(self, start: Visit, outputs: list[Entry]) -> tuple[Status, list[str]]:
        asked = {(output.id, output.partition) for output in outputs}
        whole = len(outputs) == len(start.after.run.outputs)
        pairs = [
            pair
            for pair in self._output_pairs(start.before, start.after)
            if whole or (pair.candidate and (pair.candidate.id, pair.candidate.partition) in asked)
        ]
        changed = [pair for pair in pairs if pair.verdict == "differs"]
        unknown = [pair for pair in pairs if pair.verdict == "unknown"]
        for pair in unknown:
            self._end(start, pair.entry.name, f"{pair.entry.name} {pair.detail}.", pair.remedy)
        if not pairs:
            self._end(
                start,
                start.step,
                f"{start.step} has no recorded output.",
                meaning("outputs-undeclared").remedy,
            )
        for pair in changed:
            self._follow(
                start._replace(output=listed([one.entry.name for one in changed])),
                pair.candidate,
            )
        if not changed and (unknown or not pairs):
            self._pending[False].append((start._replace(proven=False), False))
        elif not changed:
            self._doubt_outputs(start, pairs)

        # Proven visits go first, so that a step that is reached both ways counts as proven.
        while queue := self._pending[True] or self._pending[False]:
            visit, differs = queue.popleft()
            if (visit.before.id, visit.after.id) not in self._seen:
                self._seen.add((visit.before.id, visit.after.id))
                self._examine(visit, differs=differs)
        named = (*self.book.section("causes"), *self.book.section("suspects"))
        if self._schedule and not any(cause.kind == "schedule" for cause in named):
            self.book.notes[f"The runs were for other slices of data: {self._schedule}."] = None
        status: Status = "changed" if changed else "unknown" if unknown or not pairs else "unchanged"
        return status, [f"{pair.entry.name} {pair.detail or 'has the same bytes'}." for pair in pairs]

    def _doubt_outputs(self, start: Visit, pairs: list[Pair]) -> None:
        """An output that agrees because the step never wrote it is worth a word."""
        names = {pair.entry.name for pair in pairs}
        for gap in start.after.run.gaps:
            if gap.code == "output-not-written" and gap.subject in names:
                self.book.notes[f"{gap.subject}: {explain_word(gap.code)}."] = None

    def _output_pairs(self, before: Manifest, after: Manifest) -> list[Pair]:
        return pair_entries("output", before.run.outputs, after.run.outputs, self._catalog.listing)

    def _follow(self, visit: Visit, after: Entry | None) -> None:
        """Queue two runs whose outputs are known to differ. `after` is the later output."""
        if after is not None and any(
            gap.code == "output-not-written" and gap.subject == after.name for gap in visit.after.run.gaps
        ):
            message = (
                f"{after.name} differs, but {visit.step} did not write it: it was so before the step began."
            )
            self._end(visit, after.name, message, meaning("output-not-written").remedy)
            return
        self._pending[visit.proven].append((visit, True))

    def _examine(self, visit: Visit, *, differs: bool) -> None:
        """Account for one step. `differs`: its output is known to, and not merely not known to agree."""
        before, after = visit.before.run, visit.after.run
        found = differences(before, after, self._catalog.listing)
        if before.transformation.id != after.transformation.id:
            former = before.transformation.id
            message = f"{visit.output} was written by {former} in the baseline, and by {visit.step} now."
            self.book.add("causes", visit, "input", visit.output, message)
            return
        doubts = list(self._doubts(visit, found))
        for name, message, remedy in doubts:
            self._end(visit, name, message, remedy)
        schedule = _schedule_change(found)
        self._schedule = self._schedule or schedule
        explained = self._own_changes(visit, found)
        updates = []
        for pair in found.inputs:
            if pair.verdict != "differs" or _is_only_relabelled(pair):
                continue
            state = pair.candidate
            if state is not None and state.identity and any(map(state.same_dataset, after.outputs)):
                if self._inputs.explain_earlier_state(visit, pair, state):
                    explained = True
                else:
                    updates.append(state.name)
            elif not (pair.label_only and self._has_declared_writer(visit.after, pair.entry)):
                self._inputs.explain(visit, pair)
                explained = True
        blind = any(pair.verdict == "unknown" or pair.label_only for pair in found.inputs)
        if blind or not explained:
            doubts_above = self._follow_declared(visit)
            if not explained:
                self._unexplained(
                    visit, found, schedule, updates, sure=differs and not (doubts or doubts_above)
                )

    def _own_changes(self, visit: Visit, found: Differences) -> bool:
        facts = [fact for fact in found.facts if fact.verdict == "differs" and not _is_scheduling(fact)]
        for fact in facts:
            kind: Kind = "version" if fact.kind == "id" else fact.kind
            subject = f"parameter {fact.name}" if kind == "parameter" else fact.name
            self.book.add("causes", visit, kind, fact.name, f"The {subject} of {visit.step} {fact.detail}.")
        code = [pair for pair in found.code if pair.verdict == "differs"]
        for pair in code:
            key = tuple(
                one and (one.location, *one.identity.values()) for one in (pair.baseline, pair.candidate)
            )
            message = f"The code {pair.entry.name} {pair.detail}."
            self.book.add(
                "causes", visit, "code", pair.entry.name, message, same_as=key, files=self._files(pair)
            )
        return bool(facts or code)

    def _files(self, pair: Pair) -> list[str]:
        entry, before = pair.entry, pair.baseline
        if entry.is_tree and before is not None and before.is_tree and pair.candidate is not None:
            for algorithm in entry.digests.keys() & before.digests.keys():
                old, new = (self._catalog.listing(one.digests[algorithm]) for one in (before, entry))
                if old is not None and new is not None:
                    folder = tree_folder(entry.path or "", entry.kind)
                    return [join(folder, change.name) for change in changed_files(old, new)]
        return [entry.path or ""]

    def _doubts(self, visit: Visit, found: Differences) -> Iterator[tuple[str, str, str | None]]:
        """Yield what may differ at a step without its manifests showing it: a name, a message, a remedy."""
        step = visit.step
        for fact in found.facts:
            if fact.verdict == "unknown":
                yield fact.name, f"The parameter {fact.name} of {step} {fact.detail}.", fact.remedy
        for pair in (*found.code, *found.inputs):
            if pair.verdict == "unknown":
                yield (
                    pair.entry.name,
                    f"The {pair.role} {pair.entry.name} of {step} {pair.detail}.",
                    pair.remedy,
                )
        store, sides = self._catalog.store, (visit.before, visit.after)
        for gap in sorted({gap for side in sides for gap in gaps_of(side.run, store.attempt_of(side))}):
            yield (
                gap.subject,
                f"{step} has a gap at {gap.subject}: {explain_word(gap.code)}.",
                meaning(gap.code).remedy,
            )
        for side, manifest in (("baseline", visit.before), ("candidate", visit.after)):
            if (state := state_of(manifest, self._catalog.store)) in ("failed", "skipped"):
                yield step, f"The {side}'s attempt of {step} did not succeed: it ended as {state}.", None

    def _unexplained(
        self, visit: Visit, found: Differences, schedule: str | None, updates: list[str], *, sure: bool
    ) -> None:
        """Nothing recorded differs. `sure`: nothing is missing from the records either."""
        step = visit.step
        section: Section = "causes" if sure else "suspects"
        if updates:
            message = f"{step} updates {listed(updates)} in place, and went on from what the baseline left."
            self.book.add(section, visit, "incremental", listed(updates), message)
        elif schedule:
            message = f"{step} ran for another slice of data: {schedule}."
            self.book.add(section, visit, "schedule", "schedule", message, same_as="schedule")
        for change in found.runtime:
            message = f"The runtime of {step} differs: {change}."
            self.book.add("suspects", visit, "runtime", step, message, same_as=change)
        if updates or schedule or not sure:
            return
        suspects = other_suspects(found)
        suspects += [f"{pair.entry.name} {pair.detail}" for pair in found.inputs if pair.label_only]
        if not suspects:
            message = f"{step} is nondeterministic: the same code, parameters and inputs gave other content."
            self.book.add("causes", visit, "nondeterministic", step, message, suggestion=_HUNT)
            return
        self._end(
            visit, step, f"{visit.output} changed, though nothing that {step} is recorded to depend on did."
        )
        for suspect in suspects:
            if suspect not in found.runtime:
                self.book.add("suspects", visit, "unseen", step, f"At {step}: {suspect}.")

    def _has_declared_writer(self, reader: Manifest, entry: Entry) -> bool:
        parents = (self._catalog.get(parent).manifest for parent in self._catalog.get(reader.id).declared)
        return any(output.id == entry.id for parent in parents if parent for output in parent.run.outputs)

    def _follow_declared(self, visit: Visit) -> bool:
        """Go up the links that no digest proves. Tell whether anything there may have changed."""
        ids = [self._catalog.get(manifest.id).declared for manifest in (visit.before, visit.after)]
        sides: list[dict[str, list[Manifest]]] = [{}, {}]
        doubts = []
        for own, other, side in zip(ids, map(set, reversed(ids)), sides, strict=True):
            for node in (self._catalog.get(parent) for parent in own if parent not in other):
                if node.manifest is None:
                    doubts.append(f"the manifest {node.id[:12]} ({node.problem})")
                else:
                    side.setdefault(node.manifest.run.transformation.id, []).append(node.manifest)
        for step in sorted(sides[0].keys() | sides[1].keys()):
            old, new = (sorted(side.get(step, []), key=_slot) for side in sides)
            if len(old) != len(new):
                doubts.append(step)
            for before, after in zip(old, new, strict=False) if len(old) == len(new) else ():
                verdicts = {pair.verdict for pair in self._output_pairs(before, after)}
                if not verdicts or verdicts & {"differs", "unknown"}:
                    doubts.append(step)
                    name = listed([output.name for output in after.run.outputs], 2) or step
                    self._pending[False].append(
                        (visit.up(before, after, name, proven=False), "differs" in verdicts)
                    )
        if doubts:
            names = listed(list(dict.fromkeys(doubts)))
            message = f"{visit.step} comes after {names}, but no digest shows what it took from there."
            self._end(visit, visit.step, message, "Declare what the step reads as its inputs.")
        return bool(doubts)

    def _end(self, visit: Visit, name: str, message: str, remedy: str | None = None) -> None:
        self.book.add("trail_ends", visit, "evidence", name, message, suggestion=remedy)


def _is_scheduling(fact: Fact) -> bool:
    return fact.kind == "parameter" and fact.name.startswith(SCHEDULING_PREFIX)


def _is_only_relabelled(pair: Pair) -> bool:
    """Another version of the same content carried nothing down."""
    return bool(pair.label_only and pair.baseline and pair.baseline.same_content(pair.entry))


def _schedule_change(found: Differences) -> str | None:
    changes = [
        f"{fact.name.removeprefix(SCHEDULING_PREFIX)} {fact.detail}"
        for fact in found.facts
        if fact.verdict == "differs" and _is_scheduling(fact)
    ]
    moved = (
        f"partition changed from {pair.baseline.partition} to {pair.candidate.partition}"
        for pair in found.outputs
        if pair.baseline and pair.candidate and pair.baseline.partition != pair.candidate.partition
    )
    return ", ".join(changes) or next(moved, None)


def _slot(manifest: Manifest) -> tuple[str, str]:
    context = manifest.run.context
    return (context.step or "", context.partition or "") if context else ("", "")
