"""The command that verifies a manifest, with the flags that a reader would otherwise have to guess."""

import shlex

from runfacts.evidence.roots import Roots
from runfacts.model.manifest import Manifest
from runfacts.model.text import printable, without_credentials


def verify_command(manifest: Manifest, roots: Roots) -> str:
    words = ["runfacts", "verify", manifest.id, "--store", _word(roots.settings.store)]
    used = {
        entry.root for group in manifest.run.entries.values() for entry in group if entry.path is not None
    }
    for name in sorted(used, key=lambda name: name or ""):
        implicit, base = roots.implicit.get(name or ""), roots.base(name)
        if base is not None:
            shown = implicit.shell_word if implicit and implicit.shell_word else _word(base)
            words += ["--root", shown if name is None else f"{shlex.quote(name)}={shown}"]
    return " ".join(words)


def _word(location: str) -> str:
    return shlex.quote(printable(without_credentials(location) if "://" in location else location))
