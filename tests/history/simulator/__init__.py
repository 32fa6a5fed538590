"""Runs random pipelines for some days, plants changes, and holds the answers against the known truth.

`python -m tests.history.simulator 1000` plays that many seeded histories, and prints the figures.
"""

import os
import random
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from tests.history.simulator.pipelines import IN_PLACE, TABLES, Pipeline, add_line
from tests.support import cli

CHANGES = ("source", "constant", "helper", "query", "parameter", "edit")
LEAST_NAMED = 0.95


@dataclass(frozen=True)
class Change:
    """A planted change: the kind of cause that it is, and a word that the answer must give for it."""

    kind: str
    word: str
    reaches: frozenset
    step: str | None = None

    def is_named_by(self, cause):
        text = " ".join([cause["message"], *cause.get("files", ())])
        steps = [cause["step"], *cause.get("otherSteps", ())]
        at_step = self.step is None or any(step.startswith(self.step) for step in steps)
        return cause["kind"] == self.kind and self.word in text and at_step


@dataclass
class Score:
    checks: Counter = field(default_factory=Counter)
    tallies: Counter = field(default_factory=Counter)
    faults: list = field(default_factory=list)

    def check(self, name, holds, detail):
        self.checks[name] += 1
        if not holds:
            self.faults.append((name, detail))

    @property
    def named(self):
        """The share of the planted changes that were named as causes, once for each dataset they reached."""
        return self.tallies["named as causes"] / max(self.checks["change is listed"], 1)


def play(seed, score):
    """Play one history in the working directory."""
    rng = random.Random(seed)
    pipeline = Pipeline.generate(rng)
    pipeline.run_day()
    earlier = []
    for _ in range(rng.choice((0, 0, 0, 1, 2))):  # these changes are old news by the last day
        earlier.append(_plant(rng.choice(CHANGES[:-1]), pipeline, rng, {}))
        pipeline.run_day()
    edits = {}
    planted = [_plant(kind, pipeline, rng, edits) for kind in rng.sample(CHANGES, rng.randint(1, 3))]
    for _ in range(rng.randint(1, 3)):
        _edit_harmlessly(pipeline, rng)
    is_edited = any(change.kind == "edited-outside" for change in planted)
    pipeline.run_day(lambda step: edits.get(step.name, lambda: None)())

    def check(name, holds, detail):
        score.check(name, holds, f"seed {seed}: {detail}")

    _ask_why(pipeline, planted, check, score.tallies)
    _ask_impact(pipeline, rng, check)
    if not is_edited:
        _verify(pipeline, [*earlier, *planted], rng, check, score.tallies)


def _plant(kind, pipeline, rng, edits):
    step = rng.choice(pipeline.steps)
    below = frozenset(pipeline.below([step]))
    if kind == "source":
        add_line(step.source, step.source_is_table, f"a row of day {len(pipeline.days)}")
        return Change("source", step.source, below)
    if kind == "helper":
        pipeline.rates[step.rate] += 1
        callers = [other for other in pipeline.steps if other.rate == step.rate]
        return Change("code", step.rate, frozenset(pipeline.below(callers)))
    if kind == "query" and step.has_query:
        add_line(step.query, False, "limit 1")
        return Change("code", step.query, below)
    if kind == "parameter":
        step.size += 100
        return Change("parameter", "size", below, step.name)
    if kind != "edit":
        step.constant += 1
        return Change("code", step.name, below)
    place = step.place(pipeline.days[0] if step.form == "lake" else f"2024-03-{len(pipeline.days) + 1:02}")

    def edit():
        add_line(place, step.form in TABLES, "by hand")

    if step.form in IN_PLACE and rng.random() < 0.5:  # overnight, so that the step goes on from it
        edit()
        return Change("edited-outside", place, below)
    edits[step.name] = edit
    return Change("edited-outside", place, below - {step.name})


