"""The term libraries, stepwise search and constant refinement of the `equation` model type."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace
from itertools import combinations
from typing import NamedTuple

import numpy as np

from matdesign.config.equations import ARITHMETIC_OPERATIONS, EquationFamily, EquationSpec, GepSettings
from matdesign.config.expressions import algebra
from matdesign.config.expressions.algebra import build_hinge, build_power, build_product, build_sum, build_weighted_sum
from matdesign.config.expressions.numeric import bound_expression
from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, Operation
from matdesign.models.symbolic.formula import ConstantFitter
from matdesign.models.symbolic.sample import LeastSquaresFit, ScaledSample
from matdesign.utils.arrays import FloatArray, IntArray

KNOT_QUANTILES = (0.2, 0.35, 0.5, 0.65, 0.8)
MAX_SWAPS = 3
# The fraction of a term's squared norm that must lie outside the span of the others.
MIN_TERM_UNEXPLAINED = 1e-6
# A term may reach this many times its root mean square within the ranges. Beyond that, few mixes determine it.
MAX_PEAK_TO_RMS = 15.0
REFINEMENT_STEPS = 6
# This is enough for an exponent or a knot, and too few to expose the minimiser's rounding error.
REFINEMENT_DIGITS = 4
# A lower power of a base that can be zero is nearly a step function, in a gap where nothing was tested.
MIN_EXPONENT = 0.25

FactorProduct = tuple[int, ...]  # the indices of the factors multiplied, in ascending order


@dataclass(frozen=True)
class TermLibrary:
    """A term is a product of up to `degree` of the factors."""

    factors: list[Node]
    degree: int


def _build_curve_factors(node: Node, x: FloatArray) -> list[Node]:
    """Return a variable's square, square root, reciprocal and log (offset unless positive), if it has 3+ values."""
    if len(np.unique(x)) < 3:
        return []
    positive = node if x.min() > 0 else build_sum(node, 0.1)
    return [build_power(node, 2), build_power(node, 0.5), build_power(node, -1), Call("log", (positive,))]


def _build_hinge_factors(node: Node, x: FloatArray) -> list[Node]:
    """Return the expressions max(0, x - knot) and min(x, knot) of a variable, for knots at its interior quantiles."""
    factors: list[Node] = []
    for knot in np.unique(np.quantile(x, KNOT_QUANTILES, method="nearest")).tolist():
        if x.min() < knot < x.max():
            factors += [build_hinge(node, knot, 1), Call("min", (node, Number(knot)))]
    return factors


def build_term_library(family: EquationFamily, sample: ScaledSample, spec: EquationSpec) -> TermLibrary:
    """Return the expressions that a stepwise search may multiply into terms: inputs, log age and `family`'s extras."""
    columns = list(zip(sample.nodes, sample.x.T, strict=True))
    ages = [variable.node for variable in sample.variables if variable.column.role == "age"]
    factors = sample.nodes + [Call("log", (age,)) for age in ages]
    if family in ("created", "hinges"):
        factors += [factor for node, x in columns for factor in _build_curve_factors(node, x)]
    if family == "hinges":
        factors += [factor for node, x in columns for factor in _build_hinge_factors(node, x)]
    if family == "genes":
        from matdesign.models.symbolic.gep import evolve_genes  # numba loads only if this family is asked for

        functions: list[Operation] = [*ARITHMETIC_OPERATIONS, *ARITHMETIC_OPERATIONS, "sqrt", "log", "exp"]
        factors += evolve_genes(sample, sample.nodes, GepSettings(functions=functions, evaluations=spec.evaluations))
    degree = {"linear": 1, "polynomial": 2, "created": 3, "hinges": 3, "genes": 2}[family]
    return TermLibrary([factor for factor in dict.fromkeys(factors) if sample.is_defined(factor)], degree)


@dataclass(frozen=True)
class CandidateEquation:
    terms: list[Node]  # the constant first
    weights: FloatArray
    size: int

    @property
    def body(self) -> Node:
        """The equation's expression tree: the weighted sum of its terms."""
        return build_weighted_sum(self.weights, self.terms)


def _compute_factor_size(factor: Node, indicators: Collection[Node]) -> int:
    """Return how many expression nodes `factor` adds to a product. 1/x is a division, and an indicator a comparison."""
    joined = algebra.count_nodes(algebra.collect_like_terms(build_product(2, factor))) - 1
    return joined + 2 if factor in indicators else joined


class MoveScores(NamedTuple):
    """The effect of each product of a parent and a factor, ordered by parent and then by factor.

    Row 0 adds the product to the equation. Any other row substitutes it for the term with that index.
    """

    parents: list[FactorProduct]
    size_change: IntArray  # (terms, products) of the equation's size
    error_change: FloatArray  # (terms, products) of the log of its squared error; infinite if it would grow too large


