"""Search for totals, ratios and weighted sums among the inputs that are independent and unlikely to be coincidences."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import combinations, product

import numpy as np

from matdesign.data.columns import Columns
from matdesign.data.mixes import find_inlier_rows
from matdesign.data.screening.relations import (
    InputRelation,
    compute_relation_gradient,
    is_linearly_independent,
    round_coefficients,
)
from matdesign.data.training_set import rank_unique_rows
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray

# The largest and the RMS residual that rounding may cause, as fractions of the dependent column's range.
RELATION_TOLERANCE, RMS_TOLERANCE = 0.07, 0.03
WEIGHTED_SUM_TOLERANCE = 0.02
MAX_RELATION_TERMS = 4
MAX_RATIO_CANDIDATES = 400_000  # of one shape
MAX_PROPOSALS = 40  # of one shape
MIN_EXTRA_ROWS = 4

# The minimum log odds against a coincidence, allowing for the number of candidates tried.
MIN_LOG_EVIDENCE = 4.0
COLUMN_PENALTY = 3.0
MIN_RELATION_ROWS = 4
SCREENING_ROWS = 32  # totals and ratios are first screened on this many rows
FITTING_ROWS = 600  # the best are then ranked on this many
MAX_INFORMATIVE_ROWS = 30  # more add no evidence
# From this many rows on, one of them may break a relation, and one more in every hundred.
MIN_ROWS_FOR_OUTLIERS = 12
EXACT_FIT_TOLERANCE = 0.005  # a residual under this fraction of the range counts as zero


@dataclass(frozen=True)
class ProposedRelation:
    relation: InputRelation
    log_n_candidates: float  # the log of the number of candidates of its shape
    n_fitted: int = 1  # the number of fitted coefficients
    tolerance: float = RELATION_TOLERANCE


def _build_subset_matrix(width: int, size: int) -> FloatArray:
    """Return the 0/1 membership matrix (width, subsets) of all subsets of `size` columns."""
    indices = np.array(list(combinations(range(width), size)), dtype=int).reshape(math.comb(width, size), size)
    members = np.zeros((len(indices), width))
    np.put_along_axis(members, indices, 1.0, axis=1)
    return members.T


def _build_contiguous_subsets(width: int) -> FloatArray:
    """Return the 0/1 membership matrix (width, runs) of all runs of two or more adjacent columns."""
    starts, ends = np.triu_indices(width, 1)
    column = np.arange(width)[:, None]
    return ((starts <= column) & (column <= ends)).astype(float)


def _get_subset_members(subset: FloatArray) -> tuple[int, ...]:
    """Return the column indices that a 0/1 membership vector selects."""
    return tuple(np.flatnonzero(subset).tolist())


def _select_best_candidates(errors: FloatArray) -> IntArray:
    """Return the array indices of the candidate formulas with the smallest errors under the tolerance, best first."""
    indices = np.argwhere(errors < RMS_TOLERANCE)
    return indices[np.argsort(errors[tuple(indices.T)], kind="stable")[:MAX_PROPOSALS]]


def _propose_totals(rows: FloatArray) -> Iterator[ProposedRelation]:
    """Yield candidate relations in which a few columns, or a run of adjacent ones, add up to a near-constant total."""
    width = rows.shape[1]
    spans = np.ptp(rows, axis=0)
    sizes = [size for size in range(2, MAX_RELATION_TERMS + 1) if 0 < math.comb(width, size) * width < 1e6]
    for members in [*(_build_subset_matrix(width, size) for size in sizes), _build_contiguous_subsets(width)]:
        sums = rows @ members
        max_spans = (members * spans[:, None]).max(axis=0)
        errors = np.divide(sums.std(axis=0), max_spans, out=np.ones(len(max_spans)), where=max_spans > 0)
        for (index,) in _select_best_candidates(errors):
            dependent = int((members[:, index] * spans).argmax())
            parts = tuple(part for part in _get_subset_members(members[:, index]) if part != dependent)
            relation = InputRelation(dependent, parts, (-1.0,) * len(parts), float(np.median(sums[:, index])))
            yield ProposedRelation(relation, math.log(len(max_spans)))


def _propose_ratios(rows: FloatArray) -> Iterator[ProposedRelation]:
    """Yield candidate relations in which a column is a multiple of a ratio of column sums, as in w/b = w / (c + s)."""
    width = rows.shape[1]
    for n_numerator, n_denominator in product(range(MAX_RELATION_TERMS + 1), repeat=2):
        n_candidates = math.comb(width, n_numerator) * math.comb(width, n_denominator) * width
        if 0 < n_candidates <= MAX_RATIO_CANDIDATES and 0 < n_numerator + n_denominator <= MAX_RELATION_TERMS + 2:
            for relation in _fit_ratios(rows, n_numerator, n_denominator):
                yield ProposedRelation(relation, math.log(n_candidates))


def _fit_ratios(rows: FloatArray, n_numerator: int, n_denominator: int) -> Iterator[InputRelation]:
    """Yield the best least-squares fits of column = factor × (sum of columns) / (sum of columns), for given sizes."""
    width = rows.shape[1]
    spans = np.ptp(rows, axis=0)
    top_sets, bottom_sets = _build_subset_matrix(width, n_numerator), _build_subset_matrix(width, n_denominator)
    numerators, denominators = _compute_subset_sums(rows, top_sets), _compute_subset_sums(rows, bottom_sets)
    with np.errstate(all="ignore"):
        products = rows.T[:, :, None] * denominators  # (dependents, rows, bottoms)
        norms = np.linalg.norm(numerators, axis=0)
        projections = products.mT @ (numerators / norms)  # (dependents, bottoms, tops)
        unexplained = np.square(products).sum(axis=1)[..., None] - np.square(projections)
        errors = np.sqrt(unexplained.clip(0)) / np.outer(spans, np.linalg.norm(denominators, axis=0))[..., None]
    on_both_sides = top_sets[:, None, :] + bottom_sets[:, :, None] > 0
    errors[(projections == 0) | on_both_sides] = np.inf
    errors[:, denominators.min(axis=0) <= 0] = np.inf
    if n_denominator == 1:  # if c = a / b then also b = a / c: the ratio is the smaller
        sizes = np.abs(rows).mean(axis=0)
        errors[(sizes[:, None] > sizes) & (spans > 0)] = np.inf
    if (n_numerator, n_denominator) == (1, 0):  # of one dose in two units, the later column follows the earlier
        errors[:, 0][np.triu_indices(width)] = np.inf
    for dependent, bottom, top in _select_best_candidates(errors).tolist():
        factor = float(projections[dependent, bottom, top] / norms[top])
        parts, divisors = _get_subset_members(top_sets[:, top]), _get_subset_members(bottom_sets[:, bottom])
        yield InputRelation(dependent, parts, (factor,) * n_numerator, 0.0 if parts else factor, divisors)


def _compute_subset_sums(rows: FloatArray, members: FloatArray) -> FloatArray:
    """Return each row's sum over each column subset in a 0/1 membership matrix, or 1 for the empty subset."""
    return rows @ members if members.any() else np.ones((len(rows), 1))


