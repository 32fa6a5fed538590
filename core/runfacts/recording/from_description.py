"""`runfacts record`: a manifest for a run that is over, from its description."""

import msgspec
from msgspec.structs import replace

from runfacts.evidence.budget import Budget
from runfacts.evidence.clocks import file_clock
from runfacts.evidence.datasets import Dataset
from runfacts.evidence.observe import Observation, Observer
from runfacts.model.attempt import START_SCHEMA, Declarations, Start, Watched
from runfacts.model.description import (
    EDILEC_SCHEMA,
    DeclaredCode,
    DeclaredDataset,
    Description,
    read_description,
)
from runfacts.model.documents import DocumentError, Problem
from runfacts.model.manifest import Entry, Manifest, Run, SecretRef, Transformation, encode, exact
from runfacts.model.paths import normal
from runfacts.model.policy import Argument, disclose
from runfacts.model.reasons import describe_unresolved, explain, meaning, remedy_for
from runfacts.model.report import Findings, Label, Report
from runfacts.model.table import unmatched_columns
from runfacts.model.text import holds_credential, listed
from runfacts.model.times import format_time, parse_time
from runfacts.recording.destination import check_destination, check_replaceable, write_destination
from runfacts.recording.producers import changed_outside, complete_input
from runfacts.recording.publish import assign_time, now, publish, seal_checked
from runfacts.settings import Settings
from runfacts.store.attempts import new_attempt_id
from runfacts.store.catalog import Catalog
from runfacts.store.files import read_document
from runfacts.store.producers import ProducerFinder
from runfacts.store.store import Store


def record_description(
    path: str, settings: Settings, *, out: str | None, store: Store | None, budget: Budget | None = None
) -> Report:
    """Hash what a description names, and write the manifest to `out`, to `store`, or to both.

    Raises SettingsError or StoreError if it cannot be written there.
    """
    findings = Findings(settings.max_findings)
    try:
        description = read_description(read_document(path, settings.max_document_bytes), settings)
        if store is not None and description.recorded_at and parse_time(description.recorded_at) is None:
            message = "must be an RFC 3339 time to go into a store, in the years 1 to 9998"
            raise DocumentError("invalid", [Problem("/recordedAt", message)])
    except DocumentError as error:
        findings.add_unusable(error, "run-description", Label.RUN_DESCRIPTION)
        return findings.report(checked=0, recorded=0, unresolved=0)

    if store is not None and description.recorded_at is None:
        _announce(description, store)
    began_ns = file_clock() if settings.reuse_digests else None  # otherwise no clock is read
    hasher = _Hasher(description, Observer(settings, budget, began_ns=began_ns), store, findings)
    code, inputs, outputs = (hasher.entries(pointer) for pointer in description.declared)
    run = _facts(description, settings, findings)
    run = replace(run, transformation=replace(run.transformation, code=code), inputs=inputs, outputs=outputs)
    if not run.has_evidence:
        message = "The description names no file, so the manifest proves nothing."
        findings.add(
            "no-evidence-recorded",
            message,
            Label.RUN_DESCRIPTION,
            None,
            "Declare the run's inputs and outputs.",
        )
    if store is not None and run.recorded_at is None:
        run = assign_time(run, Catalog(store), hasher.producer_times)

    listings = {digest: listing for seen in hasher.observations for digest, listing in seen.listings.items()}
    manifest = seal_checked(run, listings, settings)
    if len(data := encode(manifest)) > settings.max_document_bytes:
        message = f"The manifest would be {len(data):,} bytes, over the limit, so it was not written."
        findings.add("manifest-too-large", message, Label.MANIFEST, None, "Raise --max-document-bytes.")
    else:
        if out is not None:
            check_destination(out, path, hasher.observations, hasher.observer.roots)
            check_replaceable(out, edilec=description.schema == EDILEC_SCHEMA)
        if store is not None:
            _store(manifest, store)
            findings.manifests["manifest"] = manifest.id
        if out is not None:
            write_destination(out, data)
        findings.add(
            "manifest-recorded", f"Recorded {run.transformation.id} as {manifest.id}.", Label.MANIFEST
        )
    recorded = sum(bool(seen.entry.identity) for seen in hasher.observations)
    checked = len(hasher.observations)
    return findings.report(checked=checked, recorded=recorded, unresolved=checked - recorded)


