"""Reading a dbt project and its runs. A pipeline without dbt does not load this."""

from runfacts.observing.children.words import Invocation
from runfacts.observing.dbt.nodes import Model, Project, is_file
from runfacts.observing.dbt.options import BUILDING, command_of, options_of
from runfacts.observing.dbt.runs import DbtRun

__all__ = ["BUILDING", "DbtRun", "Invocation", "Model", "Project", "command_of", "is_file", "options_of"]