def _propose_weighted_sums(rows: FloatArray, free: list[int]) -> Iterator[ProposedRelation]:
    """Yield candidate linear relations among columns, such as a fixed volume, from directions of near-zero variance."""
    spans = np.ptp(rows, axis=0)
    free = [index for index in free if spans[index] > 0]
    if len(rows) < len(free) + MIN_EXTRA_ROWS:
        return
    scaled = (rows - rows.mean(axis=0)) / np.where(spans > 0, spans, 1)
    covariance = scaled.T @ scaled / (len(rows) - len(free))
    dependents = []
    while len(free) > 1:
        variances, directions = np.linalg.eigh(covariance[np.ix_(free, free)])
        if variances[0] > (WEIGHTED_SUM_TOLERANCE / 2) ** 2:
            break
        dependents.append(free.pop(int(np.abs(directions[:, 0]).argmax())))
    for dependent in dependents:
        slopes = np.linalg.lstsq(scaled[:, free], scaled[:, dependent])[0]
        parts = [part for part, slope in zip(free, slopes, strict=True) if abs(slope) > WEIGHTED_SUM_TOLERANCE / 4]
        weights = np.linalg.lstsq(scaled[:, parts], scaled[:, dependent])[0] * spans[dependent] / spans[parts]
        constant = float((rows[:, dependent] - rows[:, parts] @ weights).mean())
        relation = InputRelation(dependent, tuple(parts), tuple(weights.tolist()), constant)
        yield ProposedRelation(relation, math.log(rows.shape[1]) * 2, len(parts) + 1, WEIGHTED_SUM_TOLERANCE)


