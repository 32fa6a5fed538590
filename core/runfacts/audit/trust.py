"""`--trust`: a manifest passes only if one of the given keys signed the very bytes that its id hashes."""

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING, Literal

from runfacts.model.documents import DocumentError
from runfacts.model.reading import ParsedManifest
from runfacts.model.report import Findings, Label, Subject
from runfacts.store.refs import Resolved
from runfacts.store.signatures import read_signature, signatures_of
from runfacts.store.store import Store

if TYPE_CHECKING:
    from runfacts.signing.keys import PublicKey

Standing = Literal["trusted", "invalid", "untrusted", "missing"]

_FINDINGS: dict[Standing, tuple[str, str]] = {
    "missing": (
        "is not signed: it never was, or it was edited and given a new id",
        "Set signing_key where the pipeline runs, or vouch for the manifest with runfacts sign.",
    ),
    "untrusted": (
        "is signed, but by none of the trusted keys",
        "If you trust its signer, add --trust KEY.pub.",
    ),
    "invalid": (
        "has a signature that does not fit: one of the two was changed",
        "Fetch an untouched copy of the manifest and its signature.",
    ),
}


def load_trusted(paths: Sequence[str]) -> list["PublicKey"]:
    """Raises SettingsError for a key that cannot be used."""
    from runfacts.signing.keys import load_public_key

    return [load_public_key(os.path.expanduser(path)) for path in paths]


def judge_signatures(
    findings: Findings, subject: Resolved, keys: Sequence["PublicKey"], about: Subject
) -> None:
    standing = _standing(subject.loaded, subject.store, keys)
    if standing != "trusted":
        problem, remedy = _FINDINGS[standing]
        findings.add(
            f"signature-{standing}",
            f"The manifest {problem}.",
            Label.MANIFEST,
            "/integrity",
            remedy,
            about=about,
        )


def _standing(loaded: ParsedManifest, store: Store, keys: Sequence["PublicKey"]) -> Standing:
    """Every envelope is tried with every key. A file's name only chooses the words for a failure."""
    ours = {key.id for key in keys}
    found: set[Standing] = set()
    for name in signatures_of(store, loaded.manifest.id):
        try:
            envelope = read_signature(store, name)
        except DocumentError:
            found.add("invalid")
            continue
        fits = envelope.payload == loaded.payload
        if fits and any(map(envelope.is_signed_by, keys)):
            return "trusted"
        found.add("untrusted" if fits and name.detail not in ours else "invalid")
    return "invalid" if "invalid" in found else "untrusted" if found else "missing"
