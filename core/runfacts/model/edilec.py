"""Manifests written by edilec's etl-run-manifest, read into our model."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from runfacts.model.canonical import SAFE_INTEGER
from runfacts.model.documents import convert
from runfacts.model.manifest import (
    Count,
    Entry,
    Hex,
    Integrity,
    Manifest,
    Name,
    Parameter,
    Record,
    Run,
    SecretRef,
    Transformation,
    exact,
)

SCHEMA = "edilec.etl-manifest/v1"

# That tool reads every number as a double, so a larger seed may have been rounded.
_Seed = Annotated[float, Meta(ge=-SAFE_INTEGER, le=SAFE_INTEGER, multiple_of=1)]


class _Code(Record, frozen=True):
    path: Name
    digest: Hex | None
    bytes: Count | None
    unresolved: Name | None


class _File(_Code, frozen=True):
    id: Name


class _Transformation(Record, frozen=True):
    id: Name
    version: Name
    code: list[_Code]


class _Parameter(Record, frozen=True):
    name: Name
    value: str | bool | float | None


class _Run(Record, frozen=True):
    run_id: Name
    recorded_at: Name | None
    parent_run_ids: tuple[Name, ...]
    transformation: _Transformation
    seed: Name | _Seed | None
    parameters: list[_Parameter]
    secret_refs: tuple[SecretRef, ...]
    inputs: list[_File]
    outputs: list[_File]


class _Integrity(Record, frozen=True):
    algorithm: Literal["sha256"]
    digest: Hex


class _Manifest(Record, frozen=True):
    schema: str
    tool: Literal["etl-run-manifest"]
    run: _Run
    integrity: _Integrity


def translate(document: Any) -> Manifest:
    theirs = convert(document, _Manifest)
    run, transformation = theirs.run, theirs.run.transformation
    ours = Run(
        run_id=run.run_id,
        recorded_at=run.recorded_at,
        parent_run_ids=run.parent_run_ids,
        transformation=Transformation(
            id=transformation.id, version=transformation.version, code=tuple(map(_entry, transformation.code))
        ),
        seed=int(run.seed) if isinstance(run.seed, float) else run.seed,
        parameters=tuple(
            Parameter(one.name, exact(one.value) if isinstance(one.value, float) else one.value)
            for one in run.parameters
        ),
        secret_refs=run.secret_refs,
        inputs=tuple(map(_entry, run.inputs)),
        outputs=tuple(map(_entry, run.outputs)),
    )
    integrity = Integrity("sha256", theirs.integrity.digest)
    return Manifest(schema=SCHEMA, tool=theirs.tool, run=ours, integrity=integrity)


def _entry(file: _Code) -> Entry:
    return Entry(
        id=file.id if isinstance(file, _File) else None,
        path=file.path,
        kind="file",
        bytes=file.bytes,
        digests={} if file.digest is None else {"sha256": file.digest},
        unresolved=file.unresolved,
    )
