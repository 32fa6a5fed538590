"""A task that verifies a manifest."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

from runfacts.adapter.checking import verify_with
from runfacts.adapter.settings import RunfactsError, check_keywords, listed, printable, without_credentials
from runfacts_airflow import internals
from runfacts_airflow.instrumenting import keywords_of
from runfacts_airflow.internals import Context
from runfacts_airflow.loaded import DagSnapshot
from runfacts_airflow.task_run import id_in


class VerifyOperator(internals.BaseOperator):  # type: ignore[misc]
    """Verify a REF, and fail unless the verdict is a pass. Returns the report.

    `ref` is templated, and may also be a task's `runfacts` XCom. `chain`, `records_only`, `trust` and `plan`
    are those of `runfacts.verify`. The settings are those of the DAG's recorded tasks, beaten by `store`,
    `root`, `roots` and any others in `settings`.
    """

    template_fields: Sequence[str] = ("ref",)
    only_checks = True  # it writes nothing, so it leaves no manifest of its own

    def __init__(
        self,
        *,
        ref: Any,
        chain: bool = False,
        records_only: bool = False,
        trust: str | Sequence[str] | None = None,
        plan: str | None = None,
        store: str | None = None,
        root: str | None = None,
        roots: Mapping[str, str] | None = None,
        settings: Mapping[str, Any] | None = None,
        **kwargs: Any,
    ) -> None:
        check_keywords(settings or {})
        keys = [trust] if isinstance(trust, str | os.PathLike) else list(trust or ())
        if trust is not None and not keys:
            raise ValueError("trust names no key, so nothing would be checked")
        super().__init__(**kwargs)
        self.ref = ref
        self.checks = {"chain": chain, "records_only": records_only, "trust": keys, "plan": plan}
        given = {"store": store, "root": root, "roots": roots}
        self.overrides = {**(settings or {}), **{name: one for name, one in given.items() if one is not None}}

    def execute(self, context: Context) -> dict[str, Any]:
        ref = f"id:{found}" if (found := id_in(self.ref)) else self.ref
        if not isinstance(ref, str):
            raise internals.failure_without_retry(f"ref names no manifest: it is a {type(ref).__name__}")
        project = DagSnapshot.of(self.dag, {**keywords_of(self), **self.overrides})
        checks: dict[str, Any] = self.checks
        report = verify_with(ref, project.settings, code_root=project.code_root, **checks)
        for finding in report.findings:
            self.log.info("runfacts: %s: %s", finding.rule_id, printable(finding.message))
        if not report:
            rules = listed(sorted({one.rule_id for one in report.findings if one.severity != "info"}))
            message = f"{printable(without_credentials(ref))} did not verify ({report.status}): {rules}"
            # What could not be read may be there on a retry. What differs will still differ.
            raise (
                internals.failure_without_retry(message)
                if report.status == "fail"
                else RunfactsError(message)
            )
        return report.to_dict()
