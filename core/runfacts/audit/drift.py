"""Where a run departs from its plan, and what differs between two plans. No I/O."""

import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import msgspec
from msgspec import UNSET

from runfacts.audit.differences import shown
from runfacts.model.canonical import canonical
from runfacts.model.listings import ListingSource
from runfacts.model.manifest import Entry, Parameter, Run
from runfacts.model.paths import join
from runfacts.model.plan import DECLARED_AT_RUN_TIME, FOLDERS, Plan, Step, Stream
from runfacts.model.policy import SCHEDULING_PREFIX, same_value
from runfacts.model.reasons import explain, meaning, remedy_for
from runfacts.model.report import Findings, Label, Subject
from runfacts.model.text import counted, listed

# What only a run fills in: folders in a parameter, variables in a dataset's id, and templates too in a path.
_FOLDER = re.compile("|".join(map(re.escape, FOLDERS)))
_VARIABLE = re.compile(r"\$\{\w+\}")
_OPEN_PART = re.compile(r"\$?\{.*\}", re.DOTALL)
_NAME_LISTS = {
    "upstream": "upstream step",
    "unseen": "reference",
    "run_time_parameters": "run-time parameter",
}
_SAME_IF_SOURCES_ARE = ("may-hold-credential", "not-a-scalar", "not-plain")
_TOLD_TO_DBT = ("vars.", "event-time-")  # parameters that are seen only once a step starts dbt
_RECOMPILE = "If the change is meant, compile the plan again."


class _Change(NamedTuple):
    key: str  # where it lies in a run or step
    text: str
    is_known: bool = True
    remedy: str | None = None


class _Sides(NamedTuple):
    before: str
    after: str

    def only_in(self, is_before: object) -> str:
        return f"is only in the {self.before if is_before else self.after}"


_PLAN_AND_RUN = _Sides("plan", "run")
_TWO_PLANS = _Sides("baseline", "candidate")


def judge_drift(findings: Findings, plan: Plan, run: Run, listings: ListingSource, about: Subject) -> None:
    """Report each way in which a run's code, parameters, secret names or datasets are not the plan's."""
    name = run.transformation.id
    step = next((step for step in plan.steps if step.id == name), None)
    if step is None:
        findings.add(
            "plan-drift",
            f"The plan has no step {name}.",
            Label.MANIFEST,
            "/run/transformation/id",
            _RECOMPILE,
            about=about,
        )
        return
    planned = {secret.name for secret in step.secret_refs}
    ran = Step(
        id=name,
        transformation=run.transformation,
        parameters=_as_planned(run.parameters, step),
        # A secret's file is named only once the step is seen to open it.
        secret_refs=tuple(
            secret
            for secret in run.secret_refs
            if secret.name in planned or not (run.observed and secret.source == "file")
        ),
    )
    changes = [
        *_code_changes(step, ran, _PLAN_AND_RUN, _FileNamer(plan, listings)),
        *_module_changes(plan, run, listings),
        *_argument_changes(step, ran, _PLAN_AND_RUN),
        *_departures("outputs", step.outputs, run.outputs, ()),
        # A step that updates its output in place reads it too, except the first time.
        *_departures("inputs", step.inputs, run.inputs, step.outputs),
    ]
    for change in changes:
        rule, remedy = (
            ("plan-drift", _RECOMPILE) if change.is_known else ("evidence-unresolved", change.remedy)
        )
        findings.add(
            rule, f"{name}: {change.text}.", Label.MANIFEST, f"/run/{change.key}", remedy, about=about
        )
    if not changes:
        findings.add(
            "plan-followed", f"{name} ran as the plan {plan.id[:12]} says.", Label.MANIFEST, about=about
        )


