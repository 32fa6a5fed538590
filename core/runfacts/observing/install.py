"""The list of watchers. They are installed when a process begins its first step, never before."""

from functools import cache

from runfacts.observing import sql


@cache
def install() -> None:
    """Install every watcher, once in a process."""

    from runfacts.observing.children import subprocesses

    subprocesses.install()
    sql.install()
