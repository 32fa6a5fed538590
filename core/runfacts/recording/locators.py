"""The setting `locators`: for a class of IO manager or operator, a function that says where its data lies."""

import pkgutil
from collections.abc import Callable
from typing import Any

from runfacts.errors import SettingsError
from runfacts.settings import Settings


def find_locator(kind: type, settings: Settings) -> Callable[..., Any] | None:
    """Return the locator of a class or of its nearest base.

    A key is a class, its dotted path or its bare name. A value is a function, or "module:function".
    """
    for base in kind.__mro__:
        for key in (
            base,
            f"{base.__module__}.{base.__qualname__}",
            f"{base.__module__}:{base.__qualname__}",
            base.__name__,
        ):
            if key in settings.locators:
                return _function(settings.locators[key], base.__name__)
    return None


def _function(locator: object, owner: str) -> Callable[..., Any]:
    try:
        function: object = pkgutil.resolve_name(locator) if isinstance(locator, str) else locator
    except (ImportError, AttributeError, ValueError):
        raise SettingsError(f"the locator of {owner}, {locator}, cannot be imported") from None
    if not callable(function):
        raise SettingsError(f"the locator of {owner} is not a function")
    return function
