"""A manifest for every asset and op of a Dagster code location."""

from runfacts_dagster.wrapping import manifest_io_manager, with_manifests

__all__ = ["manifest_io_manager", "with_manifests"]