class _Hasher:
    def __init__(
        self, description: Description, observer: Observer, store: Store | None, findings: Findings
    ) -> None:
        self._description = description
        self._finder = ProducerFinder(Catalog(store, recording=True), None) if store else None
        self._findings = findings
        self.observer = observer
        self.observations: list[Observation] = []
        self.producer_times: list[int] = []

    def entries(self, pointer: str) -> tuple[Entry, ...]:
        group = self._description.declared[pointer]
        return tuple(self._entry(declared, f"{pointer}/{number}") for number, declared in enumerate(group))

    def _entry(self, declared: DeclaredCode, pointer: str) -> Entry:
        entry = Entry(
            root=declared.root,
            path=normal(declared.path),
            kind="file" if self._description.schema == EDILEC_SCHEMA else None,
            exclude=declared.exclude or (),
        )
        if isinstance(declared, DeclaredDataset):
            entry = replace(entry, id=declared.id, partition=declared.partition, version=declared.version)
            seen = self._dataset(entry, declared, pointer)
        else:
            seen = self.observer.observe(entry)
        if not seen.entry.identity:
            self._findings.add_unread(seen.entry, pointer, seen.culprit)
        elif (table := seen.entry.table) and table.unresolved and not (table.gzip or table.zip):
            message = f"{declared.path} has a byte digest, but no table digest: {describe_unresolved(table)}."
            self._findings.add(
                "table-unresolved", message, declared.path, pointer, meaning(table.unresolved).remedy
            )
        if (
            isinstance(declared, DeclaredDataset)
            and not isinstance(declared.table, bool | None)
            and (names := unmatched_columns([seen.entry.table]))
        ):
            message = f"ignoreColumns or round names {listed(names)}, which {declared.path} does not have."
            self._findings.add("column-unmatched", message, declared.path, pointer, "Check the spelling.")
        self.observations.append(seen)
        return seen.entry

    def _dataset(self, entry: Entry, declared: DeclaredDataset, pointer: str) -> Observation:
        seen = self.observer.observe(entry, is_output=pointer.startswith("/outputs"))
        request = msgspec.to_builtins(declared.table)
        if self._finder is None or not pointer.startswith("/inputs"):
            return self.observer.with_table(seen, request)
        dataset = Dataset(id=declared.id, table=request)
        seen, found = complete_input(seen, dataset, self.observer, self._finder)
        self.producer_times += [producer.run.time for producer in found.producers]
        if found.changed_outside is not None:
            message = changed_outside(seen.entry, found.changed_outside)
            self._findings.add("input-changed-outside", f"T{message[1:]}.", declared.path, pointer)
        return seen


def _facts(description: Description, settings: Settings, findings: Findings) -> Run:
    """Return everything but the entries, with the parameter policy applied."""
    arguments = [Argument(one.name, one.value) for one in description.parameters or ()]
    seed = description.seed
    if isinstance(seed, str) and holds_credential(seed):
        arguments, seed = [*arguments, Argument("(seed)", seed)], None
    secrets = [SecretRef(one.name, one.source) for one in description.secret_refs or ()]
    disclosed = disclose(arguments, settings, secrets, is_written=lambda text: True)
    reasons = {parameter.name: parameter.withheld for parameter in disclosed.parameters}
    for number, argument in enumerate(arguments):
        pointer = "/seed" if argument.name == "(seed)" else f"/parameters/{number}"
        if argument.name not in reasons:
            message = f"The parameter {argument.name} is recorded as a secret, by name only."
            findings.add(
                "parameter-withheld",
                message,
                Label.RUN_DESCRIPTION,
                pointer,
                "If it is none, list it in allow.",
            )
        elif reason := reasons[argument.name]:
            message = f"The value of {argument.name} is withheld: {explain(reason)}."
            findings.add(
                "parameter-withheld",
                message,
                Label.RUN_DESCRIPTION,
                pointer,
                remedy_for(argument.name, reason),
            )
    return Run(
        run_id=description.run_id,
        recorded_at=description.recorded_at,
        parent_run_ids=description.parent_run_ids or (),
        transformation=Transformation(
            id=description.transformation.id, version=description.transformation.version
        ),
        seed=exact(seed) if isinstance(seed, int | float) else seed,  # type: ignore[arg-type]
        parameters=disclosed.parameters,
        secret_refs=disclosed.secret_refs,
    )


def _announce(description: Description, store: Store) -> None:
    """Keep a `prune` from the producers that are about to be looked up. The attempt's own id comes later."""
    outline = Run(run_id=description.run_id, transformation=Transformation(id=description.transformation.id))
    store.attempts.announce(new_attempt_id(outline, now()))


def _store(manifest: Manifest, store: Store) -> None:
    """Store it as an attempt that succeeded. Its id follows from the manifest, so a repeat adds nothing."""
    run, time = manifest.run, manifest.run.time
    attempt_id = new_attempt_id(run, time, manifest.id[:8])
    declared = Declarations(outputs=tuple(Watched(entry=output) for output in run.outputs))
    outline = replace(run, inputs=(), outputs=())
    store.attempts.start(
        attempt_id, Start(schema=START_SCHEMA, started_at=format_time(time), run=outline, declared=declared)
    )
    publish(manifest, attempt_id, store)
    store.attempts.end(attempt_id, "succeeded", format_time(time))
