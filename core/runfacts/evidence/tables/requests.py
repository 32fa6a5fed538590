"""Works out from an entry's `table` and the setting `tables` whether a table digest is asked for, and how."""

from typing import Any

import msgspec

from runfacts.errors import SettingsError
from runfacts.evidence.budget import UnresolvedError
from runfacts.model.table import TableOptions

# An entry's own `table`: None leaves it to the setting `tables`.
TableRequest = bool | dict[str, Any] | None


def options_for(request: TableRequest, setting: bool | dict[str, Any]) -> TableOptions | None:
    """Return the setting's options, overridden by the entry's, or None if neither asks for a digest."""
    if request is False or (request is None and setting is False):
        return None
    given = {key: value for one in (setting, request) if isinstance(one, dict) for key, value in one.items()}
    try:
        options = msgspec.convert(given, TableOptions)
    except msgspec.ValidationError:
        raise UnresolvedError("bad-table-options") from None
    return msgspec.structs.replace(options, ignore_columns=tuple(sorted(set(options.ignore_columns))))


def check_setting(setting: bool | dict[str, Any]) -> None:
    try:
        options_for(None, setting)
    except UnresolvedError:
        raise SettingsError(
            "tables: give true, false, or any of format, delimiter and encoding (strings), "
            "columnHints (true or false) and ignoreColumns (a list of names)"
        ) from None
