"""Evaluation of expression trees in an array namespace `xp`, which is numpy or torch."""

import operator
from collections.abc import Callable, Mapping
from functools import reduce
from types import ModuleType
from typing import Any, NamedTuple

from matdesign.config.expressions.tree import COMPARISONS, Call, Chain, Name, Node, Number, match_category_test

Array = Any

UNARY_FUNCTIONS = {
    **{name: name for name in ("abs", "sqrt", "exp", "log", "log10", "sin", "cos", "tan")},
    **{name: name for name in ("asin", "acos", "atan", "sinh", "cosh", "tanh")},
    "ln": "log",
}
VARIADIC_FUNCTIONS = ("min", "max", "count")
OPERATORS: dict[str, Callable[..., Array]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "power": operator.pow,
    "negative": operator.neg,
    "and": operator.and_,
    "or": operator.or_,
}

# The relative difference below which numbers compare equal, so that 0.1 + 0.2 <= 0.3 holds.
COMPARISON_TOLERANCE = 1e-9
SWAPPED_COMPARISONS = str.maketrans("<>", "><")


def evaluate_expression(node: Node, values: Mapping[str, Array], xp: ModuleType) -> Array:
    """Evaluate an expression tree on NumPy or torch arrays. The result is boolean for a condition, otherwise numeric.

    `values` maps `str(name)` to broadcastable arrays. A categorical one must compare equal to its category's text.
    """
    match node:
        case Name():
            return values[str(node)]
        case Number():
            return xp.asarray(node.value, dtype=xp.float64)
        case Chain():
            return _evaluate_chain(node, values, xp)
        case Call():
            return _evaluate_function_call_node(node, values, xp)
    return node.value


def _evaluate_node_as_float(node: Node, values: Mapping[str, Array], xp: ModuleType) -> Array:
    return xp.asarray(evaluate_expression(node, values, xp), dtype=xp.float64)


def _evaluate_function_call_node(node: Call, values: Mapping[str, Array], xp: ModuleType) -> Array:
    if node.function == "not":
        return ~evaluate_expression(node.operands[0], values, xp)
    numbers = [_evaluate_node_as_float(operand, values, xp) for operand in node.operands]
    if node.function == "count":
        return sum(xp.asarray(number != 0, dtype=xp.float64) for number in numbers)
    if node.function in ("min", "max"):
        return reduce(xp.minimum if node.function == "min" else xp.maximum, numbers)
    function = OPERATORS.get(node.function) or getattr(xp, UNARY_FUNCTIONS[node.function])
    return function(*numbers)


def _evaluate_chain(node: Chain, values: Mapping[str, Array], xp: ModuleType) -> Array:
    """Evaluate a sequence of operands joined by arithmetic, comparison or logical operators, such as a + b - c."""
    first_operator = node.operators[0]
    if first_operator in ("and", "or"):
        conditions = (evaluate_expression(operand, values, xp) for operand in node.operands)
        return reduce(OPERATORS[first_operator], conditions)
    if first_operator not in COMPARISONS:
        result = _evaluate_node_as_float(node.operands[0], values, xp)
        for _, sign, operand in node.iter_links():
            result = OPERATORS[sign](result, _evaluate_node_as_float(operand, values, xp))
        return result
    if test := match_category_test(node):
        is_equal = values[str(test.name)] == test.category
        return is_equal if first_operator == "==" else ~is_equal
    sides = [_evaluate_node_as_float(operand, values, xp) for operand in node.operands]
    return reduce(operator.and_, map(_compare_with_tolerance, sides, node.operators, sides[1:]))


def _compare_with_tolerance(left: Array, sign: str, right: Array) -> Array:
    if left.ndim < right.ndim:  # compute the tolerance on the smaller side, which is usually a scalar
        return _compare_with_tolerance(right, sign.translate(SWAPPED_COMPARISONS), left)
    tolerance = COMPARISON_TOLERANCE * abs(right)
    match sign:
        case "==":
            return abs(left - right) <= tolerance
        case "!=":
            return abs(left - right) > tolerance
        case "<":
            return left < right - tolerance
        case ">":
            return left > right + tolerance
        case "<=":
            return left <= right + tolerance
    return left >= right - tolerance


class ConditionGap(NamedTuple):
    """A signed violation. An equality holds where `distance` is 0, any other condition where it is at most 0."""

    distance: Array
    is_equality: bool


def compute_condition_gaps(node: Node, values: Mapping[str, Array], xp: ModuleType) -> list[ConditionGap]:
    """Return the signed violation of each `and` clause of a constraint; a non-smooth test such as != gives ±0.5."""
    match node:
        case Chain(("and", *_), operands):
            return [gap for operand in operands for gap in compute_condition_gaps(operand, values, xp)]
        case Chain(("or", *_), operands):
            min_gap = reduce(xp.minimum, (compute_max_gap(operand, values, xp) for operand in operands))
            return [ConditionGap(min_gap, False)]
        case Chain(operators) if "!=" not in operators and not match_category_test(node):
            gaps = []
            for left, sign, right in node.iter_links():
                violation = Chain(("-",), (right, left) if sign in (">", ">=") else (left, right))
                gaps.append(ConditionGap(evaluate_expression(violation, values, xp), sign == "=="))
            return gaps
    return [ConditionGap(0.5 - _evaluate_node_as_float(node, values, xp), False)]


def compute_max_gap(node: Node, values: Mapping[str, Array], xp: ModuleType) -> Array:
    """Return the largest violation among a constraint's `and` clauses. It is at most 0 where the constraint holds."""
    gaps = compute_condition_gaps(node, values, xp)
    return reduce(xp.maximum, (abs(gap) if is_equality else gap for gap, is_equality in gaps))
