"""The places that a step uses without reading them, which `unseen` names up to a limit."""

from collections import defaultdict
from collections.abc import Callable

_MOST_NAMES = 20  # of each kind
_MOST_PROBES = 50_000


class NamedPlaces:
    """Gives each place its name in `unseen`: a kind, such as "the listing of", and then its path."""

    def __init__(self, misses: Callable[[str], None], short_name: Callable[[str], str]) -> None:
        self._misses = misses
        self._short_name = short_name
        self.by_kind: dict[str, set[str]] = defaultdict(set)
        self.full: set[str] = set()  # the kinds of which it names no more
        self.names: set[str] = set()
        self.probed: dict[str, bool] = {}  # true if its time was asked for

    def add(self, kind: str, location: str) -> None:
        if location in (places := self.by_kind[kind]):
            return
        if len(places) < _MOST_NAMES:
            places.add(location)
            name = f"{kind} {self._short_name(location)}"
        else:
            self.full.add(kind)
            name = f"{kind} ... and more"
        self.names.add(name)
        self._misses(name)

    def add_probe(self, path: str, *, of_time: bool) -> None:
        """Keep a question about a file for later: most such files are read next, and then need no name."""
        if len(self.probed) < _MOST_PROBES:
            self.probed[path] = of_time or self.probed.get(path, False)
