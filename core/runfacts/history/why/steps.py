"""One step apart from its inputs: its own changes, their rivals, and what is left to blame."""

import re
from collections.abc import Iterator

from runfacts.audit.compare_rules import HUNT, other_suspects
from runfacts.audit.differences import Differences, Fact, shown
from runfacts.audit.pairs import Pair
from runfacts.history.why.causes import Causes, Visit
from runfacts.model.listings import ListingSource, changed_files
from runfacts.model.manifest import Run
from runfacts.model.paths import join, tree_folder
from runfacts.model.policy import SCHEDULING_PREFIX
from runfacts.model.reasons import NETWORK
from runfacts.model.text import listed

_ITEM = re.compile(r"(.+)\.([0-9]{1,6})")
_DIGEST = re.compile(r"[0-9a-f]{32,64}")
_MOST_ITEMS = 20  # of a list that is shown whole


class StepFindings:
    """Turns the differences between two runs of a step into findings. No I/O."""

    def __init__(self, book: Causes, visit: Visit, found: Differences) -> None:
        self._book = book
        self._visit = visit
        self._found = found
        self._step = visit.step
        self._is_renamed = visit.before.run.transformation.id != visit.step

    def own_changes(self, listings: ListingSource) -> bool:
        """Report its code, parameters, seed and version. Tell whether any of them changed."""
        book, visit = self._book, self._visit
        changed = (fact for fact in self._found.facts if fact.verdict == "differs")
        facts = [fact for fact in changed if fact.kind != "id" and not _is_scheduling(fact)]
        code = [pair for pair in self._found.code if pair.verdict == "differs"]
        if (code or any(fact.kind == "code" for fact in facts)) and _is_versioned_by_digest(self._found):
            facts = [fact for fact in facts if fact.kind != "version"]
        for fact in _with_whole_lists(facts, self._found):
            if fact.kind == "code":
                message, key = _code_message(fact, self._step)
                book.cause(
                    visit, "code", fact.name, message, same_as=key, files=fact.files, suggestion=fact.remedy
                )
            elif fact.kind != "id":
                subject = f"parameter {fact.name}" if fact.kind == "parameter" else fact.name
                book.cause(visit, fact.kind, fact.name, f"The {subject} of {self._step} {fact.detail}.")
        for pair in code:
            sides = (pair.baseline, pair.candidate)
            key = tuple(side and (side.location, *side.identity.values()) for side in sides)
            name, files = pair.entry.name, _code_files(pair, listings)
            message = f"The code {name} {pair.detail}."
            book.cause(visit, "code", name, message, same_as=key, files=files, suggestion=pair.remedy)
        return bool(facts or code)

    def rivals(self, *, explained: bool) -> None:
        """List all else that could have changed its output, whatever is known to have."""
        book, visit, found = self._book, self._visit, self._found
        if self._is_renamed:
            book.suspect(visit, "input", visit.output, other_writer(visit))
        if schedule := self._schedule_change():
            book.suspect(visit, "schedule", "schedule", schedule, same_as="schedule")
        for spot in found.blind_spots:
            kind = "runtime" if spot in found.runtime else "unseen"
            book.suspect(visit, kind, self._step, _sentence(spot), same_as=spot)  # type: ignore[arg-type]
        for name, before, after in _moved_sources(found) if explained else ():
            book.suspect(
                visit,
                "input",
                name,
                f"{self._step} read {after} in place of {before}, with the same content.",
            )

    def unexplained(self, updates: list[str], *, sure: bool) -> None:
        """No code, parameter or input differs. `sure`: nothing is missing from the records either."""
        book, visit, found, step = self._book, self._visit, self._found, self._step
        schedule = (
            None if found.uses_schedule is False else self._schedule_change() or self._other_partition()
        )
        if updates:
            message = f"{step} updates {listed(updates)} in place, and went on from what the baseline left."
            (book.cause if sure else book.suspect)(visit, "incremental", listed(updates), message)
        elif schedule and sure and found.uses_schedule and not found.blind_spots:
            book.cause(visit, "schedule", "schedule", schedule, same_as="schedule")
        else:
            if schedule:
                book.suspect(visit, "schedule", "schedule", schedule, same_as="schedule")
            if sure and not visit.arrived:
                self._blame_what_is_left(has_schedule=bool(schedule))

    def _blame_what_is_left(self, *, has_schedule: bool) -> None:
        book, visit, found, step = self._book, self._visit, self._found, self._step
        suspects = other_suspects(found)
        suspects += [f"{pair.entry.name} {pair.detail}" for pair in found.inputs if pair.label_only]
        if all(run.runtime and NETWORK in run.runtime.unseen for run in (found.baseline, found.candidate)):
            message = f"{step} read from the network, and its code, parameters and inputs are the same."
            book.cause(visit, "external", step, message)
        elif suspects or has_schedule:
            book.end(
                visit, step, f"{visit.output} changed, though nothing that {step} is recorded to use did."
            )
        elif self._is_renamed:
            book.cause(visit, "input", visit.output, other_writer(visit))
        else:
            message = f"{step} is nondeterministic: the same code, parameters and inputs gave other content."
            book.cause(visit, "nondeterministic", step, message, suggestion=HUNT)
        for suspect in suspects:
            if suspect not in found.blind_spots:
                book.suspect(visit, "unseen", step, _sentence(suspect))

    def _schedule_change(self) -> str | None:
        """The first is enough: a run's dates all move together."""
        for fact in self._found.facts:
            if fact.verdict == "differs" and _is_scheduling(fact):
                return f"The {fact.name.removeprefix(SCHEDULING_PREFIX)} of {self._step} {fact.detail}."
        return None

    def _other_partition(self) -> str | None:
        for before, after in ((pair.baseline, pair.candidate) for pair in self._found.outputs):
            if before and after and before.partition != after.partition:
                return f"The partition of {self._step} changed from {before.partition} to {after.partition}."
        return None


