"""Model scores, rankings and ablations, with intervals from a bootstrap of whole groups that all models share."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import get_args

import numpy as np
import pandas as pd

from matdesign.config import models as model_config
from matdesign.config.equations import FormulaSpec
from matdesign.config.models import ModelSpec, StackSpec, list_nested_models, needs_prior
from matdesign.config.names import NO_PRIOR_SUFFIX, UNENRICHED_SUFFIX
from matdesign.config.pipeline import Selection
from matdesign.config.stages import Metric
from matdesign.models.numerics import metrics
from matdesign.results.analysis import AblationEffect, EffectLabel, ModelRank
from matdesign.utils.arrays import FloatArray

N_RESAMPLES = 1000
MAX_BOOTSTRAP_WEIGHTS = 20_000_000
INTERVAL_PERCENTILES = (5, 95)
SCORE_KEY_COLUMNS = ["model", "output", "protocol"]

ScoreKey = tuple[str, str, str]  # (model, output, protocol)


@dataclass(frozen=True)
class BootstrapScores:
    """Scores by metric. Each array holds the score of the original rows, then one per bootstrap resample."""

    held_out: dict[str, FloatArray]
    training: dict[str, FloatArray]
    n: int
    scale: str


def _compute_weighted_scores(rows: pd.DataFrame, weights: FloatArray) -> dict[str, FloatArray]:
    """Return each accuracy metric of a prediction table, once per resample, given each resample's group weights."""
    observed, predicted, lower, upper = rows[["observed", "predicted", "lower", "upper"]].to_numpy().T
    terms = metrics.compute_point_terms(observed, predicted) | metrics.compute_interval_terms(observed, lower, upper)
    if rows["scale"].iat[0] == "log":  # relative errors are taken on the linear scale
        linear_terms = metrics.compute_point_terms(10**observed, 10**predicted)
        terms |= {name: linear_terms[name] for name in ("n_nonzero", "relative", "ratio", "log_squared")}
    # Only the honest protocol predicts a row more than once, and only the paper protocol has synthetic rows.
    terms["distinct"] = np.where(rows["row"] < 0, 1, ~rows["row"].duplicated())
    sums = weights @ np.column_stack([np.bincount(rows["group"], term, weights.shape[1]) for term in terms.values()])
    term_sums = dict(zip(terms, sums.T, strict=True))
    counts = {name: term_sums[name] for name in ("n", "distinct")}
    return metrics.compute_scores_from_sums(term_sums, term_sums["distinct"]) | counts


