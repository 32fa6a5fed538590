"""`runfacts keygen`"""

import argparse
import os
import sys

from runfacts.cli.arguments import Once
from runfacts.cli.output import print_json
from runfacts.errors import SettingsError
from runfacts.model.text import without_credentials
from runfacts.render.terminal import write_lines


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--out", action=Once, required=True, metavar="NAME", help="write NAME.key and NAME.pub"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    parser.add_argument("--store", action=Once, help=argparse.SUPPRESS)  # every command takes it


def run(arguments: argparse.Namespace) -> int:
    from runfacts.signing.keys import generate_pair

    name = os.path.expanduser(arguments.out).removesuffix(".key").removesuffix(".pub")
    if not os.path.basename(name):
        raise SettingsError(
            f"--out {without_credentials(arguments.out)} names no file; add a name, as in keys/pipeline"
        )
    private, public = f"{name}.key", f"{name}.pub"
    key = generate_pair(private, public)
    if arguments.json:
        print_json({"keyId": key.id, "private": private, "public": public})
    else:
        lines = [
            [f"Made the Ed25519 key {key.id[:12]}."],
            ["  ", (private, "bold"), " signs. Keep it secret, and out of the repository and the store."],
            ["  ", (public, "bold"), " is for verify --trust. Give it to whoever checks."],
        ]
        write_lines(sys.stdout, lines)  # type: ignore[arg-type]
    return 0
