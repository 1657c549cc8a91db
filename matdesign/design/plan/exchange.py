"""Exchange designs, which suit any constraints: mixes are picked from a feasible pool and swapped while that helps."""

import numpy as np

from matdesign.config.stages import MAX_PLAN_MIXES
from matdesign.design.plan.region import PlanRegion, deduplicate_points, scale_to_unit_box
from matdesign.errors import format_count
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray

CANDIDATE_POOL_SIZE = 3000
MIN_SCREENED_POOL_SIZE = 100
DEFAULT_GOAL_MIXES, MAX_GOAL_MIXES = 4, 200
MAX_POLYNOMIAL_TERMS = 240
EXTRA_D_OPTIMAL_MIXES = 5
MAX_EXCHANGE_PASSES = 8
# A direction whose singular value is below this fraction of the largest is taken to be closed by a constraint.
MIN_SINGULAR_VALUE_RATIO = 0.01


def _sample_candidate_pool(region: PlanRegion, rng: np.random.Generator) -> FloatArray:
    """Return distinct feasible mixes: corners and three-level points first, then Latin hypercube samples."""
    space = region.space
    samples = space.sample_latin_hypercube(CANDIDATE_POOL_SIZE, rng)
    unit, corner_count = scale_to_unit_box(space, samples), CANDIDATE_POOL_SIZE // 4
    corners = space.low + space.span * np.round(unit[:corner_count])
    three_level = space.low + space.span * np.minimum(np.floor(3 * unit[corner_count:]), 2) / 2
    coarse = np.where(space.adjustable_mask, np.vstack([corners, three_level]), samples)
    points = space.snap_points(np.vstack([deduplicate_points(coarse), samples]), rng)
    if not len(points):
        reason = "too few mixes meet these, with every formula defined, to plan."
        raise region.loaded.build_error(("constraints",), reason)
    pool, min_count = deduplicate_points(points), max(MIN_SCREENED_POOL_SIZE, 2 * (region.plan.mixes or 0))
    return region.screen_candidates(pool, min_count) if region.screen_candidates else pool


def _compute_free_coordinates(region: PlanRegion, pool: FloatArray) -> FloatArray:
    """Return the candidate mixes' whitened principal components, without the directions that constraints remove."""
    unit = scale_to_unit_box(region.space, pool)
    parts = [
        pool[:, [index]] == region.space.levels[index] if region.get_column(index).categories else unit[:, [index]]
        for index in region.factors
    ]
    coded = np.hstack(parts, dtype=float)
    coded = (coded - coded.mean(axis=0)) / np.maximum(np.ptp(coded, axis=0), 1e-9)
    return _compute_leading_basis(coded, MIN_SINGULAR_VALUE_RATIO) * np.sqrt(len(pool))


def _compute_leading_basis(matrix: FloatArray, min_ratio: float) -> FloatArray:
    """Return the left singular vectors of `matrix` whose singular value exceeds `min_ratio` of the largest."""
    basis, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return basis[:, singular_values > min_ratio * singular_values[0]]


def _use_entire_pool(region: PlanRegion, pool: FloatArray) -> FloatArray:
    """Return all the candidate mixes as the plan, and add a note that they are too few to select from."""
    region.notes.append(f"The steps, levels and constraints left {format_count(len(pool), 'mix')}; all are planned.")
    return pool


def build_space_filling_design(region: PlanRegion, rng: np.random.Generator) -> FloatArray:
    """Return the runs of a space-filling (maximum projection) design, selected from random feasible mixes."""
    pool = _sample_candidate_pool(region, rng)
    count = region.plan.mixes or min(MAX_PLAN_MIXES, max(12, 5 * _compute_free_coordinates(region, pool).shape[1]))
    if len(pool) <= count:
        return _use_entire_pool(region, pool)
    unit = scale_to_unit_box(region.space, pool)[:, region.factors]
    is_category = np.array([region.get_column(index).categories is not None for index in region.factors])
    return pool[np.sort(_select_max_projection(unit, is_category, count, rng))]


def build_goal_design(region: PlanRegion, rng: np.random.Generator) -> FloatArray:
    """Return first mixes to cast, chosen for the design goal by a prior model. Raise SpecError if none applies."""
    if region.select_for_goal is None:
        reason = "goal needs a prior, and under optimize a goal in a result of which it speaks."
        raise region.build_error("design", reason)
    pool, count = _sample_candidate_pool(region, rng), region.plan.mixes or DEFAULT_GOAL_MIXES
    if count > MAX_GOAL_MIXES:
        reason = f"goal picks {MAX_GOAL_MIXES} mixes at most, not {count}. For more, use space_filling."
        raise region.build_error("mixes", reason)
    return _use_entire_pool(region, pool) if len(pool) <= count else pool[region.select_for_goal(pool, count, rng)]


