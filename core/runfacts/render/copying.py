"""What `sync`, `bundle`, `reindex` and `prune` print for people."""

from collections.abc import Iterator

from runfacts.model.text import counted
from runfacts.render.summary import MOST_SHOWN
from runfacts.render.terminal import Line
from runfacts.store.copy import Copied
from runfacts.store.prune import Pruned
from runfacts.store.records import Damage
from runfacts.store.reindex import Reindexed


def copied_lines(copied: Copied, destination: str) -> Iterator[Line]:
    yield [f"Copied {_records(copied)} to ", (destination, "bold"), "."]
    if copied.present:
        yield [(f"  {copied.present:,} already there.", "dim")]
    if copied.pruned:
        yield [(f"  {counted(copied.pruned, 'manifest')} left out, since prune removed them there.", "dim")]
    if copied.mended:
        yield [(f"  {counted(copied.mended, 'damaged file')} there replaced from the source.", "yellow")]
    yield from _damage_lines(copied.damaged)


def reindexed_lines(done: Reindexed, store: str) -> Iterator[Line]:
    yield [f"Read {_records(done)} in ", (store, "bold"), "."]
    changes = f"{counted(done.added, 'index entry', 'index entries')} added, {done.removed:,} removed."
    yield ["  ", changes if done.added or done.removed else "The index was complete."]
    yield from _damage_lines(done.damaged)


def pruned_lines(done: Pruned, store: str) -> Iterator[Line]:
    found = _records(done, "nothing")
    yield [f"{'Removed' if done.removed else 'Would remove'} {found} from ", (store, "bold"), "."]
    yield [f"  {'Kept' if done.removed else 'Would keep'} {counted(done.kept, 'manifest')}."]
    if done.kept_signed:
        yield [(f"  {done.kept_signed:,} of them only for a signature; --signed removes those too.", "dim")]
    if done.running_since:
        steps = counted(done.running, "step has", "steps have")
        yield [
            (f"  {steps} not ended, so all that was written since {done.running_since[:19]}Z stays.", "dim")
        ]
    yield from _damage_lines(done.damaged)
    if not done.removed and found != "nothing":
        yield ["  ", ("Next: ", "bold"), "run it again with --yes to remove them."]


def _records(done: Copied | Reindexed | Pruned, none: str = "nothing new") -> str:
    kinds = ("manifest", "attempt", "listing", "signature")
    counts = [counted(count, kind) for kind in kinds if (count := getattr(done, f"{kind}s"))]
    return ", ".join(counts) or none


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
