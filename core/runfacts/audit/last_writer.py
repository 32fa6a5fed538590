"""Who wrote the bytes that lie where a manifest recorded others: a recorded run, or nobody."""

import heapq
from collections.abc import Iterator

from msgspec.structs import replace

from runfacts.audit.claims import Change, Claim
from runfacts.audit.contents import Contents, Digests, same_digests
from runfacts.evidence.observe import Observation
from runfacts.model.canonical import Listing
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import ancestors, tree_folder
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.store.producers import ProducerFinder


class Authors:
    """Finds the recorded run that wrote what is at a place now. Raises StoreError."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._recorded = Contents(catalog.listing)
        self._listings: dict[str, Listing] = {}
        self._present = Contents(self._listings.get)
        self._wholes: dict[tuple[object, ...], Manifest | None] = {}
        self._folders: dict[tuple[object, ...], _Folder] = {}

    def of(self, claim: Claim, seen: Observation, change: Change) -> Manifest | None:
        """Return the latest run that succeeded and left a claim's place, or one file of it, as it is."""
        environment, recorded = claim.manifest.run.environment, claim.entry
        if change.file is None:
            now = replace(seen.entry, id=recorded.id, partition=recorded.partition)
            return self.of_entry(now, environment) if now.identity else None
        self._listings.update(seen.listings)
        key = (environment, recorded.root, tree_folder(recorded.path or "", recorded.kind))
        if key not in self._folders:
            self._folders[key] = _Folder(self._writers(*key), self._recorded)
        digests = (self._present.files(seen.entry) or {}).get(change.file)
        if digests is None:
            return self._folders[key].remover(change.file, recorded, claim.manifest.run.time)
        if writer := self._folders[key].writer(change.file, digests):
            return writer
        # Its writer may have been pruned. Then the first run that is kept and found it there stands in.
        holder, output = self._folders[key].first_holder(change.file, digests) or (None, None)
        return holder if holder and output and self._catalog.get(holder.id).follows_cut(output) else None

    def of_entry(self, now: Entry, environment: str | None) -> Manifest | None:
        key = (environment, now.location, *now.identity.values())
        if key not in self._wholes:
            # With no listing, a tree matches only as a whole.
            found = ProducerFinder(self._catalog, environment).find(now, lambda digest: None)
            self._wholes[key] = next(iter(found.producers), None)
        return self._wholes[key]

    def _writers(
        self, environment: str | None, root: str | None, folder: str
    ) -> Iterator[tuple[Manifest, Entry]]:
        catalog, scope = self._catalog, Scope(environment)
        streams = [
            catalog.writers_below(root, folder, scope),
            *(catalog.trees_at(root, holder, scope) for holder in (folder, *ancestors(folder))),
        ]
        intact = ((node.manifest for node in stream if node.manifest) for stream in streams)
        for manifest in heapq.merge(*intact, key=lambda manifest: manifest.run.time, reverse=True):
            if catalog.store.may_be_producer(manifest):
                yield from ((manifest, output) for output in manifest.run.written if output.root == root)


class _Folder:
    """The runs that wrote in one folder, newest first, read only as far as a question needs."""

    def __init__(self, unread: Iterator[tuple[Manifest, Entry]], contents: Contents) -> None:
        self._unread = unread
        self._contents = contents
        self._read: list[tuple[Manifest, Entry]] = []
        self._files: dict[str, list[tuple[Digests, Manifest]]] = {}

    def writer(self, file: str, digests: Digests) -> Manifest | None:
        tried = 0
        while True:
            versions = self._files.get(file, [])
            for written, manifest in versions[tried:]:
                if same_digests(written, digests):
                    return manifest
            tried = len(versions)
            if not self._read_one():
                return None

    def first_holder(self, file: str, digests: Digests) -> tuple[Manifest, Entry] | None:
        """Find the oldest run that left a file in place. Call it once `writer` has read them all."""
        holders = (found for found in reversed(self._read) if found[1].own is not None)
        files = ((found, self._contents.files(found[1]) or {}) for found in holders)
        return next((found for found, held in files if same_digests(held.get(file), digests)), None)

    def remover(self, file: str, tree: Entry, since: int) -> Manifest | None:
        """Find a later run that left the same tree without a file."""
        while (not self._read or self._read[-1][0].run.time > since) and self._read_one():
            pass
        for manifest, output in self._read:
            is_same_tree = (output.path, output.exclude, output.subset) == (tree.path, tree.exclude, False)
            if is_same_tree and manifest.run.time > since:
                files = self._contents.files(output)
                return manifest if files is not None and file not in files else None
        return None

    def _read_one(self) -> bool:
        if (found := next(self._unread, None)) is None:
            return False
        self._read.append(found)
        for file, digests in (self._contents.written(found[1]) or {}).items():
            self._files.setdefault(file, []).append((digests, found[0]))
        return True
