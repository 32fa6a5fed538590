"""Reading a manifest of either format, and checking it against its own id."""

from collections.abc import Iterator
from typing import Any

from msgspec import UNSET, Struct

from runfacts.model.canonical import SAFE_INTEGER, TREE_SUFFIX, is_listing_of, new_hasher, payload_of
from runfacts.model.documents import DocumentError, Problem, check_list, check_plain, convert, parse_json
from runfacts.model.manifest import POINTERS, SCHEMA, TOOL, Entry, Manifest, Role, Run
from runfacts.model.paths import path_problem
from runfacts.settings import Limits

_EDILEC_SCHEMA = "edilec.etl-manifest/v1"
MANIFEST_MARKS = (b'"runfacts.manifest', b'"edilec.etl-manifest')  # every manifest's file holds one


class ParsedManifest(Struct, frozen=True):
    """A well-formed manifest. `damage` says why it is not intact, if it is not."""

    manifest: Manifest
    payload: bytes  # the bytes that its id hashes
    damage: str | None = None


def read_manifest(data: bytes, limits: Limits) -> ParsedManifest:
    """Parse and check a manifest, or raise DocumentError."""
    return load_manifest(parse_json(data), limits)


def load_manifest(document: Any, limits: Limits) -> ParsedManifest:
    if not isinstance(document, dict):
        raise DocumentError("invalid", "must be a JSON object")
    hashed = {key: value for key, value in document.items() if key != "listings"}
    check_plain(hashed)
    try:
        document = document | _respelt(hashed)
    except OverflowError:
        raise DocumentError("invalid", "holds too large a number") from None
    payload = payload_of(document)
    manifest = _typed(document, payload)
    if problems := list(run_problems(manifest.run, limits)):
        raise DocumentError("invalid", problems)
    return ParsedManifest(manifest, payload, _damage(manifest, payload))


def _respelt(value: Any) -> Any:
    """Read numbers as RFC 8785 does, which knows only doubles: 1.0 is 1, and a huge integer is rounded."""
    if isinstance(value, dict):
        return {key: item if type(item) is str else _respelt(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_respelt(item) for item in value]
    if type(value) not in (int, float):
        return value
    return int(value) if abs(value) <= SAFE_INTEGER and value == int(value) else float(value)


def _typed(document: dict[str, Any], payload: bytes) -> Manifest:
    schema = document.get("schema")
    if schema == _EDILEC_SCHEMA:
        from runfacts.model.edilec import translate

        return translate(document)
    if schema != SCHEMA:
        if isinstance(schema, str) and schema.startswith("runfacts.manifest/v"):
            raise DocumentError("too-new", [Problem("/schema", "is a later version of the format")])
        raise DocumentError("invalid", [Problem("/schema", f"must be {SCHEMA} or {_EDILEC_SCHEMA}")])
    try:
        manifest = convert(document, Manifest)
    except DocumentError as error:
        if _is_too_new(document, payload, error.problems):
            raise DocumentError("too-new", error.problems) from None
        raise
    if manifest.tool != TOOL or manifest.integrity.algorithm != "blake3":
        raise DocumentError("invalid", f"must have the tool {TOOL} and a blake3 integrity digest")
    return manifest


def _is_too_new(document: dict[str, Any], payload: bytes, problems: list[Problem]) -> bool:
    """An unknown key is a later release's only if the id covers it."""
    sealed = {"algorithm": "blake3", "digest": new_hasher("blake3", payload).hexdigest()}
    return document.get("integrity") == sealed and any(problem.is_unknown for problem in problems)


def _damage(manifest: Manifest, payload: bytes) -> str | None:
    if new_hasher(manifest.integrity.algorithm, payload).hexdigest() != manifest.id:
        return "its content does not hash to its id"
    for digest, listing in manifest.listings.items():
        try:
            intact = is_listing_of(digest, listing)
        except UnicodeEncodeError:
            intact = False
        if not intact:
            return f"its listing {digest[:12]} does not hash to its key"
    return None


def run_problems(run: Run, limits: Limits) -> Iterator[Problem]:
    """Check what types cannot say: limits, uniqueness, and which keys go together."""
    lists: list[tuple[list[Any], str, str]] = [
        ([(one.root, one.path) for one in run.transformation.code], POINTERS["code"], "max_code_files"),
        ([(one.id, one.partition) for one in run.inputs], POINTERS["input"], "max_inputs"),
        ([(one.id, one.partition) for one in run.outputs], POINTERS["output"], "max_outputs"),
        ([one.name for one in run.parameters], "/run/parameters", "max_parameters"),
        ([one.name for one in run.secret_refs], "/run/secretRefs", "max_secret_refs"),
        (list(run.parent_run_ids), "/run/parentRunIds", "max_parent_runs"),
    ]
    for keys, pointer, limit in lists:
        yield from check_list(keys, pointer, limits, limit)
    for index, parameter in enumerate(run.parameters):
        if (parameter.value is UNSET) == (parameter.withheld is None):
            yield Problem(f"/run/parameters/{index}", "must have exactly one of value and withheld")
        elif isinstance(parameter.value, int | float) and abs(parameter.value) > SAFE_INTEGER:
            yield Problem(
                f"/run/parameters/{index}", 'is too large for the id to cover; use {"number": "..."}'
            )
    for role, entries in run.entries.items():
        for index, entry in enumerate(entries):
            if problem := _entry_problem(entry, role):
                yield Problem(f"{POINTERS[role]}/{index}", problem)


def _entry_problem(entry: Entry, role: Role) -> str | None:
    if (entry.path if role == "code" else entry.id) is None:
        return "must have a path" if role == "code" else "must have an id"
    for path in (entry.path, entry.via):
        if path is not None and (problem := path_problem(path)):
            return f"has a path that {problem}"
    rows_only = entry.kind in ("table", "value") and (entry.table or entry.snapshot) and not entry.digests
    if not rows_only and bool(entry.digests) == (entry.unresolved is not None):
        return "must have exactly one of a digest and a reason why it has none"
    if entry.unresolved is None and (entry.kind is None or (entry.path is None and entry.kind != "value")):
        return "must have a kind and a path"
    if any(name.endswith(TREE_SUFFIX) != entry.is_tree for name in entry.digests):
        return "has a digest that does not fit its kind"
    return None