def _select_max_projection(unit: FloatArray, is_category: BoolArray, count: int, rng: np.random.Generator) -> IntArray:
    """Return the indices of `count` space-filling mixes, minimizing MaxPro: Σ_pairs Π_factors (gap + offset)⁻²."""
    # Inputs with few values must repeat them; the offset keeps that from counting as infinitely close.
    offsets = np.array([1 / min(len(np.unique(values)), 4 * count) for values in unit.T])

    def compute_proximity(mix: int) -> FloatArray:
        """Return the MaxPro penalty between one mix and each candidate, which is large if any input is close."""
        gaps = np.abs(unit - unit[mix])
        gaps[:, is_category] = gaps[:, is_category] > 0
        return np.exp(np.clip(-2 * np.log(2 * (gaps + offsets)).sum(axis=1), -600, 600))

    selected = rng.choice(len(unit), count, replace=False)
    penalties = np.array([compute_proximity(mix) for mix in selected])
    for _ in range(MAX_EXCHANGE_PASSES if count <= 200 else 2):
        previous = selected.copy()
        for slot in range(count):
            # Recompute the sum, because the terms span too many orders of magnitude to subtract one.
            cost = penalties[:slot].sum(axis=0) + penalties[slot + 1 :].sum(axis=0)
            cost[np.delete(selected, slot)] = np.inf
            selected[slot] = cost.argmin()
            penalties[slot] = compute_proximity(selected[slot])
        if (selected == previous).all():
            break
    return selected


def _build_polynomial_basis(region: PlanRegion, pool: FloatArray) -> FloatArray:
    """Return the orthonormalized linear or quadratic model matrix of the candidate mixes, without redundant terms."""
    terms = np.column_stack([np.ones(len(pool)), _compute_free_coordinates(region, pool)])
    first, second = np.triu_indices(terms.shape[1])
    if region.plan.model != "linear":
        if len(first) > MAX_POLYNOMIAL_TERMS:
            reason = f"a quadratic in these inputs has over {MAX_POLYNOMIAL_TERMS} terms ({len(first)}). Use linear."
            raise region.build_error("model", reason)
        terms = terms[:, first] * terms[:, second]
    return _compute_leading_basis(terms, 1e-4)


def build_d_optimal_design(region: PlanRegion, rng: np.random.Generator) -> FloatArray:
    """Return the mixes that maximize det(X'X). Raise SpecError if `plan.model` has more terms than `plan.mixes`."""
    pool = _sample_candidate_pool(region, rng)
    model = region.plan.model or "quadratic"
    n_terms = _build_polynomial_basis(region, pool).shape[1]
    count = region.plan.mixes or n_terms + EXTRA_D_OPTIMAL_MIXES
    if count < n_terms:
        hint = f"Ask for {n_terms} or more"
        if model != "linear":
            hint += ", or set plan.model to linear"
        raise region.build_error("mixes", f"the {model} model has {n_terms} terms, too many for {count} mixes. {hint}.")
    if len(pool) <= count:
        return _use_entire_pool(region, pool)
    # On the full pool, the criterion would spend spare runs on near copies of the corners.
    sparse_pool = _downsample_pool(pool)
    if len(sparse_pool) > count and _build_polynomial_basis(region, sparse_pool).shape[1] == n_terms:
        pool = sparse_pool
    terms = _build_polynomial_basis(region, pool)
    n_starts = max(1, min(8, 4000 // (count * n_terms)))
    designs = [_run_fedorov_exchange(terms, count, rng) for _ in range(n_starts)]
    selected = max(designs, key=lambda rows: np.linalg.slogdet(terms[rows].T @ terms[rows]).logabsdet)
    region.notes.append(f"The design is chosen for a {model} model of {n_terms} terms.")
    return pool[np.sort(selected)]


def _downsample_pool(pool: FloatArray) -> FloatArray:
    """Thin the candidate mixes to the first in each cell of a grid whose spacing is a sixth of every range."""
    cells = np.round(6 * (pool - pool.min(axis=0)) / np.maximum(np.ptp(pool, axis=0), 1e-300))
    return deduplicate_points(pool, by=cells)


def _run_fedorov_exchange(terms: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """Return the indices of `count` model-matrix rows that locally maximize det(X'X), by Fedorov's exchange."""
    # pydoe's version takes only plain polynomials, and scores swaps one by one.
    selected = rng.choice(len(terms), count, replace=False)
    ridge = 1e-6 / len(terms) * np.eye(terms.shape[1])  # a random start may be singular
    for _ in range(MAX_EXCHANGE_PASSES):
        previous = selected.copy()
        weighted = terms @ np.linalg.inv(terms[selected].T @ terms[selected] + ridge)
        for slot, outgoing in enumerate(previous):
            variance = np.einsum("ij,ij->i", weighted, terms)
            gain = (1 + variance) * (1 - variance[outgoing]) + np.square(weighted @ terms[outgoing])
            gain[selected] = 0
            if gain.max() > 1 + 1e-6:
                selected[slot] = gain.argmax()
                # Sherman-Morrison updates, for the mix that enters and the one that leaves.
                for mix, sign in ((selected[slot], 1), (outgoing, -1)):
                    covariance = weighted @ terms[mix]
                    weighted -= np.outer(sign * covariance / (1 + sign * covariance[mix]), weighted[mix])
        if (selected == previous).all():
            break
    return selected
