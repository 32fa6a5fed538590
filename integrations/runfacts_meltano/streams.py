"""Find an extractor's catalog, and make a plan's streams of it."""

import posixpath

import msgspec

from runfacts.adapter.planning import CompileError, SourceLog, Stream
from runfacts.adapter.steps import DocumentError, Gap, parse_json

from .catalog import Rules, Selected, SingerCatalog, select_streams
from .resolution import Resolution
from .values import OPEN, open_references

_PROJECT_ROOTS = (OPEN + "MELTANO_PROJECT_ROOT/", OPEN + "{MELTANO_PROJECT_ROOT}/")


class Catalogs:
    """Most plans of a project share their catalogs and rules, so each pair is worked out once."""

    def __init__(self) -> None:
        self._selected: dict[tuple[str, bool, bytes], list[Selected] | None] = {}

    def streams(
        self, extractor: Resolution, step: str, sources: SourceLog
    ) -> tuple[list[Stream], Gap | None]:
        plugin = extractor.plugin
        extras = {name: extractor.extras[f"_{name}"].value for name in (*Rules.__struct_fields__, "catalog")}
        declared = str(extras.pop("catalog") or "")
        for root in _PROJECT_ROOTS:
            declared = declared.removeprefix(root)
        if open_references([declared, extras]) or extractor.extras["_catalog"].left_out:
            return [], Gap("streams-unknown", plugin.name)
        rules = None
        if {"catalog", "properties"} & set(plugin.definition.get("capabilities", ())):
            try:
                rules = msgspec.convert({name: value for name, value in extras.items() if value}, Rules)
            except msgspec.ValidationError as error:
                raise CompileError(f"{plugin.file}: {plugin.name}: {error}") from None
        file = posixpath.normpath(declared or f".meltano/run/{plugin.name}/tap.properties.json")
        key = (file, bool(declared), msgspec.json.encode(rules))
        if key not in self._selected:
            catalog = _read(sources, file)
            self._selected[key] = (
                select_streams(catalog, rules, as_it_stands=bool(declared)) if catalog else None
            )
        sources.note(file)
        selected = self._selected[key]
        if selected is None:
            return [], Gap("catalog-missing", plugin.name)
        return [Stream(step=step, **msgspec.structs.asdict(one)) for one in selected], None


def _read(sources: SourceLog, file: str) -> SingerCatalog | None:
    content = sources.read(file)
    if not content:  # Meltano leaves an empty file when discovery is interrupted
        return None
    try:
        return msgspec.convert(parse_json(content), SingerCatalog)
    except (DocumentError, msgspec.ValidationError) as error:
        raise CompileError(f"{file}: {error}") from None
