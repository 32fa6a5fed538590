"""Describing a step: its datasets, its arguments and what comes before it."""

from runfacts.evidence.databases import place_of_table
from runfacts.evidence.datasets import DATASET_KEYS, Dataset, Place, dataset_from
from runfacts.evidence.drivers import is_database
from runfacts.evidence.drivers.addresses import join_name
from runfacts.evidence.roots import Root, Roots
from runfacts.evidence.tables import is_frame
from runfacts.model import policy
from runfacts.model.attempt import Attempt, Outcome
from runfacts.model.canonical import new_hasher
from runfacts.model.documents import DocumentError, parse_json
from runfacts.model.manifest import (
    Context,
    Entry,
    ExactNumber,
    Gap,
    Manifest,
    Parameter,
    Run,
    SecretRef,
    Transformation,
    encode,
)
from runfacts.model.paths import escape, join
from runfacts.model.plan import DECLARED_AT_RUN_TIME
from runfacts.model.policy import MAX_DEPTH, PARTITION, Argument, Disclosure, disclose, flatten, joined
from runfacts.model.reasons import explain, explained, meaning
from runfacts.model.rules import RULES
from runfacts.model.snapshot import Snapshot
from runfacts.model.table import Condition
from runfacts.recording.locators import find_locator
from runfacts.recording.step import StepSpec, Upstream

__all__ = [
    "DATASET_KEYS",
    "DECLARED_AT_RUN_TIME",
    "MAX_DEPTH",
    "PARTITION",
    "RULES",
    "Argument",
    "Attempt",
    "Condition",
    "Context",
    "Dataset",
    "Disclosure",
    "DocumentError",
    "Entry",
    "ExactNumber",
    "Gap",
    "Manifest",
    "Outcome",
    "Parameter",
    "Place",
    "Root",
    "Roots",
    "Run",
    "SecretRef",
    "Snapshot",
    "StepSpec",
    "Transformation",
    "Upstream",
    "dataset_from",
    "disclose",
    "encode",
    "escape",
    "explain",
    "explained",
    "find_locator",
    "flatten",
    "is_database",
    "is_frame",
    "join",
    "join_name",
    "joined",
    "meaning",
    "new_hasher",
    "parse_json",
    "place_of_table",
    "policy",
]  # fmt: skip
