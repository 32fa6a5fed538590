"""`runfacts report`"""

import argparse
import os
import sys

from runfacts.cli.arguments import REF_HELP, Once, add_settings_flags, settings_of
from runfacts.cli.output import hashing_budget, print_json
from runfacts.errors import SettingsError
from runfacts.evidence.observe import Observation
from runfacts.evidence.roots import Roots
from runfacts.history.page import gather_page
from runfacts.model.text import counted
from runfacts.recording.destination import check_destination, write_destination
from runfacts.render.html.document import render_page
from runfacts.render.summary import STATUS_STYLES
from runfacts.render.terminal import Line, write_lines
from runfacts.settings import Settings
from runfacts.store.ancestry import Ancestry, ancestry_of


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=f"{REF_HELP}; or run:[JOB/]ID")
    parser.add_argument("--out", action=Once, required=True, metavar="FILE", help="the page to write")
    parser.add_argument("--baseline", action=Once, metavar="REF", help="default: the previous run")
    parser.add_argument("--records-only", action="store_true", help="check the records, and read no data")
    parser.add_argument(
        "--trust", action="append", default=[], metavar="KEY", help="require this key's signature; repeatable"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    add_settings_flags(parser, roots=True)


def run(arguments: argparse.Namespace) -> int:
    """Exits 0 once the page is written, whatever it says: the command that judges is verify."""
    settings, out = settings_of(arguments), os.path.expanduser(arguments.out)
    ancestry = ancestry_of(arguments.ref, settings)
    _check_out(out, ancestry, settings)
    with hashing_budget() as budget:
        page = gather_page(
            arguments.ref,
            ancestry,
            baseline=arguments.baseline,
            records_only=arguments.records_only,
            trust=arguments.trust,
            budget=budget,
        )
    write_destination(out, render_page(page))
    status, steps = page.report.status, sum(box.node is not None for box in page.boxes)
    if arguments.json:
        print_json({"out": out, "status": status, "steps": steps, "manifests": page.report.manifests})
    else:
        verdict = (status.upper(), STATUS_STYLES[status])
        line: Line = ["Wrote ", (out, "bold"), f": {page.title}, {counted(steps, 'step')}, ", verdict]
        write_lines(sys.stdout, [line])
    return 0


def _check_out(out: str, ancestry: Ancestry, settings: Settings) -> None:
    """The page must not replace a manifest, a key or data, nor become part of a recorded directory."""
    if os.path.isfile(out) and not out.lower().endswith((".html", ".htm")) and os.path.getsize(out):
        raise SettingsError(f"--out {out} exists and is not named .html, so it is left as it is")
    runs = (node.manifest.run for node in ancestry.walk() if node.manifest)
    entries = {
        (entry.location, entry.exclude): entry
        for run in runs
        for group in run.entries.values()
        for entry in group
    }
    check_destination(out, os.devnull, map(Observation, entries.values()), Roots(settings))
