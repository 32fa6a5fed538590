"""`trace` and `impact` as a tree. A step that several paths lead to is drawn once."""

from collections import deque
from collections.abc import Iterator

from runfacts.history.graph import Graph, Link, TracedStep
from runfacts.model.text import counted, listed
from runfacts.render.columns import short_time, state
from runfacts.render.rows import CUT_SHORT
from runfacts.render.terminal import Line, Span

_DEEPEST_INDENT = 12  # a deeper branch goes on in a tree of its own, at the margin

_MARKS: dict[str, Span] = {
    "declared": ("  [declared only: no digest proves this link]", "yellow"),
    "unproven": ("  [not proven]", "red"),
    "source": ("  source", "cyan"),
    "unknown": ("  [no recorded run wrote it as it was read]", "yellow"),
    "undigested": ("  [no digest]", "yellow"),
    "code": ("  [as code]", "cyan"),
    "earlier": ("  [from another version of it]", "yellow"),
    "edited": ("  [after it was changed outside the pipeline]", "yellow"),
}


def graph_lines(graph: Graph) -> Iterator[Line]:
    yield from _Tree(graph).lines()
    if graph.direction == "down":
        yield from _impact_summary(graph)


def _impact_summary(graph: Graph) -> Iterator[Line]:
    built = [step for step in graph.steps if step.id != graph.start]
    if built:
        is_sure = all(link.kind not in ("unproven", "earlier", "edited") for link in graph.links)
        verb = "built" if is_sure else "built, or perhaps built,"
        datasets = listed(list(dict.fromkeys(name for step in built for name in step.outputs)), 20)
        yield from ([], [f"{counted(len(built), 'manifest')} {verb} from it: {datasets or 'no datasets'}"])
    elif graph.partly_seen:
        steps = listed(graph.partly_seen)
        yield [f"No step is recorded as using it. Some were not seen in full, and may have: {steps}."]
    elif not (graph.cut_short or any(step.cut for step in graph.steps)):
        yield ["Nothing in the store was built from it."]
    if graph.cut_short:
        yield CUT_SHORT


class _Tree:
    def __init__(self, graph: Graph) -> None:
        self._graph = graph
        self._steps = {step.id: step for step in graph.steps}
        self._branches: dict[str | None, list[Link]] = {}
        for link in graph.links:
            self._branches.setdefault(self._ends(link)[0], []).append(link)

    def lines(self) -> Iterator[Line]:
        start = self._graph.start
        roots, drawn = deque([start]), {start}
        while roots:
            root = roots.popleft()
            if root != start:
                yield []
            yield [(self._graph.file or "", "bold")] if root is None else self._step(self._steps[root], None)
            stack = self._below(root, "", 1)
            while stack:
                link, indent, last, depth = stack.pop()
                far = self._ends(link)[1]
                line = [(indent + ("└─ " if last else "├─ "), "dim"), *self._link(link, far)]
                if far is not None and far in drawn:
                    line.append(("  (shown above)" if far not in roots else "  (continued below)", "dim"))
                elif far is not None and far in self._branches and depth >= _DEEPEST_INDENT:
                    roots.append(far)
                    line.append(("  (continued below)", "dim"))
                elif far is not None:
                    stack += self._below(far, indent + ("   " if last else "│  "), depth + 1)
                drawn.add(far)
                yield line

    def _below(self, near: str | None, indent: str, depth: int) -> list[tuple[Link, str, bool, int]]:
        links = reversed(self._branches.get(near, []))
        return [(link, indent, number == 0, depth) for number, link in enumerate(links)]

    def _ends(self, link: Link) -> tuple[str | None, str | None]:
        """The end nearer to the start, then the other."""
        return (link.reader, link.producer) if self._graph.direction == "up" else (link.producer, link.reader)

    def _link(self, link: Link, far: str | None) -> list[Span]:
        is_pruned = far is not None and self._steps[far].state == "pruned"
        mark = [_MARKS[link.kind]] if link.kind in _MARKS and not is_pruned else []
        mark += [("  observed", "dim")] if link.observed and self._graph.direction == "up" else []
        if far is None:
            place = f"  {link.path}" if link.path not in (None, link.dataset) else ""
            return [(link.dataset or "", "bold"), place, *mark]
        return [*self._step(self._steps[far], link.dataset if self._graph.direction == "up" else None), *mark]

    def _step(self, step: TracedStep, dataset: str | None) -> list[Span]:
        about = step.manifest
        if about is None:
            return [(dataset or "a step", "bold"), f"  {step.id[:12]}  ", state(step.state)]
        title = dataset or listed(step.outputs, 3) or about.step
        same_name = about.step in (title, title.removesuffix(f"@{about.partition}"))
        spans: list[Span] = [(title, "bold"), "" if same_name else f"  by {about.step}"]
        spans.append(
            (f"  {step.id[:12]}  {about.orchestrator or 'record'}  {short_time(about.recorded_at)}", "dim")
        )
        spans += [] if step.state == "succeeded" else ["  ", state(step.state)]
        if step.unseen and self._graph.direction == "up":
            spans.append((f"  [unseen: {listed(step.unseen, 3)}]", "yellow"))
        return [*spans, ("  (more beyond --depth)", "dim")] if step.cut else spans
