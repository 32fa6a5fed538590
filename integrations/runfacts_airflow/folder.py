"""Loading a DAG folder with no Airflow running, for `doctor` and `compile`. This executes the DAG files."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from runfacts.adapter.settings import SettingsError
from runfacts_airflow import internals
from runfacts_airflow.instrumenting import keywords_of
from runfacts_airflow.internals import AssetFacts, Dag, Task
from runfacts_airflow.loaded import DagSnapshot, TaskSnapshot, load

_ERROR_TYPE = re.compile(r"^(?:\w+\.)*(\w+(?:Error|Exception|Timeout|Violation))\b", re.MULTILINE)


class Folder(NamedTuple):
    dags: list[Dag]  # in the order of their ids
    errors: list[str]  # for each file that did not load: its name, line and type of error, never the text
    assets: dict[str, AssetFacts]  # by name and by URI, to resolve refs


def load_folder(target: str) -> Folder:
    """Load a folder of DAGs, or one file. Raises SettingsError if there is none."""
    target = os.path.abspath(target)
    if not os.path.exists(target):
        raise SettingsError(f"{target}: no such file or folder")
    folder = target if os.path.isdir(target) else os.path.dirname(target)
    os.environ["AIRFLOW__CORE__DAGS_FOLDER"] = folder
    bag = internals.dag_bag(target, folder)
    dags = [bag.dags[dag_id] for dag_id in sorted(bag.dags)]
    errors = [
        _failure(os.path.join(folder, file), text, folder) for file, text in sorted(bag.import_errors.items())
    ]
    lineage = (one for dag in dags for task in dag.tasks for one in (*task.inlets, *task.outlets))
    assets = [internals.facts_of(one) for one in lineage if isinstance(one, internals.Asset)]
    return Folder(dags, errors, {key: asset for asset in assets for key in (asset.uri, asset.name)})


def tasks_of(dag: Dag, overrides: Mapping[str, object] | None = None) -> Iterator[tuple[Task, TaskSnapshot]]:
    """Yield each task as a worker would load it. `overrides` beat every other source of settings."""
    projects: list[tuple[dict[str, object], DagSnapshot]] = []
    given = {name: value for name, value in (overrides or {}).items() if value is not None}
    for task in dag.tasks:
        keywords = keywords_of(task) | given
        if not projects or projects[-1][0] != keywords:
            projects.append((keywords, DagSnapshot.of(dag, keywords)))
        yield task, load(task, projects[-1][1])


def _failure(file: str, text: str, folder: str) -> str:
    lines = re.findall(rf'File "{re.escape(file)}", line (\d+)', text)
    kinds = _ERROR_TYPE.findall(text)
    where = os.path.relpath(file, folder) + (f", line {lines[-1]}" if lines else "")
    return f"{where}: {kinds[0] if kinds else 'an error'} while loading"
