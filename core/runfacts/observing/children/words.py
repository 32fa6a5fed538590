"""Which files a command names, judged by its words alone.

A candidate may be no file at all, and may be a password: keep only those that prove to be regular files. A
shell line is taken apart without running it, so every branch counts, and a word that only running could tell
is left out.
"""

import glob
import os
import re
from collections import ChainMap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Literal, NamedTuple

from runfacts.secret_names import sounds_secret

MAX_SCRIPT_BYTES = 1 << 20
MAX_DEPTH = 8  # of shell lines inside shell lines

Use = Literal["program", "word", "read", "write", "update"]

_SHELLS = frozenset({"sh", "bash", "dash", "zsh", "ksh", "ash"})
_INTERPRETER = re.compile(r"(python|pypy|perl|ruby|node|php|julia|lua|Rscript)[\d.]*")
_KEYWORDS = frozenset(
    {"if", "then", "elif", "else", "while", "until", "do", "!", "{", "export", "local", "readonly"}
)
_WRAPPERS = frozenset(
    {"env", "exec", "command", "time", "timeout", "nice", "nohup", "stdbuf", "sudo", "xargs"}
)
_RUNNERS = frozenset({"uv", "poetry", "pipenv", "pdm", "hatch", "pixi"})  # as in `uv run PROGRAM`
_READ_NO_FILE = frozenset(
    {"echo", "printf", "test", "[", "[[", "ls", "rm", "touch", "mkdir", "chmod", "chown"}
)
# These write beside their operand, under its name with or without a suffix.
_COMPRESSORS = {
    **dict.fromkeys(("gzip", "gunzip", "pigz", "unpigz"), ".gz"),
    **dict.fromkeys(("bzip2", "bunzip2"), ".bz2"),
    **dict.fromkeys(("xz", "unxz"), ".xz"),
    **dict.fromkeys(("zstd", "unzstd"), ".zst"),
}
_SECRET_FLAGS = {
    **dict.fromkeys(("ssh", "scp", "sftp", "autossh", "ssh-copy-id", "age"), ("-i", "-F")),
    **dict.fromkeys(("mysql", "mysqldump", "mariadb"), ("--defaults-file", "--defaults-extra-file")),
    "sshpass": ("-f",),
    "curl": ("-K", "--config", "-E", "-b", "--cookie"),
    "openssl": ("-inkey", "-passin", "-passout", "-kfile"),
}
_SECRET_FLAG = re.compile(
    r"(?i)(?:^|[-_])(?:key|identity|cert|netrc|env|kubeconfig|keytab)(?:[-_]?(?:file|path))?$"
)
_REDIRECTIONS: dict[str, Use] = {"<": "read", ">": "write", ">|": "write", "&>": "write", ">&": "write"}
_ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)=(.*)", re.S)
_SUBSTITUTION = r"\$\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\)|`[^`]*`"
# Left as text, so that a command with no shell line does not pay to compile them.
_TOKEN = rf"""(?sx)(?:[ \t\r]|\\\n|\#[^\n]*)+
    | (?P<end>[;|\n()]|&(?!>)) | [<>](?=\()
    | \d*(?P<redirection><<<|<<-?|&?>>|&>|>[|&]?|<[&>]?)
    | (?P<word>(?:
        '[^']*' | "(?:{_SUBSTITUTION}|\\.|\$(?!\()|[^"\\`$])*" | {_SUBSTITUTION} | \$\{{[^}}]*\}} | \\.
        | [^\s;|&()<>'"`\\]
    )+)
    """
_PIECE = rf"""(?s){_SUBSTITUTION}|\$\{{[^}}]*\}}|\$(?:[A-Za-z_]\w*|[\d@*#?$!])|\\.|."""
_VARIABLE = re.compile(r"\$\{?[#!]?([A-Za-z_]\w*|\d)(?:(:?-)([^$`'\"}]*))?(\}?$)?")


