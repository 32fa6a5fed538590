"""A manifest for every asset and op of a Dagster code location."""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["manifest_io_manager", "with_manifests"]

if TYPE_CHECKING:
    from runfacts_dagster.wrapping import manifest_io_manager, with_manifests
else:  # imported on use, so that `compile` can keep a plan without loading Dagster

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'runfacts_dagster' has no attribute {name!r}")
        return getattr(import_module("runfacts_dagster.wrapping"), name)
