"""What differs between two listings of a tree."""

import unicodedata
from collections.abc import Callable
from typing import Literal, NamedTuple

from runfacts.model.canonical import Listing
from runfacts.model.manifest import Runtime
from runfacts.model.text import listed

# Finds a tree's listing by its digest.
ListingSource = Callable[[str], Listing | None]


class FileChange(NamedTuple):
    name: str
    change: Literal["added", "removed", "changed", "renamed to another Unicode normalisation"]


def changed_files(before: Listing, after: Listing) -> list[FileChange]:
    """Name each added, removed or changed file, in the order of their names."""
    earlier = {name: digest for name, _, digest in before}
    changes, added = [], []
    for name, _, digest in after:
        previous = earlier.pop(name, None)
        if previous is None:
            added.append((name, digest))
        elif previous != digest:
            changes.append(FileChange(name, "changed"))
    removed = {(unicodedata.normalize("NFC", name), digest): name for name, digest in earlier.items()}
    for name, digest in added:
        twin = removed.pop((unicodedata.normalize("NFC", name), digest), None)
        if twin is None:
            changes.append(FileChange(name, "added"))
        else:
            del earlier[twin]
            changes.append(FileChange(twin, "renamed to another Unicode normalisation"))
    return sorted([*changes, *(FileChange(name, "removed") for name in earlier)])


def summarise(before: Listing | None, after: Listing | None) -> str | None:
    """Say in one phrase which files differ, if both listings are at hand."""
    if before is None or after is None:
        return None
    return listed([f"{name} {change}" for name, change in changed_files(before, after)]) or None


def package_listing(packages: dict[str, str]) -> Listing:
    """Return packages in the form of a listing, with a version where a file has its digest."""
    return [(name, 0, version) for name, version in sorted(packages.items())]


def installed_packages(runtime: Runtime, listings: ListingSource) -> dict[str, str] | None:
    """Return the version of every package that was installed, or None if their listing is missing."""
    if runtime.installed is None:
        return runtime.packages
    listing = listings(runtime.installed)
    return None if listing is None else {name: version for name, _, version in listing}
