"""A REF or a whole run, with all that it descends from: what `bundle`, `sign` and `report` work on."""

from msgspec import Struct

from runfacts.errors import SettingsError
from runfacts.model.documents import DocumentError
from runfacts.settings import Settings
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Node
from runfacts.store.refs import Resolved, is_run_ref, resolve
from runfacts.store.runs import WholeRun, resolve_run
from runfacts.store.store import Store


class Ancestry(Struct, frozen=True):
    """What a REF names, and the catalog that holds its ancestors."""

    subject: Resolved | WholeRun
    catalog: Catalog
    starts: list[Node]  # the manifests that the REF itself names

    def walk(self) -> list[Node]:
        return list(self.catalog.ancestors(*self.starts))


def ancestry_of(ref: str, settings: Settings, *, may_be_empty: bool = False) -> Ancestry:
    """Raises SettingsError if the REF names no manifest that can be read."""
    catalog = Catalog(Store(settings))
    try:
        if not is_run_ref(ref):
            subject = resolve(ref, catalog)
            return Ancestry(subject, subject.catalog, [subject.node])
        run = resolve_run(ref, catalog)
    except DocumentError as error:
        raise SettingsError(f"the REF cannot be used: {error}") from None
    ids = dict.fromkeys(step.manifest_id for step in reversed(run.steps) if step.manifest_id)
    if not (ids or may_be_empty):
        raise SettingsError(f"the run {run.name} left no manifest")
    return Ancestry(run, catalog, list(map(catalog.get, ids)))
