"""Which files belong to a partition."""

import pytest

from runfacts.evidence.lakes.slices import choose_slice, files_in
from runfacts.evidence.lakes.versions import DataFile
from runfacts.model.table import Condition

FILES = [
    DataFile("a", 1, {"hour": "2024-01-01 00:00:00.000000", "from": "eu", "to": "us"}),
    DataFile("b", 1, {"hour": "2024-01-01 05:00:00", "from": "us", "to": "us"}),
    DataFile("c", 1, {"hour": "2024-01-02T00:00:00Z", "from": "eu", "to": None}),
]


@pytest.mark.parametrize(
    ("key", "asked", "paths"),
    [
        ("2024-01-01-05:00", (), "b"),
        ("eu", (), "ac"),
        ("2024-01-02-00:00|eu", (), "c"),
        ("us", (), "abc"),  # two columns have it
        ("2024-01-01", (), "abc"),  # a day is more than its first hour
        ("2024-03-01", (), "abc"),
        (None, (Condition("hour", "2024-01-01 00:00:00", "2024-01-02 00:00:00"),), "ab"),
        (None, (Condition("to", values=("us",)),), "ab"),
        (None, (Condition("amount", values=("1",)),), "abc"),  # no partition column
    ],
)
def test_a_slice_is_never_less_than_the_partition(key, asked, paths):
    assert "".join(file.path for file in files_in(FILES, choose_slice(FILES, asked, key))) == paths
