import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from msgspec.structs import replace

import runfacts
from runfacts.audit.api import verify_ref
from runfacts.audit.current_data import CurrentData
from runfacts.evidence.budget import Budget
from runfacts.evidence.datasets import Dataset, Place
from runfacts.evidence.observe import Observer
from runfacts.model.manifest import Entry, encode, seal
from runfacts.settings import load_settings, with_default_root
from runfacts.store.store import Store
from tests.history.pipeline import begin, line_of_three, step, stored, tamper
from tests.support import cli, write

pytestmark = pytest.mark.usefixtures("here")


def chain(*arguments):
    return cli("verify", *arguments, "--chain")


def test_an_untouched_chain_passes():
    line_of_three()
    result = chain("report")
    assert result.verdict == (0, "verification-complete")
    summary = result.json["summary"]
    assert (summary["manifests"], summary["links"], summary["verified"]) == (3, 2, 6)
    assert runfacts.verify("report", chain=True).to_dict() == result.json


def test_a_changed_source_fails_only_the_chain():
    [clean, *_] = line_of_three()
    write("raw.csv", "2")
    assert cli("verify", "report").code == 0
    result = chain("report")
    assert result.verdict == (1, "input-digest-mismatch")
    [finding] = result.json["findings"]
    assert finding["location"] == {"file": "raw.csv", "pointer": f"/manifests/{clean}/run/inputs/0"}
    assert finding["message"].startswith(f"clean ({clean[:12]}): raw.csv changed since the input raw")
    assert finding["suggestion"] == "Run clean again to bring its outputs up to date."


def test_a_mismatch_names_the_later_run_that_wrote_the_present_bytes():
    line_of_three()
    later = step("clean", {"raw": "raw.csv"}, parameters={"size": 2})
    [message] = chain("report").messages("output-digest-mismatch")
    assert message.endswith(f"A later run wrote what is there now: clean ({later[:12]}).")


def test_each_file_of_a_tree_has_its_own_author():
    first = step("parts", writes={"out/parts/a": "1", "out/parts/b": "1"})
    later = step("parts", writes={"out/parts/a": "2", "out/parts/b": "1"})
    write("out/parts/b", "edited")
    by_run, by_nobody = chain(first).messages("output-digest-mismatch")
    assert later[:12] in by_run
    assert "No recorded run" in by_nobody


@pytest.mark.parametrize("flags", [(), ("--records-only",)])
@pytest.mark.parametrize(
    ("harm", "code", "rule"),
    [
        (lambda one: stored(one).unlink(), 2, "ancestor-missing"),
        (tamper, 1, "manifest-integrity-mismatch"),
        (lambda one: stored(one).write_text("{"), 2, "manifest-unreadable"),
    ],
)
def test_a_harmed_ancestor_never_passes(harm, code, rule, flags):
    harm(line_of_three()[0])
    result = chain("report", *flags)
    assert (result.code, rule in result.rules) == (code, True)


def test_a_manifest_under_another_ones_name_does_not_pass():
    first, second = line_of_three(), line_of_three()
    shutil.copy(stored(first[0]), stored(second[0]))
    assert chain("report").verdict == (1, "manifest-integrity-mismatch")


def test_a_missing_declared_parent_is_incomplete():
    parent = step("load")
    step("model", after=["load"])
    assert chain("model").json["summary"]["manifests"] == 2
    stored(parent).unlink()
    assert chain("model").verdict == (2, "ancestor-missing")


def test_a_resealed_link_to_a_run_that_wrote_other_bytes_fails():
    old = line_of_three()
    write("raw.csv", "2")
    run = Store(load_settings()).intact(line_of_three()[1]).run
    write("forged.json", encode(seal(replace(run, inputs=(replace(run.inputs[0], producers=(old[0],)),)))))
    result = chain("forged.json", "--records-only")
    assert (result.code, "link-digest-mismatch" in result.rules) == (1, True)


def test_a_link_through_a_lost_listing_is_incomplete():
    step("parts", writes={"out/parts/a": "1"})
    step("pick", {"a": "out/parts/a"})
    assert chain("pick").code == 0
    shutil.rmtree(".runfacts/listings")
    assert chain("pick").verdict == (2, "link-unproven")


def test_an_input_that_no_run_wrote_is_incomplete():
    line_of_three()
    write("out/clean", "edited")
    step("daily", {"clean": "out/clean"})
    assert chain("daily").verdict == (2, "producer-unknown")


def test_a_producer_that_reached_the_store_late_is_found():
    write("raw.csv", "1")
    clean = step("clean", {"raw": "raw.csv"})
    stored(clean).rename("held")
    step("daily", {"clean": "out/clean"})
    assert chain("daily").verdict == (2, "producer-unknown")
    Path("held").rename(stored(clean))
    assert chain("daily").json["summary"]["links"] == 1
    assert chain("daily").code == 0
    assert len(cli("impact", "clean", "--json").json["steps"]) == 2


