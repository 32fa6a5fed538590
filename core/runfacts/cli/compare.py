"""`runfacts compare`"""

import argparse

from runfacts.audit.api import compare_refs
from runfacts.cli.arguments import (
    REF_HELP,
    Once,
    add_report_flags,
    add_settings_flags,
    settings_of,
    take_refs,
)
from runfacts.cli.output import print_report


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "refs", nargs="*", metavar="REF", help=f"the baseline, then the candidate: {REF_HELP}"
    )
    parser.add_argument("--baseline", action=Once, metavar="REF", help="the earlier run, as a flag")
    parser.add_argument("--candidate", action=Once, metavar="REF", help="the rerun, as a flag")
    parser.add_argument("--exact", action="store_true", help="accept only the same bytes, not the same rows")
    add_settings_flags(parser)
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    baseline, candidate = take_refs(arguments, "baseline", "candidate")
    return print_report(
        compare_refs(baseline, candidate, settings_of(arguments), exact=arguments.exact), arguments
    )
