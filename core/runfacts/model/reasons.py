"""What the fixed words in a manifest mean: why there is no digest or value, and what a gap is.

Readers accept words that are not listed here, and show them as they are.
"""

from collections.abc import Iterable
from typing import NamedTuple

from runfacts.model.attempt import OVERLAP
from runfacts.model.manifest import Run
from runfacts.model.table import Table
from runfacts.model.table_reasons import TABLE_REASONS
from runfacts.model.text import listed, printable

# Names in `unseen`.
NETWORK = "the network"
CHILD_PROCESS = "a child process"
BEFORE_RESUMING = "what it did before it resumed"
COMPILED = "the compiled library"  # followed by its name
# Each of these is followed by a path.
IGNORED = "the ignored file"
LISTING = "the listing of"
STATE = "the state of"


class Meaning(NamedTuple):
    text: str
    remedy: str | None = None


_DECLARE = "Declare where it lies with runfacts/path, runfacts.current() or a locator."
_EXCLUDE = "Remove it, or add it to the entry's exclude patterns."

MEANINGS: dict[str, Meaning] = {
    # Why an entry has no digest.
    **{word: Meaning(*said) for word, said in TABLE_REASONS.items()},
    "not-found": Meaning("it does not exist", "Restore it, or check that the root is the right one."),
    "no-match": Meaning("the pattern matches no file", "Check the pattern and the root."),
    "not-a-file": Meaning("it is not a regular file", _EXCLUDE),
    "not-a-directory": Meaning("it is not a directory"),
    "outside-root": Meaning("a link leads out of the root", "Give the link's target a root of its own."),
    "link-to-directory": Meaning("it is a link to a directory that the entry does not hold", _EXCLUDE),
    "link-cycle": Meaning("its links form a cycle", _EXCLUDE),
    "name-not-utf8": Meaning("the name is not UTF-8", "Rename it, or exclude it."),
    "name-too-long": Meaning("the path is too long for the file system"),
    "permission-denied": Meaning("permission to read it was denied"),
    "unreadable": Meaning("it could not be read"),
    "changed-while-read": Meaning("it changed while it was read", "Try again when nothing is writing to it."),
    "database-log-pending": Meaning(
        "it is a database, and part of its state lies in a log beside it",
        "Close its connections or checkpoint it, or declare its tables instead.",
    ),
    "too-large": Meaning("it is larger than the limit", "Raise --max-file-bytes."),
    "too-many-files": Meaning("it holds more files than the limit", "Raise --max-tree-files."),
    "time-limit": Meaning("hashing ran out of time", "Raise the setting max_hash_seconds."),
    "listing-missing": Meaning("the list of its files is not in the store", "Give the run's --store."),
    "observe-time-limit": Meaning(
        "the time for hashing what the step was seen to touch ran out",
        "Declare it, add it to the setting ignore, or raise max_observe_seconds.",
    ),
    "root-unmapped": Meaning("its root is not mapped"),
    "no-root": Meaning("its URL lies under no configured root", "Add the URL's prefix to [roots]."),
    "may-hold-token": Meaning("its path holds what looks like a token, so it is not kept", "Rename it."),
    "no-location": Meaning("nothing says where it lies", _DECLARE),
    "ambiguous-step": Meaning(
        "a thread declared it while several steps were being recorded",
        "Call runfacts.current() before starting the thread, and hand it the result.",
    ),
    "ambiguous-location": Meaning("it was declared with several locations", "Give each its own id."),
    "unreachable": Meaning("its server did not answer, or dropped the connection", "Try again."),
    "throttled": Meaning("its server asked for fewer requests", "Try again, or raise AWS_MAX_ATTEMPTS."),
    "content-encoded": Meaning(
        "its backend unpacks it, and so gives other bytes than are stored",
        "Store it without Content-Encoding: gzip.",
    ),
    "no-credentials": Meaning("no credentials were found for it", "Provide them as its backend expects."),
    "no-backend": Meaning("no fsspec backend is installed for its URL", "Install one; for S3, the extra s3."),
    "name-not-a-path": Meaning(
        "an object's key has an empty, '.' or '..' part, or its URL a query", _EXCLUDE
    ),
    "template-unresolved": Meaning(
        "its path needs a value that the run lacks or that is not recorded",
        "Use only dates, the partition, the map index and recorded parameters.",
    ),
    "shared-by-map-indices": Meaning(
        "every index of a mapped task writes it",
        "Put {{ ti.map_index }} or a mapped argument in its runfacts/path.",
    ),
    "asset-unknown": Meaning("Airflow knows no asset of that name"),
    "alias-empty": Meaning("no asset has been added to the alias"),
    "no-locator": Meaning(
        "its IO manager does not say where it keeps it", "Add the manager's class to the setting locators."
    ),
    "locator-failed": Meaning("asking where it lies raised an exception", "Mend the locator."),
    "kept-in-memory": Meaning("its IO manager keeps it in memory", "Use an IO manager that stores it."),
    "no-database-root": Meaning("its database is not a root", "Add the database to [roots]."),
    "not-recorded": Meaning("nothing records it", "Wrap the definitions with with_manifests."),
    "too-many-partitions": Meaning("it has more than 10,000 partitions", "Narrow the partition mapping."),
    "declared-at-run-time": Meaning("the step declares it while it runs"),
    # Why a parameter has no value.
    "undeclared": Meaning("the pipeline does not declare it", "Declare it, or list it in allow."),
    "not-a-scalar": Meaning("it is not a string, number, boolean or null", "Pass it as one of those."),
    "not-unicode": Meaning("it is not Unicode text"),
    "ambiguous-name": Meaning("two values have this name", "Rename one of them."),
    "may-hold-credential": Meaning(
        "it may hold a credential",
        'Under [parameters], add secret = ["NAME"] if it does, or allow = ["NAME"] if not.',
    ),
    "not-plain": Meaning(
        "it is not written in the project's source, and does not read as an ordinary setting",
        'If it is no secret, add its name under [parameters]: allow = ["NAME"].',
    ),
    "dotenv-opened": Meaning(
        "the pipeline opened a .env file while it was compiled", "Compile in a checkout that has no .env."
    ),
    # Gaps.
    "input-hashed-late": Meaning("it was hashed only after the step ran", "Record from before the step."),
    "input-changed-during-step": Meaning("it changed while the step ran", "Rerun when nothing writes to it."),
    "output-not-written": Meaning(
        "the step did not write it", "Check its declared path, and whether the step skipped its work."
    ),
    "output-has-earlier-files": Meaning("it holds files from before the step, and does not say which"),
    "attempts-overlapped": Meaning(
        "another attempt set out to write the same place while this one ran",
        "Run the step again when nothing else writes there.",
    ),
    "foreign-commit": Meaning(
        "the table got a commit that the step was not seen to make, so it may hold another writer's rows",
        "The table's history shows who wrote to it.",
    ),
    "outputs-undeclared": Meaning("the step declares no output", _DECLARE),
    "paths-not-followed": Meaning(
        "its value names files that were not hashed",
        "Declare them with runfacts.current(), or return their directory.",
    ),
    "code-not-located": Meaning(
        "the dbt project's folder is not known", "Give DbtCliResource a literal project_dir."
    ),
    "step-not-followed": Meaning(
        "recording failed during the step, so an entry may be missing", "See the step's log."
    ),
    "never-finished": Meaning("the task ends in the triggerer, where no manifest is written"),
    "value-not-plain": Meaning("a value that passed between steps is no JSON or table, so has no digest"),
    "value-not-digested": Meaning("a value from another step was not digested", "Set xcom = true."),
}


