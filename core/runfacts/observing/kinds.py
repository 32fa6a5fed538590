"""Telling by its path whether a file is noise, ignored, a secret or code. Nothing here opens one."""

import os
import re
import sys
import sysconfig
from collections.abc import Iterable
from fnmatch import translate
from functools import cached_property, lru_cache

from runfacts.model.credentials import without_tokens
from runfacts.secret_names import sounds_secret
from runfacts.settings import Settings
from runfacts.urls import is_url

_SYSTEM = (
    r"/(?:proc|sys|dev(?!/shm/|/stdin|/fd/)|etc|s?bin|lib(?:x?32|64)?|(?:var/)?run(?!/media/)"
    r"|var/(?:cache|lib/(?:dpkg|apt))|System|private/etc|nix/store"
    r"|usr/(?:local/)?(?:s?bin|lib\w*|share|include|etc|ssl))/"
)
_ANYWHERE = (
    r"/(?:(?:site|dist)-packages|__pycache__|\.git|\.runfacts|\.duckdb/extensions|\.config/matplotlib)"
    r"(?:/|$)|\.(?:pyc|lock|lck|pid|so(?:\.\d+)*|dylib)$|\.(?:dist|egg)-info(?:/|$)"
    r"|/(?:runfacts\.toml|pyvenv\.cfg|airflow\.cfg|airflow\.db(?:-\w+)?|dagster\.yaml)$"
)
_MOUNTED = re.compile(r"/secrets?/|/\.\.data/|/\.\.\d{4}_")
_SETTINGS_IN_ETC = re.compile(r"/etc/.*\.(?:json|ya?ml|toml|ini)$")  # the system's own have other endings
_KEY = re.compile(
    r"(?i)\.(?:pem|key|crt|cer|der|p8|p12|pfx|jks|keystore|kdbx|gpg|asc|ppk|keytab|ovpn|tfvars|tfstate|env|sso)$"
    r"|_(?:rsa|dsa|ecdsa|ed25519)$|(?:^|[-_])sa(?:[-_]?key)?\.json$"
    r"|^(?:id_(?:rsa|dsa|ecdsa|ed25519)\w*|pgpass(?:\.conf)?|_?netrc|kubeconfig|key\.json|my\.cnf|odbc\.ini"
    r"|(?:profiles|connections|vault|airflow_settings)\.(?:ya?ml|toml)|(?:pg_service|rclone)\.conf"
    r"|database\.(?:ini|ya?ml)|env\.(?:local|dev|prod)\w*)$"
)
_SETTINGS = re.compile(r"(?i)\.(?:json|ya?ml|toml|ini|cfg|conf|properties)$")
_CODE = re.compile(r"(?i)\.(?:py|sql|sh|bash|r|jl|js|rb|pl|awk|jq|ipynb|jinja2?|j2)$")
_LOG = re.compile(r"\.log(?:\.\d+)?$")
SMALL_BYTES = 64 * 1024  # a file of credentials is no larger


def is_code(path: str) -> bool:
    return _CODE.search(path) is not None


def is_log(path: str) -> bool:
    return _LOG.search(path) is not None


