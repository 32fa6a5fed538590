"""A report as people read it: the verdict, what changed, and what to do next."""

from collections.abc import Iterator

from runfacts.model.report import Finding, Report
from runfacts.model.text import counted, listed
from runfacts.render.terminal import Line

MOST_SHOWN = 30

STATUS_STYLES = {"pass": "bold green", "fail": "bold red", "incomplete": "bold yellow"}
_NOUNS = {"steps": "step", "partitions": "partition", "manifests": "manifest", "links": "link"}
_OF_A_FILE = ("output-digest-mismatch", "input-digest-mismatch", "code-digest-mismatch", "file-unreadable")
_MOVED_ON = ("superseded", "input-replaced")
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

    groups = _by_fact(sorted(report.findings, key=_weight))
    findings = [group[0] for group in groups]
    for finding, *others in groups[:MOST_SHOWN]:
        yield [
            "  ",
            (finding.rule_id, _SEVERITY_STYLES[finding.severity]),
            ": ",
            finding.message,
            _also(finding, others),
        ]
    if len(findings) > MOST_SHOWN:
        yield [(f"  ... and {len(findings) - MOST_SHOWN:,} more findings, which --json lists.", "dim")]
    for suggestion in dict.fromkeys(finding.suggestion for finding in findings[:MOST_SHOWN]):
        if suggestion is not None:
            yield ["  ", ("Next: ", "bold"), suggestion]


def _weight(finding: Finding) -> tuple[int, bool]:
    """The writer's finding on a file goes before its readers', since it knows what to do."""
    return list(_SEVERITY_STYLES).index(finding.severity), finding.about.role == "input"


def _by_fact(findings: list[Finding]) -> list[list[Finding]]:
    """Group the findings that say one thing of several steps, as of a file that they all use."""
    groups: dict[object, list[Finding]] = {}
    for number, finding in enumerate(findings):
        fact: object = number
        if finding.rule_id in _MOVED_ON:
            fact = _MOVED_ON
        elif finding.about.manifest_id and finding.rule_id in _OF_A_FILE:
            fact = (finding.location.file, finding.severity)
        elif finding.about.title:
            fact = (finding.rule_id, finding.statement)
        groups.setdefault(fact, []).append(finding)
    return list(groups.values())


def _also(first: Finding, others: list[Finding]) -> str:
    if first.rule_id in _MOVED_ON:
        names = [finding.location.file for finding in others]
        return f" Also moved on: {listed(names, 3)}." if names else ""
    steps = {finding.about.manifest_id or finding.about.title for finding in others} - {
        first.about.manifest_id
    }
    return f" The same goes for {counted(len(steps), 'other step')}." if steps else ""
