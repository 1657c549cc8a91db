import pytest

from matdesign.report.numbers import ColumnUnits, format_difference, format_rounded
from matdesign.report.window import build_passing_range_blocks, count_required_digits, format_polynomial
from matdesign.results.data import ColumnSummary
from matdesign.results.design import PassingRange, WindowEdge


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (0.311195, "0.3112"),
        (74.5878, "74.59"),
        (1047.5, "1047.5"),
        (0.1 + 0.2, "0.3"),
        (123456.7, "123457"),
        ("A", "A"),
    ],
)
def test_only_computed_numbers_are_rounded(value, expected):
    assert format_rounded(value) == expected


def test_percent_difference_is_in_percentage_points():
    assert [format_difference(2.81, unit) for unit in ("%", "psi", None)] == ["2.8 percentage points", "2.8 psi", "2.8"]


def test_output_at_named_age_keeps_unit():
    column = ColumnSummary(name="f c", role="output", headers=[], unit="MPa", directions=[], trusted=False, max=60)
    units = ColumnUnits([column])
    assert [units.get_unit(name) for name in ("f c", "`f c`(age=7)", "f c at 7", "f")] == ["MPa", "MPa", "MPa", None]
    assert units.format_value("f c", 1.0259e-9) == "0"


def test_legacy_range_without_stop_reasons_is_formatted():
    bounds = {"expected_low": 150, "expected_high": 170, "confident_low": None, "confident_high": None}
    passing_range = PassingRange.model_validate({"input": "water", "value": 160} | bounds)
    blocks = build_passing_range_blocks([passing_range], [], 0.9, ColumnUnits())
    assert blocks[1].rows == [["water", "160", "150 to\N{NO-BREAK SPACE}170", "none"]]


def test_edge_polynomial_keeps_only_significant_digits():
    simple_edge = WindowEdge(coefficients=[1.23456789, 0.51234567], r2=1, largest_error=0, valid=(0, 1))
    simple_digits = count_required_digits(simple_edge, 0.001)
    assert format_polynomial(simple_edge.coefficients, "x", simple_digits) == "1.235 + 0.5123 * x"
    ill_conditioned = WindowEdge(coefficients=[-12345.6789, 12.3456789], r2=1, largest_error=0, valid=(1000, 1001))
    ill_conditioned_digits = count_required_digits(ill_conditioned, 0.05)
    assert format_polynomial(ill_conditioned.coefficients, "x", ill_conditioned_digits) == "-12345.7 + 12.3457 * x"