def _draw_bootstrap_weights(n_groups: int, seed: int) -> FloatArray:
    """Return bootstrap weights of the row groups: a row of ones, then how often each resample drew each group."""
    resample_count = max(100, min(N_RESAMPLES, MAX_BOOTSTRAP_WEIGHTS // n_groups))
    indices = np.random.default_rng(seed).integers(n_groups, size=(resample_count, n_groups))
    indices += n_groups * np.arange(resample_count)[:, None]  # so that one bincount keeps the resamples apart
    draw_counts = np.bincount(indices.ravel(), minlength=indices.size).reshape(indices.shape)
    return np.vstack([np.ones(n_groups), draw_counts])


def compute_bootstrap_scores(predictions: pd.DataFrame, seed: int) -> dict[ScoreKey, BootstrapScores]:
    """Return bootstrapped accuracy metrics by model, output and evaluation protocol, from a `to_score_scales` table."""
    scores, weights = {}, {}
    for key, rows in predictions.groupby(SCORE_KEY_COLUMNS, sort=False):
        if not rows["held_out"].any():  # random rows can miss an output that few mixes have
            continue
        n_groups = int(rows["group"].max()) + 1
        if n_groups not in weights:
            weights[n_groups] = _draw_bootstrap_weights(n_groups, seed)
        scores[key] = _score_resamples(rows, weights[n_groups])
    return scores


def _score_resamples(rows: pd.DataFrame, weights: FloatArray) -> BootstrapScores:
    """Return held-out and training metrics per bootstrap resample, for one model, output and evaluation protocol."""
    test_rows, train_rows = rows[rows["held_out"]], rows[~rows["held_out"]]
    held_out, training = _compute_weighted_scores(test_rows, weights), _compute_weighted_scores(train_rows, weights)
    n_train, n_test = (len(side) / side.groupby(["repeat", "fold"]).ngroups for side in (train_rows, test_rows))
    held_out["obj"] = metrics.compute_obj_score(training, held_out, n_train / (n_train + n_test))
    if rows["protocol"].iat[0] == "paper":  # the papers compute U95 over training and test rows together
        held_out["u95"] = _compute_weighted_scores(rows, weights)["u95"]
    return BootstrapScores(held_out, training, n=int(held_out["distinct"][0]), scale=rows["scale"].iat[0])


def _compute_score_interval(values: FloatArray) -> tuple[float, float]:
    """Return the 90 % percentile interval of the finite resampled scores `values[1:]`; NaN if there are none."""
    resampled = values[1:][np.isfinite(values[1:])]
    low, high = np.percentile(resampled, INTERVAL_PERCENTILES) if len(resampled) else (np.nan, np.nan)
    return float(low), float(high)


def _compute_rmse_change(scores: BootstrapScores, other: BootstrapScores) -> tuple[float, float, float]:
    """Return the relative difference in held-out RMSE between two models, and its bootstrap interval."""
    with np.errstate(invalid="ignore", divide="ignore"):
        change = scores.held_out["rmse"] / other.held_out["rmse"] - 1
    return float(change[0]), *_compute_score_interval(change)


def _rank_model(key: ScoreKey, scores: dict[ScoreKey, BootstrapScores]) -> ModelRank | None:
    """Rank a model "best", "tied" (within the interval) or "worse" by held-out RMSE; None for another protocol."""
    _, output, protocol = key
    if protocol != "honest":
        return None
    candidates = [other for other in scores if other[1:] == (output, protocol)]
    best = min(candidates, key=lambda other: scores[other].held_out["rmse"][0])
    if key == best:
        return "best"
    _, min_change, _ = _compute_rmse_change(scores[key], scores[best])
    return "worse" if min_change > 0 else "tied"


def build_metrics_table(scores: dict[ScoreKey, BootstrapScores]) -> pd.DataFrame:
    """Tabulate the held-out accuracy metrics and the rank, with one row per model, output and evaluation protocol."""
    rows = []
    for key, score in scores.items():
        point_estimates = [score.held_out[metric][0] for metric in get_args(Metric)]
        r2_interval = _compute_score_interval(score.held_out["r2"])
        rows.append((*key, score.n, *point_estimates, *r2_interval, _rank_model(key, scores)))
    return pd.DataFrame(rows, columns=[*SCORE_KEY_COLUMNS, "n", *get_args(Metric), "r2_low", "r2_high", "rank"])


def build_leaderboard_table(scores: dict[ScoreKey, BootstrapScores]) -> pd.DataFrame:
    """Return every training and held-out score with its 90 % interval, one per row."""
    rows = [
        (*key, subset, metric, values[metric][0], *_compute_score_interval(values[metric]))
        for key, score in scores.items()
        for subset, values in (("held_out", score.held_out), ("training", score.training))
        for metric in get_args(Metric)
        if metric in values
    ]
    return pd.DataFrame(rows, columns=[*SCORE_KEY_COLUMNS, "rows", "metric", "value", "low", "high"])


def add_ablation_models(models: Mapping[str, ModelSpec], *, has_prior: bool) -> dict[str, ModelSpec]:
    """Return the model specs, each followed by variants without synthetic rows and without the prior, where used."""
    all_models = {}
    for name, spec in models.items():
        all_models[name] = spec
        if any(model.enrich and _is_trainable(model) for model in list_nested_models(spec)):
            all_models[name + UNENRICHED_SUFFIX] = model_config.remove_enrichment(spec)
        if has_prior and needs_prior(spec):
            all_models[name + NO_PRIOR_SUFFIX] = model_config.remove_prior(spec)
    return all_models


def _is_trainable(spec: ModelSpec) -> bool:
    """Return whether a model has parameters to fit; a formula without any is enriched only to share test rows."""
    return not isinstance(spec, FormulaSpec) or bool(spec.constants)


def compute_ablation_effects(scores: Mapping[ScoreKey, BootstrapScores], suffix: str) -> list[AblationEffect]:
    """Return each model's relative change in held-out RMSE from its ablated variant, whose name ends in `suffix`."""
    effects = []
    for (model, output, protocol), full_scores in scores.items():
        if protocol == "honest" and (ablated := scores.get((model + suffix, output, protocol))):
            change, low, high = _compute_rmse_change(full_scores, ablated)
            label: EffectLabel = "helped" if high < 0 else "hurt" if low > 0 else "made no clear difference"
            effect = AblationEffect(model=model, output=output, effect=label, rmse_change=change, low=low, high=high)
            effects.append(effect)
    return effects


def limit_input_count(spec: ModelSpec, n_inputs: int) -> ModelSpec:
    """Return a model spec whose feature selection keeps `n_inputs`. A formula names its own inputs and is unchanged."""
    if isinstance(spec, FormulaSpec):
        return spec
    updates: dict[str, object] = {"select": (spec.select or Selection()).model_copy(update={"keep": n_inputs})}
    if isinstance(spec, StackSpec):
        updates["models"] = [limit_input_count(model, n_inputs) for model in spec.models if not isinstance(model, str)]
    return spec.model_copy(update=updates)


def build_stability_table(
    held_out: pd.DataFrame, n_subsets: int, seed: int, max_size: int | None = None
) -> pd.DataFrame:
    """Score each model on the same random halves of its held-out row groups, of at most `max_size` groups each."""
    tables = []
    for model, model_rows in held_out.groupby("model", sort=False):
        groups = np.unique(model_rows["group"])
        size = min((len(groups) + 1) // 2, max_size or len(groups))
        rng = np.random.default_rng(seed)
        weights = np.zeros((n_subsets, groups.max() + 1))
        for row in weights:
            row[rng.permutation(groups)[:size]] = 1
        for output, rows in model_rows.groupby("output", sort=False):
            scores = _compute_weighted_scores(rows, weights)
            labels = {"model": model, "output": output, "subset": np.arange(n_subsets)}
            tables.append(pd.DataFrame(labels | {metric: scores[metric] for metric in ("r2", "rmse", "mean_ratio")}))
    return pd.concat(tables, ignore_index=True)


def summarize_stability(by_protocol: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return the minimum, maximum and sd of R² over random test subsets, by model, output and evaluation protocol."""
    subsets = pd.concat([table.assign(protocol=protocol) for protocol, table in by_protocol.items()])
    scores = subsets.groupby(["model", "output", "protocol"], sort=False)["r2"]
    return scores.agg(r2_min="min", r2_max="max", r2_sd="std").reset_index()