def test_an_ancestor_that_failed_after_its_manifest_fails_the_chain():
    recording = begin("clean", None, {"clean": "out/clean"})
    write("out/clean", "1")
    recording.finish()
    step("daily", {"clean": "out/clean"})
    recording.end("failed")
    assert chain("daily").verdict == (1, "run-failed")


def test_records_only_reads_no_data_and_says_so():
    line_of_three()
    shutil.rmtree("out")
    assert chain("report").code == 2
    result = chain("report", "--records-only")
    assert result.verdict == (0, "data-not-checked", "records-verified")
    assert (result.json["summary"]["verified"], result.json["summary"]["unread"]) == (0, 6)
    assert runfacts.verify("report", records_only=True)


def test_records_only_does_not_pass_an_entry_without_a_digest():
    step("clean", {"api": Dataset(id="api")})
    assert cli("verify", "clean", "--records-only").verdict == (2, "data-not-checked", "digest-unresolved")


def test_of_a_file_updated_in_place_only_the_last_state_is_checked():
    total = {"total": Dataset(id="total", incremental=True, place=Place(path="total"))}
    for text in ("a", "b", "a", "b"):  # a state that comes back must not excuse the last one
        step("total", None, total, writes={"total": text})
    assert chain("total").verdict == (0, "input-replaced", "verification-complete")
    write("total", "a")
    assert chain("total").code == 1


def test_each_file_is_read_once():
    step("parts", writes={"out/parts/a": "1", "out/parts/b": "2", "out/parts/deep/c": "3"})
    readers = {"one": "out/parts/a", "two": "out/parts", "three": "out/parts/[ab]", "four": "out/parts/deep"}
    for name, path in readers.items():
        step(name, {f"{name}_in": path}, {name: name})
    step("last", {name: name for name in readers}, {"last": "last"})
    hashed = []
    settings = with_default_root(load_settings())
    assert verify_ref("last", settings, chain=True, budget=Budget(progress=hashed.append))
    assert sum(hashed) == 3 + sum(Path(name).stat().st_size for name in (*readers, "last"))


@pytest.mark.parametrize("seed", range(10))
def test_what_is_cut_from_a_tree_equals_a_fresh_look(seed):
    rng, settings = random.Random(seed), with_default_root(load_settings({"algorithm": ["blake3", "sha256"]}))
    names = ["a", "a.b", "b-", "é", "\U0001f600", "\uffff", ".git"]
    files = ["d/" + "/".join(rng.choices(names, k=rng.randint(1, 3))) + ".csv" for _ in range(25)]
    for file in files:
        write(file, file)
    paths = ["d", "d/*", "d/**/*.csv", "d/a*/*", *files, *(str(Path(file).parent) for file in files)]
    observer = Observer(settings)
    recorded = [
        observer.observe(Entry(id="x", path=path, exclude=rng.choice([(), (), ("a",)]))).entry
        for path in paths
    ]
    Path(files[0]).unlink()
    write(files[1], "changed")
    current = CurrentData(settings)
    current.prepare(recorded)
    for entry in filter(lambda one: one.digests, recorded):
        fresh, cut = observer.observe_again(entry), current.observe(entry)
        assert (cut.entry.digests, cut.entry.bytes, cut.listings) == (
            fresh.entry.digests,
            fresh.entry.bytes,
            fresh.listings,
        )


def test_trust_covers_every_manifest_of_the_chain():
    ids = line_of_three()
    assert cli("keygen", "--out", "ci").code == 0
    for one in ids[1:]:
        assert cli("sign", one, "--key", "ci.key").code == 0
    assert runfacts.verify("report", trust="ci.pub")
    [finding] = runfacts.verify("report", chain=True, trust=[Path("ci.pub")]).findings
    assert (finding.rule_id, ids[0][:12] in finding.message) == ("signature-missing", True)
    cli("sign", ids[0], "--key", "ci.key")
    assert chain("run:r", "--trust", "ci.pub").code == 0


@pytest.mark.parametrize("trust", [[], "", [""]])
def test_an_empty_trust_is_refused(trust):
    with pytest.raises(runfacts.SettingsError):
        runfacts.verify("report", trust=trust)


def test_an_unreadable_plan_is_incomplete():
    line_of_three()
    assert [one.rule_id for one in runfacts.verify("report", plan="nowhere.json").findings] == [
        "plan-unreadable"
    ]


def test_a_plain_verify_imports_none_of_the_extras():
    line_of_three()
    script = "import sys; from runfacts.cli.main import main; main(['verify', 'report']); print(*sys.modules)"
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    extras = {f"runfacts.{name}" for name in ("audit.chain", "audit.trust", "audit.drift", "history")}
    extras |= {"runfacts.audit.advice", "runfacts.evidence.forks"}
    assert "runfacts.audit.verifier" in done.stdout.split()
    assert not extras & set(done.stdout.split())
