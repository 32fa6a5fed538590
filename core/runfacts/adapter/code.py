"""Reading a step's Python code."""

from runfacts.pycode.declarations import declared_by, names_used_by
from runfacts.pycode.files import is_installed, is_library, load_failure
from runfacts.pycode.functions import (
    closure_of,
    definition_of,
    functions_behind,
    name_of,
    names_in,
    nodes_inside,
)
from runfacts.pycode.literals import as_written, written_numbers, written_strings
from runfacts.pycode.project import code_root_of, loaded_files, project_listing, read_source
from runfacts.recording.code import snapshot_code

__all__ = [
    "as_written", "closure_of", "code_root_of", "declared_by", "definition_of", "functions_behind",
    "is_installed", "is_library", "load_failure", "loaded_files", "name_of", "names_in", "names_used_by",
    "nodes_inside", "project_listing", "read_source", "snapshot_code", "written_numbers", "written_strings",
]  # fmt: skip
