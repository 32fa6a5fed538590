"""What a database holds, as its own catalog says: the queries that ask, and their answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from string import ascii_lowercase, ascii_uppercase
from typing import Any

from blake3 import blake3

from runfacts.model.table import VIEW_ALGORITHM, Table

Key = tuple[str, ...]  # a table's schema and name; as the statement gives it, where the catalog is not known

_ASCII_CASES = (
    f"'{ascii_uppercase}', '{ascii_lowercase}'"  # DuckDB's lower() folds more than its catalog does
)

# Each query gives rows of a kind, a schema, a name and a detail. DuckDB's takes the name of the database.
DUCKDB = f"""
    SELECT kind, translate(schema_name, {_ASCII_CASES}), translate(table_name, {_ASCII_CASES}), detail FROM (
        SELECT 'table' kind, schema_name, table_name, estimated_size * column_count::HUGEINT || '' AS detail
        FROM duckdb_tables() WHERE database_name = coalesce($1, current_database())
        UNION ALL SELECT 'view', schema_name, view_name, sql
        FROM duckdb_views() WHERE database_name = coalesce($1, current_database()) AND NOT internal
    )
"""
SQLITE = """
    SELECT type, 'main', lower(tbl_name), iif(type = 'view', sql, '') FROM sqlite_master WHERE type != 'index'
    UNION ALL SELECT 'cascade', 'main', lower(k."table"), ''
    FROM sqlite_master m, pragma_foreign_key_list(m.name) k
    WHERE m.type = 'table' AND m.sql LIKE '%references%' AND k.on_delete NOT IN ('NO ACTION', 'RESTRICT')
"""
POSTGRESQL = """
    WITH own AS (SELECT oid, nspname FROM pg_namespace WHERE nspname !~ '^(pg_|information_schema$)')
    SELECT kind, nspname::text, relname::text, '' FROM pg_class c
    JOIN own ON own.oid = relnamespace, LATERAL (
        SELECT CASE relkind WHEN 'v' THEN 'view' ELSE 'table' END WHERE relkind IN ('r', 'p', 'm', 'f', 'v')
        UNION SELECT 'trigger' FROM pg_trigger WHERE tgrelid = c.oid AND NOT tgisinternal
        UNION SELECT 'trigger' FROM pg_rewrite WHERE ev_class = c.oid AND rulename != '_RETURN'
        UNION SELECT 'cascade' FROM pg_constraint WHERE confrelid = c.oid AND confdeltype IN ('c', 'n', 'd')
    ) found (kind)
    UNION ALL SELECT 'routine', '', proname, '' FROM pg_proc JOIN own ON own.oid = pronamespace
    WHERE provolatile != 'i'
    UNION ALL SELECT 'schema', nspname, '', '' FROM own
    UNION ALL SELECT 'path', '', '', current_setting('search_path')
    UNION ALL (
        SELECT 'path', '', coalesce(rolname, ''), substr(setting, 13)
        FROM pg_db_role_setting LEFT JOIN pg_roles ON pg_roles.oid = setrole, unnest(setconfig) setting
        WHERE starts_with(setting, 'search_path=')
        AND setdatabase IN (0, (SELECT oid FROM pg_database WHERE datname = current_database()))
        ORDER BY setdatabase
    )
"""


@dataclass
class Inventory:
    """The tables, views and routines of one database. DuckDB's and SQLite's names are in lower case."""

    tables: dict[Key, int] = field(default_factory=dict)  # to about how many cells each has; 0 if not known
    views: dict[Key, str] = field(default_factory=dict)  # to each one's CREATE VIEW; "" if it was not fetched
    triggers: set[Key] = field(default_factory=set)  # the tables on which any write may set off others
    cascades: set[Key] = field(default_factory=set)  # those on which a delete may
    routines: set[str] = field(default_factory=set)  # the users' own that may touch tables
    schemas: set[str] = field(default_factory=set)
    search_paths: dict[str, str] = field(default_factory=dict)  # by login, or by "" for any other

    @classmethod
    def of(cls, rows: Iterable[Sequence[Any]]) -> "Inventory":
        """Gather the rows of one of the queries above."""
        found = cls()
        for kind, schema, name, detail in rows:
            if kind == "table":
                found.tables[schema, name] = int(detail or 0)
            elif kind == "view":
                found.views[schema, name] = detail or ""
            elif kind == "routine":
                found.routines.add(name.lower())
            elif kind == "schema":
                found.schemas.add(schema)
            elif kind == "path":
                found.search_paths[name] = detail
            else:
                (found.triggers if kind == "trigger" else found.cascades).add((schema, name))
        return found


def digest_of_view(definition: str) -> Table:
    """Digest a view's definition, which stands for the view beside the tables beneath it."""
    digest = blake3((VIEW_ALGORITHM + definition).encode(errors="surrogatepass")).hexdigest()
    return Table(algorithm=VIEW_ALGORITHM, digest=digest)
