"""Verifying manifests against their data."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial

from msgspec.structs import replace

from runfacts.audit import verify_rules
from runfacts.audit.bearing import names_data
from runfacts.audit.claims import Change, Claim, Result, Verdict, is_gone
from runfacts.audit.current_data import CurrentData
from runfacts.audit.judging import Judge
from runfacts.errors import StoreError
from runfacts.evidence.budget import Budget
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.listings import ListingSource
from runfacts.model.manifest import Entry, Manifest, tree_digests
from runfacts.model.report import Findings, Label, Report, Subject
from runfacts.model.text import counted
from runfacts.settings import Settings
from runfacts.store.catalog import Catalog
from runfacts.store.refs import Resolved

# A further check of one manifest, such as of its signature.
Check = Callable[[Resolved, ListingSource, Subject], None]


def listings_of(subject: Resolved) -> tuple[dict[str, Listing], str | None]:
    """Return a manifest's listings, its own and its store's, and why it is not intact if it is not."""
    manifest, damage = subject.manifest, subject.loaded.damage
    listings = {} if damage else dict(manifest.listings)
    for digest in sorted(tree_digests(manifest.run) - manifest.listings.keys()):
        try:
            if (listing := subject.store.listing(digest)) is not None:
                listings[digest] = listing
        except DocumentError as error:
            damage = damage or str(error)
    return listings, damage


class Verifier:
    """Checks records one by one, then the data of them all, so that no location is read twice."""

    def __init__(
        self,
        settings: Settings,
        findings: Findings,
        budget: Budget | None = None,
        *,
        records_only: bool = False,
        outputs_only: bool = False,
    ) -> None:
        self.findings = findings
        self.counts: dict[str, int] = {}  # what the summary says beside the entries
        self._current_data = CurrentData(settings, budget)
        self._records_only = records_only
        self._outputs_only = outputs_only
        self._results: Counter[Result | None] = Counter()
        self._stored: set[str] = set()  # the manifests whose store can say who wrote after them
        self._names_data = False
        self._manifests = 0
        self._unread = 0

    def check_record(self, subject: Resolved, about: Subject, checks: Sequence[Check]) -> list[Claim]:
        """Check all that needs no data, and return what is left to check."""
        listings, damage = listings_of(subject)
        verify_rules.judge_integrity(self.findings, damage, Label.MANIFEST, about)
        manifest, attempt = subject.manifest, subject.attempt
        verify_rules.judge_record(self.findings, manifest, attempt, about)
        if (
            attempt is None
            and subject.is_file
            and manifest.run.context
            and subject.store.is_pruned(manifest.id)
        ):
            message = "This manifest was pruned from the store, with the record of how its attempt ended."
            self.findings.add("record-pruned", message, Label.MANIFEST, "/run", about=about)
        self._names_data = self._names_data or names_data(manifest.run)
        if attempt is not None or not subject.is_file:
            self._stored.add(manifest.id)
        for check in checks:
            check(subject, listings.get, about)
        self._manifests += 1
        return list(self._claims(manifest, about, listings.get))

    def check_data(self, claims: Sequence[Claim], catalog: Catalog) -> list[Verdict]:
        """Read the data, and report on it."""
        judge = Judge(claims, self._current_data, catalog)
        verdicts = judge.verdicts(lambda claim: claim.role == "output" or not self._outputs_only)
        inputs: dict[str, list[Verdict]] = {}
        for verdict in verdicts:
            self._results[verdict.result] += 1
            if verdict.claim.role == "input":
                inputs.setdefault(verdict.claim.manifest.id, []).append(verdict)
            if verdict.lost_link:
                verify_rules.report_lost_link(self.findings, verdict)
            if _is_of_version(verdict):
                from runfacts.audit.lake_rules import report_version

                report_version(self.findings, verdict)
        for verdict in _each_file_once([verdict for verdict in verdicts if not _is_of_version(verdict)]):
            entry, about = verdict.claim.entry, verdict.claim.about
            if verdict.result == "unresolved" and verdict.changes and self._is_renormalised(entry):
                message = f"{entry.path} was renamed: only its Unicode normalisation differs."
                self.findings.add(
                    "file-unreadable", message, entry.path or "", None, "Rename it back.", about=about
                )
            else:
                others = None if self._outputs_only else inputs.get(verdict.claim.manifest.id, [])
                verify_rules.report_verdict(self.findings, verdict, others, partial(self._author, judge))
        verify_rules.report_superseded(self.findings, verdicts)
        return verdicts

    def report(self, subject: str, *, signed: bool = False) -> Report:
        """`subject` names what was verified, for the finding that says that all is well."""
        findings, results = self.findings, self._results
        checked = results["verified"] + results["mismatched"] + results["unresolved"]
        signature = " Each manifest is signed by a trusted key." if signed else ""
        apart = {"superseded": results["superseded"], "unseen": results["unseen"]}
        counts = {name: count for name, count in apart.items() if count} | self.counts
        if self._outputs_only:
            message = "Only outputs were checked. Inputs and code were not read, and may have changed."
            findings.add("inputs-not-checked", message, Label.MANIFEST)
        if self._records_only:
            checked, counts["unread"] = self._manifests + counts.get("links", 0), self._unread
            message = f"Only records were checked. The data of {counted(self._unread, 'entry', 'entries')} "
            findings.add("data-not-checked", message + "was not read, and may have changed.", Label.MANIFEST)
        if not ((checked and self._names_data) or findings.problems):
            findings.add(
                "no-evidence-recorded",
                f"{subject} names no {'output' if self._outputs_only else 'data'} to verify.",
                Label.MANIFEST,
            )
        elif self._records_only and not findings.problems:
            findings.add(
                "records-verified", f"The records of {subject} are intact.{signature}", Label.MANIFEST
            )
        elif not findings.problems:
            matches = counted(
                checked,
                *("output matches", "outputs match")
                if self._outputs_only
                else ("entry matches", "entries match"),
            )
            message = f"{subject} holds: {matches} what was recorded.{signature}"
            findings.add("verification-complete", message, Label.MANIFEST)
        return findings.report(
            checked=checked,
            verified=results["verified"],
            mismatched=results["mismatched"],
            unresolved=results["unresolved"],
            **counts,
        )

    def _claims(self, manifest: Manifest, about: Subject, listings: ListingSource) -> Iterator[Claim]:
        for role, entries in manifest.run.entries.items():
            for number, entry in enumerate(entries):
                at = about.entry(role, number)
                if self._records_only and entry.identity:
                    self._unread += 1
                elif verify_rules.can_be_checked(entry):
                    yield Claim(manifest, listings, role, at, entry)
                elif role == "output" or not self._outputs_only:
                    self._results[verify_rules.judge_unchecked(self.findings, entry, manifest.run, at)] += 1

    def _author(self, judge: Judge, verdict: Verdict, change: Change) -> tuple[bool, Manifest | None]:
        claim = verdict.claim
        if claim.role == "code" or claim.manifest.id not in self._stored:
            return False, None
        try:
            author = judge.authors.of(claim, verdict.seen, change)
        except StoreError:
            return False, None
        # That no step wrote a source goes without saying.
        return author is not None or claim.role == "output" or bool(claim.entry.producers), author

    def _is_renormalised(self, entry: Entry) -> bool:
        path = entry.path or ""
        twins = {unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)} - {path}
        twins = set() if entry.subset else twins
        looks = (self._current_data.observe(replace(entry, path=twin)) for twin in twins)
        return any(seen.entry.identity == entry.identity for seen in looks)


def _each_file_once(verdicts: list[Verdict]) -> Iterator[Verdict]:
    """Yield what does not hold. Of the runs that share a folder, a file's writer or the latest reports it."""
    failing = [verdict for verdict in verdicts if verdict.result not in ("verified", "superseded")]
    outputs = (verdict for verdict in failing if verdict.claim.role == "output")
    told = {
        (verdict.claim.entry.root, change.file)
        for verdict in outputs
        for change in verdict.changes
        if change.is_own
    }
    for verdict in sorted(failing, key=lambda verdict: -verdict.claim.manifest.run.time):
        root = verdict.claim.entry.root
        news = tuple(change for change in verdict.changes if change.is_own or (root, change.file) not in told)
        told.update((root, change.file) for change in news if not change.is_own)
        if news or not verdict.changes:
            yield verdict._replace(changes=news)


def _is_of_version(verdict: Verdict) -> bool:
    """Tell whether it is on a Delta or Iceberg table that is still there, which has its own wording."""
    return verdict.claim.entry.snapshot is not None and not is_gone(verdict.seen)
