"""What differs between two listings of a tree."""

import unicodedata
from collections.abc import Callable, Mapping
from typing import Literal, NamedTuple

from runfacts.model.canonical import Listing, new_hasher
from runfacts.model.manifest import Runtime
from runfacts.model.paths import ancestors, join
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


def link_digest(target: bytes, algorithm: str) -> str:
    """Return the digest in the row of a link to a directory of its own tree. The row's size is 0."""
    return new_hasher(algorithm, b"link to " + target).hexdigest()


def behind_links(name: str, members: Mapping[str, str], algorithm: str) -> str:
    """Return the name that a file has in a listing, if it was read through a link that the listing holds."""
    link = next((folder for folder in ancestors(name) if folder in members), None)
    folders = {folder for member in members for folder in ancestors(member)} if link else ()
    for folder in folders:
        if link and link_digest(folder.encode(), algorithm) == members[link]:
            return behind_links(join(folder, name[len(link) + 1 :]), members, algorithm)
    return name
