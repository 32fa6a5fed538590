"""Puts a watcher around a driver's methods, so that the step cannot tell."""

import ctypes
import gc
import logging
import sys
from collections.abc import Callable
from functools import wraps
from types import FunctionType
from typing import Any, NamedTuple

from runfacts.errors import is_interrupt
from runfacts.observing.listener import Listener, current_listener, paused
from runfacts.observing.sql.session import NOT_UNDERSTOOD, Execution, Session

_log = logging.getLogger("runfacts")


class Call(NamedTuple):
    """What a call to a driver amounts to."""

    session: Session
    sql: object
    parameters: object = None
    in_transaction: Callable[[], bool] | None = None  # asks the driver, after the call


# Takes a call's arguments. None means that it runs nothing of the step's.
Describe = Callable[..., Call | None]


def put(owner: Any, name: str, value: object) -> None:
    """Set an attribute, also on a class written in C that refuses it.

    A subclass or a proxy would change the type of the step's connections, and miss those that are open.
    """
    if isinstance(value, FunctionType):  # pickle finds a function by these names
        is_class = isinstance(owner, type)
        value.__module__ = owner.__module__ if is_class else owner.__name__
        value.__qualname__ = f"{owner.__qualname__}.{name}" if is_class else name
    try:
        setattr(owner, name, value)
    except TypeError:
        gc.get_referents(owner.__dict__)[0][name] = value
        ctypes.pythonapi.PyType_Modified(ctypes.py_object(owner))


def watch_method(owner: Any, name: str, describe: Describe, invoke: Callable[..., Any] | None = None) -> None:
    """Report each call of `owner.name`, if there is one. `invoke(original, args, kwargs)` makes the call."""
    original = getattr(owner, name, None)
    if original is None:
        return

    @wraps(original)
    def watched(*args: Any, **kwargs: Any) -> Any:
        listener = current_listener()
        if listener is not None and getattr(sys._getframe().f_back, "f_code", 0) is sys._getframe().f_code:
            listener = None  # one method of the driver's calls another, and the first has reported it
        end = None if listener is None else begin(listener, lambda: describe(*args, **kwargs))
        try:
            result = invoke(original, args, kwargs) if invoke else original(*args, **kwargs)
        except BaseException:
            if end is not None:
                end(False)
            raise
        if end is not None:
            end(True)
        return result

    put(owner, name, watched)


def begin(listener: Listener, describe: Callable[[], Call | None]) -> Callable[[bool], None] | None:
    """Note a call that is about to be made. Tell the function that is returned whether it succeeded."""
    from runfacts.observing.sql.statements import statements

    try:
        with paused():
            if (call := describe()) is None:
                return None
            execution = Execution(call.session, listener, call.parameters)
            text = call.sql.decode() if isinstance(call.sql, bytes) else call.sql
            execution.begin(statements(text if isinstance(text, str) else "?", call.session.dialect))
    except Exception as error:
        _pass_over(error)
        return lambda succeeded: listener.misses(NOT_UNDERSTOOD) if succeeded else None

    def end(succeeded: bool) -> None:
        try:
            with paused():
                probe = call.in_transaction if succeeded else None
                execution.end(succeeded=succeeded, in_transaction=probe() if probe else None)
        except Exception as error:
            _pass_over(error)
            listener.misses(NOT_UNDERSTOOD)

    return end


def quietly(work: Callable[[], object]) -> None:
    """Do work of our own inside the step's call, which must not fail because of it."""
    try:
        with paused():
            work()
    except Exception as error:
        _pass_over(error)


def _pass_over(error: Exception) -> None:
    if is_interrupt(error):
        raise error
    _log.debug("runfacts could not follow a statement: %s", type(error).__name__)  # its message may quote SQL
