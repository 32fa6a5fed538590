"""A report as people read it: the verdict, what changed, and what to do next."""

from collections.abc import Iterator

from runfacts.model.report import Finding, Report
from runfacts.model.text import counted
from runfacts.render.terminal import Line

MOST_SHOWN = 30

STATUS_STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold yellow"}
_NOUNS = {"steps": "step", "partitions": "partition", "manifests": "manifest", "links": "link"}
_SEVERITY_STYLES = {"error": "red", "warning": "yellow", "info": "cyan"}


def summary_lines(report: Report) -> Iterator[Line]:
    counts = [
        counted(count, _NOUNS[name]) if name in _NOUNS else f"{count:,} {name}"
        for name, count in report.summary.items()
        if name == "checked" or (count and name not in ("errors", "warnings"))
    ]
    yield [(report.status.upper(), STATUS_STYLES[report.status]), "  ", ", ".join(counts)]
    for role, manifest_id in report.manifests.items():
        yield [(f"  {role} {manifest_id}", "dim")]

    findings = sorted(report.findings, key=_weight)
    for finding in findings[:MOST_SHOWN]:
        yield ["  ", (finding.rule_id, _SEVERITY_STYLES[finding.severity]), ": ", finding.message]
    if len(findings) > MOST_SHOWN:
        yield [(f"  ... and {len(findings) - MOST_SHOWN:,} more findings, which --json lists.", "dim")]
    for suggestion in dict.fromkeys(finding.suggestion for finding in findings[:MOST_SHOWN]):
        if suggestion is not None:
            yield ["  ", ("Next: ", "bold"), suggestion]


def _weight(finding: Finding) -> int:
    return list(_SEVERITY_STYLES).index(finding.severity)
