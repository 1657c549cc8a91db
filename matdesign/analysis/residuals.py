"""Tests of whether a column that the model does not read explains its held-out errors or its skill."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import fdtrc

from matdesign.analysis.skill import assess_prediction_skill
from matdesign.config.base import Skill
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.roles.profile import ColumnProfile
from matdesign.data.training_set import TrainingSet, rank_unique_rows
from matdesign.results.analysis import UnreadEffect
from matdesign.utils.arrays import FloatArray, IntArray

COLUMN_ALPHA = 0.03  # over all the columns of one output
# Two-sided. Only a trend against a requirement is reported as a warning, which halves the false alarm rate.
ROW_ORDER_ALPHA = 0.05
MIN_EXPLAINED_FRACTION = 0.1  # of the variance of the errors
MAX_FACTOR_LEVEL_COUNT = 6  # a number with more values is tested for a linear trend only
MAX_CATEGORY_COUNT = 50
MIN_LEVEL_SIZE = 3  # conditions; a rarer level would only absorb an outlier
MIN_SPARE_UNIT_COUNT = 8  # with fewer residual degrees of freedom, the test does not adjust for the inputs
# A column that the inputs predict with this R², such as a sum or a ratio of them, adds no information.
MAX_REDUNDANCY = 0.95
MIN_ERROR_DOF = 5
RESIDUAL_CLIP_SD = 3  # standard deviations
MIN_SERIES_COUNT = 3
MIN_ROUND_COUNT = 3  # two rounds are covered by the test for a level shift


class Association(NamedTuple):
    p_value: float
    explained: float  # the mean square that the column removes


def find_unread_effects(
    data: TrainingSet, columns: Sequence[ColumnProfile], group_name: str | None, predictions: pd.DataFrame
) -> Iterator[UnreadEffect]:
    """Yield the unmodeled factors (unused columns, group, round, row order) that explain a model's errors or accuracy.

    `predictions` are one model's held-out predictions of one output, from `LevelBaseline.attach_baseline`.
    """
    with_errors = predictions.assign(error=predictions["observed"] - predictions["predicted"])
    by_row = with_errors.groupby("row")[["error", "level"]].mean()
    rows, errors = by_row.index.to_numpy(), by_row["error"].to_numpy()
    errors = errors.clip(*(errors.mean() + np.array([-1, 1]) * RESIDUAL_CLIP_SD * errors.std()))
    scored_data = data.take_rows(rows)
    encoded = FeatureEncoding.from_features(data.columns, scored_data.features)(scored_data.features)
    covariates = np.hstack([encoded, pd.get_dummies(by_row["level"], dtype=float).to_numpy()])
    has_rounds = len(np.unique(scored_data.round)) >= MIN_ROUND_COUNT
    labels = dict(predictions[["model", "output"]].iloc[0])
    column_alpha = COLUMN_ALPHA / max(1, len(columns) + bool(group_name) + has_rounds)

    def measure_effect(
        data: TrainingSet, values: FloatArray, alpha: float = column_alpha, *, is_categorical: bool
    ) -> float | None:
        """Return the fraction of the prediction errors' variance that a column explains, if significant and large."""
        p_value, explained = _compute_association(data, errors, covariates, values, is_categorical=is_categorical)
        fraction = min(1.0, explained / (errors.var() or np.inf))
        return fraction if p_value < alpha and fraction >= MIN_EXPLAINED_FRACTION else None

    ungrouped = replace(scored_data, group=scored_data.mix)
    if group_name and (fraction := measure_effect(ungrouped, scored_data.group.astype(float), is_categorical=True)):
        yield UnreadEffect(**labels, column=group_name, kind="group", explained=fraction)
    if has_rounds and (fraction := measure_effect(scored_data, scored_data.round.astype(float), is_categorical=False)):
        yield UnreadEffect(**labels, column="round", kind="round", explained=fraction)
    else:
        # Most tables are typed in the order of casting, so a drift shows along the rows, whether dated or not.
        order = pd.Series(rows).groupby(scored_data.mix).transform("min").rank(method="dense").to_numpy()
        if fraction := measure_effect(scored_data, order, ROW_ORDER_ALPHA, is_categorical=False):
            is_rising = bool(np.cov(order, errors)[0, 1] > 0)
            yield UnreadEffect(**labels, column="row", kind="rise" if is_rising else "fall", explained=fraction)
    has_skill = assess_prediction_skill(predictions) == Skill.CLEAR
    for column in columns:
        if fraction := measure_effect(scored_data, column.values[rows], is_categorical=column.categories is not None):
            yield UnreadEffect(**labels, column=column.header, kind="errors", explained=fraction)
        elif has_skill and _is_series_label(data, column) and not _is_better_than_series_means(predictions, column):
            yield UnreadEffect(**labels, column=column.header, kind="skill", explained=None)


