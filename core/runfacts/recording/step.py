"""How an integration describes a step. Recording, `doctor` and `compile` all start from this."""

from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from runfacts.evidence.datasets import Dataset, clean_label
from runfacts.model.manifest import Context, Entry, Gap, Run, Transformation, exact
from runfacts.model.policy import Disclosure
from runfacts.model.text import without_credentials
from runfacts.settings import Settings

if TYPE_CHECKING:  # parsing a DAG loads this module
    from runfacts.pycode.reach import Reach


class Upstream(Struct, frozen=True, kw_only=True):
    """What the orchestrator puts before a step. Give a manifest's id, a step of this run, or a dataset."""

    manifest_id: str | None = None
    step: str | None = None  # a transformation id; each of its indices and partitions counts
    dataset: str | None = None  # its latest manifest counts
    partition: str | None = None


class StepSpec(Struct, frozen=True, kw_only=True):
    """A step as an integration describes it, before any data is looked at."""

    name: str  # the transformation's id
    context: Context
    run_id: str = "-"
    version: str | None = None
    seed: str | int | None = None
    arguments: Disclosure = Disclosure()
    code: tuple[Entry, ...] = ()  # from snapshot_code: files that were loaded, as they were then
    code_paths: tuple[str, ...] = ()  # files, directories and globs that the step reads when it runs
    code_root: str | None = None
    folders: tuple[str, ...] = ()  # that belong to the project, beside the code root and the roots
    secret_files: tuple[str, ...] = ()  # such as a secrets backend's
    reach: "Reach | None" = None  # from `with_reach`, as is the next
    readable: tuple[str, ...] = ()  # environment variables that it uses, whose values are parameters
    uses_schedule: bool | None = None  # whether it uses its dates or its partition
    inputs: tuple[Dataset, ...] = ()
    outputs: tuple[Dataset, ...] = ()
    upstream: tuple[Upstream, ...] = ()
    unseen: tuple[str, ...] = ()  # beside those that the policy found, such as resources
    gaps: tuple[Gap, ...] = ()


def outline(step: StepSpec, settings: Settings) -> Run:
    """Return the facts of a step that are known without looking at any data."""
    seed = step.seed
    context = step.context
    return Run(
        run_id=without_credentials(step.run_id),
        transformation=Transformation(
            id=without_credentials(step.name), version=clean_label(step.version), code=step.code
        ),
        seed=exact(seed) if isinstance(seed, int) else seed,  # type: ignore[arg-type]
        parameters=step.arguments.parameters,
        secret_refs=step.arguments.secret_refs,
        context=replace(
            context,
            environment=context.environment or settings.environment,
            job=clean_label(context.job),
            step=clean_label(context.step),
            partition=clean_label(context.partition),
        ),
        gaps=tuple(Gap(gap.code, without_credentials(gap.subject)) for gap in step.gaps),
    )
