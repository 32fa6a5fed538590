"""What is wrong with the latest runs of a store. `audit` gives the verdicts; here they become states."""

import os
from collections import deque
from collections.abc import Iterable, Iterator
from itertools import takewhile
from typing import Literal, NamedTuple

from msgspec.structs import replace

from runfacts.audit.bearing import is_fully_seen
from runfacts.audit.claims import Change, Claim, Verdict, is_gone
from runfacts.audit.contents import Contents, same_digests
from runfacts.audit.current_data import CurrentData, RecordedData
from runfacts.audit.judging import Judge
from runfacts.audit.pairs import pair_entries
from runfacts.audit.reached import code_paths
from runfacts.audit.verifier import Verifier
from runfacts.evidence.budget import Budget
from runfacts.evidence.roots import Roots
from runfacts.history.present import Present, Uplink
from runfacts.model.manifest import Entry, Manifest, Run
from runfacts.model.report import Findings, Subject
from runfacts.model.rules import RULES
from runfacts.model.text import listed
from runfacts.settings import LARGEST_LIMIT
from runfacts.store.catalog import Catalog
from runfacts.store.nodes import Scope
from runfacts.store.refs import Resolved
from runfacts.urls import is_url

State = Literal["failed", "missing", "edited", "unknown", "stale", "ok"]  # the worst first


class Problem(NamedTuple):
    """One reason why a run's outputs are not `ok`."""

    state: State
    reason: str
    remedy: str | None = None
    output: Entry | None = None  # the one output that it concerns; None is all of them


