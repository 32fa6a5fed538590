"""Random Meltano projects that use every layer of precedence, and hold no secret."""

import json

import yaml

FIELDS = ("id", "name", "total", "created_at", "address")
STREAMS = ("orders", "order_items", "public.users")
VARIABLES = ("REGION", "STAGE", "TIER")

_VALUES = {
    "host": [
        "a.invalid",
        "${REGION}.invalid",
        "$STAGE-$TIER",
        "$TIER$REGION",
        r"\$TIER",
        "${EMPTY}",
        "$lower",
    ],
    "size": [1, 0, "25", "${COUNT}"],
    "deep": [True, False, "yes", "off"],
    "ratio": [0.5, "1.25"],
    "tags": [["a", "${STAGE}"], [], '["x"]', "['y']"],
    "filters": [{"a": 1}, {"b": {"c": "$REGION"}}, {"a": 5, "d": 2}, '{"e": 3}'],
    "filters.z": ["dotted"],
    "mode": ["fast", "slow"],
    "shout": ["quiet $MELTANO_ENVIRONMENT"],
    "old_name": ["by alias"],
    "loose": [3, 4],
    "free": [{"form": [1, {"x": "$MELTANO_EXTRACTOR_NAME"}]}, {"other": "$MELTANO_EXTRACTOR_NAMESPACE"}],
}
_SETTINGS = [
    {"name": "host", "value": "default.$REGION"},
    {"name": "size", "kind": "integer", "value": 10, "env_aliases": ["SIZE_ALIAS"]},
    {"name": "deep", "kind": "boolean", "env_aliases": ["!SHALLOW"]},
    {"name": "ratio", "kind": "decimal"},
    {"name": "tags", "kind": "array"},
    {"name": "filters", "kind": "object"},
    {"name": "mode", "kind": "options", "options": [{"label": n, "value": n} for n in ("fast", "slow")]},
    {"name": "shout", "value_processor": "upcase_string"},
    {"name": "new_name", "aliases": ["old_name"]},
]
_SELECT = [
    *("*.*", "orders", "orders.*", "order*.name", "*.created_*", r"public\.users.total", "*.address.city"),
    *("!*.name", "!orders.*", "!order_items", "!*.address.*", "!*.id", "!orders.address"),
]


def _some(rng, items, share=0.3):
    return [item for item in items if rng.random() < share]


def _env(rng, prefix=None):
    block = {name: f"{name.lower()}{rng.randrange(100)}" for name in _some(rng, VARIABLES)}
    if prefix:
        settable = {"HOST": "env.invalid", "RATIO": "2.5", "FILTERS": '{"v": 1}', "OLD_NAME": "variable"}
        block |= {f"{prefix}_{name}": settable[name] for name in _some(rng, settable, 0.15)}
    return block


def _configured(rng, name):
    entry = {"name": name, "env": _env(rng, name.upper().replace("-", "_"))}
    entry["config"] = {name: rng.choice(_VALUES[name]) for name in _some(rng, _VALUES)}
    extras = {
        "select": rng.sample(_SELECT, rng.randrange(1, 5)),
        "select_filter": rng.sample(["orders", "order*", "!order_items"], 1),
        "metadata": {rng.choice(["orders", "*"]): {rng.choice(FIELDS): {"inclusion": "available"}}},
        "schema": {"order*": {rng.choice([*FIELDS, "added", "*_at"]): {"type": "boolean"}}},
    }
    return entry | {key: extras[key] for key in _some(rng, extras, 0.35)}


def _catalog(rng):
    def entry(*breadcrumb):
        inclusion = rng.choice(["available"] * 5 + ["automatic", "unsupported"])
        metadata = {"inclusion": inclusion, "selected-by-default": rng.random() < 0.5}
        return {"breadcrumb": list(breadcrumb), "metadata": metadata}

    fields = {name: {"type": "string"} for name in FIELDS}
    fields["address"] = {
        "type": "object",
        "properties": {"city": {"type": "string"}, "zip": {"type": "string"}},
    }
    return {
        "streams": [
            {
                "tap_stream_id": name,
                "schema": {"type": "object", "properties": fields},
                "metadata": [entry(), *(entry("properties", field) for field in _some(rng, FIELDS, 0.9))],
            }
            for name in STREAMS
        ]
    }


def write_project(rng, folder):
    names = ("tap-a", "tap-b", "tap-c", "tap-d")
    origins = ({"variant": "v"}, {"inherit_from": "tap-a"}, {"inherit_from": "tap-b"})
    origins += ({"inherit_from": "tap-a", "variant": "v"},)
    environments = [
        {
            "name": name,
            "env": _env(rng, "TAP_B") | {"TIER": "$REGION-tier"},
            "config": {"plugins": {"extractors": [_configured(rng, tap) for tap in _some(rng, names, 0.6)]}},
        }
        for name in ("dev", "prod")
    ]
    aliased = dict.fromkeys(_some(rng, ("SIZE_ALIAS", "SHALLOW")), "1")
    project = {
        "project_id": "generated",
        "send_anonymous_usage_stats": False,
        "env": {**dict.fromkeys(VARIABLES, "top"), "COUNT": "12", "EMPTY": "", **aliased},
        "plugins": {"extractors": [_configured(rng, n) | o for n, o in zip(names, origins, strict=True)]},
        "environments": environments,
    }
    # Meltano crashes on a null that only an heir has, so these are on the first ancestor.
    project["plugins"]["extractors"][0]["config"] |= dict.fromkeys(_some(rng, ["loose", "filters.a"]))
    lock = {"plugin_type": "extractors", "name": "tap-a", "namespace": "tap_a", "variant": "v"}
    lock |= {"capabilities": ["catalog", "discover"], "settings": _SETTINGS}
    if rng.random() < 0.3:
        lock |= {"select": ["orders.*"], "metadata": {"*": {"total": {"inclusion": "automatic"}}}}
    files = {
        "meltano.yml": yaml.safe_dump(project, sort_keys=False),
        "plugins/extractors/tap-a--v.lock": json.dumps(lock),
        **{f".meltano/run/{name}/tap.properties.json": json.dumps(_catalog(rng)) for name in names},
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
