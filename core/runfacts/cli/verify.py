"""`runfacts verify`"""

import argparse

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


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("refs", nargs="*", metavar="REF", help=REF_HELP)
    parser.add_argument("--manifest", action=Once, metavar="REF", help="the REF, as a flag")
    add_settings_flags(parser, roots=True)
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    [ref] = take_refs(arguments, "manifest")
    settings = settings_of(arguments)
    with hashing_budget(quiet=arguments.quiet) as budget:
        report = verify_ref(ref, settings, budget=budget)
    return print_report(report, arguments)
