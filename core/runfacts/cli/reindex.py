"""`runfacts reindex`"""

import argparse
import sys

from runfacts.cli.arguments import add_settings_flags, settings_of
from runfacts.cli.output import print_json
from runfacts.render.copying import reindexed_lines
from runfacts.render.terminal import write_lines
from runfacts.store.records import exit_code
from runfacts.store.reindex import reindex
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    store = Store(settings_of(arguments))
    done = reindex(store)
    if arguments.json:
        print_json(done)
    else:
        write_lines(sys.stdout, reindexed_lines(done, store.name))
    return exit_code(done.damaged)
