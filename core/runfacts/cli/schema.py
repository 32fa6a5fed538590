"""`runfacts schema`"""

import argparse

from runfacts.cli.arguments import add_settings_flags
from runfacts.cli.output import print_json
from runfacts.model.schemas import MODELS, json_schema


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("name", choices=list(MODELS), help="the document")
    parser.add_argument("--json", action="store_true", help="the output is JSON in any case")
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    print_json(json_schema(arguments.name))
    return 0
