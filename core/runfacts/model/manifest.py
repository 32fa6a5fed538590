"""The manifest, `runfacts.manifest/v1`. Absent values and empty lists are left out of its JSON."""

import math
from typing import Annotated, Any, Final, Literal, TypeAlias

import msgspec
from msgspec import UNSET, Meta, Struct, UnsetType

from runfacts.model.canonical import SAFE_INTEGER, TREE_SUFFIX, Listing, new_hasher, payload_of, pretty
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import Table
from runfacts.model.times import parse_time

SCHEMA: Final = "runfacts.manifest/v1"
TOOL: Final = "runfacts"

Hex = Annotated[str, Meta(pattern="^[0-9a-f]{64}$", max_length=64)]
Word = Annotated[str, Meta(pattern="^[a-z0-9]+(-[a-z0-9]+)*$")]
Name = Annotated[str, Meta(min_length=1)]
Count = Annotated[int, Meta(ge=0, le=SAFE_INTEGER)]
Kind = Literal["file", "directory", "glob", "table", "value"]
DigestAlgorithm = Literal["blake3", "sha256", "blake3-tree", "sha256-tree"]
SecretSource = Literal["env", "file", "keychain", "parameter-store", "vault", "other"]
Role = Literal["code", "input", "output"]

POINTERS: Final[dict[Role, str]] = {
    "code": "/run/transformation/code",
    "input": "/run/inputs",
    "output": "/run/outputs",
}


class Record(Struct, frozen=True, omit_defaults=True, rename="camel", forbid_unknown_fields=True):
    """A JSON object whose keys are an allow-list."""


class ExactNumber(Record, frozen=True):
    """A number that JSON cannot carry exactly, as Python prints it."""

    number: Annotated[str, Meta(pattern=r"^(-?([0-9]+(\.[0-9]+)?(e\+[0-9]+)?|inf)|nan)$", max_length=4300)]


Scalar: TypeAlias = str | bool | int | float | ExactNumber | None


def exact(number: int | float) -> int | float | ExactNumber:
    """Return a number in the one form that a manifest gives it, so that 1 and 1.0 are the same bytes."""
    if abs(number) > SAFE_INTEGER or math.isnan(number):
        return ExactNumber(repr(number))
    return int(number) if number == int(number) else number


class Parameter(Record, frozen=True):
    name: Name
    value: Scalar | UnsetType = UNSET
    withheld: Word | None = None


class SecretRef(Record, frozen=True, order=True):
    name: Name
    source: SecretSource


class Gap(Record, frozen=True, order=True):
    """Something that the recorder knows it missed."""

    code: Word
    subject: str


