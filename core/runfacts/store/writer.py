"""A manifest whose outputs can be looked up."""

from runfacts.model.manifest import Entry, Manifest
from runfacts.model.paths import tree_folder


class Writer:
    def __init__(self, manifest: Manifest) -> None:
        self.manifest = manifest
        self._outputs: dict[object, list[Entry]] = {}
        for output in manifest.run.written:
            keys: list[object] = [("id", output.id, output.partition), output.location]
            if output.is_tree:
                keys.append(("tree", output.root, tree_folder(output.path or "", output.kind)))
            for key in keys:
                self._outputs.setdefault(key, []).append(output)

    def outputs_like(self, entry: Entry) -> list[Entry]:
        """Those that are the same dataset, or lie at the same location."""
        keys = filter(None, (("id", entry.id, entry.partition), entry.location))
        return [output for key in keys for output in self._outputs.get(key, ())]

    def trees_at(self, root: str | None, folder: str) -> list[Entry]:
        """The directories and globs whose listings are relative to this folder."""
        return self._outputs.get(("tree", root, folder), [])
