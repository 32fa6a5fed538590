"""A REF or a whole run, with all that it descends from: what `bundle`, `sign` and `report` work on."""

from msgspec import Struct

from runfacts.errors import SettingsError
from runfacts.model.documents import DocumentError
from runfacts.settings import Settings
from runfacts.store.catalog import Lineage, Node
from runfacts.store.refs import Resolved, is_run_ref, resolve
from runfacts.store.runs import WholeRun, resolve_run
from runfacts.store.store import Store


class Ancestry(Struct, frozen=True):
    subject: Resolved | WholeRun
    lineage: Lineage
    starts: list[Node]  # the manifests that the REF itself names

    def walk(self) -> list[Node]:
        return list(self.lineage.walk(*self.starts))


def ancestry_of(ref: str, settings: Settings) -> Ancestry:
    """Raises SettingsError if the REF names no manifest that can be read."""
    store = Store(settings)
    try:
        if not is_run_ref(ref):
            subject = resolve(ref, store)
            lineage = Lineage(subject.store)
            return Ancestry(subject, lineage, [lineage.start(subject.loaded)])
        run = resolve_run(ref, store)
    except DocumentError as error:
        raise SettingsError(f"the REF cannot be used: {error}") from None
    lineage = Lineage(store)
    ids = dict.fromkeys(step.manifest_id for step in reversed(run.steps) if step.manifest_id)
    if not ids:
        raise SettingsError(f"the run {run.name} left no manifest")
    return Ancestry(run, lineage, list(map(lineage.node, ids)))
