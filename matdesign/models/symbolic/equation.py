"""The equation that every symbolic model produces, and the domain on which it is valid."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from matdesign.config.expressions.algebra import build_product, count_nodes, round_constants
from matdesign.config.expressions.evaluate import evaluate_expression
from matdesign.config.expressions.numeric import ValueInterval, bound_expression, is_defined_on_box
from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, Text, list_names
from matdesign.data.columns import CategoryCodes, Column
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import register_codec, stored_as

N_PROBES = 64

# Constants are shortened while predictions move by less than this fraction of the output's standard deviation.
ROUNDING_TOLERANCE = 1e-7
DISPLAY_TOLERANCE = 1e-3

SymbolValues = Mapping[str, FloatArray | CategoryCodes | float]  # of each name in an expression


@stored_as("columns", "low", "high", "tested", "mixture", "total")
@dataclass(frozen=True)
class EquationDomain:
    """The features of an equation, and the tested range or categories of each."""

    columns: tuple[Column, ...]
    low: FloatArray
    high: FloatArray
    categories: dict[str, list[str]]  # the categories of each categorical input
    mixture: list[str] = field(default_factory=list)  # inputs whose sum never varied
    total: float = 1.0  # that sum

    @classmethod
    def from_features(cls, columns: tuple[Column, ...], features: FloatArray) -> "EquationDomain":
        categories = {
            column.name: [column.categories[int(code)] for code in np.unique(codes)]
            for column, codes in zip(columns, features.T, strict=True)
            if column.categories
        }
        return cls(columns, features.min(axis=0), features.max(axis=0), categories)

    @property
    def box(self) -> dict[str, ValueInterval]:
        """The tested (low, high) of each feature, by name."""
        limits = zip(self.columns, self.low.tolist(), self.high.tolist(), strict=True)
        return {column.name: (low, high) for column, low, high in limits}

    @property
    def is_category(self) -> list[bool]:
        """Whether each feature column is categorical."""
        return [column.name in self.categories for column in self.columns]

    def get_named_values(self, features: FloatArray) -> dict[str, FloatArray | CategoryCodes]:
        """Return the columns of `features` by name, as the variables for evaluating an expression."""
        return {
            column.name: values if column.categories is None else CategoryCodes(values, column.categories)
            for column, values in zip(self.columns, features.T, strict=True)
        }

    def clip_features(self, features: FloatArray) -> FloatArray:
        """Return `features` with the numeric columns clipped to the tested ranges."""
        return np.where(self.is_category, features, features.clip(self.low, self.high))

    def sample_probe_points(self) -> FloatArray:
        """Return a fixed sample (N_PROBES, features) of points inside the tested ranges and on their boundary."""
        fractions = np.random.default_rng(0).uniform(-0.5, 1.5, (N_PROBES, len(self.low))).clip(0, 1)
        points = self.low + fractions * (self.high - self.low)
        return np.where(self.is_category, points.round(), points)


def evaluate_rows(node: Node, values: SymbolValues, n_rows: int) -> FloatArray:
    """Evaluate an expression for each of `n_rows` rows of variable values; NaN or infinite where it is undefined."""
    with np.errstate(all="ignore"):
        return evaluate_expression(node, values, np) + np.zeros(n_rows)


@stored_as("output", "domain", "body", "steps", "limits", "reference")
@dataclass(frozen=True)
class Equation:
    """The equation of one output, in the user's names and units."""

    output: Column
    domain: EquationDomain
    body: Node
    steps: dict[str, Node] = field(default_factory=dict)  # named parts, each using only those before it
    limits: ValueInterval | None = None  # on the body, so that a pole beyond the tested ranges gives a bounded result
    reference: float | None = None  # if given, the body is the natural log of the output over this

    @property
    def result(self) -> Node:
        """The full expression for the output: the fitted one clipped to its limits, exponentiated if fitted to logs."""
        node = self.body
        if self.limits and not (isinstance(node, Number) and self.limits[0] <= node.value <= self.limits[1]):
            node = Call("min", (Number(self.limits[1]), Call("max", (Number(self.limits[0]), node))))
        return build_product(self.reference, Call("exp", (node,))) if self.reference else node

    @property
    def size(self) -> int:
        """The equation's complexity: the number of expression tree nodes, including its named subexpressions."""
        return sum(map(count_nodes, (*self.steps.values(), self.body)))

    @property
    def is_constant(self) -> bool:
        return not list_names(self.body)

    def evaluate_exact(self, features: FloatArray) -> FloatArray:
        """Evaluate the equation as printed at `features` (rows, features), with NaN where the body is undefined."""
        values = self.domain.get_named_values(features)
        for name, step in self.steps.items():
            values[name] = evaluate_rows(step, values, len(features))
        body = evaluate_rows(self.body, values, len(features))
        result = evaluate_rows(replace(self, body=Name("body")).result, {"body": body}, len(features))
        return np.where(np.isfinite(body), result, np.nan)

    def __call__(self, features: FloatArray) -> FloatArray:
        """Evaluate the equation. Where it is undefined, use the nearest point inside the tested ranges."""
        values = self.evaluate_exact(features)
        if (undefined := ~np.isfinite(values)).any():
            values[undefined] = self.evaluate_exact(self.domain.clip_features(features[undefined]))
        return values

    def is_defined(self) -> bool:
        """Return whether the equation is defined throughout the tested ranges."""
        box = self.domain.box
        for name, step in self.steps.items():
            box[name] = bound_expression(step, box)
        return is_defined_on_box(self.body, box)

    def round_constants(self, features: FloatArray, std: float) -> "Equation":
        """Round the constants, negligibly against the output's `std`, so that the printed equation is exact."""
        points = np.vstack([features, self.domain.sample_probe_points()])
        return self.round_to_tolerance(ROUNDING_TOLERANCE * std, points, min_digits=8)

    def round_for_display(self) -> "Equation":
        """Return a copy with shorter constants, for display only. An equation fitted to logs is compared on logs."""
        points, unscaled = self.domain.sample_probe_points(), replace(self, reference=None)
        tolerance = DISPLAY_TOLERANCE * float(unscaled.evaluate_exact(points).std())
        candidate = replace(unscaled, limits=None).round_to_tolerance(tolerance, points, min_digits=4)
        return replace(self, body=candidate.body, steps=candidate.steps)

    def round_to_tolerance(self, tolerance: float, points: FloatArray, *, min_digits: int) -> "Equation":
        """Round the constants to the fewest digits that keep the values at `points` within `tolerance`."""
        target = self.evaluate_exact(points)
        for digits in range(min_digits, 16):
            steps = {name: round_constants(step, digits) for name, step in self.steps.items()}
            candidate = replace(self, body=round_constants(self.body, digits), steps=steps)
            if (abs(candidate.evaluate_exact(points) - target) <= tolerance).all() and candidate.is_defined():
                return candidate
        return self


def serialize_node(node: Node) -> Any:
    """Return an expression tree as JSON values. An operation is a list: its function or operators, then operands."""
    match node:
        case Number(value):
            return value
        case Name(name):
            return name
        case Text(text):
            return {"text": text}
    return [node.function if isinstance(node, Call) else list(node.operators), *map(serialize_node, node.operands)]


def deserialize_node(stored: Any) -> Node:
    match stored:
        case str(name):
            return Name(name)
        case {"text": text}:
            return Text(text)
        case [str(function), *operands]:
            return Call(function, tuple(map(deserialize_node, operands)))
        case [operators, *operands]:
            return Chain(tuple(operators), tuple(map(deserialize_node, operands)))
    return Number(float(stored))


register_codec(Node, serialize_node, lambda state, _: deserialize_node(state))
