import json
import shutil
from pathlib import Path

from runfacts.model.plan import encode_plan
from runfacts.plans.integrations import integration
from runfacts.plans.project import ProjectFolder
from runfacts.plans.selection import PlanFilter

SHOP = Path(__file__).parent / "shop"


def copy_shop(folder):
    """The example project, with the catalog that a discovery would have cached."""
    shutil.copytree(SHOP, folder)
    for tap in ("tap-shop", "tap-shop--us"):
        (folder / ".meltano/run" / tap).mkdir(parents=True)
        shutil.copy(folder / "catalogs/shop.json", folder / ".meltano/run" / tap / "tap.properties.json")
    return folder


def plan_of(folder, environment=None, schedule=None, job=None):
    selection = PlanFilter(environment, schedule, job) if job else PlanFilter(environment, schedule).single()
    [plan] = ProjectFolder(integration("meltano").find_target(str(folder))).compile(selection, timeout=1)
    return json.loads(encode_plan(plan))


def plugins_of(plan):
    return {plugin["name"]: plugin for group in plan["meltano"]["plugins"].values() for plugin in group}


def step_of(plan, name):
    return next(step for step in plan["steps"] if step["id"] == name)


def parameters_of(plan, name):
    return {item["name"]: item.get("value") for item in step_of(plan, name).get("parameters", ())}


def secrets_of(plan, name):
    return [item["name"] for item in step_of(plan, name).get("secretRefs", ())]


def fields_of(plan, step):
    """Each stream's fields, nested ones by dotted name, as `meltano select --list` gives them."""

    def names(schema, prefix=""):
        for name, field in schema.get("properties", {}).items():
            yield prefix + name
            yield from names(field, f"{prefix}{name}.")

    return {one["name"]: sorted(names(one["schema"])) for one in plan["streams"] if one["step"] == step}


def edit(file, old, new):
    text = file.read_text()
    assert old in text
    file.write_text(text.replace(old, new, 1))
