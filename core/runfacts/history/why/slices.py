"""A Delta or Iceberg input that no one output is just like: it is explained slice by slice."""

from typing import TYPE_CHECKING

from runfacts.audit.pairs import Pair
from runfacts.history.why.causes import Visit
from runfacts.history.why.writers import SOURCE, Authorship, time_written
from runfacts.model.manifest import Entry, Manifest
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import Slice
from runfacts.model.text import listed
from runfacts.store.catalog import Catalog

if TYPE_CHECKING:
    from runfacts.history.why.inputs import Inputs


def is_sliced(entry: Entry) -> bool:
    snapshot = entry.snapshot
    return snapshot is not None and bool(snapshot.made_of or snapshot.changed_after or snapshot.rest)


def explain_slices(
    inputs: "Inputs", catalog: Catalog, visit: Visit, pair: Pair, before: Entry, after: Entry
) -> None:
    """Follow each slice whose writer differs, and report those that arrived, left or were edited."""
    then, now = _writers(inputs, catalog, visit.before, before), _writers(inputs, catalog, visit.after, after)
    latest = max(
        (writer for writer in then.values() if writer.kind == "run"), key=time_written, default=SOURCE
    )
    arrived, is_explained = [], False
    for where, writer in now.items():
        earlier = then.get(where) or then.get(()) or (latest if not where else None)
        if earlier is None and writer.kind == "run":
            arrived.append(writer)
        elif earlier is None or not _is_alike(earlier, writer):
            inputs.judge(visit, pair, earlier or SOURCE, writer, [], partly=False)
            is_explained = True
    left = [writer for where, writer in then.items() if where and where not in now and () not in now]
    for writers, verb in ((arrived, "has gained"), (left, "no longer has")):
        if names := sorted(writer.output.partition or "" for writer in writers if writer.output):
            message = f"{after.name} {verb} the partition{'s' if len(names) > 1 else ''} {listed(names)}."
            inputs.book.cause(visit, "partition", after.name, message, files=[after.path])
    for writer in arrived:
        inputs.follow_arrival(visit, latest, writer)
    if (before.snapshot or Snapshot()).rest != (after.snapshot or Snapshot()).rest:
        message = f"{after.name} differs in partitions that no recorded run wrote."
        inputs.book.cause(visit, "source", after.name, message, files=[after.path])
    elif not (is_explained or arrived or left):
        message = f"{after.name} differs, though each of its partitions is as a recorded run wrote it."
        inputs.book.end(visit, after.name, message, files=[after.path])


def _writers(inputs: "Inputs", catalog: Catalog, reader: Manifest, entry: Entry) -> dict[Slice, Authorship]:
    """Return who answers for each slice of an input."""
    found = inputs.writers(reader, entry)
    if not is_sliced(entry):
        whole = found.of_whole()
        return {_slice_of(whole): whole} if whole.kind != "source" else {}
    writers = list(found.runs)
    for node in map(catalog.get, entry.snapshot.changed_after if entry.snapshot else ()):
        outputs = node.manifest.run.written if node.manifest else ()
        writers += [
            Authorship("outside", node.manifest, out) for out in outputs if out.location == entry.location
        ]
    if len(writers) < len(entry.producers) or not (writers or (entry.snapshot and entry.snapshot.rest)):
        writers.append(Authorship("unknown", problem="the manifest of one of its writers is not at hand"))
    # Where a run is both, as one that wrote several slices may be, the slices that agree are known.
    return {_slice_of(writer): writer for writer in reversed(writers)}


def _slice_of(writer: Authorship) -> Slice:
    return writer.output.snapshot.where if writer.output and writer.output.snapshot else ()


def _is_alike(then: Authorship, now: Authorship) -> bool:
    both_ran = then.kind == now.kind == "run"
    return bool(both_ran and then.output and now.output and then.output.same_content(now.output))