def judge_plans(findings: Findings, baseline: Plan, candidate: Plan) -> dict[str, int]:
    """Report what replacing one plan by the other changes. Returns the counts for the report's summary."""
    label = Label.CANDIDATE
    files = _changed_keys(baseline.sources.files, candidate.sources.files)
    differing: set[str] = set()
    unresolved: set[str] = set()
    for subject, change in _plan_changes(baseline, candidate, same_sources=not files):
        (differing if change.is_known else unresolved).add(subject)
        rule = "plans-differ" if change.is_known else "evidence-unresolved"
        findings.add(rule, f"{subject}: {change.text}.", label, change.key, change.remedy)
    if files:
        findings.add(
            "plan-sources-differ", f"Source files differ: {listed(files, 20)}.", label, "/sources/files"
        )
    steps = {step.id for plan in (baseline, candidate) for step in plan.steps}
    if not findings.problems:
        findings.add(
            "plans-agree", f"Both plans run the same {counted(len(steps), 'step')} in the same way.", label
        )
    checked = len(steps | differing | unresolved)  # a subject may be no step, such as the schedule
    return {"checked": checked, "differing": len(differing), "unresolved": len(unresolved - differing)}


def _plan_changes(baseline: Plan, candidate: Plan, *, same_sources: bool) -> Iterator[tuple[str, _Change]]:
    before, after = ({step.id: step for step in plan.steps} for plan in (baseline, candidate))
    namer = _FileNamer(baseline, lambda digest: None, candidate)
    for name in sorted(before.keys() | after.keys()):
        if name not in before or name not in after:
            yield name, _Change("/steps", f"the step is {'removed' if name in before else 'added'}")
        else:
            old, new = before[name], after[name]
            if (
                same_sources
            ):  # then what is left out for being written in the project is the same on both sides
                old, new = _without_withheld_literals(old, new), _without_withheld_literals(new, old)
            for change in _step_changes(old, new, namer):
                yield name, change._replace(key="/steps")
    digests = {
        one
        for step in candidate.steps
        for entry in step.transformation.code
        for one in entry.digests.values()
    }
    for name in _changed_keys(
        *(
            {one: plan.sources.files.get(one, "") for one in plan.sources.modules}
            for plan in (baseline, candidate)
        )
    ):
        if candidate.sources.files.get(name) not in digests:  # otherwise its steps have been named
            yield "(modules)", _Change("/sources/modules", f"{name} differs, and any step may use it")
    yield from _left_out_changes(baseline, candidate)
    yield from _stream_changes(baseline.streams, candidate.streams)
    for moved in _value_changes(*map(msgspec.to_builtins, (baseline.schedule, candidate.schedule))):
        yield "(schedule)", _Change("/schedule", moved.text)
    yield from (("(meltano)", _Change("/meltano", text)) for text in _project_changes(baseline, candidate))


def _left_out_changes(baseline: Plan, candidate: Plan) -> Iterator[tuple[str, _Change]]:
    """A literal that both plans leave out may have changed with the file that holds it."""
    changed = _changed_keys(baseline.sources.files, candidate.sources.files)
    for subject in sorted(baseline.sources.left_out.keys() & candidate.sources.left_out.keys()):
        if files := [name for name in candidate.sources.left_out[subject] if name in changed]:
            text = (
                f"it is left out because its name sounds secret, and {listed(files)}, which holds it, differs"
            )
            remedy = "Refer to a variable instead or, if it is no secret, list it in [parameters] allow."
            yield subject, _Change("/gaps", text, False, remedy)


def _project_changes(baseline: Plan, candidate: Plan) -> list[str]:
    """Every plugin has the variables of the project, environment and schedule. Name each change once."""
    changes = list(_value_changes(baseline.meltano, candidate.meltano))
    shared = {change.of_variable for change in changes if change.keys[:1] != ("plugins",)} - {None}
    return [
        change.text
        for change in changes
        if change.keys[:1] != ("plugins",) or change.of_variable not in shared
    ]


def _is_across_upgrade(before: Step, after: Step) -> bool:
    return bool(before.transformation.reached) != bool(after.transformation.reached)


