"""Ask real Meltano what projects resolve to. This runs in Meltano's own environment.

Arguments: project folders. Prints {folder: {environment: {plugin: {"config", "streams"}}}} as JSON.
"""

import json
import sys
from pathlib import Path

from meltano.core.logging import setup_logging
from meltano.core.plugin.settings_service import PluginSettingsService
from meltano.core.plugin.singer import catalog as singer
from meltano.core.plugin.singer.tap import config_metadata_rules, config_schema_rules
from meltano.core.project import Project


def streams(catalog, extras):
    singer.SchemaExecutor(config_schema_rules(extras["_schema"])).visit(catalog)
    rules = [
        *singer.select_metadata_rules(["!*.*"]),
        *singer.select_metadata_rules(extras["_select"]),
        *config_metadata_rules(extras["_metadata"]),
        *singer.select_filter_metadata_rules(extras["_select_filter"]),
    ]
    singer.MetadataExecutor(rules).visit(catalog)
    listing = singer.ListSelectedExecutor()
    listing.visit(catalog)
    return {stream: sorted(fields) for stream, fields in listing.selected_properties.items()}


def resolve(folder, environment):
    project = Project(folder)
    if environment:
        project.activate_environment(environment)
    for plugin in project.plugins.plugins():
        settings = PluginSettingsService(project, plugin)
        answer = {"config": settings.as_dict(extras=False, process=True)}
        cached = folder / ".meltano/run" / plugin.name / "tap.properties.json"
        if cached.exists():
            answer["streams"] = streams(json.loads(cached.read_text()), settings.as_dict(extras=True))
        yield plugin.name, answer


if __name__ == "__main__":
    setup_logging(log_level="error")
    answers = {
        folder: {name: dict(resolve(Path(folder), name)) for name in ("", "dev", "prod")}
        for folder in sys.argv[1:]
    }
    print(json.dumps(answers, default=float))
