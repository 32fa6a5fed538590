"""Hook lineage: the assets that Airflow's hooks and `ObjectStoragePath` say they read and wrote."""

from collections.abc import Mapping
from functools import cache, partial
from typing import Any

from runfacts.adapter.recording import Listener, before
from runfacts.adapter.settings import is_url, local_path
from runfacts_airflow import internals

# By scheme, the arguments from which a provider makes an asset's URI.
_PARTS = {"s3": ("bucket", "key"), "gs": ("bucket", "key"), "file": ("path",)}


@cache
def install() -> None:
    """Hook both collectors: without a plugin that reads lineage, Airflow uses the one that does nothing."""
    module, noun = internals.HOOK_LINEAGE
    for collector in ("HookLineageCollector", "NoOpCollector"):
        before(f"{module}:{collector}.add_input_{noun}", partial(_report, is_input=True))
        before(f"{module}:{collector}.add_output_{noun}", partial(_report, is_input=False))


def _report(listener: Listener, arguments: Mapping[str, Any], *, is_input: bool) -> None:
    if type(arguments.get("context")).__name__ == "ObjectStoragePath":
        return  # its own calls are seen, and earlier
    given = arguments.get("asset_kwargs") or arguments.get("dataset_kwargs") or {}
    scheme = arguments.get("scheme")
    uri = (
        arguments.get("uri")
        or f"{scheme}://{'/'.join(given.get(part, '') for part in _PARTS.get(scheme or '', ()))}"
    )
    location = local_path(uri)
    if location.endswith("://") or not (is_url(location) or location.startswith("/")):
        listener.misses("an asset that a hook names")
    elif not is_input:
        listener.wrote(location)
    elif not listener.has_read(location):
        listener.reads(location, late=True)
