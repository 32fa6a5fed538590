"""What an integration hands to `compile`, and how it says that it cannot."""

from msgspec import Struct

from runfacts.errors import RunfactsError
from runfacts.model.plan import Draft

DEFAULT_TIMEOUT = 120.0  # seconds for one load of a pipeline


class CompileError(RunfactsError):
    """A project cannot be compiled. The message is one line, and quotes none of the project's values."""


class Compiled(Struct, frozen=True):
    """A draft for each schedule and job of one environment, and what they were made from."""

    drafts: list[Draft]
    files: dict[str, str]
    searches: dict[str, str]
    modules: tuple[str, ...] = ()
    by_words: frozenset[str] = frozenset()  # names that only the word test calls secret, beside `unseen`
