"""Verifying manifests against their data."""

import unicodedata
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from runfacts.audit import verify_rules
from runfacts.audit.current_data import CurrentData
from runfacts.evidence.budget import Budget
from runfacts.evidence.observe import Observation
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.listings import ListingSource
from runfacts.model.manifest import Entry, Manifest, Role, tree_digests
from runfacts.model.report import Findings, Label, Report, Subject
from runfacts.model.text import counted
from runfacts.settings import Settings
from runfacts.store.refs import Resolved

# A further check of one manifest, such as of its signature.
Check = Callable[[Resolved, ListingSource, Subject], None]
# Says who wrote what lies at a manifest's entry now, or at one file of it.
Author = Callable[[Manifest, Observation, str | None], str]


class Claim(NamedTuple):
    """An entry that says what lies at its location."""

    manifest: Manifest
    listings: ListingSource
    role: Role
    about: Subject
    entry: Entry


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
    ) -> None:
        self.findings = findings
        self.counts: dict[str, int] = {}  # what the summary says beside the entries
        self._current_data = CurrentData(settings, budget)
        self._records_only = records_only
        self._results: Counter[verify_rules.Result] = Counter()
        self._manifests = 0
        self._unread = 0

    def check_record(self, subject: Resolved, about: Subject, checks: Sequence[Check]) -> list[Claim]:
        """Check all that needs no data, and return what is left to check."""
        listings, damage = listings_of(subject)
        verify_rules.judge_integrity(self.findings, damage, Label.MANIFEST, about)
        verify_rules.judge_record(self.findings, subject.manifest, subject.attempt, about)
        for check in checks:
            check(subject, listings.get, about)
        self._manifests += 1
        return list(self._claims(subject.manifest, about, listings.get))

    def check_data(self, claims: Sequence[Claim], author: Author | None = None) -> None:
        self._current_data.prepare(claim.entry for claim in claims)
        findings = self.findings
        for manifest, listings, role, about, entry in claims:
            seen = self._current_data.observe(entry)
            if seen.entry.unresolved == "not-found" and self._is_renormalised(entry):
                message = f"{entry.path} was renamed: only its Unicode normalisation differs."
                findings.add(
                    "file-unreadable",
                    message,
                    entry.path or Label.MANIFEST,
                    None,
                    "Rename it back.",
                    about=about,
                )
                result: verify_rules.Result = "unresolved"
            elif author is None or role == "code":
                result = verify_rules.judge_entry(findings, role, about, entry, seen, listings)
            else:
                seen = replace(seen, entry=replace(seen.entry, id=entry.id, partition=entry.partition))
                who = partial(author, manifest, seen)
                result = verify_rules.judge_entry(findings, role, about, entry, seen, listings, who)
            self._results[result] += 1

    def report(self, subject: str, *, signed: bool = False) -> Report:
        """`subject` names what was verified, for the finding that says that all is well."""
        findings, checked = self.findings, sum(self._results.values())
        signature = " Each manifest is signed by a trusted key." if signed else ""
        counts = dict(self.counts)
        if self._records_only:
            checked, counts["unread"] = self._manifests + counts.get("links", 0), self._unread
            message = f"Only records were checked. The data of {counted(self._unread, 'entry', 'entries')} "
            findings.add("data-not-checked", message + "was not read, and may have changed.", Label.MANIFEST)
        if not (checked or findings.problems):
            findings.add("no-evidence-recorded", f"{subject} names no data to verify.", Label.MANIFEST)
        elif self._records_only and not findings.problems:
            findings.add(
                "records-verified", f"The records of {subject} are intact.{signature}", Label.MANIFEST
            )
        elif not findings.problems:
            matches = counted(checked, "entry matches", "entries match")
            message = f"{subject} holds: {matches} what was recorded.{signature}"
            findings.add("verification-complete", message, Label.MANIFEST)
        return findings.report(
            checked=checked,
            verified=self._results["verified"],
            mismatched=self._results["mismatched"],
            unresolved=self._results["unresolved"],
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
                else:
                    self._results[verify_rules.judge_unchecked(self.findings, entry, at)] += 1

    def _is_renormalised(self, entry: Entry) -> bool:
        path = entry.path or ""
        twins = {unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)} - {path}
        looks = (self._current_data.observe(replace(entry, path=twin)) for twin in twins)
        return any(seen.entry.identity == entry.identity for seen in looks)


def without_replaced(findings: Findings, claims: Sequence[Claim], manifest: Manifest) -> list[Claim]:
    """Leave out, and report, the inputs that one step's own outputs have replaced."""
    outputs, kept = verify_rules.replaced_locations(manifest.run), []
    for claim in claims:
        if claim.role == "input" and verify_rules.is_replaced(claim.entry, outputs):
            message = f"The step updated {claim.entry.name} in place, so only the output is checked."
            findings.add("input-replaced", message, claim.entry.path or Label.MANIFEST, about=claim.about)
        else:
            kept.append(claim)
    return kept
