"""Which of a manifest's entries bear on a verdict, in verify and compare alike. No I/O."""

from runfacts.model.manifest import Entry, Run
from runfacts.model.reasons import IGNORED, LISTING, STATE


def is_xcom(entry: Entry) -> bool:
    """Tell whether this is a value that one Airflow task hands to another, which is no data of theirs."""
    return entry.kind == "value" and (entry.id or "").startswith("xcom:")


def names_data(run: Run) -> bool:
    return run.has_evidence and not (run.context and all(map(is_xcom, (*run.inputs, *run.outputs))))


def is_fully_seen(run: Run) -> bool:
    """Tell whether the step was observed and nothing escaped that, so that what it lacks, it did not use."""
    return bool(run.observed and run.runtime and not run.runtime.unseen)


def hides_no_write(run: Run) -> bool:
    """Tell whether the step was observed, and all that escaped that is something to read."""
    if not (run.observed and run.runtime):
        return False
    files = {secret.name for secret in run.secret_refs if secret.source in ("env", "file")}
    # Any other name may be a connection's or a resource's.
    others = {secret.name for secret in run.secret_refs} - files
    return all(
        name in files
        or name.startswith((IGNORED, LISTING, STATE))
        or (name.isupper() and name.isidentifier())
        for name in run.runtime.unseen
    ) and others.isdisjoint(run.runtime.unseen)


def may_be_lost(entry: Entry, run: Run) -> bool:
    """Tell whether an entry only counts as unseen if it has no digest or is gone.

    Whoever declares a step's outputs has said what matters, and a scratch file must not spoil that.
    """
    return bool(entry.observed) and any(not (output.observed or is_xcom(output)) for output in run.outputs)
