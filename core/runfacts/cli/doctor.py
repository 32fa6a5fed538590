"""`runfacts doctor`"""

import argparse
import pkgutil
import sys
from collections.abc import Iterator
from contextlib import redirect_stdout
from importlib.util import find_spec

from runfacts.cli.arguments import add_settings_flags, overrides_of
from runfacts.cli.output import print_json
from runfacts.errors import SettingsError
from runfacts.model.reasons import explain
from runfacts.model.text import counted, listed
from runfacts.plans.doctor import Checkup
from runfacts.plans.integrations import INTEGRATIONS, integration
from runfacts.render.terminal import Line, write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    kinds = [name for name in INTEGRATIONS if integration(name).examine]
    parser.add_argument("kind", choices=kinds, help="the orchestrator")
    parser.add_argument("target", metavar="TARGET", help="Dagster: a file or module; Airflow: the DAG folder")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    if find_spec(arguments.kind) is None:
        raise SettingsError(f"{arguments.kind} is not installed here; run this in the pipeline's environment")
    with redirect_stdout(sys.stderr):  # the pipeline's code may print while it loads
        examine = pkgutil.resolve_name(integration(arguments.kind).examine or "")
        checkup: Checkup = examine(arguments.target, overrides_of(arguments))
    if arguments.json:
        print_json(checkup)
    else:
        write_lines(sys.stdout, _lines(checkup))
    return 2 if checkup.errors else 1 if checkup.advice else 0


def _lines(checkup: Checkup) -> Iterator[Line]:
    for error in checkup.errors:
        yield [("Not loaded: ", "bold red"), error]
    by_fix: dict[tuple[str, str], list[str]] = {}
    for advice in checkup.advice:
        by_fix.setdefault((advice.reason, advice.fix), []).append(f"{advice.step}: {advice.subject}")
    for (reason, fix), subjects in by_fix.items():
        yield from ([(subject, "bold")] for subject in subjects)
        yield [f"  {explain(reason)}"]
        yield ["  ", ("fix: ", "cyan"), fix]
    if checkup.blind or checkup.limits:
        yield [("What stays unseen:", "bold")]
        steps_by_name: dict[str, list[str]] = {}
        for step, names in checkup.blind.items():
            steps_by_name.setdefault(", ".join(names), []).append(step)
        yield from ([f"  In {listed(steps)}: {names}."] for names, steps in steps_by_name.items())
        yield from ([f"  {limit}"] for limit in checkup.limits)
    if checkup.steps or not checkup.errors:
        incomplete = len({advice.step for advice in checkup.advice})
        yield [f"{incomplete:,} of {counted(checkup.steps, 'step')} would be recorded incompletely."]
