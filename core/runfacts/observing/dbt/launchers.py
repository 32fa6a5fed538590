"""Noticing dbt in the step's own process, and leaving out the files of the libraries that launch it."""

import functools
import os
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from runfacts.observing.children.commands import Commands
from runfacts.observing.imports import when_imported
from runfacts.observing.listener import Listener, current_listener, watch

P = TypeVar("P")


class OnlyDbt(Listener):
    """Stands in for a step's listener while a library copies a project and starts dbt in it."""

    def __init__(self, step: Listener) -> None:
        super().__init__(step.settings)
        self.follows_children = False
        self._step = step

    def part(self, kind: Callable[[Any], P]) -> P:
        from runfacts.observing.dbt.runs import DbtRuns

        return self._step.part(kind) if kind is DbtRuns else super().part(kind)

    def may_open(self, path: str) -> bool:
        return False


def install() -> None:
    """Watch dbt's Python API, Cosmos and dagster-dbt, each once it is imported."""
    when_imported("dbt.cli.main", _watch_runner)
    for module, owner, name in (
        ("cosmos.operators.local", "AbstractDbtLocalBase", "build_and_run_cmd"),
        ("dagster_dbt.core.resource", "DbtCliResource", "cli"),
        ("dagster_dbt.core.dbt_event_iterator", None, "_fetch_row_count_metadata"),
        ("dagster_dbt.core.dbt_event_iterator", None, "_fetch_column_metadata"),
    ):
        when_imported(module, functools.partial(_hear_only_dbt, owner, name))


def _hear_only_dbt(owner_name: str | None, name: str, module: ModuleType) -> None:
    owner = getattr(module, owner_name) if owner_name else module
    launch = getattr(owner, name)

    @functools.wraps(launch)
    def launching(*arguments: Any, **named: Any) -> Any:
        listener = current_listener()
        with watch(listener and OnlyDbt(listener)):
            return launch(*arguments, **named)

    setattr(owner, name, launching)


def _watch_runner(module: ModuleType) -> None:
    invoke = module.dbtRunner.invoke

    @functools.wraps(invoke)
    def invoking(runner: object, args: Any, **flags: Any) -> Any:
        listener = current_listener()
        if listener is None or not isinstance(args, list):
            return invoke(runner, args, **flags)
        words = ["dbt", *map(str, args)]
        for flag, value in flags.items():
            words += [
                f"--{flag.replace('_', '-')}",
                *map(str, value if isinstance(value, list | tuple) else [value]),
            ]
        commands = listener.part(Commands)
        with commands.starting(words, os.curdir, dict(os.environ), follow=False) as command:
            result = invoke(runner, args, **flags)
        commands.ended(command)
        return result

    module.dbtRunner.invoke = invoking
