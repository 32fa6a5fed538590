"""`python -m tests.history.simulator COUNT [FIRST_SEED]`"""

import logging
import os
import sys
import tempfile
from collections import Counter

from tests.history.simulator import LEAST_NAMED, Score, play


def main(count, first=0):
    logging.disable()  # steps warn of the edits that are planted
    score = Score()
    for played, seed in enumerate(range(first, first + count), 1):
        known = len(score.faults)
        with tempfile.TemporaryDirectory() as folder:
            os.chdir(folder)
            os.environ["XDG_STATE_HOME"] = os.path.join(folder, ".state")
            play(seed, score)
            os.chdir("/")
        for name, detail in score.faults[known:]:
            print(f"Not so that {name}: {detail}", flush=True)
        if played % 50 == 0 or played == count:
            print_figures(score, played)
    return bool(score.faults) or score.named < LEAST_NAMED


def print_figures(score, played):
    faults = Counter(name for name, _ in score.faults)
    print(f"After {played:,} histories:")
    for name, checked in score.checks.items():
        print(f"  {name:24}{checked - faults[name]:8,} of {checked:,}")
    for name, tally in score.tallies.items():
        print(f"  {name:24}{tally:8,}")
    print(f"  {score.named:.1%} of the planted changes were named as causes.", flush=True)


if __name__ == "__main__":
    sys.exit(main(*map(int, sys.argv[1:])))
