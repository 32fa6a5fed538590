"""Reads SQL text into its effects. Nothing here does I/O, raises, logs or keeps the text.

This module splits a script, and answers for statements that need no parser. `trees` parses the others.
"""

import re
from collections.abc import Callable, Iterator
from functools import cache

from runfacts.evidence.drivers.addresses import fold_case
from runfacts.observing.sql.effects import UNKNOWN, Effect, Name, Parameter

MAX_PARSED_CHARACTERS = 500_000  # about two seconds of parsing; the rows of an INSERT do not count
MAX_REMEMBERED_EFFECTS = 20_000

_BACKSLASH_DIALECTS = {
    "mysql",
    "bigquery",
    "snowflake",
    "redshift",
    "clickhouse",
    "hive",
    "spark",
    "databricks",
}
_NAME = r'(?:"[^"]+"|[\w$]+)'
_OBJECT = r"(?:create|drop|alter) (?:or replace |temp |temporary |persistent |unique )*"
_PLACEHOLDER = r"%\(\w+\)[sbt]|%[sbt]\b|\?\d+|(?<![\w:\]]):\d+(?![\w\]])"
_NUMBER = r"(?<![\w$.@-])\d+(?:\.\d+)?(?![\w.])"


def _pattern(source: str) -> re.Pattern[str]:
    return re.compile(source.replace(" ", r"\s+"), re.IGNORECASE | re.DOTALL)


_ROWS = _pattern(r"((?:insert|replace) [^';]{1,20000}?\bvalues)\s*(?=\()")
_ROUTINE = _pattern(r"(?:create|alter) (?:\S+ ){0,3}?(?:trigger|procedure|proc|function)\b.*\bbegin\b")
_TRANSACTION_WORDS = r"(?: (?:transaction|tran|work|deferred|immediate|exclusive|isolation|read)\b[\w\s,]*)?$"

_remembered: dict[tuple[str, int, int], tuple[tuple[Effect, ...], ...]] = {}
_weight = 0


def statements(text: str, dialect: str) -> tuple[tuple[Effect, ...], ...]:
    """The effects of each statement in `text`, in order. `dialect` is one of sqlglot's names."""
    return _recall(text, dialect, lambda: tuple(_statement(piece, dialect) for piece in split(text, dialect)))


def effects(text: str, dialect: str) -> tuple[Effect, ...]:
    """The effects of all of `text`, in order."""
    return tuple(effect for statement in statements(text, dialect) for effect in statement)


def _recall(
    text: str, scope: str, compute: Callable[[], tuple[tuple[Effect, ...], ...]]
) -> tuple[tuple[Effect, ...], ...]:
    global _weight  # noqa: PLW0603
    key = (scope, len(text), hash(text))  # not the text, which may be huge or hold a secret
    found = _remembered.get(key)
    if found is None:
        try:
            found = compute()
        except Exception:  # a parser's message quotes the text
            found = ((UNKNOWN,),)
        weight = 1 + len(found) + sum(map(len, found))
        if _weight + weight > MAX_REMEMBERED_EFFECTS:
            _remembered.clear()
            _weight = 0
        _remembered[key] = found
        _weight += weight
    return found


@cache
def _lexer(dialect: str, others: str = "") -> re.Pattern[str]:
    """Matches a comment, a string or a quoted name whole, so that `others` is found only outside them."""
    escaped = r"'[^'\\]*(?:\\.[^'\\]*)*'"
    comments, quoted = [r"--[^\n]*", r"/\*.*?(?:\*/|\Z)"], [r"'[^']*'", r'"[^"]*"', r"`[^`]*`"]
    if dialect in _BACKSLASH_DIALECTS:
        quoted[:2] = [r"'''.*?'''"] * (dialect == "bigquery") + [escaped, escaped.replace("'", '"')]
    if dialect in ("mysql", "bigquery"):
        comments.append(r"#[^\n]*")
    elif dialect in ("sqlite", "tsql"):
        quoted.append(r"\[[^\]]*\]")
    else:
        quoted += [rf"\b[eE]{escaped}", r"\$(?<!\w\$)(?P<tag>(?:[^\W\d]\w*)?)\$.*?(?:\$(?P=tag)\$|\Z)"]
    source = f"(?P<comment>{'|'.join(comments)})|(?P<quoted>{'|'.join(quoted)})"
    return re.compile(f"{source}|{others}" if others else source, re.DOTALL)


