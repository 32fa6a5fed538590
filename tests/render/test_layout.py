import itertools
import random
import re

import pytest

from runfacts.render.html.layout import MAX_LANE_COLUMNS, NODE_HEIGHT, lay_out

WIDTH = 150


def lanes(path):
    """The left end of each stretch that runs through a column."""
    return [(int(x) + 6, int(y)) for x, y in re.findall(rf"(\d+) (\d+)h6h{WIDTH}", path)]


@pytest.mark.parametrize("seed", range(30))
def test_boxes_stay_apart_and_links_run_rightward_between_them(seed):
    chance = random.Random(seed)
    count = chance.randint(1, 50)
    links = sorted(
        {(start, chance.randrange(start)) for start in range(1, count) for _ in range(chance.randint(0, 3))}
    )
    layout = lay_out(count, links, WIDTH)

    for x, y in layout.corners:
        assert 0 <= x <= layout.width - WIDTH
        assert 0 <= y <= layout.height - NODE_HEIGHT
    for (x1, y1), (x2, y2) in itertools.combinations(layout.corners, 2):
        assert abs(x1 - x2) > WIDTH or abs(y1 - y2) > NODE_HEIGHT
    columns = sorted({x for x, _ in layout.corners})
    for (start, end), path in zip(links, layout.paths, strict=True):
        span = columns.index(layout.corners[end][0]) - columns.index(layout.corners[start][0])
        assert span > 0
        assert len(lanes(path)) == (span - 1 if span <= MAX_LANE_COLUMNS else 0)
        for lane_x, lane_y in lanes(path):
            assert not any(x == lane_x and y <= lane_y <= y + NODE_HEIGHT for x, y in layout.corners)


def test_a_tree_has_no_crossing():
    links = [(node, (node - 1) // 3) for node in random.Random(1).sample(range(1, 40), 39)]
    corners = lay_out(40, links, WIDTH).corners
    for (a, b), (c, d) in itertools.combinations(links, 2):
        if corners[a][0] == corners[c][0]:
            assert (corners[a][1] - corners[c][1]) * (corners[b][1] - corners[d][1]) >= 0


def test_a_deep_chain_whose_every_step_feeds_the_last_stays_small():
    count = 2000
    links = [(node, node - 1) for node in range(1, count)] + [(node, 0) for node in range(2, count)]
    assert sum(map(len, lay_out(count, links, WIDTH).paths)) < 100 * len(links)


def test_a_cycle_is_drawn():
    assert len(set(lay_out(3, [(1, 0), (2, 1), (1, 2)], WIDTH).corners)) == 3
