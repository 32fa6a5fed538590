"""The provider's description, which makes Airflow list the `[runfacts]` section with its own."""

from typing import Any

# No option has a default here, since Airflow's default would beat `runfacts.toml`.
_OPTIONS = {
    "enabled": ("boolean", "Record every task of every DAG."),
    "store": ("string", "Where manifests go: a directory, or a URL that all workers reach."),
    "root": ("string", "The default root, at which relative paths start."),
    "roots": ("string", "Named roots, as NAME=DIR_OR_URL separated by commas, or as a JSON object."),
    "skip": ("string", "Patterns of dag_id.task_id that are not recorded, separated by commas."),
    "strict": ("boolean", "Fail a task that cannot be recorded."),
    "gate": ("boolean", "Stop a task whose input was changed outside the pipeline."),
    "xcom": ("boolean", "Record digests of the values that pass through XCom."),
}


def get_provider_info() -> dict[str, Any]:
    options = {
        name: {"description": text, "type": kind, "version_added": None, "example": None, "default": None}
        for name, (kind, text) in _OPTIONS.items()
    }
    about = "Manifests of what each task read, ran and wrote. Every runfacts setting is an option here."
    return {
        "package-name": "runfacts",
        "name": "runfacts",
        "description": "A manifest for every task, which can be verified offline.",
        "config": {"runfacts": {"description": about, "options": options}},
    }