class Entry(Record, frozen=True, kw_only=True):
    """A dataset or a piece of code: where it lies, and its digests or the reason why it has none."""

    id: Name | None = None
    partition: str | None = None
    root: Name | None = None
    path: Name | None = None
    kind: Kind | None = None
    exclude: tuple[str, ...] = ()
    bytes: Count | None = None
    digests: dict[DigestAlgorithm, Hex] = {}
    unresolved: Word | None = None
    version: str | None = None
    format: Word | None = None
    table: Table | None = None
    snapshot: Snapshot | None = None
    producers: tuple[Hex, ...] = ()
    producer_unknown: bool = False
    producer_unchecked: bool = False
    observed: bool = False  # the step was seen to touch it, and did not declare it
    subset: bool = False  # its listing holds only those files of the folder that the step touched
    own: Hex | None = None  # the listing of the files that the step itself wrote, if those are not all
    consumed: bool = False  # an input that the step itself moved or removed
    via: Name | None = None  # the path by which an observed input was opened, if that goes through a link
    value: Hex | None = None  # of the plain Python value that a pickle holds
    reused: bool = False  # some of it was not read again: see the setting reuse_digests

    @property
    def name(self) -> str:
        """What people call it."""
        name = self.id or self.path or ""
        return name if self.partition is None else f"{name}@{self.partition}"

    @property
    def location(self) -> tuple[str | None, str] | None:
        """A key for where it lies. Each slice of a database table is a place of its own."""
        if self.path is None:
            return None
        if self.table is None or not self.table.where:
            return self.root, self.path
        conditions = sorted(ascii((c.column, c.start, c.end, sorted(c.values))) for c in self.table.where)
        return self.root, " ".join([self.path, *conditions])

    @property
    def is_vacant(self) -> bool:
        """Whether it is a partition that holds nothing or lies nowhere, and has no producer."""
        is_empty = self.unresolved in ("not-found", "no-match", "no-location") or (
            not self.digests and self.table is not None and self.table.rows == 0
        )
        return self.partition is not None and is_empty and not self.producers

    @property
    def is_tree(self) -> bool:
        return self.kind in ("directory", "glob")

    @property
    def algorithms(self) -> tuple[str, ...]:
        """The hash functions behind its byte digests."""
        return tuple(sorted({name.removesuffix(TREE_SUFFIX) for name in self.digests}))

    @property
    def identity(self) -> dict[str, str]:
        """The digests that say what it is: of its bytes or, where it has none, of its rows."""
        if self.digests:
            return dict(self.digests.items())
        if self.unresolved is not None:
            return {}
        rows = {self.table.algorithm: self.table.digest} if self.table and self.table.digest else {}
        return {**self.snapshot.identity, **rows} if self.snapshot else rows

    def same_content(self, other: "Entry") -> bool | None:
        """Compare identities. None means unknown: two absent digests do not match."""
        ours, theirs = self.identity, other.identity
        shared = ours.keys() & theirs.keys()
        if shared and self.snapshot and other.snapshot:
            if rows := shared - self.snapshot.identity.keys():
                return all(ours[name] == theirs[name] for name in rows)
            return self.snapshot.same_bytes(other.snapshot) or self.snapshot.is_compaction_of(other.snapshot)
        return all(ours[name] == theirs[name] for name in shared) if shared else None

    def takes_slice_of(self, other: "Entry") -> bool:
        """False if this is a slice of a Delta or Iceberg table, and the other is not that same slice."""
        return not (self.snapshot and other.snapshot) or self.snapshot.where in ((), other.snapshot.where)

    def same_dataset(self, other: "Entry") -> bool:
        same_place = self.location is not None and self.location == other.location
        return same_place or (self.id, self.partition) == (other.id, other.partition)


class Transformation(Record, frozen=True, kw_only=True):
    id: Name
    version: str | None = None
    code: tuple[Entry, ...] = ()
    reached: dict[str, Hex] = {}  # each part of the code that the step reaches; empty if not known
    outline: Hex | None = None  # of the code around those parts, if they hold a factory's values


class Context(Record, frozen=True, kw_only=True):
    """Where a running step stood in its orchestrator. Never a difference."""

    orchestrator: str
    environment: str | None = None
    job: str | None = None
    step: str | None = None
    partition: str | None = None
    attempt: Count | None = None


class Runtime(Record, frozen=True, kw_only=True):
    """What else could have changed a step's outputs."""

    python: str | None = None
    packages: dict[str, str] = {}  # with `installed`, only those in `imports`
    installed: Hex | None = None  # the digest of a listing of all packages
    revision: str | None = None
    project: Hex | None = None
    unseen: tuple[str, ...] = ()
    imports: tuple[str, ...] = ()  # the packages that the reached code imports
    uses_schedule: bool | None = None  # whether the step uses its dates or its partition


class Removal(Record, frozen=True):
    """A file or a folder that a step removed without reading it."""

    path: Name
    root: str | None = None


class Basis(Record, frozen=True, kw_only=True):
    """What one output of a step came from directly, by the names that the run has for them."""

    datasets: tuple[str, ...] = ()  # inputs, and other outputs
    code: tuple[str, ...] = ()  # keys of `reached`
    parameters: tuple[str, ...] = ()


