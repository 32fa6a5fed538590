from hypothesis import given, settings
from hypothesis import strategies as st

from runfacts.render.html.labels import LONGEST_LABEL, shorten

PARTS = st.sampled_from(
    ["warehouse_monthly_revenue_", "NORTH", "SOUTH", "/", "_by_market_and_channel", "1", "Köln"]
)


@settings(derandomize=True, database=None)
@given(st.sets(st.lists(PARTS, min_size=1, max_size=6).map("".join), max_size=12))
def test_different_names_get_different_short_labels(names):
    labels = shorten(names)
    assert len(set(labels.values())) == len(names)
    assert all(len(label) <= LONGEST_LABEL + len(" (12)") for label in labels.values())
    assert all(labels[name] == name for name in names if len(name) <= LONGEST_LABEL)


def test_a_label_keeps_what_tells_siblings_apart_wherever_that_is():
    for form in (
        "{}_monthly_revenue_by_market",
        "monthly_revenue_by_market_{}",
        "monthly_revenue_{}_by_market_and_channel",
    ):
        labels = shorten(form.format(side) for side in ("NORTH", "SOUTH"))
        assert all(side in labels[form.format(side)] for side in ("NORTH", "SOUTH"))
