"""The JSON Schemas of our documents, generated from the model."""

from importlib import import_module
from typing import Any

import msgspec

MODELS = {
    "manifest": ("runfacts.model.manifest", "Manifest"),
    "run": ("runfacts.model.description", "Description"),
    "plan": ("runfacts.model.plan", "Plan"),
    "report": ("runfacts.model.report", "Report"),
}


def json_schema(name: str) -> dict[str, Any]:
    module, model = MODELS[name]
    schema = msgspec.json.schema(getattr(import_module(module), model))
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}
