"""Multivariate adaptive regression splines (Friedman, 1991)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from matdesign.config.equations import MarsSpec
from matdesign.config.expressions.algebra import build_hinge, build_product
from matdesign.config.expressions.tree import Node
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, build_unscaled_equation
from matdesign.models.symbolic.sample import LeastSquaresFit, ScaledSample, compute_gains, orthonormalize, project_out
from matdesign.utils.arrays import FloatArray, IntArray

# The forward pass ends when a pair explains less than this fraction of the output's variance.
MIN_HINGE_GAIN = 1e-5
KNOT_PASSES = 3


class Hinge(NamedTuple):
    variable: int
    knot: float
    side: int


HingeTerm = tuple[Hinge, ...]  # multiplied together; all but the last are the term's parent


class HingePair(NamedTuple):
    """Two mirrored terms, or one linear term, and the decrease in squared error from adding them."""

    gain: float
    terms: list[HingeTerm]


class PrunedTerms(NamedTuple):
    gcv: float
    terms: list[HingeTerm]


class KnotSite(NamedTuple):
    """The parent, variable and knot that the two terms of a mirrored pair share."""

    parent: HingeTerm
    variable: int
    knot: float

    @classmethod
    def from_term(cls, term: HingeTerm) -> "KnotSite":
        """Return the variable and knot of a MARS term's last hinge, with the other hinges that multiply it."""
        return cls(term[:-1], term[-1].variable, term[-1].knot)


def compute_knot_gains(x: FloatArray, parent: FloatArray, basis: FloatArray, residual: FloatArray) -> FloatArray:
    """Return the drop in squared error from adding parent × max(0, x - knot), for each knot in the descending `x`."""
    x = x - x[0]
    columns = np.column_stack([basis, residual]) * parent[:, None]
    products = np.cumsum(columns * x[:, None], axis=0) - x[:, None] * np.cumsum(columns, axis=0)
    count, first, second = np.cumsum(np.square(parent) * [np.ones(len(x)), x, x * x], axis=1)
    return compute_gains(products[:, -1], second - 2 * x * first + x * x * count, products[:, :-1].T)


