"""The patterns that choose a tree's files."""

from runfacts.model.paths import Filter


def test_a_run_of_double_stars_costs_no_more_than_one():
    assert Filter.of("**", ["**/" * 50 + "x"]) == Filter.of("**", ["**/x"])
    assert Filter.of("a**/**/x", []).takes("ab/x")
