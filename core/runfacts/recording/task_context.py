"""The orchestrator's task that a command runs in, as the variables of Airflow or Dagster Pipes tell it."""

import binascii
import zlib
from collections.abc import Mapping
from typing import NamedTuple

import msgspec

from runfacts.errors import SettingsError
from runfacts.model.manifest import Context, Count, Name
from runfacts.model.policy import LOGICAL_DATE, PARTITION, Argument

PIPES_VARIABLE = "DAGSTER_PIPES_CONTEXT"
_MAX_CONTEXT_BYTES = 1 << 26


class Task(NamedTuple):
    """Where a command stands in an orchestrator's run."""

    name: str
    run_id: str
    context: Context
    schedule: tuple[Argument, ...]  # its date or partition


class _PipesContext(msgspec.Struct):
    run_id: Name
    job_name: str | None = None
    asset_keys: list[str] | None = None
    partition_key: str | None = None
    retry_number: Count = 0


class _PipesParameters(msgspec.Struct):
    data: _PipesContext | None = None
    path: str | None = None


def task_in(env: Mapping[str, str]) -> Task | None:
    """Return the task that these variables name. Raises SettingsError if Dagster's cannot be read."""
    if env.get(PIPES_VARIABLE):
        return _dagster_task(_read_pipes(env[PIPES_VARIABLE]))
    dag, task, run_id, attempt, date = (
        env.get(f"AIRFLOW_CTX_{name}", "")
        for name in ("DAG_ID", "TASK_ID", "DAG_RUN_ID", "TRY_NUMBER", "LOGICAL_DATE")
    )
    if not run_id:
        return None
    date = date or env.get("AIRFLOW_CTX_EXECUTION_DATE", "")  # Airflow 2's name
    context = Context(
        orchestrator="airflow",
        job=dag or None,
        step=task or None,
        attempt=int(attempt) if attempt.isdecimal() and len(attempt) < 10 else None,
    )
    schedule = (Argument(LOGICAL_DATE, date, "label"),) if date else ()
    return Task(".".join(filter(None, (dag, task))), run_id, context, schedule)


def _dagster_task(pipes: _PipesContext) -> Task:
    name = min(pipes.asset_keys or [pipes.job_name or ""])
    context = Context(
        orchestrator="dagster",
        job=pipes.job_name,
        step=name or None,
        partition=pipes.partition_key,
        attempt=pipes.retry_number + 1,
    )
    schedule = (Argument(PARTITION, pipes.partition_key, "label"),) if pipes.partition_key else ()
    return Task(name, pipes.run_id, context, schedule)


def _read_pipes(encoded: str) -> _PipesContext:
    try:
        text = zlib.decompressobj().decompress(binascii.a2b_base64(encoded), _MAX_CONTEXT_BYTES)
        given = msgspec.json.decode(text, type=_PipesParameters)
        if given.data is not None:
            return given.data
        with open(given.path or "", "rb") as file:
            return msgspec.json.decode(file.read(_MAX_CONTEXT_BYTES), type=_PipesContext)
    except (ValueError, OSError, zlib.error, msgspec.MsgspecError):
        raise SettingsError(f"{PIPES_VARIABLE} holds no context, and names no file here that does") from None
