"""A relation among inputs: its residuals, its formula, and the rounding of its coefficients."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from matdesign.config.expressions.parse import quote_name
from matdesign.data.columns import Columns
from matdesign.utils.arrays import BoolArray, FloatArray
from matdesign.utils.units import round_significant

# A relation is independent if this fraction of its gradient is orthogonal to the others' gradients.
MIN_ORTHOGONAL_FRACTION = 0.2

SIGNIFICANT_DIGIT_RANGE = range(1, 13)
# Rounded coefficients may have this multiple of the RMSE of the fitted ones.
MAX_ROUNDING_RMSE_RATIO = 1.15


@dataclass(frozen=True)
class InputRelation:
    """dependent = (constant + Σ weights × parts) / Σ divisors, over column indices. No divisors means 1."""

    dependent: int
    parts: tuple[int, ...]
    weights: tuple[float, ...]
    constant: float = 0.0
    divisors: tuple[int, ...] = ()
    tolerance: float = 0.0  # the largest residual that the table's rounding allows
    is_identity: bool = False  # the rounding of the table's digits explains every residual

    @property
    def columns(self) -> list[int]:
        """The sorted indices of all the input columns in this equation."""
        return sorted({self.dependent, *self.parts, *self.divisors})

    @property
    def is_unweighted_sum(self) -> bool:
        """Whether the equation only adds and subtracts columns: every weight is 1 or -1, with no divisor."""
        return not self.divisors and all(abs(weight) == 1 for weight in self.weights)

    @property
    def is_total(self) -> bool:
        """Whether the relation says that its columns add up to `constant`."""
        return not self.divisors and all(weight == -1 for weight in self.weights)

    def compute_residuals(self, rows: FloatArray) -> FloatArray:
        """Return, per row, the dependent column minus the value the equation gives it; infinity where undefined."""
        numerator = self.constant + rows[..., self.parts] @ np.array(self.weights)
        denominator = rows[..., self.divisors].sum(axis=-1) if self.divisors else 1.0
        with np.errstate(all="ignore"):
            residuals = rows[..., self.dependent] - numerator / denominator
        return np.nan_to_num(residuals, nan=np.inf, posinf=np.inf, neginf=np.inf)

    def is_satisfied(self, rows: FloatArray) -> BoolArray:
        """Return a mask of the `rows` that satisfy this equation among inputs to within its tolerance."""
        return np.abs(self.compute_residuals(rows)) <= self.tolerance

    def reindex(self, positions: Sequence[int]) -> "InputRelation":
        """Return the relation with each column index i replaced by `positions[i]`."""
        parts, divisors = (tuple(positions[index] for index in group) for group in (self.parts, self.divisors))
        return replace(self, dependent=positions[self.dependent], parts=parts, divisors=divisors)

    def format_formula(self, names: Sequence[str]) -> str:
        """Return as text the right-hand side of the equation, which computes one input from the others."""
        terms = [(weight, names[part]) for part, weight in zip(self.parts, self.weights, strict=True)]
        is_one_sum = len(self.parts) > 1 and not self.constant and len(set(self.weights)) == 1
        if is_one_sum and (self.weights[0] != 1 or self.divisors):
            terms = [(self.weights[0], _format_parenthesized_sum(self.parts, names))]
        numerator = format_weighted_sum(self.constant, terms)
        return f"{numerator} / {_format_parenthesized_sum(self.divisors, names)}" if self.divisors else numerator

    def format_equality(self, names: Sequence[str]) -> str:
        """Return the equation as text, such as "a + b == 100" or "c == a / b"."""
        if self.is_total:
            return f"{' + '.join(names[index] for index in self.columns)} == {self.constant:.12g}"
        return f"{names[self.dependent]} == {self.format_formula(names)}"


def format_weighted_sum(constant: float, terms: Sequence[tuple[float, str]]) -> str:
    """Return an expression such as "5 + a - 2 * b" for `constant` and the (weight, name) `terms`."""
    texts = [name if w == 1 else f"-{name}" if w == -1 else f"{w:.12g} * {name}" for w, name in terms]
    return " + ".join([f"{constant:.12g}", *texts] if constant else texts).replace("+ -", "- ")


def _format_parenthesized_sum(parts: Sequence[int], names: Sequence[str]) -> str:
    return f"({' + '.join(names[part] for part in parts)})" if len(parts) > 1 else names[parts[0]]


def format_relation(relation: InputRelation, columns: Columns) -> str:
    """Return an equation among inputs as constraint text with column names, such as "sand + gravel == 1800"."""
    return relation.format_equality([quote_name(column.name) for column in columns.inputs])


def compute_relation_gradient(relation: InputRelation, rows: FloatArray) -> FloatArray:
    """Return an equation's residual gradient at the mean row, as central differences over 1e-6 of each range."""
    center = rows.mean(axis=0)
    steps = 1e-6 * np.diag(np.ptp(rows, axis=0))
    differences = relation.compute_residuals(center + steps) - relation.compute_residuals(center - steps)
    return np.nan_to_num(differences, posinf=0, neginf=0)


