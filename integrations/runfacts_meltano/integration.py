"""Meltano's row in the table of orchestrators."""

from runfacts.adapter.planning import (
    CompileError,
    FileCompiler,
    Integration,
    SourceLog,
    Target,
    existing_path,
)


def _find_target(text: str) -> Target:
    path = existing_path(text)
    folder = path.parent if path.name == "meltano.yml" else path
    return Target("meltano", folder, folder)


def _compiler(sources: SourceLog) -> FileCompiler:
    try:
        from runfacts_meltano.plan import Compiler
    except ModuleNotFoundError:
        raise CompileError("PyYAML is not installed: pip install 'runfacts[meltano]'") from None
    return Compiler(sources)


MELTANO = Integration(find_target=_find_target, compiler=_compiler)
