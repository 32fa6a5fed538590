import base64
import json
import os
import shutil
import stat
import subprocess
import sys
from pathlib import Path

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import ec
from securesystemslib.dsse import Envelope
from securesystemslib.exceptions import VerificationError
from securesystemslib.signer import CryptoSigner, SSlibKey

import runfacts
from runfacts.model.canonical import new_hasher
from runfacts.model.manifest import payload
from tests.store.pipelines import failed_after_manifest, file_of, pipeline, reseal, sources, step
from tests.support import cli, everything_in, stored_manifests, write

TYPE = "application/vnd.runfacts.manifest+json"
PASS = (0, "verification-complete")


@pytest.fixture(autouse=True)
def keys(here):
    for name in ("ours", "theirs"):
        assert cli("keygen", "--out", name).code == 0


def verify(ref="total", *flags):
    return cli("verify", ref, "--chain", "--trust", "ours.pub", *flags)


def envelope_of(manifest):
    [path] = Path(".runfacts/signatures", manifest.id).iterdir()
    return path


def test_a_private_key_is_its_owners_alone_whatever_the_umask():
    before = os.umask(0)
    try:
        cli("keygen", "--out", "open")
    finally:
        os.umask(before)
    assert stat.S_IMODE(os.stat("open.key").st_mode) == 0o600


@pytest.mark.parametrize("taken", ["new.key", "new.pub"])
@pytest.mark.parametrize(
    "make", [lambda path: path.write_text("kept"), lambda path: path.symlink_to("target")]
)
def test_keygen_overwrites_nothing_and_leaves_no_half_pair(taken, make):
    make(Path(taken))
    result = cli("keygen", "--out", "new")
    assert (result.code, "never overwritten" in result.err) == (2, True)
    assert [path.name for path in Path().glob("new.*")] == [taken]
    assert not Path("target").exists()
    assert Path(taken).is_symlink() or Path(taken).read_text() == "kept"


def test_the_setting_signs_each_step_and_the_key_reaches_no_record():
    write("runfacts.toml", 'signing_key = "ours.key"\n')
    pipeline()
    assert verify().verdict == PASS
    assert runfacts.verify("total", chain=True, trust=["ours.pub"])
    stored = everything_in(".runfacts")
    assert Path("ours.key").read_bytes().splitlines()[1] not in stored
    assert b"ours.key" not in stored


def test_record_signs_too():
    write("runfacts.toml", 'signing_key = "ours.key"\n')
    write("out.csv", "1")
    description = {
        "schema": "runfacts.run/v1",
        "runId": "r",
        "transformation": {"id": "t", "version": "1", "code": []},
        "inputs": [],
        "outputs": [{"id": "out", "path": "out.csv"}],
    }
    assert cli("record", "--run", write("run.json", json.dumps(description))).code == 0
    assert verify("out").verdict == PASS


def test_signing_afterwards_covers_one_manifest_a_chain_or_a_run():
    pipeline()
    assert verify().verdict == (1, "signature-missing")
    assert cli("sign", "total", "--key", "ours.key").code == 0
    assert cli("verify", "total", "--trust", "ours.pub").verdict == PASS
    assert len(verify().messages("signature-missing")) == 2

    result = cli("sign", "total", "--key", "ours.key", "--chain", "--json")
    assert [one["result"] for one in result.json["manifests"]] == ["already-signed", "signed", "signed"]
    assert verify().verdict == PASS
    assert cli("sign", "run:night-1", "--key", "theirs.key").code == 0
    assert cli("verify", "run:night-1", "--trust", "theirs.pub").verdict == PASS


def test_an_ancestor_signed_by_another_key_passes_only_if_that_is_trusted_too():
    sources()
    step("load", ["raw"], "clean", signing_key="theirs.key")
    step("sum", ["clean"], "total", signing_key="ours.key")
    assert verify().verdict == (1, "signature-untrusted")
    assert verify("total", "--trust", "theirs.pub").verdict == PASS


def test_a_resealed_manifest_passes_without_trust_and_never_with_it():
    manifest = pipeline(signing_key="ours.key")[1]
    forged = reseal(file_of(manifest), lambda run: run["parameters"][0].update(value=600))
    assert cli("verify", forged, "--chain").code == 0
    assert "signature-missing" in verify(forged).rules
    shutil.copytree(envelope_of(manifest).parent, f".runfacts/signatures/{forged}")
    assert (verify(forged).code, "signature-invalid" in verify(forged).rules) == (1, True)


def test_a_key_id_decides_nothing():
    manifest = pipeline(signing_key="ours.key")[0]
    path = envelope_of(manifest)
    ours = json.loads(path.read_bytes())
    path.unlink()
    cli("sign", manifest.id, "--key", "theirs.key")
    other_path = envelope_of(manifest)
    theirs = json.loads(other_path.read_bytes())
    one, other = ours["signatures"][0], theirs["signatures"][0]
    one["keyid"], other["keyid"] = other["keyid"], one["keyid"]

    other_path.unlink()
    path.write_text(json.dumps(theirs))
    assert verify().verdict == (1, "signature-invalid")
    other_path.write_text(json.dumps(ours))
    assert verify().verdict == PASS


def test_securesystemslib_accepts_our_envelope():
    manifest = pipeline(signing_key="ours.key")[1]
    ours, theirs = (
        SSlibKey.from_crypto(serialization.load_pem_public_key(Path(name).read_bytes()))
        for name in ("ours.pub", "theirs.pub")
    )
    path = envelope_of(manifest)
    envelope = Envelope.from_dict(json.loads(path.read_bytes()))
    assert list(envelope.verify([ours], 1)) == [path.stem]
    assert (envelope.payload_type, new_hasher("blake3", envelope.payload).hexdigest()) == (TYPE, manifest.id)
    with pytest.raises(VerificationError):
        envelope.verify([theirs], 1)


