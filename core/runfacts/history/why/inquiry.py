"""`why`: from a dataset that differs from its previous run, up to the changes that made it so.

Only an input that differs is followed, so a change that died out on the way is never blamed. A cause is tied
to the dataset by digests all the way. Whatever is not, such as a change above a declared link, is a suspect.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from msgspec.structs import replace

from runfacts.audit.bearing import is_fully_seen
from runfacts.audit.differences import Differences, differences
from runfacts.audit.pairs import Pair
from runfacts.history.subjects import brief, find_intact, state_of
from runfacts.history.why.baseline import is_date, is_same_step, previous_run, replaced_run, run_of_date
from runfacts.history.why.causes import Causes, Explanation, Status, Visit
from runfacts.history.why.inputs import Inputs
from runfacts.history.why.lineage import narrowed
from runfacts.history.why.pairing import rejoined, split_partitions
from runfacts.history.why.steps import StepFindings, other_writer
from runfacts.history.why.updates import Updates, is_earlier_state
from runfacts.model.attempt import gaps_of
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Gap, Manifest, Run
from runfacts.model.reasons import explain as explain_word
from runfacts.model.reasons import meaning
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Node
from runfacts.store.refs import Resolved

# Answers that are at hand, by the ids of their baseline and candidate. The trail need not pass them again.
Known = Mapping[tuple[str, str], Explanation]


def explain(
    ref: str, catalog: Catalog, baseline: str | None = None, known: Known | None = None
) -> Explanation:
    """`baseline` is a REF or a date. Raises DocumentError if either names nothing usable, and StoreError."""
    subject = find_intact(ref, catalog)
    candidate, outputs = subject.manifest, subject.outputs
    earlier = _baseline(subject, baseline, catalog)
    name = listed([output.name for output in outputs]) or candidate.run.transformation.id
    inquiry = _Inquiry(subject.catalog, earlier.run.time if earlier else 0, known or {})
    status, changes = inquiry.run(Visit(earlier, candidate, name), outputs) if earlier else ("first-run", [])
    book = inquiry.book
    if status == "unchanged":
        command = f"runfacts verify {candidate.id[:12]}"
        book.notes[f"That is what was recorded. For the data as it is now: {command}"] = None
    suspects, trail_ends = book.section("suspects"), book.section("trail_ends")
    return Explanation(
        dataset=name,
        status=status,
        certain=earlier is not None and not (suspects or trail_ends),
        candidate=brief(candidate),
        baseline=None if earlier is None else brief(earlier),
        changes=tuple(changes),
        causes=book.section("causes"),
        suspects=suspects,
        trail_ends=trail_ends,
        notes=tuple(book.notes),
        carried=tuple(inquiry.carried),
    )


def _baseline(subject: Resolved, given: str | None, catalog: Catalog) -> Manifest | None:
    candidate = subject.catalog.adopt(subject.loaded).manifest or subject.manifest
    if given is None:
        return previous_run(candidate, subject.outputs, subject.catalog)
    if is_date(given):
        return run_of_date(given, candidate, subject.outputs, subject.catalog)
    named = find_intact(given, catalog)
    if named.manifest.id == candidate.id:
        raise DocumentError("invalid", f"both REFs name the manifest {candidate.id[:12]}")
    return subject.catalog.adopt(named.loaded).manifest


class _Pending(NamedTuple):
    """A visit that is still to be made."""

    visit: Visit
    differs: bool  # its output is known to, and not merely not known to agree
    outputs: frozenset[str] = frozenset()  # the ids of those that matter, if the step can tell them apart


class _Inquiry:
    """Walks up from two runs of a step to the pairs of runs that wrote what differs."""

    def __init__(self, catalog: Catalog, since: int, known: Known) -> None:
        """`since` is the time of the baseline."""
        self.book = Causes()
        self.carried: dict[str, None] = {}
        self._catalog = catalog
        self._known = known
        self._inputs = Inputs(catalog, self.book, self._follow)
        self._updates = Updates(self._inputs, since)
        self._pending: dict[bool, deque[_Pending]] = {True: deque(), False: deque()}
        self._seen: set[tuple[str, str, frozenset[str]]] = set()

    def run(self, start: Visit, outputs: list[Entry]) -> tuple[Status, list[str]]:
        is_whole = len(outputs) == len(start.after.run.outputs)
        pairs = self._differences(start.before.run, start.after.run).outputs
        pairs = [pair for pair in pairs if is_whole or pair.candidate in outputs]
        changed = [pair for pair in pairs if pair.verdict == "differs"]
        unknown = [pair for pair in pairs if pair.verdict == "unknown"]
        for pair in unknown:
            self.book.end(start, pair.entry.name, f"{pair.entry.name} {pair.detail}.", pair.remedy)
        if not pairs and outputs:
            self.book.end(start, start.step, f"The baseline has no digest of {start.output} to compare.")
        elif not pairs:
            remedy = _remedy_for_no_output(start.after.run)
            self.book.end(start, start.step, f"{start.step} has no recorded output.", remedy)
        names = listed([pair.entry.name for pair in changed])
        self._follow(start._replace(output=names), *(pair.candidate for pair in changed))
        if not changed and (unknown or not pairs):
            self._pending[False].append(_Pending(start._replace(proven=False), False))
        elif not changed:
            # An output that agrees because the step never wrote it is worth a word.
            for output in (output for output in outputs if output not in start.after.run.written):
                self.book.notes[f"{output.name}: {explain_word('output-not-written')}."] = None

        # Proven visits go first, so that a step that is reached both ways counts as proven.
        while queue := self._pending[True] or self._pending[False]:
            visit, differs, asked = queue.popleft()
            ids = (visit.before.id, visit.after.id)
            if (*ids, asked) in self._seen:
                continue
            self._seen.add((*ids, asked))
            answer = None if visit.after.run.lineage else self._known.get(ids)  # it may be of another output
            if differs and answer and answer.status == "changed":
                self.book.adopt(visit, answer)
            else:
                self._examine(visit, asked, differs=differs)
        status: Status = "changed" if changed else "unknown" if unknown or not pairs else "unchanged"
        return status, [f"{pair.entry.name} {pair.detail or 'has the same bytes'}." for pair in pairs]

    def _differences(self, before: Run, after: Run) -> Differences:
        found = differences(before, after, self._catalog.listing)
        inputs, outputs = (rejoined(pairs, self._catalog) for pairs in (found.inputs, found.outputs))
        return replace(found, inputs=list(split_partitions(inputs)), outputs=outputs)

    def _follow(self, visit: Visit, *outputs: Entry | None) -> None:
        """Queue two runs whose outputs are known to differ. `outputs` are the later ones."""
        if visit.below and visit.after.id in visit.below.baselines():
            # What lies above went into the baseline too, and a step that feeds itself has no first day.
            message = f"{visit.below.step} went on from {visit.output}, as the baseline left it."
            self.book.cause(visit.below, "incremental", visit.output, message)
            return
        run = visit.after.run
        idle = [output for output in outputs if output and Gap("output-not-written", output.name) in run.gaps]
        for name in (output.name for output in idle):
            message = f"{name} differs, but {visit.step} did not write it: it was so before the step began."
            self.book.end(visit, name, message, meaning("output-not-written").remedy)
        if len(idle) < len(outputs):
            ids = [(output.id or "") if output else "" for output in outputs]
            asked = frozenset(ids if run.lineage and all(ids) else ())
            self._pending[visit.proven].append(_Pending(visit, True, asked))

    def _examine(self, visit: Visit, outputs: frozenset[str], *, differs: bool) -> None:
        """Account for one step, or for some of its outputs."""
        if visit.proven:
            self.carried[visit.after.id] = None
        if not is_same_step(visit.before.run, visit.after.run):
            self.book.cause(visit, "input", visit.output, other_writer(visit))
            return
        # A partition that is loaded again differs from its own earlier load, whichever one was loaded last.
        last = visit.before
        if visit.below and (replaced := replaced_run(last, visit.after, self._catalog)):
            visit = visit._replace(before=replaced)
        before, after, handed = narrowed(visit.before.run, visit.after.run, outputs)
        found = self._differences(before, after)
        step, doubts = StepFindings(self.book, visit, found), list(self._doubts(visit, found))
        for doubt in doubts:
            self.book.end(visit, *doubt)
        changed_itself = step.own_changes(self._catalog.listing)
        took_a_change, updates, is_untied = self._input_changes(visit, found, last)
        for built_or_read in (entries for entries in handed if not entries[0].same_content(entries[1])):
            self._inputs.explain_handed(visit, *built_or_read)
            took_a_change = True
        # A step that was seen in full took nothing from a parent but its inputs.
        is_seen = is_fully_seen(found.baseline) and is_fully_seen(found.candidate)
        is_in_doubt = bool(is_untied or doubts)
        doubts_above = (is_in_doubt or not is_seen) and self._follow_declared(visit, idle_too=is_in_doubt)
        step.rivals(explained=changed_itself or took_a_change)
        if not (changed_itself or took_a_change):
            step.unexplained(updates, sure=differs and not (doubts or doubts_above))

    def _input_changes(
        self, visit: Visit, found: Differences, last: Manifest
    ) -> tuple[bool, list[str], bool]:
        """Follow each input that differs. An output's earlier state is held against what `last` left.

        Returns whether any explains a change, the outputs that merely went on from the baseline's, and
        whether some input differs in a way that no digest ties to its writer.
        """
        explained, updates, is_untied = False, [], any(pair.label_only for pair in found.inputs)
        partitions: dict[str | None, list[Pair]] = {}
        for pair in found.inputs:
            entry = pair.entry
            if pair.verdict != "differs" or _is_only_relabelled(pair):
                continue
            if pair.candidate and is_earlier_state(entry, visit.after.run):
                is_news = self._updates.explain(visit._replace(before=last), pair)
                explained = explained or is_news
                updates += [] if is_news else [entry.name]
            elif entry.partition is not None and not (pair.baseline and pair.candidate):
                partitions.setdefault(entry.id, []).append(pair)
            elif self._inputs.is_unproduced_value(visit, pair):
                is_untied = True
                self.book.suspect(visit, "input", entry.name, f"The value {entry.name} differs.")
            elif not (pair.label_only and self._has_declared_writer(visit.after, entry)):
                self._inputs.explain(visit, pair)
                explained = True
        for pairs in partitions.values():
            self._inputs.explain_partitions(visit, pairs)
        return explained or bool(partitions), updates, is_untied

    def _doubts(self, visit: Visit, found: Differences) -> Iterator[tuple[str, str, str | None]]:
        """Yield what may differ at a step without its manifests showing it: a name, a message, a remedy."""
        step = visit.step
        for fact in found.facts:
            if fact.verdict == "unknown":
                yield fact.name, f"The parameter {fact.name} of {step} {fact.detail}.", fact.remedy
        blind: dict[tuple[str, str], list[Pair]] = {}  # the partitions of a dataset are one line
        for pair in (*found.code, *found.inputs):
            if pair.verdict == "unknown":
                blind.setdefault((pair.entry.id or pair.entry.name, pair.detail), []).append(pair)
        for (name, detail), [first, *others] in blind.items():
            what = f"{name}, in {len(others) + 1:,} partitions," if others else first.entry.name
            yield name if others else what, f"The {first.role} {what} of {step} {detail}.", first.remedy
        store, sides = self._catalog.store, (visit.before, visit.after)
        for gap in sorted({gap for side in sides for gap in gaps_of(side.run, store.attempt_of(side))}):
            message = f"{step} has a gap at {gap.subject}: {explain_word(gap.code)}."
            yield gap.subject, message, meaning(gap.code).remedy
        for side, manifest in (("baseline", visit.before), ("candidate", visit.after)):
            if (state := state_of(manifest, store)) in ("failed", "skipped"):
                yield step, f"The {side}'s attempt of {step} did not succeed: it ended as {state}.", None

    def _has_declared_writer(self, reader: Manifest, entry: Entry) -> bool:
        parents = (self._catalog.get(parent).manifest for parent in self._catalog.get(reader.id).declared)
        return any(output.id == entry.id for parent in parents if parent for output in parent.run.outputs)

    def _follow_declared(self, visit: Visit, *, idle_too: bool) -> bool:
        """Go up the links that no digest proves. Tell whether anything there may have changed.

        A parent that was seen to write nothing can still have handed on a value, so `idle_too` follows it.
        """
        nodes = [self._catalog.get(manifest.id) for manifest in (visit.before, visit.after)]
        ids = [node.declared for node in nodes]
        sides: list[dict[str, list[Manifest]]] = [{}, {}]
        doubts = []
        readers, others = (visit.before, visit.after), [set(node.upstream) for node in reversed(nodes)]
        for reader, own, other, side in zip(readers, ids, others, sides, strict=True):
            for node in (self._catalog.get(parent) for parent in own if parent not in other):
                if node.manifest is None:
                    doubts.append(f"the manifest {node.id[:12]} ({node.problem})")
                elif not any(_was_edited_since(node, entry) for entry in reader.run.inputs):
                    side.setdefault(node.manifest.run.transformation.id, []).append(node.manifest)
        for step in sorted(sides[0].keys() | sides[1].keys()):
            old, new = (sorted(side.get(step, []), key=_slot) for side in sides)
            if len(old) != len(new):
                doubts.append(step)
            for before, after in zip(old, new, strict=False) if len(old) == len(new) else ():
                verdicts = {pair.verdict for pair in self._differences(before.run, after.run).outputs}
                is_idle = not verdicts and is_fully_seen(before.run) and is_fully_seen(after.run)
                if (idle_too or not is_idle) and (not verdicts or verdicts & {"differs", "unknown"}):
                    doubts.append(step)
                    name = listed([output.name for output in after.run.outputs], 2) or step
                    self._pending[False].append(
                        _Pending(visit.up(before, after, name, proven=False), "differs" in verdicts)
                    )
        if doubts:
            names = listed(list(dict.fromkeys(doubts)))
            message = f"{visit.step} comes after {names}, but no digest shows what it took from there."
            self.book.end(visit, visit.step, message, "Declare what the step reads as its inputs.")
        return bool(doubts)


def _remedy_for_no_output(run: Run) -> str | None:
    if is_fully_seen(run) and run.context and run.context.orchestrator == "airflow":
        return "It wrote no file or table. If its result is an XCom value, set xcom = true."
    return meaning("outputs-undeclared").remedy


def _was_edited_since(parent: Node, entry: Entry) -> bool:
    """Such a parent is no producer, but the input that was changed already tells of it."""
    return entry.producer_unknown and any(
        output.same_content(entry) is False for output in parent.outputs_like(entry)
    )


def _is_only_relabelled(pair: Pair) -> bool:
    """Another version of the same content carried nothing down."""
    return bool(pair.label_only and pair.baseline and pair.baseline.same_content(pair.entry))


def _slot(manifest: Manifest) -> tuple[str, str]:
    context = manifest.run.context
    return (context.step or "", context.partition or "") if context else ("", "")