def is_linearly_independent(slopes: FloatArray, others: FloatArray) -> bool:
    """Return whether a gradient vector has a large enough component orthogonal to the span of the `others`."""
    if not slopes.any():
        return False
    others = others[others.any(axis=1)]
    basis = (others / np.linalg.norm(others, axis=1, keepdims=True)).T
    orthogonal = slopes - basis @ np.linalg.lstsq(basis, slopes)[0]
    return bool(np.linalg.norm(orthogonal) > MIN_ORTHOGONAL_FRACTION * np.linalg.norm(slopes))


def round_coefficients(relation: InputRelation, rows: FloatArray) -> InputRelation:
    """Round the weights and constant of `relation` to the fewest digits that fit `rows` nearly as well."""
    if relation.weights and not relation.constant:  # its factor came from a few of the rows
        relation = _rescale_weights(relation, rows)
    fitted_rmse = _compute_relation_rmse(_center_residuals(relation, rows), rows)
    max_rmse = max(MAX_ROUNDING_RMSE_RATIO * fitted_rmse, 1e-5 * np.ptp(rows[:, relation.dependent]))
    unweighted = _center_residuals(replace(relation, weights=tuple(np.sign(relation.weights).tolist())), rows)
    unweighted_rmse = _compute_relation_rmse(unweighted, rows)
    if unweighted_rmse <= 2 * max_rmse and np.allclose(unweighted.weights, relation.weights, rtol=0.02):
        relation, max_rmse = unweighted, max(max_rmse, MAX_ROUNDING_RMSE_RATIO * unweighted_rmse)
    return _round_constant(_round_weights(relation, rows, max_rmse), rows, max_rmse)


def _round_weights(relation: InputRelation, rows: FloatArray, max_rmse: float) -> InputRelation:
    """Return the equation with its weights rounded to the fewest digits that keep its RMSE within `max_rmse`."""
    for digits in SIGNIFICANT_DIGIT_RANGE:
        weights = tuple(round_significant(weight, digits) for weight in relation.weights)
        candidate = _center_residuals(replace(relation, weights=weights), rows)
        if _compute_relation_rmse(candidate, rows) <= max_rmse:
            return candidate
    return relation


def _round_constant(relation: InputRelation, rows: FloatArray, max_rmse: float) -> InputRelation:
    """Return the equation with its constant zeroed, or rounded to the fewest digits, within the RMSE `max_rmse`."""
    for constant in (0.0, *(round_significant(relation.constant, digits) for digits in SIGNIFICANT_DIGIT_RANGE)):
        candidate = replace(relation, constant=constant)
        if _compute_relation_rmse(candidate, rows) <= max_rmse:
            return candidate
    return relation


def _compute_relation_rmse(relation: InputRelation, rows: FloatArray) -> float:
    return float(np.sqrt(np.square(relation.compute_residuals(rows)).mean()))


def _rescale_weights(relation: InputRelation, rows: FloatArray) -> InputRelation:
    """Return `relation` with all its weights multiplied by the least-squares factor for `rows`."""
    values = rows[:, relation.dependent]
    computed = values - relation.compute_residuals(rows)
    factor = float(values @ computed / (computed @ computed))
    return replace(relation, weights=tuple(factor * weight for weight in relation.weights))


def _center_residuals(relation: InputRelation, rows: FloatArray) -> InputRelation:
    """Return a linear equation with its nonzero intercept shifted so that its median residual on `rows` is zero."""
    if not relation.constant or relation.divisors:
        return relation
    return replace(relation, constant=relation.constant + float(np.median(relation.compute_residuals(rows))))
