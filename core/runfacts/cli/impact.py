"""`runfacts impact`"""

import argparse

from runfacts.cli.arguments import REF_HELP, settings_of
from runfacts.cli.output import add_depth_flag, add_question_flags, hashing_budget, print_answer
from runfacts.history.graph import impact
from runfacts.render.graph import graph_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=f"{REF_HELP}; or a data file, or its digest")
    add_depth_flag(parser)
    add_question_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    catalog = Catalog(Store(settings_of(arguments)))
    with hashing_budget() as budget:
        graph = impact(arguments.ref, catalog, arguments.depth, budget)
    print_answer(arguments, graph, graph_lines(graph))
    return graph.exit_code
