"""Printing what a command found."""

import argparse
import json
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

import msgspec

from runfacts.cli.arguments import add_settings_flags, whole_number
from runfacts.evidence.budget import Budget, Progress
from runfacts.model.report import Report
from runfacts.render.summary import summary_lines
from runfacts.render.terminal import Line, write_lines


def print_json(document: object) -> None:
    """Print ASCII only, so that the locale changes nothing and no control character gets out raw."""
    sys.stdout.write(json.dumps(msgspec.to_builtins(document), indent=2) + "\n")


def print_report(report: Report, arguments: argparse.Namespace) -> int:
    """Print JSON for programs and a summary for people, and return the exit code."""
    if arguments.json or not sys.stdout.isatty():
        print_json(report)
        sys.stdout.flush()
    if not arguments.quiet:
        write_lines(sys.stderr, summary_lines(report))
    return report.exit_code


@contextmanager
def shown_progress(*, quiet: bool = False) -> Iterator[Progress]:
    """Yield what to tell of long work, which a terminal shows as a bar."""
    if quiet or not sys.stderr.isatty():
        yield Progress()
        return
    from runfacts.render.progress import progress_bar

    with progress_bar(sys.stderr) as bar:
        yield bar


@contextmanager
def hashing_budget(*, quiet: bool = False) -> Iterator[Budget]:
    """Yield a budget with no time limit, which shows its progress on a terminal."""
    with shown_progress(quiet=quiet) as progress:
        yield Budget(progress=progress.advance, may_fork=True)


def add_question_flags(parser: argparse.ArgumentParser, *, roots: bool = False) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser, roots=roots)


def add_limit_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "-n", "--limit", type=whole_number, default=20, metavar="N", help="show the newest N (default: 20)"
    )


def add_depth_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--depth", type=whole_number, metavar="N", help="follow at most N links in a row")


def add_search_flag(parser: argparse.ArgumentParser, seconds: int) -> None:
    text = f"stop searching the store after N seconds (default: {seconds})"
    parser.add_argument("--search-seconds", type=whole_number, default=seconds, metavar="N", help=text)


def print_answer(arguments: argparse.Namespace, document: object, lines: Iterable[Line]) -> None:
    if arguments.json:
        print_json(document)
    else:
        write_lines(sys.stdout, lines)
