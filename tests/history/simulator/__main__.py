"""`python -m tests.history.simulator COUNT [FIRST_SEED]`"""

import os
import sys
import tempfile
from collections import Counter

from tests.history.simulator import LEAST_NAMED, Score, play


def main(count, first=0):
    score = Score()
    for seed in range(first, first + count):
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["XDG_STATE_HOME"] = os.path.join(folder, ".state")
            play(seed, score)
            os.chdir("/")
    faults = Counter(name for name, _ in score.faults)
    for name, detail in score.faults[:100]:
        print(f"FAULT {name}: {detail}")
    for name, checked in score.counts.items():
        print(
            f"{name:24}{checked - faults[name]:8,} of {checked:,}"
            if name not in _TALLIES
            else f"{name:24}{checked:8,}"
        )
    print(f"{score.named:.1%} of the planted changes were named as causes, over {count:,} histories.")
    return bool(faults) or score.named < LEAST_NAMED


_TALLIES = ("named as causes", "healthy passes")

if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
