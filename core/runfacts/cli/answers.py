"""What the commands that question a store share: their flags, and text or JSON on stdout."""

import argparse
import sys
from collections.abc import Iterable

from runfacts.cli.arguments import add_settings_flags, whole_number
from runfacts.cli.output import print_json
from runfacts.render.terminal import Line, write_lines


def add_question_flags(parser: argparse.ArgumentParser, *, roots: bool = False) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser, roots=roots)


def add_limit_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--limit", type=whole_number, default=20, metavar="N", help="show the newest N (default: 20)"
    )


def add_depth_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--depth", type=whole_number, metavar="N", help="follow at most N links in a row")


def print_answer(arguments: argparse.Namespace, document: object, lines: Iterable[Line]) -> None:
    if arguments.json:
        print_json(document)
    else:
        write_lines(sys.stdout, lines)
