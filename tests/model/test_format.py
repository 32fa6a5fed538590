"""The manifest's format: its id, its one form, and what a reader refuses."""

import copy
import json
import random
import shutil
from pathlib import Path

import jsonschema
import pytest
import rfc8785
from blake3 import blake3

from runfacts.model.canonical import canonical
from runfacts.model.rules import RULES
from tests.support import REPOSITORY, cli, cli_process, write


def id_of(manifest):
    hashed = {key: value for key, value in manifest.items() if key not in ("integrity", "listings")}
    return blake3(rfc8785.dumps(hashed)).hexdigest()


def reseal(manifest):
    manifest["integrity"]["digest"] = id_of(manifest)
    return manifest


def verify(manifest):
    return cli("verify", write("edited.json", json.dumps(manifest)))


@pytest.fixture
def manifest(record):
    write("in/a.csv", "1")
    write("out.csv", "2")
    write("q.sql", "3")
    values = {
        "null": None,
        "empty": "",
        "zero": 0,
        "no": False,
        "small": 1e-7,
        "big": 2**60,
        "é": "\U0001f600",
    }
    parameters = [{"name": name, "value": value} for name, value in values.items()]
    return record({"in": "in"}, {"out": "out.csv"}, code=["q.sql"], parameters=parameters, seed=0).manifest


def test_the_id_is_blake3_of_the_canonical_form(manifest):
    assert manifest["integrity"] == {"algorithm": "blake3", "digest": id_of(manifest)}


def test_absent_values_are_left_out_but_a_parameters_falsy_value_stays(manifest):
    assert set(manifest["run"]) == {"runId", "transformation", "seed", "parameters", "inputs", "outputs"}
    assert set(manifest["run"]["outputs"][0]) == {"id", "path", "kind", "bytes", "digests"}
    values = {one["name"]: one["value"] for one in manifest["run"]["parameters"]}
    assert json.dumps([values[name] for name in ("null", "empty", "zero", "no")]) == '[null, "", 0, false]'
    assert values["big"] == {"number": str(2**60)}


def random_json(generator, depth=0):
    text = "".join(generator.choices('aZ"\\\n\x7fé\u2028\uff5e\U0001f600', k=generator.randint(0, 3)))
    scalars = [
        None,
        True,
        text,
        generator.randint(-(2**53) + 1, 2**53 - 1),
        generator.random() * 10 ** generator.randint(-9, 25),
        1.0,
    ]
    if depth == 3 or generator.random() < 0.4:
        return generator.choice(scalars)
    items = [random_json(generator, depth + 1) for _ in range(generator.randint(0, 3))]
    return (
        items
        if generator.random() < 0.5
        else {generator.choice(["a", "B", "\uff5e", "\U0001f600", text]): one for one in items}
    )


def test_the_fast_canonical_form_is_rfc_8785():
    generator = random.Random(1)
    for value in (random_json(generator) for _ in range(3000)):
        assert canonical(value) == rfc8785.dumps(value)


