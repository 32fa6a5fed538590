"""The earlier state of an output that a step updates in place, or of a folder that it adds to."""

from runfacts.audit.contents import overlap
from runfacts.audit.pairs import Pair
from runfacts.history.why.causes import Visit, title
from runfacts.history.why.inputs import Inputs, Paths
from runfacts.history.why.writers import SOURCE, Authorship, Writers
from runfacts.model.manifest import Entry, Run


def is_earlier_state(entry: Entry, run: Run) -> bool:
    return bool(entry.identity) and any(map(entry.same_dataset, run.outputs))


class Updates:
    """Holds an earlier state against what the baseline left.

    What the baseline itself started from is no news, since its output holds that already. Neither is what
    other steps added up to `since`, the time of the run that the dataset is compared with.
    """

    def __init__(self, inputs: Inputs, since: int) -> None:
        self._inputs = inputs
        self._since = since

    def explain(self, visit: Visit, pair: Pair) -> bool:
        """Report how an earlier state came about. Return false if it is just what the baseline left."""
        state, outputs = pair.entry, visit.before.run.outputs
        trees = [output for output in outputs if state.is_tree and output.is_tree and overlap(output, state)]
        left = next(iter([*filter(state.same_dataset, outputs), *trees]), None)
        if left is not None and left.same_content(state):
            return False
        writers = self._inputs.writers(visit.after, state)
        changed = self._inputs.changed_files(left, state) if left and state.is_tree else None
        if left is None or changed is None:
            return self._explain_part(visit, pair, left, writers.of_whole(), [])
        groups = self._by_writer(writers, changed, left, visit.after.run)
        return any([self._explain_part(visit, pair, left, *group) for group in groups])  # noqa: C419

    def _by_writer(
        self, writers: Writers, changed: list[Paths], left: Entry, run: Run
    ) -> list[tuple[Authorship, list[Paths]]]:
        state, files = writers.entry, self._inputs.contents.files
        held = files(state) or {}
        rewritten = {file for output in run.outputs for file in files(output) or ()}
        groups: dict[object, tuple[Authorship, list[Paths]]] = {}
        for paths in changed:
            # Of a folder, it may hold only the files that the step touched, or left in place.
            is_left_out = state.subset and paths[1] not in held and (state.observed or paths[1] in rewritten)
            if not is_left_out:
                writer = writers.of_file(paths[1], [left])
                groups.setdefault(writer.key, (writer, []))[1].append(paths)
        return list(groups.values())

    def _explain_part(
        self, visit: Visit, pair: Pair, left: Entry | None, writer: Authorship, files: list[Paths]
    ) -> bool:
        inputs, state, run = self._inputs, pair.entry, writer.manifest
        if writer.kind != "run" or run is None or writer.output is None:
            if left is None:
                inputs.explain(visit, pair)
            else:
                then = SOURCE if writer.kind == "source" else Authorship("run", visit.before, left)
                whole = Pair("input", left, state, "differs", "is not as the baseline left it")
                inputs.judge(visit, whole, then, writer, files, partly=bool(files))
            return True
        is_own = run.run.transformation.id in (visit.step, visit.before.run.transformation.id)
        is_later = run.run.time > visit.before.run.time
        if not is_own and is_later and run.run.time <= self._since:
            return False
        if not is_own and pair.baseline is not None:  # another step prepares the place for this one
            inputs.explain(visit, pair)
        elif is_own and is_later and left is not None:
            inputs.follow(visit.up(visit.before, run, state), writer.output)
        else:
            message = f"{visit.step} updated {state.name} as {title(run)} left it, not the baseline."
            inputs.book.cause(visit, "input", state.name, message)
        return True
