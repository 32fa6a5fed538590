"""`runfacts verify`"""

import argparse
import sys

from runfacts.audit.api import verify_ref
from runfacts.cli.arguments import (
    REF_HELP,
    Once,
    add_report_flags,
    add_settings_flags,
    settings_of,
    take_refs,
)
from runfacts.cli.output import hashing_budget, print_report
from runfacts.model.text import without_credentials
from runfacts.render.terminal import write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "refs", nargs="*", metavar="REF", help=f"{REF_HELP}; DATASET@* for each partition; or run:[JOB/]ID"
    )
    parser.add_argument("--manifest", action=Once, metavar="REF", help="the REF, as a flag")
    parser.add_argument("--chain", action="store_true", help="check all that it came from, too")
    parser.add_argument("--outputs", action="store_true", help="check only outputs, not inputs or code")
    parser.add_argument("--records-only", action="store_true", help="check the records, and read no data")
    parser.add_argument(
        "--trust", action="append", metavar="KEY.pub", help="require a signature by this key; repeatable"
    )
    parser.add_argument("--plan", action=Once, metavar="FILE", help="require that the run followed this plan")
    add_settings_flags(parser, roots=True)
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    [ref] = take_refs(arguments, "manifest")
    settings = settings_of(arguments)
    with hashing_budget(quiet=arguments.quiet) as budget:
        report = verify_ref(
            ref,
            settings,
            chain=arguments.chain,
            outputs=arguments.outputs,
            records_only=arguments.records_only,
            trust=arguments.trust or (),
            plan=arguments.plan,
            budget=budget,
        )
    code = print_report(report, arguments)
    if settings.remembered and not arguments.quiet:
        roots = ", ".join(
            f"{name}={without_credentials(settings.roots[name])}" for name in settings.remembered
        )
        write_lines(sys.stderr, [[(f"Roots, from earlier runs on this machine: {roots}", "dim")]])
    return code
