"""`runfacts trace`"""

import argparse

from runfacts.cli.arguments import REF_HELP, settings_of
from runfacts.cli.output import add_depth_flag, add_question_flags, print_answer
from runfacts.history.graph import trace
from runfacts.render.graph import graph_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=REF_HELP)
    add_depth_flag(parser)
    add_question_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    graph = trace(arguments.ref, Catalog(Store(settings_of(arguments))), arguments.depth)
    print_answer(arguments, graph, graph_lines(graph))
    return graph.exit_code
