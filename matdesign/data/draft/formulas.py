"""Recovery of the linear formula behind a cost or CO2 column."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from matdesign.data.roles.classification import has_simple_weights
from matdesign.data.roles.profile import ColumnProfile
from matdesign.data.screening.relation_search import find_relations
from matdesign.data.screening.relations import format_weighted_sum
from matdesign.utils.arrays import FloatArray
from matdesign.utils.units import round_significant

MIN_EXTRA_MIXES = 2  # beyond one for each factor, or anything would fit
MAX_FORMULA_ERROR = 0.03  # the largest residual, as a fraction of the column's range


class LinearFormulaFit(NamedTuple):
    factors: dict[ColumnProfile, float]
    constant: float
    max_error: float

    def format_formula(self, names: Mapping[ColumnProfile, str]) -> str:
        return format_weighted_sum(self.constant, [(factor, names[column]) for column, factor in self.factors.items()])


def fit_linear_formula(
    column: ColumnProfile, amounts: Sequence[ColumnProfile], *, blanks_are_zero: bool
) -> LinearFormulaFit | None:
    """Fit a cost or CO2 column as a linear function of the amounts, or None. Prefers no intercept and factors ≥ 0."""
    if not amounts:
        return None
    inputs = np.column_stack([amount.values for amount in amounts])
    inputs = np.nan_to_num(inputs) if blanks_are_zero else inputs
    # A total of binders, or a ratio, has no price of its own.
    sums = [r.dependent for r in find_relations(inputs) if has_simple_weights(r) and not r.is_total]
    priced = [index for index in range(len(amounts)) if index not in sums]
    rows = np.column_stack([column.values, np.ones(len(inputs)), inputs[:, priced]])
    rows = np.unique(rows[~np.isnan(rows).any(axis=1)], axis=0)
    if not len(rows) or len(rows) < np.linalg.matrix_rank(rows[:, 1:]) + MIN_EXTRA_MIXES:
        return None
    totals, terms = rows[:, 0], rows[:, 1:]
    for first, lower_bound in ((1, 0), (0, 0), (0, -np.inf)):
        factors = _fit_sparse_factors(terms, totals, list(range(first, terms.shape[1])), lower_bound)
        factors = _round_factors(factors, terms, totals)
        used = {amounts[index]: float(factor) for index, factor in zip(priced, factors[1:], strict=True) if factor}
        if used and (max_error := _compute_max_residual(factors, terms, totals)) <= MAX_FORMULA_ERROR * np.ptp(totals):
            return LinearFormulaFit(used, float(factors[0]), max_error)
    return None


def _fit_bounded_factors(terms: FloatArray, totals: FloatArray, used: list[int], lower_bound: float) -> FloatArray:
    """Return least-squares coefficients of at least `lower_bound` for the selected predictors, and 0 for the rest."""
    from scipy.optimize import lsq_linear  # slow to import, and few tables have a cost

    scales = np.abs(terms[:, used]).max(axis=0).clip(min=1e-300)
    factors = np.zeros(terms.shape[1])
    factors[used] = lsq_linear(terms[:, used] / scales, totals, (lower_bound, np.inf), method="bvls").x / scales
    return factors


def _fit_sparse_factors(terms: FloatArray, totals: FloatArray, used: list[int], lower_bound: float) -> FloatArray:
    """Fit a linear model, then drop each term, smallest contribution first, if the fit stays about as good."""
    factors = _fit_bounded_factors(terms, totals, used, lower_bound)
    tolerance = _compute_fit_tolerance(factors, terms, totals)
    if tolerance > 2 * MAX_FORMULA_ERROR * np.ptp(totals):
        return factors
    for index in sorted(used, key=lambda index: np.abs(factors[index] * terms[:, index]).max()):
        if remaining := [other for other in used if other != index]:
            reduced = _fit_bounded_factors(terms, totals, remaining, lower_bound)
            if _compute_max_residual(reduced, terms, totals) <= tolerance:
                factors, used = reduced, remaining
    return factors


def _compute_fit_tolerance(factors: FloatArray, terms: FloatArray, totals: FloatArray) -> float:
    """Return the largest residual at which a simpler linear fit counts as about as good as the given one."""
    return float(1.2 * _compute_max_residual(factors, terms, totals) + 1e-4 * np.ptp(totals))


def _compute_max_residual(factors: FloatArray, terms: FloatArray, totals: FloatArray) -> float:
    return float(np.abs(terms @ factors - totals).max())


def _round_factors(factors: FloatArray, terms: FloatArray, totals: FloatArray) -> FloatArray:
    """Round linear coefficients to the fewest significant digits, from 3 to 8, that fit about as well."""
    candidates = (np.array([round_significant(factor, digits) for factor in factors]) for digits in range(3, 9))
    tolerance = _compute_fit_tolerance(factors, terms, totals)
    return next((c for c in candidates if _compute_max_residual(c, terms, totals) <= tolerance), factors)
