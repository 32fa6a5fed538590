"""Verifying manifests against their data, hashing each location once."""

import unicodedata
from collections import Counter
from collections.abc import Iterable

from msgspec.structs import replace

from runfacts.audit import judge
from runfacts.evidence.budget import Budget
from runfacts.evidence.hashing import core_count, in_threads
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.attempt import Outcome
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import POINTERS, Entry, Role, tree_digests
from runfacts.model.report import Findings, Report
from runfacts.model.text import counted
from runfacts.settings import Settings
from runfacts.store.refs import Resolved

_WORTH_A_THREAD_BYTES = 256 * 1024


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


def outcome_of(subject: Resolved) -> Outcome | None:
    """Only a running step can fail after its manifest, so no store is asked about any other."""
    return subject.store.outcome(subject.manifest) if subject.manifest.run.context else None


class Verifier:
    def __init__(self, settings: Settings, findings: Findings, budget: Budget | None = None) -> None:
        self._observer = Observer(settings, budget)
        self._findings = findings
        self._seen: dict[tuple[object, ...], Observation] = {}
        self.results: Counter[judge.Result] = Counter()

    def verify(self, subject: Resolved, label: str = "(manifest)") -> None:
        listings, damage = listings_of(subject)
        run = subject.manifest.run
        judge.judge_integrity(self._findings, damage, label)
        judge.judge_record(self._findings, subject.manifest, outcome_of(subject), label)

        outputs = judge.replaced_locations(run)
        pending: list[tuple[Role, str, Entry]] = []
        for role, entries in run.entries.items():
            for number, entry in enumerate(entries):
                pointer = f"{POINTERS[role]}/{number}"
                if role == "input" and judge.is_replaced(entry, outputs):
                    message = f"The step updated {entry.name} in place, so only the output is checked."
                    self._findings.add("input-replaced", message, entry.path or label, pointer)
                elif judge.can_be_checked(entry):
                    pending.append((role, pointer, entry))
                else:
                    self.results[judge.judge_unchecked(self._findings, entry, pointer, label)] += 1

        self._hash_large_files(entry for _, _, entry in pending)
        for role, pointer, entry in pending:
            seen = self._look(entry)
            if seen.entry.unresolved == "not-found" and self._is_renormalised(entry):
                message = f"{entry.path} was renamed: only its Unicode normalisation differs."
                self._findings.add(
                    "file-unreadable", message, entry.path or label, pointer, "Rename it back."
                )
                self.results["unresolved"] += 1
            else:
                self.results[judge.judge_entry(self._findings, role, pointer, entry, seen, listings.get)] += 1

    def report(self, subject: str) -> Report:
        """`subject` names what was verified, for the finding that says that all is well."""
        checked = sum(self.results.values())
        if checked and not self._findings.problems:
            message = (
                f"{subject} holds: {counted(checked, 'entry matches', 'entries match')} what was recorded."
            )
            self._findings.add("verification-complete", message, "(manifest)")
        return self._findings.report(
            checked=checked,
            verified=self.results["verified"],
            mismatched=self.results["mismatched"],
            unresolved=self.results["unresolved"],
        )

    def _look(self, entry: Entry) -> Observation:
        key = (
            entry.location,
            entry.kind,
            entry.exclude,
            entry.algorithms,
            None if entry.digests else repr(entry.table),
        )
        if key not in self._seen:
            self._seen[key] = replace(self._observer.observe_again(entry), files=None, stamps=[])
        return self._seen[key]

    def _hash_large_files(self, entries: Iterable[Entry]) -> None:
        """A tree spreads its own files over the cores. This does the same for files that are entries."""
        large = {
            one.location: one
            for one in entries
            if one.kind == "file" and (one.bytes or 0) >= _WORTH_A_THREAD_BYTES
        }
        in_threads(self._look, list(large.values()), self._observer.budget, core_count())

    def _is_renormalised(self, entry: Entry) -> bool:
        path = entry.path or ""
        twins = {unicodedata.normalize("NFC", path), unicodedata.normalize("NFD", path)} - {path}
        return any(self._look(replace(entry, path=twin)).entry.identity == entry.identity for twin in twins)
