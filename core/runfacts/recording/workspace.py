"""What the manifests of one running step share."""

from typing import TYPE_CHECKING

from runfacts.errors import StoreError
from runfacts.evidence.budget import Budget
from runfacts.evidence.observe import Observer
from runfacts.evidence.table_cache import TableCache
from runfacts.recording.activity import Activity
from runfacts.recording.guard import Warn
from runfacts.recording.ledger import InputCache
from runfacts.settings import Settings
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store

if TYPE_CHECKING:
    from runfacts.recording.attempt import Recording


class Workspace:
    """One step's store, time limit, hashes and listener."""

    def __init__(self, settings: Settings, warn: Warn, began_ns: int) -> None:
        self.settings = settings
        self.warn = warn
        self.began_ns = began_ns
        self.observer = Observer(settings, Budget(settings.max_hash_seconds), began_ns=began_ns)
        self.observer.table_cache = TableCache()
        self.observer.roots.for_step(None)
        self.inputs: InputCache = {}
        self.attempt_ids: set[str] = set()
        self.recordings: list[Recording] = []
        self.finished: list[Recording] = []
        self.activity: Activity | None = None
        self._catalog: Catalog | None = None

    @property
    def catalog(self) -> Catalog:
        if self.settings.store_problem is not None:
            raise StoreError(self.settings.store_problem)
        if self._catalog is None:
            self._catalog = Catalog(Store(self.settings, recording=True, warn=self.warn), recording=True)
        return self._catalog

    @property
    def store(self) -> Store:
        return self.catalog.store
