"""Verifying several manifests as one: a manifest with its ancestors, the steps of a run, or partitions."""

from collections.abc import Sequence

from runfacts.audit.claims import Claim
from runfacts.audit.contents import Contents
from runfacts.audit.verifier import Check, Verifier
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Entry, Run
from runfacts.model.report import Label, Subject
from runfacts.model.text import counted
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import InputOrigin, Node
from runfacts.store.refs import Resolved
from runfacts.store.retention import is_updated_in_place
from runfacts.store.runs import RunStep, resolve_run

_FETCH = "Use the store that the pipeline wrote to, or copy it here with runfacts sync."
_ARCHIVE = "Use a copy of the store from before it was pruned."


class Chain:
    """Verifies several manifests as one.

    `for_all` are checks of every manifest; `for_named`, of those that the REF itself names.
    `needs_signatures` is set by `--trust`, under which a history that was cut does not pass.
    """

    def __init__(
        self,
        verifier: Verifier,
        catalog: Catalog,
        for_all: Sequence[Check],
        for_named: Sequence[Check],
        *,
        needs_signatures: bool,
    ) -> None:
        self._verifier = verifier
        self._findings = verifier.findings
        self._catalog = catalog
        self._contents = Contents(self._catalog.listing)
        self._for_all = for_all
        self._for_named = for_named
        self._needs_signatures = needs_signatures

    def verify_ancestry(self, subject: Resolved) -> str:
        """Return the words to add to the subject's name."""
        start = subject.node
        ancestors = self._verify([start], ancestors=True, subject=start) - 1
        return f" with its {counted(ancestors, 'ancestor')}" if ancestors else ""

    def verify_run(self, ref: str, *, ancestors: bool) -> str:
        """Return the run's name."""
        run = resolve_run(ref, self._catalog)
        self._verifier.counts["steps"] = len(run.steps)
        if run.pruned:
            message = (
                f"This run is not whole: {counted(len(run.pruned), 'attempt was', 'attempts were')} pruned."
            )
            self._findings.add("record-pruned", message, Label.MANIFEST, None, _ARCHIVE)
        nodes = (self._node_of(step) for step in run.steps)
        self._verify(list({node.id: node for node in nodes if node}.values()), ancestors=ancestors)
        return f"run {run.name}"

    def verify_partitions(self, dataset: str, *, ancestors: bool) -> str:
        """Verify the latest manifest of each partition of a dataset, and return a name for them."""
        catalog, partitions, nodes = self._catalog, set[str | None](), []
        for node in catalog.writers_of(dataset, None, catalog.scope):
            if catalog.is_lost(node):
                message = f"The manifest {node.id[:12]} of {dataset} is missing, although its step succeeded."
                self._findings.add("step-unrecorded", message, Label.MANIFEST, None, _FETCH)
            elif node.state == "damaged":  # it may be the latest of any partition
                nodes.append(node)
            elif node.manifest and catalog.store.may_be_producer(node.manifest):
                own = {output.partition for output in node.manifest.run.outputs if output.id == dataset}
                nodes += [node] if own - partitions else []
                partitions |= own
        if not nodes and not self._findings.problems:
            raise DocumentError("unreadable", f"{dataset} is no dataset in the store {catalog.store.name}")
        self._verifier.counts["partitions"] = len(partitions)
        self._verify(nodes, ancestors=ancestors)
        return f"{dataset}, in {counted(len(partitions), 'partition')},"

    def _node_of(self, step: RunStep) -> Node | None:
        """Return a step's manifest, or report why there is none to verify."""
        node = self._catalog.get(step.manifest_id) if step.manifest_id else None
        if step.outcome == "skipped":
            self._findings.add("step-skipped", f"{step.name} was skipped.", step.name)
        elif node is not None and node.state != "missing":
            return node
        elif node is not None and node.is_pruned:
            self._findings.add("record-pruned", f"{step.name} was pruned.", step.name, None, _ARCHIVE)
        elif step.outcome == "failed":
            message = f"{step.name} failed, and left no manifest."
            self._findings.add("run-failed", message, step.name, None, "Run the step again.")
        elif step.outcome is None:
            message = f"{step.name} has not ended: it is still running, or was killed."
            self._findings.add("step-unrecorded", message, step.name, None, "Wait for it, or run it again.")
        else:
            message = f"{step.name} succeeded, but the store has no manifest of it."
            remedy = _FETCH if node else "The step's log says why it could not be recorded."
            self._findings.add("step-unrecorded", message, step.name, None, remedy)
        return None

    def _verify(self, starts: list[Node], *, ancestors: bool, subject: Node | None = None) -> int:
        """Return the number of manifests."""
        named, counts = {start.id for start in starts}, self._verifier.counts
        counts |= {"manifests": 0, "links": 0} if ancestors else {"manifests": 0}
        claims: list[Claim] = []
        for node in self._catalog.ancestors(*starts) if ancestors else starts:
            about = Subject(node.id, None if node is subject else _title(node))
            if node.error is not None:
                self._findings.add_unusable(node.error, "manifest", Label.MANIFEST, about=about)
            if node.loaded is None:  # whoever links to a missing one reports it
                continue
            counts["manifests"] += 1
            checks = [*self._for_all, *(self._for_named if node.id in named else ())]
            claims += self._verifier.check_record(Resolved(node.loaded, self._catalog), about, checks)
            if ancestors:
                counts["links"] += self._check_links(node, about)
        self._verifier.check_data(claims, self._catalog)
        return counts["manifests"]

    def _check_links(self, node: Node, about: Subject) -> int:
        """Return the number of links that digests prove."""
        for parent in node.declared:
            if self._catalog.get(parent).is_pruned:
                message = f"The declared parent {parent[:12]} was pruned."
                self._findings.add(
                    "record-pruned", message, Label.MANIFEST, "/run/parents", _ARCHIVE, about=about
                )
            elif self._catalog.get(parent).state == "missing":
                message = f"The declared parent {parent[:12]} is not in the store."
                self._findings.add(
                    "ancestor-missing", message, Label.MANIFEST, "/run/parents", _FETCH, about=about
                )
        proven = 0
        for number, origin in enumerate(node.origins):
            if origin.unknown:
                self._report_unknown(origin, about.entry("input", number))
            producers = list(map(self._catalog.get, origin.producers))
            if node.manifest and any(producer.is_pruned for producer in producers):
                self._report_pruned(origin.entry, node.manifest.run, about.entry("input", number))
            for producer in (producer for producer in producers if not producer.is_pruned):
                proven += self._check_link(origin.entry, producer, about.entry("input", number))
        return proven

    def _report_pruned(self, entry: Entry, reader: Run, about: Subject) -> None:
        file = entry.path or Label.MANIFEST
        if is_updated_in_place(entry, reader) and not self._needs_signatures:
            message = f"The earlier history of {entry.name} was pruned, so the chain starts here."
            self._findings.add("history-pruned", message, file, about=about)
        else:
            message = f"A manifest that wrote {entry.name} was pruned."
            self._findings.add("record-pruned", message, file, None, _ARCHIVE, about=about)

    def _check_link(self, entry: Entry, producer: Node, about: Subject) -> bool:
        file = entry.path or Label.MANIFEST
        if producer.state == "missing":
            message = f"The manifest {producer.id[:12]}, which wrote {entry.name}, is not in the store."
            self._findings.add("ancestor-missing", message, file, None, _FETCH, about=about)
        if producer.manifest is None:
            return False
        supplies = self._contents.supplies(producer.manifest.run, entry)
        if supplies is None:
            message = f"A listing is missing, so {entry.name} cannot be matched to {_title(producer)}."
            self._findings.add("link-unproven", message, file, None, _FETCH, about=about)
        elif not supplies:
            message = f"{entry.name} names {_title(producer)} as its producer, which wrote no such content."
            self._findings.add(
                "link-digest-mismatch", message, file, None, "Fetch an untouched copy.", about=about
            )
        return bool(supplies)

    def _report_unknown(self, origin: InputOrigin, about: Subject) -> None:
        entry = origin.entry
        part = "some of the files in the input" if origin.producers else "the input"
        message = f"No recorded run wrote {part} {entry.name} as it was read, so the chain ends there."
        if origin.changed_outside is not None:
            message += f" It is not what {_title(self._catalog.get(origin.changed_outside))} wrote."
        remedy = "Find out what wrote it. If that was a step, turn recording on for it before it next runs."
        self._findings.add(
            "producer-unknown", message, entry.path or Label.MANIFEST, None, remedy, about=about
        )


def _title(node: Node) -> str:
    return f"{node.loaded.manifest.run.transformation.id} ({node.id[:12]})" if node.loaded else node.id[:12]
