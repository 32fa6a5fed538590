"""Laying out a graph in columns, from left to right. Numbers in, numbers out.

Parts that no link joins are laid out apart, and set in rows. A link that skips columns gets a lane through
each, so that it never runs behind a node. Lanes are bounded, which keeps time and size linear in the graph.
"""

import math
from collections import deque
from collections.abc import Sequence
from statistics import fmean

from msgspec import Struct

NODE_HEIGHT = 52
MAX_LANE_COLUMNS = 12  # a longer link is drawn as an arc

_COLUMN_GAP = 48
_ROW_GAP = 18
_LANE_HEIGHT = 4
_MARGIN = 24
_ARC_HEIGHT = 90
_SWEEPS = 4
_ASPECT = 2.5  # the width that the rows aim for, to their height

Link = tuple[int, int]  # from the upstream node to the downstream one


class Layout(Struct, frozen=True):
    """Where each node and link is drawn, in pixels."""

    width: int
    height: int
    corners: list[tuple[int, int]]  # each node's top left
    paths: list[str]  # each link's SVG path


def lay_out(count: int, links: Sequence[Link], node_width: int) -> Layout:
    columns, corners, paths = _columns(count, links), [(0, 0)] * count, [""] * len(links)
    parts = []
    for nodes, numbers in _connected(count, links):
        own = {node: number for number, node in enumerate(nodes)}
        joins = [(own[links[number][0]], own[links[number][1]]) for number in numbers]
        parts.append((nodes, numbers, _Part([columns[node] for node in nodes], joins, node_width)))
    area = sum(part.width * part.height for _, _, part in parts)
    widest = max(math.sqrt(area * _ASPECT), *(part.width for _, _, part in parts))
    x = y = width = height = 0
    for nodes, numbers, part in parts:
        if x + part.width > widest:
            x, y = 0, height
        points = [(left + x, middle + y) for left, middle in part.points]
        for node, (left, middle) in zip(nodes, points, strict=False):
            corners[node] = left, middle - NODE_HEIGHT // 2
        for number, (start, end), route in zip(numbers, part.links, part.routes, strict=True):
            paths[number] = (
                _curve([points[slot] for slot in route], node_width)
                if route
                else _arc(points[start], points[end], node_width)
            )
        x += part.width
        width, height = max(width, x), max(height, y + part.height)
    return Layout(width, height + _MARGIN, corners, paths)


def _connected(count: int, links: Sequence[Link]) -> list[tuple[list[int], list[int]]]:
    """Return the nodes and the links' numbers of each connected part, the largest first."""
    part_of = [[node] for node in range(count)]
    for start, end in links:
        if part_of[start] is not part_of[end]:
            smaller, larger = sorted((part_of[start], part_of[end]), key=len)
            larger += smaller
            for node in smaller:
                part_of[node] = larger
    parts: dict[int, tuple[list[int], list[int]]] = {part[0]: ([], []) for part in part_of}
    for node in range(count):
        parts[part_of[node][0]][0].append(node)
    for number, (start, _) in enumerate(links):
        parts[part_of[start][0]][1].append(number)
    return sorted(parts.values(), key=lambda part: -len(part[0]))