class FileKinds:
    """Sorts the real paths and URLs that one step touches."""

    def __init__(self, settings: Settings, project: Iterable[str]) -> None:
        """`project` are the project's folders."""
        self._settings = settings
        bases = [*project, *filter(None, [settings.root]), *settings.roots.values()]
        self._bases = sorted(set(map(_as_folder, bases)) - {"/"}, key=len, reverse=True)
        python = [sysconfig.get_path("stdlib"), *(f"{sys.prefix}/{name}" for name in ("bin", "lib", "share"))]
        caches = filter(
            None, (settings.spool, os.environ.get("XDG_CACHE_HOME"), os.path.expanduser("~/.cache"))
        )
        folders = (_as_folder(folder) for folder in (*python, *caches, settings.store))
        self._noise_folders = tuple(folder for folder in folders if not self._holds_project(folder))
        self._noise = re.compile(_ANYWHERE).search
        self._system = re.compile(_SYSTEM).match
        patterns = (_ignore_pattern(pattern, settings.root or os.getcwd()) for pattern in settings.ignore)
        self.is_ignored = re.compile("|".join(patterns) or "(?!)").match
        self.hidden: set[str] = set(filter(None, [settings.signing_key]))

    def add_noise(self, location: str) -> None:
        """Leave out a file or a folder that a tool of this step keeps for itself."""
        self._noise_folders += (_as_folder(location),)

    def is_noise(self, location: str) -> bool:
        """Tell whether it belongs to Python, a package, the system, the store or the orchestrator."""
        if (location + "/").startswith(self._noise_folders):
            return True
        inside = self._below_base(location)
        if inside is None and self._system(location + "/"):
            is_given = _MOUNTED.search(location) or _SETTINGS_IN_ETC.match(location)
            return not is_given or self._noise(location) is not None
        if inside is None and "/.cache/" in location + "/":  # in the project, such a folder may hold data
            return True
        return self._noise(location if inside is None else "/" + inside) is not None

    def is_named_secret(self, location: str) -> bool:
        """Tell whether its name, or that of a folder above it, says that it may be a secret."""
        if location in self.hidden or location in self._in_secret_variables:
            return True
        inside = self._below_base(location)
        *folders, name = (location if inside is None else inside).split("/")
        return bool(_KEY.search(name)) or _is_secret_name(name) or any(map(_is_secret_folder, folders))

    def is_secret_unless_written(self, path: str, info: os.stat_result) -> bool:
        """Tell whether it is small, and either its owner's alone or settings from outside the project."""
        if info.st_size > SMALL_BYTES:
            return False
        return not info.st_mode & 0o077 or bool(_SETTINGS.search(path) and self._below_base(path) is None)

    def _below_base(self, location: str) -> str | None:
        return next(
            (location[len(base) :] for base in self._bases if (location + "/").startswith(base)), None
        )

    def _holds_project(self, folder: str) -> bool:
        return any(base.startswith(folder) for base in self._bases if "-packages/" not in base)

    @cached_property
    def _in_secret_variables(self) -> set[str]:
        """The files that variables such as GOOGLE_APPLICATION_CREDENTIALS name."""
        names = (name for name in os.environ if name not in ("PWD", "OLDPWD"))
        values = (os.environ[name] for name in names if name == "KUBECONFIG" or sounds_secret(name))
        return {os.path.realpath(value) for value in values if os.path.isfile(value)}


def _is_secret_name(name: str) -> bool:
    return name.startswith(".") or _sounds_secret(re.sub(r"\d+", "0", name)) or without_tokens(name) != name


_sounds_secret = lru_cache(maxsize=4096)(sounds_secret)  # the parts of a folder differ only in digits
_is_secret_folder = lru_cache(maxsize=4096)(_is_secret_name)


def _as_folder(location: str) -> str:
    return (location if is_url(location) else os.path.realpath(location)).rstrip("/") + "/"


def _ignore_pattern(pattern: str, root: str) -> str:
    """As in .gitignore: a bare name matches at any depth, and a folder takes all that is in it."""
    pattern = os.path.expanduser(pattern).rstrip("/")
    if "/" not in pattern:
        start = ".*/"
    else:
        start = "" if is_url(pattern) or pattern.startswith("/") else re.escape(_as_folder(root))
    pieces = re.split(r"(\*\*/?|\*|\?|\[[^\]]+\])", pattern.removeprefix("./"))
    wild = {"**/": "(?:.*/)?", "**": ".*", "*": "[^/]*", "?": "[^/]"}
    body = (wild.get(piece) or translate(piece).removesuffix("\\Z").removesuffix("\\z") for piece in pieces)
    return f"(?:{start}{''.join(body)}(?:/|$))"