def _with_shared_arguments(step: Step, other: Step) -> Step:
    """Across an upgrade, releases differ in what they take for a parameter and for a secret."""
    parameters = {parameter.name for parameter in other.parameters}
    secrets = {secret.name for secret in other.secret_refs}
    return msgspec.structs.replace(
        step,
        parameters=tuple(parameter for parameter in step.parameters if parameter.name in parameters),
        secret_refs=tuple(secret for secret in step.secret_refs if secret.name in secrets),
    )


def _without_withheld_literals(step: Step, other: Step) -> Step:
    shared = {one for one in other.parameters if one.withheld in _SAME_IF_SOURCES_ARE}
    return msgspec.structs.replace(
        step, parameters=tuple(one for one in step.parameters if one not in shared)
    )


def _step_changes(before: Step, after: Step, namer: "_FileNamer") -> Iterator[_Change]:
    yield from _code_changes(before, after, _TWO_PLANS, namer)
    yield from _argument_changes(before, after, _TWO_PLANS)
    for key, noun in _NAME_LISTS.items():
        if key != "upstream" and _is_across_upgrade(before, after):
            continue
        secrets = {secret.name for step in (before, after) for secret in step.secret_refs}  # named above
        old_names, new_names = (set(getattr(step, key)) - secrets for step in (before, after))
        yield from _name_changes(key, noun, old_names, new_names, _TWO_PLANS)
    for key in ("inputs", "outputs"):
        old, new = ({entry.name: entry for entry in getattr(step, key)} for step in (before, after))
        yield from _name_changes(key, key[:-1], set(old), set(new), _TWO_PLANS)
        for name in sorted(old.keys() & new.keys()):
            for change in _value_changes(msgspec.to_builtins(old[name]), msgspec.to_builtins(new[name])):
                yield _Change(key, f"the {key[:-1]} {name}: {change.text}")
    yield from (
        _Change("attributes", change.text) for change in _value_changes(before.attributes, after.attributes)
    )


class _FileNamer(NamedTuple):
    """Names the files that changed in a tree. A plan has no listings, but its sources hold the digests."""

    plan: Plan
    listings: ListingSource
    other_plan: Plan | None = None

    def changed_in(self, tree: Entry) -> list[str]:
        files = self.plan.sources.files
        if self.other_plan is not None:
            folder = re.split(r"[^/]*[*?\[]", tree.path or "")[0].strip(".")
            return [name for name in _changed_keys(files, self.other_plan.sources.files) if folder in name]
        planned = set(files.values())
        rows = self.listings(tree.digests.get("blake3-tree", "")) or ()
        return [name for name, _, digest in rows if digest not in planned]


def _code_changes(before: Step, after: Step, sides: _Sides, namer: _FileNamer) -> Iterator[_Change]:
    key = "transformation/code"
    versions = [step.transformation.version for step in (before, after)]
    if versions[0] != versions[1]:
        yield _Change(
            "transformation/version", f"its version changed from {' to '.join(map(shown, versions))}"
        )
    moved = {entry.location: entry for entry in after.transformation.code}
    in_place = {entry.location: moved.pop(entry.location, None) for entry in before.transformation.code}
    remaining = list(moved.values())
    for old in before.transformation.code:
        new = in_place[old.location] or next((entry for entry in remaining if _may_be_at(old, entry)), None)
        if new is None:
            if not old.observed:
                yield _Change(key, f"the code {old.name} {sides.only_in(True)}")
            continue
        if new in remaining:
            remaining.remove(new)
        same = old.same_content(new)
        if same is None:
            reason = old.unresolved or new.unresolved
            why = f"has no digest: {explain(reason)}" if reason else "was hashed with other algorithms"
            yield _Change(key, f"the code {old.name} {why}", False, reason and meaning(reason).remedy)
        elif not same:
            files = listed(namer.changed_in(new)) if new.is_tree else ""
            yield _Change(key, f"the code {old.name} differs" + (f", in {files}" if files else ""))
    yield from (
        _Change(key, f"the code {entry.name} {sides.only_in(False)}")
        for entry in remaining
        if not entry.observed
    )


