"""The run description, `runfacts.run/v1`, of which `edilec.etl-run/v1` is the files-only subset."""

import re
from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta

from runfacts.model.canonical import SAFE_INTEGER
from runfacts.model.credentials import without_tokens
from runfacts.model.documents import DocumentError, Problem, check_list, check_plain, convert, parse_json
from runfacts.model.manifest import Record, SecretSource
from runfacts.model.paths import normal, path_problem
from runfacts.model.table import TableOptions
from runfacts.model.text import UNPRINTABLE, holds_credential
from runfacts.settings import ROOT_NAME, Limits

EDILEC_SCHEMA = "edilec.etl-run/v1"
_OUR_KEYS = ("root", "partition", "version", "exclude", "table")

Label = Annotated[str, Meta(min_length=1, max_length=1024)]
Path = Annotated[str, Meta(min_length=1, max_length=4096)]


class DeclaredCode(Record, frozen=True, kw_only=True):
    path: Path
    root: Label | None = None
    exclude: tuple[Path, ...] | None = None


class DeclaredDataset(DeclaredCode, frozen=True, kw_only=True):
    id: Label
    partition: Label | None = None
    version: Label | None = None
    table: bool | TableOptions | None = None


class DeclaredTransformation(Record, frozen=True):
    id: Label
    version: Label
    code: tuple[DeclaredCode, ...] | None = None


class DeclaredParameter(Record, frozen=True):
    name: Label
    value: str | bool | int | float | None


class DeclaredSecret(Record, frozen=True):
    name: Label
    source: SecretSource


class Description(Record, frozen=True, kw_only=True):
    """What a run read, ran and wrote, as its author declares it. Null equals omitted."""

    schema: Literal["runfacts.run/v1", "edilec.etl-run/v1"]
    run_id: Label
    recorded_at: Label | None = None
    parent_run_ids: tuple[Label, ...] | None = None
    transformation: DeclaredTransformation
    seed: str | int | float | None = None
    parameters: tuple[DeclaredParameter, ...] | None = None
    secret_refs: tuple[DeclaredSecret, ...] | None = None
    inputs: tuple[DeclaredDataset, ...] | None
    outputs: tuple[DeclaredDataset, ...] | None

    @property
    def declared(self) -> dict[str, tuple[DeclaredCode, ...]]:
        """Its three lists of locations, by pointer."""
        return {
            "/transformation/code": self.transformation.code or (),
            "/inputs": self.inputs or (),
            "/outputs": self.outputs or (),
        }


def read_description(data: bytes, limits: Limits) -> Description:
    """Parse and check a run description, or raise DocumentError."""
    document = parse_json(data)
    check_plain(document)
    description = convert(document, Description)
    if problems := [*_list_problems(description, limits), *_value_problems(description)]:
        raise DocumentError("invalid", problems)
    return description


def _list_problems(description: Description, limits: Limits) -> Iterator[Problem]:
    code = description.transformation.code or ()
    lists: list[tuple[list[Any], str, str]] = [
        ([(one.root, normal(one.path)) for one in code], "/transformation/code", "max_code_files"),
        ([(one.id, one.partition) for one in description.inputs or ()], "/inputs", "max_inputs"),
        ([(one.id, one.partition) for one in description.outputs or ()], "/outputs", "max_outputs"),
        ([one.name for one in description.parameters or ()], "/parameters", "max_parameters"),
        ([one.name for one in description.secret_refs or ()], "/secretRefs", "max_secret_refs"),
        (list(description.parent_run_ids or ()), "/parentRunIds", "max_parent_runs"),
    ]
    for keys, pointer, limit in lists:
        yield from check_list(keys, pointer, limits, limit)


def _value_problems(description: Description) -> Iterator[Problem]:
    seed = description.seed
    if isinstance(seed, float) and not (seed.is_integer() and abs(seed) <= SAFE_INTEGER):
        yield Problem("/seed", "must be a string or a whole number")
    for pointer, label in _labels(description):
        if label is not None and re.search(UNPRINTABLE, label):
            yield Problem(pointer, "must not hold a control character or a direction override")
        elif label is not None and without_tokens(label) != label:
            yield Problem(pointer, "must not hold a token")
        elif label is not None and "://" in label and holds_credential(label):
            yield Problem(pointer, "must not hold a URL with a user, a password or a query")
    for pointer, group in description.declared.items():
        for index, declared in enumerate(group):
            yield from _location_problems(declared, f"{pointer}/{index}", description.schema == EDILEC_SCHEMA)


def _location_problems(declared: DeclaredCode, pointer: str, files_only: bool) -> Iterator[Problem]:
    if problem := path_problem(declared.path):
        yield Problem(f"{pointer}/path", problem)
    elif without_tokens(declared.path) != declared.path:
        yield Problem(f"{pointer}/path", "must not hold a token")
    if declared.root is not None and not ROOT_NAME.fullmatch(declared.root):
        yield Problem(f"{pointer}/root", "must be a root's name: letters, digits, '_', '.' and '-'")
    for key in _OUR_KEYS:
        if files_only and getattr(declared, key, None) is not None:
            yield Problem(f"{pointer}/{key}", 'needs "schema": "runfacts.run/v1"')


def _labels(description: Description) -> Iterator[tuple[str, str | None]]:
    yield "/runId", description.run_id
    yield "/recordedAt", description.recorded_at
    yield "/transformation/id", description.transformation.id
    yield "/transformation/version", description.transformation.version
    for index, parent in enumerate(description.parent_run_ids or ()):
        yield f"/parentRunIds/{index}", parent
    for index, parameter in enumerate(description.parameters or ()):
        yield f"/parameters/{index}/name", parameter.name
    for index, secret in enumerate(description.secret_refs or ()):
        yield f"/secretRefs/{index}/name", secret.name
    for pointer, datasets in (("/inputs", description.inputs), ("/outputs", description.outputs)):
        for index, dataset in enumerate(datasets or ()):
            for key in ("id", "partition", "version"):
                yield f"{pointer}/{index}/{key}", getattr(dataset, key)
