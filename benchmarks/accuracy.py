"""Measure held-out RMSE as a ratio: to peer libraries, and to the same model without enrichment.

`peers` compares `auto` with BoTorch on the same inputs: condition means, with log age. Any peer results recorded in
suite.yaml used raw age and, except for SMT, individual specimens. It also compares `auto` on half the training mixes
with the better BoTorch variant on all of them.
`enrichment` compares each model with and without enrichment, on tables under 150 conditions and 250 specimens.
"""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import torch
import yaml

from benchmarks.suite import BenchmarkCase, build_suite_parser, compute_geometric_mean, iter_cases, predict_by_fold
from matdesign.config.load import load_spec
from matdesign.config.models import AutoSpec
from matdesign.data.holdout import build_holdout_fold
from matdesign.data.training_set import FitTask
from matdesign.pipeline.fitting import build_fold_tasks, fit_untuned
from matdesign.pipeline.members import FitContext

MODELS = {"auto": {}, "forest": {"trees": 30}, "network": {"members": 2}}
CHAINS = {
    "mcmc": [{"type": "mcmc", "draws": 2000, "burn": 500, "keep": 10}],
    "kriging": [{"type": "kriging", "points": 100}],
    "noise": [{"type": "noise", "copies": 2}],
    "mixup": [{"type": "mixup", "rows": 250}],
}


def compute_held_out_rmse(case: BenchmarkCase, model: dict) -> np.ndarray:
    """Return the cross-validated RMSE of each output, for the model spec `model` without tuning."""
    spec = load_spec(case.spec | {"models": {"m": model}}).spec.resolve_models()["m"]
    fits = fit_untuned(spec, build_fold_tasks(FitTask(case.data, 0), case.folds), FitContext(torch.device("cpu")))
    predicted = np.full(case.data.outputs.shape, np.nan)
    for fold, fit in zip(case.folds, fits, strict=True):
        predicted[fold.held_out] = fit.ensemble.predict_for_stack(case.data.features[fold.held_out])
    return case.compute_rmse(predicted)


def halve_training_mixes(case: BenchmarkCase) -> BenchmarkCase:
    halves = [
        build_holdout_fold(case.data.take_rows(fold.training), 0.5, seed).training
        for seed, fold in enumerate(case.folds)
    ]
    folds = [replace(fold, training=fold.training[half]) for fold, half in zip(case.folds, halves, strict=True)]
    return replace(case, folds=folds)


def compute_coverage(case: BenchmarkCase, intervals: np.ndarray) -> np.ndarray:
    """Return, for each output, the fraction of specimens inside the `intervals` from `predict_by_fold`."""
    observed = case.data.outputs
    return ((intervals[1] <= observed) & (observed <= intervals[2])).sum(axis=0) / np.isfinite(observed).sum(axis=0)


def compare_with_peers(case: BenchmarkCase, recorded_rmse: dict[str, dict[str, float]] | None) -> pd.DataFrame:
    """Return a row for each output, with the coverage of `auto` and its RMSE ratio to each peer."""
    from benchmarks.kriging_peers import PeerInputs, predict_botorch_by_fold

    intervals, half_intervals = (predict_by_fold(AutoSpec(), variant) for variant in (case, halve_training_mixes(case)))
    outputs = [column.name for column in case.data.columns.outputs]
    references = {
        "like-for-like BoTorch": case.compute_rmse(predict_botorch_by_fold(case, PeerInputs.from_condition_means(case)))
    }
    best_rmse = references["like-for-like BoTorch"]
    if recorded_rmse:
        peers = pd.DataFrame(recorded_rmse)[outputs]
        references["recorded BoTorch"] = peers.loc["botorch"].to_numpy()
        references["the better BoTorch"] = best_rmse = np.minimum(best_rmse, references["recorded BoTorch"])
        references["the best peer"] = np.minimum(best_rmse, peers.min().to_numpy())
    ratios = {name: case.compute_rmse(intervals[0]) / rmse for name, rmse in references.items()}
    ratios["half the mixes"] = case.compute_rmse(half_intervals[0]) / best_rmse
    return pd.DataFrame(ratios | {"coverage": compute_coverage(case, intervals)}, outputs)


def summarize_ratios(results: pd.DataFrame) -> pd.DataFrame:
    """Return the mean and the extremes of the rows from `compare_with_peers`, with equal weight for each table."""
    ratios, coverages = results.drop(columns="coverage"), results["coverage"]
    by_table = ratios.groupby(level=0).agg(compute_geometric_mean)
    rows = {
        "mean": dict(compute_geometric_mean(by_table), coverage=coverages.groupby(level=0).mean().mean()),
        "worst output": dict(ratios.max(), coverage=coverages.min()),
        "best table": dict(by_table.min()),
        "worst table": dict(by_table.max()),
    }
    return pd.DataFrame(rows).T


def compare_enrichments(case: BenchmarkCase) -> dict[tuple[str, str], float]:
    """Return the ratio of RMSE with enrichment to RMSE without, for each model and enrichment chain."""
    ratios = {}
    for name, options in MODELS.items():
        baseline_rmse = compute_held_out_rmse(case, {"type": name} | options)
        for label, chain in CHAINS.items():
            ratios[name, label] = compute_geometric_mean(
                compute_held_out_rmse(case, {"type": name, "enrich": chain} | options) / baseline_rmse
            )
    return ratios


def main() -> None:
    parser = build_suite_parser(__doc__)
    parser.add_argument("--study", choices=["peers", "enrichment"], default="peers")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    selected_cases = iter_cases(arguments.suite, arguments.tables)
    if arguments.study == "peers":
        suite = yaml.safe_load((arguments.suite / "suite.yaml").read_text(encoding="utf-8"))
        results = pd.concat(
            {case.name: compare_with_peers(case, suite[case.name].get("peer_rmse")) for case in selected_cases}
        )
        print(f"{results.round(3).to_string()}\n\n{summarize_ratios(results).round(3).to_string(na_rep='')}")
    else:
        rows = {
            case.name: compare_enrichments(case)
            for case in selected_cases
            if case.n_conditions < 150 and len(case.data) < 250
        }
        results = pd.DataFrame(rows).T
        results.loc["geometric mean"] = compute_geometric_mean(results)
        print(results.round(2).to_string())


if __name__ == "__main__":
    main()
