"""Run in an Airflow environment: loads DAGs in several ways, runs no task, and writes what it saw as JSON."""

import copy
import json
import os
import pickle
import sys
from importlib import import_module
from pathlib import Path

import airflow
import msgspec
from airflow.providers_manager import ProvidersManager
from airflow.serialization import serialized_objects

from runfacts.cli.main import main
from runfacts.errors import SettingsError

FOLDER = Path(os.environ["AIRFLOW__CORE__DAGS_FOLDER"])


def bag(target, enabled):
    os.environ["AIRFLOW__RUNFACTS__ENABLED"] = str(enabled)
    if airflow.__version__.startswith(("2.", "3.0.", "3.1.")):
        return airflow.models.DagBag(str(target), include_examples=False)
    from airflow.dag_processing.dagbag import DagBag

    return DagBag(str(target))


def marks(loaded):
    tasks = (task for dag in loaded.dags.values() for task in dag.tasks)
    return sum(any("runfacts" in key for key in vars(task)) for task in tasks)


def serialized(loaded):
    to_dict = getattr(serialized_objects, "DagSerialization", None) or serialized_objects.SerializedDAG
    return {name: json.dumps(to_dict.to_dict(dag), sort_keys=True) for name, dag in loaded.dags.items()}


def switched_off():
    from runfacts_airflow.plugin import RunfactsPlugin

    loaded = bag(FOLDER / "kinds.py", False)
    return {
        "dags": len(loaded.dags),
        "marked": marks(loaded),
        "links": len(RunfactsPlugin.global_operator_extra_links),
        "modules": sorted(name for name in sys.modules if name.startswith("runfacts_airflow.")),
        "provider": "runfacts" in ProvidersManager().providers,
    }


def switched_on():
    off, on = bag(FOLDER / "kinds.py", False), bag(FOLDER / "kinds.py", True)
    shapes = bag(FOLDER / "shapes.py", True).dags["complete"]
    copied = copy.deepcopy(shapes).get_task("mapped")
    on.dags["kinds"].get_task("undeclared").pre_execute(context={})  # as a team's unit test might
    return {
        "marked": marks(on) == len(on.dags["kinds"].tasks),
        "serialized alike": serialized(off) == serialized(on),
        "traces nothing": import_module("runfacts.pycode.scopes").module_of.cache_info().misses == 0,
        "copied": copied.unmap.args[0] is copied,
        "pickled": bool(pickle.loads(pickle.dumps(vars(shapes.get_task("imported"))["_runfacts_loaded"]))),
    }


def examples():
    from runfacts_airflow.describe import describe
    from runfacts_airflow.instrumenting import loaded_of

    home = Path(airflow.__file__).parent
    result = {"dags": 0, "tasks": 0, "lost": []}
    for folder in filter(Path.is_dir, [home / "example_dags", home / "providers/standard/example_dags"]):
        on = bag(folder, True)
        if on.import_errors:  # some examples need packages that are not installed
            result["lost"] += sorted(on.import_errors.keys() - bag(folder, False).import_errors.keys())
        result["dags"] += len(on.dags)
        result["tasks"] += len(
            [describe(task, loaded_of(task)) for dag in on.dags.values() for task in dag.tasks]
        )
    return result


def plain(step):
    return msgspec.to_builtins(msgspec.structs.replace(step, reach=None))


def steps():
    from runfacts_airflow.describe import describe, is_recorded
    from runfacts_airflow.folder import load_folder, tasks_of

    pairs = (pair for dag in load_folder(str(FOLDER / "shapes.py")).dags for pair in tasks_of(dag))
    found = (describe(task, kept).step for task, kept in pairs if is_recorded(task, kept.project.settings))
    return {step.name: plain(step) for step in found}


def redeployed():
    from runfacts_airflow.describe import describe
    from runfacts_airflow.instrumenting import loaded_of

    dag = bag(FOLDER / "shapes.py", True).dags["complete"]
    files = {file: file.read_bytes() for file in (FOLDER / "helpers.py", FOLDER / "sql/orders.sql")}
    for file in files:
        file.write_text("# redeployed\n")
    tasks = [dag.get_task("imported"), dag.get_task("computed_name")]
    described = [plain(describe(task, loaded_of(task)).step) for task in tasks]
    for file, content in files.items():
        file.write_bytes(content)
    return described


def options(variables):
    from runfacts_airflow.options import settings_for

    before = dict(os.environ)
    os.environ.update({f"AIRFLOW__RUNFACTS__{name}": value for name, value in variables.items()})
    try:
        return msgspec.to_builtins(settings_for(str(FOLDER)))
    except SettingsError as error:
        return str(error)
    finally:
        os.environ.clear()
        os.environ.update(before)


def misuse():
    from runfacts_airflow import instrument

    messages = []
    for target, settings in ((print, {}), (bag(FOLDER / "shapes.py", False).dags["complete"], {"stor": "x"})):
        try:
            instrument(target, **settings)
        except TypeError as error:
            messages.append(str(error))
    return messages


def doctor(target, *flags):
    from contextlib import redirect_stderr, redirect_stdout
    from io import StringIO

    with redirect_stdout(StringIO()) as out, redirect_stderr(StringIO()) as err:
        code = main(["doctor", "airflow", str(target), *flags])
    return {"code": code, "out": out.getvalue(), "err": err.getvalue()}


sys.path.append(str(FOLDER))
seen = {look.__name__: look() for look in (switched_off, switched_on, examples, steps, redeployed, misuse)}
seen["options"] = [options(variables) for variables in json.loads(sys.argv[2])]
seen["doctor"] = {
    name: doctor(FOLDER / name, *flags)
    for name, *flags in (["shapes.py", "--json"], ["broken.py"], ["helpers.py"], ["absent"])
}
Path(sys.argv[1]).write_text(json.dumps(seen))
