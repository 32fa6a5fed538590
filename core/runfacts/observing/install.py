"""The list of watchers. They are installed when a process begins its first step, never before."""

from functools import cache

from runfacts.observing import audit, engines, lakes, objects, probes, sql, threads
from runfacts.observing.children import subprocesses
from runfacts.observing.dbt import launchers


@cache
def install() -> None:
    """Install every watcher, once in a process."""
    audit.install()
    probes.install()
    threads.install()
    engines.install()
    lakes.install()
    objects.install()
    subprocesses.install()
    sql.install()
    launchers.install()
