"""Names for `unseen`: what an op's body uses that is neither an input nor config."""

import inspect
from collections.abc import Iterator
from contextlib import suppress
from types import FunctionType

from runfacts.pycode.environment import ENVIRONMENT_VARIABLES, is_location, names_in, reads_environment


def ambient_names(function: FunctionType) -> Iterator[str]:
    code = function.__code__
    names = names_in(code)
    if reads_environment(function):
        yield ENVIRONMENT_VARIABLES
    if names & {"run_tags", "get_tag"} or ("tags" in names and names & {"run", "dagster_run"}):
        yield "run tags"
    # A factory's arguments often come from a YAML file, and its code is the same whatever they are.
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # an empty cell
            if not _is_code(cell.cell_contents) and not is_location(cell.cell_contents):
                yield f"closure variable {name}"


def _is_code(value: object) -> bool:
    return inspect.isfunction(value) or inspect.isclass(value) or inspect.ismodule(value)
