"""Files, directories and globs: what is hashed, and what verify then names."""

import hashlib
import os
import random
import subprocess
import sys
import unicodedata
from pathlib import Path

import pytest
import rfc8785
from blake3 import blake3

from runfacts.evidence.budget import Budget
from runfacts.evidence.drivers import local
from runfacts.evidence.observe import Observer
from runfacts.model.manifest import Entry
from runfacts.model.paths import Filter
from runfacts.settings import load_settings
from tests.support import cli, write


def only_input(result):
    return result.manifest["run"]["inputs"][0]


def names(result):
    [listing] = result.manifest["listings"].values()
    return [row[0] for row in listing]


def test_a_file_has_the_published_digests(record):
    write("empty", "")
    digests = only_input(record({"x": "empty"}, None, "--algorithm=blake3", "--algorithm=sha256"))["digests"]
    assert digests == {
        "blake3": "af1349b9f5f9a1a6a0404dea36dcc9499bcb25c9adc112b7cc9a93cae41f3262",
        "sha256": "e3b0c44298fc1c149afbf4c8996fb92427ae41e4649b934ca495991b7852b855",
    }


@pytest.mark.parametrize("size", [1, 2**17 - 1, 2**17, 2**18 + 1, 2**24 + 2**21 + 5])
def test_each_way_of_reading_gives_the_digest_of_the_bytes(record, size):
    data = random.Random(size).randbytes(size)
    write("x", data)
    entry = only_input(record({"x": "x"}, None, "--algorithm=blake3", "--algorithm=sha256"))
    assert entry["digests"] == {
        "blake3": blake3(data).hexdigest(),
        "sha256": hashlib.sha256(data).hexdigest(),
    }
    assert entry["bytes"] == size


def test_a_tree_digest_is_the_hash_of_its_canonical_listing(record):
    files = {"b": b"1", "a/z": b"22", "a.txt": b"", "\U0001f600": b"3", "\uff5e": b"4", 'q"\\\n': b"5"}
    for name, data in files.items():
        write(f"d/{name}", data)
    listing = [
        [name, len(files[name]), blake3(files[name]).hexdigest()] for name in sorted(files, key=str.encode)
    ]
    result = record({"d": "d/"})
    digest = blake3(rfc8785.dumps(listing)).hexdigest()
    assert only_input(result)["digests"] == {"blake3-tree": digest}
    assert result.manifest["listings"] == {digest: listing}


def test_verify_names_each_added_removed_and_changed_file(record):
    for name in ("same", "edited", "deep/gone"):
        write(f"d/{name}", name)
    record({"d": "d"})
    write("d/edited", "EDITED")
    write("d/.new", "")
    os.remove("d/deep/gone")
    result = cli("verify", "m.json")
    assert result.code == 1
    assert result.messages("input-digest-mismatch") == [
        "d/.new was added since the input d was recorded.",
        "d/deep/gone was removed since the input d was recorded.",
        "d/edited was changed since the input d was recorded.",
    ]


@pytest.mark.parametrize(
    ("path", "expected"),
    [
        ("d/*.csv", [".hidden.csv", "a.csv"]),
        ("d/**/*.csv", [".hidden.csv", "a.csv", "x/b.csv", "x/y/c.csv"]),
        ("d/*/*.csv", ["x/b.csv"]),
        ("d/?.[ct]??", ["a.csv", "a.txt"]),
        ("d/x/**", ["b.csv", "y/c.csv"]),
    ],
)
def test_globs(record, path, expected):
    for name in ("a.csv", "a.txt", ".hidden.csv", "x/b.csv", "x/y/c.csv"):
        write(f"d/{name}", name)
    result = record({"d": path})
    assert (only_input(result)["kind"], names(result)) == ("glob", expected)
    assert cli("verify", "m.json").code == 0


