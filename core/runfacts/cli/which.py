"""`runfacts which`"""

import argparse

from runfacts.cli.arguments import settings_of
from runfacts.cli.output import (
    add_limit_flag,
    add_question_flags,
    add_search_flag,
    hashing_budget,
    print_answer,
)
from runfacts.history.uses import SEARCH_SECONDS, Search
from runfacts.history.which import which
from runfacts.render.rows import which_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("file", metavar="FILE", help="a file or directory, or a URL under a root")
    add_limit_flag(parser)
    add_search_flag(parser, SEARCH_SECONDS)
    add_question_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    search = Search(Catalog(Store(settings_of(arguments))), arguments.search_seconds)
    with hashing_budget() as budget:
        answer = which(arguments.file, search, arguments.limit, budget)
    print_answer(arguments, answer, which_lines(answer))
    return answer.exit_code
