"""The `equation` model type: a search across term families, repeated in each inner fold to score the search itself."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from matdesign.config.equations import EquationFamily, EquationSpec
from matdesign.config.expressions.tree import Node
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, build_unscaled_equation, fit_mean_equation
from matdesign.models.symbolic.equation import Equation
from matdesign.models.symbolic.printing import EquationPrinter
from matdesign.models.symbolic.sample import ScaledSample
from matdesign.models.symbolic.stepwise import CandidateEquation, StepwiseSearch, build_term_library, refine_candidate
from matdesign.results.models import FrontEquation

# The penalty for one symbol, as a fraction of BIC's penalty for one parameter.
SYMBOL_PENALTY = 0.2
# Refined constants are kept if they cut the held-out squared error by this fraction.
MIN_REFINEMENT_GAIN = 0.02
# A family's search ends once this many more terms have not improved its score.
MAX_STALE_STEPS = 4
CONDITIONS_PER_TERM = 3
# Squared errors below this are rounding error, and count as equal.
MIN_SQUARED_ERROR = 1e-18


@dataclass(frozen=True)
class SearchFolds:
    """`training` is the whole sample, then each inner fold's training rows. `held_out` is each fold's other rows."""

    training: list[ScaledSample]
    held_out: list[ScaledSample]

    @classmethod
    def from_sample(cls, sample: ScaledSample) -> "SearchFolds":
        """Split one output's data into cross-validation training and held-out sets, with the full data first."""
        parts = [sample.take(fold.training) for fold in sample.folds]
        return cls([sample, *parts], [sample.take(fold.held_out) for fold in sample.folds])

    def compute_error(self, bodies: Sequence[Node]) -> float:
        """Return the cross-validated mean squared error of expressions fitted per fold (after one to all the data)."""
        total = sum(part.compute_squared_error(body) for part, body in zip(self.held_out, bodies[1:], strict=True))
        return max(MIN_SQUARED_ERROR, total / float(sum(part.weights.sum() for part in self.held_out)))


@dataclass(frozen=True)
class ScoredEquation:
    """One step of a family's path, as it was fitted to the whole sample and scored on the inner folds."""

    family: EquationFamily
    sample: ScaledSample
    candidates: list[CandidateEquation]  # by training set
    body: Node
    error: float  # held out

    @cached_property
    def equation(self) -> Equation:
        """The candidate as a simplified equation in the user's names and units."""
        return build_unscaled_equation(self.sample, self.body)

    @cached_property
    def bic(self) -> float:
        """BIC per data point, with a penalty for each symbol that grows with the number of terms, as in AICc."""
        n = self.sample.n_measured
        mean_square = self.sample.compute_squared_error(self.body) / self.sample.weights.sum()
        full_fit = self.candidates[0]
        penalty = SYMBOL_PENALTY * np.log(n) / max(1, n - len(full_fit.terms) - 1)
        return float(np.log(max(MIN_SQUARED_ERROR, mean_square)) + penalty * full_fit.size)

    @property
    def score(self) -> float:
        """The log held-out error plus `bic`, since held-out error alone is too noisy on a few dozen mixes."""
        return round(float(np.log(self.error)) + self.bic, 8)


def _iter_family_path(family: EquationFamily, folds: SearchFolds, spec: EquationSpec) -> Iterator[ScoredEquation]:
    """Yield ever larger equations from a stepwise search over one family of terms, each with cross-validated error."""
    sample = folds.training[0]
    max_terms = max(2, sample.n_measured // CONDITIONS_PER_TERM)
    searches = (StepwiseSearch(part, build_term_library(family, part, spec)) for part in folds.training)
    full_path, *fold_paths = (search.iter_path(spec.max_size, max_terms) for search in searches)
    by_fold: list[CandidateEquation] = []
    scores: list[float] = []
    for full_fit in full_path:
        # A fold whose path has ended stays where it stopped.
        by_fold = [next(path, None) or by_fold[index] for index, path in enumerate(fold_paths)]
        candidates = [full_fit, *by_fold]
        error = folds.compute_error([candidate.body for candidate in candidates])
        entry = ScoredEquation(family, sample, candidates, full_fit.body, error)
        yield entry
        scores.append(entry.score)
        if len(scores) - np.argmin(scores) > MAX_STALE_STEPS:
            return


def _select_best_equation(entries: list[ScoredEquation], max_size: int) -> ScoredEquation:
    """Return the best-scoring equation within `max_size`, of those with a lower BIC than earlier ones in its search."""
    supported = [
        entry
        for index, entry in enumerate(entries)
        if all(entry.bic < earlier.bic for earlier in entries[:index] if earlier.family == entry.family)
    ]
    supported.sort(key=lambda entry: entry.score)
    return next(entry for entry in supported if entry.equation.size <= max_size)


def _refine_if_better(entry: ScoredEquation, folds: SearchFolds, max_size: int) -> ScoredEquation:
    """Return the equation with its nonlinear constants refitted if that clearly lowers held-out error, else as is."""
    bodies = list(map(refine_candidate, folds.training, entry.candidates))
    tuned = replace(entry, body=bodies[0], error=folds.compute_error(bodies))
    is_better = tuned.error < (1 - MIN_REFINEMENT_GAIN) * entry.error
    return tuned if is_better and tuned.equation.size <= max_size else entry


def _find_pareto_front(entries: list[ScoredEquation], selected: ScoredEquation, max_size: int) -> list[ScoredEquation]:
    """Return the equations that no smaller one beats on held-out error, and the selected one."""
    # An exact size needs the final equation, which is worth building only for the entries with good estimates.
    by_estimate = sorted(entries, key=lambda entry: (entry.candidates[0].size, entry.error))
    allowed = (entry for entry in _filter_nondominated(by_estimate, selected) if entry.equation.size <= max_size)
    return _filter_nondominated(sorted(allowed, key=lambda entry: (entry.equation.size, entry.error)), selected)


def _filter_nondominated(ordered: list[ScoredEquation], selected: ScoredEquation) -> list[ScoredEquation]:
    """From equations sorted by size, keep those with a lower error than all before them, and the selected one."""
    running_min = np.minimum.accumulate([np.inf, *(entry.error for entry in ordered)])
    pairs = zip(ordered, running_min, strict=False)
    return [entry for entry, min_error in pairs if entry.error < min_error or entry is selected]


def _build_pareto_row(entry: ScoredEquation, selected: ScoredEquation) -> FrontEquation:
    return {
        "size": entry.equation.size,
        "inner_rmse": entry.error**0.5 * entry.sample.scale,
        "family": entry.family,
        "chosen": entry is selected,
        "equation": EquationPrinter(entry.equation).to_text()[-1],
    }


class EquationSearchModel(EquationModel):
    uses_worker_pool = True

    @classmethod
    def find_equation(cls, spec: EquationSpec, sample: ScaledSample) -> EquationFitResult:
        """Search several families of terms stepwise, and return the best equation by held-out error and BIC."""
        if not sample.folds:
            return fit_mean_equation(sample)
        folds = SearchFolds.from_sample(sample)
        entries = [entry for family in dict.fromkeys(spec.families) for entry in _iter_family_path(family, folds, spec)]
        best = _select_best_equation(entries, spec.max_size)
        selected = _refine_if_better(best, folds, spec.max_size)
        entries = [selected if entry is best else entry for entry in entries]
        rows = [_build_pareto_row(entry, selected) for entry in _find_pareto_front(entries, selected, spec.max_size)]
        return EquationFitResult(selected.equation, {"family": selected.family, "front": rows})
