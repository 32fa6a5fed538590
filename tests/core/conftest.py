import json
from pathlib import Path

import pytest

import runfacts
from tests.support import cli, write


@pytest.fixture
def describe(here):
    """Write a run description. Inputs and outputs are given as {id: path or entry}."""

    def describe(inputs=None, outputs=None, code=(), file="run.json", **keys):
        def entries(declared):
            pairs = (declared or {}).items()
            return [{"id": id_, **(one if isinstance(one, dict) else {"path": one})} for id_, one in pairs]

        document = {
            "schema": "runfacts.run/v1",
            "runId": "nightly",
            "transformation": {"id": "totals", "version": "1", "code": [{"path": path} for path in code]},
            "inputs": entries(inputs),
            "outputs": entries(outputs),
            **keys,
        }
        return write(here / file, json.dumps(document))

    return describe


@pytest.fixture
def record(describe):
    """Record a description to a file. The result has the manifest's JSON, if one was written."""

    def record(inputs=None, outputs=None, *flags, out="m.json", **keys):
        result = cli("record", "--run", describe(inputs, outputs, **keys), "--out", out, *flags)
        result.manifest = json.loads(Path(out).read_bytes()) if Path(out).is_file() else None
        return result

    return record


@pytest.fixture
def step(here):
    """Run a recorded step that writes {id: (path, content)}, and return its manifest."""

    def step(name, inputs=None, outputs=None, **options):
        paths = {id_: path for id_, (path, _) in (outputs or {}).items()}
        with runfacts.record(name, inputs=inputs, outputs=paths, **{"strict": True, **options}) as run:
            for path, content in (outputs or {}).values():
                for file, text in content.items() if isinstance(content, dict) else [("", content)]:
                    write(Path(path, file), text)
        return run.manifest

    return step
