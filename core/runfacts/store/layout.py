"""The names of a store's records. No other module builds or parses one.

A file whose name is none of these is no record, and is left alone.
"""

import re
from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, NamedTuple

from runfacts.model.canonical import short_hash

MANIFESTS = "manifests/"
LISTINGS = "listings/"
SIGNATURES = "signatures/"
ATTEMPTS = "attempts/"
PRUNED = "pruned/"
FOLDERS = (MANIFESTS, LISTINGS, SIGNATURES, ATTEMPTS)

RecordKind = Literal[
    "manifest",
    "listing",
    "piece",
    "signature",
    "start",
    "more",
    "link",
    "overlapped",
    "end",
    "pruned",
    "pruned-step",
]

_HEX = "[0-9a-f]{64}"
_ASIDE = ".aside-"
_LISTING = rf"{LISTINGS}[0-9a-f]{{2}}/({_HEX})"
_ATTEMPT = rf"{ATTEMPTS}[0-9a-f]{{3}}/([0-9a-f]{{59}})\."
# For each kind: how its name is built, and a pattern whose groups are its subject and its detail.
_NAMES: dict[RecordKind, tuple[str, str]] = {
    "manifest": (MANIFESTS + "{0}.json", rf"{MANIFESTS}({_HEX})\.json"),
    "listing": (LISTINGS + "{0:.2}/{0}{1}.json", rf"{_LISTING}(|\.aside-[0-9]+)\.json"),
    "piece": (LISTINGS + "{0:.2}/{0}.piece{1}.json", rf"{_LISTING}\.piece(|\.aside-[0-9]+)\.json"),
    "signature": (SIGNATURES + "{0}/{1}.json", rf"{SIGNATURES}({_HEX})/(\w[\w.-]*)\.json"),
    "start": (ATTEMPTS + "{0:.3}/{0}.start.json", rf"{_ATTEMPT}start\.json"),
    "link": (ATTEMPTS + "{0:.3}/{0}.manifest-{1}", rf"{_ATTEMPT}manifest-({_HEX})"),
    "end": (ATTEMPTS + "{0:.3}/{0}.end-{1}", rf"{_ATTEMPT}end-([a-z]+\.(?:[0-9]+|json))"),
    "more": (ATTEMPTS + "{0:.3}/{0}.more-{1}.json", rf"{_ATTEMPT}more-(\d+)\.json"),
    "overlapped": (ATTEMPTS + "{0:.3}/{0}.overlapped", rf"{_ATTEMPT}overlapped"),
    "pruned": (PRUNED + "{0:.2}/{0}.{1}", rf"{PRUNED}[0-9a-f]{{2}}/({_HEX})\.([0-9a-f]{{8}})"),
    "pruned-step": (
        PRUNED + "{0:.2}/{0}.{1}",
        rf"{PRUNED}[0-9a-f]{{2}}/([0-9a-f]{{36}})\.([0-9a-f]{{59}}|{_HEX})",
    ),
}


class RecordKey(NamedTuple):
    """The name of one record, taken apart."""

    kind: RecordKind
    # The id of the manifest, listing or attempt that it belongs to. For a pruned step, a `run_name`.
    subject: str
    # A signature's key id, a link's manifest id, an amendment's number, an end's outcome and time, when a
    # listing was set aside, a pruned manifest's `environment_name`, or a pruned step's attempt.
    detail: str = ""

    @property
    def path(self) -> str:
        """Its name below the store."""
        return _NAMES[self.kind][0].format(self.subject, self.detail)

    @property
    def is_only_a_name(self) -> bool:
        """Whether its file is empty. An end is, unless release 0.1 wrote it."""
        return self.kind in ("link", "overlapped", "pruned", "pruned-step") or (
            self.kind == "end" and self.time is not None
        )

    @property
    def pruned_id(self) -> str:
        """The id of the manifest or attempt that a tombstone stands for."""
        return self.subject if self.kind == "pruned" else self.detail

    @property
    def outcome(self) -> str | None:
        return self.detail.partition(".")[0] if self.kind == "end" else None

    @property
    def time(self) -> int | None:
        """When an attempt ended or a listing was set aside, in microseconds, if its name tells."""
        digits = self.detail.removeprefix(_ASIDE).rpartition(".")[2]
        return int(digits) if self.kind in ("end", "listing", "piece") and digits.isdigit() else None

    @property
    def is_success(self) -> bool:
        return self.outcome == "succeeded"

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


def end_key(attempt_id: str, outcome: str, time: int) -> RecordKey:
    return RecordKey("end", attempt_id, f"{outcome}.{max(time, 0)}")


def aside_key(key: RecordKey, time: int) -> RecordKey:
    """Return the name of a listing or a piece while `prune` waits to see whether a running step needs it."""
    return key._replace(detail=f"{_ASIDE}{time}")


def copies_prefix(key: RecordKey) -> str:
    """Return the start of each name of a listing or a piece."""
    return RecordKey("listing", key.subject).path.removesuffix("json")


def pruned_prefix(subject_prefix: str) -> str:
    return f"{PRUNED}{subject_prefix[:2]}/{subject_prefix}"


def environment_name(environment: str | None) -> str:
    return short_hash(environment, digits=8)


def run_name(run_id: str, job: str | None, environment: str | None) -> str:
    """Name a whole run. Jobs and environments can share a run id."""
    return run_name_prefix(run_id) + short_hash(job, environment, digits=12)


def run_name_prefix(run_id: str) -> str:
    return short_hash(run_id, digits=24)
