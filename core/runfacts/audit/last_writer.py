"""Who wrote the bytes that lie where a manifest recorded others: a recorded run, or nobody."""

from runfacts.audit.contents import Contents
from runfacts.evidence.observe import Observation
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Entry, Manifest
from runfacts.store.catalog import Catalog
from runfacts.store.producers import ProducerFinder

_NOBODY = "No recorded run that succeeded wrote what is there now."


class Authors:
    """Finds the recorded run that wrote what is at a place now."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._finders: dict[str | None, ProducerFinder] = {}
        self._found: dict[tuple[object, ...], Manifest | None] = {}
        self._listings: dict[str, Listing] = {}
        self._contents = Contents(self._listings.get)

    def describe(self, manifest: Manifest, seen: Observation, file: str | None) -> str:
        """Return a sentence on an entry as it is now, or on one file of it."""
        environment, now = manifest.run.environment, seen.entry
        self._listings.update(seen.listings)
        author = self._author(environment, now)
        if author is None and file is not None:
            digests = (self._contents.files(now) or {}).get(file)
            # A removed file has no author, and a store is asked about a bounded number of files.
            if digests is None or len(self._found) > self._catalog.settings.max_producers:
                return ""
            member = Entry(root=now.root, path=file, kind="file", digests=digests)  # type: ignore[arg-type]
            author = self._author(environment, member)
        if author is None:
            return _NOBODY
        when = "A later" if author.run.time > manifest.run.time else "An earlier"
        return f"{when} run wrote what is there now: {author.run.transformation.id} ({author.id[:12]})."

    def _author(self, environment: str | None, entry: Entry) -> Manifest | None:
        key = (environment, entry.location, *entry.identity.values())
        if key not in self._found:
            finder = self._finders.setdefault(environment, ProducerFinder(self._catalog, environment))
            # With no listing, a tree matches only as a whole.
            found = finder.find(entry, lambda digest: None)
            self._found[key] = next(iter(found.producers), None)
        return self._found[key]