def reference_match(pattern, parts):
    if not pattern or not parts:
        return not pattern and not parts
    if pattern[0] == "**":
        return len(pattern) == 1 or reference_match(pattern[1:], parts) or reference_match(pattern, parts[1:])
    return Path(parts[0]).match(pattern[0]) and reference_match(pattern[1:], parts[1:])


def test_patterns_agree_with_a_plain_recursive_matcher():
    generator = random.Random(5)
    for _ in range(3000):
        wanted, excluded = (
            generator.choices(["**", "*", "a", "b*", "?", "[ab]"], k=generator.randint(1, 4))
            for _ in range(2)
        )
        parts = generator.choices(["a", "b", "bb", ".c"], k=generator.randint(1, 4))
        left_out = any(reference_match(excluded, parts[:end]) for end in range(1, len(parts) + 1))
        expected = reference_match(wanted, parts) and not left_out
        assert Filter.of("/".join(wanted), ["/".join(excluded)]).takes("/".join(parts)) == expected


def test_a_path_that_exists_as_written_is_no_glob(record):
    write("a[1].csv", "literal")
    write("a1.csv", "matched")
    assert only_input(record({"a": "a[1].csv"}))["digests"]["blake3"] == blake3(b"literal").hexdigest()


def test_a_glob_that_matches_nothing_is_unresolved(record):
    result = record({"a": "*.csv"})
    assert (result.code, only_input(result)["unresolved"]) == (2, "no-match")


def test_exclusions_apply_and_are_recorded(record, here):
    for name in ("keep", "x.tmp", "logs/a", "sub/.git/HEAD", "sub/.runfacts/x", "records/x"):
        write(f"d/{name}", name)
    result = record({"d": {"path": "d", "exclude": ["*.tmp", "logs/"]}}, None, "--store", "d/records")
    assert names(result) == ["keep"]
    assert only_input(result)["exclude"] == ["**/.git", "**/.runfacts", "*.tmp", "logs/", "records"]
    write("d/logs/b", "")
    assert cli("verify", "m.json").code == 0


def test_bytecode_does_not_change_a_code_directory(record):
    write("pkg/__init__.py", "x = 1")
    result = record(code=["pkg"])
    subprocess.run([sys.executable, "-m", "compileall", "-q", "pkg"], check=True)
    assert Path("pkg/__pycache__").is_dir()
    assert "**/__pycache__" in result.manifest["run"]["transformation"]["code"][0]["exclude"]
    assert cli("verify", "m.json").code == 0
    write("pkg/new.py", "")
    assert cli("verify", "m.json").verdict == (1, "code-digest-mismatch")


def test_line_endings_count(record):
    write("x", "a\r\nb\r\n")
    record({"x": "x"})
    write("x", "a\nb\n")
    assert cli("verify", "m.json").verdict == (1, "input-digest-mismatch")


def test_stats_never_give_a_verdict(record):
    path = write("x", "aaaa")
    before, first = path.stat(), only_input(record({"x": "x"}))
    os.utime(path, (1, 1))
    assert cli("verify", "m.json").code == 0
    path.write_text("bbbb")
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert cli("verify", "m.json").code == 1
    assert only_input(record({"x": "x"}))["digests"] != first["digests"]


def append(path):
    with open(path, "ab") as file:
        file.write(b"more")


def overwrite(path):
    with open(path, "r+b") as file:
        file.write(b"x")
    os.utime(path, (1, 1))


DISTURBANCES = {
    "grown": append,
    "truncated": lambda path: os.truncate(path, 10),
    "overwritten": overwrite,
    "replaced": lambda path: os.replace(write("other", bytes(os.path.getsize(path))), path),
    "removed": os.remove,
}


@pytest.mark.parametrize("size", [100, 2**20, 2**25])
@pytest.mark.parametrize("disturb", DISTURBANCES.values(), ids=DISTURBANCES)
def test_a_file_that_changes_while_it_is_read_gets_no_digest(here, disturb, size):
    write("x", bytes(size))
    pending = [disturb]
    budget = Budget(progress=lambda read: read and pending and pending.pop()("x"))
    entry = Observer(load_settings({"root": here}), budget).observe(Entry(id="x", path="x")).entry
    assert (entry.unresolved, entry.digests) == ("changed-while-read", {})


