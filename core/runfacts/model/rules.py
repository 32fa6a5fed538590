"""Every rule id, with its severity and whether it makes a report incomplete."""

from typing import Literal, NamedTuple

Severity = Literal["error", "warning", "info"]


class Rule(NamedTuple):
    severity: Severity
    incomplete: bool = False


_UNUSABLE = Rule("error", incomplete=True)
_UNKNOWN = Rule("warning", incomplete=True)
_FAILURE = Rule("error")
_WARNING = Rule("warning")
_INFO = Rule("info")

RULES: dict[str, Rule] = {
    "run-description-unreadable": _UNUSABLE,
    "run-description-invalid": _UNUSABLE,
    "manifest-unreadable": _UNUSABLE,
    "manifest-invalid": _UNUSABLE,
    "manifest-too-large": _UNUSABLE,
    "manifest-too-new": _UNUSABLE,
    "no-evidence-recorded": _UNUSABLE,
    "path-outside-root": _UNUSABLE,
    "ancestor-missing": _UNKNOWN,
    "record-pruned": _UNKNOWN,
    "producer-unknown": _UNKNOWN,
    "link-unproven": _UNKNOWN,
    "step-unrecorded": _UNKNOWN,
    "run-unfinished": _UNKNOWN,
    "entry-in-doubt": _UNKNOWN,
    "file-unreadable": _UNKNOWN,
    "file-too-large": _UNKNOWN,
    "root-unmapped": _UNKNOWN,
    "digest-unresolved": _UNKNOWN,
    "evidence-unresolved": _UNKNOWN,
    "finding-limit-reached": _UNKNOWN,
    "input-digest-mismatch": _FAILURE,
    "output-digest-mismatch": _FAILURE,
    "code-digest-mismatch": _FAILURE,
    "manifest-integrity-mismatch": _FAILURE,
    "signature-missing": _FAILURE,
    "signature-untrusted": _FAILURE,
    "signature-invalid": _FAILURE,
    "link-digest-mismatch": _FAILURE,
    "run-failed": _FAILURE,
    "steps-differ": _FAILURE,
    "inputs-differ": _FAILURE,
    "outputs-differ": _FAILURE,
    "parameters-differ": _FAILURE,
    "seed-differs": _FAILURE,
    "transformation-differs": _FAILURE,
    "output-nondeterministic": _FAILURE,
    "plan-drift": _FAILURE,
    "plans-differ": _FAILURE,
    "plan-unreadable": _UNUSABLE,
    "plan-invalid": _UNUSABLE,
    "plan-too-new": _UNUSABLE,
    "plan-followed": _INFO,
    "plans-agree": _INFO,
    "plan-sources-differ": _INFO,
    "parameter-withheld": _WARNING,
    "input-changed-outside": _WARNING,
    "table-unresolved": _WARNING,
    "manifest-recorded": _INFO,
    "verification-complete": _INFO,
    "records-verified": _INFO,
    "data-not-checked": _INFO,
    "history-pruned": _INFO,
    "step-skipped": _INFO,
    "step-without-data": _INFO,
    "step-reproduced": _INFO,
    "step-equivalent": _INFO,
    "runs-reproduced": _INFO,
    "runs-equivalent": _INFO,
    "secret-refs-differ": _INFO,
    "runtime-differs": _INFO,
    "unreached-code-differs": _INFO,
    "recorded-on-one-side": _INFO,
    "digest-reused": _INFO,
    "gap-recorded": _INFO,
    "input-replaced": _INFO,
    "superseded": _INFO,
    "entry-unseen": _INFO,
    "inputs-not-checked": _INFO,
    "one-partition-checked": _INFO,
    "run-unconfirmed": _INFO,
    "table-moved-on": _INFO,
    "column-unmatched": _INFO,
}
