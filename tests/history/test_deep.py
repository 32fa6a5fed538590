"""A chain 5,000 steps deep, run twice. The store is in memory, so nothing can go around it."""

from bisect import bisect_left

import pytest

from runfacts.model.canonical import new_hasher
from runfacts.model.manifest import Entry, Run, Transformation, seal
from runfacts.model.times import format_time
from runfacts.settings import load_settings
from runfacts.store.attempts import new_attempt_id
from runfacts.store.store import Store
from tests.support import cli, write

DEPTH = 5_000


class MemoryBackend:
    def __init__(self):
        self.files, self.order = {}, []

    def read(self, key, limit):
        return self.files.get(key)

    def write(self, key, data):
        self.files[key] = data

    def mark(self, keys):
        self.files.update(dict.fromkeys(keys, b""))

    def keys(self, prefix):
        if len(self.order) != len(self.files):
            self.order = sorted(self.files)
        return iter(self.order[bisect_left(self.order, prefix) : bisect_left(self.order, prefix + "\x7f")])


def entry(number, run, producers=()):
    text = f"{run} {number}".encode()
    digests = {"blake3": new_hasher("blake3", text).hexdigest()}
    return Entry(id=f"d{number}", path=f"d/{number}", kind="file", digests=digests, producers=producers)


@pytest.fixture(scope="module", autouse=True)
def deep(tmp_path_factory):
    backend = MemoryBackend()
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(tmp_path_factory.mktemp("deep"))
        patch.setattr("runfacts.store.store.open_backend", lambda *arguments, **keywords: backend)
        store = Store(load_settings())
        for run in (0, 1):
            producers = ()
            for number in range(1, DEPTH + 1):
                time = run * DEPTH + number
                facts = Run(
                    run_id=str(run),
                    recorded_at=format_time(time),
                    transformation=Transformation(id=f"d{number}"),
                    inputs=(entry(number - 1, run, producers),),
                    outputs=(entry(number, run),),
                )
                manifest = seal(facts)
                store.save(manifest, new_attempt_id(facts, time))
                producers = (manifest.id,)
        for number in range(DEPTH + 1):
            write(f"d/{number}", f"1 {number}")
        yield


def test_verify_chain():
    result = cli("verify", f"d{DEPTH}", "--chain")
    assert (result.code, result.json["summary"]["manifests"]) == (0, DEPTH)


def test_why():
    [cause] = cli("why", f"d{DEPTH}", "--json").json["causes"]
    assert (cause["files"], len(cause["path"])) == (["d/0"], DEPTH)


@pytest.mark.parametrize("question", [("trace", f"d{DEPTH}"), ("impact", "d/0")])
def test_trees_stay_narrow(question):
    result = cli(*question)
    lines = result.out.splitlines()
    assert result.code == 0
    assert sum("└─" in line for line in lines) == DEPTH
    assert max(map(len, lines)) < 200
