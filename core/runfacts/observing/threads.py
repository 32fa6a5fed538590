"""Handing a step's listener on to the threads that work for it."""

import functools
import threading
from collections.abc import Callable
from typing import Any

from runfacts.observing.imports import when_imported
from runfacts.observing.listener import current_listener, open_listeners, watch


def install() -> None:
    start = threading.Thread.start

    @functools.wraps(start)
    def start_for_step(thread: threading.Thread) -> None:
        if open_listeners:
            vars(thread)["runfacts_listener"] = current_listener()
        start(thread)

    threading.Thread.start = start_for_step  # type: ignore[method-assign, assignment]
    when_imported("concurrent.futures.thread", lambda module: _hook_pool(module.ThreadPoolExecutor))


def _hook_pool(kind: Any) -> None:
    """A pool's threads outlive a step and serve many, so each task carries its own listener."""
    submit = kind.submit

    @functools.wraps(submit)
    def submit_for_step(pool: object, task: Callable[..., Any], /, *given: Any, **named: Any) -> Any:
        if not open_listeners:
            return submit(pool, task, *given, **named)
        listener = current_listener()

        def watched(*given: Any, **named: Any) -> Any:
            with watch(listener):
                return task(*given, **named)

        return submit(pool, watched, *given, **named)

    kind.submit = submit_for_step
