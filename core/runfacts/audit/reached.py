"""How the code that a step reaches differs between two runs, by file and argument. No I/O."""

from collections.abc import Sequence
from typing import NamedTuple

from runfacts.audit.advice import pathspecs
from runfacts.audit.pairs import Pair
from runfacts.model.manifest import Run
from runfacts.model.text import listed

# The parts that are no function or class. One that lies in a function has that function's name before it.
_WORDS = {
    "(module)": "its top-level statements",
    "(main)": "what it runs as a script",
    "(all)": "a part that cannot be told",
    "(operator)": "the choice of operator",
    "(component)": "the component's settings",
    "(block)": "the recorded block",
    "(body)": "the body",
}
# Of code that only one of the runs reaches, and that nobody edited.
_USE = {"added": "is now used", "removed": "is no longer used"}


class CodeChange(NamedTuple):
    """A file whose reached code differs, or an operator's argument that does."""

    name: str  # a path, or "argument NAME"
    detail: str  # completes a sentence that starts with the name
    files: tuple[str, ...]  # the edited files that can hold the change
    parts: tuple[str, ...] = ()  # the functions and classes concerned


class ReachedCode(NamedTuple):
    """What the digests of the reached code settle."""

    changes: list[CodeChange]
    harmless: list[str]  # files that were edited only where the step does not reach
    by_bytes: list[Pair]  # the code entries on which they have nothing to add


def compare_reached(baseline: Run, candidate: Run, code: Sequence[Pair]) -> ReachedCode:
    before, after = baseline.transformation.reached, candidate.transformation.reached
    if not (before and after):
        return ReachedCode([], [], list(code))
    old_paths, new_paths = code_paths(baseline), code_paths(candidate)
    settled = [
        pair
        for pair in code
        if pair.verdict != "same"
        and (pair.baseline is None or pair.baseline.path in old_paths.values())
        and (pair.candidate is None or pair.candidate.path in new_paths.values())
    ]
    edited = [pair.entry.name for pair in settled if pair.baseline and pair.candidate]
    paths = old_paths | new_paths
    parts: dict[str, dict[str, list[str]]] = {}  # by file or argument, then by what happened to them
    differing = sorted(
        {key for key, _ in before.items() ^ after.items()} - _lost(baseline) - _lost(candidate)
    )
    has_changed_part = any(key in before and key in after for key in differing)
    for key in differing:
        file, name = _split(key)
        how = "added" if key not in before else "removed" if key not in after else "changed"
        path = paths.get(file, file) if file else key
        # To start or stop calling an unedited helper is the caller's change.
        if how == "changed" or not file or path in edited or not has_changed_part:
            parts.setdefault(path, {}).setdefault(how, []).append(name)
    # A Python constant has no digest of its own, so an edit to one shows in the parts that use it.
    elsewhere = tuple(path for path in edited if path not in parts and path.endswith(".py"))
    changes = [
        _in_argument(path, next(iter(names)), tuple(edited) if path.startswith("argument ") else ())
        if path in differing
        else _in_file(path, names, path in edited, elsewhere if path.endswith(".py") else ())
        for path, names in parts.items()
    ]
    blamed = {file for change in changes for file in change.files}
    return ReachedCode(
        changes,
        [path for path in edited if path not in blamed],
        [pair for pair in code if pair not in settled],
    )


def _lost(run: Run) -> set[str]:
    """Name the arguments that a run had and could not read, as when a template's file has changed since."""
    unseen = run.runtime.unseen if run.runtime else ()
    return {f"argument {name}" for name in unseen} - run.transformation.reached.keys()


def git_diff(baseline: Run, candidate: Run, files: Sequence[str]) -> str | None:
    """Return the advice to look at an edit in git, if the runs were of two revisions."""
    before, after = (run.runtime.revision if run.runtime else None for run in (baseline, candidate))
    if not (before and after) or before == after:
        return None
    return f"See the edit: git diff {before[:12]} {after[:12]}{pathspecs(files)}"


def _split(key: str) -> tuple[str, str]:
    """Return a part's file, which an argument lacks, and its name."""
    file, _, name = ("", "", key) if key.startswith("argument ") else key.rpartition(":")
    return file, name


def code_paths(run: Run) -> dict[str, str]:
    """Find the code entry of each file that parts lie in. The two may be named from different folders."""
    paths = [entry.path for entry in run.transformation.code if entry.path and not entry.is_tree]
    found = {}
    for file in {_split(key)[0] for key in run.transformation.reached} - {""}:
        fitting = [path for path in paths if f"/{path}".endswith(f"/{file}") or file.endswith(f"/{path}")]
        if fitting:
            found[file] = min((abs(len(path) - len(file)), path) for path in fitting)[1]
    return found


def _in_words(part: str) -> str:
    owner, _, last = part.rpartition(".")
    return part if last not in _WORDS else _WORDS[last] + (f" of {owner}" if owner else "")


def _in_argument(name: str, how: str, edited: tuple[str, ...]) -> CodeChange:
    detail = how if how == "changed" else f"was {how}" if name.startswith("argument ") else _USE[how]
    return CodeChange(name, detail + (f" in {' or '.join(edited)}" if edited else ""), edited)


def _in_file(
    path: str, names: dict[str, list[str]], is_edited: bool, elsewhere: tuple[str, ...]
) -> CodeChange:
    clauses = [
        f"{lead} {listed(list(map(_in_words, names[how])))}"
        for how, lead in (("changed", "in"), ("added", "it now reaches"), ("removed", "it no longer reaches"))
        if how in names
    ]
    detail = ("changed " if "changed" in names else "changed: ") + "; ".join(clauses)
    if not is_edited and "changed" not in names and len(names) == 1:
        [(how, group)] = names.items()
        detail = f"{_USE[how]}: {listed(list(map(_in_words, group)))}"
    if elsewhere and "changed" in names:
        detail += f", {'or in' if is_edited else 'through'} a value from {' or '.join(elsewhere)}"
    parts = tuple(_in_words(name) for group in names.values() for name in group if name not in _WORDS)
    files = (*([path] if is_edited else []), *(elsewhere if "changed" in names else ()))
    return CodeChange(path, detail, files or (path,), parts)
