"""`runfacts why`"""

import argparse

from runfacts.cli.arguments import REF_HELP, Once, settings_of
from runfacts.cli.output import add_question_flags, print_answer
from runfacts.history.why.inquiry import explain
from runfacts.render.why import why_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=REF_HELP)
    parser.add_argument(
        "--baseline", action=Once, metavar="REF_OR_DATE", help="compare with this (default: the run before)"
    )
    add_question_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    answer = explain(arguments.ref, Catalog(Store(settings_of(arguments))), arguments.baseline)
    print_answer(arguments, answer, why_lines(answer))
    return answer.exit_code
