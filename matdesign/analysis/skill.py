"""Tests of whether a model beats a baseline: overall, and at each age and test condition.

The baseline is the mean of the training rows at the same age and conditions, so that a gain with age is no skill.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
from scipy.special import stdtr

from matdesign.config.base import Skill
from matdesign.config.columns import AGE_TOLERANCE
from matdesign.data.holdout import Fold
from matdesign.data.output_types import list_output_axes, to_score_scale
from matdesign.data.training_set import TrainingSet, rank_unique_rows
from matdesign.results.analysis import LevelSkill
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray

SKILL_ALPHA = 0.05
NEGLIGIBLE_R2 = 0.1  # below this R², a gain that is not significant counts as no skill
MAX_LEVEL_COUNT = 24
QUANTILE_BIN_COUNT = 4  # for an axis with more than MAX_LEVEL_COUNT levels


def _bin_axis_values(values: FloatArray, *, is_numeric: bool) -> IntArray:
    """Bin ages or test conditions, returning bin indices. A number within 10 % of a bin's smallest value joins it."""
    distinct, inverse = np.unique(values, return_inverse=True)
    if not is_numeric:
        return inverse
    starts = [distinct[0]]
    for value in distinct:
        if value - starts[-1] > AGE_TOLERANCE * abs(value):
            starts.append(value)
    if len(starts) > MAX_LEVEL_COUNT:
        starts = list(np.quantile(values, np.arange(QUANTILE_BIN_COUNT) / QUANTILE_BIN_COUNT))
    return np.searchsorted(starts, values, side="right") - 1


@dataclass(frozen=True)
class LevelBaseline:
    """The baseline predictor of one output: the mean at each level, a combination of age and test conditions."""

    data: TrainingSet  # its outputs must have scales
    output: int
    folds: Sequence[Fold]

    @cached_property
    def axes(self) -> list[int]:
        """The input indices of the age and the test conditions that the output depends on."""
        return list_output_axes(self.data, self.output)

    @cached_property
    def levels(self) -> IntArray:
        """The index of each row's level: its combination of binned age and test conditions."""
        inputs, is_numeric = self.data.inputs, self.data.columns.numeric_mask
        bins = [_bin_axis_values(inputs[:, axis], is_numeric=is_numeric[axis]) for axis in self.axes]
        return rank_unique_rows(np.column_stack([np.zeros(len(self.data)), *bins]))

    def _predict_fold(self, fold: Fold, is_usable: BoolArray) -> FloatArray:
        """Predict each row as the fold's training mean at the same binned age and test conditions; NaN if none.

        A common slope along each axis is added for the bins that span several values.
        """
        values = pd.DataFrame(np.column_stack([self.scored_values, self.data.inputs[:, self.axes]]))
        rows = fold.training[is_usable[fold.training]]
        means = values.iloc[rows].groupby(self.levels[rows]).mean().reindex(self.levels).to_numpy()
        deviations = (values.to_numpy() - means).round(12)
        slopes = np.linalg.lstsq(deviations[rows, 1:].round(6), deviations[rows, 0])[0]
        return np.asarray(means[:, 0] + deviations[:, 1:] @ slopes)

    @cached_property
    def scored_values(self) -> FloatArray:
        """The output's measured value in each row, in log10 for a log-scale output."""
        return to_score_scale(self.data, self.data.outputs)[:, self.output]

    def attach_baseline(self, predictions: pd.DataFrame, excluded_rows: IntArray) -> pd.DataFrame:
        """Add to held-out predictions each row's `level`, `mix` and `baseline`: the mean at its age and conditions.

        The baseline ignores `excluded_rows`, as the models ignore outliers.
        """
        is_usable = ~np.isnan(self.scored_values)
        is_usable[excluded_rows] = False
        rows, baseline = predictions["row"].to_numpy(), np.full(len(predictions), np.nan)
        indices_by_fold = predictions.groupby(["repeat", "fold"]).indices
        for fold in self.folds:
            if (indices := indices_by_fold.get((fold.repeat, fold.label))) is not None:
                baseline[indices] = self._predict_fold(fold, is_usable)[rows[indices]]
        return predictions.assign(level=self.levels[rows], mix=self.data.mix[rows], baseline=baseline)

    def get_level_ranges(self, rows: IntArray) -> dict[str, tuple[float, float]]:
        """Return the minimum and maximum of the age and each test condition among the given rows, by input name."""
        inputs, columns = self.data.inputs[rows], self.data.columns.inputs
        return {columns[axis].name: (inputs[:, axis].min(), inputs[:, axis].max()) for axis in self.axes}


def assess_prediction_skill(predictions: pd.DataFrame) -> Skill:
    """Classify whether held-out predictions beat the `baseline` column of `LevelBaseline.attach_baseline`.

    It is a one-sided paired t-test on squared errors summed by group. R² is taken about the mean of each level.
    """
    predictions = predictions.dropna(subset="baseline")
    columns = ("observed", "predicted", "baseline", "group")
    observed, predicted, baseline, group = (predictions[name].to_numpy() for name in columns)
    deviations = observed - predictions.groupby("level")["observed"].transform("mean").to_numpy()
    variance = float(np.square(deviations).mean()) if len(predictions) else 0
    errors = np.square(predicted - observed)
    gains = pd.Series(np.square(baseline - observed) - errors).groupby(group).sum().to_numpy()
    if len(gains) < 2 or variance == 0:
        return Skill.UNCLEAR if gains.sum() > 0 else Skill.NONE
    r2 = 1 - errors.mean() / variance
    if r2 <= 0 or gains.mean() <= 0:
        return Skill.NONE
    standard_error = gains.std(ddof=1) / np.sqrt(len(gains))
    if standard_error == 0 or stdtr(len(gains) - 1, -gains.mean() / standard_error) < SKILL_ALPHA:
        return Skill.CLEAR
    return Skill.NONE if r2 < NEGLIGIBLE_R2 else Skill.UNCLEAR


def score_levels(baseline: LevelBaseline, predictions: pd.DataFrame) -> Iterator[LevelSkill]:
    """Yield a model's RMSE, and whether it beats the mean baseline, at each combination of age and test conditions."""
    for _, level_rows in predictions.dropna(subset="baseline").groupby("level"):
        first_row = level_rows.iloc[0]
        errors = level_rows[["predicted", "baseline"]].to_numpy() - level_rows[["observed"]].to_numpy()
        rmse, baseline_rmse = np.sqrt(np.square(errors).mean(axis=0))
        yield LevelSkill(
            **first_row[["model", "output", "protocol"]],
            level=baseline.get_level_ranges(level_rows["row"].to_numpy()),
            mixes=level_rows["mix"].nunique(),
            rmse=rmse,
            baseline_rmse=baseline_rmse,
            skill=assess_prediction_skill(level_rows),
        )