def split(text: str, dialect: str) -> Iterator[str]:
    """Each statement of a script, without its comments."""
    text = text.lstrip("\ufeff").rstrip("; \t\r\n")
    parts: list[str] = []
    start = 0
    needed = any(mark in text for mark in (";", "--", "/*", "#"))
    for match in _lexer(dialect, ";").finditer(text) if needed else ():
        if match["quoted"]:
            continue
        parts.append(text[start : match.start()])
        start = match.end()
        if match["comment"]:
            parts.append(" ")
            continue
        piece = "".join(parts).strip()
        if _ROUTINE.match(piece) and "$" not in piece:  # the semicolons of its body end no statement
            if dialect != "sqlite":
                yield "?"
                return
            if not _pattern(r";\s*end$").search(piece):
                parts.append(";")
                continue
        parts.clear()
        if piece:
            yield piece
    if piece := "".join([*parts, text[start:]]).strip():
        yield piece


def _statement(text: str, dialect: str) -> tuple[Effect, ...]:
    for pattern, answer in _FORMS:
        if match := pattern.match(text):
            return answer(match, dialect)
    from runfacts.observing.sql import trees

    calls: tuple[Effect, ...] = ()
    if head := _ROWS.match(text):
        rows = _lexer(dialect).sub(" ", text[head.end() :]).lower()
        if not any(word in rows for word in ("select", "from", "table", "insert", "delete", "merge")):
            names = dict.fromkeys(re.findall(r"\(\s*([\w.]*[a-z_])", rows[::-1]))  # backwards is far quicker
            calls = trees.calls([name[::-1] for name in names], dialect)
            text = head[1] + " (1)"
    if len(text) > MAX_PARSED_CHARACTERS:
        return (UNKNOWN,)
    text = _without_values(text, dialect)
    return calls + _recall(text, f"{dialect} tree", lambda: (trees.effects(text, dialect),))[0]


def _without_values(text: str, dialect: str) -> str:
    """One style of placeholder, and the same text for statements that differ in the values they compare."""
    position = 0

    def replace(match: re.Match[str]) -> str:
        nonlocal position
        found = match[0]
        if match["quoted"]:
            compared = text[max(0, match.start() - 2) : match.start()].rstrip().endswith(("=", "<", ">"))
            return (
                "''" if compared and found[0] == "'" and text[match.end() : match.end() + 1] != "'" else found
            )
        if found == "%%" or found[0].isdigit():
            return "%" if found == "%%" else "1"
        if dialect == "duckdb" and found[0] == "?":
            position += 1
            return f"${found[1:] or position}"
        return found if found == "?" else "(:value)"

    return _lexer(dialect, rf"%%|{_PLACEHOLDER}|\?|{_NUMBER}").sub(replace, text)


def _name(text: str, dialect: str) -> Name:
    def fold(part: str) -> str:
        if dialect in ("duckdb", "sqlite"):
            return fold_case(part.strip('"'))
        if part[0] == '"' or dialect in ("mysql", "bigquery"):
            return part.strip('"')
        return part.upper() if dialect in ("snowflake", "oracle") else fold_case(part)

    return tuple(fold(part) for part in re.findall(_NAME, text))


def _search_path(match: re.Match[str], dialect: str) -> tuple[Effect, ...]:
    # To PostgreSQL a string is one name, and to DuckDB it is the list.
    listed = match[2].replace("'", "" if dialect == "duckdb" else '"')
    schemas = [".".join(_name(item, dialect)) for item in listed.split(",")]
    path = tuple(schema for schema in schemas if schema not in ("", "default"))
    return (Effect("search_path", to=path, temporary=(match[1] or "").lower() == "local"),)


def _attach(match: re.Match[str], dialect: str) -> tuple[Effect, ...]:
    location, alias, options = match[1] or "", match[2], match[3]
    name = _name(alias, dialect) if alias else (location.rpartition("/")[2].partition(".")[0].lower(),)
    if match[1] is None and dialect == "sqlite" and re.match(r"(?i)attach (database )?\? ", match[0]):
        return (Effect("attach", name, location=Parameter("1")),)
    # Another system's address may hold a password.
    foreign = re.match(r"\w+:", location) or _pattern(r"\btype (?!'?duckdb)").search(options)
    return (Effect("attach", name, location="" if foreign else location.replace("''", "'")),)


def _define(match: re.Match[str], dialect: str) -> tuple[Effect, ...]:
    return (Effect("define", (_name(match[1], dialect)[-1].lower(),)),)


