"""`runfacts status`"""

import argparse

from runfacts.cli.arguments import settings_of
from runfacts.cli.output import add_question_flags, print_answer, shown_progress
from runfacts.history.status import Selection, survey
from runfacts.render.status import status_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("patterns", nargs="*", metavar="PATTERN", help="only these datasets, as in 'sales/*'")
    parser.add_argument(
        "--exclude", action="append", default=[], metavar="PATTERN", help="not these datasets; repeatable"
    )
    parser.add_argument("--records-only", action="store_true", help="go by the records, and read no data")
    add_question_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    catalog, selection = (
        Catalog(Store(settings_of(arguments))),
        Selection(arguments.patterns, arguments.exclude),
    )
    with shown_progress() as progress:
        status = survey(catalog, selection, progress, records_only=arguments.records_only).status
    print_answer(arguments, status, status_lines(status, catalog.store.name, is_narrowed=any(selection)))
    return status.exit_code
