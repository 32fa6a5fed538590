"""The inside of the process that `loader` starts."""

import importlib
import inspect
import os
import re
import sys
import traceback
from pathlib import Path
from typing import Any

import msgspec

from runfacts.errors import RunfactsError
from runfacts.plans.compiled import CompileError
from runfacts.plans.loader import LoadResult
from runfacts.plans.sources import SourceLog
from runfacts.plans.target import Target
from runfacts.plans.watch import NetworkRefusedError, Watch
from runfacts.pycode.files import load_failure

_ASSIGNMENT = re.compile(
    r"""^\s*(?:export\s+)?(\w+)\s*=\s*(?:"([^"]*)"|'([^']*)'|(.*?)(?:\s+#.*)?\s*$)""", re.M
)


class Load:
    """What a function that runs in isolation is given."""

    def __init__(self, target: Target, root: Path, environment: str | None, scratch: Path) -> None:
        self.target = target
        self.environment = environment
        self.scratch = scratch
        self.sources = SourceLog(root)
        self.watch = Watch(self.sources, target.path, scratch)
        self._variables = dict(os.environ)

    def dotenv_values(self) -> dict[str, str]:
        """Map each value of a `.env` that the pipeline opened to its variable, so that it can be kept out."""
        if not self.watch.dotenv_files:
            return {}
        values = {value: name for name, value in os.environ.items() if self._variables.get(name) != value}
        for file in sorted(self.watch.dotenv_files):
            for name, *spellings in _ASSIGNMENT.findall(Path(file).read_text(errors="replace")):
                values["".join(spellings)] = name
        return values

    def imported_files(self) -> set[str]:
        """Airflow runs each DAG file under a made-up name. Such a file is the code of its own tasks only."""
        modules = (one for name, one in list(sys.modules.items()) if not name.startswith("unusual_prefix_"))
        files = (inspect.getattr_static(module, "__file__", None) for module in modules)
        return {name for file in files if isinstance(file, str) and (name := self._project_file(file))}

    def explain(
        self,
        error: BaseException,
    ) -> str:
        """Say where a load failed and with what kind of error. The error's own text may hold a secret."""
        if isinstance(error, RunfactsError):
            return str(error)
        error, file, line = load_failure(error, self._project_file)
        frames = traceback.extract_tb(error.__traceback__)
        if file or not frames:
            where = f"{self._project_file(file)}, line {line}" if file else self.target.path.name
        else:
            library = "/".join(Path(frames[-1].filename).parts[-2:])
            where = f"{self.target.path.name}, in {library}, line {frames[-1].lineno}"
        return f"{where}: {type(error).__name__} while loading{_hint(error, frames)}"

    def _project_file(self, path: str) -> str | None:
        return self.watch.in_project(path) if os.path.isabs(path) else None


def _hint(error: BaseException, frames: traceback.StackSummary) -> str:
    if isinstance(error, ModuleNotFoundError) and error.name:
        return f": {error.name} is not installed"
    if isinstance(error, KeyError) and frames and Path(frames[-1].filename).name in ("os.py", "<frozen os>"):
        return (
            f": it reads the variable {error.args[0]}, and none is passed on from the shell; "
            "give a plain value under `env` in runfacts.toml"
        )
    cause: BaseException | None = error
    for _ in range(20):
        if isinstance(cause, NetworkRefusedError):
            return ": it connects to a server, and a plan may depend only on the project's files"
        cause = cause and (cause.__cause__ or cause.__context__)
    return ""


def serve(request: dict[str, Any]) -> None:
    kind, path, code_root, attribute = request["target"]
    target = Target(kind, Path(path), Path(code_root), attribute)
    load = Load(target, Path(request["root"]), request["environment"], Path(request["scratch"]))
    try:
        function = _import_function(request["function"], kind)
        os.chdir(load.sources.root)
        sys.path.insert(0, code_root)
        sys.path += request["search"]
        sys.path_importer_cache.clear()  # so that the project's folders are listed while we watch
        load.watch.start()
        result = function(load)
        load.watch.stop()
        answer = LoadResult(
            result=result,
            files=load.sources.files,
            searches=load.sources.searches,
            modules=tuple(sorted(load.imported_files() & load.sources.files.keys())),
            opened_dotenv=bool(load.watch.dotenv_files),
            read_outside=load.watch.read_outside,
        )
        encoded = msgspec.json.encode(answer)
    except BaseException as error:
        load.watch.stop()
        encoded = msgspec.json.encode(LoadResult(error=load.explain(error)))
    (load.scratch / "answer.json").write_bytes(encoded)
    os._exit(0)  # without waiting for the pipeline's threads and exit handlers


def _import_function(name: str, kind: str) -> Any:
    module, _, function = name.partition(":")
    try:
        return getattr(importlib.import_module(module), function)
    except ModuleNotFoundError as error:
        raise CompileError(f"{error.name} is not installed: pip install 'runfacts[{kind}]'") from None
