"""`runfacts compile`"""

import argparse
import sys
from collections.abc import Iterator
from pathlib import Path

from msgspec import UNSET

from runfacts.cli.arguments import Once, whole_number
from runfacts.model.plan import GAPS
from runfacts.model.text import counted
from runfacts.plans.compiled import DEFAULT_TIMEOUT
from runfacts.plans.compiling import CompileResult, Destination, compile_plans
from runfacts.plans.integrations import INTEGRATIONS, integration
from runfacts.plans.project import ProjectFolder
from runfacts.plans.selection import PlanFilter
from runfacts.render.terminal import Line, write_lines

_STYLES = {"written": "green", "kept": "dim", "unchanged": "dim", "removed": "yellow"}


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("kind", choices=list(INTEGRATIONS), help="the orchestrator")
    parser.add_argument(
        "target",
        metavar="TARGET",
        help="Dagster: a file or module; Airflow: the DAG folder; Meltano: the project",
    )
    for name in PlanFilter.__struct_fields__:
        parser.add_argument(
            f"--{name}", action="append", metavar="NAME", help=f"only this {name}; '' for none"
        )
    output = parser.add_mutually_exclusive_group()
    output.add_argument(
        "--output", action=Once, metavar="FILE", help="write one plan; what is not named is none"
    )
    output.add_argument("--output-dir", action=Once, metavar="DIR", help="the plans' folder (default: plans)")
    parser.add_argument("--check", action="store_true", help="write nothing; exit 1 if a plan is out of date")
    parser.add_argument("--force", action="store_true", help="compile although no source has changed")
    parser.add_argument(
        "--timeout",
        type=whole_number,
        metavar="SECONDS",
        help=f"for loading code (default: {DEFAULT_TIMEOUT:g})",
    )
    parser.add_argument("--store", help=argparse.SUPPRESS)  # every command takes it, and a plan needs none
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.set_defaults(refuse=parser.error)


def run(arguments: argparse.Namespace) -> int:
    given = {name: getattr(arguments, name) or [] for name in PlanFilter.__struct_fields__}
    for name, values in given.items():
        if len(values) > 1:
            arguments.refuse(f"--{name} is given twice")
    outcome = compile_plans(
        ProjectFolder(integration(arguments.kind).find_target(arguments.target)),
        PlanFilter(**{name: values[0] or None if values else UNSET for name, values in given.items()}),
        Destination(
            Path(arguments.output or arguments.output_dir or "plans"), is_folder=not arguments.output
        ),
        check=arguments.check,
        force=arguments.force,
        timeout=min(arguments.timeout or DEFAULT_TIMEOUT, 1e6),
    )
    warnings = (GAPS.get(gap.code, "{}").format(gap.subject) for gap in outcome.gaps)
    write_lines(sys.stderr, ([("warning: ", "yellow"), warning] for warning in warnings))
    if arguments.json:
        from runfacts.cli.output import print_json

        print_json(outcome)
    else:
        write_lines(sys.stdout, _lines(outcome))
    return 0 if outcome.is_current else 1


def _lines(outcome: CompileResult) -> Iterator[Line]:
    for file in outcome.files:
        yield [(f"{file.state:<10}", _STYLES.get(file.state, "red")), file.path]
    if not outcome.is_current:
        stale = sum(file.state != "unchanged" for file in outcome.files)
        yield [f"{counted(stale, 'plan is', 'plans are')} out of date. Compile again without --check."]
