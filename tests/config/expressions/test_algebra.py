"""Tests that simplification preserves values and that interval arithmetic detects every pole."""

import numpy as np
import pytest
import sympy

from matdesign.config.equations import GepSpec
from matdesign.config.expressions.algebra import count_nodes, expand_polynomial, simplify_expression
from matdesign.config.expressions.notation import ExpressionFormatter
from matdesign.config.expressions.numeric import bound_expression, is_defined_on_box, is_finite_interval
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import OPERATIONS
from matdesign.models.symbolic.equation import deserialize_node, evaluate_rows, serialize_node
from matdesign.models.symbolic.fitness import get_arity
from matdesign.models.symbolic.gep import GeneticOperators

BOX = {"x": (0.5, 2.0), "y": (-1.0, 3.0)}
FORMATTER = ExpressionFormatter({"x": "x", "y": "y"})


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("2 * x * (3 * x) / y + 1 - 1", "6 * x^2 / y"),
        ("3 * (x + y) - x * 3", "3 * y"),
        ("max(0, 0.5 * x - 2) * 4", "2 * max(0, x - 4)"),
        ("sqrt(4 * x) / x", "2 / sqrt(x)"),
        ("sqrt(y^2)", "sqrt(y^2)"),
        ("log(2 * x) - log(2)", "log(x)"),
    ],
)
def test_simplify(source, expected):
    assert FORMATTER.format_node(simplify_expression(parse_expression(source))) == expected


def test_expand_and_size():
    expanded = expand_polynomial(parse_expression("(x + 1)^2 * y - y"))
    assert FORMATTER.format_node(expanded) == "2 * x * y + x^2 * y"
    assert count_nodes(expanded) == 11


@pytest.mark.parametrize(
    "source",
    [
        "(x - 2 * y + 3)^3",
        "(x + y) * (x - y) + y^2",
        "0.7 * (2.5 * (x - 0.3))^2 * (y + 1.1) - 4 * (y - 0.9) * (x + 12) + 6",
        "(x * y + x - 1)^2 - (1 - x)^2",
    ],
)
def test_expand_matches_sympy_and_leaves_no_parentheses(source):
    text = FORMATTER.format_node(expand_polynomial(parse_expression(source)))
    actual = sympy.sympify(text).as_coefficients_dict()
    expected = sympy.expand(sympy.sympify(source, rational=True)).as_coefficients_dict()
    assert "(" not in text
    expected_weights = {term: float(weight) for term, weight in expected.items()}
    assert {term: float(weight) for term, weight in actual.items()} == pytest.approx(expected_weights, rel=1e-12)


def iter_random_expressions():
    spec = GepSpec(functions=[*OPERATIONS, *OPERATIONS[:4] * 3], population=1500, genes=1, head=7)
    terminals = [parse_expression("x"), parse_expression("y"), parse_expression("2 * y - 1")]
    operators = GeneticOperators(spec, terminals, np.random.default_rng(0))
    for (gene,) in operators.create_population():
        open_slots = 1 + np.cumsum([get_arity(symbol) - 1 for symbol in gene])
        yield operators.decode_gene(gene[: 1 + int(np.argmax(open_slots == 0))])


def test_random_expressions_respect_bounds_and_round_trip():
    x, y = (axis.ravel() for axis in np.meshgrid(*(np.linspace(*bounds, 13) for bounds in BOX.values())))
    bounded_nodes = [
        (node, limits)
        for node in iter_random_expressions()
        if is_finite_interval(limits := bound_expression(node, BOX))
    ]
    assert 800 < len(bounded_nodes) < 1400
    for node, (low, high) in bounded_nodes:
        values = evaluate_rows(node, {"x": x, "y": y}, len(x))
        tolerance = 1e-9 * max(1, abs(low), abs(high))
        assert low - tolerance <= values.min() <= values.max() <= high + tolerance
        assert deserialize_node(serialize_node(node)) == node
        if "exp" not in FORMATTER.format_node(node) and abs(values).max() < 1e6:  # sin(large x) is ill-conditioned
            simplified = parse_expression(FORMATTER.format_node(simplify_expression(node)))
            round_tripped = evaluate_rows(simplified, {"x": x, "y": y}, len(x))
            np.testing.assert_allclose(round_tripped, values, atol=1e-6, err_msg=FORMATTER.format_node(node))


@pytest.mark.parametrize(
    "source", ["1 / (x * x - 2)", "log(y + 1)", "y^0.3", "y^-2", "tan(x)", "min(1, 1 / y)", "1/0", "1 / sin(x - 0.5)"]
)
def test_is_defined_detects_singularity_between_grid_points(source):
    assert not is_defined_on_box(parse_expression(source), BOX)


@pytest.mark.parametrize("source", ["1 / (y * y - y + 1)", "sqrt(y + 1)", "log(x / (x + y + 1))", "y^3"])
def test_is_defined_accepts_nonsingular_expressions(source):
    assert is_defined_on_box(parse_expression(source), BOX)