@dataclass(frozen=True)
class MarsFitter:
    sample: ScaledSample
    spec: MarsSpec

    @cached_property
    def target(self) -> FloatArray:
        """The scaled output values, times the square roots of the row weights, for weighted least squares."""
        return self.sample.y * self.sample.sqrt_weights

    @cached_property
    def descending_rows(self) -> IntArray:
        """For each variable, the row indices that sort it in descending order. The shape is (variables, rows)."""
        return np.argsort(-self.sample.x, axis=0, kind="stable").T

    @cached_property
    def end_span(self) -> int:
        """The number of data points needed on each side of a knot: Friedman's rule, relaxed for a small table."""
        return int(min(3 + np.log2(20 * len(self.sample.variables)), max(2, len(self.sample) // 6)))

    def _build_design_matrix(self, terms: list[HingeTerm]) -> FloatArray:
        columns = np.tile(self.sample.sqrt_weights, (len(terms), 1))
        for column, term in zip(columns, terms, strict=True):
            for variable, knot, side in term:
                column *= np.maximum(0, side * (self.sample.x[:, variable] - knot))
        return columns.T

    def compute_basis(self, terms: list[HingeTerm]) -> FloatArray:
        """Return an orthonormal basis of the weighted design matrix of `terms`, which are products of hinges."""
        return orthonormalize(self._build_design_matrix(terms))[1]

    def _extend_terms(self, terms: list[HingeTerm], added: list[HingeTerm]) -> list[HingeTerm]:
        """Return `terms` + `added`, without those that are linearly dependent or exceed `max_terms`."""
        terms = terms + added
        independent, _ = orthonormalize(self._build_design_matrix(terms))
        return [terms[index] for index in independent[: self.spec.max_terms + 1]]

    def _find_best_pair(self, basis: FloatArray, parent: HingeTerm, variable: int) -> HingePair:
        """Return the best pair of hinges in `variable` to multiply by `parent`, or the linear term if no knot helps."""
        weights = self._build_design_matrix([parent])[:, 0]
        x = self.sample.x[:, variable]
        # With the parent in the basis, a mirrored pair spans the same space as the linear term and one hinge.
        line_gain, basis, residual = self._add_linear_term(basis, weights * x)
        rows = self.descending_rows[variable][weights[self.descending_rows[variable]] > 0]
        knots = x[rows]
        n_above, n_below = np.searchsorted(-knots, -knots), len(knots) - np.searchsorted(-knots, -knots, "right")
        is_interior = np.minimum(n_above, n_below) >= self.end_span
        hinge_gains = np.where(is_interior, compute_knot_gains(knots, weights[rows], basis[rows], residual[rows]), 0.0)
        if not hinge_gains.any():
            line = (*parent, Hinge(variable, float(knots[-1]), 1))
            return HingePair(line_gain if len(rows) >= 2 * self.end_span else 0.0, [line])
        knot = float(knots[hinge_gains.argmax()])
        pair = [(*parent, Hinge(variable, knot, side)) for side in (1, -1)]
        return HingePair(line_gain + float(hinge_gains.max()), pair)

    def _add_linear_term(self, basis: FloatArray, column: FloatArray) -> tuple[float, FloatArray, FloatArray]:
        """Return the decrease in squared error from adding `column`, and the resulting basis and residual."""
        line = project_out(basis, column)
        residual = project_out(basis, self.target)
        if line @ line <= 1e-10 * np.square(column).sum():
            return 0.0, basis, residual
        line /= np.linalg.norm(line)
        projection = float(line @ residual)
        return projection**2, np.column_stack([basis, line]), residual - line * projection

    def run_forward_pass(self) -> list[HingeTerm]:
        """Return the terms, constant first, from greedily adding the pair of hinges with the largest gain."""
        terms: list[HingeTerm] = [()]
        min_gain = MIN_HINGE_GAIN * LeastSquaresFit(self._build_design_matrix(terms), self.target).error
        while len(terms) + 1 <= min(self.spec.max_terms, self.sample.n_measured - 2):
            basis = self.compute_basis(terms)
            pairs = [
                self._find_best_pair(basis, parent, variable)
                for parent in terms
                for variable in range(len(self.sample.variables))
                if len(parent) < self.spec.degree and all(factor.variable != variable for factor in parent)
            ]
            best = max(pairs, key=lambda pair: pair.gain)
            extended = self._extend_terms(terms, best.terms)
            if best.gain < min_gain or len(extended) == len(terms):
                break
            terms = extended
        return terms

    def _compute_gcv(self, terms: list[HingeTerm], error: float) -> float:
        """Return the generalised cross-validation score, MSE / (1 - (k + penalty × (k - 1) / 2) / n)², of k terms."""
        default_penalty = 3 if self.spec.degree > 1 else 2
        penalty = default_penalty if self.spec.penalty is None else self.spec.penalty
        dof_fraction = 1 - (len(terms) + penalty * (len(terms) - 1) / 2) / self.sample.n_measured
        return error / self.sample.weights.sum() / dof_fraction**2 if dof_fraction > 0 else np.inf

    def prune_terms(self, terms: list[HingeTerm]) -> PrunedTerms:
        """Repeatedly drop the least useful term, and return the subset with the lowest GCV."""
        # The R factor holds all that least squares needs, in about as many rows as there are terms.
        r_factor = np.linalg.qr(np.column_stack([self._build_design_matrix(terms), self.target])).R
        indices = list(range(len(terms)))
        subsets = []
        while True:
            fit = LeastSquaresFit(r_factor[:, indices], r_factor[:, -1])
            subset = [terms[index] for index in indices]
            subsets.append(PrunedTerms(self._compute_gcv(subset, fit.error), subset))
            if len(indices) == 1:
                return min(reversed(subsets), key=lambda option: option.gcv)  # a tie goes to the smallest subset
            del indices[1 + int(fit.removal_costs[1:].argmin())]  # never the constant

    def refine_knots(self, best: PrunedTerms) -> PrunedTerms:
        """Refit each knot given all the others, which were unknown when the forward pass chose it."""
        for _ in range(KNOT_PASSES):
            previous_gcv = best.gcv
            for site in dict.fromkeys(map(KnotSite.from_term, best.terms[1:])):
                for terms in self._list_alternatives(best.terms, site):
                    trial = self.prune_terms(terms)
                    if trial.gcv < best.gcv * (1 - 1e-9):
                        best = trial
            if best.gcv == previous_gcv:
                break
        return best

    def _list_alternatives(self, terms: list[HingeTerm], site: KnotSite) -> list[list[HingeTerm]]:
        """Return variants of a MARS model with one knot's terms replaced by a refitted pair or by mirrored hinges."""
        parent, variable, _ = site
        others = [term for term in terms if not term or KnotSite.from_term(term) != site]
        pair = self._find_best_pair(self.compute_basis(others), parent, variable).terms
        # A pair that only supplies a linear term can be replaced by the mirror of another hinge.
        siblings = (term[-1] for term in others[1:] if term[:-1] == parent and term[-1].variable == variable)
        mirrors = [(*parent, sibling._replace(side=-sibling.side)) for sibling in siblings]
        return [self._extend_terms(others, added) for added in (pair, mirrors) if added]

    def to_node(self, term: HingeTerm) -> Node:
        """Return the expression tree of one MARS term: a product of hinge functions and category indicators."""
        factors = []
        for index, knot, side in term:
            variable = self.sample.variables[index]
            factors.append(variable.node if variable.is_indicator else build_hinge(variable.node, knot, side))
        return build_product(*factors)


class MarsModel(EquationModel):
    @classmethod
    def find_equation(cls, spec: MarsSpec, sample: ScaledSample) -> EquationFitResult:
        """Fit multivariate adaptive regression splines (add hinges, prune, refine knots), and return the equation."""
        fitter = MarsFitter(sample, spec)
        gcv, terms = fitter.refine_knots(fitter.prune_terms(fitter.run_forward_pass()))
        body = sample.fit_terms([fitter.to_node(term) for term in sorted(terms[1:])])
        return EquationFitResult(build_unscaled_equation(sample, body), {"gcv": float(gcv) * sample.scale**2})