class Candidate(NamedTuple):
    """A path that a command names. `use` is "program" for a script too, and "word" if it is not known."""

    location: str
    use: Use = "word"
    is_secret: bool = False  # named by a secret-sounding flag or variable


class Invocation(NamedTuple):
    """One simple command. None stands for a word, a folder or a value that only running could tell."""

    words: Sequence[str | None]
    folder: str | None
    env: Mapping[str, str | None]

    @property
    def program(self) -> str:
        """The base name of its first word."""
        return os.path.basename(self.words[0] or "")

    @property
    def is_dbt(self) -> bool:
        """Whether it runs dbt, whose artifacts say what it touches."""
        return self.program in ("dbt", "dbt-ol") or list(self.words[1:3]) == ["-m", "dbt.cli.main"]


class Named(NamedTuple):
    """What a command names."""

    candidates: tuple[Candidate, ...]  # one for each use of a path, in order
    variables: tuple[str, ...]  # the environment variables that its shell lines use
    invocations: tuple[Invocation, ...]  # itself, and the simple commands of its shell lines


def named_by(
    words: Sequence[str], folder: str, env: Mapping[str, str], may_open: Callable[[str], bool]
) -> Named:
    """Find what a command names. It opens only the shell scripts that it runs, if `may_open` agrees."""
    reader = _Reader(folder, env, may_open)
    reader.command(list(words))
    secrets = {found.location for found in reader.found if found.is_secret}
    candidates = dict.fromkeys(found._replace(is_secret=found.location in secrets) for found in reader.found)
    # Any other name may be a piece of a password that holds a "$".
    variables = sorted(name for name in reader.variables - {"HOME", "PATH"} if name in env)
    return Named(tuple(candidates), tuple(variables), tuple(reader.invocations))