def _always(*found: Effect) -> Callable[[re.Match[str], str], tuple[Effect, ...]]:
    return lambda match, dialect: found


# The statements that are told by their first words. The first pattern that matches answers.
_FORMS: list[tuple[re.Pattern[str], Callable[[re.Match[str], str], tuple[Effect, ...]]]] = [
    (_pattern(source), answer)
    for source, answer in [
        (rf"(?:begin|start(?= transaction)){_TRANSACTION_WORDS}", _always(Effect("begin"))),
        (rf"(?:commit|end){_TRANSACTION_WORDS}", _always(Effect("commit"))),
        (r"(?:rollback|abort)(?: \w+)?$", _always(Effect("rollback"))),
        (r"set (?:(local|session) )?(?:search_path|schema)\b\s*(?:=|to\b)?(.*)", _search_path),
        (r"reset (?:search_path|schema|all)\b", _always(Effect("search_path"))),
        (
            r"set [^=']+=(.*\b(?:select|from)\b.*\))$",
            lambda m, dialect: _statement(f"SELECT {m[1]}", dialect),
        ),
        (r"(?:set|pragma) (?:\w+ )?(?:file_search_path|import_database|copy_database)", _always(UNKNOWN)),
        (r"use (?:warehouse|role|secondary) ", _always()),
        (
            r"use (?:(schema) |database |catalog )?(.+)",
            lambda m, dialect: (
                Effect(
                    "use", ("",) * bool(m[1] and "." not in m[2]) + _name(m[2].replace("`", '"'), dialect)
                ),
            ),
        ),
        (
            r"attach (?:or replace |database |if not exists )*"
            rf"(?:'((?:[^']|'')*)'|\S+)(?: as ({_NAME}))?(.*)",
            _attach,
        ),
        (
            r"detach (?:database |if exists )*(.+)",
            lambda m, dialect: (Effect("detach", _name(m[1], dialect)),),
        ),
        (r"export database '([^']+)'(?!')", lambda m, _: (Effect("write_file", location=m[1]), UNKNOWN)),
        (r"import database '([^']+)'$", lambda m, _: (Effect("read_file", location=m[1]), UNKNOWN)),
        (r"vacuum (?:\w+ )?into\b|drop (?:database\b|schema .*\bcascade$)", _always(UNKNOWN)),
        (
            r"explain (?:analy[sz]e (?:verbose )?|\([^)]*analy[sz]e[^)]*\)\s*)(.*)",
            lambda m, d: _statement(m[1], d),
        ),
        (r"(update) or \w+( .*)", lambda m, dialect: _statement(m[1] + m[2], dialect)),
        # Without COLUMN, the parser takes this for a new name of the table.
        (
            rf"(alter table .+? rename)( (?!to |as |column |index |key |constraint ){_NAME} to {_NAME})$",
            lambda m, dialect: _statement(f"{m[1]} COLUMN{m[2]}", dialect),
        ),
        (r"(create [^(]+? as )((?:un)?pivot .*)", lambda m, d: _statement(f"{m[1]}FROM ({m[2]})", d)),
        (r"select (?:pg_catalog\.)?set_config\s*\(\s*'search_path'", _always(UNKNOWN)),
        (r"replace( into .*)", lambda m, dialect: _statement(f"INSERT{m[1]}", dialect)),
        (rf"{_OBJECT}(?:macro|function) (?:if (?:not )?exists )?([^\s(]+)", _define),
        (rf"{_OBJECT}(?:(?:constraint )?trigger|virtual)\b", _always(UNKNOWN)),
        (
            r"(create .*\))(?:\s*,?\s*(?:without rowid|strict))+$",
            lambda m, dialect: _statement(m[1], dialect),
        ),
        (r"create or replace schema\b", _always(UNKNOWN)),  # it drops the tables
        (rf"{_OBJECT}schema\b(?!.*\b(?:create|rename|clone|swap)\b)", _always()),
        (
            rf"{_OBJECT}(?:index|secret|sequence|extension|role|user|session|type(?!.*\bselect\b))\b",
            _always(),
        ),
        (
            r"(?:set|reset|pragma|show|savepoint|release|rollback|vacuum|analy[sz]e|checkpoint|force|install"
            r"|explain|load(?= \S+$)|grant|revoke|comment|lock|listen|unlisten|notify|discard|deallocate"
            r"|reindex|close)\b|select \d+$",
            _always(),
        ),
    ]
]
