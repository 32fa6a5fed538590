"""What a manifest claims of one place, how the place differs now, and the verdict on that. No I/O."""

from typing import Literal, NamedTuple

from runfacts.evidence.observe import Observation
from runfacts.model.listings import ListingSource, changed_files
from runfacts.model.manifest import Entry, Manifest, Role
from runfacts.model.paths import join, tree_folder
from runfacts.model.report import Subject

# "superseded": it differs, but a later state that replaced it by design is checked in its stead.
# "unseen": it is gone, but nobody declared it.
Result = Literal["verified", "mismatched", "unresolved", "superseded", "unseen"]


class Claim(NamedTuple):
    """An entry that says what lies at its location."""

    manifest: Manifest
    listings: ListingSource
    role: Role
    about: Subject
    entry: Entry


class Change(NamedTuple):
    """One way in which a place differs from its entry."""

    file: str | None  # a tree's file, by its path below the root; None is the entry as a whole
    how: str  # "changed", "added", "removed", or renamed
    is_own: bool = True  # false for a file in an output folder that the step did not write


class Verdict(NamedTuple):
    """What became of a claim."""

    claim: Claim
    result: Result
    seen: Observation
    changes: tuple[Change, ...] = ()  # those that nothing excuses
    successor: Manifest | None = None  # the one that superseded it
    lost_link: bool = False  # it is verified, but the link that it was read through leads to it no more


def is_gone(seen: Observation) -> bool:
    return seen.entry.unresolved in ("not-found", "no-match") and seen.culprit is None


def changes_of(claim: Claim, seen: Observation) -> list[Change]:
    """Say how a place that was read, or that is gone, differs from its entry: by file, if listings allow."""
    recorded, now = claim.entry, seen.entry.identity
    algorithm = next(name for name, digest in recorded.identity.items() if now.get(name) != digest)
    before = claim.listings(recorded.identity[algorithm]) if recorded.is_tree else None
    after = seen.listings.get(now.get(algorithm, "")) if now else []
    folder = tree_folder(recorded.path or "", recorded.kind)
    files = changed_files(before, after) if before is not None and after is not None else []
    whole = Change(None, "changed" if now else "removed")
    return [Change(join(folder, name), how) for name, how in files] or [whole]
