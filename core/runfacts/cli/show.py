"""`runfacts show`"""

import argparse

from msgspec.structs import replace

from runfacts.audit.verifier import listings_of
from runfacts.cli.arguments import REF_HELP, settings_of
from runfacts.cli.output import add_question_flags, print_answer
from runfacts.history.subjects import find, state_of
from runfacts.render.manifest import manifest_lines
from runfacts.store.catalog import Catalog
from runfacts.store.store import Store


def configure(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("ref", metavar="REF", help=REF_HELP)
    add_question_flags(parser)


def run(arguments: argparse.Namespace) -> int:
    subject = find(arguments.ref, Catalog(Store(settings_of(arguments))))
    manifest, (listings, damage) = subject.manifest, listings_of(subject)
    state = "damaged" if damage else state_of(manifest, subject.store)
    document = {"id": manifest.id, "state": state, "manifest": replace(manifest, listings=listings)}
    print_answer(arguments, document, manifest_lines(manifest, state, damage))
    return 1 if damage else 0
