"""Where an op's code starts: its body, its resources and IO managers, and its component's YAML."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import dagster as dg
from msgspec.structs import replace

from runfacts.adapter.recording import tracer_for, with_reach
from runfacts.adapter.steps import MAX_DEPTH, Argument, StepSpec
from runfacts_dagster import internals
from runfacts_dagster.project import CodeLocation

_PARTITION_WORDS = ("partition_key", "partition_time_window", "asset_partition", "dagster/partition")


class OpCode:
    """What one op reaches, which all the manifests that it leaves share."""

    def __init__(
        self,
        op: dg.OpDefinition,
        project: CodeLocation,
        resources: Iterable[dg.ResourceDefinition],
        metadata: Iterable[Mapping[str, object]],
    ) -> None:
        self._project = project
        components = {found.file: found for own in metadata for found in project.components_of(own)}.values()
        scalars = {text.lower() for component in components for text in component.scalars}
        self._code = (*project.code_of(op), *(entry for component in components for entry in component.code))
        self._environment = {name for component in components for name in component.environment}
        tracer = tracer_for(
            project.file or "<string>",
            project.code_root,
            self._code,
            lambda value: type(value) in (str, int, float, bool) and str(value).lower() in scalars,
        )
        self._is_own = tracer.add_code(internals.body_of(op))
        for component in components:
            tracer.add_text(component.file, "(component)", component.text)
        for code in (code for resource in resources for code in _code_of(resource)):
            tracer.add_class_or_function(code)
        self._reach = tracer.reach()

    def add_to(self, step: StepSpec, arguments: Iterable[Argument]) -> StepSpec:
        words = self._reach.words
        reads_tags = words & {"run_tags", "get_tag"} or ("tags" in words and words & {"run", "dagster_run"})
        uses_partition = any(word.startswith(_PARTITION_WORDS) for word in words)
        is_told = self._is_own and self._reach.parts and not self._reach.loses_context
        step = replace(
            step,
            code=self._code,
            unseen=(*step.unseen, *self._environment, *(["run tags"] if reads_tags else [])),
            uses_schedule=True if uses_partition else False if is_told else None,
        )
        references = (
            found.reference for found in arguments if found.origin == "environment" and found.reference
        )
        return with_reach(step, self._reach, self._project.settings, {*references, *self._environment})


def _code_of(resource: Any, depth: int = 0) -> Iterator[object]:
    """Yield a resource's class or function, and those of the resources inside it."""
    yield getattr(resource, "configurable_resource_cls", None) or resource.resource_fn
    for nested in getattr(resource, "nested_resources", {}).values() if depth < MAX_DEPTH else ():
        yield from _code_of(internals.wrap_resource_for_execution(nested), depth + 1)
