"""Ed25519 keys in PEM files, as OpenSSL writes them. No message quotes a key file's content."""

import contextlib
import hashlib
import os

from runfacts.errors import SettingsError, cause_of
from runfacts.model.canonical import canonical
from runfacts.model.documents import DocumentError
from runfacts.model.text import without_credentials
from runfacts.store.files import read_bounded
from runfacts.urls import is_url

try:
    from cryptography.exceptions import InvalidSignature, UnsupportedAlgorithm
    from cryptography.hazmat.primitives import serialization
    from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey, Ed25519PublicKey
except ImportError:
    raise SettingsError("signatures need the extra sign: pip install 'runfacts[sign]'") from None

MAX_KEY_BYTES = 64 * 1024

_KEY_STARTS = ("-----", "LS0tLS1", "MC4CAQAw")  # a PEM file, its base64, and its second line
_MAKE_ONE = "make a pair with runfacts keygen"


class PublicKey:
    def __init__(self, key: Ed25519PublicKey) -> None:
        self._key = key
        # securesystemslib's default id, since it accepts an envelope only if the ids agree.
        described = {
            "keytype": "ed25519",
            "scheme": "ed25519",
            "keyval": {"public": key.public_bytes_raw().hex()},
        }
        self.id = hashlib.sha256(canonical(described)).hexdigest()

    def accepts(self, signature: bytes, message: bytes) -> bool:
        try:
            self._key.verify(signature, message)
        except InvalidSignature:
            return False
        return True


class PrivateKey:
    def __init__(self, key: Ed25519PrivateKey) -> None:
        self._key = key
        self.public = PublicKey(key.public_key())

    def sign(self, message: bytes) -> bytes:
        return self._key.sign(message)


def load_private_key(path: str) -> PrivateKey:
    data = _read(path)
    if b"PUBLIC KEY-----" in data:
        raise SettingsError(f"{path} is a public key; signing takes the private one, NAME.key")
    try:
        key = serialization.load_pem_private_key(data, password=None)
    except TypeError:
        raise SettingsError(f"the key {path} has a passphrase; signing takes one without") from None
    except (ValueError, UnsupportedAlgorithm):
        raise _not_pem(path, data) from None
    if not isinstance(key, Ed25519PrivateKey):
        raise SettingsError(f"{path} is not an Ed25519 key; {_MAKE_ONE}")
    return PrivateKey(key)


def load_public_key(path: str) -> PublicKey:
    data = _read(path)
    if b"PRIVATE KEY-----" in data:
        raise SettingsError(f"{path} is a private key; trust the public one, NAME.pub")
    try:
        key = serialization.load_pem_public_key(data)
    except (ValueError, UnsupportedAlgorithm):
        raise _not_pem(path, data) from None
    if not isinstance(key, Ed25519PublicKey):
        raise SettingsError(f"{path} is not an Ed25519 key; {_MAKE_ONE}")
    return PublicKey(key)


def generate_pair(private_path: str, public_path: str) -> PublicKey:
    """Write a new pair, or nothing at all if either name is taken."""
    _require_local(private_path)
    key, pem = Ed25519PrivateKey.generate(), serialization.Encoding.PEM
    private = key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption())
    public = key.public_key().public_bytes(pem, serialization.PublicFormat.SubjectPublicKeyInfo)
    with contextlib.ExitStack() as undo:
        for path, data, mode in ((public_path, public, 0o644), (private_path, private, 0o600)):
            try:
                # O_EXCL refuses a link as well, and the mode holds from the first moment.
                descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode)
                undo.callback(os.unlink, path)
                with open(descriptor, "wb") as file:
                    file.write(data)
                    file.flush()
                    os.fsync(descriptor)
            except FileExistsError:
                raise SettingsError(f"{path} exists, and a key is never overwritten") from None
            except OSError as error:
                raise SettingsError(f"{path} cannot be written: {cause_of(error)}") from None
        undo.pop_all()
    return PublicKey(key.public_key())


def _require_local(path: str) -> None:
    if is_url(path):
        raise SettingsError(f"a key is a local file, and {without_credentials(path)} is a URL")


def _read(path: str) -> bytes:
    _require_local(path)
    try:
        data = read_bounded(path, MAX_KEY_BYTES)
    except DocumentError:
        raise SettingsError(f"{path} is not a key: it is no regular file, or far too large") from None
    except (OSError, ValueError) as error:
        # The "path" may be the key itself, given by mistake, and must not reach a log.
        if any(start in path for start in _KEY_STARTS):
            raise SettingsError("a key is given as the path of its file, not as its content") from None
        raise SettingsError(f"the key {path} cannot be read: {cause_of(error)}") from None
    if not data.strip():
        raise SettingsError(f"the key {path} is empty")
    if data.count(b"-----BEGIN ") > 1:
        raise SettingsError(f"{path} holds several keys; keep each in a file of its own")
    return data


def _not_pem(path: str, data: bytes) -> SettingsError:
    if b"OPENSSH" in data or b"ssh-" in data:
        return SettingsError(f"{path} is an SSH key, not a PEM one; {_MAKE_ONE}")
    return SettingsError(f"{path} is not a key in PEM form, as ASCII text; {_MAKE_ONE}")
