"""`runfacts record`"""

import argparse

from runfacts.cli.arguments import Once, add_report_flags, add_settings_flags, overrides_of
from runfacts.cli.output import hashing_budget, print_report
from runfacts.recording.from_description import record_description
from runfacts.settings import load_settings, with_default_root
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--run", action=Once, required=True, metavar="FILE", help="the run description")
    parser.add_argument(
        "--out", action=Once, metavar="FILE", help="write the manifest here; alone, to no store"
    )
    parser.add_argument(
        "--algorithm", action="append", choices=("blake3", "sha256"), help="default: blake3; repeatable"
    )
    parser.add_argument(
        "--tables", action="store_true", default=None, help="digest the rows of tabular data too"
    )
    add_settings_flags(parser, roots=True)
    add_report_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    settings = with_default_root(load_settings(overrides_of(arguments)))
    store = Store(settings) if arguments.store or not arguments.out else None
    with hashing_budget(quiet=arguments.quiet) as budget:
        report = record_description(arguments.run, settings, out=arguments.out, store=store, budget=budget)
    return print_report(report, arguments)
