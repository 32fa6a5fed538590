"""`runfacts log`"""

import argparse

from runfacts.cli.arguments import settings_of
from runfacts.cli.output import add_limit_flag, add_question_flags, print_answer
from runfacts.history.log import log
from runfacts.render.rows import log_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", nargs="?", metavar="DATASET", help="NAME[@PARTITION], or run:[JOB/]ID")
    add_limit_flag(parser)
    add_question_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    catalog = Catalog(Store(settings_of(arguments)))
    answer = log(catalog, arguments.dataset, arguments.limit)
    print_answer(arguments, answer, log_lines(answer, catalog.store.name))
    return 0