def find_input_relations(columns: Columns, inputs: FloatArray) -> list[InputRelation]:
    """Return the equations, such as fixed totals or ratios, that the table's controllable numeric inputs satisfy."""
    if not columns.keep_relations:
        return []
    indices = [i for i, column in enumerate(columns.inputs) if column.role == "set" and column.categories is None]
    rows = inputs[find_inlier_rows(columns, inputs)]
    return [relation.reindex(indices) for relation in find_relations(rows[:, indices])]


def find_relations(values: FloatArray) -> tuple[InputRelation, ...]:
    """Return independent equations (totals, ratios, weighted sums) among a matrix's columns. NaN rows are skipped."""
    complete = values[~np.isnan(values).any(axis=1)]
    return _find_relations_cached(complete.tobytes(), values.shape[1]) if len(complete) and values.shape[1] >= 2 else ()


@lru_cache(maxsize=8)
def _find_relations_cached(content: bytes, width: int) -> tuple[InputRelation, ...]:
    """Return the equations among the columns of a float64 matrix given as bytes; cached, as each stage repeats it."""
    rows = np.frombuffer(content).reshape(-1, width)
    rows = rows[np.unique(rank_unique_rows(rows), return_index=True)[1]]
    if len(rows) < MIN_RELATION_ROWS:
        return ()
    sample = np.random.default_rng(0).permutation(rows)[:FITTING_ROWS]
    # A single outlier leaves one of the two halves clean.
    halves = [sample[::2], sample[1::2]] if len(rows) >= MIN_ROWS_FOR_OUTLIERS else [sample]
    varied = np.flatnonzero(np.ptp(rows, axis=0) > 0)
    used = np.flatnonzero(rows.any(axis=0))
    simple = [
        replace(proposal, relation=proposal.relation.reindex(columns.tolist()))
        for propose, columns in ((_propose_totals, varied), (_propose_ratios, used))
        for half in halves
        for proposal in propose(half[:SCREENING_ROWS, columns])
    ]

    def propose_weighted(columns: list[int]) -> list[ProposedRelation]:
        """Return candidate linear relations among `columns`, fitted to the row sample and to each half of it."""
        return [proposal for part in (sample, *halves) for proposal in _propose_weighted_sums(part, columns)]

    accepted = _select_relations(simple + propose_weighted(list(range(width))), sample, rows, [])
    # Removing the accepted dependents may reveal a weighted sum that they had masked.
    free = [index for index in range(width) if all(index != relation.dependent for relation in accepted)]
    return tuple(_select_relations(propose_weighted(free) if accepted else [], sample, rows, accepted))


def _get_max_outlier_count(n_rows: int) -> int:
    """Return how many rows may violate an equation among columns: one, plus one per hundred; 0 in a small table."""
    return 1 + n_rows // 100 if n_rows >= MIN_ROWS_FOR_OUTLIERS else 0


def _measure_relation_fit(relation: InputRelation, rows: FloatArray, tolerance: float) -> tuple[float, BoolArray]:
    """Return an equation's largest inlier residual, relative to its dependent column's range, and the inlier mask."""
    residuals = np.abs(relation.compute_residuals(rows))
    best_rows = np.argsort(residuals, kind="stable")[: len(rows) - _get_max_outlier_count(len(rows))]
    span = np.ptp(rows[best_rows, relation.dependent])
    max_residual = residuals[best_rows[-1]]
    inliers = residuals <= max(min(tolerance * span, 10 * max_residual), max_residual, 0.002 * span)
    return float(residuals[inliers].max() / span) if span else math.inf, inliers


def _compute_log_evidence(proposal: ProposedRelation, rows: FloatArray, min_error: float) -> float:
    """Return the log odds that a candidate equation among columns is real and not a coincidence.

    It is (informative rows - coefficients) × log(0.25 / max(error, `min_error`)) - log(candidates) - outlier penalty.
    """
    relative_error, inliers = _measure_relation_fit(proposal.relation, rows, proposal.tolerance)
    if relative_error > proposal.tolerance:
        return -math.inf
    n_rows = min(MAX_INFORMATIVE_ROWS, _count_informative_rows(proposal.relation, rows[inliers]))
    n_informative = n_rows - proposal.n_fitted
    outlier_penalty = (~inliers).sum() / max(1, _get_max_outlier_count(len(rows))) * math.log(len(rows))
    return n_informative * math.log(0.25 / max(relative_error, min_error)) - proposal.log_n_candidates - outlier_penalty


