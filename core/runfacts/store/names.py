"""The looser names that a REF may be (a step, a table's short name, a path), and a typo's near matches."""

import os
import re
from collections.abc import Iterator
from itertools import chain, islice

from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import ancestors, below, normal, tree_folder
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Node
from runfacts.urls import is_url

MOST_SEARCHED = 5000  # the newest manifests that are gone through for a name that is in no index


def runs_of_step(step: str, partition: str | None, catalog: Catalog) -> Iterator[Node]:
    """Yield a step's manifests, newest first. Those of release 0.1 are in no index by step."""
    indexed = (attempt.node for attempt in catalog.attempts_of_step(step, catalog.scope))
    unindexed = (node for node in _recent(step, catalog) if node.manifest)
    seen = set()
    for node in filter(None, chain(indexed, unindexed)):
        run = node.manifest.run if node.manifest else None
        fits = run is None or (run.transformation.id == step and partition in (None, run.partition))
        if fits and node.id not in seen:
            seen.add(node.id)
            yield node


def long_name(name: str, catalog: Catalog) -> tuple[str, str] | None:
    """Return ("dataset", id) or ("step", id) for the one whose name ends like this, as `orders` does.

    Raises DocumentError if several do.
    """
    for kind, ids in _ending_like(name, catalog):
        if len(ids) > 1:
            raise DocumentError(
                "unreadable", f"{name} is short for several {kind}s: {listed(sorted(ids), 10)}"
            )
        if ids:
            return kind, next(iter(ids))
    return None


def _ending_like(name: str, catalog: Catalog) -> Iterator[tuple[str, set[str]]]:
    yield "dataset", {dataset for dataset in catalog.datasets() if is_called(Entry(id=dataset), name)}
    yield "step", {step for step in catalog.steps() if _ends_with(step, name)}
    runs = [node.manifest.run for node in _recent(name, catalog) if node.manifest]
    yield "dataset", {output.id or "" for run in runs for output in run.outputs if is_called(output, name)}
    yield "step", {run.transformation.id for run in runs if _ends_with(run.transformation.id, name)}


def is_called(entry: Entry, name: str) -> bool:
    """Tell whether a name is an entry's id or table, or the end of one."""
    table = entry.path if entry.kind == "table" else None
    is_file = entry.id == entry.path and table is None  # then a dot starts its suffix
    return any(_ends_with(long, name, "/" if is_file else "/.:") for long in (entry.id, table) if long)


def writers_at(location: str, catalog: Catalog) -> Iterator[tuple[Manifest, Entry]]:
    """Yield the runs that wrote a path or URL, as an output or into one, newest first."""
    for root, path in _places(location, catalog):
        for place in (path, *ancestors(path)):
            attempts = catalog.attempts_on(Entry(root=root, path=place), catalog.scope, located=True)
            for attempt in islice(attempts, MOST_SEARCHED):
                manifest = attempt.node.manifest if attempt.node else None
                if manifest is not None and catalog.store.may_be_producer(manifest):
                    written = (output for output in manifest.run.written if output.root == root)
                    yield from ((manifest, output) for output in written if _holds(output, path, catalog))


def near_matches(name: str, catalog: Catalog) -> list[str]:
    """Return the datasets and steps that a mistyped name is most like."""
    from difflib import get_close_matches

    known = {*catalog.datasets(), *catalog.steps()}
    spellings: dict[str, str] = {}
    for text in sorted(known, key=len):
        for spelling in (text, *re.split("[/.:]", text)):
            spellings.setdefault(spelling.lower(), text)
    close = get_close_matches(name.lower(), spellings, 5, 0.7)
    return list(dict.fromkeys(spellings[spelling] for spelling in close))[:3]


def _recent(word: str, catalog: Catalog) -> Iterator[Node]:
    return filter(None, islice(catalog.mentioning([word]), MOST_SEARCHED))


def _ends_with(long: str, short: str, separators: str = "/.:") -> bool:
    return long == short or any(long.endswith(separator + short) for separator in separators)


def _places(location: str, catalog: Catalog) -> Iterator[tuple[str | None, str]]:
    """Yield each root and path under which a recorder may have known a location."""
    settings = catalog.settings
    bases = [(None, settings.root or os.getcwd()), *settings.roots.items(), ("fs", "/")]
    spell = (str,) if is_url(location) else (os.path.abspath, os.path.realpath)
    found = {
        (root, normal(spelled(location).removeprefix(prefix))): None
        for root, base in bases
        for spelled in spell
        if is_url(base) == is_url(location)
        and spelled(location).startswith(prefix := spelled(base).rstrip("/") + "/")
    }
    yield from found


def _holds(output: Entry, path: str, catalog: Catalog) -> bool:
    if output.path == path or not output.is_tree:
        return output.path == path
    listing = catalog.listing(output.own or next(iter(output.digests.values()), ""))
    name = below(tree_folder(output.path or "", output.kind), path)
    return any(row[0] == name for row in listing or ())
