"""The rules on the source's shape that import-linter cannot state."""

import ast
import graphlib
import re
from collections import Counter

from tests.support import REPOSITORY

MODULES = {
    ".".join(file.relative_to(top).with_suffix("").parts).removesuffix(".__init__"): file.read_text()
    for top in (REPOSITORY / "core", REPOSITORY / "integrations")
    for file in top.rglob("*.py")
}
TREES = {name: ast.parse(source) for name, source in MODULES.items()}
CLASSES = [
    (name, node)
    for name, tree in TREES.items()
    for node in tree.body
    if isinstance(node, ast.ClassDef) and not node.name.startswith("_")
]


def test_only_internals_imports_a_private_module_of_its_framework():
    private = re.compile(r"(?:from|import) (?:dagster|airflow)[\w.]*\._")
    importers = {name for name, source in MODULES.items() if private.search(source)}
    assert "runfacts_dagster.internals" in importers
    assert importers <= {"runfacts_dagster.internals", "runfacts_airflow.internals"}


def test_no_modules_import_each_other_while_they_load():
    def imported(tree):
        for node in tree.body:
            if isinstance(node, ast.ImportFrom) and not node.level:
                inner = (f"{node.module}.{alias.name}" for alias in node.names)
                yield from (name if name in TREES else node.module for name in inner)

    order = graphlib.TopologicalSorter({name: set(imported(tree)) for name, tree in TREES.items()})
    assert set(order.static_order()) >= set(TREES)  # a cycle raises


def test_no_two_public_classes_share_a_name():
    counts = Counter(node.name for module, node in CLASSES if not module.startswith("runfacts.model"))
    assert [name for name, count in counts.items() if count > 1] == []
