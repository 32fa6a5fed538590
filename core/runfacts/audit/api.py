"""`verify` and `compare`, from REFs to a report."""

import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from msgspec.structs import replace

from runfacts.audit.verifier import Check, Verifier, listings_of
from runfacts.audit.verify_rules import judge_integrity, title_of
from runfacts.errors import SettingsError, StoreError
from runfacts.evidence.budget import Budget
from runfacts.evidence.roots import CODE, FILE_SYSTEM
from runfacts.model.canonical import Listing
from runfacts.model.documents import DocumentError
from runfacts.model.manifest import Manifest
from runfacts.model.report import Findings, Label, Report, Subject
from runfacts.model.text import listed, without_credentials
from runfacts.settings import Settings, check_keywords
from runfacts.store.catalog import Catalog
from runfacts.store.files import read_document
from runfacts.store.refs import Resolved, is_run_ref, resolve
from runfacts.store.sniffing import may_hold
from runfacts.store.store import Store
from runfacts.store.whereabouts import reader_settings

if TYPE_CHECKING:
    from runfacts.audit.chain import Chain
    from runfacts.model.plan import Plan

File = str | os.PathLike[str]
Ref = File | Manifest

_EVERY_PARTITION = "@*"


def verify(
    ref: Ref,
    *,
    chain: bool = False,
    outputs: bool = False,
    records_only: bool = False,
    trust: File | Iterable[File] | None = None,
    plan: File | None = None,
    **settings: Any,
) -> Report:
    """Check that the data and code of a manifest still match it.

    `ref` is a manifest's file, id or dataset, `DATASET@*` or `run:ID`, as on the command line. With `chain`,
    all that it came from is checked too. With `outputs`, only outputs are read; with `records_only`, no data
    is. `trust` is a public key's file, or several, and one of them must have signed each manifest. `plan` is
    the file of a plan that the run must have followed. Other keywords are settings, such as `store`, `root`
    and `roots`.

    What cannot be read makes the report incomplete; only bad settings and keys raise (SettingsError).
    """
    check_keywords(settings)
    keys = [trust] if isinstance(trust, str | os.PathLike) else list(trust or ())
    if trust is not None and not keys:
        raise SettingsError("trust names no key, so nothing would be checked")
    return verify_ref(
        _text(ref),
        reader_settings(settings),
        chain=chain,
        outputs=outputs,
        records_only=records_only,
        trust=[os.fspath(key) for key in keys],
        plan=None if plan is None else os.fspath(plan),
    )


def compare(baseline: Ref, candidate: Ref, *, exact: bool = False, **settings: Any) -> Report:
    """Say whether the candidate reproduced the baseline, and if not, what differs. No data is read.

    Both may be `run:ID`. With `exact`, the same rows in other bytes are a difference. Other keywords are
    settings.
    """
    check_keywords(settings)
    return compare_refs(_text(baseline), _text(candidate), reader_settings(settings), exact=exact)


def verify_ref(
    ref: str | Resolved,
    settings: Settings,
    *,
    catalog: Catalog | None = None,
    chain: bool = False,
    outputs: bool = False,
    records_only: bool = False,
    trust: Sequence[str] = (),
    plan: str | None = None,
    budget: Budget | None = None,
) -> Report:
    if outputs and records_only:
        raise SettingsError("--outputs reads data and --records-only reads none; give one of them")
    catalog = catalog or Catalog(Store(settings))
    findings = Findings(settings.max_findings)
    verifier = Verifier(settings, findings, budget, records_only=records_only, outputs_only=outputs)
    for_all = [_signature_check(trust, findings)] if trust else []
    for_named = [] if plan is None else _plan_checks(plan, findings, settings)
    name = ""

    def several(source: Catalog) -> "Chain":
        from runfacts.audit.chain import Chain

        return Chain(verifier, source, for_all, for_named, needs_signatures=bool(trust))

    with _reading(findings, Label.MANIFEST):
        if isinstance(ref, str) and is_run_ref(ref):
            name = several(catalog).verify_run(ref, ancestors=chain)
        elif isinstance(ref, str) and ref.endswith(_EVERY_PARTITION):
            dataset = without_credentials(ref.removeprefix("dataset:").removesuffix(_EVERY_PARTITION))
            name = several(catalog).verify_partitions(dataset, ancestors=chain)
        else:
            subject = _resolve(ref, catalog, findings, Label.MANIFEST)
            name = title_of(subject.manifest)
            _name_partition(findings, subject)
            if chain:
                name += several(subject.catalog).verify_ancestry(subject)
            else:
                claims = verifier.check_record(subject, Subject(subject.manifest.id), [*for_all, *for_named])
                verifier.check_data(claims, subject.catalog)
    return verifier.report(name, signed=bool(trust))


def verify_with(
    ref: str, settings: Settings, *, code_root: str, roots: Mapping[str, str] | None = None, **checks: Any
) -> Report:
    """Verify as a worker does, which knows the roots `fs` and `code`."""
    known = {FILE_SYSTEM.name: FILE_SYSTEM.base, CODE: code_root, **(roots or {}), **settings.roots}
    return verify_ref(ref, replace(settings, roots=known), **checks)


