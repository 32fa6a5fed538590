"""How often a random token passes as plain. With --write, first count the table of letters again.

The table comes from the distinct words of Python's library, pandas, Dagster and the names of time zones.
"""

import importlib.util
import math
import random
import re
import string
import sys
import sysconfig
import zoneinfo
from collections import Counter
from itertools import product
from pathlib import Path

from runfacts.model import plain
from runfacts.model.plain import LETTERS, ZERO, is_plain

TOKENS = 20_000
ALPHABETS = {
    "lowercase": string.ascii_lowercase,
    "letters": string.ascii_letters,
    "hex": "0123456789abcdef",
    "base32": string.ascii_uppercase + "234567",
    "base64url": string.ascii_letters + string.digits + "-_",
}


def words() -> set[str]:
    folders = [Path(sysconfig.get_path("stdlib"))]
    folders += (Path(importlib.util.find_spec(name).origin).parent for name in ("pandas", "dagster"))
    files: Counter[str] = Counter()
    for folder in folders:
        for file in folder.rglob("*.py"):
            if {"test", "tests", "encodings", "site-packages"}.isdisjoint(file.relative_to(folder).parts):
                found = set(re.findall(r"[A-Z]?[a-z]{2,}", file.read_text(errors="replace")))
                files.update({word.lower() for word in found})
    places = re.findall("[a-z]{2,}", " ".join(zoneinfo.available_timezones()).lower())
    return {word for word, count in files.items() if count > 1}.union(places)


def write_table() -> None:
    counts: Counter[str] = Counter()
    for padded in (f"  {word} " for word in words()):
        for end, size in product(range(3, len(padded) + 1), (1, 2, 3)):
            run = padded[end - size : end]
            counts.update([run, run[:-1] + "*"])

    def chance(run: str) -> float:
        """Of the last letter after the others, leaning on the shorter run where this one is rare."""
        return (
            (counts[run] + 10 * chance(run[1:])) / (counts[run[:-1] + "*"] + 10) if run else 1 / len(LETTERS)
        )

    def cell(run: str) -> str:
        by_luck = 1 / 8 if run[-1] == " " else 1 / 26
        return chr(ZERO + max(-20, round(2 * math.log2(chance(run) / by_luck))))

    rows = (
        " ".join("".join(cell(first + second + third) for third in LETTERS) for second in LETTERS)
        for first in LETTERS
    )
    Path(plain.__file__).with_name("letter_odds.txt").write_text("\n".join(rows) + "\n")


if __name__ == "__main__":
    if "--write" in sys.argv:
        write_table()
    generator = random.Random(1)
    for (name, alphabet), length in product(ALPHABETS.items(), (16, 24)):
        passed = sum(is_plain("".join(generator.choices(alphabet, k=length))) for _ in range(TOKENS))
        print(f"{name}, {length} characters: {passed} of {TOKENS:,} pass as plain")
