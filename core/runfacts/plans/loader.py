"""Load a pipeline in a process that has no secret to find: no variables, an empty home, and a time limit.

This keeps honest code from picking up a secret by accident. It is no sandbox for hostile code.
"""

import contextlib
import json
import os
import signal
import site
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec

from runfacts.model.plan import HOMES
from runfacts.plans.compiled import DEFAULT_TIMEOUT, CompileError
from runfacts.plans.target import Target

_LOADER_PATHS = ("LD_LIBRARY_PATH", "DYLD_LIBRARY_PATH")  # some Pythons do not start without
_FIXED = {
    "TZ": "UTC",
    "PYTHONHASHSEED": "0",
    "PYTHONUTF8": "1",
    "DO_NOT_TRACK": "1",
    "DAGSTER_DISABLE_TELEMETRY": "1",
    "DBT_SEND_ANONYMOUS_USAGE_STATS": "false",
    "AWS_EC2_METADATA_DISABLED": "true",
    "AIRFLOW__CORE__LOAD_EXAMPLES": "False",
}
_START = (
    "import json, sys; request = json.load(sys.stdin); sys.path[:] = request['path']; "
    "from runfacts.plans.loader_child import serve; serve(request)"
)


class LoadResult(msgspec.Struct):
    """What the function returned, and what the load depended on."""

    result: Any = None
    error: str | None = None
    files: dict[str, str] = {}
    searches: dict[str, str] = {}
    modules: tuple[str, ...] = ()
    opened_dotenv: bool = False
    read_outside: bool = False


def run_isolated(
    function: str,
    target: Target,
    *,
    root: Path,
    environment: str | None = None,
    variables: Mapping[str, str] | None = None,
    timeout: float = DEFAULT_TIMEOUT,
) -> LoadResult:
    """Call `module:function` with a `Load`, in `root`. It returns anything that msgspec can encode.

    Raises `CompileError` if it raised, exited or ran out of time. What it printed is discarded unread.
    """
    with tempfile.TemporaryDirectory(prefix="runfacts-", ignore_cleanup_errors=True) as folder:
        scratch = Path(folder).resolve()
        request = {
            "path": [os.path.abspath(entry) for entry in sys.path if entry],
            "search": [str(root / folder) for folder in target.search_path],
            "function": function,
            "target": [target.kind, str(target.path), str(target.code_root), target.attribute],
            "root": str(root),
            "environment": environment,
            "scratch": str(scratch),
        }
        process = subprocess.Popen(
            [sys.executable, "-c", _START],
            cwd=scratch,
            env=_environment(scratch) | dict(variables or {}),
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        try:
            process.communicate(json.dumps(request).encode(), timeout)
        except subprocess.TimeoutExpired:
            raise CompileError(
                f"{target.path.name}: still loading after {timeout:g} s; --timeout allows longer"
            ) from None
        finally:
            with contextlib.suppress(OSError):  # and whatever it started
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()
        try:
            loaded = msgspec.json.decode((scratch / "answer.json").read_bytes(), type=LoadResult)
        except (OSError, msgspec.DecodeError):
            raise CompileError(
                f"{target.path.name}: Python ended with status {process.returncode} while loading it"
            ) from None
    if loaded.error:
        raise CompileError(loaded.error)
    return loaded


def _environment(scratch: Path) -> dict[str, str]:
    homes = {name: scratch / name.lower() for name in HOMES}
    for home in homes.values():
        home.mkdir()
    return {
        **_FIXED,
        **{name: str(home) for name, home in homes.items()},
        **{name: os.environ[name] for name in _LOADER_PATHS if name in os.environ},
        "PATH": os.pathsep.join([os.path.dirname(sys.executable), "/usr/local/bin", os.defpath]),
        "PYTHONUSERBASE": site.getuserbase(),
    }
