"""`which`: the runs that wrote, or used, the bytes of a file or directory, under any name."""

from itertools import islice
from typing import Literal

from runfacts.evidence.budget import Budget
from runfacts.history.subjects import Brief, brief, state_of
from runfacts.history.uses import Search, Use, hashed, require_records
from runfacts.model.manifest import Record
from runfacts.model.text import without_credentials


class Match(Record, frozen=True, kw_only=True):
    """A run, and its entry that matches."""

    manifest: Brief
    state: str
    dataset: str
    root: str | None = None
    path: str | None = None
    role: Literal["code"] | None = None


class Which(Record, frozen=True, kw_only=True):
    """The answer of `which`. Each list is newest first."""

    file: str
    digest: str
    writers: tuple[Match, ...]
    readers: tuple[Match, ...]  # only where no run wrote them
    more: bool
    last_writer: Match | None = None  # of its place, where no run wrote these bytes
    unsearched: tuple[str, ...] = ()  # possible writers that are damaged or lost, or lack a listing
    cut_short: bool = False

    @property
    def exit_code(self) -> int:
        return 0 if self.writers else 2 if self.unsearched or self.cut_short else 1


def which(file: str, search: Search, limit: int, budget: Budget | None = None) -> Which:
    """Raises DocumentError if the file cannot be hashed."""
    catalog = search.catalog
    data = hashed(file, catalog.settings, budget, quickly=True)
    digest, others = data.digests[0], list[Use]()
    writers = list(islice(search.indexed(data, "output"), limit + 1))
    if not writers:
        require_records(catalog)
        others = search.everywhere(hashed(file, catalog.settings, budget), ("output", "input", "code"))
        writers = [use for use in others if (use.role, use.match) == ("output", "content")]
    others = [] if writers else others
    readers = [use for use in others if use.match == "content"]

    def match(use: Use) -> Match:
        return Match(
            manifest=brief(use.manifest),
            state=state_of(use.manifest, catalog.store),
            dataset=use.entry.name,
            root=use.entry.root,
            path=use.path,
            role="code" if use.role == "code" else None,
        )

    return Which(
        file=without_credentials(file),
        digest=digest,
        writers=tuple(map(match, writers[:limit])),
        readers=tuple(map(match, readers[:limit])),
        more=len(writers or readers) > limit,
        last_writer=next((match(use) for use in others if use.role == "output"), None),
        unsearched=tuple(search.unsearched),
        cut_short=search.cut_short,
    )
