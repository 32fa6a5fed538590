"""The report of `record`, `verify` and `compare`, and how findings add up to its status."""

from enum import Enum
from functools import cached_property
from typing import Any, Literal, NamedTuple

import msgspec

from runfacts.model.documents import DocumentError
from runfacts.model.manifest import POINTERS, TOOL, Entry, Record, Role
from runfacts.model.paths import join, tree_folder
from runfacts.model.reasons import describe_unresolved, explain, meaning
from runfacts.model.rules import RULES, Severity
from runfacts.model.text import printable

Status = Literal["pass", "fail", "incomplete"]

_EXIT_CODES: dict[Status, int] = {"pass": 0, "fail": 1, "incomplete": 2}
_UNREAD_RULES = {
    "outside-root": "path-outside-root",
    "too-large": "file-too-large",
    "too-many-files": "file-too-large",
    "root-unmapped": "root-unmapped",
}


class Label(Enum):
    """A document that a finding is about, where it concerns no file of data."""

    MANIFEST = "manifest"
    BASELINE = "baseline"
    CANDIDATE = "candidate"
    PLAN = "plan"
    RUN_DESCRIPTION = "run description"
    REPORT = "report"

    @property
    def word(self) -> str:
        return self.value

    @property
    def label(self) -> str:
        """What stands for it in `location.file`."""
        return f"({self.value})"


class Subject(NamedTuple):
    """What a finding is about: a step, its manifest, or one entry of that. With none, the whole report."""

    manifest_id: str | None = None
    title: str | None = None  # names the step in a report that covers several
    role: Role | None = None
    number: int | None = None

    def entry(self, role: Role, number: int) -> "Subject":
        return self._replace(role=role, number=number)

    @property
    def prefix(self) -> str:
        return f"{printable(self.title)}: " if self.title else ""

    @property
    def pointer(self) -> str:
        manifest = f"/manifests/{self.manifest_id}" if self.title and self.manifest_id else ""
        return manifest + (f"{POINTERS[self.role]}/{self.number}" if self.role else "")


WHOLE_REPORT = Subject()


class Location(Record, frozen=True):
    file: str
    pointer: str | None = None


class Finding(Record, frozen=True, dict=True):
    """One thing that a check found. Its text holds no control characters."""

    rule_id: str
    severity: Severity
    message: str
    location: Location
    suggestion: str | None = None

    @cached_property
    def about(self) -> Subject:
        """Its subject, which `Findings.add` sets, and which is no part of the JSON."""
        return WHOLE_REPORT

    @property
    def statement(self) -> str:
        """The message, without the name of its step."""
        return self.message[len(self.about.prefix) :]


class Report(Record, frozen=True, kw_only=True):
    """The answer to one question. It is true only if its status is "pass"."""

    schema_version: Literal["1"]
    tool: str
    status: Status
    summary: dict[str, int]
    findings: tuple[Finding, ...]
    manifests: dict[str, str] = {}  # the id that each REF into a store resolved to

    @property
    def exit_code(self) -> int:
        return _EXIT_CODES[self.status]

    def to_dict(self) -> dict[str, Any]:
        """Return what the command line prints as JSON."""
        document: dict[str, Any] = msgspec.json.decode(msgspec.json.encode(self))
        return document

    def __bool__(self) -> bool:
        return self.status == "pass"


class Findings:
    """Collects findings up to a limit, past which the report is incomplete."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._kept: list[Finding] = []
        self._dropped = 0
        self.problems = 0  # how many findings rule out a pass
        self.manifests: dict[str, str] = {}

    def add(
        self,
        rule_id: str,
        message: str,
        file: str | Label,
        pointer: str | None = None,
        suggestion: str | None = None,
        *,
        about: Subject = WHOLE_REPORT,
    ) -> None:
        """Keep a finding. Its `pointer` starts at the subject."""
        rule = RULES[rule_id]
        self.problems += rule.incomplete or rule.severity == "error"
        if len(self._kept) >= self._limit:
            self._dropped += 1
            return
        name = file.label if isinstance(file, Label) else printable(file)
        location = Location(name, printable(about.pointer + (pointer or "")) or None)
        message, suggestion = about.prefix + printable(message), suggestion and printable(suggestion)
        finding = Finding(rule_id, rule.severity, message, location, suggestion)
        vars(finding)["about"] = about
        self._kept.append(finding)

    def add_unusable(
        self, error: DocumentError, kind: str, label: Label, *, about: Subject = WHOLE_REPORT
    ) -> None:
        """Report a `manifest`, `plan` or `run-description` that cannot be used."""
        suggestion = "Upgrade runfacts to read it." if error.fault == "too-new" else None
        for problem in error.problems:
            stop = "" if problem.message.endswith("?") else "."
            message = f"{problem.pointer or f'The {label.word}'} {problem.message}{stop}"
            self.add(f"{kind}-{error.fault}", message, label, problem.pointer, suggestion, about=about)

    def add_unread(
        self, entry: Entry, pointer: str | None, culprit: str | None, *, about: Subject = WHOLE_REPORT
    ) -> None:
        """Report an entry that could not be hashed just now. `culprit` is the file in it that is to blame."""
        reason, file = entry.unresolved or "unreadable", entry.path or entry.name
        cause = (
            describe_unresolved(entry.table) if entry.table and entry.table.unresolved else explain(reason)
        )
        message, suggestion = f"{file} has no digest: {cause}.", meaning(reason).remedy
        if culprit is not None:
            message = f"{file} has no digest because of {join(tree_folder(file, entry.kind), culprit)}: "
            message += f"{cause}."
        if reason == "root-unmapped":
            message, suggestion = _unmapped(file, entry.root)
        self.add(
            _UNREAD_RULES.get(reason, "file-unreadable"), message, file, pointer, suggestion, about=about
        )

    def report(self, **counts: int) -> Report:
        findings = list(self._kept)
        if self._dropped:
            message = f"{self._dropped:,} more findings are not shown."
            location = Location(Label.REPORT.label)
            findings.append(
                Finding("finding-limit-reached", "warning", message, location, "Raise --max-findings.")
            )
        findings.sort(key=_order)
        errors = sum(finding.severity == "error" for finding in findings)
        warnings = sum(finding.severity == "warning" for finding in findings)
        incomplete = any(RULES[finding.rule_id].incomplete for finding in findings)
        return Report(
            schema_version="1",
            tool=TOOL,
            status="incomplete" if incomplete else "fail" if errors else "pass",
            summary={**counts, "errors": errors, "warnings": warnings},
            findings=tuple(findings),
            manifests=self.manifests,
        )


def _unmapped(file: str, root: str | None) -> tuple[str, str]:
    if root is None:
        return f"{file} lies under the default root, which is not set.", "Add --root DIR."
    base = "/" if root == "fs" else "DIR_OR_URL"
    return (
        f"{file} lies under the root {root}, which is not mapped.",
        f'Add --root {root}={base}, or "{root}" = "{base}" under [roots] in runfacts.toml.',
    )


def _order(finding: Finding) -> list[bytes]:
    parts = (finding.location.file, finding.location.pointer or "", finding.rule_id, finding.message)
    return [part.encode("utf-16-be") for part in parts]
