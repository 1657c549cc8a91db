"""Tables of held-out and training predictions, the papers' protocol, and outlier votes across folds."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from matdesign.config.base import NO_OUTLIERS_PROTOCOL
from matdesign.config.models import ModelSpec, list_nested_models, remove_enrichment
from matdesign.data.holdout import Fold, build_holdout_fold
from matdesign.data.output_types import assign_output_scales, impute_non_detects, to_score_scale
from matdesign.data.screening.outliers import Outlier, build_outlier_mask, find_model_free_outliers
from matdesign.data.training_set import ORIGINS, FitTask, TrainingSet, undo_shift_correction
from matdesign.models.numerics.metrics import compute_point_scores
from matdesign.pipeline.enrichment.chain import enrich_table, select_training_rows
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.members import FitContext
from matdesign.pipeline.refitting import iter_fold_pipelines
from matdesign.results.analysis import PaperRowKind
from matdesign.utils.arrays import FloatArray

VALUE_COLUMNS = ["observed", "predicted", "lower", "upper"]
PREDICTION_COLUMNS = ["model", "output", "protocol", "row", "fold", *VALUE_COLUMNS, "repeat", "suspect"]
MAX_TRAINING_FOLDS = 10  # enough folds to average the training scores over
SPECIMEN_TEST_FRACTION = 0.3
SYNTHETIC_ROW = -1
PAPER_METRICS = ("r2", "pearson_r2", "rmse", "mae")

ObservedPredicted = tuple[FloatArray, FloatArray]  # each (rows, outputs)


def build_prediction_table(
    data: TrainingSet, fold_fits: Iterable[tuple[Fold, Pipeline]], model: str, protocol: str = "honest"
) -> pd.DataFrame:
    """Tabulate cross-validation predictions and intervals: a row per measured value and fold, flagged if held out."""
    names = np.array([column.name for column in data.columns.outputs])
    fold_columns = [
        _predict_fold_rows(data, fold, pipeline, include_training=index < MAX_TRAINING_FOLDS)
        for index, (fold, pipeline) in enumerate(fold_fits)
    ]
    table = pd.DataFrame({key: np.concatenate([columns[key] for columns in fold_columns]) for key in fold_columns[0]})
    table = table.sort_values(["output_number", "repeat", "row"], kind="stable", ignore_index=True)
    output, row = table.pop("output_number"), table["row"]
    observed = data.outputs[row, output]
    return table.assign(model=model, output=names[output], protocol=protocol, observed=observed, group=data.group[row])


def _predict_fold_rows(
    data: TrainingSet, fold: Fold, pipeline: Pipeline, *, include_training: bool
) -> dict[str, NDArray[np.generic]]:
    """Return prediction columns for a fold's held-out and, optionally, training rows. Replicates share a prediction."""
    rows = np.append(fold.held_out, fold.training) if include_training else fold.held_out
    _, first_rows, condition = np.unique(data.condition[rows], return_index=True, return_inverse=True)
    intervals = pipeline.predict_intervals(data.inputs[rows[first_rows]])[:, condition]
    intervals = undo_shift_correction(intervals, data.take_rows(rows), pipeline.shifts)
    output, position = np.nonzero(~np.isnan(data.outputs[rows].T))
    predicted, lower, upper = intervals[:, position, output]
    return {
        "predicted": predicted,
        "lower": lower,
        "upper": upper,
        "output_number": output,
        "row": rows[position],
        "held_out": position < len(fold.held_out),
        "fold": np.full(len(output), fold.label),
        "repeat": np.full(len(output), fold.repeat),
    }


def to_score_scales(data: TrainingSet, predictions: pd.DataFrame) -> pd.DataFrame:
    """Return `predictions` with log10 applied to the log-scale outputs of `data`, and with a `scale` column."""
    scales = {column.name: column.scale for column in data.columns.outputs}
    values = predictions[VALUE_COLUMNS].to_numpy(copy=True)
    for column, measured in zip(data.columns.outputs, data.outputs.T, strict=True):
        if column.scale == "log":
            rows = (predictions["output"] == column.name).to_numpy()
            values[rows] = np.log10(impute_non_detects(values[rows], measured))
    scored = dict(zip(VALUE_COLUMNS, values.T, strict=True))
    return predictions.assign(scale=predictions["output"].map(scales), **scored)


def _as_independent_rows(data: TrainingSet) -> TrainingSet:
    """Return `data` with every row, synthetic or not, labeled as a measurement of a separate mix."""
    rows = np.arange(len(data))
    return replace(data, mix=rows, group=rows, origin=np.zeros_like(rows))


@dataclass(frozen=True)
class PaperSplit:
    """The random row split of the papers' protocol."""

    test_fraction: float  # of the rows
    seed: int  # shared by all models, so that those with the same enrichment are tested on the same rows


