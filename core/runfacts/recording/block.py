"""`runfacts.record`: a block of plain Python as a recorded step."""

import numbers
import os
import sys
import uuid
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from functools import partial
from types import FrameType, TracebackType
from typing import Any

from runfacts.evidence.datasets import dataset_from
from runfacts.model.manifest import Context, Manifest, Role, SecretRef
from runfacts.model.policy import Argument, disclose
from runfacts.pycode.literals import is_written_in
from runfacts.pycode.project import code_root_of
from runfacts.pycode.values import fact_of, leaves_of
from runfacts.recording.attempt import Recording
from runfacts.recording.current import Location, anchored, as_opened
from runfacts.recording.guard import Guard
from runfacts.recording.reached import tracer_for, with_reach
from runfacts.recording.recorder import recorded
from runfacts.recording.step import StepSpec
from runfacts.settings import Settings, check_keywords, load_settings, with_default_root

# A dataset is a path, or a mapping with "path" and any of the keywords of `current().output`.
Datasets = Mapping[str, Location | Mapping[str, Any]]


class RecordedRun:
    """The context manager that `record` returns."""

    def __init__(
        self,
        name: str,
        settings: Mapping[str, Any],
        describe: Callable[[Settings, FrameType | None], StepSpec],
    ) -> None:
        self._name = name
        self._settings = settings
        self._describe = describe
        self._recording: Recording | None = None
        self._open = ExitStack()

    @property
    def manifest(self) -> Manifest | None:
        """The manifest, once the block has ended. None if it raised, or if recording failed."""
        return self._recording.manifest if self._recording else None

    def __enter__(self) -> "RecordedRun":
        self._recording = None
        with Guard(self._name, strict=bool(self._settings.get("strict")))():
            settings = with_default_root(load_settings(self._settings))
            if not settings.skips(self._name):
                with Guard(self._name, strict=settings.strict)():
                    step = self._describe(settings, sys._getframe(1))
                    self._recording = self._open.enter_context(recorded(step, settings))
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._open.__exit__(kind, error, traceback)


def record(
    name: str,
    *,
    inputs: Datasets | None = None,
    outputs: Datasets | None = None,
    code: Iterable[Location] | Location | None = None,
    parameters: Mapping[str, object] | None = None,
    secrets: Iterable[str] | str | None = None,
    run_id: str | None = None,
    version: str | None = None,
    seed: str | int | None = None,
    **settings: Any,
) -> RecordedRun:
    """Record a `with` block as one step. Inputs are hashed when it is entered, outputs when it ends.

    `secrets` are the names of environment variables. Other keywords are settings, such as `store` and `root`.
    If the block raises, the attempt ends as failed and the exception goes on.

    Raises:
        GateError: `gate` is set, and an input was changed outside the pipeline.
        RecordingError: `strict` is set, and the step could not be recorded.
    """
    check_keywords(settings)
    if isinstance(seed, bool) or not isinstance(seed, str | numbers.Integral | None):
        raise TypeError("seed must be a string or an integer")
    if not all(isinstance(datasets, Mapping | None) for datasets in (inputs, outputs)):
        raise TypeError('inputs and outputs map ids to paths, as in {"orders": "out/orders.csv"}')
    read, written = _options(inputs, "input"), _options(outputs, "output")
    caller = sys._getframe(1).f_globals.get("__file__")
    code_paths = [code] if isinstance(code, str | os.PathLike) else list(code or ())
    secret_refs = [
        SecretRef(one, "env") for one in ([secrets] if isinstance(secrets, str) else secrets or ())
    ]

    def describe(loaded: Settings, entering: FrameType | None) -> StepSpec:
        arguments = [Argument(str(key), value) for key, value in (parameters or {}).items()]
        code_root = code_root_of(caller) if caller else os.getcwd()
        is_written = partial(is_written_in, [caller] if caller else [], code_root)
        as_text = disclose([Argument("(seed)", seed)], loaded, is_written=is_written).parameters
        seed_is_withheld = isinstance(seed, str) and as_text[0].withheld is not None
        arguments += [Argument("(seed)", seed)] if seed_is_withheld else []
        step = StepSpec(
            name=name,
            context=Context(orchestrator="python"),
            run_id=str(run_id or uuid.uuid4()),
            version=None if version is None else str(version),
            seed=None if seed is None or seed_is_withheld else seed if isinstance(seed, str) else int(seed),
            arguments=disclose(arguments, loaded, secret_refs, is_written),
            code_paths=tuple(as_opened(path, loaded.root) for path in code_paths),
            code_root=code_root,
            inputs=tuple(anchored(dataset_from(*item, role="input"), loaded.root) for item in read),
            outputs=tuple(anchored(dataset_from(*item, role="output"), loaded.root) for item in written),
            uses_schedule=False,
        )
        given = [name, run_id, version, seed, read, written, code_paths, settings]
        facts = set(map(fact_of, leaves_of([dict(parameters or {}), given])))
        tracer = tracer_for(caller or "<string>", code_root, is_known=lambda value: fact_of(value) in facts)
        tracer.add_block(entering)
        return with_reach(step, tracer.reach(), loaded)

    return RecordedRun(name, settings, describe)


def _options(declared: Datasets | None, role: Role) -> list[tuple[str, Mapping[str, Any]]]:
    """Check each dataset's keys now, like any keyword. Its values are read under the guard."""
    items = [
        (id, given if isinstance(given, Mapping) else {"path": given})
        for id, given in (declared or {}).items()
    ]
    for id, options in items:
        dataset_from(id, dict.fromkeys(options), role=role)
    return items
