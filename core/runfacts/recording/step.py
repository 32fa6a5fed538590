"""How an integration describes a step. Recording, `doctor` and `compile` all start from this."""

from msgspec import Struct
from msgspec.structs import replace

from runfacts.evidence.budget import UnresolvedError
from runfacts.evidence.drivers import locate_table
from runfacts.evidence.observe import TableRequest
from runfacts.evidence.roots import Root, Roots
from runfacts.model.canonical import new_hasher
from runfacts.model.credentials import without_tokens
from runfacts.model.manifest import Context, Entry, Gap, Run, Transformation, exact
from runfacts.model.paths import normal, path_problem
from runfacts.model.policy import Disclosure
from runfacts.model.table import ALGORITHM, Slice, Table
from runfacts.model.text import is_unicode, without_credentials
from runfacts.settings import Settings


class Dataset(Struct, frozen=True, kw_only=True):
    """Something that a step reads or writes."""

    id: str
    partition: str | None = None
    location: str | None = None  # a path, glob or URL; with `root`, a path or table name below that root
    root: str | None = None
    fallback: Root | None = None  # its root if no configured one holds it
    unresolved: str | None = None  # why it cannot be hashed, if the integration knows already
    version: str | None = None
    exclude: tuple[str, ...] = ()
    table: TableRequest = None
    where: Slice = ()  # a partition's rows, in a database table
    incremental: bool = False
    format: str | None = None  # "pickle" tells compare that other bytes need not mean other values
    frame: object = None  # a data frame in memory, which gets a table digest if tables are asked for
    content: bytes | None = None  # the canonical bytes of a value that has no location
    expects_producer: bool = False  # the orchestrator says that another step writes it
    pointed_to: str | None = None  # the id of the manifest that the orchestrator says wrote it


class Upstream(Struct, frozen=True, kw_only=True):
    """What the orchestrator puts before a step. Give a manifest's id, a step of this run, or a dataset."""

    manifest_id: str | None = None
    step: str | None = None  # a transformation id; each of its indices and partitions counts
    dataset: str | None = None  # its latest manifest counts
    partition: str | None = None


class StepSpec(Struct, frozen=True, kw_only=True):
    name: str  # the transformation's id
    context: Context
    run_id: str = "-"
    version: str | None = None
    seed: str | int | None = None
    arguments: Disclosure = Disclosure()
    code: tuple[Entry, ...] = ()  # from snapshot_code: files that were loaded, as they were then
    code_paths: tuple[str, ...] = ()  # files, directories and globs that the step reads when it runs
    code_root: str | None = None
    inputs: tuple[Dataset, ...] = ()
    outputs: tuple[Dataset, ...] = ()
    upstream: tuple[Upstream, ...] = ()
    unseen: tuple[str, ...] = ()  # beside those that the policy found, such as resources
    gaps: tuple[Gap, ...] = ()


def declare(dataset: Dataset, roots: Roots) -> Entry:
    """Return a dataset's entry as it is before anything is read."""
    entry = Entry(
        id=without_credentials(dataset.id) or "_",
        partition=_clean(dataset.partition),
        version=_clean(dataset.version),
        exclude=tuple(sorted(set(map(without_tokens, dataset.exclude)))),
        format=dataset.format,
        table=Table(algorithm=ALGORITHM, where=dataset.where) if dataset.where else None,
        unresolved=dataset.unresolved,
    )
    if dataset.content is not None and dataset.location is None:
        algorithms = sorted(roots.settings.algorithm)
        digests = {name: new_hasher(name, dataset.content).hexdigest() for name in algorithms}
        return replace(entry, kind="value", bytes=len(dataset.content), digests=digests, unresolved=None)
    if dataset.location is None:
        return replace(entry, unresolved=dataset.unresolved or "no-location")
    if without_tokens(dataset.location) != dataset.location and "://" not in dataset.location:
        return replace(entry, unresolved="may-hold-token")
    if dataset.root is not None:
        if path_problem(dataset.location) or not is_unicode(dataset.location):
            return replace(entry, unresolved="outside-root")
        return replace(entry, root=dataset.root, path=normal(dataset.location))
    if found := locate_table(dataset.location, roots.settings.roots):
        return replace(entry, root=found[0], path=found[1])
    try:
        root, path = roots.locate(dataset.location, dataset.fallback)
    except UnresolvedError as error:
        return replace(entry, unresolved=dataset.unresolved or error.reason)
    if without_tokens(path) != path:
        return replace(entry, unresolved="may-hold-token")
    return replace(entry, root=root, path=path)


def outline(step: StepSpec, settings: Settings) -> Run:
    """Return the facts of a step that are known without looking at any data."""
    seed = step.seed
    context = step.context
    return Run(
        run_id=without_credentials(step.run_id),
        transformation=Transformation(
            id=without_credentials(step.name), version=_clean(step.version), code=step.code
        ),
        seed=exact(seed) if isinstance(seed, int) else seed,  # type: ignore[arg-type]
        parameters=step.arguments.parameters,
        secret_refs=step.arguments.secret_refs,
        context=replace(
            context,
            environment=context.environment or settings.environment,
            job=_clean(context.job),
            step=_clean(context.step),
            partition=_clean(context.partition),
        ),
        gaps=tuple(Gap(gap.code, without_credentials(gap.subject)) for gap in step.gaps),
    )


def _clean(label: str | None) -> str | None:
    return None if label is None else without_credentials(label)