class _Part:
    """A connected graph, laid out at the origin. `points` are the left middles of its nodes, then lanes."""

    def __init__(self, columns: list[int], links: list[Link], node_width: int) -> None:
        first = min(columns)
        grid = _Grid([column - first for column in columns])
        self.links = links
        self.routes = [grid.route(*link) for link in links]
        grid.order()
        middles = grid.place()
        top = min(middles[: len(columns)]) - NODE_HEIGHT / 2
        shift = _MARGIN + (_ARC_HEIGHT // 2 if None in self.routes else 0) - min(top, *middles)
        self.points = [
            (_MARGIN + column * (node_width + _COLUMN_GAP), round(middle + shift))
            for column, middle in zip(grid.column_of, middles, strict=True)
        ]
        self.width = max(x for x, _ in self.points) + node_width + _MARGIN
        self.height = max(y for _, y in self.points) + NODE_HEIGHT // 2


def _columns(count: int, links: Sequence[Link]) -> list[int]:
    """Put each node just after what it reads, then move it up to its readers if that shortens links."""
    readers: list[list[int]] = [[] for _ in range(count)]
    inputs = [0] * count
    for start, end in links:
        readers[start].append(end)
        inputs[end] += 1
    column, waiting = [0] * count, list(inputs)
    ready = deque(node for node in range(count) if not inputs[node])
    placed: dict[int, None] = {}
    for stuck in range(count):
        if not ready and stuck not in placed:  # datasets can feed each other in a circle
            ready.append(stuck)
        while ready:
            placed[node := ready.popleft()] = None
            for reader in (reader for reader in readers[node] if reader not in placed):
                column[reader] = max(column[reader], column[node] + 1)
                waiting[reader] -= 1
                if not waiting[reader]:
                    ready.append(reader)
    for node in reversed(placed):
        later = [column[reader] for reader in readers[node] if column[reader] > column[node]]
        if later and len(later) >= inputs[node]:
            column[node] = min(later) - 1
    return column


class _Grid:
    """Slots in columns. The first slots are the nodes, and the rest are lanes."""

    def __init__(self, columns: list[int]) -> None:
        self.column_of = list(columns)
        self._nodes = len(columns)
        self._left: list[set[int]] = [set() for _ in columns]
        self._right: list[set[int]] = [set() for _ in columns]
        self._lanes: dict[tuple[int, int], int] = {}
        self._columns: list[list[int]] = []

    def route(self, start: int, end: int) -> list[int] | None:
        """Return the slots that a link passes. Links that leave one node share their lanes."""
        first, last = self.column_of[start], self.column_of[end]
        if not 0 < last - first <= MAX_LANE_COLUMNS:
            return None
        slots = [start, *(self._lane(start, column) for column in range(first + 1, last)), end]
        for left, right in zip(slots, slots[1:], strict=False):  # noqa: RUF007
            self._right[left].add(right)
            self._left[right].add(left)
        return slots

    def order(self) -> None:
        """Sort each column by where its neighbours stand, to and fro, which removes most crossings."""
        self._columns = [[] for _ in range(max(self.column_of) + 1)]
        for slot, number in enumerate(self.column_of):
            self._columns[number].append(slot)
        rank = [0.0] * len(self.column_of)
        for column, neighbours in self._sweeps():
            column.sort(key=lambda slot: _mean(rank, neighbours[slot], rank[slot]))
            for row, slot in enumerate(column):
                rank[slot] = (row + 0.5) / len(column)

    def place(self) -> list[float]:
        """Return the middle of each slot: as level with its neighbours as its column has room for."""
        middles = [0.0] * len(self.column_of)
        for column, neighbours in self._sweeps():
            wishes = [_mean(middles, neighbours[slot], middles[slot]) for slot in column]
            heights = [(NODE_HEIGHT if slot < self._nodes else _LANE_HEIGHT) + _ROW_GAP for slot in column]
            for slot, middle in zip(column, _spread(wishes, heights), strict=True):
                middles[slot] = middle
        return middles

    def _sweeps(self) -> list[tuple[list[int], list[set[int]]]]:
        leftward = [(column, self._right) for column in reversed(self._columns)]
        rightward = [(column, self._left) for column in self._columns]
        return [*leftward, *rightward] * _SWEEPS + leftward

    def _lane(self, start: int, column: int) -> int:
        if (start, column) not in self._lanes:
            self._lanes[start, column] = len(self.column_of)
            self.column_of.append(column)
            self._left.append(set())
            self._right.append(set())
        return self._lanes[start, column]


def _mean(values: list[float], slots: set[int], default: float) -> float:
    return fmean([values[slot] for slot in slots]) if slots else default


def _spread(wishes: list[float], heights: list[int]) -> list[float]:
    """Move boxes as little as will keep them apart and in order, by pooling those that collide."""
    offsets, stacked = [], 0.0
    pools: list[tuple[float, int]] = []  # the sum of where each member wants the stack to start, and how many
    for wish, height in zip(wishes, heights, strict=True):
        offsets.append(stacked + height / 2)
        stacked += height
        total, size = wish - offsets[-1], 1
        while pools and pools[-1][0] / pools[-1][1] > total / size:
            earlier_total, earlier_size = pools.pop()
            total, size = total + earlier_total, size + earlier_size
        pools.append((total, size))
    starts = (total / size for total, size in pools for _ in range(size))
    return [start + offset for start, offset in zip(starts, offsets, strict=True)]


def _curve(points: list[tuple[int, int]], node_width: int) -> str:
    path = f"M{points[0][0] + node_width} {points[0][1]}"
    for number in range(1, len(points)):
        (x, y), before = points[number], points[number - 1][1]
        bend = x - _COLUMN_GAP // 2
        path += f"C{bend} {before} {bend} {y} {x - 6} {y}h6"
        path += f"h{node_width}" if number < len(points) - 1 else ""
    return path


def _arc(start: tuple[int, int], end: tuple[int, int], node_width: int) -> str:
    """Leave by the top, run above both nodes, and come down on the other."""
    (x1, y1), (x2, y2) = ((x + node_width // 2, y - NODE_HEIGHT // 2) for x, y in (start, end))
    level, turn = min(y1, y2) - _ARC_HEIGHT // 2, node_width // 2
    return f"M{x1} {y1}Q{x1} {level} {x1 + turn} {level}H{x2 - turn}Q{x2} {level} {x2} {y2}"
