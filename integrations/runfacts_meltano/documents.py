"""Parse YAML as Meltano does, into plain JSON values.

Meltano reads YAML 1.2 and PyYAML reads 1.1, where `no` is false and `12:30` is 750, so the rules for plain
scalars are replaced. An error gives a position and never the text there, which may be a secret.
"""

import re
from datetime import date, datetime
from typing import Any

import yaml

from runfacts.adapter.planning import CompileError

MAX_DEPTH = 64
MAX_VALUES = 1_000_000

_TAG = "tag:yaml.org,2002:"
_Base = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class _Refusal(yaml.MarkedYAMLError):
    def __init__(self, problem: str, mark: Any) -> None:
        super().__init__(problem=problem, problem_mark=mark)


class _Loader(_Base):  # type: ignore[misc, valid-type]
    yaml_implicit_resolvers = {
        first: [rule for rule in rules if rule[0].removeprefix(_TAG) in ("null", "merge", "timestamp")]
        for first, rules in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }


def _integer(loader: Any, node: yaml.ScalarNode) -> int:
    text = node.value.replace("_", "")
    return int(text, 0 if text.lstrip("+-")[:2] in ("0x", "0o", "0b") else 10)


def _timestamp(loader: Any, node: yaml.ScalarNode) -> str:
    moment: date = loader.construct_yaml_timestamp(node)
    # Meltano 4.4 loses the offset of a timestamp that is not quoted, and a plan says what will happen.
    return (moment.replace(tzinfo=None) if isinstance(moment, datetime) else moment).isoformat()


def _mapping(loader: Any, node: yaml.MappingNode) -> dict[str, Any]:
    return {str(key): value for key, value in loader.construct_mapping(node, deep=True).items()}


def _unsupported(loader: Any, node: yaml.Node) -> None:
    raise _Refusal("a tag that Meltano does not read; quote a value that starts with !", node.start_mark)


for _name, _pattern, _starts in (
    ("bool", "true|True|TRUE|false|False|FALSE", "tTfF"),
    ("int", "[-+]?(?:[0-9][0-9_]*|0b[01_]+|0o[0-7_]+|0x[0-9a-fA-F_]+)", "-+0123456789"),
    (
        "float",
        r"[-+]?(?:[0-9][0-9_]*(?:\.[0-9_]*)?(?:[eE][-+]?[0-9]+)?|\.[0-9][0-9_]*(?:[eE][-+][0-9]+)?"
        r"|\.(?:inf|Inf|INF))|\.(?:nan|NaN|NAN)",
        "-+0123456789.",
    ),
):
    _Loader.add_implicit_resolver(_TAG + _name, re.compile(f"(?:{_pattern})$"), list(_starts))
_Loader.add_constructor(_TAG + "int", _integer)
_Loader.add_constructor(_TAG + "map", _mapping)
_Loader.add_constructor(_TAG + "timestamp", _timestamp)
for _tag in (None, _TAG + "binary", _TAG + "set", _TAG + "omap", _TAG + "pairs"):
    _Loader.add_constructor(_tag, _unsupported)


class _Collection:
    """A mapping or sequence whose end has not been reached."""

    def __init__(self, event: yaml.CollectionStartEvent, values_before: int) -> None:
        self.anchor = event.anchor
        self.values_before = values_before
        self._keys: set[str] | None = set() if isinstance(event, yaml.MappingStartEvent) else None
        self._expects_key = False

    def add(self, event: yaml.NodeEvent) -> None:
        self._expects_key = not self._expects_key
        if self._keys is not None and self._expects_key and isinstance(event, yaml.ScalarEvent):
            if event.value in self._keys:
                raise _Refusal("a key is given twice", event.start_mark)
            self._keys.add(event.value)


def _check_structure(content: bytes) -> None:
    """Refuse repeated keys, and whatever would exhaust the stack or, once aliases are followed, memory."""
    values = 0
    sizes: dict[str | None, int] = {}
    unfinished: list[_Collection] = []
    for event in yaml.parse(content, _Base):
        if isinstance(event, yaml.CollectionEndEvent):
            finished = unfinished.pop()
            sizes[finished.anchor] = values - finished.values_before
        elif isinstance(event, yaml.NodeEvent):
            if unfinished:
                unfinished[-1].add(event)
            if isinstance(event, yaml.CollectionStartEvent):
                unfinished.append(_Collection(event, values))
                sizes[event.anchor] = MAX_VALUES  # an alias inside its own anchor never ends
            values += sizes.get(event.anchor, 1) if isinstance(event, yaml.AliasEvent) else 1
            if values > MAX_VALUES:
                raise _Refusal(f"more than {MAX_VALUES:,} values, counting aliases", event.start_mark)
            if len(unfinished) > MAX_DEPTH:
                raise _Refusal(f"nested more than {MAX_DEPTH} deep", event.start_mark)


def parse_yaml(content: bytes, file: str) -> Any:
    """Return the document in `content`, or raise `CompileError` naming `file`."""
    try:
        _check_structure(content)
        return yaml.load(content, _Loader)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        where = f" at line {mark.line + 1}, column {mark.column + 1}" if mark else ""
        problem = re.sub(r" '[^']{2,}'", "", error.problem or "")  # some name an alias, which is user text
        raise CompileError(f"{file}: not valid YAML{where}: {problem}") from None
    except yaml.YAMLError:
        raise CompileError(f"{file}: not valid YAML: it is not UTF-8 text") from None
    except (ValueError, KeyError, AttributeError):
        raise CompileError(f"{file}: not valid YAML: an impossible date or number; quote it") from None
