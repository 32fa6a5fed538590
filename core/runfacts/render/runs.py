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
    "step-equivalent": ("same rows", "green"),
    "step-skipped": ("skipped", "dim"),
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
    of_steps = [finding for finding in findings if finding.message.startswith(f"{finding.location.file}: ")]
    yield from aligned(
        ["", _word(one), one.location.file, one.message.removeprefix(f"{one.location.file}: ")]
        for one in of_steps
    )
    yield from (["  ", one.message] for one in findings if one.location.file in ("(candidate)", "(report)"))
    for suggestion in dict.fromkeys(finding.suggestion for finding in findings):
        if suggestion is not None:
            yield ["  ", ("Next: ", "bold"), suggestion]


def _word(finding: Finding) -> tuple[str, str]:
    return _WORDS.get(finding.rule_id) or (_UNKNOWN if RULES[finding.rule_id].incomplete else _OTHER_FACTS)