class Run(Record, frozen=True, kw_only=True):
    run_id: Name
    recorded_at: str | None = None
    parent_run_ids: tuple[str, ...] = ()
    transformation: Transformation
    seed: str | int | ExactNumber | None = None
    parameters: tuple[Parameter, ...] = ()
    secret_refs: tuple[SecretRef, ...] = ()
    inputs: tuple[Entry, ...] = ()
    outputs: tuple[Entry, ...] = ()
    removed: tuple[Removal, ...] = ()
    context: Context | None = None
    parents: tuple[Hex, ...] = ()
    runtime: Runtime | None = None
    gaps: tuple[Gap, ...] = ()
    lineage: dict[str, Basis] = {}  # by the ids of the outputs for which it is known
    observed: bool | None = None  # None: recorded by something that cannot observe

    @property
    def environment(self) -> str | None:
        return self.context.environment if self.context else None

    @property
    def partition(self) -> str | None:
        """The orchestrator's partition, or else the one that all outputs have."""
        partitions = {output.partition for output in self.outputs}
        return (self.context and self.context.partition) or (
            partitions.pop() if len(partitions) == 1 else None
        )

    @property
    def time(self) -> int:
        """When it was recorded, in microseconds since 1970. It orders a dataset's runs."""
        return parse_time(self.recorded_at) or 0

    @property
    def entries(self) -> dict[Role, tuple[Entry, ...]]:
        return {"code": self.transformation.code, "input": self.inputs, "output": self.outputs}

    @property
    def written(self) -> tuple[Entry, ...]:
        """The outputs, without those that the step is known not to have written."""
        unwritten = {gap.subject for gap in self.gaps if gap.code == "output-not-written"}
        return tuple(output for output in self.outputs if output.name not in unwritten)

    @property
    def has_evidence(self) -> bool:
        """A running step always has a code file, so there only data counts."""
        return bool(self.inputs or self.outputs or (self.transformation.code and self.context is None))


class Integrity(Record, frozen=True):
    algorithm: Literal["blake3", "sha256"]
    digest: Hex


class Manifest(Record, frozen=True, kw_only=True):
    """The facts of one run of one step."""

    schema: str
    tool: str
    run: Run
    integrity: Integrity
    listings: dict[Hex, Listing] = {}

    @property
    def id(self) -> str:
        """The digest of everything but `integrity` and `listings`."""
        return self.integrity.digest


def seal(run: Run, listings: dict[str, Listing] | None = None) -> Manifest:
    """Put a run's lists in their one order, and give it its id."""
    code = tuple(sorted(run.transformation.code, key=lambda entry: (entry.path or "", entry.root or "")))
    run = msgspec.structs.replace(
        run,
        transformation=msgspec.structs.replace(run.transformation, code=code),
        parent_run_ids=tuple(sorted(run.parent_run_ids)),
        parameters=tuple(sorted(run.parameters, key=lambda parameter: parameter.name)),
        secret_refs=tuple(sorted(run.secret_refs)),
        inputs=tuple(sorted(run.inputs, key=_dataset_order)),
        outputs=tuple(sorted(run.outputs, key=_dataset_order)),
        parents=tuple(sorted(set(run.parents))),
        gaps=tuple(sorted(set(run.gaps))),
    )
    integrity = Integrity("blake3", new_hasher("blake3", payload(run)).hexdigest())
    return Manifest(schema=SCHEMA, tool=TOOL, run=run, integrity=integrity, listings=listings or {})


def _dataset_order(entry: Entry) -> tuple[str, bool, str]:
    return entry.id or "", entry.partition is not None, entry.partition or ""


def payload(run: Run) -> bytes:
    """Return the bytes that the id of a manifest of this run hashes."""
    return payload_of({"schema": SCHEMA, "tool": TOOL, "run": msgspec.to_builtins(run)})


def tree_digests(run: Run) -> set[str]:
    """Return the keys of the listings that belong to a run."""
    entries = (entry for group in run.entries.values() for entry in group if entry.is_tree)
    runtime = filter(None, (run.runtime.project, run.runtime.installed)) if run.runtime else ()
    own = [entry.own for entry in run.outputs if entry.own]
    snapshots = (entry.snapshot for entry in (*run.inputs, *run.outputs) if entry.snapshot)
    lakes = (snapshot.listing for snapshot in snapshots if snapshot.listing)
    return {*runtime, *own, *lakes, *(digest for entry in entries for digest in entry.digests.values())}


def encode(manifest: Manifest) -> bytes:
    """Return a manifest as a file. Listings come last, a line for each file."""
    document: dict[str, Any] = msgspec.to_builtins(msgspec.structs.replace(manifest, listings={}))
    head = pretty(document)
    if not manifest.listings:
        return head
    listings = b",\n".join(
        b'    "%b": [\n      %b\n    ]' % (digest.encode(), b",\n      ".join(map(msgspec.json.encode, rows)))
        for digest, rows in sorted(manifest.listings.items())
    )
    return head.removesuffix(b"\n}\n") + b',\n  "listings": {\n' + listings + b"\n  }\n}\n"
