"""What a materialization says of its manifest. Every value is one that runfacts wrote itself."""

from collections.abc import Iterator

import dagster as dg

from runfacts.adapter.recording import Receipt
from runfacts.adapter.settings import listed
from runfacts.adapter.steps import Manifest, Run, explained, new_hasher

MANIFEST_ID = "runfacts/manifest_id"
COMPLETE = "runfacts/complete"
MISSING = "runfacts/missing"
OBSERVED = "runfacts/observed"
UNSEEN = "runfacts/unseen"
DIGEST = "runfacts/digest"
PARENTS = "runfacts/parents"
VERIFY = "runfacts/verify"
PROBLEM = "runfacts/problem"

_MOST_LISTED = 20
_SPOOLED = "the store was out of reach, so the manifest waits in this worker's spool for `runfacts sync`"


def recorded(receipt: Receipt) -> dict[str, object]:
    if receipt.manifest is None or receipt.verify_command is None:
        return not_recorded(receipt.problem or "the step was not recorded")
    run, missing = receipt.manifest.run, receipt.missing
    parents = sorted({*run.parents, *(producer for entry in run.inputs for producer in entry.producers)})
    own = next((entry.identity for entry in run.outputs if entry.id == run.transformation.id), {})
    optional = {
        PROBLEM: _SPOOLED if receipt.spooled else "",
        MISSING: "\n".join(explained(missing)),
        OBSERVED: "; ".join(_observed(run)),
        UNSEEN: listed(run.runtime.unseen, _MOST_LISTED) if run.runtime else "",
        DIGEST: ", ".join(f"{algorithm}:{digest}" for algorithm, digest in own.items()),
        PARENTS: listed([parent[:12] for parent in parents], _MOST_LISTED),
    }
    return {
        MANIFEST_ID: dg.MetadataValue.text(receipt.manifest.id),
        COMPLETE: dg.MetadataValue.bool(not missing),
        **{name: dg.MetadataValue.text(text) for name, text in optional.items() if text},
        VERIFY: dg.MetadataValue.path(receipt.verify_command),  # only a path gets a copy button in the UI
    }


def _observed(run: Run) -> Iterator[str]:
    """Name the data that the step did not declare, and was seen to use."""
    for verb, entries in (("read", run.inputs), ("wrote", run.outputs)):
        if names := [entry.path or entry.name for entry in entries if entry.observed]:
            yield f"{verb} {listed(names, _MOST_LISTED)}"


def not_recorded(problem: str) -> dict[str, object]:
    return {COMPLETE: dg.MetadataValue.bool(False), PROBLEM: dg.MetadataValue.text(problem)}


def content_version(manifest: Manifest) -> dg.DataVersion | None:
    """Return a data version that changes when the outputs do. Without every digest there is none."""
    if not all(entry.identity for entry in manifest.run.outputs):
        return None
    digests = [entry.identity[min(entry.identity)] for entry in manifest.run.outputs]
    if len(set(digests)) == 1:
        return dg.DataVersion(digests[0])
    return dg.DataVersion(new_hasher("blake3", " ".join(digests).encode()).hexdigest())