def test_order_locale_and_checkout_change_no_byte(here, describe):
    generator, outputs = random.Random(2), set()
    for name in ("é", "a", "Z", "d/ü", "d/b"):
        write(f"site/{name}", name)
    locales = [
        {"LC_ALL": "C.UTF-8"},
        {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"},
        {"TZ": "Asia/Tokyo"},
    ]
    for number, locale in enumerate(locales):
        names = generator.sample(["é", "a", "Z", "d"], 4)
        describe(
            {name: name for name in names},
            code=names,
            parentRunIds=names,
            parameters=[{"name": name, "value": [1, 1.0][number % 2]} for name in names],
            secretRefs=[{"name": name + "2", "source": "env"} for name in names],
        )
        root = shutil.copytree("site", f"checkout-{number}")
        recorded = cli_process("record", "--root", root, "--run", "run.json", "--out", "m.json", env=locale)
        verified = cli_process("verify", "--root", root, "m.json", env=locale)
        assert verified.code == 0
        outputs.add((Path("m.json").read_bytes(), recorded.out, verified.out))
    assert len(outputs) == 1


def places(value, trail=()):
    yield trail
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from places(value[key], (*trail, key))


def edited(document, trail, value):
    document = parent = copy.deepcopy(document)
    for key in trail[:-1]:
        parent = parent[key]
    parent[trail[-1]] = value
    return document


ODD_VALUES = [None, True, -1, 1.5, 2**70, "", "x", "../x", "\0", "\ud800", [], [[]], {}, {"x": 1}, "0" * 64]


def test_no_edit_passes_and_none_crashes(manifest):
    generator = random.Random(3)
    for trail in list(places(manifest))[1:]:
        for value in generator.sample(ODD_VALUES, 4):
            changed = edited(manifest, trail, value)
            if json.dumps(changed) != json.dumps(manifest) and (trail, value) != (("listings",), {}):
                assert verify(changed).code in (1, 2), (trail, value)


def test_no_resealed_edit_crashes_a_reader(manifest):
    generator = random.Random(4)
    for trail in list(places(manifest["run"], ("run",))):
        for value in generator.sample([one for one in ODD_VALUES if one not in (2**70, "\ud800")], 3):
            result = verify(reseal(edited(manifest, trail, value)))
            assert "manifest-integrity-mismatch" not in result.rules
            assert cli("compare", "m.json", "edited.json").json["status"]


def test_no_edit_of_a_description_crashes_or_writes_an_unreadable_manifest(manifest):
    generator, description = random.Random(6), json.loads(Path("run.json").read_text())
    for trail in list(places(description))[1:]:
        for value in generator.sample(ODD_VALUES, 4):
            write("odd.json", json.dumps(edited(description, trail, value)))
            if "manifest-recorded" in cli("record", "--run", "odd.json", "--out", "o.json").rules:
                assert not [rule for rule in cli("verify", "o.json").rules if rule.startswith("manifest-")]


@pytest.mark.parametrize(
    "trail",
    [
        ("later",),
        ("run", "later"),
        ("run", "inputs", 0, "later"),
        ("run", "outputs", 0, "digests", "sha3"),
        ("run", "outputs", 0, "kind"),
    ],
)
def test_an_unknown_key_is_too_new_only_under_a_matching_id(manifest, trail):
    changed = edited(manifest, trail, "0" * 64)
    assert verify(changed).verdict == (2, "manifest-invalid")
    result = verify(reseal(changed))
    assert result.verdict == (2, "manifest-too-new")
    assert "Upgrade" in result.err


def test_the_spelling_of_a_number_changes_nothing(manifest):
    assert verify(edited(manifest, ("run", "outputs", 0, "bytes"), 1.0)).code == 0


def test_a_later_format_version_is_too_new(manifest):
    assert verify({**manifest, "schema": "runfacts.manifest/v2"}).verdict == (2, "manifest-too-new")


def test_unknown_reasons_and_gap_codes_are_accepted(manifest):
    manifest["run"]["gaps"] = [{"code": "sun-spots", "subject": "out"}]
    assert verify(reseal(manifest)).verdict == (0, "gap-recorded", "verification-complete")
    manifest["run"]["outputs"] = [{"id": "out", "unresolved": "moon-phase"}]
    assert "moon-phase" in verify(reseal(manifest)).messages("digest-unresolved")[0]


def test_a_listing_is_outside_the_id_but_must_hash_to_its_key(manifest):
    [listing] = manifest["listings"].values()
    listing[0][0] = "b.csv"
    assert verify(manifest).verdict == (1, "manifest-integrity-mismatch")
    del manifest["listings"]
    assert verify(manifest).code == 0
    write("in/a.csv", "9")
    assert verify(manifest).verdict == (1, "input-digest-mismatch")


def test_every_digest_of_an_entry_is_checked(record):
    write("x", "1")
    manifest = record({"x": "x"}, None, "--algorithm=blake3", "--algorithm=sha256").manifest
    manifest["run"]["inputs"][0]["digests"]["sha256"] = "0" * 64
    assert verify(reseal(manifest)).verdict == (1, "input-digest-mismatch")


def test_documents_fit_the_generated_schemas(manifest, step):
    def check(name, document):
        jsonschema.validate(document, cli("schema", name).json)

    check("run", json.loads(Path("run.json").read_text()))
    check("manifest", manifest)
    check("report", cli("verify", "m.json").json)
    step("live", {"in": "in"}, {"o": ("o", "1")}, parameters={"a": object()})
    check("manifest", json.loads(next(Path(".runfacts/manifests").iterdir()).read_text()))
    with pytest.raises(jsonschema.ValidationError):
        check("manifest", {**manifest, "later": 1})


def test_the_docs_list_every_rule_with_its_severity():
    rows = [
        line.split("|")
        for line in (REPOSITORY / "docs/rules.md").read_text().splitlines()
        if line.startswith("| `")
    ]
    documented = {
        row[1].strip(" `"): (row[2].strip(), row[3].strip() == "2")
        for row in rows
        if row[2].strip() in ("error", "warning", "info")
    }
    assert documented == {name: tuple(rule) for name, rule in RULES.items()}
