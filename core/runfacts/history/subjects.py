"""Naming a manifest, for the commands that answer with an error where verify answers with a finding."""

import os

from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Manifest, Record
from runfacts.model.text import without_credentials
from runfacts.store.catalog import Catalog
from runfacts.store.refs import Resolved, resolve
from runfacts.store.store import Store


class Brief(Record, frozen=True, kw_only=True):
    """Enough of a manifest to recognise it."""

    id: str
    step: str
    run_id: str
    recorded_at: str | None = None
    orchestrator: str | None = None
    job: str | None = None
    partition: str | None = None


def brief(manifest: Manifest) -> Brief:
    run, context = manifest.run, manifest.run.context
    return Brief(
        id=manifest.id,
        step=run.transformation.id,
        run_id=run.run_id,
        recorded_at=run.recorded_at,
        orchestrator=context.orchestrator if context else None,
        job=context.job if context else None,
        partition=run.partition,
    )


def state_of(manifest: Manifest, store: Store) -> str:
    """Say how a manifest's attempt ended. Only a running step can fail after its manifest."""
    return (store.outcome(manifest) or "unconfirmed") if manifest.run.context else "succeeded"


def find(ref: str, catalog: Catalog) -> Resolved:
    """Resolve a REF, or raise a DocumentError that is a whole sentence."""
    try:
        return resolve(ref, catalog)
    except DocumentError as error:
        name = without_credentials(ref)
        message = f"{name} {str(error).removeprefix(name + ' ')}"
        if os.path.exists(ref) and not ref.endswith(".json"):
            message = f"{name} is no manifest, and no step wrote there; runfacts which looks for its bytes"
        raise DocumentError(error.fault, message) from None


def find_intact(ref: str, catalog: Catalog) -> Resolved:
    subject = find(ref, catalog)
    if subject.loaded.damage is not None:
        message = f"{without_credentials(ref)} was changed after it was written: {subject.loaded.damage}"
        raise DocumentError("invalid", message)
    return subject
