"""`runfacts run`"""

import argparse
import sys

from runfacts.cli.arguments import Once, add_settings_flags, overrides_of
from runfacts.errors import SettingsError
from runfacts.recording.command_step import record_command


def configure(parser: argparse.ArgumentParser) -> None:
    parser.usage = "runfacts run [options] -- COMMAND..."
    parser.add_argument("stray", nargs="*", help=argparse.SUPPRESS)
    parser.add_argument(
        "--name", action=Once, metavar="STEP", help="default: the name of the script or program"
    )
    for flag, role in (("--in", "input"), ("--out", "output")):
        parser.add_argument(
            flag,
            action="append",
            dest=f"{role}s",
            default=[],
            metavar="ID=PATH",
            help=f"declare an {role}; repeatable",
        )
    parser.add_argument(
        "--no-follow", action="store_true", help="look only at the files that the command names"
    )
    add_settings_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    if arguments.stray or not arguments.command:
        raise SettingsError("put the command after --, as in: runfacts run -- sh job.sh")
    ended = record_command(
        arguments.command,
        overrides_of(arguments),
        name=arguments.name,
        inputs=_paths_by_id("--in", arguments.inputs),
        outputs=_paths_by_id("--out", arguments.outputs),
        follow=not arguments.no_follow,
    )
    if ended.problem is not None:
        print(f"runfacts: {ended.problem}", file=sys.stderr)
    ended.repeat_signal()
    return ended.code


def _paths_by_id(flag: str, values: list[str]) -> dict[str, str]:
    paths = {name: path for name, _, path in (value.partition("=") for value in values)}
    if not all((*paths, *paths.values())):
        raise SettingsError(f"{flag} takes ID=PATH, as in {flag} orders=data/orders.csv")
    if len(paths) < len(values):
        raise SettingsError(f"{flag} gives one ID twice")
    return paths
