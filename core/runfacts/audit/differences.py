"""What differs between two runs, as data. No I/O."""

import json
from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import Literal

from msgspec import UNSET, Struct, UnsetType
from msgspec.structs import replace

from runfacts.audit.bearing import may_be_lost
from runfacts.audit.pairs import Pair, pair_entries
from runfacts.audit.reached import compare_reached, git_diff
from runfacts.model.listings import ListingSource, installed_packages, summarise
from runfacts.model.manifest import Entry, ExactNumber, Parameter, Role, Run, Scalar
from runfacts.model.policy import SCHEDULING_PREFIX, same_value
from runfacts.model.reasons import explain, remedy_for
from runfacts.model.text import holds_credential, listed

_LONGEST_SHOWN = 120


_NOUNS = {"id": "transformation's ", "version": "transformation's ", "parameter": "parameter "}


class Fact(Struct, frozen=True):
    """A transformation's id or version, the seed, a parameter, or a piece of reached code, in two runs."""

    kind: Literal["id", "version", "seed", "parameter", "code"]
    name: str
    verdict: Literal["same", "differs", "unknown"]
    detail: str = ""  # completes a sentence that starts with its noun
    remedy: str | None = None
    change: str | None = None  # "from 1 to 2", if both values are known
    files: tuple[str, ...] = ()  # for code: the edited files that can hold the change
    parts: tuple[str, ...] = ()  # for code: the functions and classes concerned

    @property
    def noun(self) -> str:
        """What a sentence calls it after "the": "parameter rate", "code in pricing.py", "argument sql"."""
        is_file = self.kind == "code" and not self.name.startswith(("argument ", "config of "))
        return ("code in " if is_file else _NOUNS.get(self.kind, "")) + self.name


class Differences(Struct, frozen=True, kw_only=True):
    """All that two runs of a step have in common or not. Its lists of text hold whole clauses, or names."""

    baseline: Run
    candidate: Run
    facts: list[Fact]
    code: list[Pair]  # without the files that the reached code speaks for
    inputs: list[Pair]
    outputs: list[Pair]
    one_sided: list[str]  # names of what one run has, and the other could not have recorded
    unseen: list[str]  # names of what either run used, but could not see
    runtime: list[str]  # the changes of the runtime that can bear on the step
    other_packages: list[str]  # the moves of packages that its code does not import
    harmless_edits: list[str]  # files that were edited only where the step does not reach
    uses_schedule: bool | None  # if False, `facts` has no dates and no partition

    @property
    def pairs(self) -> list[Pair]:
        return [*self.code, *self.inputs, *self.outputs]

    @property
    def in_pipeline(self) -> bool:
        """Whether a running step was recorded. A run description is taken at its word."""
        return bool(self.baseline.context or self.candidate.context)

    @property
    def blind_spots(self) -> list[str]:
        """Say what may have changed the outputs, whatever the recorded facts show."""
        spots = list(self.runtime)
        if self.unseen:
            spots.append(f"the step uses {listed(self.unseen, 20)}, which no manifest can see")
        sides = {"the baseline": self.baseline, "the candidate": self.candidate}
        if self.in_pipeline and (blind := [name for name, run in sides.items() if not run.observed]):
            which = "neither run was observed" if len(blind) == 2 else f"{blind[0]} was not observed"
            spots.append(f"{which}, so the step may read what it does not declare")
        if self.one_sided:
            spots.append(f"only one of the runs could record {listed(self.one_sided)}")
        return spots


def differences(
    baseline: Run, candidate: Run, listings: ListingSource, *, exact: bool = False
) -> Differences:
    pairs = {
        role: pair_entries(role, _held(baseline, role), _held(candidate, role), listings, exact=exact)
        for role in baseline.entries
    }
    reached = compare_reached(baseline, candidate, pairs["code"])
    pairs["code"] = [
        replace(pair, remedy=git_diff(baseline, candidate, [pair.entry.name]))
        if pair.verdict == "differs" and pair.entry.kind != "glob"
        else pair
        for pair in reached.by_bytes
    ]
    one_sided, unseen = [], set(_unseen(baseline) | _unseen(candidate))
    kept: dict[Role, list[Pair]] = {role: [] for role in pairs}
    for pair in chain.from_iterable(pairs.values()):
        if _is_one_sided(pair, baseline, candidate):
            one_sided.append(f"the {pair.role} {pair.entry.name}")
        elif _is_only_unseen(pair, baseline, candidate):
            unseen.add(pair.entry.name)
        else:
            kept[pair.role].append(pair)
    before, after = baseline.transformation, candidate.transformation
    facts = [
        _fact("id", "id", before.id, after.id),
        _fact("version", "version", _given(before.version), _given(after.version)),
        _fact("seed", "seed", _given(baseline.seed), _given(candidate.seed)),
        *(
            Fact(
                "code",
                name,
                "differs",
                detail,
                git_diff(baseline, candidate, files),
                files=files,
                parts=parts,
            )
            for name, detail, files, parts in reached.changes
        ),
    ]
    uses_schedule = _uses_schedule(baseline, candidate)
    old, new = ({parameter.name: parameter for parameter in run.parameters} for run in (baseline, candidate))
    for name in sorted(old.keys() | new.keys()):
        if uses_schedule is False and name.startswith(SCHEDULING_PREFIX):
            continue
        having, lacking = (baseline, candidate) if name in old else (candidate, baseline)
        if (name in old) != (name in new) and _could_not_record(name, having, lacking):
            one_sided.append(f"the parameter {name}")
        else:
            facts += _parameter_facts(name, old.get(name), new.get(name))
    runtime, other_packages = _runtime_changes(baseline, candidate, listings)
    return Differences(
        baseline=baseline,
        candidate=candidate,
        facts=facts,
        code=kept["code"],
        inputs=kept["input"],
        outputs=kept["output"],
        one_sided=one_sided,
        unseen=sorted(unseen),
        runtime=runtime,
        other_packages=other_packages,
        harmless_edits=reached.harmless,
        uses_schedule=uses_schedule,
    )


