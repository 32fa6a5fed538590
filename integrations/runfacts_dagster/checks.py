"""The setting `checks`: an asset check that verifies an asset's manifest again."""

import re
import zlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import dagster as dg

from runfacts.adapter.recording import Guard, log_warning, managers_roots_in
from runfacts.adapter.settings import counted, listed, printable
from runfacts.adapter.steps import RULES
from runfacts_dagster import metadata
from runfacts_dagster.declared import dataset_id
from runfacts_dagster.internals import partition_loading_context
from runfacts_dagster.project import CodeLocation

CHECK_NAME = "runfacts_verify"

_PAGE = 100
_MOST_FINDINGS = 10
_NOT_MATERIALIZED = "The asset, or a partition of this run, has not been materialized."


class _Answer(NamedTuple):
    status: str
    messages: list[str]
    is_mismatch: bool = False  # an incomplete report can hold one too


def checks_for(
    assets: Sequence[dg.AssetsDefinition], existing: Iterable[Any], project: CodeLocation
) -> list[Any]:
    taken = {key for one in (*assets, *existing) for key in one.check_keys}
    checks = []
    for key in sorted({key for one in assets for key in one.keys}, key=dataset_id):
        if dg.AssetCheckKey(key, CHECK_NAME) in taken or project.settings.skips(dataset_id(key)):
            continue
        try:
            checks.append(_check(key, project))
        except dg.DagsterInvalidDefinitionError:
            log_warning(f"runfacts: Dagster allows no check on a key such as {printable(dataset_id(key))}")
    return checks


def _check(key: dg.AssetKey, project: CodeLocation) -> Any:
    description = "The asset, its inputs and its code match its manifest."

    @dg.multi_asset_check(
        name=_op_name(key), specs=[dg.AssetCheckSpec(CHECK_NAME, asset=key, description=description)]
    )
    def verify_again(context: dg.AssetCheckExecutionContext) -> Iterator[dg.AssetCheckResult]:
        found, guard = [], Guard(f"the check of {dataset_id(key)}", strict=False, warn=context.log.warning)
        with guard():
            found = [_verify(one, project) for one in _materializations(context, key)]
        yield _result(found or [_Answer("incomplete", [guard.problem or _NOT_MATERIALIZED])])

    return verify_again


def _op_name(key: dg.AssetKey) -> str:
    """Dagster's own name would be the same for `a-b` and `a_b`, and the code location would not load."""
    name = re.sub(r"\W", "_", "__".join(key.path), flags=re.ASCII)
    if name.split("__") != list(key.path):
        name += f"_{zlib.crc32(key.to_string().encode()):08x}"
    return f"{name}_{CHECK_NAME}"


def _materializations(context: dg.AssetCheckExecutionContext, key: dg.AssetKey) -> Iterator[Any]:
    """Yield what this run materialized. If it only checks, yield each partition's latest, or None."""
    run, cursor, is_own = context.run, None, False
    while True:
        page = context.instance.fetch_materializations(
            dg.AssetRecordsFilter(key, after_timestamp=_start_of(context)), limit=_PAGE, cursor=cursor
        )
        for record in (one for one in page.records if one.run_id == run.run_id):
            is_own = True
            yield record.asset_materialization
        if not page.has_more:
            break
        cursor = page.cursor
    for partition in () if is_own else _partitions(context, key):
        wanted = dg.AssetRecordsFilter(key, asset_partitions=None if partition is None else [partition])
        records = context.instance.fetch_materializations(wanted, limit=1).records
        yield records[0].asset_materialization if records else None


def _partitions(context: dg.AssetCheckExecutionContext, key: dg.AssetKey) -> Sequence[str | None]:
    definition, tags = context.job_def.asset_layer.get(key).partitions_def, context.run.tags
    if definition is None:
        return [None]
    first, last = (tags.get(f"dagster/asset_partition_range_{end}") for end in ("start", "end"))
    if first is None or last is None:
        return [tags.get("dagster/partition")]
    with partition_loading_context(dynamic_partitions_store=context.instance):
        return definition.get_partition_keys_in_range(dg.PartitionKeyRange(first, last))


def _start_of(context: dg.AssetCheckExecutionContext) -> float | None:
    record = context.instance.get_run_record_by_id(context.run.run_id)
    return record.create_timestamp.timestamp() - 1 if record else None


def _verify(materialization: Any, project: CodeLocation) -> _Answer:
    if materialization is None:
        return _Answer("incomplete", [_NOT_MATERIALIZED])
    given = materialization.metadata
    if metadata.MANIFEST_ID not in given:
        return _Answer("incomplete", ["The materialization names no manifest."])
    ref, roots = f"id:{given[metadata.MANIFEST_ID].value}", managers_roots_in(given[metadata.VERIFY].value)
    from runfacts.adapter.checking import verify_with

    report = verify_with(ref, project.settings, code_root=project.code_root, roots=roots)
    mismatches = [
        one for one in report.findings if one.severity == "error" and not RULES[one.rule_id].incomplete
    ]
    messages = [] if report else [one.message for one in dict.fromkeys((*mismatches, *report.findings))]
    return _Answer(report.status, messages, bool(mismatches))


def _result(found: list[_Answer]) -> dg.AssetCheckResult:
    found = sorted(found, key=lambda one: not one.is_mismatch)
    statuses = {one.status for one in found}
    messages = list(dict.fromkeys(message.removesuffix(".") for one in found for message in one.messages))
    status = next(one for one in ("incomplete", "fail", "pass") if one in statuses)
    is_warning = status == "incomplete" and not found[0].is_mismatch
    return dg.AssetCheckResult(
        passed=status == "pass",
        severity=dg.AssetCheckSeverity.WARN if is_warning else dg.AssetCheckSeverity.ERROR,
        description=listed(messages, _MOST_FINDINGS) or f"Verified {counted(len(found), 'manifest')}.",
        metadata={"runfacts/status": status},
    )
