"""`runfacts sync`"""

import argparse
import os
import sys

from runfacts.cli.arguments import add_settings_flags, overrides_of
from runfacts.cli.output import print_json
from runfacts.errors import SettingsError
from runfacts.render.copying import copied_lines
from runfacts.render.terminal import write_lines
from runfacts.settings import load_settings
from runfacts.store.copy import sync
from runfacts.store.records import exit_code, is_empty, is_store, require_store
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("source", metavar="FROM", help="a store or a spool: a directory or URL")
    parser.add_argument("destination", nargs="?", metavar="TO", help="default: the configured store")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if "" in (arguments.source, arguments.destination):
        raise SettingsError("FROM or TO is empty")
    if arguments.destination and arguments.store:
        raise SettingsError("give the destination as TO or as --store, not as both")
    source, destination = (
        Store(load_settings(overrides_of(arguments), {"store": location}))
        for location in (arguments.source, arguments.destination)
    )
    if os.path.realpath(source.name) == os.path.realpath(destination.name):
        raise SettingsError(f"FROM and TO are the same store, {source.name}")
    # A directory with no file in it is a spool that has nothing to deliver.
    if not (os.path.isdir(source.name) and (is_store(source) or is_empty(source))):
        require_store(source)
    copied = sync(source, destination)
    if arguments.json:
        print_json(copied)
    else:
        write_lines(sys.stdout, copied_lines(copied, destination.name))
    return exit_code(copied.damaged)