def compare_refs(baseline: str, candidate: str, settings: Settings, *, exact: bool = False) -> Report:
    from runfacts.audit.compare_rules import Side, judge_comparison
    from runfacts.audit.differences import differences

    if is_run_ref(baseline) and is_run_ref(candidate):
        return _compare_runs(baseline, candidate, settings, exact)
    if (report := compare_plans(baseline, candidate, settings)) is not None:
        return report
    findings = Findings(settings.max_findings)
    catalog, subjects, sides = Catalog(Store(settings)), [], []
    listings: dict[str, Listing] = {}
    for ref, label in ((baseline, Label.BASELINE), (candidate, Label.CANDIDATE)):
        with _reading(findings, label):
            subject = _resolve(ref, catalog, findings, label)
            own, damage = listings_of(subject)
            judge_integrity(findings, damage, label)
            sides.append(Side(label, subject.manifest.run, subject.attempt))
            subjects.append(subject)
            listings |= own
    if len(sides) < 2:
        return findings.report(checked=0, differing=0, unresolved=0)
    first, second = subjects
    # Two descriptions can give one manifest, but a running step's is of one attempt, as a file or not.
    most_files = 1 if first.manifest.run.context else 0
    if first.manifest.id == second.manifest.id and first.is_file + second.is_file <= most_files:
        message = f"Both REFs name the manifest {first.manifest.id[:12]}, and a run cannot reproduce itself."
        findings.add(
            "evidence-unresolved", message, Label.CANDIDATE, None, "Name the run before as DATASET~1."
        )
    found = differences(sides[0].run, sides[1].run, listings.get, exact=exact)
    return findings.report(**judge_comparison(findings, sides[0], sides[1], found))


def _compare_runs(baseline: str, candidate: str, settings: Settings, exact: bool) -> Report:
    from runfacts.audit.runs import compare_runs
    from runfacts.store.runs import resolve_run

    findings, catalog, runs = Findings(settings.max_findings), Catalog(Store(settings)), []
    for ref, label in ((baseline, Label.BASELINE), (candidate, Label.CANDIDATE)):
        with _reading(findings, label):
            runs.append(resolve_run(ref, catalog))
    counts = {"checked": 0, "differing": 0, "unresolved": 0}
    if len(runs) == 2:
        with _reading(findings, Label.CANDIDATE):
            counts = compare_runs(findings, runs[0], runs[1], catalog, exact=exact)
    return findings.report(**counts)


def _name_partition(findings: Findings, subject: Resolved) -> None:
    """Say so if a dataset's name stood for just one of its partitions."""
    dataset = subject.dataset if subject.partition is None else None
    names = [
        output.name for output in subject.manifest.run.outputs if output.id == dataset and output.partition
    ]
    if names:
        import shlex

        every = shlex.quote(f"{dataset}{_EVERY_PARTITION}")
        message = f"Of the partitions of {dataset}, only {listed(names)} was checked."
        findings.add(
            "one-partition-checked", message, Label.MANIFEST, None, f"To check each: runfacts verify {every}"
        )


def _signature_check(paths: Sequence[str], findings: Findings) -> Check:
    from runfacts.audit.trust import judge_signatures, load_trusted

    if not all(paths):
        raise SettingsError("--trust is empty")
    keys = load_trusted(paths)
    return lambda subject, listings, about: judge_signatures(findings, subject, keys, about)


def _plan_checks(file: str, findings: Findings, settings: Settings) -> list[Check]:
    from runfacts.audit.drift import judge_drift

    plan = read_plan_file(findings, file, Label.PLAN, settings)
    if plan is None:
        return []
    return [
        lambda subject, listings, about: judge_drift(findings, plan, subject.manifest.run, listings, about)
    ]


def _text(ref: Ref) -> str:
    if isinstance(ref, Manifest):
        return f"id:{ref.id}"
    return ref if isinstance(ref, str) else f"file:{os.fspath(ref)}"


def _resolve(ref: str | Resolved, catalog: Catalog, findings: Findings, label: Label) -> Resolved:
    subject = resolve(ref, catalog) if isinstance(ref, str) else ref
    if not subject.is_file:
        findings.manifests[label.word] = subject.manifest.id
    return subject


@contextmanager
def _reading(findings: Findings, label: Label) -> Iterator[None]:
    """Turn a manifest or store that cannot be read into findings."""
    try:
        yield
    except DocumentError as error:
        findings.add_unusable(error, "manifest", label)
    except StoreError as error:
        findings.add("manifest-unreadable", f"The {label.word} cannot be checked: {error}.", label)


def compare_plans(baseline: str, candidate: str, settings: Settings) -> Report | None:
    """Compare two REFs as plans. Returns None if neither is the file of one."""
    files = [ref.removeprefix("file:") for ref in (baseline, candidate)]
    if not any(_is_plan(file, settings) for file in files):
        return None
    from runfacts.audit.drift import judge_plans

    findings = Findings(settings.max_findings)
    before = read_plan_file(findings, files[0], Label.BASELINE, settings)
    after = read_plan_file(findings, files[1], Label.CANDIDATE, settings)
    if before is None or after is None:
        return findings.report(checked=0, differing=0, unresolved=0)
    return findings.report(**judge_plans(findings, before, after))


def _is_plan(file: str, settings: Settings) -> bool:
    if not (os.path.isfile(file) and may_hold(file, b'"runfacts.plan')):
        return False
    try:
        data = read_document(file, settings.max_document_bytes)
    except DocumentError:
        return False
    return b'"runfacts.plan/' in data and b'"runfacts.manifest/' not in data


def read_plan_file(findings: Findings, file: str, label: Label, settings: Settings) -> "Plan | None":
    from runfacts.model.plan import read_plan

    try:
        return read_plan(read_document(file, settings.max_document_bytes))
    except DocumentError as error:
        findings.add_unusable(error, "plan", label)
        return None