def shown(value: Scalar | UnsetType) -> str:
    """Print a value as JSON has it, so that 1 and "1" can be told apart."""
    if value is UNSET:
        return "absent"
    if isinstance(value, ExactNumber):
        return value.number
    if isinstance(value, str) and holds_credential(value):  # another tool's manifest, or one in `allow`
        return "a value that may hold a credential"
    text = json.dumps(value, ensure_ascii=False)
    return text if len(text) <= _LONGEST_SHOWN else text[:_LONGEST_SHOWN] + "..."


def _given(value: Scalar) -> Scalar | UnsetType:
    return UNSET if value is None else value


def _fact(
    kind: Literal["id", "version", "seed", "parameter"],
    name: str,
    before: Scalar | UnsetType,
    after: Scalar | UnsetType,
) -> Fact:
    if same_value(before, after):
        return Fact(kind, name, "same")
    change = f"from {shown(before)} to {shown(after)}"
    return Fact(kind, name, "differs", f"changed {change}", change=change)


def _parameter_facts(name: str, before: Parameter | None, after: Parameter | None) -> Iterator[Fact]:
    old, new = before or Parameter(name), after or Parameter(name)
    if reason := old.withheld or new.withheld:
        if before is None or after is None:
            yield Fact(
                "parameter", name, "differs", f"is only in the {'baseline' if before else 'candidate'}"
            )
        yield Fact("parameter", name, "unknown", f"is withheld: {explain(reason)}", remedy_for(name, reason))
    else:
        yield _fact("parameter", name, old.value, new.value)


def _held(run: Run, role: Role) -> list[Entry]:
    """Leave out the partitions that hold nothing. Earlier releases stored one for each that never ran."""
    entries = run.entries[role]
    counts = Counter(entry.id for entry in entries)
    return [entry for entry in entries if role != "input" or counts[entry.id] == 1 or not entry.is_vacant]


def _unseen(run: Run) -> frozenset[str]:
    return frozenset(run.runtime.unseen if run.runtime else ())


def _uses_schedule(baseline: Run, candidate: Run) -> bool | None:
    answers = {run.runtime.uses_schedule if run.runtime else None for run in (baseline, candidate)}
    return True if True in answers else False if False in answers else None


def _is_across_upgrade(baseline: Run, candidate: Run) -> bool:
    return (baseline.observed is None) != (candidate.observed is None)


def _could_not_record(parameter: str, having: Run, lacking: Run) -> bool:
    """Releases differ in what they take for a parameter, and a variable is one only once `read` names it."""
    variable = parameter.rpartition(".")[2]
    names = (name.replace(":", " ").replace(".", " ").split() for name in _unseen(lacking) - _unseen(having))
    return _is_across_upgrade(having, lacking) or any(variable in words for words in names)


def _is_one_sided(pair: Pair, baseline: Run, candidate: Run) -> bool:
    """Tell whether the run that lacks an entry may have used it all the same."""
    if pair.baseline and pair.candidate:
        return False
    having, lacking = (baseline, candidate) if pair.baseline else (candidate, baseline)
    entry = pair.entry
    if not entry.observed:  # an earlier release did not record the files that a step left in place
        return bool(entry.subset) and lacking.observed is None
    # A command that only one run followed, say, is unseen in the other.
    return not lacking.observed or (pair.role != "output" and not _unseen(lacking) <= _unseen(having))


def _is_only_unseen(pair: Pair, baseline: Run, candidate: Run) -> bool:
    sides = ((pair.baseline, baseline), (pair.candidate, candidate))
    lost = [may_be_lost(entry, run) for entry, run in sides if entry and not entry.identity]
    return bool(lost) and all(lost)


def _runtime_changes(baseline: Run, candidate: Run, listings: ListingSource) -> tuple[list[str], list[str]]:
    """Return the changes that can bear on the step, and the moves of the other packages."""
    before, after = baseline.runtime, candidate.runtime
    if before is None or after is None:
        return [] if before is after else ["only one of the runs has a recorded runtime"], []
    knows_reach = bool(baseline.transformation.reached and candidate.transformation.reached)
    changes, moves, other_moves = list[str](), list[str](), list[str]()
    if before.python != after.python:
        changes.append(f"Python changed from {before.python} to {after.python}")
    old, new = installed_packages(before, listings), installed_packages(after, listings)
    if old is None or new is None:
        shared = before.packages.keys() & after.packages.keys()
        old, new = ({name: runtime.packages[name] for name in shared} for runtime in (before, after))
        if before.installed != after.installed:
            changes.append("the installed packages may differ, and a listing of them is missing")
    for name in sorted({name for name, _ in old.items() ^ new.items()}):
        move = f"{name} {old.get(name, 'absent')} to {new.get(name, 'absent')}"
        (other_moves if knows_reach and name not in (*before.imports, *after.imports) else moves).append(move)
    if moves:
        changes.append(f"packages changed ({listed(moves)})")
    if before.project != after.project and not knows_reach:
        files = summarise(*(listings(digest) if digest else [] for digest in (before.project, after.project)))
        changes.append("the project's loaded modules differ" + (f" ({files})" if files else ""))
    return changes, other_moves
