"""Instants, as RFC 3339 text and as microseconds since 1970."""

import re
from datetime import datetime, timedelta, timezone

_EPOCH = datetime(1970, 1, 1, tzinfo=timezone.utc)
# The years 1 to 9998 in UTC: `datetime` can print these, and there is room to stamp a later run.
_FIRST_SECOND, _LAST_SECOND = -62_135_596_800, 253_370_764_800
_RFC_3339 = r"(\d{4}-\d\d-\d\d)[Tt ](\d\d:\d\d):([0-5]\d|60)(?:\.(\d+))?(?:[Zz]|([+-]\d\d:[0-5]\d))"


def parse_time(text: str | None) -> int | None:
    """Return the instant that RFC 3339 text names, or None if it is not RFC 3339."""
    found = re.fullmatch(_RFC_3339, text or "", re.ASCII)
    if found is None:
        return None
    day, minute, second, fraction, offset = found.groups()
    try:
        start = datetime.fromisoformat(f"{day}T{minute}{offset or '+00:00'}")
    except ValueError:
        return None
    seconds = (start - _EPOCH) // timedelta(seconds=1) + int(second)
    if not _FIRST_SECOND <= seconds < _LAST_SECOND:
        return None
    return seconds * 1_000_000 + int((fraction or "")[:6].ljust(6, "0"))


def format_time(microseconds: int) -> str:
    moment = _EPOCH + timedelta(microseconds=microseconds)
    return moment.isoformat(timespec="microseconds").replace("+00:00", "Z")
