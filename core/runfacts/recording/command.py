"""The command that verifies a manifest, with the flags that a reader would otherwise have to guess."""

import os
import re
import shlex

from runfacts.evidence.roots import Roots, outer_root
from runfacts.model.manifest import Manifest
from runfacts.model.text import printable, without_credentials


def verify_command(manifest: Manifest, roots: Roots) -> str:
    words = ["runfacts", "verify", manifest.id, "--store", _word(roots.settings.store)]
    used = {
        outer_root(entry.root)
        for group in manifest.run.entries.values()
        for entry in group
        if entry.path is not None
    }
    for name in sorted(used, key=lambda name: name or ""):
        if (base := roots.base(name)) is not None:
            shown = roots.shell_word(name) or _word(base)
            words += ["--root", shown if name is None else f"{shlex.quote(name)}={shown}"]
    return " ".join(words)


def managers_roots_in(command: str) -> dict[str, str]:
    """Read the `io.*` roots back from a verify command: only the step that used them knew them."""
    words = shlex.split(command)
    flags = (words[index + 1].partition("=") for index, word in enumerate(words) if word == "--root")
    roots = {name: os.path.expandvars(base) for name, _, base in flags if name.startswith("io.")}
    # A placeholder, or a variable that is not set here, leaves its root unmapped.
    return {name: base for name, base in roots.items() if not re.search(r"(^|:///)(BASE$|\$)", base)}


def _word(location: str) -> str:
    return shlex.quote(printable(without_credentials(location) if "://" in location else location))