def _module_changes(plan: Plan, run: Run, listings: ListingSource) -> Iterator[_Change]:
    """A step's code is also whatever it imported from the project."""
    if run.runtime is None or run.runtime.project is None:
        return
    key, rows = "runtime/project", listings(run.runtime.project)
    if rows is None:
        yield _Change(key, "the listing of its loaded modules is missing", False, "Give the run's --store.")
    planned = (entry for entry in run.transformation.code if not entry.observed)
    own = {digest for entry in planned for digest in entry.digests.values()}
    for name, _, digest in rows or ():
        if digest not in own and plan.sources.files.get(join(plan.sources.code_root, name), digest) != digest:
            yield _Change(key, f"the module {name} differs")


def _argument_changes(before: Step, after: Step, sides: _Sides) -> Iterator[_Change]:
    if _is_across_upgrade(before, after):
        before, after = _with_shared_arguments(before, after), _with_shared_arguments(after, before)
    secrets = [{secret.name for secret in step.secret_refs} for step in (before, after)]
    yield from _name_changes("secretRefs", "secret", secrets[0], secrets[1], sides)
    old, new = ({one.name: one for one in step.parameters} for step in (before, after))
    for name in sorted(old.keys() | new.keys()):
        first, second = old.get(name, Parameter(name)), new.get(name, Parameter(name))
        reason = first.withheld or second.withheld
        if reason and name in old and name in new:
            text = f"the parameter {name} is withheld: {explain(reason)}"
            yield _Change("parameters", text, False, remedy_for(name, reason))
        elif reason:
            yield _Change("parameters", f"the parameter {name} {sides.only_in(name in old)}")
        elif not same_value(first.value, second.value):
            then, now = (
                f"{shown(first.value)} in the {sides.before}",
                f"{shown(second.value)} in the {sides.after}",
            )
            yield _Change("parameters", f"the parameter {name} is {then}, but {now}")


def _as_planned(ran: Sequence[Parameter], step: Step) -> tuple[Parameter, ...]:
    """Drop what only a run can know, and spell the machine's folders as the plan does."""
    texts = {one.name: one.value for one in step.parameters if isinstance(one.value, str)}
    free = (SCHEDULING_PREFIX, *(f"{name}." for name in step.run_time_parameters))

    def spelled(one: Parameter) -> Parameter:
        text = texts.get(one.name)
        fits = text is not None and isinstance(one.value, str) and _fits(text, one.value, _FOLDER, "/.*")
        return Parameter(one.name, text) if fits else one

    planned = {parameter.name for parameter in step.parameters}
    known = (given for given in ran if given.name in planned or not given.name.startswith(_TOLD_TO_DBT))
    return tuple(spelled(given) for given in known if not f"{given.name}.".startswith(free))


def _fits(planned: str, actual: str, gaps: re.Pattern[str], filler: str = ".*") -> bool:
    parts = gaps.split(planned)
    if len(parts) == 1:
        return planned == actual
    return re.fullmatch(filler.join(map(re.escape, parts)), actual, re.DOTALL) is not None


