"""Response surfaces and Scheffé mixture models, with stepwise term selection and ANOVA tables."""

from collections import Counter
from dataclasses import dataclass
from functools import cached_property
from itertools import combinations, combinations_with_replacement
from math import comb
from typing import NamedTuple

import numpy as np
from scipy.special import fdtrc

from matdesign.config.equations import PolynomialSpec
from matdesign.config.expressions.algebra import build_product, build_sum, build_weighted_sum, expand_polynomial
from matdesign.config.expressions.tree import Node
from matdesign.errors import SpecError
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, finalize_equation
from matdesign.models.symbolic.sample import LeastSquaresFit, ScaledSample, compute_gains, orthonormalize
from matdesign.results.models import AnovaRow, CoefficientRow, EquationDiagnostics, FTest
from matdesign.utils.arrays import FloatArray

MAX_POLYNOMIAL_TERMS = 5000

Monomial = tuple[int, ...]  # the variables multiplied, in ascending order


class SumOfSquares(NamedTuple):
    sum_of_squares: float
    df: int


def _compute_f_test(source: SumOfSquares, error_term: SumOfSquares | None) -> FTest:
    if error_term is None or min(error_term.sum_of_squares, error_term.df, source.df) <= 0:
        return {"f": None, "p": None}
    ratio = source.sum_of_squares / source.df / (error_term.sum_of_squares / error_term.df)
    return {"f": ratio, "p": float(fdtrc(source.df, error_term.df, ratio))}


def _build_anova_row(name: str, source: SumOfSquares, error_term: SumOfSquares | None = None) -> AnovaRow:
    (squares, df), test = source, _compute_f_test(source, error_term)
    return {"source": name, "sum_of_squares": squares, "df": df, "mean_square": squares / df if df else None, **test}


def _build_tables(sample: ScaledSample, fit: LeastSquaresFit, labels: list[str], n_parts: int) -> EquationDiagnostics:
    """Return a regression's coefficient and ANOVA tables, by specimen as design-of-experiments packages do."""
    values = sample.conditions.values
    pure_error = SumOfSquares(sample.conditions.aggregate_replicates(values)[1], len(values) - len(sample))
    lack_of_fit = SumOfSquares(fit.error * sample.scale**2, len(sample) - len(labels))
    residual = SumOfSquares(lack_of_fit.sum_of_squares + pure_error.sum_of_squares, lack_of_fit.df + pure_error.df)
    total = SumOfSquares(float(np.square(values - values.mean()).sum()), len(values) - 1)
    model = SumOfSquares(max(0.0, total.sum_of_squares - residual.sum_of_squares), len(labels) - 1)

    rows = [_build_anova_row("model", model, error_term=residual), _build_anova_row("residual", residual)]
    if pure_error.df and lack_of_fit.df:
        rows.append(_build_anova_row("lack of fit", lack_of_fit, error_term=pure_error))
        rows.append(_build_anova_row("pure error", pure_error))
    rows.append(_build_anova_row("total", total))
    return {"coefficients": _build_coefficient_rows(fit, labels, n_parts, residual, sample.scale), "anova": rows}


def _build_coefficient_rows(
    fit: LeastSquaresFit, labels: list[str], n_parts: int, residual: SumOfSquares, scale: float
) -> list[CoefficientRow]:
    """Return each term's coefficient, standard error and F test. Mixture proportions get no test: it is meaningless."""
    terms = zip(labels, fit.coefficients.tolist(), fit.variances.tolist(), fit.removal_costs.tolist(), strict=True)
    return [
        {
            "term": label,
            "coefficient": coefficient * scale,
            "standard_error": (variance * residual.sum_of_squares / residual.df) ** 0.5 if residual.df else None,
            **_compute_f_test(SumOfSquares(loss * scale**2, 1), residual if index >= n_parts else None),
        }
        for index, (label, coefficient, variance, loss) in enumerate(terms)
    ]


