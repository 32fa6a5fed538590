"""The option `round`."""

from decimal import Context, Decimal

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from tests.evidence.tables.helpers import of_frame, of_path
from tests.support import write


def rounded(values, digits):
    digest = of_frame({"x": values}, round=digits).digest_rounded
    assert digest
    return digest


@settings(derandomize=True, deadline=None, max_examples=150)
@given(st.floats(1e-300, 1e300), st.sampled_from([1, -1]), st.integers(1, 12))
def test_a_float_is_its_decimal_rounding_and_not_the_next(size, sign, digits):
    context, exact = Context(digits), Decimal(size * sign)
    near = context.plus(exact)
    assume(all(context.plus(Decimal(size * sign * (1 + nudge))) == near for nudge in (1e-14, -1e-14)))
    assert rounded([size * sign], digits) == rounded([float(near)], digits)
    assert rounded([size * sign], digits) != rounded([float(context.next_plus(near))], digits)


def test_special_values_stay_apart():
    values = [0.0, 5e-324, 1.79e308, -1.79e308, float("inf"), float("-inf"), float("nan"), None]
    assert len({rounded([value, 1.0], 1) for value in values}) == len(values)


def test_floats_are_rounded_at_any_depth_and_integers_never():
    assert rounded([[{"y": 0.1 + 0.2}]], 5) == rounded([[{"y": 0.3}]], 5)
    assert rounded([1001], 2) != rounded([1002], 2)


def test_in_text_files_what_is_spelled_as_a_float_is_rounded(tmp_path):
    def digest(name, text):
        return of_path(write(tmp_path / name, text), round=3).digest_rounded or name + text

    assert digest("a.csv", "x\n0.30000000000000004\nn/a\n1e-05\n") == digest(
        "a.csv", "x\n+.3\nn/a\n0.00001\n"
    )
    for first, second in [("1001", "1002"), ("1001e5", "1002e5"), ("1e+999", "2e+999"), ("0.31", "0.32")]:
        assert digest("a.csv", f"x\n{first}\n") != digest("a.csv", f"x\n{second}\n")
    assert digest("a.jsonl", '{"x": [1, 0.30001]}') == digest("a.jsonl", '{"x": [1, 0.3]}')
