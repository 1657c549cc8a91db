"""Descriptive analysis of a table: statistics, replicate noise, outliers, collinearity and orthogonality."""

from collections.abc import Iterator, Sequence
from itertools import combinations

import numpy as np
import pandas as pd

from matdesign.data.encoding import FeatureEncoding
from matdesign.data.output_types import to_score_scale
from matdesign.data.screening.outliers import Outlier, build_outlier_mask
from matdesign.data.training_set import TrainingSet
from matdesign.results.analysis import ReplicateNoiseSummary
from matdesign.utils.arrays import FloatArray, IntArray

EXCLUDED_OUTLIER_LABEL = "the rest, and left out of the fit"
OUTLIER_Z_THRESHOLD = 4.0
MIN_VALUES_FOR_Z_SCORE = 12
COLLINEAR_VIF = 10
MAX_ORTHOGONAL_LEVELS = 6


def to_numeric_frame(data: TrainingSet) -> pd.DataFrame:
    """Return the non-categorical features and the outputs of `data` as a data frame."""
    features = zip(data.columns.features, data.features.T, strict=True)
    outputs = zip(data.columns.outputs, data.outputs.T, strict=True)
    return pd.DataFrame({column.name: values for column, values in (*features, *outputs) if not column.categories})


def compute_statistics(frame: pd.DataFrame) -> pd.DataFrame:
    """Return the count, mean, sd, extremes, median, skewness and kurtosis of each column of `frame`, a row each."""
    scaled = frame / frame.abs().max().replace(0, 1)  # pandas rounds tiny moments to zero
    table = {"n": frame.count(), "mean": frame.mean(), "sd": frame.std(), "min": frame.min(), "median": frame.median()}
    table |= {"max": frame.max(), "skewness": scaled.skew(), "kurtosis": scaled.kurt()}
    return pd.DataFrame(table).rename_axis("column").reset_index()


def compute_replicate_noise(data: TrainingSet) -> list[ReplicateNoiseSummary]:
    """Return, for each replicated output, the pooled sd between replicates and the R² of a perfect model."""
    rows = []
    for output, column in enumerate(data.columns.outputs):
        conditions = data.group_by_condition(output)
        if dof := len(conditions.values) - len(conditions.counts):
            variance = conditions.aggregate_replicates(conditions.values)[1] / dof
            best_r2 = 1 - variance / conditions.values.var(ddof=1)
            rows.append(ReplicateNoiseSummary(output=column.name, sd=variance**0.5, best_r2=best_r2))
    return rows


def _compute_robust_z_scores(values: FloatArray) -> FloatArray:
    """Return |`values`| / s, where s is the 80th percentile of |`values`| over 1.28; 0 for NaN or too few values."""
    finite_values = values[np.isfinite(values)]
    robust_std = np.quantile(np.abs(finite_values), 0.8) / 1.28 if len(finite_values) >= MIN_VALUES_FOR_Z_SCORE else 0
    return np.nan_to_num(np.abs(values) / robust_std) if robust_std else np.zeros(len(values))


def build_outlier_table(data: TrainingSet, held_out: FloatArray, excluded: Sequence[Outlier]) -> pd.DataFrame:
    """Tabulate the values excluded from the fit, then specimens far from their replicates or held-out prediction.

    `held_out` has shape (rows, outputs) and is on the score scale.
    """
    records = [
        (int(row), outlier.name, outlier.value, outlier.expected, EXCLUDED_OUTLIER_LABEL)
        for outlier in excluded
        for row in np.flatnonzero(outlier.get_row_mask(data))
    ]
    scored_values = np.where(build_outlier_mask(data, excluded), np.nan, to_score_scale(data, data.outputs))
    for output, column in enumerate(data.columns.outputs):
        if column.scale == "pass_fail":  # the rarer outcome is not an outlier
            continue
        for row, expected, reference in _iter_outliers(scored_values[:, output], data.condition, held_out[:, output]):
            expected_value = 10**expected if column.scale == "log" else expected
            records.append((row, column.name, data.outputs[row, output], expected_value, reference))
    table = pd.DataFrame(records, columns=["row", "output", "observed", "expected", "far_from"])
    return table.drop_duplicates(["row", "output"])


def _iter_outliers(observed: FloatArray, condition: IntArray, held_out: FloatArray) -> Iterator[tuple[int, float, str]]:
    """Yield (row, expected value, its source) for each value far from its replicates' median or held-out prediction."""
    replicates = pd.Series(observed).groupby(condition)
    counts, medians = replicates.transform("count").to_numpy(), replicates.transform("median").to_numpy()
    # One of three replicates is its own median, and says nothing of their variance.
    usable_medians = np.where((counts > 2) & (observed != medians), medians, np.nan)
    for reference, expected in (("its replicates", usable_medians), ("the held-out prediction", held_out)):
        for row in np.flatnonzero(_compute_robust_z_scores(observed - expected) > OUTLIER_Z_THRESHOLD).tolist():
            yield row, expected[row], reference


def find_collinear_inputs(data: TrainingSet) -> list[str]:
    """Return the numeric inputs with a variance inflation factor above `COLLINEAR_VIF`."""
    encoding = FeatureEncoding.from_features(data.columns, data.features, log="none")
    usable = np.isnan(encoding.category) & (encoding.factor > 0) & (encoding.source < len(data.columns.inputs))
    if usable.sum() < 2:
        return []
    correlation = np.corrcoef(encoding(data.features)[:, usable].T)
    inflation = np.linalg.inv((correlation + 1e-9 * np.eye(int(usable.sum()))).astype(float)).diagonal()
    return [data.columns.inputs[index].name for index in encoding.source[usable][inflation > COLLINEAR_VIF]]


def is_orthogonal(data: TrainingSet) -> bool:
    """Return whether `data` is an orthogonal array: few levels, and each pair of inputs is balanced."""
    inputs = data.inputs[data.first_rows]
    codes = [np.unique(values, return_inverse=True)[1] for values in inputs.T if np.ptp(values) > 0]
    if not codes or max(levels.max() for levels in codes) >= MAX_ORTHOGONAL_LEVELS:
        return False
    return all(_is_balanced(first, second) for first, second in combinations(codes, 2))


def _is_balanced(first: IntArray, second: IntArray) -> bool:
    """Return whether every pair of levels of `first` and `second`, numbered from 0, is equally frequent."""
    n_first, n_second = first.max() + 1, second.max() + 1
    counts = np.bincount(first * n_second + second, minlength=n_first * n_second)
    return bool(np.ptp(counts) == 0)


def compute_range_analysis(data: TrainingSet) -> pd.DataFrame:
    """Tabulate each output's mean at each level of each input, and the range of those means over the levels."""
    means = pd.DataFrame(data.outputs).groupby(data.condition).mean()
    parts = []
    for name, levels in data.columns.decode_features(data.inputs[data.first_rows]).items():
        by_level = means.groupby(levels).mean()
        for output, column in enumerate(data.columns.outputs):
            level_means = by_level[output]
            fields = {"output": column.name, "input": name, "level": level_means.index, "mean": level_means.to_numpy()}
            parts.append(pd.DataFrame(fields | {"range": level_means.max() - level_means.min()}))
    return pd.concat(parts, ignore_index=True)
