"""Telling a step's own commits to a table from those of another writer."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from runfacts.evidence.lakes.versions import Commit

COMMIT_TICK_NS = 1_000_000  # a commit's time is cut to milliseconds


class OwnCommits:
    """What is known of the commits that one step made to one table. None of them is tagged or altered."""

    def __init__(self) -> None:
        self.versions: set[str] = set()
        # deltalake does not say which version a call made. It stamps the commit by our clock, so each call
        # that committed answers for one commit between its start and its end.
        self.calls: list[tuple[int, int]] = []
        self.writes_rows = False  # a call was to write rows, whether or not it came to a commit

    @property
    def shows_means(self) -> bool:
        """False if all that was seen is upkeep, such as making the table or compacting it."""
        return self.writes_rows or bool(self.versions)

    def joined(self, more: Iterable["OwnCommits"]) -> "OwnCommits":
        whole = OwnCommits()
        for part in self, *more:
            whole.versions |= part.versions
            whole.calls += part.calls
        return whole

    def others(self, commits: Iterable["Commit"]) -> list["Commit"]:
        """Return those of these commits that changed rows, and that the step was not seen to make."""
        calls, found = sorted(self.calls, key=lambda call: call[1]), []
        unnamed = (commit for commit in commits if commit.version not in self.versions)
        for commit in sorted(unnamed, key=lambda commit: commit.time_ns):
            if not commit.changes_rows and (commit.added or commit.removed):
                continue  # a compaction, whoever made it
            own = next((call for call in calls if call[0] - COMMIT_TICK_NS < commit.time_ns <= call[1]), None)
            if own is not None:
                calls.remove(own)
            elif commit.changes_rows:
                found.append(commit)
        return found