def _count_informative_rows(relation: InputRelation, rows: FloatArray) -> int:
    """Count the rows that are evidence for an equation. Those at its dependent column's mode, often 0, count as one."""
    if len(relation.columns) > 2 and not relation.is_unweighted_sum:  # many formulas fit: count duplicates once
        rows = rows[np.unique(rows[:, relation.columns], axis=0, return_index=True)[1]]
    counts = np.unique(rows[:, relation.dependent], return_counts=True)[1]
    return counts.sum() - counts.max(initial=0) + 1


def _has_dependency(relations: Sequence[InputRelation], columns: Sequence[int], other: int) -> bool:
    """Return whether column `other` is among `columns`, or one of them is computed from it by a chain of equations."""
    sources = (relation.parts + relation.divisors for relation in relations if relation.dependent in columns)
    return other in columns or any(_has_dependency(relations, parts, other) for parts in sources)


def _select_relations(
    proposals: list[ProposedRelation], sample: FloatArray, rows: FloatArray, existing: list[InputRelation]
) -> list[InputRelation]:
    """Return the accepted equations among columns, extended greedily by well-supported, independent candidates."""
    accepted = list(existing)
    slopes = np.array([compute_relation_gradient(relation, sample) for relation in existing]).reshape(-1, rows.shape[1])

    def get_sort_key(proposal: ProposedRelation) -> float:
        """Return a key that sorts candidate equations with more evidence and fewer columns first."""
        return round(COLUMN_PENALTY * len(proposal.relation.columns) - _compute_log_evidence(proposal, sample, 1e-4), 6)

    with np.errstate(invalid="ignore"):
        for proposal in sorted(proposals, key=get_sort_key):
            relation = proposal.relation
            is_duplicate = any(relation.dependent == other.dependent for other in accepted)
            if is_duplicate or _has_dependency(accepted, relation.parts + relation.divisors, relation.dependent):
                continue
            if relation.divisors and rows[:, relation.divisors].sum(axis=1).min() <= 0:
                continue  # some tested mix has no such ratio
            slope = compute_relation_gradient(relation, sample)
            # Round doses coincide more often than their digits suggest.
            is_supported = _compute_log_evidence(proposal, sample, 0.01) > MIN_LOG_EVIDENCE
            if is_supported and is_linearly_independent(slope, slopes):
                relative_error, inliers = _measure_relation_fit(relation, rows, proposal.tolerance)
                if relative_error <= proposal.tolerance:
                    accepted.append(_finalize_relation(relation, rows[inliers]))
                    slopes = np.vstack([slopes, slope])
    return accepted


def _finalize_relation(relation: InputRelation, rows: FloatArray) -> InputRelation:
    """Return a fitted equation with rounded coefficients, a residual tolerance, and a flag for an exact fit."""
    relation = round_coefficients(relation, rows)
    max_residual = np.abs(relation.compute_residuals(rows)).max()
    tolerance = max(1.001 * max_residual, WEIGHTED_SUM_TOLERANCE * np.ptp(rows[:, relation.dependent]))
    return replace(relation, tolerance=float(tolerance), is_identity=_is_within_rounding(relation, rows))


def _is_within_rounding(relation: InputRelation, rows: FloatArray) -> bool:
    """Return whether rounding of the table's values to their written digits explains all of an equation's residuals."""
    residuals = relation.compute_residuals(rows)
    steps = np.eye(rows.shape[1])[relation.columns] * [0.5 * 10.0 ** -count_decimals(column) for column in rows.T]
    rounding = sum(np.abs(relation.compute_residuals(rows + step) - residuals) for step in steps)
    tolerance = np.maximum(rounding, EXACT_FIT_TOLERANCE * np.ptp(rows[:, relation.dependent]))
    return bool((np.abs(residuals) <= tolerance).all())


def count_decimals(values: FloatArray) -> int:
    """Return the number of decimal places that `values` are written to, up to 7."""
    return next((count for count in range(7) if np.allclose(values, values.round(count), rtol=1e-12, atol=0)), 7)