def _departures(
    key: str, planned: Sequence[Entry], ran: Sequence[Entry], optional: Sequence[Entry]
) -> Iterator[_Change]:
    """Compare datasets by id, whatever their partitions, and by location where the plan knows it."""
    noun = key[:-1]
    by_id = {entry.id or "": entry for entry in (*optional, *planned)}
    patterns = [name for name in by_id if _VARIABLE.search(name)]
    missing = {entry.id for entry in planned if entry.unresolved != DECLARED_AT_RUN_TIME}
    missing -= {entry.id for entry in optional}
    for entry in {(entry.id or "", entry.location): entry for entry in ran}.values():
        name = entry.id or ""
        names = [name] if name in by_id else [one for one in patterns if _fits(one, name, _VARIABLE)]
        missing -= set(names)
        if not names and name.rpartition("#")[0] in by_id:
            continue  # another side of a planned dataset, such as the file that its value points to
        if not names and (entry.observed or entry.subset):
            continue  # a plan holds only what is declared
        if not names:
            yield _Change(key, f"the {noun} {entry.name} is only in the run")
        elif not any(_may_be_at(by_id[one], entry) for one in names):
            text = f"lies at {_place(by_id[names[0]])} in the plan, but at {_place(entry)} in the run"
            yield _Change(key, f"the {noun} {entry.name} {text}")
    yield from (_Change(key, f"the {noun} {name} is only in the plan") for name in missing)


def _may_be_at(planned: Entry, actual: Entry) -> bool:
    wanted, path = planned.path, actual.path
    if wanted is None or path is None:
        return True
    if planned.root == actual.root:
        return _fits(wanted.lstrip("/"), path, _OPEN_PART)
    # A worker can have roots that compile was not told of. Then one path is the end of the other.
    return _fits("{}/" + _FOLDER.sub("", wanted).lstrip("/"), "/" + path, _OPEN_PART) or wanted.endswith(
        "/" + path
    )


def _place(entry: Entry) -> str:
    return f"{entry.root}:{entry.path}" if entry.root else entry.path or ""


def _name_changes(key: str, noun: str, before: set[str], after: set[str], sides: _Sides) -> Iterator[_Change]:
    for name in sorted(before ^ after):
        yield _Change(key, f"the {noun} {name} {sides.only_in(name in before)}")


def _stream_changes(baseline: Sequence[Stream], candidate: Sequence[Stream]) -> Iterator[tuple[str, _Change]]:
    before, after = ({(one.step, one.name): one for one in side} for side in (baseline, candidate))
    for key in sorted(before.keys() | after.keys()):
        step, name = key
        if key not in before or key not in after:
            yield step, _Change("/streams", f"the stream {name} {_TWO_PLANS.only_in(key in before)}")
        else:
            for change in _value_changes(msgspec.to_builtins(before[key]), msgspec.to_builtins(after[key])):
                yield step, _Change("/streams", f"the stream {name}: {change.text}")


def _changed_keys(before: dict[str, str], after: dict[str, str]) -> list[str]:
    return sorted({name for name, _ in before.items() ^ after.items()})


class _ValueChange(NamedTuple):
    keys: tuple[str, ...]
    how: str

    @property
    def text(self) -> str:
        return f"{'.'.join(self.keys) or 'it'} {self.how}"

    @property
    def of_variable(self) -> tuple[str, ...] | None:
        """What is left of it without the owner of the `env` that it lies in."""
        return (*self.keys[self.keys.index("env") :], self.how) if "env" in self.keys[:-1] else None


def _value_changes(before: Any, after: Any, keys: tuple[str, ...] = ()) -> Iterator[_ValueChange]:
    """Say how two JSON values differ. Lists of named objects pair by name."""
    old, new = _members(before), _members(after)
    if old is not None and new is not None:
        for key in sorted(old.keys() | new.keys()):
            yield from _value_changes(old.get(key, UNSET), new.get(key, UNSET), (*keys, key))
    elif before in (UNSET, None) and new:
        yield _ValueChange(keys, "is added")
    elif after in (UNSET, None) and old:
        yield _ValueChange(keys, "is removed")
    elif UNSET in (before, after) or canonical(before) != canonical(after):
        yield _ValueChange(keys, f"changed from {shown(before)} to {shown(after)}")


def _members(value: Any) -> dict[str, Any] | None:
    if isinstance(value, list | tuple) and all(isinstance(item, dict) and "name" in item for item in value):
        named = {str(item["name"]): item for item in value}
        return named if value and len(named) == len(value) else None
    return value if isinstance(value, dict) else None