# With one of these gaps, a digest may not be of what the step read or wrote.
DOUBTS = frozenset(
    (
        "input-hashed-late",
        "input-changed-during-step",
        "output-not-written",
        "step-not-followed",
        "foreign-commit",
        OVERLAP,
    )
)


def meaning(word: str) -> Meaning:
    return MEANINGS.get(word, Meaning(word))


def remedy_for(parameter: str, reason: str) -> str | None:
    """Return what to do about a withheld parameter, with its name filled in."""
    remedy = meaning(reason).remedy
    return remedy and remedy.replace("NAME", parameter)


def explain(word: str) -> str:
    """Return a word's meaning, with the word itself for people to look up."""
    return f"{MEANINGS[word].text} ({word})" if word in MEANINGS else printable(word)


def describe_unresolved(table: Table) -> str:
    """Say why a table has no digest, and where."""
    reason = table.unresolved or "unreadable"
    places = [
        f'in "{table.file}"' if table.file is not None else "",
        f"at line {table.line}" if table.line is not None else "",
        f'in column "{table.column}"' if table.column is not None else "",
    ]
    return f"{meaning(reason).text} ({' '.join([reason, *filter(None, places)])})"


class Shortfall(NamedTuple):
    """An entry with no digest, a withheld parameter or a gap, with the word that says why."""

    subject: str
    reason: str

    def __str__(self) -> str:
        return f"{self.subject}: {self.reason}"


def shortfalls(run: Run) -> list[Shortfall]:
    """Name everything that keeps a manifest from being complete, for an orchestrator's UI or log."""
    entries = (entry for group in run.entries.values() for entry in group if not entry.identity)
    return [
        *(
            Shortfall(
                entry.name, entry.unresolved or (entry.table and entry.table.unresolved) or "unreadable"
            )
            for entry in entries
        ),
        *(
            Shortfall(parameter.name, parameter.withheld)
            for parameter in run.parameters
            if parameter.withheld
        ),
        *(Shortfall(gap.subject, gap.code) for gap in run.gaps),
    ]


def explained(missing: Iterable[Shortfall]) -> list[str]:
    """Return a sentence for each reason: what it concerns, what it means, and what to do."""
    subjects: dict[str, list[str]] = {}
    for subject, reason in missing:
        subjects.setdefault(reason, []).append(subject)
    return [
        f"{listed(names, 20)}: {explain(reason)}. {remedy_for(names[0], reason) or ''}".strip()
        for reason, names in subjects.items()
    ]