@pytest.mark.parametrize(("kind", "verdict"), [(TYPE, PASS), ("application/json", (1, "signature-invalid"))])
@pytest.mark.parametrize("url_safe", [False, True])
def test_we_accept_securesystemslibs_envelope_if_it_is_of_our_type(kind, verdict, url_safe):
    sources()
    manifest = step("load", ["raw"], "total", parameters={"marks": "???>>>???>>>???>>>???>>>"})
    envelope = Envelope(payload(manifest.run), kind, {})
    envelope.sign(CryptoSigner(serialization.load_pem_private_key(Path("ours.key").read_bytes(), None)))
    document = {**envelope.to_dict(), "unknown": 1}
    if url_safe:
        document["payload"] = base64.urlsafe_b64encode(envelope.payload).decode().rstrip("=")
        assert "_" in document["payload"]
    write(f".runfacts/signatures/{manifest.id}/other-tool.json", json.dumps(document))
    assert verify().verdict == verdict


def test_sign_refuses_what_is_damaged_or_failed():
    edited, failed = pipeline()[1], failed_after_manifest()
    file_of(edited).write_bytes(file_of(edited).read_bytes().replace(b": 500", b": 600"))
    for manifest, reason in ((edited, "does not hash to its id"), (failed, "did not succeed")):
        result = cli("sign", manifest.id, "--key", "ours.key")
        assert (result.code, reason in result.out) == (2, True)
    assert not Path(".runfacts/signatures").exists()


def test_signing_again_mends_a_damaged_signature():
    path = envelope_of(pipeline(signing_key="ours.key")[-1])
    path.write_bytes(path.read_bytes().swapcase())
    assert verify().verdict == (1, "signature-invalid")
    cli("sign", "total", "--key", "ours.key")
    assert verify().verdict == PASS


def test_a_missing_key_costs_a_step_its_signature_and_nothing_else(caplog):
    sources()
    step("load", ["raw"], "total", signing_key="lost.key", strict=False)
    [line] = caplog.messages
    assert "stored without a signature" in line
    assert "lost.key" in line
    assert "could not record" not in line
    assert len(stored_manifests(".runfacts")) == 1
    assert verify().verdict == (1, "signature-missing")
    with pytest.raises(runfacts.RecordingError):
        step("load", ["raw"], "total", signing_key="lost.key")


def private_pem(key, encryption=None):
    encryption = encryption or serialization.NoEncryption()
    return key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, encryption)


def test_a_key_that_cannot_be_used_is_explained_and_never_quoted():
    pipeline()
    private, public = Path("ours.key").read_bytes(), Path("ours.pub").read_bytes()
    key = serialization.load_pem_private_key(private, None)
    ssh = key.public_key().public_bytes(serialization.Encoding.OpenSSH, serialization.PublicFormat.OpenSSH)
    for flag, given, message in [
        ("--key", "ours.pub", "is a public key"),
        ("--key", "nowhere", "No such file"),
        ("--key", "raw", "no regular file"),
        ("--key", private.decode(), "not as its content"),
        ("--key", write("cut", private[:60]), "not a key in PEM form"),
        ("--key", write("ec", private_pem(ec.generate_private_key(ec.SECP256R1()))), "not an Ed25519 key"),
        (
            "--key",
            write("locked", private_pem(key, serialization.BestAvailableEncryption(b"x"))),
            "passphrase",
        ),
        ("--key", base64.b64encode(private).decode(), "not as its content"),
        ("--key", write("blank", "\n"), "is empty"),
        ("--trust", "ours.key", "is a private key"),
        ("--trust", write("both", public + Path("theirs.pub").read_bytes()), "several keys"),
        ("--trust", write("ssh", ssh), "an SSH key"),
        ("--trust", write("wide", public.decode().encode("utf-16")), "as ASCII text"),
    ]:
        result = cli("sign" if flag == "--key" else "verify", "total", f"{flag}={given}")
        assert (result.code, message in result.err) == (2, True), result.err
        assert private.decode().splitlines()[1][20:40] not in result.out + result.err


def test_keys_saved_on_windows_work():
    for name in ("ours.key", "ours.pub"):
        write(name, b"\xef\xbb\xbf" + Path(name).read_bytes().replace(b"\n", b"\r\n"))
    pipeline(signing_key="ours.key")
    assert verify().verdict == PASS


def test_without_cryptography_only_keys_are_refused():
    pipeline(signing_key="ours.key")
    program = (
        "import sys; sys.modules['cryptography'] = None; from runfacts.cli.main import main;"
        "print([main(line.split()) for line in sys.argv[1:]])"
    )
    commands = ["bundle total --out b", "verify total --chain --store b", "verify total --trust ours.pub"]
    done = subprocess.run(
        [sys.executable, "-c", program, *commands], capture_output=True, text=True, check=True
    )
    assert done.stdout.endswith("[0, 0, 2]\n")
    assert "pip install 'runfacts[sign]'" in done.stderr


@pytest.mark.parametrize(
    "words", [["verify", "total", "--trust"], ["sign", "total", "--key"], ["keygen", "--out"]]
)
@pytest.mark.parametrize("url", ["s3://id:hunter2@lake/k.pub", "s3://id:hunter2@lake/"])
def test_a_url_is_refused_as_a_key_without_its_credentials(words, url):
    pipeline()
    result = cli(*words, url)
    assert (result.code, "s3://lake" in result.err) == (2, True)
    assert "hunter2" not in result.out + result.err
