"""What it costs a step to read the code that it reaches: 1,000 lines, in a process of its own."""

import statistics
import subprocess
import sys
from pathlib import Path

from harness import heading, row, scratch

FUNCTION = '''
def clean_{n}(rows, limit=LIMIT):
    """Keep the rows that count, and scale their amounts."""
    kept = []
    for row in rows:
        # A refund has no amount.
        if row["amount"] is not None and len(kept) < limit:
            kept.append({{"id": row["id"], "amount": math.floor(row["amount"] * {n})}})
    return {following}(kept)

'''
STEP = """
import ast, time
import helpers
from runfacts.pycode.project import project_listing
from runfacts.recording.reached import tracer_for

def step(rows):
    return helpers.clean_0(rows)

def timed(function):
    start = time.process_time()
    function()
    return time.process_time() - start

def trace():
    tracer = tracer_for(__file__, ".")
    tracer.add_code(step)
    assert len(tracer.reach().parts) > 100

project_listing(".")  # as loading a pipeline does
source = open(helpers.__file__, "rb").read()
print(timed(trace), timed(trace), timed(lambda: ast.parse(source)))
"""


def main() -> None:
    functions = (FUNCTION.format(n=n, following=f"clean_{n + 1}" if n < 99 else "list") for n in range(100))
    with scratch() as folder:
        Path(folder, "helpers.py").write_text("import math\nLIMIT = 100\n" + "".join(functions))
        Path(folder, "step.py").write_text(STEP)
        runs = [subprocess.check_output([sys.executable, "step.py"], cwd=folder).split() for _ in range(9)]
    first, later, parse = (1000 * statistics.median(map(float, times)) for times in zip(*runs, strict=True))
    heading("Reading the code that a step reaches")
    detail = f"{first / parse:.1f} times the {parse:.1f} ms that Python takes to parse them"
    row("1,000 lines, the first step of a process", first, " ms", detail, at_most=10)
    row("1,000 lines, a later step", later, " ms", at_most=10)


if __name__ == "__main__":
    main()
