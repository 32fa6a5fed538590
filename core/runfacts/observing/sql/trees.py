"""Finds the effects of one statement in sqlglot's tree. A shape that is not listed here is not understood."""

from __future__ import annotations

import logging
import re
import warnings
from collections.abc import Iterable, Iterator
from contextvars import ContextVar

from runfacts.evidence.drivers.addresses import fold_case
from runfacts.observing.sql.effects import UNKNOWN, Effect, Name, Parameter, Write

with warnings.catch_warnings():  # its advice on how it is installed does not belong in the step's log
    warnings.simplefilter("ignore")
    import sqlglot
    from sqlglot import exp
    from sqlglot.dialects.dialect import Dialect

_FILE_NAME = re.compile(r"/|\.(csv|tsv|parquet|json|jsonl|ndjson|xlsx|avro)(\.gz|\.zst)?$", re.IGNORECASE)
_FILE_READER = re.compile(
    r"read_(csv|json|ndjson|parquet|text|blob|xlsx|avro)\w*|(parquet|delta|iceberg)_scan|parquet_\w+|sniff_csv|st_read"
)
# Built-in functions that sqlglot has no class for, and the words that may stand before a parenthesis.
_BUILT_IN = re.compile(
    r"(pg_catalog\.|pg_|jsonb?_|array_|regexp_|to_|make_|st_|current_|duckdb_|pragma_|has_|txid_|gen_random_|uuid_)\w+"
    r"|\w+_to_(json|array|string|table)|(clock|statement|transaction)_timestamp|(next|curr|set|last)val|\w+_description"
    r"|(pandas|arrow)_scan|now|age|version|range|unnest|generate_(series|subscripts)|format_type|quote_\w+|btrim|every|cardinality|timezone"
    r"|octet_length|date_part|row|any|all|some|values|conflict|key|in|and|or|not|as|numeric|decimal|varchar|timestamp"
)
_WRITERS = (exp.Insert, exp.Update, exp.Delete, exp.Merge)
_QUERIES = (exp.Query, exp.Values, exp.Pivot, exp.Summarize, exp.Describe)

# sqlglot logs the text of what it cannot parse. Other users of it keep their warnings.
_parsing = ContextVar("parsing", default=False)
logging.getLogger("sqlglot").addFilter(lambda record: not _parsing.get())


def effects(text: str, dialect: str) -> tuple[Effect, ...]:
    """What the statement reads, then what it writes. Raises an error that may quote the text."""
    token = _parsing.set(True)
    try:
        reader = _Reader(Dialect.get_or_raise(dialect), dialect)
        return tuple(dict.fromkeys(reader.statement(sqlglot.parse_one(text, read=dialect))))
    finally:
        _parsing.reset(token)


def knows(dialect: str) -> bool:
    return Dialect.get(dialect) is not None


def calls(names: Iterable[str], dialect: str) -> tuple[Effect, ...]:
    """The calls among these function names that may be to the user's own routines."""
    known = Dialect.get_or_raise(dialect).parser_class
    return tuple(
        Effect("call", (name,))
        for name in names
        if not _BUILT_IN.fullmatch(name) and name.upper() not in {*known.FUNCTIONS, *known.FUNCTION_PARSERS}
    )


