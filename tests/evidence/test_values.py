"""The digest of a plain Python value."""

import copy
import datetime
from collections import OrderedDict, defaultdict

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from runfacts.evidence.values import MOST_MEMBERS, value_digest

scalars = st.none() | st.booleans() | st.integers(-2, 2) | st.text("a,:()'", max_size=3) | st.dates()
values = st.recursive(
    scalars | st.frozensets(scalars, max_size=3),
    lambda inner: (
        st.lists(inner, max_size=3) | st.tuples(inner) | st.dictionaries(scalars, inner, max_size=3)
    ),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None)
@given(st.lists(values, max_size=8))
def test_only_equal_values_share_a_digest(many):
    by_digest = {value_digest(value): value for value in many}
    assert None not in by_digest
    assert all(by_digest[value_digest(copy.deepcopy(value))] == value for value in many)


def test_the_order_of_a_set_or_a_dict_does_not_count_but_types_do():
    assert value_digest({"a": {0, 8}, "b": 1}) == value_digest({"b": 1, "a": {8, 0}})
    apart = [1, 1.0, True, "1", b"1", [1], (1,), {1}, OrderedDict(a=1, b=1), OrderedDict(b=1, a=1)]
    assert len(set(map(value_digest, apart))) == len(apart)


class Name(str):
    def __repr__(self):
        raise AssertionError("the user's code ran")


def holding_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "make",
    [
        lambda: [Name("a")],
        lambda: defaultdict(list),
        lambda: datetime.datetime(2024, 1, 1, tzinfo=datetime.tzinfo()),
        lambda: [0] * (MOST_MEMBERS + 1),
        holding_itself,
    ],
)
def test_what_is_not_plain_or_is_too_large_has_none(make):
    assert value_digest(make()) is None
