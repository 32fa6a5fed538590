"""What `compile` and `doctor` need of an orchestrator, and give it."""

from runfacts.model import plan
from runfacts.model.plan import Draft, Schedule, Step, Stream
from runfacts.plans.compiled import Compiled, CompileError
from runfacts.plans.doctor import Advice, Checkup, Shortcoming, checkup, shortcomings
from runfacts.plans.drafting import Drafter, common_part
from runfacts.plans.integrations import FileCompiler, Integration
from runfacts.plans.loader_child import Load
from runfacts.plans.sources import SourceLog
from runfacts.plans.target import Target, existing_path

__all__ = [
    "Advice", "Checkup", "CompileError", "Compiled", "Draft", "Drafter", "FileCompiler", "Integration",
    "Load", "Schedule", "Shortcoming", "SourceLog", "Step", "Stream", "Target", "checkup", "common_part",
    "existing_path", "plan", "shortcomings",
]  # fmt: skip