@pytest.mark.parametrize("name", ["a", "new"])
def test_a_tree_that_changes_behind_the_reader_gets_no_digest(here, name):
    write("d/a", "1")
    write("d/b", "22")
    budget = Budget(progress=lambda read: read == 2 and write(f"d/{name}", "333"))
    entry = Observer(load_settings({"root": here}), budget).observe(Entry(id="d", path="d")).entry
    assert entry.unresolved == "changed-while-read"


def test_other_entries_are_recorded_beside_one_that_grows(record, monkeypatch):
    write("growing", bytes(2**20))
    write("steady", "1")
    monkeypatch.setattr(Budget, "spend", lambda self, size=0: append("growing"))
    result = record({"a": "growing", "b": "steady"})
    assert result.verdict == (2, "file-unreadable", "manifest-recorded")
    assert [entry.get("unresolved") for entry in result.manifest["run"]["inputs"]] == [
        "changed-while-read",
        None,
    ]


def test_the_thread_count_changes_no_digest(record, monkeypatch):
    for number in range(9):
        write(f"d/{number}", random.Random(number).randbytes(2**17 + number))
    manifests = []
    for threads in (1, 4):
        monkeypatch.setattr(local, "core_count", lambda threads=threads: threads)
        manifests.append(record({"d": "d"}).manifest)
    assert manifests[0] == manifests[1]


@pytest.mark.parametrize("cores", [1, 2, 8])
@pytest.mark.parametrize("extra", [1, 2**20 - 1, 2**20])
def test_a_file_that_cores_share_has_the_plain_digests(record, monkeypatch, cores, extra):
    content = write("large", random.Random(extra).randbytes(2**24 + extra)).read_bytes()
    monkeypatch.setattr(local, "core_count", lambda: cores)
    result = record({"x": "large"}, None, "--algorithm=blake3", "--algorithm=sha256")
    assert only_input(result)["digests"] == {
        "blake3": blake3(content).hexdigest(),
        "sha256": hashlib.sha256(content).hexdigest(),
    }


TWO_CORES = """
import os, runfacts
from runfacts.evidence.drivers import local
local.core_count = lambda: 2

def step():
    with runfacts.record("step", inputs={"large": "large"}) as run:
        print("ran", flush=True)
    print(run.manifest is not None, flush=True)
"""


def run_on_a_large_file(program, **variables):
    write("large", bytes(2**24 + 1))
    command, environment = [sys.executable, "-c", TWO_CORES + program], {**os.environ, **variables}
    return subprocess.run(command, env=environment, capture_output=True, text=True, timeout=60, check=True)


def test_a_forked_step_hashes_a_large_file_after_its_parent_did(here):
    done = run_on_a_large_file("step()\nos.wait() if os.fork() else step()")
    assert done.stdout.split() == ["ran", "True"] * 2


def test_a_step_goes_on_when_the_hasher_cannot_start_its_threads(here):
    done = run_on_a_large_file("step()", RUST_MIN_STACK=str(2**60))  # no stack of this size can be had
    assert done.stdout.split() == ["ran", "False"]
    assert "runfacts could not record step: PanicException" in done.stderr


@pytest.mark.parametrize("declared", ["d", "d/caf\u00e9"])
def test_another_unicode_normalisation_is_named_and_does_not_pass(record, declared):
    write("d/caf\u00e9", "1")
    record({"d": declared})
    os.rename("d/caf\u00e9", unicodedata.normalize("NFD", "d/caf\u00e9"))
    result = cli("verify", "m.json")
    assert result.code != 0
    assert ["normalisation" in finding["message"] for finding in result.json["findings"]] == [True]


def test_names_that_differ_only_in_normalisation_are_two_files(record):
    write("d/caf\u00e9", "1")
    write("d/cafe\u0301", "1")
    assert len(names(record({"d": "d"}))) == 2


