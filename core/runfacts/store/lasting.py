"""Keeping the default store out of places that are known to vanish."""

import os

from msgspec.structs import replace

from runfacts.settings import STORE_NAME, Settings

_IN_MEMORY_OR_IMAGE = ("tmpfs", "overlay", "ramfs")


def outside_folder(settings: Settings, folder: str, home: str) -> Settings:
    """Move a default store out of a checkout that the orchestrator deletes, to its home."""
    if settings.store_is_default and is_inside(settings.store, folder):
        return replace(settings, store=os.path.join(home, STORE_NAME))
    return settings


def outside_container(settings: Settings, home: str | None, container: str) -> Settings:
    """Move a default store onto a mounted volume or, if it has none to go to, note that it would be lost."""
    if not settings.store_is_default:
        return settings
    for store in (settings.store, *([os.path.join(home, STORE_NAME)] if home else [])):
        if is_on_a_volume(store):
            return replace(settings, store=store)
    problem = f"no store is set, and the default one would vanish with {container}"
    return replace(settings, store_problem=f"{problem}; set `store` to a URL or a volume")


def is_inside(path: str, folder: str) -> bool:
    return os.path.join(os.path.realpath(path), "").startswith(os.path.join(os.path.realpath(folder), ""))


def is_on_a_volume(path: str) -> bool:
    """Tell whether a path lies on something that was mounted into this container, and outlives it."""
    try:
        with open("/proc/self/mountinfo", errors="replace") as file:
            mounts = [line.split() for line in file]
    except FileNotFoundError:
        return False
    holding = [mount for mount in mounts if is_inside(path, mount[4].replace("\\040", " "))]
    mount = max(reversed(holding), key=lambda mount: len(mount[4]), default=None)
    if mount is None or mount[4] in ("/", "/tmp") or "kubernetes.io~empty-dir" in mount[3]:
        return False
    return mount[mount.index("-") + 1] not in _IN_MEMORY_OR_IMAGE