class StepwiseSearch:
    """A search that repeatedly adds the term with the largest gain per symbol, and then tries swapping terms."""

    def __init__(self, sample: ScaledSample, library: TermLibrary) -> None:
        """Precompute the values, bounds and sizes of the factors from which a stepwise regression builds terms."""
        self.sample = sample
        self.library = library
        self.factors = sample.evaluate_terms(library.factors)
        self.target = sample.y * sample.sqrt_weights
        self.max_abs = sample.compute_max_abs(library.factors)
        indicators = {variable.node for variable in sample.variables if variable.is_indicator}
        self.sizes = np.array([_compute_factor_size(factor, indicators) for factor in library.factors])

    def _build_design_matrix(self, terms: list[FactorProduct]) -> FloatArray:
        return np.column_stack([self.factors[:, list(term)].prod(axis=1) * self.sample.sqrt_weights for term in terms])

    def _compute_cost(self, term: FactorProduct) -> int:
        """Return an equation term's size in expression tree nodes, including its coefficient and its sign."""
        return int(self.sizes[list(term)].sum()) + 2

    def _build_equation_from_terms(self, terms: list[FactorProduct], fit: LeastSquaresFit) -> CandidateEquation:
        nodes = [build_product(*(self.library.factors[factor] for factor in term)) for term in terms]
        return CandidateEquation(nodes, fit.coefficients, 1 + sum(map(self._compute_cost, terms[1:])))

    def _list_parents(self, terms: list[FactorProduct]) -> list[FactorProduct]:
        """Return the products that one more factor can extend to a new term: inputs, and parts of current terms."""
        parts = [part for term in terms for order in range(len(term) + 1) for part in combinations(term, order)]
        inputs = [(index,) for index in range(len(self.sample.variables))]
        return [part for part in dict.fromkeys(parts + inputs) if len(part) < self.library.degree]

    def _score_moves(self, terms: list[FactorProduct], fit: LeastSquaresFit, max_size: int) -> MoveScores:
        """Return the change in equation size and log error from adding each candidate term, or swapping it in."""
        parents = self._list_parents(terms)
        sizes = np.add.outer(list(map(self._compute_cost, parents)), self.sizes).ravel()
        costs = np.array([0, *map(self._compute_cost, terms[1:])])
        size_change = sizes - costs[:, None]
        error_change = np.log(self._compute_move_errors(parents, fit) / fit.error)
        error_change[1 + costs.sum() + size_change > max_size] = np.inf
        return MoveScores(parents, size_change, error_change)

    def _compute_move_errors(self, parents: list[FactorProduct], fit: LeastSquaresFit) -> FloatArray:
        """Return the squared error after adding each candidate term or swapping it in, by projection, not refitting."""
        columns = self._build_design_matrix(parents)
        squared_norms = (np.square(columns).T @ np.square(self.factors)).ravel()  # of the products
        vectors = np.column_stack([fit.basis, fit.residual])
        projections = (vectors[:, :, None] * columns[:, None]).reshape(len(vectors), -1).T @ self.factors
        projections = projections.reshape(vectors.shape[1], -1)  # (terms + 1, products)
        on_basis, on_residual = projections[:-1], projections[-1]
        # Dropping a term removes from the span the direction that it alone supplies. Row 0 drops nothing.
        directions = fit.r_inverse / np.sqrt(fit.variances)[:, None]
        directions[0] = 0
        on_dropped = directions @ on_basis
        target_part = (directions @ (fit.basis.T @ self.target))[:, None]  # the target's part along those directions
        unexplained = squared_norms - np.square(on_basis).sum(axis=0) + np.square(on_dropped)
        max_abs = np.outer([self.max_abs[list(parent)].prod() for parent in parents], self.max_abs).ravel()
        is_bounded = np.square(max_abs) * self.sample.weights.sum() <= MAX_PEAK_TO_RMS**2 * squared_norms
        usable = is_bounded & (unexplained > MIN_TERM_UNEXPLAINED * squared_norms)
        gains = np.square(on_residual + on_dropped * target_part) / np.where(usable, unexplained, np.inf)
        return np.maximum(fit.error + np.square(target_part) - gains, 1e-9 * fit.error)

    def _get_candidate_term_factors(self, moves: MoveScores, index: int) -> FactorProduct:
        parent, factor = divmod(index, len(self.sizes))
        return tuple(sorted((*moves.parents[parent], factor)))

    def _find_best_swap(self, moves: MoveScores, penalty: float) -> tuple[int, FactorProduct] | None:
        """Return the index of the best term to replace and its replacement; None if no swap beats the size penalty."""
        value = (moves.error_change + penalty * moves.size_change).round(9)[1:]  # rounded, so that equal products tie
        if not value.min() < -1e-6:
            return None
        row, index = divmod(int(value.argmin()), value.shape[1])
        return row + 1, self._get_candidate_term_factors(moves, index)

    def iter_path(self, max_size: int, max_terms: int) -> Iterator[CandidateEquation]:
        """Yield equations with one more term each, from the constant until a limit is reached or no term helps."""
        terms: list[FactorProduct] = [()]
        penalty = 0.0  # the last term's gain per symbol, which a swap must match
        swaps_left = 0
        while True:
            fit = LeastSquaresFit(self._build_design_matrix(terms), self.target)
            moves = self._score_moves(terms, fit, max_size)
            if swaps_left and (swap := self._find_best_swap(moves, penalty)):
                position, term = swap
                terms[position] = term
                swaps_left -= 1
                continue
            yield self._build_equation_from_terms(terms, fit)
            change_per_symbol = moves.error_change[0] / moves.size_change[0]
            best = int(change_per_symbol.round(9).argmin())
            term, penalty = self._get_candidate_term_factors(moves, best), -change_per_symbol[best]
            is_exact = fit.error < 1e-14 * (self.target @ self.target)
            if penalty < 1e-6 or len(terms) >= max_terms or is_exact:
                return
            terms.append(term)
            swaps_left = MAX_SWAPS


