"""A manifest for every Airflow task.

Set `[runfacts] enabled = True` for all DAGs, or call `instrument(dag)` for one.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runfacts_airflow.hooks import post_execute, pre_execute
    from runfacts_airflow.instrumenting import instrument
    from runfacts_airflow.operators import VerifyOperator

__all__ = ["VerifyOperator", "instrument", "post_execute", "pre_execute"]

# Imported on use: Airflow loads this package's entry points while it is still importing itself.
_MODULES = {
    "VerifyOperator": "operators",
    "instrument": "instrumenting",
    "post_execute": "hooks",
    "pre_execute": "hooks",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'runfacts_airflow' has no attribute {name!r}")
        return getattr(import_module(f"runfacts_airflow.{_MODULES[name]}"), name)
