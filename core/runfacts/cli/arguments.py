"""The flags that commands share, and how they become settings."""

import argparse
import os
import re
from collections.abc import Sequence
from typing import Any, NoReturn

from runfacts.errors import SettingsError
from runfacts.model.text import without_credentials
from runfacts.settings import (
    LARGEST_LIMIT,
    NAMES,
    ROOT_NAME,
    Limits,
    Settings,
    flag_of,
)
from runfacts.store.whereabouts import reader_settings
from runfacts.urls import is_url

REF_HELP = "a dataset, step or path (NAME[@PARTITION][~N]), a manifest's file, or 8 or more digits of an id"


class Parser(argparse.ArgumentParser):
    """Refuses shortened flags, and reports a usage error in one line."""

    def __init__(self, prog: str, description: str) -> None:
        super().__init__(prog=prog, description=description, allow_abbrev=False, formatter_class=_Formatter)

    def error(self, message: str) -> NoReturn:
        words = map(without_credentials, message.split(" "))
        raise SettingsError(f"{' '.join(words)}; see {self.prog} --help")


class _Formatter(argparse.HelpFormatter):
    def __init__(self, prog: str) -> None:
        # With no width, argparse imports shutil to ask the terminal, which slows every start.
        super().__init__(prog, max_help_position=30, width=100)


class Once(argparse.Action):
    """A flag that may not be repeated, since dropping either value would be a guess."""

    def __call__(
        self,
        parser: argparse.ArgumentParser,
        namespace: argparse.Namespace,
        values: str | Sequence[Any] | None,
        option_string: str | None = None,
    ) -> None:
        if getattr(namespace, self.dest) is not None:
            parser.error(f"{option_string} is given twice")
        if not values:
            parser.error(f"{option_string} is empty")
        setattr(namespace, self.dest, values)


def whole_number(text: str) -> int:
    if not re.fullmatch("[0-9]{1,16}", text) or not 1 <= int(text) <= LARGEST_LIMIT:
        raise argparse.ArgumentTypeError("must be a whole number from 1 to 2^53-1, in plain digits")
    return int(text)


def add_settings_flags(parser: argparse.ArgumentParser, *, roots: bool = False) -> None:
    """Add --store, --environment and the limits; with `roots`, --root too."""
    parser.add_argument("--store", action=Once, metavar="DIR_OR_URL", help="the store (default: .runfacts)")
    parser.add_argument("--environment", action=Once, metavar="NAME", help="an environment of runfacts.toml")
    if roots:
        parser.add_argument(
            "--root",
            action="append",
            dest="root_flags",
            metavar="[NAME=]DIR",
            help="the default root, or a named one (a directory or URL); repeatable",
        )
    limits, defaults = parser.add_argument_group("limits"), Limits()
    for name in Limits.__struct_fields__:
        default = getattr(defaults, name)
        shown = "none" if default == LARGEST_LIMIT else default
        limits.add_argument(flag_of(name), type=whole_number, metavar="N", help=f"default: {shown}")


def add_report_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--quiet", action="store_true", help="print no summary on stderr")
    parser.add_argument("--json", action="store_true", help="print the JSON report on a terminal too")


def overrides_of(arguments: argparse.Namespace) -> dict[str, object]:
    """Return the settings that flags give."""
    given: dict[str, object] = {name: value for name, value in vars(arguments).items() if name in NAMES}
    bases: dict[str | None, str] = {}
    for flag in getattr(arguments, "root_flags", None) or ():
        prefix, separator, rest = flag.partition("=")
        named = separator and ROOT_NAME.fullmatch(prefix) and not os.path.isdir(flag)
        name, base = (prefix, rest) if named else (None, flag)
        if name in bases:
            raise SettingsError(f"--root {name} is given twice" if name else "--root is given twice")
        if not is_url(base) and not os.path.isdir(os.path.expanduser(base)):
            raise SettingsError(f"--root {without_credentials(base)} is not a directory")
        bases[name] = base
    return {**given, "root": bases.pop(None, None), "roots": bases}


def settings_of(arguments: argparse.Namespace) -> Settings:
    return reader_settings(overrides_of(arguments))


def take_refs(arguments: argparse.Namespace, *flags: str) -> list[str]:
    """Return one REF for each flag. Positional REFs stand for the flags that were not given, in order."""
    positional = list(arguments.refs)
    refs = [getattr(arguments, flag) or (positional.pop(0) if positional else None) for flag in flags]
    if positional:
        raise SettingsError(f"too many REFs: this command takes {len(flags)}")
    if None in refs:
        raise SettingsError(f"--{flags[refs.index(None)]} REF is missing")
    return [str(ref) for ref in refs]
