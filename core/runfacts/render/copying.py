"""What `sync`, `bundle` and `reindex` print for people."""

from collections.abc import Iterator

from runfacts.model.text import counted
from runfacts.render.summary import MOST_SHOWN
from runfacts.render.terminal import Line
from runfacts.store.copy import Copied
from runfacts.store.records import Damage
from runfacts.store.reindex import Reindexed


def copied_lines(copied: Copied, destination: str) -> Iterator[Line]:
    yield [f"Copied {_records(copied)} to ", (destination, "bold"), "."]
    if copied.present:
        yield [(f"  {copied.present:,} already there.", "dim")]
    if copied.mended:
        yield [(f"  {counted(copied.mended, 'damaged file')} there replaced from the source.", "yellow")]
    yield from _damage_lines(copied.damaged)


def reindexed_lines(done: Reindexed, store: str) -> Iterator[Line]:
    yield [f"Read {_records(done)} in ", (store, "bold"), "."]
    changes = f"{counted(done.added, 'index entry', 'index entries')} added, {done.removed:,} removed."
    yield ["  ", changes if done.added or done.removed else "The index was complete."]
    yield from _damage_lines(done.damaged)


def _records(done: Copied | Reindexed) -> str:
    kinds = ("manifest", "attempt", "listing", "signature")
    counts = [counted(count, kind) for kind in kinds if (count := getattr(done, f"{kind}s"))]
    return ", ".join(counts) or "nothing new"


def _damage_lines(damaged: list[Damage]) -> Iterator[Line]:
    for damage in damaged[:MOST_SHOWN]:
        yield [
            "  ",
            ("unusable", "yellow") if damage.unknown else ("damaged", "red"),
            f" {damage.key}: {damage.problem}",
        ]
    if len(damaged) > MOST_SHOWN:
        yield [(f"  ... and {len(damaged) - MOST_SHOWN:,} more, which --json lists.", "dim")]
    if damaged:
        yield ["  ", ("Next: ", "bold"), "runfacts sync from a store with intact copies restores them."]
