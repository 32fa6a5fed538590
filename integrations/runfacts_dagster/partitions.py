"""Which partitions a running step writes, and which ones each of them reads."""

from typing import Any

import dagster as dg

from runfacts_dagster.internals import StepExecutionContext, partition_loading_context


def run_partition(context: StepExecutionContext) -> str | None:
    """Return the run's partition, or `first...last` for a range."""
    if not context.has_partitions:
        return None
    first, last = context.partition_key_range
    return str(first) if first == last else f"{first}...{last}"


def written_partitions(context: StepExecutionContext, key: dg.AssetKey) -> list[str | None]:
    definition = context.job_def.asset_layer.get(key).partitions_def
    if definition is None or not context.has_partitions:
        return [None]
    first, last = context.partition_key_range
    if first == last:
        return [_typed(definition, first)]
    with partition_loading_context(dynamic_partitions_store=context.instance):
        return list(definition.get_partition_keys_in_range(context.partition_key_range))


def read_partitions(
    context: StepExecutionContext, key: dg.AssetKey | None, partition: str | None, parent: dg.AssetKey
) -> list[str | None]:
    """Return the partitions of a parent that one partition of an asset, or else the whole op, depends on."""
    layer = context.job_def.asset_layer
    theirs = layer.get(parent).partitions_def
    if theirs is None:
        return [None]
    with partition_loading_context(dynamic_partitions_store=context.instance):
        if key is not None and parent in layer.get(key).parent_keys:
            ours: Any = layer.get(key).partitions_def
            subset = ours.subset_with_partition_keys([partition]) if ours and partition is not None else None
            mapping = layer.asset_graph.get_partition_mapping(key, parent)
            found = mapping.get_upstream_mapped_partitions_result_for_partitions(
                subset, ours, theirs
            ).partitions_subset
        else:
            names = (one.name for one in context.op_def.input_defs)
            name = next(
                one for one in names if layer.get_asset_key_for_node_input(context.node_handle, one) == parent
            )
            found = context.asset_partitions_subset_for_input(name, require_valid_partitions=False)
        return [_typed(theirs, one) for one in found.get_partition_keys()]


def _typed(definition: Any, partition: str) -> str:
    if isinstance(definition, dg.MultiPartitionsDefinition):
        return definition.get_partition_key_from_str(partition)
    return partition
