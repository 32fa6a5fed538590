"""The setting `checks`: an asset check that verifies an asset's manifest again."""

import os
import shlex
from collections.abc import Iterable, Iterator
from typing import Any

import dagster as dg

import runfacts
from runfacts.model.text import counted, listed
from runfacts.recording.guard import Guard
from runfacts_dagster import metadata
from runfacts_dagster.declared import dataset_id
from runfacts_dagster.project import Project

CHECK_NAME = "runfacts_verify"

_PAGE = 100
_MOST_FINDINGS = 10


def checks_for(assets: Iterable[dg.AssetsDefinition], existing: Iterable[Any], project: Project) -> list[Any]:
    taken = {key for one in existing for key in one.check_keys}
    keys = sorted({key for one in assets for key in one.keys}, key=dataset_id)
    return [
        _check(key, project)
        for key in keys
        if dg.AssetCheckKey(key, CHECK_NAME) not in taken and not project.settings.skips(dataset_id(key))
    ]


def _check(key: dg.AssetKey, project: Project) -> Any:
    @dg.asset_check(
        asset=key, name=CHECK_NAME, description="The asset, its inputs and its code match its manifest."
    )
    def verify_again(context: dg.AssetCheckExecutionContext) -> dg.AssetCheckResult:
        found, guard = [], Guard(f"the check of {dataset_id(key)}", strict=False, warn=context.log.warning)
        with guard():
            found = [_verify(one.metadata, project) for one in _materializations(context, key)]
        return _result(found or [("incomplete", [guard.problem or "The asset has not been materialized."])])

    return verify_again


def _materializations(context: dg.AssetCheckExecutionContext, key: dg.AssetKey) -> Iterator[Any]:
    """Yield what this run materialized. If it only checks, yield the latest one of its partition."""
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
    if not is_own:
        partition = run.tags.get("dagster/partition")
        is_partitioned = context.job_def.asset_layer.get(key).partitions_def is not None
        wanted = dg.AssetRecordsFilter(
            key, asset_partitions=[partition] if partition and is_partitioned else None
        )
        for record in context.instance.fetch_materializations(wanted, limit=1).records:
            yield record.asset_materialization


def _start_of(context: dg.AssetCheckExecutionContext) -> float | None:
    record = context.instance.get_run_record_by_id(context.run.run_id)
    return record.create_timestamp.timestamp() - 1 if record else None


def _verify(given: Any, project: Project) -> tuple[str, list[str]]:
    if metadata.MANIFEST_ID not in given:
        return "incomplete", ["The materialization names no manifest."]
    # An IO manager's root is known only to the step that used it, which left it in the verify command.
    words = shlex.split(given[metadata.VERIFY].value)
    flags = (words[index + 1].partition("=") for index, word in enumerate(words) if word == "--root")
    settings = project.settings
    implicit = {name: os.path.expandvars(base) for name, _, base in flags if name.startswith("io.")}
    roots = {"fs": "/", "code": project.code_root, **implicit, **settings.roots}
    report = runfacts.verify(
        f"id:{given[metadata.MANIFEST_ID].value}", store=settings.store, root=settings.root, roots=roots
    )
    return report.status, [] if report else [finding.message for finding in report.findings]


def _result(found: list[tuple[str, list[str]]]) -> dg.AssetCheckResult:
    statuses = {status for status, _ in found}
    messages = [message for _, group in found for message in group]
    status = next(one for one in ("incomplete", "fail", "pass") if one in statuses)
    return dg.AssetCheckResult(
        passed=status == "pass",
        severity=dg.AssetCheckSeverity.WARN if status == "incomplete" else dg.AssetCheckSeverity.ERROR,
        description=listed(messages, _MOST_FINDINGS) or f"Verified {counted(len(found), 'manifest')}.",
        metadata={"runfacts/status": status},
    )
