"""Compare `equation` and `gep` with Operon, geppy and gplearn: held-out error, size and CPU time on the same folds.

Every method runs on one thread. Peers receive one-hot categories, and inputs and outputs scaled to about 1. A peer's
non-finite prediction is replaced by the training mean, and all predictions are clipped at the output's lower bound.
A pole can make one error dominate, so the ratio is also reported with peers clipped to the training outputs' range.
"""

import time
import warnings
from functools import cache, partial

import numpy as np
import pandas as pd

from benchmarks.equation_peers import PEERS, EquationFit
from benchmarks.suite import (
    DATA_DIRECTORY,
    BenchmarkCase,
    build_suite_parser,
    compute_geometric_mean,
    iter_cases,
    map_parallel,
)
from matdesign.config.equations import EquationSpec, GepSpec
from matdesign.data.holdout import Fold
from matdesign.data.training_set import FitTask
from matdesign.models.base import get_learner_class
from matdesign.models.symbolic.sample import ScaledSample

MATDESIGN_MODELS = {"equation": EquationSpec(), "gep": GepSpec()}


def merge_folds(case: BenchmarkCase, n_folds: int) -> list[Fold]:
    """Return the folds of `case`, merged round-robin into at most `n_folds`."""
    parts = [case.folds[start::n_folds] for start in range(min(n_folds, len(case.folds)))]
    held_out = [np.concatenate([fold.held_out for fold in part]) for part in parts]
    return [Fold(str(i), np.setdiff1d(np.arange(len(case.data)), rows), rows) for i, rows in enumerate(held_out)]


def fit_matdesign(name: str, case: BenchmarkCase, fold: Fold, output: int) -> EquationFit:
    sample = ScaledSample.from_task(FitTask(case.data.take_rows(fold.training), int(fold.label)), output)
    equation, diagnostics = get_learner_class(name).fit_output(MATDESIGN_MODELS[name], sample)
    return EquationFit(
        equation(case.data.features[fold.held_out]), equation.size, diagnostics.get("evaluations", np.nan)
    )


def fit_peer(name: str, case: BenchmarkCase, fold: Fold, output: int) -> EquationFit:
    x, y = case.encode_one_hot(), case.data.outputs[:, output]
    rows = fold.training[~np.isnan(y[fold.training])]
    max_abs, y_std = abs(x[rows]).max(axis=0), y[rows].std()
    x = x / np.where(max_abs > 0, max_abs, 1)
    fit = PEERS[name](x[rows], y[rows] / y_std, x[fold.held_out], int(fold.label))
    return fit._replace(predicted=np.where(np.isfinite(fit.predicted), fit.predicted * y_std, y[rows].mean()))


FIT_FUNCTIONS = {name: partial(fit_matdesign, name) for name in MATDESIGN_MODELS} | {
    name: partial(fit_peer, name) for name in PEERS
}


@cache
def warm_up(method: str) -> None:
    """Fit `method` once per process, so that the times exclude imports and compilation."""
    warnings.simplefilter("ignore")
    case = next(iter_cases(DATA_DIRECTORY))
    FIT_FUNCTIONS[method](case, merge_folds(case, 2)[0], 0)


def measure_method(job: tuple[BenchmarkCase, int, str, int]) -> dict[str, object]:
    case, output, method, n_folds = job
    warm_up(method)
    observed = case.data.outputs[:, output]
    predicted, clipped, fits = np.empty(len(observed)), np.empty(len(observed)), []
    start = time.process_time()
    for fold in merge_folds(case, n_folds):
        fits.append(fit := FIT_FUNCTIONS[method](case, fold, output))
        predicted[fold.held_out] = np.maximum(fit.predicted, case.data.output_floors[output])
        clipped[fold.held_out] = fit.predicted.clip(
            np.nanmin(observed[fold.training]), np.nanmax(observed[fold.training])
        )
    seconds = time.process_time() - start
    rmse, clipped_rmse = np.sqrt(np.nanmean(np.square([predicted - observed, clipped - observed]), axis=1))
    return {
        "table": case.name,
        "output": case.data.columns.outputs[output].name,
        "method": method,
        "RMSE/sd": rmse / np.nanstd(observed),
        "peers clipped": (rmse if method in MATDESIGN_MODELS else clipped_rmse) / np.nanstd(observed),
        "size": np.mean([fit.size for fit in fits]),
        "CPU s per fit": seconds / len(fits),
        "candidates per fit": np.mean([fit.evaluations for fit in fits]),
        "candidates/s": sum(fit.evaluations for fit in fits) / seconds,
    }


def main() -> None:
    parser = build_suite_parser(__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="number of processes")
    parser.add_argument("--folds", type=int, default=5, help="maximum number of folds")
    parser.add_argument("--methods", nargs="+", choices=FIT_FUNCTIONS, default=list(FIT_FUNCTIONS))
    arguments = parser.parse_args()
    jobs = [
        (case, output, method, arguments.folds)
        for case in iter_cases(arguments.suite, arguments.tables)
        for output in range(case.data.outputs.shape[1])
        for method in arguments.methods
    ]
    results = pd.DataFrame(map_parallel(measure_method, jobs, arguments.jobs)).set_index(["table", "output", "method"])
    print(f"Each table's folds were merged into at most {arguments.folds}.")
    for metric in ("RMSE/sd", "size", "CPU s per fit"):
        table = results[metric].unstack()[arguments.methods]
        print(f"\n{metric}\n{table.to_string(float_format='{:.3g}'.format)}")
    means = np.exp(np.log(results).groupby("method", sort=False).mean())
    print(f"\nGeometric means\n{means.to_string(float_format='{:.6g}'.format, na_rep='')}\n")
    for model, peer, metrics in (
        ("equation", "operon", ["RMSE/sd", "peers clipped", "size", "CPU s per fit"]),
        ("gep", "geppy", ["candidates/s"]),
    ):
        for name in metrics if {model, peer} <= set(means.index) else []:
            ratios = results[name].xs(model, level="method") / results[name].xs(peer, level="method")
            range_text = f"median {ratios.median():.3g}, from {ratios.min():.3g} to {ratios.max():.3g}"
            print(f"{model} / {peer}, {name}: {compute_geometric_mean(ratios):.3g} ({range_text})")


if __name__ == "__main__":
    main()