class FreeConstants:
    """Assigns a name to each constant that can vary. A factor that occurs in several terms has one set of constants."""

    def __init__(self, sample: ScaledSample) -> None:
        """Start an empty registry of the numbers in an expression that become named, fittable parameters."""
        self.box = sample.box
        self.names: dict[tuple[Node, float], Name] = {}

    def _get_or_assign_name(self, parent: Node, value: float) -> Name:
        return self.names.setdefault((parent, value), Name(f"c{len(self.names)}"))

    @property
    def zero_base_exponents(self) -> list[str]:
        """The names of the exponents of powers whose base can be zero."""
        calls = [(parent, name) for (parent, _), name in self.names.items() if isinstance(parent, Call)]
        powers = [(call.operands[0], name) for call, name in calls if call.function in ("sqrt", "power")]
        return [name.name for base, name in powers if bound_expression(base, self.box)[0] == 0]

    def parameterize_node(self, node: Node) -> Node:
        """Replace an expression's numbers by fittable names, except 0, 1 and exponents of possibly negative bases."""
        match node:
            case Call("sqrt", (base,)):
                return Call("power", (self.parameterize_node(base), self._get_or_assign_name(node, 0.5)))
            case Call("power", (base, exponent)) if bound_expression(base, self.box)[0] < 0:
                return Call("power", (self.parameterize_node(base), exponent))
            case Call(_, operands) | Chain(_, operands):
                return replace(node, operands=tuple(self._parameterize_operand(node, operand) for operand in operands))
        return node

    def _parameterize_operand(self, parent: Node, operand: Node) -> Node:
        if isinstance(operand, Number) and operand.value not in (0, 1):
            return self._get_or_assign_name(parent, operand.value)
        return self.parameterize_node(operand)


def refine_candidate(sample: ScaledSample, candidate: CandidateEquation) -> Node:
    """Return an equation with its inner constants (exponents, knots) refitted; as is if that may extrapolate badly."""
    free = FreeConstants(sample)
    terms = [free.parameterize_node(term) for term in candidate.terms[1:]]
    if not free.names or len(free.names) + len(candidate.terms) > sample.n_measured // 2:
        return candidate.body
    constants = _fit_term_constants(sample, terms, {name.name: value for (_, value), name in free.names.items()})
    if any(abs(constants[name]) < MIN_EXPONENT for name in free.zero_base_exponents):
        return candidate.body
    numbers = {name: algebra.round_constants(Number(value), REFINEMENT_DIGITS) for name, value in constants.items()}
    terms = [algebra.substitute_names(term, numbers) for term in terms]
    rms = np.sqrt(np.square(sample.evaluate_terms(terms)).mean(axis=0))
    is_bounded = (sample.compute_max_abs(terms) <= MAX_PEAK_TO_RMS * rms).all()
    return sample.fit_terms(terms) if is_bounded else candidate.body


def _fit_term_constants(sample: ScaledSample, terms: list[Node], initial: dict[str, float]) -> dict[str, float]:
    """Return the constants inside `terms` after a few Levenberg-Marquardt steps from `initial`."""
    weights = [f"w{index}" for index in range(1 + len(terms))]
    body = build_sum(*(build_product(Name(weight), term) for weight, term in zip(weights, [1.0, *terms], strict=True)))
    fitter = ConstantFitter(body, weights + list(initial), sample.named_values, sample.y, sample.sqrt_weights)
    start = np.array([initial[name] for name in fitter.nonlinear_names])
    solution = fitter.minimize_error(start, REFINEMENT_STEPS * (len(initial) + 1))
    return initial | dict(zip(fitter.nonlinear_names, solution.tolist(), strict=True))