@pytest.mark.parametrize(
    "name", ["space ", "return\r", "line\nfeed", "%0D", "\x1b[2J", "\u202eevil", "\x9b31m", "[bold]"]
)
def test_awkward_names_verify_and_never_reach_a_terminal_raw(record, name):
    write(f"d/{name}", "1")
    assert record({"tree": "d", "file": f"d/{name}"}).code == 0
    assert cli("verify", "m.json").code == 0
    write(f"d/{name}", "2")
    result = cli("verify", "m.json")
    assert result.json["summary"]["mismatched"] == 2
    assert (result.out + result.err).replace("\n", "").isprintable()
    assert "line\nfeed" not in result.err


def test_an_empty_directory_is_neither_missing_nor_an_empty_file(record):
    os.makedirs("x/nested/empty")
    assert record(None, {"x": "x"}, out="nested.json").code == 0
    os.removedirs("x/nested/empty")
    assert cli("verify", "nested.json").verdict == (2, "file-unreadable")
    os.mkdir("x")
    assert cli("verify", "nested.json").code == 0
    os.rmdir("x")
    write("x", "")
    assert cli("verify", "nested.json").code == 2
    record(None, {"x": "x"}, out="file.json")
    assert cli("compare", "nested.json", "file.json").messages("outputs-differ") == [
        "The output x was a directory and is now a file."
    ]


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: os.symlink("../../outside", "root/d/odd"), "outside-root"),
        (lambda: os.symlink("../other", "root/d/odd"), "link-to-directory"),
        (lambda: os.symlink("odd", "root/d/odd"), "link-cycle"),
        (lambda: os.symlink("nowhere", "root/d/odd"), "not-found"),
        (lambda: os.mkfifo("root/d/odd"), "not-a-file"),
        (lambda: write(os.fsdecode(b"root/d/odd\xff"), ""), "name-not-utf8"),
    ],
)
def test_an_odd_file_leaves_a_tree_unresolved_unless_it_is_excluded(record, make, reason):
    for path in ("outside", "root/d/a", "root/other/b"):
        write(path, "1")
    make()
    result = record({"d": "d"}, None, "--root", "root")
    assert (result.code, only_input(result)["unresolved"]) == (2, reason)
    assert "d/odd" in result.err
    assert record({"d": {"path": "d", "exclude": ["odd*"]}}, None, "--root", "root").code == 0


def test_a_link_to_a_file_in_the_root_counts_as_that_file(record):
    write("real", "1")
    os.mkdir("d")
    os.symlink("../real", "d/link")
    assert names(record({"d": "d"})) == ["link"]
    write("real", "2")
    assert cli("verify", "m.json").code == 1


def test_a_directory_swapped_for_a_link_out_of_the_root_does_not_pass(record):
    write("root/d/a", "1")
    record({"d": "d"}, None, "--root", "root")
    os.rename("root/d", "moved")
    os.symlink("../moved", "root/d")
    assert cli("verify", "m.json", "--root", "root").verdict == (2, "path-outside-root")


def test_a_sibling_whose_name_starts_like_the_root_is_outside_it(record):
    write("root-other/a", "1")
    os.mkdir("root")
    os.symlink("../root-other/a", "root/a")
    assert only_input(record({"a": "a"}, None, "--root", "root"))["unresolved"] == "outside-root"


def test_one_edit_among_many_files_is_named_and_a_limit_is_never_a_partial_pass(record):
    for number in range(3000):
        write(f"d/{number}", str(number))
    record({"d": "d"})
    assert cli("verify", "m.json", "--max-tree-files", 3000).code == 0
    assert cli("verify", "m.json", "--max-tree-files", 2999).verdict == (2, "file-too-large")
    write("d/1234", "x")
    assert [finding["location"]["file"] for finding in cli("verify", "m.json").json["findings"]] == ["d/1234"]
