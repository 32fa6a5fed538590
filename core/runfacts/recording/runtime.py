"""What else could change a step's outputs: the interpreter, the packages and the project's modules."""

import os
import platform
import re
import subprocess
import sys
from functools import lru_cache
from pathlib import Path

from msgspec.structs import replace

from runfacts.model.canonical import Listing, listing_digest
from runfacts.model.listings import package_listing
from runfacts.model.manifest import Runtime
from runfacts.model.text import printable, without_credentials
from runfacts.observing.libraries import compiled_libraries
from runfacts.pycode.packages import distributions_of
from runfacts.pycode.project import project_listing
from runfacts.recording.step import StepSpec

_INSTALLED = re.compile(r"([A-Za-z0-9_.]+)-([^-]+)(?:-py[0-9.]+)?\.(?:dist|egg)-info")
_GIT_SECONDS = 5


def observe_runtime(step: StepSpec) -> tuple[Runtime, dict[str, Listing]]:
    """Return the runtime, and the listing behind its `project` digest."""
    modules = project_listing(step.code_root, step.code) if step.code_root else []
    project = listing_digest(modules, "blake3") if modules else None
    imports = distributions_of(step.reach.libraries if step.reach else ())
    unseen = {*step.arguments.unseen, *map(without_credentials, step.unseen), *compiled_libraries(imports)}
    runtime = Runtime(
        python=platform.python_version(),
        packages=installed_packages(),
        revision=_revision(step.code_root) if step.code_root else None,
        project=project,
        imports=imports,
        uses_schedule=step.uses_schedule,
        unseen=tuple(sorted(unseen - {*step.readable})),
    )
    return runtime, {project: modules} if project else {}


def share_packages(runtime: Runtime) -> tuple[Runtime, dict[str, Listing]]:
    """Move the packages, which would be most of every manifest, into a listing. The imported ones stay."""
    digest, listing = _listed(tuple(runtime.packages.items()))
    imported = {name: version for name, version in runtime.packages.items() if name in runtime.imports}
    return replace(runtime, packages=imported, installed=digest), {digest: listing}


@lru_cache(maxsize=1)
def _listed(packages: tuple[tuple[str, str], ...]) -> tuple[str, Listing]:
    listing = package_listing(dict(packages))
    return listing_digest(listing, "blake3"), listing


def installed_packages() -> dict[str, str]:
    """List everything installed: what is imported depends on which steps this process ran before."""
    packages: dict[str, str] = {}
    for folder in map(str, reversed(sys.path)):  # the first folder wins, as in an import
        if os.path.isdir(folder) and os.access(folder, os.R_OK):
            packages |= _packages_in(folder, os.stat(folder).st_ctime_ns)
    return packages


@lru_cache(maxsize=64)
def _packages_in(folder: str, changed_ns: int) -> dict[str, str]:
    """The folders' names are enough, and importlib.metadata takes a hundred times as long."""
    names = sorted((name for name in os.listdir(folder) if name.endswith("-info")), reverse=True)
    return {
        found[1].replace("_", "-").replace(".", "-").lower(): printable(found[2])
        for found in filter(None, map(_INSTALLED.fullmatch, names))
    }


@lru_cache(maxsize=16)
def _revision(folder: str) -> str | None:
    if not any(os.path.exists(parent / ".git") for parent in (Path(folder), *Path(folder).parents)):
        return None  # spares a process
    try:
        done = subprocess.run(
            ["git", "-C", folder, "rev-parse", "--verify", "HEAD"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_GIT_SECONDS,
            check=True,
        )
    except (FileNotFoundError, PermissionError, subprocess.SubprocessError):
        return None
    return done.stdout.decode().strip()
