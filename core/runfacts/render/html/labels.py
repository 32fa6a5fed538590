"""Fitting names into boxes, so that different names never get one label."""

import os
from collections import defaultdict
from collections.abc import Iterable
from unicodedata import east_asian_width

LONGEST_LABEL = 26
_LONGEST_LEAD = 8


def shorten(names: Iterable[str]) -> dict[str, str]:
    """Return a label for each name. A long one keeps both ends or, if others share those, what differs."""
    alike: dict[str, list[str]] = defaultdict(list)
    for name in dict.fromkeys(names):
        alike[_ends(name, LONGEST_LABEL)].append(name)
    labels: dict[str, str] = {}
    for label, group in alike.items():
        labels |= {group[0]: label} if len(group) == 1 else _middles(group)
    taken = defaultdict(list)
    for name, label in labels.items():
        taken[label].append(name)
    # Names that differ in several far-apart places can still collide, and are numbered.
    return {
        name: label if len(group) == 1 else f"{label} ({number})"
        for label, group in taken.items()
        for number, name in enumerate(sorted(group), 1)
    }


def _ends(name: str, length: int) -> str:
    head = length // 3
    return name if len(name) <= length else f"{name[:head]}…{name[head + 1 - length :]}"


def _middles(names: list[str]) -> dict[str, str]:
    """Keep the start, and the stretch from the word in which the names first differ."""
    shared = len(os.path.commonprefix(names))  # noqa: RUF071
    start = shared
    while shared - start < _LONGEST_LEAD and start and names[0][start - 1].isalnum():
        start -= 1
    head = names[0][: min(start, _LONGEST_LEAD)]
    lead = head + "…" * (len(head) < start)
    end = start + LONGEST_LABEL - len(lead) - 1
    return {name: lead + name[start:end] + "…" * (len(name) > end) for name in names}


def width_of(label: str) -> int:
    """Return the pixels that a label takes at most, in the widest of the usual system fonts."""
    return sum(map(_letter_width, label))


def _letter_width(letter: str) -> int:
    if letter in "MWmw@%&…" or east_asian_width(letter) in "WF":
        return 14
    if letter in "fijlrt ./-_:":
        return 6
    return 11 if letter.isupper() or not letter.isascii() else 9
