"""Telling text that people write from a random token.

Text is plain if its pieces have the form of words and small numbers, and its letters follow each other as
they do in words. The second is weighed in bits: how much likelier the letters are in a word than by chance.
"""

import re
import unicodedata
from functools import cache

MAX_LENGTH = 200

# letter_odds.txt has a character for each three of these in a row, where the space is a word's edge. Its
# distance from ZERO is the odds of the third after the other two, in half bits. bench/letters.py writes it.
LETTERS = " abcdefghijklmnopqrstuvwxyz"
ZERO = ord("a")

_SEPARATORS = r"[ \-_.,:/*+=]"
_ISO_TIME = (
    r"(?<![^\W_])\d{4}-?\d\d-?\d\dT\d\d(?::?\d\d){0,2}(?:[.,]\d{1,9})?Z?|\b\d\d:\d\d:\d\d(?:\.\d{1,9})?Z"
)
_WORD = r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+"
# A key in groups: a UUID or a card's number, whatever its characters, and an application password.
_GROUPED_NUMBER = r"(?i)[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|\d{4}(?:[ -]\d{4}){3}"
_GROUPED_LETTERS = r"[^\W_]{4}(?:[ -][^\W_]{4}){3,}|[^\W_]{5,6}(?:[ -][^\W_]{5,6}){2,}"
_FEWEST_WEIGHED = 12  # fewer letters do not tell an abbreviation from chance
_SHORTEST_TOKEN = 16
_BREAK_BITS = 3  # what it costs to start a word with no separator before it


def is_plain(text: str) -> bool:
    """Tell whether text reads as an ordinary setting, such as `eu-west-1` or `exports/2024-03-01.csv`."""
    if len(text) > MAX_LENGTH or re.search(_GROUPED_NUMBER, text):
        return False
    text = re.sub(_ISO_TIME, "0", _unaccented(text))
    pieces = re.split(_SEPARATORS, text)
    if not all(map(_has_plain_form, pieces)):
        return False
    weighed = [piece for piece in pieces if piece.isascii() and piece and not piece.isdigit()]
    if sum(map(len, weighed)) < _FEWEST_WEIGHED:
        return True
    if re.fullmatch(_GROUPED_LETTERS, text):
        return sum(map(_bits, weighed)) > 0
    # An abbreviation costs little, and a separator pays for it: a token has few of them.
    return sum(max(_bits(piece), _least_bits(piece)) + 2 for piece in weighed) > 2


def reads_as_name(cell: str) -> bool:
    """Tell whether a cell of a first row reads as a column's name: no number, date, address or token."""
    if re.search(r"@|://", cell) or re.fullmatch(rf"[\W\d]*\d[\W\d]*|{_ISO_TIME}", cell):
        return False
    return is_plain(re.sub(r"[\s()\[\]?%#/'\"<>€$£°]", " ", cell))


def looks_random(name: str) -> bool:
    """Tell whether a name reads as a token. Names get more room than values: `s3bucket (new)` is none."""
    if len(name) < _SHORTEST_TOKEN or is_plain(name):
        return False
    return any(
        len(part) >= _SHORTEST_TOKEN and sum(map(_bits, re.split(_SEPARATORS, part))) <= 0
        for part in _unaccented(name[: 8 * MAX_LENGTH]).split()
    )


def _unaccented(text: str) -> str:
    if text.isascii():
        return text
    parts = unicodedata.normalize("NFD", text)
    return unicodedata.normalize(
        "NFC", "".join(part for part in parts if unicodedata.category(part)[0] != "M")
    )


def _has_plain_form(piece: str) -> bool:
    if re.fullmatch(r"[0-9]{0,14}|[A-Za-z0-9]{1,4}|[0-9]{1,4}(?:min|sec|days|hours|[KMGT]iB)", piece):
        return True
    found = re.fullmatch(r"([^\W\d_]+)[0-9]{0,3}", piece)
    if found is None:
        return False
    letters = found[1]
    if not letters.isascii():  # the odds know only Latin letters
        return len(letters) < _SHORTEST_TOKEN and letters[1:] in (letters[1:].lower(), letters[1:].upper())
    if len(re.findall(_WORD, letters)) > max(2, len(letters) // 3):
        return False
    return len(piece) < _FEWEST_WEIGHED or _bits(piece) > (0 if len(piece) >= _SHORTEST_TOKEN else -8)


def _least_bits(piece: str) -> int:
    has_one_case = piece[1:] in (piece[1:].lower(), piece.upper()[1:])
    return min(-2, 3 - len(piece)) if has_one_case else -10


def _bits(piece: str) -> int:
    words = re.findall(_WORD, piece)
    breaks = max(len(re.findall(rf"{_WORD}|[0-9]+|.", piece)) - 1, 0)
    return sum(_word_bits(word.lower()) for word in words) - _BREAK_BITS * breaks


def _word_bits(word: str) -> int:
    places = [0, 0, *map(LETTERS.index, word), 0]
    odds, size = _odds(), len(LETTERS)
    triples = zip(places, places[1:], places[2:], strict=False)
    return sum(odds[(first * size + second) * size + third] - ZERO for first, second, third in triples) // 2


@cache
def _odds() -> bytes:
    from importlib.resources import files

    return b"".join(files("runfacts.model").joinpath("letter_odds.txt").read_bytes().split())
