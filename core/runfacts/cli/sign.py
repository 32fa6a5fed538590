"""`runfacts sign`"""

import argparse
import sys
from collections.abc import Iterator

from runfacts.cli.arguments import REF_HELP, Once, add_settings_flags, settings_of
from runfacts.cli.output import print_json
from runfacts.errors import SettingsError
from runfacts.render.terminal import Line, write_lines
from runfacts.store.ancestry import ancestry_of
from runfacts.store.sign import Signed, sign


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=f"{REF_HELP}; or run:[JOB/]ID")
    parser.add_argument(
        "--key", action=Once, dest="signing_key", metavar="FILE", help="default: the setting signing_key"
    )
    parser.add_argument("--chain", action="store_true", help="sign every ancestor too")
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    from runfacts.signing.keys import load_private_key

    settings = settings_of(arguments)
    if settings.signing_key is None:
        raise SettingsError("--key FILE is missing; make a key with runfacts keygen")
    key = load_private_key(settings.signing_key)
    results = sign(ancestry_of(arguments.ref, settings), key, chain=arguments.chain)
    if arguments.json:
        print_json({"keyId": key.public.id, "manifests": results})
    else:
        write_lines(sys.stdout, _lines(results, key.public.id))
    return 2 if any(signed.result == "refused" for signed in results) else 0


def _lines(results: list[Signed], key_id: str) -> Iterator[Line]:
    yield [f"With the key {key_id[:12]}:"]
    for signed in results:
        result = (f"{signed.result.replace('-', ' '):<14}", "red" if signed.reason else "green")
        yield ["  ", result, f" {signed.id[:12]}  ", ": ".join(filter(None, (signed.step, signed.reason)))]
