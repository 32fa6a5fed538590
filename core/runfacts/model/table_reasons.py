"""What the reasons for a missing table digest mean, and what to do about each."""

_EXCLUDE = "Leave the other files out with exclude, or name the parts with a glob."
_CAST = "Cast the column to a plainer type before it is written."

TABLE_REASONS: dict[str, tuple[str, str | None]] = {
    # Of Delta and Iceberg tables.
    "another-table": ("the table at this place has another UUID than the one that the step read", None),
    "catalog-managed": ("only the table's catalog knows its latest commits", None),
    "damaged-log": ("the table's log is damaged, or lacks a commit", None),
    "delta-extra-missing": ("it is a Delta table, and deltalake is missing", "Install runfacts[delta]."),
    "equality-deletes": (
        "the table has equality deletes, which pyiceberg cannot apply",
        "Compact the table.",
    ),
    "file-outside-root": ("the table's log names a file outside the root", "Use a root that holds both."),
    "iceberg-extra-missing": (
        "it is an Iceberg table, and pyiceberg is missing",
        "Install runfacts[iceberg].",
    ),
    "part-of-lake-table": (
        "these are files of a Delta or Iceberg table, and only its log says which rows they hold",
        "Declare the table's own folder.",
    ),
    "rows-refused": (
        "the table's library could not read it: a file is damaged, or a feature is unknown",
        None,
    ),
    "table-file-missing": ("a file that the table's log names is gone", None),
    "version-expired": ("that version of the table was vacuumed or has expired", "Verify a later run."),
    "version-unknown": ("the table's log ends before that version", "Check that this copy is up to date."),
    # Of any table.
    "ambiguous-separator": ("more than one separator fits the header", "Set the option delimiter."),
    "bad-delimiter": ("the option delimiter is not one character, or is a quote or a line end", None),
    "bad-json": ("a line is not one JSON object, or has a key twice", None),
    "bad-quoting": ("a quoted cell is never closed, or text follows its closing quote", None),
    "bad-table-name": ("the path is not of the form table, schema.table or database.schema.table", None),
    "bad-table-options": (
        "its table options are not valid",
        "Give only format, delimiter, encoding, columnHints, ignoreColumns and round (1 to 15 digits).",
    ),
    "column-name-too-long": ("a column's name is longer than 1,024 characters", None),
    "damaged-file": ("the file is cut off, damaged or in another format", None),
    "database-locked": ("a writer has the database or the table locked", "Try again when it has finished."),
    "database-unreachable": (
        "the database server did not answer, or refused the login",
        "Check the root's URL, and PGUSER, PGPASSWORD or ~/.pgpass.",
    ),
    "database-unreadable": ("the database could not answer the query", None),
    "driver-missing": (
        "the database's driver is missing",
        "Install runfacts[duckdb] or runfacts[postgresql].",
    ),
    "duplicate-column": ("two columns have one name", None),
    "empty-row": (
        "a row holds no value, and may be padding or a row of nulls",
        "Remove the row, or write a typed format such as Parquet.",
    ),
    "mixed-types": ("a column of Python objects mixes types", _CAST),
    "no-columns": ("there is no header, or no column", None),
    "no-parts": ("the directory holds no data file", None),
    "no-temporary-space": ("the row hashes could not be written to a temporary file", "Set TMPDIR."),
    "not-a-database": ("its root is not a DuckDB, SQLite or PostgreSQL URL", "Map the root to the database."),
    "not-a-table": (
        "it is not a Parquet, Arrow, CSV, TSV or JSON Lines file, nor only parts of one such format",
        _EXCLUDE,
    ),
    "not-committed": ("the step had not committed its writes when it ended", "Commit inside the step."),
    "out-of-memory": ("memory ran out", None),
    "partition-conflict": ("a partition folder's value is not that of the same column in the file", None),
    "parts-differ": ("the parts do not all have the same columns", None),
    "ragged-row": ("a row has more or fewer cells than the header, or a title stands above the header", None),
    "reader-crashed": (
        "the process that read the Arrow or SQLite file ended: it is damaged, or memory ran out",
        None,
    ),
    "reader-not-started": ("no Python process could be started to read the Arrow or SQLite file", None),
    "row-too-long": ("a line is longer than 33 million characters", None),
    "several-tables": (
        "its files are named like tables of their own, not like the parts of one",
        "Declare each file apart or, if they are one table, set table to true on the entry.",
    ),
    "slice-column-missing": ("the partition is not defined by a plain column of the table", None),
    "table-algorithm-unknown": ("its table digest is of a kind that this release lacks", "Upgrade runfacts."),
    "tables-extra-missing": ("pyarrow is missing", "Install runfacts[tables]."),
    "tables-off": ("it is a database table, and its digest was turned off", "Remove its table = false."),
    "title-above-header": (
        "a title seems to stand above the header",
        "Remove it or, if the file has only one column, set the option delimiter.",
    ),
    "too-many-columns": ("there are more than 20,000 columns", None),
    "too-many-keys": ("a column's dicts have more than 1,000 different keys", _CAST),
    "too-many-rows": ("there are more than 2^32 rows", None),
    "uncommitted-parts": (
        "its commit markers say that some of its files are no part of it",
        "Vacuum the folder, or wait for its writer to finish.",
    ),
    "unknown-encoding": ("the option encoding names no text encoding that Python knows", None),
    "unknown-format": ("the option format is not parquet, arrow, csv, tsv or jsonl", None),
    "unsupported-type": ("a column's type has no rule", _CAST),
    "unsupported-value": ("a value lies outside what its type's rule covers", _CAST),
    "view-reads-outside": ("the view reads files or URLs outside the database", "Declare those instead."),
    "wrong-encoding": (
        "the text is not in the expected encoding, by default UTF-8",
        "Set the option encoding.",
    ),
}
