"""The word test: whether a name says that its value is a secret."""

import re
from itertools import zip_longest

# Each counts as one word, or as two that follow each other. All of Airflow's own sensitive names are covered.
_SECRET_WORDS = frozenset(
    "pass pw pwd pswd passcode passphrase secrets cred creds credential credentials "  # noqa: SIM905
    "auth authorization bearer jwt pat psk sas otp totp hmac cookie cookies sessionid "
    "dsn webhook proxy proxies connectionstring connstr connstring serviceaccount keyfile keytab".split()
)
_SECRET_ENDINGS = ("password", "passwd", "secret", "token")  # as in PGPASSWORD and clientsecret
_KIND_OF_KEY = (
    "api|access|private|priv|signing|secret|service|account|encryption|decryption|crypto|fernet|master|"
    "license|licence|ssh|ssl|tls|gpg|pgp|aes|app|application|client|consumer|session|shared|storage|"
    "subscription|auth|admin|deploy|integration"
)
_RUN_TOGETHER = (
    rf"(?:{_KIND_OF_KEY})keys?(?:id)?|\w*(?:api|access|secret)key|(?:db|user|admin|root)(?:pass|pwd?)"
)
# A run of capitals ends before its last letter in DBPassword, and after it in DBpassword.
_WORDS = (r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", r"[A-Z]{2,}|[A-Z]?[a-z]+")


def sounds_secret(name: str) -> bool:
    """Apply the word test. Words split at punctuation, digits and changes of case."""
    for pattern in _WORDS:
        words = [word.lower() for word in re.findall(pattern, name)]
        for word, following in zip_longest(words, words[1:], fillvalue=""):
            for spelling in (word, word + following):
                if spelling in _SECRET_WORDS or spelling.endswith(_SECRET_ENDINGS):
                    return True
                if re.fullmatch(_RUN_TOGETHER, spelling[-64:]):
                    return True
    return False


def names_a_password(name: str) -> bool:
    """Tell whether even a number is a secret under this name: YAML reads a password of digits as one."""
    return re.search(r"(?:password|passwd|pwd|passcode|db_?pass|(?<![a-z])pw)$", name.lower()) is not None