def _edit_harmlessly(pipeline, rng):
    step, choice = rng.choice(pipeline.steps), rng.randrange(5)
    if choice == 0:
        step.remark += " Reviewed."
    elif choice == 1:
        pipeline.remark += " Reviewed."
    elif choice == 2:
        pipeline.rates["unused"] += 1
    elif choice == 3:
        step.suffix = "_v2"
    elif not step.source_is_table:  # delivered again, with the same content
        Path(step.source).write_text(Path(step.source).read_text())


def _of_every_day(pipeline):
    """Return the changes that each day brings by itself. They may be named, and need not be."""
    for step in pipeline.steps:
        below = frozenset(pipeline.below([step]))
        if step.form in (*IN_PLACE, "lake"):
            yield Change("incremental", step.name, below)
        if step.form in ("dated", "lake"):
            yield Change("parameter", "day", below, step.name)
        if step.form == "lake":  # its readers gain a file
            yield Change("partition", pipeline.days[-1], below)
            yield Change("input", step.place(pipeline.days[-1]), below)


def _ask_why(pipeline, planted, check, tallies):
    daily = list(_of_every_day(pipeline))
    for step in pipeline.steps:
        result = cli("why", step.name + step.suffix, "--json")
        answer = result.json if result.out else {"status": result.err, "causes": [], "suspects": []}
        reached = [change for change in planted if step.name in change.reaches]
        true = [*reached, *(change for change in daily if step.name in change.reaches)]
        check(
            "status is right",
            answer["status"] == ("changed" if true else "unchanged"),
            f"{step.name} {answer['status']}",
        )
        for cause in answer["causes"]:
            holds = any(change.is_named_by(cause) for change in true)
            check("cause is true", holds, f"{step.name}: {cause['kind']}: {cause['message']}")
        for change in reached:
            is_cause = any(map(change.is_named_by, answer["causes"]))
            is_listed = is_cause or any(map(change.is_named_by, answer["suspects"]))
            check("change is listed", is_listed, f"{step.name} lacks {change.kind} {change.word}")
            tallies["named as causes"] += is_cause


def _ask_impact(pipeline, rng, check):
    step = rng.choice(pipeline.steps)
    below = pipeline.below([step])
    asked = {step.source: below, step.name + step.suffix: below, "helpers.py": pipeline.below(pipeline.steps)}
    for ref, expected in asked.items():
        result = cli("impact", ref, "--json")
        steps = result.json["steps"] if result.out else []
        found = {found["manifest"]["step"].removesuffix("_v2") for found in steps}
        check(
            "impact misses nothing", expected <= found, f"{ref} lacks {sorted(expected - found)} {result.err}"
        )


def _verify(pipeline, planted, rng, check, tallies):
    last = pipeline.steps[-1]
    questions = ([last.name + last.suffix, "--chain"], [f"run:{pipeline.days[-1]}"])
    # A partition that is still in use, and was built by code that has changed since, is stale.
    lakes = {
        step.name for step in pipeline.steps if step.form == "lake" and last.name in pipeline.below([step])
    }
    has_stale_partition = any(change.kind == "code" and change.reaches & lakes for change in planted)
    for question in questions[has_stale_partition:]:
        result = cli("verify", *question)
        check("healthy does not fail", result.code != 1, f"verify {question[0]}: {result.verdict}")
        tallies["healthy passes"] += result.code == 0
    step = rng.choice([step for step in pipeline.steps if last.name in pipeline.below([step])])
    harm = rng.choice(("tampered", "removed", "stale source", "stale code"))
    if harm == "stale source":
        add_line(step.source, step.source_is_table, "a late row")
    elif harm == "stale code":
        pipeline.rates[step.rate] += 1
        pipeline.save()
    elif harm == "removed" and step.form not in TABLES:
        os.remove(step.place(pipeline.days[-1]))
    else:
        add_line(step.place(pipeline.days[-1]), step.form in TABLES, "tampered")
    for question in questions:
        check(
            "harmed does not pass", cli("verify", *question).code != 0, f"{harm} {step.form}: {question[0]}"
        )
