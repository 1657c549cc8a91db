"""NumPy evaluation of formulas, and interval arithmetic that bounds an expression over a box of inputs."""

import math
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from matdesign.config.expressions import tree
from matdesign.config.expressions.evaluate import evaluate_expression
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import OPERATIONS, Call, Chain, Name, Node, Number

ValueInterval = tuple[float, float]
IntervalBox = Mapping[str, ValueInterval]

# The index of each of OPERATIONS.
ADD, SUBTRACT, MULTIPLY, DIVIDE, POWER, SQUARE, SQRT, LOG, EXP, SIN, COS, ASIN, ACOS, ATAN, SINH, COSH, TANH = range(17)
OPERATOR_CODES = {"+": ADD, "-": SUBTRACT, "*": MULTIPLY, "/": DIVIDE}
UNDEFINED_INTERVAL = (math.nan, math.nan)
MAX_EXP_ARGUMENT = 700.0
MAX_BOX_COUNT = 4000


def evaluate_formula(source: str, values: Mapping[str, Any]) -> NDArray[Any]:
    """Parse a formula and evaluate it on named NumPy arrays. Where undefined, it silently gives NaN or infinity."""
    with np.errstate(all="ignore"):
        return np.asarray(evaluate_expression(parse_expression(source), values, np))


def bound_operation(code: int, a: float, b: float, c: float, d: float) -> ValueInterval:
    """Apply one operation in interval arithmetic to [a, b] and, if binary, [c, d]. Return NaN if it may be undefined.

    Numba compiles this function, so it uses only scalars and tuples.
    """
    if not math.isfinite(a + b + c + d):
        return UNDEFINED_INTERVAL
    if code == ADD:
        return a + c, b + d
    if code == SUBTRACT:
        return a - d, b - c
    if code == MULTIPLY:
        corners = (a * c, a * d, b * c, b * d)
        return min(corners), max(corners)
    if code == DIVIDE and (c > 0 or d < 0):
        corners = (a / c, a / d, b / c, b / d)
        return min(corners), max(corners)
    if code == POWER and (a > 0 or (a == 0 and c > 0) or (c == d and c % 1 == 0 and (c > 0 or b < 0))):
        corners = (a**c, a**d, b**c, b**d)
        return (min(0.0, min(corners)) if a < 0 < b else min(corners)), max(corners)
    min_abs, max_abs = max(0.0, a, -b), max(-a, b)
    if code == SQUARE:
        return min_abs * min_abs, max_abs * max_abs
    if code == SQRT and a >= 0:
        return math.sqrt(a), math.sqrt(b)
    if code == LOG and a > 0:
        return math.log(a), math.log(b)
    if code == EXP and b < MAX_EXP_ARGUMENT:
        return math.exp(a), math.exp(b)
    if code in (SIN, COS):
        endpoint_values = (math.sin(a), math.sin(b)) if code == SIN else (math.cos(a), math.cos(b))
        shift = math.pi / 2 if code == SIN else 0.0
        a, b = a - shift, b - shift
        has_maximum, has_minimum = -a % (2 * math.pi) <= b - a, (math.pi - a) % (2 * math.pi) <= b - a
        return -1.0 if has_minimum else min(endpoint_values), 1.0 if has_maximum else max(endpoint_values)
    if code == ASIN and max_abs <= 1:
        return math.asin(a), math.asin(b)
    if code == ACOS and max_abs <= 1:
        return math.acos(b), math.acos(a)
    if code == ATAN:
        return math.atan(a), math.atan(b)
    if code == SINH and max_abs < MAX_EXP_ARGUMENT:
        return math.sinh(a), math.sinh(b)
    if code == COSH and max_abs < MAX_EXP_ARGUMENT:
        return math.cosh(min_abs), math.cosh(max_abs)
    if code == TANH:
        return math.tanh(a), math.tanh(b)
    return UNDEFINED_INTERVAL


def _bound_safely(code: int, left: ValueInterval, right: ValueInterval = (0.0, 0.0)) -> ValueInterval:
    """Apply one operation in interval arithmetic, returning a NaN interval instead of raising on overflow."""
    try:
        return bound_operation(code, *left, *right)
    except OverflowError:
        return UNDEFINED_INTERVAL


def is_finite_interval(interval: ValueInterval) -> bool:
    """Return whether both ends of `interval` are finite."""
    return all(map(math.isfinite, interval))


def bound_expression(node: Node, box: IntervalBox) -> ValueInterval:
    """Bound an expression by interval arithmetic over its variables' ranges; NaN if it may be undefined in them."""
    if isinstance(node, Number):
        return node.value, node.value
    if isinstance(node, Name):
        return box[node.name]
    if not isinstance(node, Call | Chain) or tree.match_category_test(node):
        return 0.0, 1.0
    intervals = [bound_expression(operand, box) for operand in node.operands]
    if not all(map(is_finite_interval, intervals)):
        return UNDEFINED_INTERVAL
    if tree.is_condition(node):
        return 0.0, 1.0
    if isinstance(node, Chain):
        result = intervals[0]
        for sign, interval in zip(node.operators, intervals[1:], strict=True):
            result = _bound_safely(OPERATOR_CODES[sign], result, interval)
        return result
    return _bound_call(node.function, intervals)


def _bound_call(function: str, intervals: list[ValueInterval]) -> ValueInterval:
    """Return lower and upper bounds on a math function, such as log or max, given an interval for each argument."""
    lows, highs = zip(*intervals, strict=True)
    low, high = intervals[0]
    match function:
        case "negative":
            return -high, -low
        case "abs":
            return max(0.0, low, -high), max(-low, high)
        case "min":
            return min(lows), min(highs)
        case "max":
            return max(lows), max(highs)
        case "count":
            return 0.0, float(len(intervals))
        case "tan":
            return _bound_safely(DIVIDE, _bound_safely(SIN, intervals[0]), _bound_safely(COS, intervals[0]))
        case "log10":
            return _bound_safely(DIVIDE, _bound_safely(LOG, intervals[0]), (math.log(10), math.log(10)))
    return _bound_safely(OPERATIONS.index("log" if function == "ln" else function), *intervals)


def is_defined_on_box(node: Node, box: IntervalBox) -> bool:
    """Return whether interval arithmetic proves an expression finite throughout a box of variable ranges.

    The bounds are loose where a variable appears twice, so inconclusive boxes are bisected, up to `MAX_BOX_COUNT`.
    """
    widths = {part.name: box[part.name][1] - box[part.name][0] for part in tree.list_names(node)}
    widths = {name: width for name, width in widths.items() if width > 0}
    if not widths:
        return is_finite_interval(bound_expression(node, box))
    pending_boxes = [box]
    for _ in range(MAX_BOX_COUNT):
        part = pending_boxes.pop()
        if not is_finite_interval(bound_expression(node, part)):
            pending_boxes += _bisect_box(part, widths)
        if not pending_boxes:
            return True
    return False


def _bisect_box(box: IntervalBox, full_widths: Mapping[str, float]) -> list[IntervalBox]:
    """Split a box of variable ranges in half, along the variable that is widest relative to its original range."""
    widest = max(full_widths, key=lambda name: (box[name][1] - box[name][0]) / full_widths[name])
    low, high = box[widest]
    middle = (low + high) / 2
    return [{**box, widest: (low, middle)}, {**box, widest: (middle, high)}]