@dataclass(frozen=True)
class ResponseSurface:
    sample: ScaledSample
    spec: PolynomialSpec
    mixture_indices: list[int]  # the variables that make up a mixture

    @cached_property
    def coded_variables(self) -> list[Node]:
        """The inputs' rescaled expressions: mixture parts as proportions, other numbers -1 to 1, indicators as is."""
        nodes: list[Node] = []
        for index, (variable, x) in enumerate(zip(self.sample.variables, self.sample.x.T, strict=True)):
            if index in self.mixture_indices:
                nodes.append(build_product(variable.scale / self.sample.domain.total, variable.node))
            elif variable.is_indicator:
                nodes.append(variable.node)
            else:
                nodes.append(build_product(2 / np.ptp(x), build_sum(variable.node, -(x.min() + x.max()) / 2)))
        return nodes

    @property
    def forced_terms(self) -> list[Monomial]:
        """The terms that are always selected: the constant or, since they sum to 1, a mixture's parts."""
        return [(part,) for part in self.mixture_indices] or [()]

    @cached_property
    def terms(self) -> list[Monomial]:
        """All candidate monomials, without powers too high for an input's level count or two levels of one category."""
        variables, degree = self.sample.variables, self.spec.degree
        if (count := comb(len(variables) + degree, degree)) > MAX_POLYNOMIAL_TERMS:
            raise SpecError(f"A polynomial of degree {degree} has {count:,} terms here. Lower `degree`.")
        columns = enumerate(self.sample.x.T)
        max_powers = [1 if index in self.mixture_indices else len(np.unique(x)) - 1 for index, x in columns]
        candidates = [
            term
            for order in range(1, degree + 1)
            for term in combinations_with_replacement(range(len(variables)), order)
            if all(term.count(index) <= max_powers[index] for index in term)
            and len({variables[index].column for index in term}) == len(set(term))
        ]
        return list(dict.fromkeys(self.forced_terms + candidates))

    @cached_property
    def design(self) -> FloatArray:
        """The weighted design matrix, with a column for every candidate polynomial term."""
        coded = self.sample.evaluate_terms(self.coded_variables)
        return np.column_stack([coded[:, list(term)].prod(axis=1) * self.sample.sqrt_weights for term in self.terms])

    @cached_property
    def parents(self) -> list[set[int]]:
        """For each term, the indices of the lower-order terms that divide it, except the constant."""
        position = {term: index for index, term in enumerate(self.terms)}
        return [
            {position[part] for order in range(1, len(term)) for part in combinations(term, order)}
            for term in self.terms
        ]

    def fit(self, selected: list[int]) -> LeastSquaresFit:
        """Return the weighted least-squares fit of the polynomial terms at the indices `selected`."""
        return LeastSquaresFit(self.design[:, selected], self.sample.y * self.sample.sqrt_weights)

    def _filter_estimable(self, selected: list[int]) -> list[int]:
        """Return the `selected` terms that are linearly independent of those before them."""
        return [selected[index] for index in orthonormalize(self.design[:, selected])[0]]

    def _compute_criterion(self, selected: list[int]) -> float:
        """Return the `selected` terms' BIC or AICc. n counts replicate groups, as specimens are not independent."""
        n, k = self.sample.n_measured, len(selected)
        if n - k < 2:
            return np.inf
        penalty = k * np.log(n) if self.spec.criterion == "bic" else 2 * k * n / (n - k - 1)
        return float(n * np.log(self.fit(selected).error) + penalty)

    def _list_additions(self, selected: list[int], fit: LeastSquaresFit) -> list[list[int]]:
        """Return forward stepwise candidates: the selection plus one promising term and its lower-order terms."""
        squared_norms = np.einsum("ij,ij->j", self.design, self.design)
        gains = compute_gains(fit.residual @ self.design, squared_norms, fit.basis.T @ self.design)
        has_parents = [parents <= set(selected) for parents in self.parents]
        added = {*np.argsort(-gains, kind="stable")[:3].tolist(), int(np.where(has_parents, gains, 0.0).argmax())}
        return [self._filter_estimable(sorted({*selected, index, *self.parents[index]})) for index in sorted(added)]

    def _list_removals(self, selected: list[int], fit: LeastSquaresFit) -> list[list[int]]:
        """Return a list of the selection minus its least useful term that is not forced or in a higher one, or []."""
        required = set(range(len(self.forced_terms))).union(*(self.parents[index] for index in selected))
        for position in np.argsort(fit.removal_costs):
            if selected[position] not in required:
                return [selected[:position] + selected[position + 1 :]]
        return []

    def _run_stepwise_search(self, selected: list[int]) -> list[int]:
        """Add or remove a polynomial term while that lowers BIC or AICc, and return the final selection."""
        while True:
            fit = self.fit(selected)
            neighbors = self._list_additions(selected, fit) + self._list_removals(selected, fit)
            best = min(neighbors, key=self._compute_criterion)
            if not self._compute_criterion(best) < self._compute_criterion(selected) - 1e-6:
                return selected
            selected = best

    def select_terms(self) -> list[int]:
        """Return the indices of the polynomial terms to keep: the better of two stepwise searches, if any is set."""
        all_terms = list(range(len(self.terms)))
        if self.spec.criterion == "none":
            return self._filter_estimable(all_terms)
        forced = all_terms[: len(self.forced_terms)]
        linear = [index for index in all_terms if len(self.terms[index]) < 2]
        selections = (self._run_stepwise_search(self._filter_estimable(start)) for start in (forced, linear))
        return min(selections, key=self._compute_criterion)

    def format_term(self, term: Monomial) -> str:
        powers = Counter(self.sample.variables[index].label for index in term)
        return " × ".join(name + ("", "²", "³")[count - 1] for name, count in powers.items()) or "constant"


class PolynomialModel(EquationModel):
    @classmethod
    def find_equation(cls, spec: PolynomialSpec, sample: ScaledSample) -> EquationFitResult:
        sample = sample.with_mixture(spec.mixture) if spec.mixture else sample
        surface = ResponseSurface(sample, spec, [] if spec.mixture == [] else sample.mixture_indices)
        selected = surface.select_terms()
        fit = surface.fit(selected)
        terms = [surface.terms[index] for index in selected]
        products = (build_product(*(surface.coded_variables[index] for index in term)) for term in terms)
        body = build_weighted_sum(fit.coefficients, products)
        labels, n_parts = list(map(surface.format_term, terms)), len(surface.mixture_indices)
        # Synthetic rows would overstate the degrees of freedom.
        findings: EquationDiagnostics = _build_tables(sample, fit, labels, n_parts) if sample.measured.all() else {}
        findings["mixture"] = [sample.variables[index].label for index in surface.mixture_indices]
        findings["selected"] = spec.criterion != "none"
        return EquationFitResult(finalize_equation(sample, expand_polynomial(sample.to_user_units(body))), findings)
