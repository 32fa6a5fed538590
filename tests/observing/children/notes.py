from runfacts.observing.children.commands import ENVIRONMENT
from runfacts.observing.listener import Listener


class Notes(Listener):
    """A listener that notes what it hears of one folder, by relative paths."""

    def __init__(self, folder):
        super().__init__()
        self.folder = f"{folder}/"
        self.heard, self.missed, self.follows_children = [], set(), True

    def _note(self, verb, *paths):
        if all(f"{path}/".startswith(self.folder) for path in paths):
            self.heard.append(" ".join([verb, *(path[len(self.folder) :] or "." for path in paths)]))

    def reads(self, location, *, pattern=False):
        self._note("reads", location)

    def writes(self, location, *, keeps_content=False):
        self._note("updates" if keeps_content else "writes", location)

    def renames(self, source, target):
        self._note("renames", source, target)

    def removes(self, location):
        self._note("removes", location)

    def lists(self, folder):
        self._note("lists", folder)

    def add_code(self, location):
        self._note("runs", location)

    def misses(self, name):
        self.missed |= {name} - {ENVIRONMENT}
