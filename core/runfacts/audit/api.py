"""`verify` and `compare`, from REFs to a report."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from runfacts.audit.judge import judge_integrity
from runfacts.audit.verifier import Verifier, listings_of, outcome_of
from runfacts.errors import StoreError
from runfacts.evidence.budget import Budget
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Manifest
from runfacts.model.report import Findings, Report
from runfacts.settings import Settings, check_keywords, load_settings, with_default_root
from runfacts.store.refs import Resolved, resolve
from runfacts.store.store import Store

Ref = str | os.PathLike[str] | Manifest


def verify(ref: Ref, **settings: Any) -> Report:
    """Check that the data and code of a manifest still match it.

    `ref` is a manifest's file, id or dataset, as on the command line. Other keywords are settings, such as
    `store`, `root` and `roots`. What cannot be read makes the report incomplete; only bad settings raise
    (SettingsError).
    """
    check_keywords(settings)
    return verify_ref(_text(ref), with_default_root(load_settings(settings)))


def compare(baseline: Ref, candidate: Ref, *, exact: bool = False, **settings: Any) -> Report:
    """Say whether the candidate reproduced the baseline, and if not, what differs. No data is read.

    With `exact`, the same rows in other bytes are a difference. Other keywords are settings.
    """
    check_keywords(settings)
    return compare_refs(_text(baseline), _text(candidate), load_settings(settings), exact=exact)


def verify_ref(ref: str, settings: Settings, *, budget: Budget | None = None) -> Report:
    findings = Findings(settings.max_findings)
    verifier = Verifier(settings, findings, budget)
    name = ""
    with _reading(findings, "(manifest)"):
        subject = _resolve(ref, settings, findings, "(manifest)")
        verifier.verify(subject)
        name = f"{subject.manifest.run.transformation.id} ({subject.manifest.id[:12]})"
    return verifier.report(name)


def compare_refs(baseline: str, candidate: str, settings: Settings, *, exact: bool = False) -> Report:
    from runfacts.audit.differences import differences
    from runfacts.audit.verdict import Side, judge_comparison

    findings = Findings(settings.max_findings)
    subjects, sides = [], []
    listings: dict[str, Listing] = {}
    for ref, label in ((baseline, "(baseline)"), (candidate, "(candidate)")):
        with _reading(findings, label):
            subject = _resolve(ref, settings, findings, label)
            own, damage = listings_of(subject)
            judge_integrity(findings, damage, label)
            sides.append(Side(label, subject.manifest.run, outcome_of(subject)))
            subjects.append(subject)
            listings |= own
    if len(sides) < 2:
        return findings.report(checked=0, differing=0, unresolved=0)
    first, second = subjects
    if first.manifest.id == second.manifest.id and not (first.is_file or second.is_file):
        message = f"Both REFs name the manifest {first.manifest.id[:12]}, and a run cannot reproduce itself."
        findings.add("evidence-unresolved", message, "(candidate)", None, "Name the run before as DATASET~1.")
    found = differences(sides[0].run, sides[1].run, listings.get, exact=exact)
    return findings.report(**judge_comparison(findings, sides[0], sides[1], found))


def _text(ref: Ref) -> str:
    if isinstance(ref, Manifest):
        return f"id:{ref.id}"
    return ref if isinstance(ref, str) else f"file:{os.fspath(ref)}"


def _resolve(ref: str, settings: Settings, findings: Findings, label: str) -> Resolved:
    subject = resolve(ref, Store(settings))
    if not subject.is_file:
        findings.manifests[label.strip("()")] = subject.manifest.id
    return subject


@contextmanager
def _reading(findings: Findings, label: str) -> Iterator[None]:
    """Turn a manifest or store that cannot be read into findings."""
    try:
        yield
    except DocumentError as error:
        findings.add_unusable(error, "manifest", label)
    except StoreError as error:
        findings.add("manifest-unreadable", f"The {label.strip('()')} cannot be checked: {error}.", label)
