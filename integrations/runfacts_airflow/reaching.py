"""Where a task's code starts: its callable, its operator's class, and its arguments as they are written."""

import inspect
import re
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

from msgspec.structs import replace

from runfacts.adapter.code import names_in
from runfacts.adapter.recording import tracer_for, with_reach
from runfacts.adapter.steps import StepSpec
from runfacts_airflow import internals
from runfacts_airflow.arguments import ArgumentScan
from runfacts_airflow.fields import callable_of
from runfacts_airflow.internals import Task
from runfacts_airflow.loaded import TaskSnapshot
from runfacts_airflow.templates import is_date

# Parts of the context that differ on a rerun, and that no parameter records.
_OF_THIS_RUN = frozenset(
    "run_id try_number prev_start_date_success prev_end_date_success "  # noqa: SIM905
    "prev_data_interval_start_success prev_data_interval_end_success task_state_store".split()
)
_CONTEXT = frozenset(("**", "context", "dag_run", "ti", "task_instance"))  # parameters that give all of it
_DATE_IN_A_COMMAND = re.compile(r"AIRFLOW_CTX_(?:\w+_DATE|DAG_RUN_ID)")


def with_task_code(step: StepSpec, task: Task, loaded: TaskSnapshot, scan: ArgumentScan) -> StepSpec:
    """Add what a task reaches, and whether it uses its dates."""
    project, kind, body = loaded.project, internals.operator_class(task), callable_of(task)
    tracer = tracer_for(project.dag_file, project.code_root, loaded.code, _is_recorded)
    hooks = map(internals.given_arguments(task).get, ("pre_execute", "post_execute"))
    for code in filter(None, (body, *scan.functions, *hooks)):
        tracer.add_code(code, "python_callable")
    tracer.add_class_or_function(kind)
    is_decorated = str(getattr(task, "operator_name", "")).startswith("@")  # then no call names its class
    tracer.add_operator("" if is_decorated else kind.__name__, task.task_id, scan.code)
    reach = tracer.reach()
    words = {*_parameters(body), *(() if body else _words_of_operator(kind))}
    # Without the context, "ds" in the code is some column's name.
    if not body or words & _CONTEXT or any(name.endswith("get_current_context") for name in reach.libraries):
        words |= reach.words
    uses_dates = scan.references.uses_dates or any(map(is_date, words))
    uses_dates = uses_dates or any(map(_DATE_IN_A_COMMAND.search, reach.words))
    # A template file that is no longer there to be found may have held anything.
    names_a_file = any(word.endswith(tuple(task.template_ext)) for word in reach.words)
    lost = [name for name in task.template_fields if names_a_file and scan.code.get(name, "") is None]
    is_told = reach.parts and not (
        lost or reach.loses_context or scan.references.missing or reach.unseen & scan.code.keys()
    )
    step = replace(
        step,
        unseen=(*step.unseen, *lost, *(_OF_THIS_RUN & words)),
        uses_schedule=True if uses_dates else False if is_told else None,
    )
    step = with_reach(step, reach, project.settings)
    # A variable that the operator sets for its command is not the worker's.
    own = {argument.name for argument in scan.arguments if argument.origin == "environment"}
    return replace(step, readable=tuple(name for name in step.readable if name not in own))


def _is_recorded(value: object) -> bool:
    return issubclass(type(value), internals.DagParam | internals.Asset)


def _parameters(body: object) -> list[str]:
    with suppress(TypeError, ValueError):
        parameters = inspect.signature(body).parameters.values()  # type: ignore[arg-type]
        return ["**" if found.kind is found.VAR_KEYWORD else found.name for found in parameters]
    return []


def _words_of_operator(kind: type) -> Iterator[str]:
    """Yield the dates that a library's operator may take from the context by itself."""
    for base in kind.__mro__:
        if base in (internals.BaseOperator, internals.BaseSensorOperator):
            return
        for method in vars(base).values():
            if isinstance(method, FunctionType):
                code = inspect.unwrap(method).__code__
                texts = (constant for constant in code.co_consts if isinstance(constant, str))
                yield from filter(is_date, (*names_in(code), *texts))
