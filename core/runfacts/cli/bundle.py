"""`runfacts bundle`"""

import argparse
import os
import shlex
import sys

import msgspec

from runfacts.cli.arguments import REF_HELP, Once, add_settings_flags, overrides_of, settings_of
from runfacts.cli.output import print_json
from runfacts.errors import SettingsError
from runfacts.model.text import without_credentials
from runfacts.render.copying import copied_lines
from runfacts.render.terminal import write_lines
from runfacts.settings import load_settings
from runfacts.store.ancestry import ancestry_of
from runfacts.store.bundle import bundle
from runfacts.store.records import exit_code, is_empty, is_store
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=f"{REF_HELP}; or run:[JOB/]ID")
    parser.add_argument(
        "--out",
        action=Once,
        required=True,
        metavar="DIR",
        help="a new directory or URL, or a bundle to add to",
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    ancestry = ancestry_of(arguments.ref, settings_of(arguments))
    destination = Store(load_settings(overrides_of(arguments), {"store": arguments.out}))
    out = without_credentials(arguments.out)
    if os.path.realpath(destination.name) == os.path.realpath(ancestry.catalog.store.name):
        raise SettingsError(f"--out {out} is the store itself")
    if not (is_empty(destination) or is_store(destination)):
        raise SettingsError(f"--out {out} holds other files; name a new directory")
    done = bundle(ancestry, destination)
    if arguments.json:
        print_json({"ref": done.ref, **msgspec.structs.asdict(done.copied)})
    else:
        command = shlex.join(["runfacts", "verify", done.ref, "--chain", "--records-only", "--store", out])
        write_lines(sys.stdout, [*copied_lines(done.copied, out), ["  Check it with: ", (command, "bold")]])
    return exit_code(done.copied.damaged)
