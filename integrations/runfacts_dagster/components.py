"""The YAML of a component, which is the definition of the assets that it makes."""

import os
import re
from typing import NamedTuple

import yaml
from msgspec.structs import replace

from runfacts.adapter.code import read_source, snapshot_code
from runfacts.adapter.settings import Settings, sounds_secret
from runfacts.adapter.steps import Entry

_ENVIRONMENT = re.compile(r"""\benv(?:\.|\(\s*['"]|\[['"])(\w+)""")
_NAMED_CODE = (".yaml", ".yml", ".sql")


class Component(NamedTuple):
    """A component's file, as it was loaded."""

    file: str
    code: tuple[Entry, ...]  # with the files that it names, such as a Sling replication
    text: str  # without comments and layout
    scalars: frozenset[str]
    environment: frozenset[str]  # the variables that its templates name


def read_component(file: str, settings: Settings, code_root: str) -> Component:
    tokens = []
    try:
        events = list(yaml.parse(read_source(file) or b"", getattr(yaml, "CSafeLoader", yaml.SafeLoader)))
    except yaml.YAMLError:  # edited since Dagster read it
        events = []
    scalars = frozenset(event.value for event in events if isinstance(event, yaml.ScalarEvent))
    for event in events:
        value = getattr(event, "value", "")
        is_typed = isinstance(event, yaml.ScalarEvent) and event.implicit[0]  # 1 is not "1"
        tag = yaml.resolver.Resolver().resolve(yaml.ScalarNode, value, (is_typed, False))  # type: ignore[no-untyped-call]
        tokens.append(f"{type(event).__name__} {getattr(event, 'anchor', None)} {tag} {value!a}")
    paths = (os.path.join(os.path.dirname(file), text) for text in sorted(scalars) if _may_be_code(text))
    code = snapshot_code([file, *filter(os.path.isfile, paths)], settings, code_root)
    templates = (text for text in scalars if "{{" in text)
    environment = frozenset(name for text in templates for name in _ENVIRONMENT.findall(text))
    observed = tuple(replace(entry, observed=True) for entry in code)
    return Component(file, observed, "\n".join(tokens), scalars, environment)


def _may_be_code(text: str) -> bool:
    name = os.path.basename(text)
    return name.endswith(_NAMED_CODE) and not name.startswith((".", "profiles.")) and not sounds_secret(text)
