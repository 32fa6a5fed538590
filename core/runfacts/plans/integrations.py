"""The table of orchestrators. `compile` and `doctor` know them only through it."""

import pkgutil
from collections.abc import Callable, Collection
from typing import Protocol

from msgspec import Struct

from runfacts.plans.compiled import Compiled
from runfacts.plans.sources import SourceLog
from runfacts.plans.target import Target
from runfacts.settings import Settings

INTEGRATIONS = {
    "dagster": "runfacts_dagster.integration:DAGSTER",
    "airflow": "runfacts_airflow.integration:AIRFLOW",
    "meltano": "runfacts_meltano.integration:MELTANO",
}


class FileCompiler(Protocol):
    """Compiles a project from its files, running none of its code."""

    @property
    def environments(self) -> Collection[str]: ...

    def compile(self, environment: str | None, settings: Settings) -> Compiled: ...


class Integration(Struct, frozen=True, kw_only=True):
    """What the core knows of an orchestrator. Loading this must not import the orchestrator."""

    find_target: Callable[[str], Target]
    # Either "module:function", which is called with a `Load` in an isolated process, or a reader of files.
    compiler: str | Callable[[SourceLog], FileCompiler]
    distribution: str | None = None  # whose version a plan records
    examine: str | None = None  # "module:function", from a target and settings to a `Checkup`


def integration(name: str) -> Integration:
    found: Integration = pkgutil.resolve_name(INTEGRATIONS[name])
    return found