class _Reader:
    """Goes through a command as a shell would. None stands for a word, folder or value that is not known."""

    def __init__(self, folder: str, env: Mapping[str, str], may_open: Callable[[str], bool]) -> None:
        self.found: list[Candidate] = []
        self.variables: set[str] = set()
        self.invocations: list[Invocation] = []
        self._folder: str | None = folder
        self._env, self._may_open = env, may_open
        self._assigned: dict[str, str | None] = {}
        self._depth = 0

    def command(self, words: list[str | None]) -> None:
        """Take in one simple command, whose words are expanded."""
        start = self._skip_prefixes(words)
        program, *arguments = words[start:] or [None]
        name = os.path.basename(program or "")
        if program:
            env = ChainMap(dict(self._assigned), self._env)  # type: ignore[arg-type]
            self.invocations.append(Invocation(words[start:], self._folder, env))
        if name == "runfacts" and arguments[:1] == ["run"]:
            return  # it is a step of its own
        if name in ("cd", "pushd"):
            self._folder = self._locate(arguments[-1] if arguments else self._value("HOME"))
        elif name in (".", "source") and arguments:
            self._add(arguments[0], "program")  # not opened: such a file often sets secrets
        elif name == "for" and arguments:
            self._assigned[arguments[0] or ""] = None
            self._arguments(name, arguments[2:])
        elif name in _SHELLS:
            self._add_program(program)
            self._shell(arguments)
        else:
            self._add_program(program)
            if name.endswith(".sh") and "/" in (program or ""):
                self._script(program, arguments)
            elif _INTERPRETER.fullmatch(name) and not {"-c", "-m", "-e"} & set(
                arguments[: _operand(arguments)]
            ):
                self._add((arguments[_operand(arguments) :] or [None])[0], "program")
                arguments = [word for index, word in enumerate(arguments) if index != _operand(arguments)]
            self._arguments(name, arguments)

    def _skip_prefixes(self, words: list[str | None]) -> int:
        """Take in assignments, keywords and wrappers, and return where the command starts."""
        is_wrapped = False
        for index, word in enumerate(word or "" for word in words):
            if assignment := _ASSIGNMENT.match(word):
                self._assigned[assignment[1]] = assignment[2] or None
                self._add(assignment[2], is_secret=_is_secret_flag("", assignment[1]))
            elif os.path.basename(word) in (_RUNNERS if "run" in words[index : index + 2] else _WRAPPERS):
                is_wrapped = True
            elif word not in _KEYWORDS and not (is_wrapped and re.match(r"-|\d|run$", word)):
                return index
        return len(words)

    def _arguments(self, program: str, words: list[str | None]) -> None:
        follows_secret_flag = False
        use: Use = "write" if program in _READ_NO_FILE else "word"
        if program in ("sed", "perl") and any(
            re.match(r"-[a-zA-Z]{0,3}i|--in-place", word or "") for word in words
        ):
            use = "update"
        for word in (word or "" for word in words):
            name, equals, value = word.partition("=")
            if not word.startswith("-"):
                self._add(word, use, is_secret=follows_secret_flag)
                if word and (suffix := _COMPRESSORS.get(program)):
                    self._add(word.removesuffix(suffix) if word.endswith(suffix) else word + suffix, "write")
            elif not word.startswith("--") and not equals:  # as in -oout.csv
                self._add(word[2:], is_secret=_is_secret_flag(program, word[:2]))
            for text in filter(None, (value, word if word.startswith("@") else "")):  # curl's @FILE
                self._add(
                    text.removeprefix("@"), is_secret=follows_secret_flag or _is_secret_flag(program, name)
                )
            follows_secret_flag = word.startswith("-") and not equals and _is_secret_flag(program, word)

    def _shell(self, words: list[str | None]) -> None:
        start = _operand(words)
        first, *arguments = words[start:] or [None]
        if any(re.fullmatch(r"-[a-zA-Z]*c[a-zA-Z]*", flag or "") for flag in words[:start]):
            self._subshell(first or "", arguments)
        else:
            self._add(first, "program")
            self._script(first, arguments)
        self._arguments("", arguments)

    def _script(self, word: str | None, arguments: list[str | None]) -> None:
        location = self._locate(word)
        if location and os.path.isfile(location) and self._may_open(location):
            try:
                with open(location, "rb") as file:
                    text = os.fsdecode(file.read(MAX_SCRIPT_BYTES))
            except OSError:
                return
            self._subshell(text.removeprefix("\ufeff"), [word, *arguments])

    def _subshell(self, line: str, arguments: Sequence[str | None] = ()) -> None:
        if self._depth < MAX_DEPTH:
            before = self._folder, self._assigned, self._depth
            self._assigned = self._assigned | {str(number): word for number, word in enumerate(arguments)}
            self._depth += 1
            self._line(line)
            self._folder, self._assigned, self._depth = before

    def _line(self, line: str) -> None:
        words: list[str | None] = []
        folders: list[str | None] = []
        redirection = ""
        for kind, text in _tokens(line):
            if kind == "redirection":
                redirection = text
            elif kind == "document":
                self._expand('"' + text.replace('"', ""))
            elif kind == "end":
                self.command(words)
                words, redirection = [], ""
                if text == "(":
                    folders.append(self._folder)
                elif text == ")" and folders:
                    self._folder = folders.pop()
            elif redirection:
                target = self._expand(text)[0]
                if not redirection.startswith("<<") and not (
                    redirection[-1] == "&" and re.match(r"[\d-]", text)
                ):
                    self._add(target, _REDIRECTIONS.get(redirection, "update"))
                redirection = ""
            else:
                words += self._expand(text)

    def _expand(self, word: str) -> list[str | None]:
        """Remove quotes, and expand `~`, variables and globs."""
        pieces: list[tuple[str | None, bool]] = []  # each with whether it is quoted
        quote, assignment = "", _ASSIGNMENT.match(word)
        word = re.sub(r"^(\w+=)?~(?=/|$)", r"\1${HOME}", word)
        position = 0
        while position < len(word):
            piece = word[position] if quote == "'" else re.compile(_PIECE).match(word, position)[0]  # type: ignore[index]
            position += len(piece)
            if piece in ("'", '"') and quote in ("", piece):
                quote = "" if quote else piece
            elif len(piece) == 1:
                pieces.append((piece, bool(quote)))
            elif piece[0] == "\\":
                pieces.append((piece if quote and piece[1] not in '$`"\\\n' else piece[1].strip("\n"), True))
            else:
                pieces.append((self._substitute(piece), bool(quote)))
        known = [(text, is_quoted) for text, is_quoted in pieces if text is not None]
        if len(known) < len(pieces):
            return [assignment[1] + "=" if assignment else None]
        plain = "".join(text for text, _ in known)
        pattern = "".join(glob.escape(text) if is_quoted else text for text, is_quoted in known)
        is_glob = self._folder and not assignment and pattern != glob.escape(plain) and "\0" not in pattern
        return [*(sorted(glob.glob(pattern, root_dir=self._folder)) if is_glob else [])] or [plain]

    def _substitute(self, piece: str) -> str | None:
        if piece.startswith(("`", "$(")):
            self._subshell(piece.lstrip("`$")[:-1] if piece[0] == "`" else piece[2:-1])
            return self._folder if piece in ("`pwd`", "$(pwd)") else None
        variables = list(_VARIABLE.finditer(piece))
        names = {variable[1] for variable in variables}
        self.variables |= {name for name in names - {"PWD", *self._assigned} if not name.isdigit()}
        if len(variables) != 1 or variables[0][4] is None or piece.startswith(("${#", "${!")):
            return None
        return self._value(variables[0][1]) or variables[0][3]

    def _value(self, name: str) -> str | None:
        return self._folder if name == "PWD" else self._assigned.get(name, self._env.get(name))

    def _add_program(self, word: str | None) -> None:
        if word and "/" not in word:
            paths = (
                self._locate(os.path.join(folder, word))
                for folder in (self._value("PATH") or os.defpath).split(":")
            )
            word = next(
                (path for path in paths if path and os.path.isfile(path) and os.access(path, os.X_OK)), None
            )
        self._add(word, "program")

    def _add(self, word: str | None, use: Use = "word", *, is_secret: bool = False) -> None:
        if (location := self._locate(word)) and not location.startswith("/proc/"):
            self.found.append(Candidate(location, use, is_secret))

    def _locate(self, word: str | None) -> str | None:
        if not word or len(word) > 4096 or re.search(r"://|[\n\0]", word):
            return None
        path = os.path.join(self._folder or "", word)
        return os.path.normpath(path) if os.path.isabs(path) else None


