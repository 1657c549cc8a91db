import numpy as np
import pytest
import torch

from matdesign.config.expressions.evaluate import compute_condition_gaps, evaluate_expression
from matdesign.config.expressions.parse import ExpressionError, parse_expression
from matdesign.config.expressions.tree import Name, list_names


@pytest.mark.parametrize("xp", [np, torch])
@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("1 + 2 * x - 8 / 4 / 2", 6),
        ("-x^2", -9),
        ("2 ** x ** 2", 512),
        ("2^-1", 0.5),
        ("`w/c` * lambda", 2),
        ("max(x, 1, 7) + min(x, 1)", 8),
        ("ln(exp(x)) + log10(100) + sqrt(abs(-9))", 8),
        ("(x > 0) + (x > 1) + (x > 5)", 2),
        ("count(x, 0, lambda)", 2),
        ("1 < x ≤ 3", True),
        ("1 < x < 3", False),
        ("0.1 + 0.2 <= 0.3 and 0.1 + 0.2 == 0.3", True),
        ("x > 5 or not x == 4", True),
        ("1e-3 * x", 0.003),
    ],
)
def test_evaluate_returns_expected_values(source, expected, xp):
    values = {name: xp.asarray([value], dtype=xp.float64) for name, value in {"x": 3, "w/c": 0.5, "lambda": 4}.items()}
    actual = evaluate_expression(parse_expression(source), values, xp)
    assert float(actual.reshape(())) == pytest.approx(float(expected))


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("", "it ends where"),
        ("x +", "it ends where"),
        ("(x", 'where ")"'),
        ("0,35 < x", "decimals with a point"),
        ("fly ash + 1", "backticks"),
        ("sqr(x)", 'Did you mean "sqrt"'),
        ("sqrt(x, 2)", "one value"),
        ("x and y > 1", "comparison on each side"),
        ("x + 'a'", "only test a category"),
        ("__import__('os').system('true')", "not a function"),
        ("(" * 51 + "x" + ")" * 51, "more than 50 deep"),
        ("1e999", "too large"),
    ],
)
def test_parse_rejects_invalid_expression(source, message):
    with pytest.raises(ExpressionError) as error:
        parse_expression(source)
    assert message in str(error.value)


def test_long_sum_does_not_exceed_depth_limit():
    assert evaluate_expression(parse_expression(" + ".join(["1"] * 500)), {}, np) == 500


def test_requirement_names_include_age_and_statistic():
    parsed_names = list_names(parse_expression("characteristic(strength(age=7)) >= 0.7 * strength"))
    assert parsed_names == [Name("strength", ("age", 7), statistic="characteristic"), Name("strength")]


def test_gaps_are_signed_distances():
    condition = parse_expression("1 <= x <= 2 and y == 4 and (x == 0 or x >= 5)")
    signed_gaps = compute_condition_gaps(condition, {"x": 3.0, "y": 1.0}, np)
    actual = [(float(gap), is_equality) for gap, is_equality in signed_gaps]
    assert actual == [(-2, False), (1, False), (-3, True), (2, False)]
