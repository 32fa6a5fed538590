"""The known shapes of credentials: finding them in text, and cutting them out.

The patterns are left as text, so that a command which meets no such text does not pay to compile them.
Every repetition that can fail is bounded, which keeps a search linear.
"""

import re
from collections.abc import Iterator, Mapping

from runfacts.secret_names import names_a_password, sounds_secret

CUT = "(withheld)"  # stands where a credential was

_SHORTEST_TOKEN = 16
_TOKENS = (
    r"(?:AKIA|ASIA|ABIA|ACCA)[A-Z0-9]{16}",  # AWS
    r"gh[pousr]_[A-Za-z0-9]{20,}|github_pat_\w{20,}|gl(?:pat|ptt|rt|dt)-[\w-]{20,}",  # GitHub, GitLab
    r"(?:xox[a-z]|xapp)-[0-9][\w-]{10,}",  # Slack
    r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}|whsec_[A-Za-z0-9]{20,}",  # Stripe
    r"sk-(?:proj|ant|svcacct|admin|or)-[\w-]{20,}|sk-[A-Za-z0-9]{20,}",  # OpenAI, Anthropic
    r"AIza[\w-]{30,}|ya29\.[\w.-]{20,}|GOCSPX-[\w-]{20,}",  # Google
    r"(?:hf|npm|gsk|r8|shpat|shpss|dop_v1|lin_api|ntn|sbp|pnu|pnb)_[A-Za-z0-9]{30,}",
    r"dapi[0-9a-f]{32}|dbt[cu]_[\w-]{40,}|pypi-AgE[\w-]{20,}|dckr_pat_[\w-]{20,}|ATATT[\w=-]{20,}",
    r"hv[sb]\.[\w-]{24,}|SG\.[\w-]{16,64}\.[\w-]{16,}|AGE-SECRET-KEY-\w{20,}",  # Vault, SendGrid, age
    r"eyJ[\w-]{8,1024}\.[\w.-]{8,}",  # a JSON Web Token
)
_TOKEN = rf"(?<![A-Za-z0-9])(?:{'|'.join(_TOKENS)})"
# In each of the following, the group is what may stay.
_WEBHOOK = (
    r"(hooks\.slack\.com/|discord(?:app)?\.com/api/webhooks/|webhook\.office\.com/|office\.com/webhook/"
    r"|hooks\.zapier\.com/|api\.telegram\.org/bot|hc-ping\.com/)[\w/@:.-]{8,}"
)
_NO_REFERENCE = r"""(?!['"]?(?:\$[{A-Z]|\{\{|\(withheld\))|--)"""  # nor the next flag
_VALUE = rf"""{_NO_REFERENCE}(?:'[^']+'?|"[^"]+"?|[^\s'"]+)"""
_QUERY = r"(?i)([?&](?:sig|key|[\w-]{0,40}(?:token|secret|password|signature|api_?key))=)[^&;]+"
_IN_TEXT = (
    rf"(\bBearer\s+|\bBasic\s+(?=[\w+/]{{0,512}}[a-z0-9][A-Z0-9])(?=[\w+/=]{{12}})){_VALUE}",
    rf"""(\bcurl\s[^\n]{{0,1024}}?(?<=\s)(?:-u\s*|--user[\s=]+))(?=[^\s:]{{0,256}}:[^$]){_VALUE}""",
    rf"(\b(?:mysql\w{{0,8}}|mariadb|sshpass)\s(?:[^\n]{{0,1024}}?\s)?-p){_VALUE}",
    rf"(?i)(\b(?:password|secret|identified\s+by|credentials|session_token)\s+)(?=['\"]){_VALUE}",  # SQL
    # user:password@host, with no scheme
    r"(^)[\w.-]{1,256}:(?!//)[^\s@]{1,1024}@(?!sha256:)(?=(?:tcp|unix)\(|[A-Za-z][\w-]{0,63}[.:/]|\d+\.\d+\.)",
)
# A flag or an assignment, whose name is put to the word test.
_NAMED_VALUE = rf"(?<![\w.-])(--[\w.-]{{1,80}}\s+|[\w.-]{{1,80}}\s{{0,8}}=\s*)(?={_NO_REFERENCE}\S)"


def without_tokens(text: str) -> str:
    """Cut out what is a credential even in a path: a provider's token, a webhook's key, a query's secret."""
    if len(text) >= _SHORTEST_TOKEN:
        text = re.sub(_TOKEN, CUT, text)
        text = re.sub(_WEBHOOK, rf"\1{CUT}", text) if "/" in text else text
    return re.sub(_QUERY, r"\1", text) if "=" in text else text


def without_known_shapes(text: str) -> str:
    """Cut out tokens, and the credentials of a header, a command line or an SQL statement."""
    text = without_tokens(text)
    if " " in text or "@" in text or not text.isprintable():
        for shape in _IN_TEXT:
            text = re.sub(shape, rf"\1{CUT}", text)
    return text


def names_a_secret_value(text: str) -> bool:
    """Tell whether text gives a value to a name that sounds secret, as `--api-key x` and `db.pass=x` do."""
    return ("=" in text or "--" in text) and any(map(sounds_secret, re.findall(_NAMED_VALUE, text)))


def labelled_secret(leaves: Mapping[str, object]) -> Iterator[str]:
    """Name the leaves that a neighbour calls secret, given all leaves by their dotted names.

    That is `["--password", x]`, `[["Authorization", x]]` and `{"name": "DB_PASSWORD", "value": x}`.
    """
    for name, value in leaves.items():
        for label in _labels(name, leaves):
            if isinstance(value, str) and not value.startswith("--"):
                is_secret = sounds_secret(label) or (label in ("-u", "--user") and ":" in value)
            else:
                is_secret = type(value) is int and names_a_password(label)
            if is_secret:
                yield name


def _labels(name: str, leaves: Mapping[str, object]) -> Iterator[str]:
    parent, _, key = name.rpartition(".")
    if key.lower() in ("value", "val"):
        beside = (leaves.get(name.removesuffix(key) + other) for other in ("name", "key", "Name", "Key"))
        yield from (label for label in beside if isinstance(label, str))
    elif (
        key.isdecimal() and len(key) < 9 and isinstance(label := leaves.get(f"{parent}.{int(key) - 1}"), str)
    ):
        # Two lowercase words, such as ["token", "amount"], are a pair only in a list of pairs.
        is_pair = (
            key == "1" and f"{parent}.2" not in leaves and (parent[-1:].isdigit() or not label.islower())
        )
        if (is_pair or label.startswith("-")) and re.fullmatch(r"[\w.-]{1,80}:?", label):
            yield label
