"""Making users' text safe to store and to show."""

import re
from collections.abc import Sequence

from runfacts.model.credentials import names_a_secret_value, without_known_shapes

# Control characters, line separators, direction overrides, and the stand-ins for bytes that are not UTF-8.
UNPRINTABLE = "[\x00-\x1f\x7f-\x9f\u200e\u200f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"  # slow to compile

_PAIR_NAME = r"(?:password|passwd|pwd|secret|token|api_?key|access_?key|account_?key|signature)"
_CREDENTIAL = (
    r"://[^/\s]{0,4096}@"  # userinfo
    r"|://[^/\s:\[]{0,1024}:(?!\d+(?:\s|$))[^@\n]{0,1024}@"  # with a slash or space in it
    r"|://[^\s?]{0,4096}\?"  # a query
    r"|^[\w.-]+:(?!//)[^\s@]{1,1024}@(?!sha256:)"  # user:password@host, with no scheme
    rf"|{_PAIR_NAME}(?:\s*=|[\"']\s*:)"
    r"|(?:password|passwd|authorization)\s*:|--(?:password|token)\s"  # a header, YAML or a command line
    r"|-----BEGIN [A-Z0-9 ]+-----"
)
# In Azure's URLs, what stands before the "@" is no user: it says which container.
_AZURE_CONTAINER = r"(?i:abfss?|az|wasbs?)://[a-z0-9-]{3,63}@[^@]*$"


def printable(text: str) -> str:
    """Escape whatever could move a terminal's cursor or reorder its text."""
    if text.isprintable():
        return text
    return re.sub(UNPRINTABLE, lambda found: found[0].encode("unicode_escape").decode(), text)


def is_unicode(text: str) -> bool:
    """Tell whether UTF-8 can carry this text, which it cannot if a lone surrogate is in it."""
    try:
        text.encode()
    except UnicodeEncodeError:
        return False
    return True


def holds_credential(text: str) -> bool:
    """Tell whether a string holds a known shape: a token, a URL's user or query, a `password=` pair."""
    has_mark = any(mark in text for mark in (":", "=", "--"))  # the pattern is slow to compile
    if has_mark and (re.search(_CREDENTIAL, text, re.IGNORECASE) or names_a_secret_value(text)):
        return True
    return without_known_shapes(text) != text


def without_credentials(name: str) -> str:
    """Return a name or URL with no token, userinfo, query or `password=` value, fit to be stored."""
    if not is_unicode(name):
        name = printable(name)
    scheme, separator, rest = name.partition("://")
    if separator:
        address = rest.partition("?")[0]
        is_container = "@" in address and re.match(_AZURE_CONTAINER, scheme + separator + address)
        if not is_container and re.match(r"[^/]*@|[^/:\[]*:(?!\d+(?:/[^@]*)?$)", address):
            # A password can hold any character, so the userinfo runs to the last "@".
            address = (address if "@" in address else rest).rpartition("@")[2].partition("?")[0]
        elif "://" in address:  # a chain of URLs, or a sentence with several
            address = re.sub(r"://[^/\s]*@", "://", rest).partition("?")[0]
        name = scheme + separator + address
    name = re.sub(rf"(?i)({_PAIR_NAME}\s*=)[^;&]*", r"\1", name) if "=" in name else name
    return without_known_shapes(name)


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number:,} {singular if number == 1 else plural or singular + 's'}"


def listed(names: Sequence[str], most: int = 5) -> str:
    """Join names for a sentence, naming only the first few."""
    rest = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(names[:most]) + rest
