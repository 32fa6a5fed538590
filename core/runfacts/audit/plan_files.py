"""Reading plans for `verify --plan`, and `compare` on two of them."""

import os

from runfacts.audit.drift import judge_plans
from runfacts.model.documents import DocumentError
from runfacts.model.plan import Plan, read_plan
from runfacts.model.report import Findings, Report
from runfacts.settings import Settings
from runfacts.store.files import read_document
from runfacts.store.sniffing import may_hold


def compare_plans(baseline: str, candidate: str, settings: Settings) -> Report | None:
    """Compare two REFs as plans. Returns None if neither is the file of one."""
    files = [ref.removeprefix("file:") for ref in (baseline, candidate)]
    if not any(_is_plan(file, settings) for file in files):
        return None
    findings = Findings(settings.max_findings)
    before = read_plan_file(findings, files[0], "(baseline)", settings)
    after = read_plan_file(findings, files[1], "(candidate)", settings)
    if before is None or after is None:
        return findings.report(checked=0, differing=0, unresolved=0)
    return findings.report(**judge_plans(findings, before, after))


def _is_plan(file: str, settings: Settings) -> bool:
    if not (os.path.isfile(file) and may_hold(file, b'"runfacts.plan')):
        return False
    try:
        data = read_document(file, settings.max_document_bytes)
    except DocumentError:
        return False
    return b'"runfacts.plan/' in data and b'"runfacts.manifest/' not in data


def read_plan_file(findings: Findings, file: str, label: str, settings: Settings) -> Plan | None:
    try:
        return read_plan(read_document(file, settings.max_document_bytes))
    except DocumentError as error:
        findings.add_unusable(error, "plan", label)
        return None