class _Reader:
    def __init__(self, rules: Dialect, dialect: str) -> None:
        self.rules, self.dialect = rules, dialect
        self.targets: set[int] = set()  # the table nodes that are written, and so not read

    def statement(self, tree: exp.Expr) -> list[Effect]:
        if isinstance(tree, exp.Create):
            return self.create(tree)
        if isinstance(tree, exp.Copy):
            return self.copy(tree)
        if isinstance(tree, exp.Drop) and tree.kind in ("TABLE", "VIEW"):
            return [Effect("drop", self.target(table)) for table in tree.args.get("tables") or [tree.this]]
        if isinstance(tree, exp.TruncateTable) and not tree.args.get("is_database"):
            kind: Write = "change" if tree.find(exp.Partition) else "replace"
            emptied = [Effect(kind, self.target(table)) for table in tree.expressions]
            return emptied + [UNKNOWN] * (str(tree.args.get("option")).upper() == "CASCADE")
        if isinstance(tree, exp.Alter) and tree.kind in ("TABLE", "VIEW"):
            return self.alter(tree)
        if isinstance(tree, _QUERIES + _WRITERS):
            writes = [effect for node in tree.walk() for effect in self.writes(node)]
            return [*self.reads(tree), *writes]
        return [UNKNOWN]

    def create(self, tree: exp.Create) -> list[Effect]:
        if tree.kind not in ("TABLE", "VIEW") or tree.find(exp.ExternalProperty, exp.LocationProperty):
            return [UNKNOWN]
        name = self.target(tree.this)
        temporary = bool(tree.find(exp.TemporaryProperty)) or name[-1].startswith("#")
        reads = list(self.reads(tree))
        if tree.kind == "VIEW" and not tree.find(exp.MaterializedProperty):
            return [Effect("view", name, beneath=tuple(dict.fromkeys(reads)), temporary=temporary)]
        if temporary:
            return [*reads, Effect("temporary", name)]
        return [*reads, Effect("ensure" if tree.args.get("exists") else "create", name)]

    def alter(self, tree: exp.Alter) -> list[Effect]:
        name = self.target(tree.this)
        if rename := tree.find(exp.AlterRename):
            new = self.target(rename.this)
            # In these dialects a short new name is in the session's schema, and in the others in the table's.
            moves = self.dialect in ("mysql", "snowflake")
            return [Effect("rename", name, to=new if moves else name[: -len(new)] + new)]
        if tree.kind == "VIEW" or tree.find(exp.Command, exp.AlterSet) or any(self.reads(tree)):
            return [UNKNOWN]
        return [Effect("change", name)]

    def copy(self, tree: exp.Copy) -> list[Effect]:
        loads, files = tree.args.get("kind"), tree.args.get("files") or []
        table = [Effect("change", self.target(tree.this))] if loads else self.statement_of(tree)
        if self.dialect == "duckdb" and files:
            return (
                [*self.files(files[0], "read_file"), *table]
                if loads
                else [*table, *self.files(files[0], "write_file")]
            )
        streams = [file.name.lower() for file in files if isinstance(file, exp.Identifier)] in (
            ["stdin"],
            ["stdout"],
        )
        return table if streams else [*table, UNKNOWN]  # a file of the server's, or a stage

    def statement_of(self, copy: exp.Copy) -> list[Effect]:
        source = copy.this
        if isinstance(source, exp.Schema | exp.Table):
            return list(self.reads(source))
        return self.statement(source)

    def writes(self, node: exp.Expr) -> Iterator[Effect]:
        if isinstance(node, exp.Into):
            name = self.target(node.this)
            yield Effect("temporary" if node.args.get("temporary") else "create", name)
        if not isinstance(node, _WRITERS) or isinstance(node.parent, exp.When):
            return
        whole = False
        if isinstance(node, exp.Insert):
            whole = (
                bool(node.args.get("overwrite")) and self.dialect == "snowflake"
            )  # elsewhere, by partition
            yield Effect("replace" if whole else "change", self.target(node.this))
            return
        if isinstance(node, exp.Delete):
            narrowed = ("where", "using", "limit", "tables")
            whole = not any(map(node.args.get, narrowed)) and not node.this.args.get("joins")
            if node.args.get("returning"):
                whole = False  # the earlier rows are its result
        elif node.this.args.get("joins"):  # MySQL's UPDATE may set columns of any joined table
            yield UNKNOWN
        deletes = not isinstance(node, exp.Update)
        for table in node.args.get("tables") or [node.this]:
            yield Effect(
                "replace" if whole else "change", self.target(self.unaliased(table, node)), deletes=deletes
            )

    def unaliased(self, target: exp.Expr, statement: exp.Expr) -> exp.Expr:
        """The table that `UPDATE o ... FROM orders o` or `DELETE o FROM orders o` means."""
        self.targets.add(id(target))
        if self.dialect in ("tsql", "mysql") and not target.args.get("db"):
            for table in statement.find_all(exp.Table):
                if table is not target and table.alias_or_name.lower() == target.name.lower():
                    return table
        return target

    def target(self, node: exp.Expr) -> Name:
        table = node.this if isinstance(node, exp.Schema) else node
        if not isinstance(table, exp.Table) or (self.dialect == "tsql" and self.is_cte(table)):
            raise ValueError("not a table")
        self.targets.add(id(table))
        return self.name(table)

    def reads(self, tree: exp.Expr) -> Iterator[Effect]:
        for node in tree.walk(bfs=False):
            if isinstance(node, exp.Anonymous) and not isinstance(node.parent, exp.Table):
                dotted = isinstance(node.parent, exp.Dot) and node.arg_key == "expression"
                schema = (
                    f"{node.parent.this.name}." if node.parent and dotted and self.dialect != "duckdb" else ""
                )
                yield from calls([(schema + node.name).lower()], self.dialect)
            if isinstance(node, exp.Lateral | exp.TableFromRows) and self.dialect == "duckdb":
                yield from self.function(node.this) if isinstance(node.this, exp.Func) else ()
            if isinstance(node, exp.Command) or (isinstance(node, exp.TableFromRows) and node.this.is_string):
                yield UNKNOWN
            if (
                isinstance(node, exp.In)
                and isinstance(node.args.get("field"), exp.Column)
                and self.dialect == "sqlite"
            ):
                yield Effect(
                    "read", tuple(part.name.lower() for part in node.args["field"].parts)
                )  # x IN table
            if isinstance(node, exp.Summarize | exp.Describe) and node.this.is_string:
                yield from self.files(node.this, "read_file")
            if isinstance(node, exp.Table) and id(node) not in self.targets and node.arg_key != "indexed":
                yield from self.source(node)

    def source(self, table: exp.Table) -> Iterator[Effect]:
        if isinstance(table.parent, exp.Lock) or table.find_ancestor(exp.Reference):
            return
        if isinstance(table.this, exp.Func):
            yield from self.function(table.this)
        elif self.dialect == "duckdb" and len(table.parts) == 1 and _FILE_NAME.search(table.name):
            yield Effect("read_file", location=table.name)
        elif not self.is_cte(table):
            spelled = ".".join(part.name for part in table.parts)
            maybe_file = self.dialect == "duckdb" and "." in spelled
            yield Effect("read", self.name(table), location=spelled if maybe_file else "")

    def function(self, call: exp.Func) -> Iterator[Effect]:
        """The effects of a function in FROM."""
        name = (call.name if isinstance(call, exp.Anonymous) else call.sql_name()).lower()
        if self.dialect == "duckdb" and _FILE_READER.fullmatch(name):
            first = call.this if isinstance(call, exp.ReadCSV) else call.expressions[0]
            lake = (name.partition("_")[0],) if name in ("delta_scan", "iceberg_scan") else ()
            yield from (effect._replace(name=lake) for effect in self.files(first, "read_file"))
        elif not _BUILT_IN.fullmatch(name) and not isinstance(
            call, exp.GenerateSeries | exp.Explode | exp.UDTF
        ):
            yield UNKNOWN

    def files(self, node: exp.Expr, kind: str) -> Iterator[Effect]:
        for item in node.expressions if isinstance(node, exp.Array) else [node.unnest()]:
            if item.is_string or isinstance(item, exp.Placeholder):
                location = item.name if item.is_string else Parameter(str(item.this))
                yield Effect("read_file" if kind == "read_file" else "write_file", location=location)
            else:
                yield UNKNOWN

    def name(self, table: exp.Table) -> Name:
        parts = table.parts
        if (
            not 0 < len(parts) <= 3
            or not all(isinstance(part, exp.Identifier) for part in parts)
            or "*" in table.name
        ):
            raise ValueError("not a plain name")
        *outer, last = (self.fold(part) for part in parts)
        if table.args.get("catalog") and not table.db:  # database..table
            outer.append("")
        return (
            *outer,
            f"#{last}" if parts[-1].args.get("temporary") or parts[-1].args.get("global_") else last,
        )

    def fold(self, identifier: exp.Expr) -> str:
        if self.dialect == "bigquery":  # its tables are case-sensitive, though its other names are not
            return identifier.name
        if self.dialect in ("duckdb", "sqlite"):
            return fold_case(identifier.name)
        return self.rules.normalize_identifier(identifier.copy()).name

    def is_cte(self, table: exp.Table) -> bool:
        """Whether the name is that of a WITH query that is visible where it stands."""
        if len(table.parts) != 1:
            return False
        fold = (lambda name: name.name.lower()) if self.dialect == "bigquery" else self.fold
        child: exp.Expr = table
        while (parent := child.parent) is not None:
            clause = (
                parent
                if isinstance(parent, exp.With)
                else parent.args.get("with_") or parent.args.get("with")
            )
            visible = clause.expressions if clause is not None and clause is not child else []
            if clause is parent and not clause.args.get("recursive") and self.dialect != "sqlite":
                # These dialects need no RECURSIVE for a union to name itself.
                itself = self.dialect in ("tsql", "oracle", "snowflake") and isinstance(child.this, exp.Union)
                visible = visible[: (child.index or 0) + itself]
            if any(fold(cte.args["alias"].this) == fold(table.this) for cte in visible):
                return True
            child = parent
        return False
