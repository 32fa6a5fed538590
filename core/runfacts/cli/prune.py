"""`runfacts prune`"""

import argparse
import re
import sys

from runfacts.cli.arguments import Once, add_settings_flags, settings_of, whole_number
from runfacts.cli.output import print_json
from runfacts.errors import SettingsError
from runfacts.render.copying import pruned_lines
from runfacts.render.terminal import write_lines
from runfacts.store.prune import prune
from runfacts.store.records import exit_code
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--keep-days", action=Once, required=True, metavar="N", help="keep all that is younger"
    )
    parser.add_argument(
        "--keep-runs",
        action=Once,
        type=whole_number,
        metavar="N",
        help="also keep the last N runs of each dataset, partition and environment (default: 1)",
    )
    parser.add_argument("--signed", action="store_true", help="remove signed manifests too")
    parser.add_argument("--yes", action="store_true", help="remove; without it, only say what would go")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    if not re.fullmatch("[0-9]{1,9}", arguments.keep_days):
        raise SettingsError("--keep-days must be a whole number of days, 0 or more")
    store = Store(settings_of(arguments))
    done = prune(
        store,
        days=int(arguments.keep_days),
        runs=arguments.keep_runs or 1,
        signed=arguments.signed,
        remove=arguments.yes,
    )
    if arguments.json:
        print_json(done)
    else:
        write_lines(sys.stdout, pruned_lines(done, store.name))
    return exit_code(done.damaged)
