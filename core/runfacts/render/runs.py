"""The comparison of two whole runs as people read it: a line for each step, changed ones first."""

from collections.abc import Iterator

from runfacts.model.report import Finding, Report
from runfacts.model.rules import RULES
from runfacts.model.text import counted
from runfacts.render.columns import aligned
from runfacts.render.summary import STATUS_STYLES
from runfacts.render.terminal import Line

_WORDS = {
    "outputs-differ": ("changed", "red"),
    "output-nondeterministic": ("nondeterministic", "red"),
    "manifest-integrity-mismatch": ("damaged", "red"),
    "steps-differ": ("in one run", "red"),
    "step-reproduced": ("same", "green"),
    "step-equivalent": ("same content", "green"),
    "step-skipped": ("skipped", "dim"),
    "step-without-data": ("no output", "dim"),
}
_UNKNOWN = ("unknown", "yellow")
_OTHER_FACTS = ("other facts", "cyan")
_ORDER = ["red", "yellow", "cyan", "green", "dim"]


def run_comparison_lines(report: Report) -> Iterator[Line]:
    counts = report.summary
    tally = f"{counted(counts['checked'], 'step')}: {counts['differing']:,} differing, "
    tally += f"{counts['unresolved']:,} unresolved"
    yield [(report.status.upper(), STATUS_STYLES[report.status]), "  ", tally]
    findings = sorted(report.findings, key=lambda finding: _ORDER.index(_word(finding)[1]))
    steps: dict[str, list[Finding]] = {}
    for finding in findings:
        if finding.about.title:
            steps.setdefault(finding.about.title, []).append(finding)
    yield from aligned(
        ["", _word(own[0]), name, " ".join(finding.statement for finding in own)]
        for name, own in steps.items()
    )
    yield from (["  ", finding.message] for finding in findings if not finding.about.title)
    for suggestion in dict.fromkeys(finding.suggestion for finding in findings):
        if suggestion is not None:
            yield ["  ", ("Next: ", "bold"), suggestion]


def _word(finding: Finding) -> tuple[str, str]:
    return _WORDS.get(finding.rule_id) or (_UNKNOWN if RULES[finding.rule_id].incomplete else _OTHER_FACTS)
