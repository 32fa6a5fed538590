"""Where the literals lie that a plan leaves out only because their names sound secret."""

import re
from pathlib import Path

from runfacts.plans.compiled import Compiled
from runfacts.settings import LARGEST_LIMIT
from runfacts.store.files import read_document


def holding_files(compiled: Compiled, root: Path) -> dict[str, tuple[str, ...]]:
    """Return for each such gap's subject the source files that spell its last name, or else all of them."""
    drafts = compiled.drafts
    names = compiled.by_words.union(*(step.unseen for draft in drafts for step in draft.steps))
    subjects = {gap.subject for draft in drafts for gap in draft.gaps if gap.code == "secret-literal"}
    keys = {
        subject: re.findall(r"[^\W\d]\w*", f"_ {subject}")[-1].encode()
        for subject in sorted(subjects)
        if subject.rpartition(": ")[2] in names
    }
    present = (name for name in sorted(compiled.files) if keys and (root / name).is_file())
    texts = {name: read_document(str(root / name), LARGEST_LIMIT) for name in present}
    return {
        subject: tuple(name for name, text in texts.items() if key in text) or tuple(texts)
        for subject, key in keys.items()
    }
