"""Holding claims against the data as it is now. Verdicts are data here; `verify_rules` puts them in words."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from runfacts.audit.bearing import may_be_lost
from runfacts.audit.claims import Change, Claim, Result, Verdict, changes_of, is_gone
from runfacts.audit.contents import Contents
from runfacts.audit.current_data import CurrentData, members_of
from runfacts.errors import StoreError
from runfacts.evidence.observe import Observation
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Entry, Manifest
from runfacts.store.catalog import Catalog

if TYPE_CHECKING:
    from runfacts.audit.last_writer import Authors
    from runfacts.audit.succession import Succession


class Judge:
    """Judges the claims of some manifests together, so that one can supersede another."""

    def __init__(self, claims: Sequence[Claim], current_data: CurrentData, catalog: Catalog) -> None:
        self._claims = claims
        self._current_data = current_data
        self._catalog = catalog
        self._contents = Contents(self._listing)
        self._written_at: dict[object, dict[str, int]] = {}  # by folder and file: when its author ran
        self._sources = {digest: claim.listings for claim in claims for digest in _listed_by(claim)}

    def verdicts(self, is_wanted: Callable[[Claim], bool] = lambda claim: True) -> list[Verdict]:
        """Return a verdict for each claim that is wanted. No file is read twice."""
        claims = list(filter(is_wanted, self._claims))
        self._current_data.prepare(entry for claim in claims for entry in _to_hash(claim))
        return [
            Verdict(claim, "superseded", Observation(claim.entry), (), claim.manifest)
            if claim.entry.consumed or _is_earlier_state(claim)
            else self._through_link(self._judge(claim))
            for claim in claims
        ]

    def _through_link(self, verdict: Verdict) -> Verdict:
        """An input that is intact must also be what its link leads to, for as long as there is a link."""
        claim, via = verdict.claim, verdict.claim.entry.via
        if verdict.result != "verified" or via is None:
            return verdict
        linked = self._judge(claim._replace(entry=replace(claim.entry, path=via)))
        if linked.result in ("verified", "superseded"):
            return verdict
        # A link that was removed cannot be told from a temporary one.
        is_removed = (
            linked.result == "unresolved"
            and linked.changes
            and not self._current_data.has_link(linked.claim.entry)
        )
        return verdict._replace(lost_link=True) if is_removed or linked.result == "unseen" else linked

    @cached_property
    def authors(self) -> "Authors":
        from runfacts.audit.last_writer import Authors

        return Authors(self._catalog)

    @cached_property
    def _succession(self) -> "Succession":
        from runfacts.audit.succession import Succession

        manifests = {claim.manifest.id: claim.manifest for claim in self._claims}
        return Succession(manifests.values(), self._catalog.get, self._contents)

    def _judge(self, claim: Claim) -> Verdict:
        entry, data = claim.entry, self._current_data
        seen = (
            data.observe_subset(entry, members_of(entry, claim.listings))
            if entry.subset
            else data.observe(entry)
        )
        if entry.snapshot is not None and not is_gone(seen):
            return self._judge_version(claim, seen)
        if seen.entry.identity == entry.identity:
            return Verdict(claim, "verified", seen)
        if not (seen.entry.identity or is_gone(seen)):
            # A script may lie outside every root that its data needs.
            is_elsewhere = claim.role == "code" and seen.entry.unresolved == "root-unmapped"
            is_excused = is_elsewhere and may_be_lost(entry, claim.manifest.run)
            return Verdict(claim, "unseen" if is_excused else "unresolved", seen)
        left, successor = [], None
        for change in self._without_other_runs(claim, seen, changes_of(claim, seen)):
            if later := self._successor(claim, change):
                successor = later
            else:
                left.append(change)
        if not left:
            return Verdict(claim, "superseded" if successor else "verified", seen, (), successor)
        result: Result = "mismatched"
        if is_gone(seen) or (entry.subset and all(change.how == "removed" for change in left)):
            result = "unseen" if may_be_lost(entry, claim.manifest.run) else "unresolved"
        return Verdict(claim, result, seen, tuple(left))

    def _judge_version(self, claim: Claim, seen: Observation) -> Verdict:
        from runfacts.audit.lake_rules import judge_version, may_be_superseded

        verdict = judge_version(claim, seen)
        later = self._successor(claim, Change(None, "changed")) if may_be_superseded(verdict) else None
        if later is None and verdict.result == "unresolved" and may_be_superseded(verdict):
            with suppress(StoreError):
                later = self._succession.heir_of_files(claim, seen.expired)
        return Verdict(claim, "superseded", seen, (), later) if later else verdict

    def _successor(self, claim: Claim, change: Change) -> Manifest | None:
        with suppress(StoreError):  # then the difference stands
            return self._succession.successor(claim, change)
        return None

    def _without_other_runs(self, claim: Claim, seen: Observation, changes: list[Change]) -> Iterator[Change]:
        """Leave out each file of an output folder that is another's, and is as a later run left it."""
        run = claim.manifest.run
        is_shared = claim.role == "output" and run.context is not None and not is_gone(seen)
        own = self._contents.written(claim.entry) if is_shared else None
        written_at, time = self._written_at.setdefault((run.environment, claim.entry.location), {}), run.time
        for change in changes:
            if own is None or change.file is None or change.file in own:
                yield change
                continue
            if change.file not in written_at or change.how == "removed":
                written_at[change.file] = 0
                with suppress(StoreError):
                    author = self.authors.of(claim, seen, change)
                    written_at[change.file] = author.run.time if author else 0
            if written_at[change.file] <= time:
                yield change._replace(is_own=False)

    def _listing(self, digest: str) -> Listing | None:
        """A manifest's file brings its listings along."""
        return self._sources[digest](digest) if digest in self._sources else self._catalog.listing(digest)


def _to_hash(claim: Claim) -> list[Entry]:
    entry = claim.entry
    if entry.consumed or (entry.subset and _is_earlier_state(claim)):
        return []
    return (members_of(entry, claim.listings) or []) if entry.subset else [entry]


def _listed_by(claim: Claim) -> list[str]:
    entry = claim.entry
    return [*entry.digests.values(), *filter(None, [entry.own])] if entry.is_tree else []


def _is_earlier_state(claim: Claim) -> bool:
    """Tell whether an input is what its step's output was before. The output then answers for it."""
    entry, run = claim.entry, claim.manifest.run
    return claim.role == "input" and any(
        output.identity
        and output.takes_slice_of(entry)
        and (output.location, output.exclude, output.subset) == (entry.location, entry.exclude, False)
        and (output.same_content(entry) is False or output.own is not None)
        for output in run.outputs
    )
