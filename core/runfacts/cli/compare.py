"""`runfacts compare`"""

import argparse
import sys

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
from runfacts.render.terminal import write_lines
from runfacts.store.refs import is_run_ref


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "refs",
        nargs="*",
        metavar="REF",
        help=f"the baseline, then the candidate: {REF_HELP}; or run:[JOB/]ID, or a plan",
    )
    parser.add_argument("--baseline", action=Once, metavar="REF", help="the earlier run, as a flag")
    parser.add_argument("--candidate", action=Once, metavar="REF", help="the rerun, as a flag")
    parser.add_argument("--exact", action="store_true", help="accept only the same bytes, not the same rows")
    add_settings_flags(parser)
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    baseline, candidate = take_refs(arguments, "baseline", "candidate")
    report = compare_refs(baseline, candidate, settings_of(arguments), exact=arguments.exact)
    if not (is_run_ref(baseline) and report.summary["checked"]):
        return print_report(report, arguments)
    from runfacts.render.runs import run_comparison_lines

    print_report(report, argparse.Namespace(json=arguments.json, quiet=True))
    if not arguments.quiet:
        write_lines(sys.stderr, run_comparison_lines(report))
    return report.exit_code
