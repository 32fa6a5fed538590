"""Bytes to JSON to typed documents, with every problem named by its place and never by its value."""

import json
from collections.abc import Hashable, Iterable, Iterator
from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from runfacts.errors import RunfactsError
from runfacts.model.text import is_unicode
from runfacts.settings import Limits, flag_of

MAX_DEPTH = 64

Fault = Literal["unreadable", "invalid", "too-new"]
T = TypeVar("T")


class Problem(Struct, frozen=True):
    pointer: str
    message: str
    is_unknown: bool = False  # a key or word that a later release may have added


class DocumentError(RunfactsError):
    """A document cannot be used."""

    def __init__(self, fault: Fault, problems: str | Iterable[Problem]) -> None:
        self.fault = fault
        self.problems = [Problem("", problems)] if isinstance(problems, str) else list(problems)
        first = self.problems[0]
        super().__init__(f"{first.pointer} {first.message}".strip())


def parse_json(data: bytes) -> Any:
    """Parse strict JSON in UTF-8. Duplicate keys are refused, since two readers could disagree on them."""
    try:
        return json.loads(data.decode("utf-8-sig"), object_pairs_hook=_object, parse_constant=_constant)
    except UnicodeDecodeError as error:
        message = f"is not UTF-8 text (byte {error.start}); save it as UTF-8"
    except json.JSONDecodeError as error:
        cut_off = error.pos >= len(error.doc.rstrip()) or error.msg.startswith("Unterminated")
        cause = "it ends too early" if cut_off else error.msg.lower().removesuffix(" at")
        message = f"is not JSON: {cause} (line {error.lineno}, column {error.colno})"
    except RecursionError:
        message = f"is nested more than {MAX_DEPTH} levels deep"
    except ValueError:
        message = "holds a number with too many digits"
    raise DocumentError("unreadable", message)


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(pairs)) != len(pairs):
        key = pairs[next(repeated(key for key, _ in pairs))][0]
        raise DocumentError("unreadable", f'has the duplicate key "{key[:80]}" in one object')
    return result


def _constant(name: str) -> None:
    raise DocumentError("unreadable", f"is not JSON: {name} is not a JSON number")


def repeated(keys: Iterable[Hashable]) -> Iterator[int]:
    """Yield the index of each key that came before."""
    seen = set()
    for index, key in enumerate(keys):
        if key in seen:
            yield index
        seen.add(key)


def check_plain(value: Any, pointer: str = "", depth: int = 0) -> None:
    """Refuse JSON that has no canonical form, or is too deep to walk."""
    if depth > MAX_DEPTH:
        raise DocumentError("unreadable", f"is nested more than {MAX_DEPTH} levels deep")
    if isinstance(value, dict):
        check_plain("".join(value), pointer, depth)
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            if not (isinstance(item, str) and item.isascii()):
                check_plain(item, f"{pointer}/{key}", depth + 1)
    elif isinstance(value, str) and not is_unicode(value):
        raise DocumentError("invalid", [Problem(pointer, "holds a lone surrogate, which UTF-8 cannot carry")])
    elif isinstance(value, float) and abs(value) == float("inf"):
        raise DocumentError("invalid", [Problem(pointer, "is too large a number")])


def convert(value: Any, model: type[T]) -> T:
    """Build a typed document, or raise DocumentError with all of its problems."""
    try:
        return msgspec.convert(value, model)
    except (msgspec.ValidationError, UnicodeEncodeError):
        from runfacts.model.shapes import shape_problems

        problems = shape_problems(value, model) or [Problem("", "does not have the expected shape")]
        raise DocumentError("invalid", problems) from None


def check_list(keys: list[Hashable], pointer: str, limits: Limits, limit: str) -> Iterator[Problem]:
    """Check a list's length against the named limit, and that its keys are unique."""
    if len(keys) > (most := getattr(limits, limit)):
        yield Problem(pointer, f"has {len(keys):,} items, over the limit of {most:,} ({flag_of(limit)})")
    for index in repeated(keys):
        yield Problem(f"{pointer}/{index}", "repeats an earlier item of this list")
