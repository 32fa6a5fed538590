"""The names of a store's records. No other module builds or parses one.

A file whose name is none of these is no record, and is left alone.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

MANIFESTS = "manifests/"
LISTINGS = "listings/"
SIGNATURES = "signatures/"
ATTEMPTS = "attempts/"
FOLDERS = (MANIFESTS, LISTINGS, SIGNATURES, ATTEMPTS)

RecordKind = Literal["manifest", "listing", "signature", "start", "more", "link", "overlapped", "end"]

_HEX = "[0-9a-f]{64}"
_ATTEMPT = rf"{ATTEMPTS}[0-9a-f]{{3}}/([0-9a-f]{{59}})\."
# For each kind: how its name is built, and a pattern whose groups are its subject and its detail.
_NAMES: dict[RecordKind, tuple[str, str]] = {
    "manifest": (MANIFESTS + "{0}.json", rf"{MANIFESTS}({_HEX})\.json"),
    "listing": (LISTINGS + "{0:.2}/{0}.json", rf"{LISTINGS}[0-9a-f]{{2}}/({_HEX})\.json"),
    "signature": (SIGNATURES + "{0}/{1}.json", rf"{SIGNATURES}({_HEX})/(\w[\w.-]*)\.json"),
    "start": (ATTEMPTS + "{0:.3}/{0}.start.json", rf"{_ATTEMPT}start\.json"),
    "link": (ATTEMPTS + "{0:.3}/{0}.manifest-{1}", rf"{_ATTEMPT}manifest-({_HEX})"),
    "end": (ATTEMPTS + "{0:.3}/{0}.end-{1}.json", rf"{_ATTEMPT}end-([a-z]+)\.json"),
    "more": (ATTEMPTS + "{0:.3}/{0}.more-{1}.json", rf"{_ATTEMPT}more-(\d+)\.json"),
    "overlapped": (ATTEMPTS + "{0:.3}/{0}.overlapped", rf"{_ATTEMPT}overlapped"),
}


class RecordKey(NamedTuple):
    """The name of one record, taken apart."""

    kind: RecordKind
    subject: str  # the id of the manifest, listing or attempt that it belongs to
    detail: str = ""  # a signature's key id, a link's manifest id, an end's outcome or an amendment's number

    @property
    def path(self) -> str:
        """Its name below the store."""
        return _NAMES[self.kind][0].format(self.subject, self.detail)

    @property
    def is_only_a_name(self) -> bool:
        """Whether its file is empty."""
        return self.kind in ("link", "overlapped")

    @property
    def is_success(self) -> bool:
        return (self.kind, self.detail) == ("end", "succeeded")

    @property
    def must_last(self) -> bool:
        """Syncing is much of a step's cost. Without its start or success, a run is at worst unconfirmed."""
        return self.kind != "start" and not self.is_success


def parse_key(key: str) -> RecordKey | None:
    """Take a file's name apart, or return None if it is no record's."""
    for kind, (template, pattern) in _NAMES.items():
        if key[:1] == template[:1] and (found := re.fullmatch(pattern, key)):
            record = RecordKey(kind, *found.groups())
            return record if record.path == key else None
    return None


def parse_keys(keys: Iterable[str]) -> Iterator[RecordKey]:
    """Yield the records among these files."""
    return filter(None, map(parse_key, keys))


def by_subject(records: Iterable[RecordKey]) -> Iterator[list[RecordKey]]:
    """Group sorted records by what they belong to."""
    return (list(group) for _, group in groupby(records, lambda record: record.subject))


def manifest_key(manifest_id: str) -> str:
    return RecordKey("manifest", manifest_id).path


def signature_prefix(manifest_id: str) -> str:
    """Return the start of the name of each signature of a manifest."""
    return f"{SIGNATURES}{manifest_id}/"


def attempt_prefix(id_prefix: str) -> str:
    """Return the start of the name of each record of the attempts whose ids start like this."""
    return f"{ATTEMPTS}{id_prefix[:3]}/{id_prefix}" if id_prefix else ATTEMPTS
