"""`runfacts impact`"""

import argparse

from runfacts.cli.arguments import REF_HELP, settings_of
from runfacts.cli.output import (
    add_depth_flag,
    add_question_flags,
    add_search_flag,
    hashing_budget,
    print_answer,
)
from runfacts.history.impact import impact
from runfacts.history.uses import SEARCH_SECONDS, Search
from runfacts.render.graph import graph_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=f"{REF_HELP}; or a source, a code file, or a digest")
    add_depth_flag(parser)
    add_search_flag(parser, SEARCH_SECONDS)
    add_question_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    search = Search(Catalog(Store(settings_of(arguments))), arguments.search_seconds)
    with hashing_budget() as budget:
        graph = impact(arguments.ref, search, arguments.depth, budget)
    print_answer(arguments, graph, graph_lines(graph))
    return graph.exit_code