def _compute_association(
    data: TrainingSet, errors: FloatArray, covariates: FloatArray, values: FloatArray, *, is_categorical: bool
) -> Association:
    """Return the strongest F-test of a column against the prediction errors, with a Bonferroni-corrected p-value.

    It tests between mixes and within them separately, since the specimens of one mix share much of their error.
    """
    by_mix = pd.Series(values).groupby(data.mix)
    values = np.where(np.isnan(values) & (by_mix.transform("nunique") == 1), by_mix.transform("first"), values)
    cell = rank_unique_rows(np.column_stack([data.condition, np.nan_to_num(values, nan=np.inf)]))
    bases = list(_build_bases(values, cell, is_categorical=is_categorical))
    has_groups = len(np.unique(data.group)) < len(np.unique(data.mix))
    designs = [(data.mix, data.group * has_groups), (cell, data.mix)]
    tests = (_run_f_test(errors, covariates, basis, unit, stratum) for basis in bases for unit, stratum in designs)
    results = list(filter(None, tests))
    best_result = min(results, default=Association(1.0, 0.0))
    return best_result._replace(p_value=best_result.p_value * max(1, len(results)))  # Bonferroni


def _build_bases(values: FloatArray, cell: IntArray, *, is_categorical: bool) -> Iterator[FloatArray]:
    """Yield design matrices for a column's effect: level indicators, a linear trend or both. Blank is its own level."""
    series = pd.Series(values)
    level_count = series.nunique()
    if is_categorical or level_count <= MAX_FACTOR_LEVEL_COUNT:
        levels = series.fillna(np.inf)
        sizes = pd.Series(cell).groupby(levels).nunique().nlargest(MAX_CATEGORY_COUNT)
        # The rare levels have no indicator, and so count as the commonest one.
        yield (levels.to_numpy()[:, None] == sizes.index[sizes >= MIN_LEVEL_SIZE].to_numpy()[1:]) * 1.0
    if not is_categorical and level_count > 2:
        yield np.column_stack([((series - series.mean()) / series.std()).fillna(0), series.isna()])


def _run_f_test(
    errors: FloatArray, covariates: FloatArray, basis: FloatArray, unit: IntArray, stratum: IntArray
) -> Association | None:
    """F-test whether the regressors in `basis` explain the prediction errors, after adjusting for `covariates`.

    Rows are averaged by `unit` and centered by `stratum`. Return None if `basis` adds no rank or too few dof are left.
    """
    means = pd.DataFrame(np.column_stack([errors, covariates, basis])).groupby(unit).mean()
    strata = pd.Series(stratum).groupby(unit).first()
    centered = (means - means.groupby(strata).transform("mean")).to_numpy()
    errors, covariates, basis = centered[:, 0], *np.split(centered[:, 1:], [covariates.shape[1]], axis=1)
    covariate_basis, basis = _orthonormalize(covariates, 1e-6), _orthonormalize(basis, 1e-6)
    dof = len(errors) - strata.nunique()
    if dof - covariate_basis.shape[1] - basis.shape[1] >= MIN_SPARE_UNIT_COUNT:
        errors = errors - covariate_basis @ (covariate_basis.T @ errors)
        basis = _orthonormalize(basis - covariate_basis @ (covariate_basis.T @ basis), np.sqrt(1 - MAX_REDUNDANCY))
        dof -= covariate_basis.shape[1]
    rank = basis.shape[1]
    explained, total = np.square(errors @ basis).sum(), np.square(errors).sum()
    if not 0 < rank <= dof - MIN_ERROR_DOF or total == 0:
        return None
    error_variance = max(total - explained, 1e-12 * total) / (dof - rank)
    p_value = float(fdtrc(rank, dof - rank, explained / rank / error_variance))
    return Association(p_value, float(explained - rank * error_variance) / len(errors))


def _orthonormalize(matrix: FloatArray, tolerance: float) -> FloatArray:
    """Return the left singular vectors of `matrix` whose singular values exceed `tolerance`."""
    vectors, singular_values, _ = np.linalg.svd(matrix, full_matrices=False)
    return np.asarray(vectors[:, singular_values > tolerance])


def _is_series_label(data: TrainingSet, column: ColumnProfile) -> bool:
    """Return whether a text `column` sorts the mixes into a few series that are not the levels of one input."""
    mix_count = len(np.unique(data.mix))
    if column.categories is None or not MIN_SERIES_COUNT <= column.n_distinct <= mix_count / 2:
        return False
    inputs = pd.DataFrame(np.column_stack([data.mix, data.inputs]))
    is_nested = pd.Series(column.codes).groupby(data.mix).nunique().max() == 1
    is_input_level = (inputs.groupby(column.codes).nunique().max() == 1) & (inputs.nunique() >= column.n_distinct)
    return bool(is_nested and not is_input_level.any() and len(np.unique(data.group)) == mix_count)


def _is_better_than_series_means(predictions: pd.DataFrame, column: ColumnProfile) -> bool:
    """Return whether `predictions` have less squared error than the mean of the other mixes in the same series."""
    level_and_series = np.column_stack([predictions["level"], column.codes[predictions["row"]]])
    predictions = predictions.assign(level=rank_unique_rows(level_and_series))
    by_series, by_mix = (predictions.groupby(keys)["observed"] for keys in (["level"], ["level", "mix"]))
    count = by_series.transform("size") - by_mix.transform("size")
    baseline = (by_series.transform("sum") - by_mix.transform("sum")) / count.where(count > 0)
    predictions = predictions.assign(baseline=baseline).dropna(subset="baseline")
    errors = predictions[["predicted", "baseline"]].to_numpy() - predictions[["observed"]].to_numpy()
    model_error, baseline_error = np.square(errors).sum(axis=0)
    return predictions.empty or bool(model_error < baseline_error)