class Examination:
    """Finds the problems of some of the present runs, reading each place once."""

    def __init__(
        self, present: Present, catalog: Catalog, budget: Budget | None, *, records_only: bool
    ) -> None:
        self.problems: dict[str, list[Problem]] = {manifest_id: [] for manifest_id in present.runs}
        self.scratch: set[tuple[str, str]] = set()  # outputs that nobody declared, and that are gone
        self.replaced: set[tuple[str, str]] = set()  # outputs that a later run of their step wrote over
        self._present = present
        self._catalog = catalog
        self._records_only = records_only
        self._contents = Contents(catalog.listing)
        self._roots = Roots(catalog.settings)
        self._changed_parts: dict[object, list[str]] = {}
        self._claims = list(self._check_records())
        settings = catalog.settings
        data = RecordedData(self._claims) if records_only else CurrentData(settings, budget)
        self._judge = Judge(self._claims, data, catalog)

    def size(self, ids: set[str]) -> int:
        """Return about how many bytes `run` will hash."""
        entries = (claim.entry for claim in self._claims if claim.manifest.id in ids)
        return sum({entry.location: entry.bytes or 0 for entry in entries}.values())

    def run(self, ids: set[str]) -> None:
        """Examine these runs, which must include all that they rest on."""
        verdicts = self._judge.verdicts(lambda claim: claim.manifest.id in ids)
        code: dict[str, list[Entry]] = {}
        for verdict in map(_as_it_is_now, verdicts):
            claim = verdict.claim
            if claim.role == "code" and verdict.result == "mismatched":
                code.setdefault(claim.manifest.id, []).append(claim.entry)
            elif problem := self._of_output(verdict) if claim.role == "output" else self._of_input(verdict):
                self.problems[claim.manifest.id].append(problem)
        for manifest_id, node in self._present.runs.items():
            if node.manifest and manifest_id in ids:
                run = node.manifest.run
                reasons = [*self._code_changes(run, code.get(manifest_id, [])), *self._new_partitions(run)]
                self.problems[manifest_id] += [Problem("stale", reason) for reason in reasons]
        self._spread_staleness()

    def _check_records(self) -> Iterator[Claim]:
        findings = Findings(LARGEST_LIMIT)
        verifier = Verifier(self._catalog.settings, findings)
        for node in self._present.runs.values():
            if node.loaded is not None:
                yield from verifier.check_record(Resolved(node.loaded, self._catalog), Subject(node.id), ())
        for finding in findings.report().findings:
            about, rule = finding.about, RULES[finding.rule_id]
            manifest = self._catalog.get(about.manifest_id or "").manifest
            if manifest is None:
                continue
            is_output = about.role == "output" and about.number is not None
            output = manifest.run.outputs[about.number or 0] if is_output else None
            if output is not None and output.unresolved == "no-location" and is_fully_seen(manifest.run):
                continue  # such as an asset that only checks something: it has no data that could be wrong
            if rule.incomplete or rule.severity == "error":
                problem = Problem("unknown", finding.message.removesuffix("."), finding.suggestion, output)
                self.problems[manifest.id].append(problem)
            elif output is not None and finding.rule_id == "entry-unseen":
                self.scratch.add((manifest.id, output.name))

    def _of_output(self, verdict: Verdict) -> Problem | None:
        claim, entry = verdict.claim, verdict.claim.entry
        if verdict.result == "unseen":
            self.scratch.add((claim.manifest.id, entry.name))
        if verdict.result not in ("mismatched", "unresolved") or self._was_taken_away(verdict):
            return None
        if self._was_cleared(verdict):
            if verdict.result == "unresolved":
                self.scratch.add((claim.manifest.id, entry.name))
            return None
        if not verdict.changes:
            return _unread(verdict)._replace(output=entry)
        if verdict.result == "unresolved":
            return Problem("missing", f"{_files(verdict, verdict.changes)} is gone", output=entry)
        authors = {change: self._judge.authors.of(claim, verdict.seen, change) for change in verdict.changes}
        if by_hand := [change for change, author in authors.items() if author is None]:
            how = by_hand[0].how if len({change.how for change in by_hand}) == 1 else "changed"
            reason = f"{_files(verdict, by_hand)} was {how} {self._by_whom(verdict)}"
            return Problem("edited", reason, output=entry)
        for author in filter(None, authors.values()):
            step = author.run.transformation.id
            if author.run.time < claim.manifest.run.time:
                return Problem(
                    "stale", f"{entry.path} is again as an earlier run of {step} left it", output=entry
                )
            if not (entry.snapshot or _is_rerun(author, claim)):
                return Problem("stale", f"{step} has since written over {entry.path}", output=entry)
        if not (entry.is_tree or entry.snapshot):
            self.replaced.add((claim.manifest.id, entry.name))
        return None

    def _by_whom(self, verdict: Verdict) -> str:
        """No run of its own environment wrote what is there, but one of another may have."""
        now, environment = verdict.seen.entry, verdict.claim.manifest.run.environment
        for node in self._catalog.writers_with(next(iter(now.identity.values()), ""), Scope()):
            run = node.manifest.run if node.manifest else None
            if run and run.environment != environment and any(map(now.same_dataset, run.written)):
                return f"by {run.transformation.id} in another environment ({run.environment or 'none'})"
        return "outside any recorded run"

    def _was_taken_away(self, verdict: Verdict) -> bool:
        """A step that only ships a file and removes it writes no dataset, and so is not a present run."""
        claim = verdict.claim
        readers = (
            self._catalog.readers_of(self._catalog.get(claim.manifest.id)) if is_gone(verdict.seen) else ()
        )
        return any(
            entry.consumed and entry.location == claim.entry.location
            for _, reader in readers
            for entry in (reader.manifest.run.inputs if reader.manifest else ())
        )

    def _was_cleared(self, verdict: Verdict) -> bool:
        """Tell whether a recorded run has since removed all that is gone, and it had served by then."""
        claim, entry, run = verdict.claim, verdict.claim.entry, verdict.claim.manifest.run
        if claim.role == "code" or {change.how for change in verdict.changes} != {"removed"}:
            return False
        latest = self._present.datasets.get(entry.id or "")
        is_past = entry.partition is not None and bool(latest and latest.newest is not claim.manifest)
        was_read = claim.role == "input" or any(
            self._catalog.readers_of(self._catalog.get(claim.manifest.id))
        )

        def removers(path: str) -> Iterator[Manifest]:
            nodes = self._catalog.removers_of(entry.root, path, Scope(run.environment))
            intact = (node.manifest for node in nodes if node.manifest)
            later = takewhile(lambda manifest: manifest.run.time > run.time, intact)
            return filter(self._catalog.store.may_be_producer, later)

        return all(
            any(
                is_past or (was_read and remover.run.run_id == run.run_id)
                for remover in removers(change.file or entry.path or "")
            )
            for change in verdict.changes
        )

    def _of_input(self, verdict: Verdict) -> Problem | None:
        claim, entry = verdict.claim, verdict.claim.entry
        subject = f"its {claim.role} {entry.via if entry.via and entry.via == entry.path else entry.name}"
        if verdict.result == "unresolved" and not self._was_cleared(verdict):
            return Problem("stale", f"{subject} is gone") if verdict.changes else _unread(verdict)
        links = [link for link in self._present.links[claim.manifest.id] if link.read is entry]
        if verdict.result == "mismatched":
            now = verdict.seen.entry
            newer = filter(None, map(self._newer_output, links))
            if not any(now.same_content(output) and self._is_equivalent(entry, output) for output in newer):
                return Problem("stale", f"{subject} has changed")
        elif verdict.result == "verified" and any(self._has_moved_on(link, claim) for link in links):
            return Problem("stale", f"{subject} has been written anew")
        return None

    def _code_changes(self, run: Run, edited: list[Entry]) -> Iterator[str]:
        """Go by the code that the step reaches, as `why` will, and by bytes where that cannot be told."""
        files = self._reached_files(run) if edited and not self._records_only else {}
        by_reach = [entry for entry in edited if self._local(entry) in files.values()]
        yield from (f"its code {entry.name} has changed" for entry in edited if entry not in by_reach)
        if by_reach:
            from runfacts.pycode.edits import changed_parts

            task = ((run.context and run.context.step) or "").partition("[")[0]  # without its map index
            key = (task, run.transformation.outline, (*run.transformation.reached.items(), *files.items()))
            if key not in self._changed_parts:  # every partition's run asks the same
                self._changed_parts[key] = changed_parts(
                    run.transformation.reached, files, task, run.transformation.outline
                )
            if parts := self._changed_parts[key]:
                yield f"its code has changed in {listed(parts, 3)}"

    def _reached_files(self, run: Run) -> dict[str, str]:
        """Return where each file of the reached code lies now, or nothing unless all are Python and here."""
        local = {entry.path: self._local(entry) for entry in run.transformation.code}
        files = {name: local[path] or "" for name, path in code_paths(run).items()}
        return files if all(file.endswith(".py") and os.path.isfile(file) for file in files.values()) else {}

    def _local(self, entry: Entry) -> str | None:
        base = self._roots.base(entry.root)
        return None if base is None or is_url(base) else os.path.join(base, entry.path or "")

    def _new_partitions(self, run: Run) -> Iterator[str]:
        """A step that has no partitions, and read some of another's, has yet to read the next."""
        read: dict[str, set[str]] = {}
        for entry in run.inputs if run.partition is None else ():
            if entry.id in self._present.datasets and entry.partition is not None and entry.identity:
                read.setdefault(entry.id, set()).add(entry.partition)
        for dataset, partitions in read.items():
            first = min(partitions)
            arrived = [
                partition
                for partition, (node, _) in self._present.datasets[dataset].heads.items()
                if partition is not None and partition > first and partition not in partitions
                if node.manifest and node.manifest.run.time > run.time
            ]
            if arrived:
                yield f"its input {dataset} has gained {listed(sorted(arrived), 2)}"

    def _newer_output(self, link: Uplink) -> Entry | None:
        head = self._present.head_of(link.written) if link.written else None
        return head.output if head and head.output is not link.written else None

    def _has_moved_on(self, link: Uplink, claim: Claim) -> bool:
        """Tell from the records that an input is outdated, where a look at its place cannot."""
        entry, then, now = claim.entry, link.written, self._newer_output(link)
        above = link.above.manifest
        if then is None or now is None or above is None or above.run.time < claim.manifest.run.time:
            return False
        if now.location == then.location and not self._records_only:
            return False
        if then.same_content(entry):
            return now.same_content(entry) is False and not self._is_equivalent(entry, now)
        read, written = self._contents.files(entry) or {}, self._contents.files(now) or {}
        return any(same_digests(digests, written.get(file)) is False for file, digests in read.items())

    def _is_equivalent(self, entry: Entry, output: Entry) -> bool:
        twin = replace(output, id=entry.id, partition=entry.partition)
        return pair_entries("input", [entry], [twin], self._catalog.listing)[0].verdict == "equivalent"

    def _spread_staleness(self) -> None:
        below: dict[str, list[tuple[str, Uplink]]] = {}
        for manifest_id, links in self._present.links.items():
            for link in links:
                below.setdefault(link.above.id, []).append((manifest_id, link))
        stale = {
            manifest_id
            for manifest_id, problems in self.problems.items()
            if any(problem.state == "stale" and problem.output is None for problem in problems)
        }
        pending = deque(sorted(stale))
        while pending:
            for manifest_id, link in below.get(pending.popleft(), ()):
                if manifest_id not in stale and link.above.manifest:
                    stale.add(manifest_id)
                    pending.append(manifest_id)
                    own = self._present.runs[manifest_id].outputs_like
                    is_other = link.read is not None and not own(link.read)
                    name = (
                        link.read.name
                        if link.read and is_other
                        else link.above.manifest.run.transformation.id
                    )
                    self.problems[manifest_id].append(Problem("stale", f"it rests on {name}, which is stale"))


def _as_it_is_now(verdict: Verdict) -> Verdict:
    """A table with versions verifies by its recorded version, but its state goes by its present rows."""
    present = verdict.seen.present
    if present is None or verdict.result == "mismatched" or verdict.successor:
        return verdict
    seen = replace(verdict.seen, entry=present)
    return Verdict(verdict.claim, "mismatched", seen, (Change(None, "changed"),))


def _is_rerun(author: Manifest, claim: Claim) -> bool:
    """Tell whether a later run is of the same step or dataset, such as that of the next partition."""
    is_same_step = author.run.transformation.id == claim.manifest.run.transformation.id
    return is_same_step or any(output.id == claim.entry.id for output in author.run.outputs)


def _unread(verdict: Verdict) -> Problem:
    findings = Findings(1)
    findings.add_unread(verdict.seen.entry, None, verdict.seen.culprit)
    [finding] = findings.report().findings
    return Problem("unknown", finding.message.removesuffix("."), finding.suggestion)


def _files(verdict: Verdict, changes: Iterable[Change]) -> str:
    path = verdict.claim.entry.path or ""
    return path if is_gone(verdict.seen) else listed([change.file or path for change in changes], 2)
