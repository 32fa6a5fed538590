"""`runfacts report`"""

import argparse
import os
from collections.abc import Iterable

from runfacts.cli.arguments import REF_HELP, Once, add_settings_flags, settings_of
from runfacts.cli.output import hashing_budget, print_answer, shown_progress
from runfacts.errors import SettingsError
from runfacts.evidence.observe import Observation
from runfacts.evidence.roots import Roots
from runfacts.history.overview import gather_overview
from runfacts.history.page import gather_page
from runfacts.model.manifest import Entry
from runfacts.model.text import counted
from runfacts.recording.destination import check_destination, write_destination
from runfacts.render.html.report import render_report
from runfacts.render.html.store import render_store
from runfacts.render.status import summary_of
from runfacts.render.summary import STATUS_STYLES
from runfacts.render.terminal import Line
from runfacts.settings import Settings
from runfacts.store.ancestry import ancestry_of
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "ref", nargs="?", metavar="REF", help=f"{REF_HELP}; or run:[JOB/]ID; default: the whole store"
    )
    parser.add_argument("--out", action=Once, required=True, metavar="FILE", help="the page to write")
    parser.add_argument("--baseline", action=Once, metavar="REF", help="default: the previous run")
    parser.add_argument("--records-only", action="store_true", help="check the records, and read no data")
    parser.add_argument(
        "--trust", action="append", default=[], metavar="KEY", help="require this key's signature; repeatable"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    """Exits 0 once the page is written, whatever it says: the commands that judge are verify and status."""
    settings, out = settings_of(arguments), os.path.expanduser(arguments.out)
    if os.path.isfile(out) and not out.lower().endswith((".html", ".htm")) and os.path.getsize(out):
        raise SettingsError(f"--out {out} exists and is not named .html, so it is left as it is")
    _check_out(out, (), settings)  # before any long work
    if arguments.ref is None:
        _write_store_page(arguments, settings, out)
    else:
        _write_report(arguments, settings, out)
    return 0


def _write_store_page(arguments: argparse.Namespace, settings: Settings, out: str) -> None:
    if arguments.baseline or arguments.trust:
        raise SettingsError(f"{'--baseline' if arguments.baseline else '--trust'} needs a REF")
    with shown_progress() as progress:
        overview = gather_overview(Catalog(Store(settings)), progress, records_only=arguments.records_only)
    if not overview.stories:
        raise SettingsError(
            f"no dataset is recorded in the store {overview.store}; runfacts log lists what ran"
        )
    _check_out(out, overview.entries, settings)
    write_destination(out, render_store(overview))
    status = overview.status
    line: Line = [
        "Wrote ",
        (out, "bold"),
        f": {counted(len(status.datasets), 'dataset')}, {summary_of(status)}",
    ]
    print_answer(arguments, {"out": out, "summary": status.summary}, [line])


def _write_report(arguments: argparse.Namespace, settings: Settings, out: str) -> None:
    ancestry = ancestry_of(arguments.ref, settings, may_be_empty=True)
    runs = (node.manifest.run for node in ancestry.walk() if node.manifest)
    _check_out(out, (entry for run in runs for group in run.entries.values() for entry in group), settings)
    with hashing_budget() as budget:
        page = gather_page(
            arguments.ref,
            ancestry,
            baseline=arguments.baseline,
            records_only=arguments.records_only,
            trust=arguments.trust,
            budget=budget,
        )
    write_destination(out, render_report(page))
    status, steps = page.report.status, page.steps
    verdict = (status.upper(), STATUS_STYLES[status])
    line: Line = ["Wrote ", (out, "bold"), f": {page.title}, {counted(steps, 'step')}, ", verdict]
    print_answer(
        arguments, {"out": out, "status": status, "steps": steps, "manifests": page.report.manifests}, [line]
    )


def _check_out(out: str, entries: Iterable[Entry], settings: Settings) -> None:
    """The page must not replace data, nor become part of a recorded directory."""
    places = {(entry.location, entry.exclude): entry for entry in entries if not entry.subset}
    check_destination(out, os.devnull, map(Observation, places.values()), Roots(settings))