def other_writer(visit: Visit) -> str:
    former = visit.before.run.transformation.id
    return f"{visit.output} was written by {former} in the baseline, and by {visit.step} now."


def _is_versioned_by_digest(found: Differences) -> bool:
    """dagster-dbt makes a model's version from its SQL, so that only repeats an edit of the code."""
    return all(
        _DIGEST.fullmatch(run.transformation.version or "") for run in (found.baseline, found.candidate)
    )


def _is_scheduling(fact: Fact) -> bool:
    return fact.kind == "parameter" and fact.name.startswith(SCHEDULING_PREFIX)


def _with_whole_lists(facts: list[Fact], found: Differences) -> Iterator[Fact]:
    """Make one fact of a list in which several items differ, since one that is taken out shifts the rest."""
    lists: dict[object, list[Fact]] = {}
    for fact in facts:
        item = _ITEM.fullmatch(fact.name) if fact.kind == "parameter" else None
        lists.setdefault(item[1] if item else fact, []).append(fact)
    for name, items in lists.items():
        if isinstance(name, str) and len(items) > 1:
            before, after = (_items_of(name, run) for run in (found.baseline, found.candidate))
            if before and after and max(len(before), len(after)) <= _MOST_ITEMS:
                detail = f"changed from [{', '.join(before)}] to [{', '.join(after)}]"
                yield Fact("parameter", name, "differs", detail)
                continue
        yield from items


def _items_of(name: str, run: Run) -> list[str]:
    matches = ((_ITEM.fullmatch(parameter.name), parameter) for parameter in run.parameters)
    items = {int(match[2]): parameter for match, parameter in matches if match and match[1] == name}
    return ["(withheld)" if items[at].withheld else shown(items[at].value) for at in sorted(items)]


def _code_message(fact: Fact, step: str) -> tuple[str, object]:
    """Also return what makes it one finding at all the steps that share the code."""
    if fact.name.startswith("argument "):
        place = f", in {listed(fact.files, 3)}" if fact.files and fact.files[0] not in fact.detail else ""
        return f"The {fact.noun} of {step} {fact.detail}{place}.", None
    return f"The {fact.noun} {fact.detail}.", (fact.name, fact.detail)


def _code_files(pair: Pair, listings: ListingSource) -> list[str]:
    entry, before = pair.entry, pair.baseline
    if entry.is_tree and before is not None and before.is_tree and pair.candidate is not None:
        for algorithm in entry.digests.keys() & before.digests.keys():
            old, new = (listings(side.digests[algorithm]) for side in (before, entry))
            if old is not None and new is not None:
                folder = tree_folder(entry.path or "", entry.kind)
                return [join(folder, change.name) for change in changed_files(old, new)]
    return [entry.path or ""]


def _moved_sources(found: Differences) -> Iterator[tuple[str, str, str]]:
    """A step can make use of a file's name."""
    for pair in found.inputs:
        before, after = pair.baseline and pair.baseline.path, pair.candidate and pair.candidate.path
        is_same = pair.verdict in ("same", "equivalent") and not pair.entry.producers
        if is_same and isinstance(before, str) and isinstance(after, str) and before != after:
            yield pair.entry.name, before, after


def _sentence(clause: str) -> str:
    """Only our own first words are capitalised, since a user's name must stay as it is."""
    is_ours = clause.startswith(("the ", "packages ", "neither ", "only ", "whoever "))
    return f"{clause[0].upper() if is_ours else clause[0]}{clause[1:]}."
