"""Every command with a store below a URL."""

import json
from pathlib import Path

import pytest

import runfacts
from tests.support import cli, write


def pipeline(store, raw="1,2"):
    write("raw.csv", raw)
    for name, source, target in [("clean", "raw.csv", "clean/part.csv"), ("total", "clean", "total.csv")]:
        inputs, outputs = {Path(source).stem: source}, {name: target.removesuffix("/part.csv")}
        with runfacts.record(name, inputs=inputs, outputs=outputs, store=store, strict=True) as run:
            write(target, f"{name} of {raw}")
    return run.manifest


def test_every_command_works_on_a_store_below_a_url(place, here):
    store = f"{place.url}/store"

    def ask(*words, code=0):
        done = cli(*words, "--store", store)
        assert done.code == code, done.out + done.err
        return done.out

    first, second = pipeline(store), pipeline(store, "3,4")
    assert second.id in ask("verify", "total", "--chain")
    assert "outputs-differ" in ask("compare", "total~1", "total", code=1)
    assert first.id in ask("log", "total", "--json")
    assert first.id in ask("show", first.id[:8], "--json")
    assert second.id in ask("which", "total.csv", "--json")
    assert "raw.csv" in ask("trace", "total", "--json")
    assert second.id in ask("impact", "clean", "--json")
    assert "raw.csv" in ask("why", "total", "--json")
    ask("report", "total", "--out", "report.html")
    assert second.id[:12] in (here / "report.html").read_text()

    assert cli("keygen", "--out", "key").code == 0
    for dataset in ("clean", "total"):
        ask("sign", dataset, "--key", "key.key")
    ask("verify", "total", "--chain", "--trust", "key.pub")
    ask("bundle", "total", "--out", "bundle")
    assert cli("verify", "total", "--chain", "--trust", "key.pub", "--store", "bundle").code == 0

    description = {
        "schema": "runfacts.run/v1",
        "runId": "by-hand",
        "transformation": {"id": "copy", "version": "1"},
        "inputs": [{"id": "total", "path": "total.csv"}],
        "outputs": [{"id": "copy", "path": write("copy.csv", "copy").name}],
    }
    ask("record", "--run", write("run.json", json.dumps(description)))
    ask("reindex")
    assert second.id in ask("trace", "copy", "--json")

    for source, target in [(store, f"{place.url}/second"), (f"{place.url}/second", "third")]:
        assert [cli("sync", source, target, "--json").json["manifests"] for _ in range(2)] == [5, 0]
        assert cli("verify", "copy", "--chain", "--store", target).code == 0


@pytest.mark.parametrize("store", [Path("s3://id:planted@lake/store"), "s3://"])
def test_a_url_that_lost_a_slash_is_not_taken_for_a_directory(here, caplog, store):
    with runfacts.record("step", store=store) as run:
        pass
    assert (run.manifest, list(here.iterdir())) == (None, [])
    assert "write s3://NAME" in caplog.text
    assert "planted" not in caplog.text


def test_a_document_over_the_limit_is_refused(place):
    pipeline(place.url)
    manifest_id = pipeline(place.url).id
    done = cli("verify", manifest_id, "--store", place.url, "--max-document-bytes", "100")
    assert done.code == 2
    assert "--max-document-bytes" in done.out