def run_paper_protocol(
    name: str, spec: ModelSpec, task: FitTask, split: PaperSplit, context: FitContext
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Evaluate a model as published papers do: add synthetic rows, then split at random; return predictions and scores.

    This leaks training data into the test rows, and is reported only for comparison.
    """
    context = replace(context, change_points=(), calibrate_in_sample=True)
    chain = next((model.enrich for model in list_nested_models(spec) if isinstance(model.enrich, list)), [])
    enriched = enrich_table(chain, replace(task, seed=split.seed), context)
    rows = select_training_rows(chain, enriched.data)
    data = _as_independent_rows(enriched.data.take_rows(rows))
    fold = build_holdout_fold(data, split.test_fraction, split.seed)
    ((_, pipeline),) = iter_fold_pipelines(remove_enrichment(spec), replace(task, data=data), [fold], context)
    predictions = build_prediction_table(data, [(fold, pipeline)], name, "paper")
    predictions["row"] = np.where(rows < len(task.data), rows, SYNTHETIC_ROW)[predictions["row"]]

    predicted = pipeline.predict_means(data.inputs)
    pairs: dict[PaperRowKind, ObservedPredicted] = {
        "random rows": (data.outputs[fold.held_out], predicted[fold.held_out]),
        "training rows": (data.outputs[fold.training], predicted[fold.training]),
    }
    if enriched.kriged_means is not None:
        kriged_means = np.full(enriched.data.outputs.shape, np.nan)
        kriged_means[enriched.data.origin == ORIGINS.index("kriging")] = enriched.kriged_means
        pairs["kriged means"] = (kriged_means[rows[fold.held_out]], predicted[fold.held_out])
    pairs["random specimens"] = _predict_random_specimens(spec, task, split.seed, context)
    return predictions, _build_paper_table(name, assign_output_scales(task.data), pairs)


def _build_paper_table(model: str, data: TrainingSet, pairs: dict[PaperRowKind, ObservedPredicted]) -> pd.DataFrame:
    """Tabulate R², RMSE and MAE under a random row split, by output and set of rows (test, training and others)."""
    labels = {"model": model, "output": [column.name for column in data.columns.outputs], "protocol": "paper"}
    tables = []
    for kind, pair in pairs.items():
        observed, predicted = (to_score_scale(data, values) for values in pair)
        scores = compute_point_scores(observed.T, predicted.T)
        columns = labels | {"scored_on": kind, "n": np.isfinite(observed).sum(axis=0)}
        tables.append(pd.DataFrame(columns | {metric: scores[metric] for metric in PAPER_METRICS}))
    return pd.concat(tables, ignore_index=True)


def _predict_random_specimens(spec: ModelSpec, task: FitTask, seed: int, context: FitContext) -> ObservedPredicted:
    """Hold out random specimens but not their replicates, then augment and fit; return (observed, predicted)."""
    fold = build_holdout_fold(_as_independent_rows(task.data), SPECIMEN_TEST_FRACTION, seed)
    ((_, pipeline),) = iter_fold_pipelines(spec, task, [fold], context)
    return task.data.outputs[fold.held_out], pipeline.predict_means(task.data.inputs[fold.held_out])


@dataclass
class OutlierVotes:
    """Collects the values of `data` that a majority of a model's fold fits exclude as outliers."""

    data: TrainingSet
    majority_outliers: list[Outlier] = field(default_factory=list)

    def count_votes(self, fold_fits: Iterable[tuple[Fold, Pipeline]]) -> Iterator[tuple[Fold, Pipeline]]:
        """Pass through (fold, pipeline) pairs, then record the outliers excluded by most of the fits that saw them."""
        votes: Counter[Outlier] = Counter()
        folds = []
        for fold, pipeline in fold_fits:
            votes.update(outlier for outlier in pipeline.outliers if outlier.reason == "model")
            folds.append(fold)
            yield fold, pipeline
        for outlier, count in votes.items():
            rows = outlier.get_row_mask(self.data)
            if 2 * count > sum(rows[fold.training].any() for fold in folds):
                self.majority_outliers.append(outlier)

    def list_outliers(self) -> list[Outlier]:
        """Return the outliers found without a model and those that most fold fits excluded, without duplicates."""
        return list(dict.fromkeys([*find_model_free_outliers(self.data), *self.majority_outliers]))


def mask_outlier_predictions(data: TrainingSet, outliers: list[Outlier], table: pd.DataFrame) -> "pd.Series[bool]":
    """Return a mask of the prediction table's rows whose measured value is an outlier; never a synthetic row (-1)."""
    outputs = pd.Index([column.name for column in data.columns.outputs]).get_indexer(table["output"])
    return (table["row"] >= 0) & build_outlier_mask(data, outliers)[table["row"], outputs]


def add_outlier_free_rows(predictions: pd.DataFrame) -> pd.DataFrame:
    """Append a copy of the cross-validation predictions without outliers, for each output with held-out outliers.

    The copies have the protocol `NO_OUTLIERS_PROTOCOL`.
    """
    rows = predictions[predictions["protocol"] == "honest"]
    held_out_flags = rows[rows["held_out"]].groupby("output")["suspect"]
    outputs = held_out_flags.any().index[held_out_flags.any() & ~held_out_flags.all()]
    clean_rows = rows[rows["output"].isin(outputs) & ~rows["suspect"]]
    return pd.concat([predictions, clean_rows.assign(protocol=NO_OUTLIERS_PROTOCOL)], ignore_index=True)