def _is_secret_flag(program: str, flag: str) -> bool:
    return flag in _SECRET_FLAGS.get(program, ()) or sounds_secret(flag) or bool(_SECRET_FLAG.search(flag))


def _operand(words: list[str | None]) -> int:
    """Find a shell's or an interpreter's first word that is neither an option nor an option's value."""
    for index, word in enumerate(words):
        is_value = index and re.fullmatch(r"[-+][a-z]*o|-[WX]", words[index - 1] or "")
        if not is_value and not (word or "").startswith(("-", "+")):
            return index
    return len(words)


def _tokens(line: str) -> Iterator[tuple[str, str]]:
    """Split a shell line into words, redirections, ends of commands, and expanded here-documents."""
    position, previous = 0, ""
    delimiters: list[str] = []
    while token := re.compile(_TOKEN).match(line, position):
        position = token.end()
        if kind := token.lastgroup:
            yield kind, token[kind]
            if kind == "word" and previous in ("<<", "<<-"):
                delimiters.append(token[kind])
            previous = token[kind]
        while delimiters and token[0] == "\n":
            delimiter = delimiters.pop(0)
            bare = re.sub(r"['\"\\]", "", delimiter)
            end = re.compile(rf"^\t*{re.escape(bare)}\r?$|\Z", re.M).search(line, position) or token
            if bare == delimiter:
                yield "document", line[position : end.start()]
            position = end.end()
    yield "end", ""
