"""The command that verifies a manifest, with the flags that a reader would otherwise have to guess."""

import os
import re
import shlex

from runfacts.evidence.roots import Roots, is_implicit, outer_root
from runfacts.model.manifest import Manifest
from runfacts.model.text import printable, without_credentials


def verify_command(manifest: Manifest, roots: Roots) -> str:
    words = ["runfacts", "verify", manifest.id, "--store", _word(roots.settings.store)]
    for name, base in _roots_of(manifest, roots).items():
        shown = roots.shell_word(name) or _word(base)
        words += ["--root", shown if name is None else f"{shlex.quote(name)}={shown}"]
    return " ".join(words)


def implicit_roots(manifest: Manifest, roots: Roots) -> dict[str, str]:
    """Return the roots of a manifest that no setting names. A base from the environment stays "$NAME"."""
    found = {
        name: (roots.shell_word(name) or "").replace('"', "")
        or (without_credentials(base) if "://" in base else base)
        for name, base in _roots_of(manifest, roots).items()
        if name and is_implicit(name)
    }
    return {name: base for name, base in found.items() if not re.search(r"(^|:///)BASE$", base)}


def _roots_of(manifest: Manifest, roots: Roots) -> dict[str | None, str]:
    entries = (entry for group in manifest.run.entries.values() for entry in group if entry.path is not None)
    used = sorted({outer_root(entry.root) for entry in entries}, key=lambda name: name or "")
    return {name: base for name in used if (base := roots.base(name)) is not None}


def managers_roots_in(command: str) -> dict[str, str]:
    """Read the `io.*` roots back from a verify command: only the step that used them knew them."""
    words = shlex.split(command)
    flags = (words[index + 1].partition("=") for index, word in enumerate(words) if word == "--root")
    roots = {name: os.path.expandvars(base) for name, _, base in flags if name.startswith("io.")}
    # A placeholder, or a variable that is not set here, leaves its root unmapped.
    return {name: base for name, base in roots.items() if not re.search(r"(^|:///)(BASE$|\$)", base)}


def _word(location: str) -> str:
    return shlex.quote(printable(without_credentials(location) if "://" in location else location))
