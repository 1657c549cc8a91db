"""Compare mix-dependent noise with constant noise, on the specimens of held-out mixes.

Each fold's pipeline is scored with and without its noise models, so the predicted means are the same. `interval` is the
ratio of the 90 % interval scores, and `log` is the gain in log density per specimen. Coverage, without and with, is
also reported for each tercile of predicted specimen variance.

Model error dominates those scores, so the noise model is also scored on each held-out condition's deviations from its
own mean. `log within` is that gain, and each tercile has its predicted and its measured standard deviation.

`--synthetic` reports the detection rate for a standard deviation that rises by a known ratio along one of four inputs.
"""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import torch

from benchmarks.suite import BenchmarkCase, build_suite_parser, iter_cases
from matdesign.config.load import load_spec
from matdesign.data.output_types import impute_non_detects
from matdesign.data.reading.specimens import read_table
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.numerics.distribution import Distribution, StackedComponents
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.members import FitContext
from matdesign.pipeline.noise import fit_noise_model
from matdesign.pipeline.refitting import iter_fold_pipelines

MISS_PENALTY = 2 / 0.1  # 2 / alpha in the interval score, for a 90 % interval
TABLE_SIZES = ((16, 3), (16, 6), (30, 3), (30, 6), (60, 3))  # (mixes, specimens per mix)
SD_RATIOS = (1, 2, 3, 5)
N_TABLES = 200
TERCILE_LABELS = ("low", "middle", "high")
DERIVATIVE_STEP = 1e-3  # finite-difference step, in standard deviations


def compute_log_density(distribution: Distribution, values: np.ndarray) -> np.ndarray:
    """Return the log density of `distribution` at `values`, by a central difference of its CDF."""
    unshifted = torch.from_numpy(values)[:, None] - distribution.shift
    step = DERIVATIVE_STEP * distribution.compute_variance(include_noise=True).sqrt()
    bounds = torch.stack([unshifted - step, unshifted + step])
    below, above = torch.special.ndtr(
        StackedComponents.from_components(distribution.components).compute_z_score(bounds)
    )
    return ((above - below).clamp_min(1e-15) / (2 * step)).log().numpy()[:, 0]


def score_specimens(pipeline: Pipeline, held_out: TrainingSet, output: int) -> pd.DataFrame:
    """Return the scores of each specimen of `held_out`, on the scale on which `output` is modeled."""
    held_out = held_out.select_rows_with_output(output)
    values = held_out.outputs[:, output]
    if reference := pipeline.modeled_data.columns.outputs[output].reference:
        values = np.log(impute_non_detects(values, pipeline.data.outputs[:, output]) / reference)
    distribution = pipeline.latent_predictor.predict(held_out.inputs[:, None], [output], return_variance=True)[output]
    lower, upper = distribution.compute_quantiles().numpy()[..., 0]
    excess = np.maximum(lower - values, 0) + np.maximum(values - upper, 0)
    scores = {"interval": upper - lower + MISS_PENALTY * excess, "log": compute_log_density(distribution, values)}
    scores |= {"covered": excess == 0, "variance": distribution.compute_specimen_sd().square().numpy()[:, 0]}
    return pd.DataFrame(scores | score_within_conditions(values, held_out.condition, scores["variance"]))


def score_within_conditions(values: np.ndarray, condition: np.ndarray, variances: np.ndarray) -> dict[str, np.ndarray]:
    """Return each specimen's contribution to its condition's degrees of freedom, sum of squares and log likelihood."""
    by_condition = pd.Series(values).groupby(condition)
    dof = 1 - 1 / by_condition.transform("count").to_numpy()
    squares = np.square(values - by_condition.transform("mean").to_numpy())
    return {"dof": dof, "squares": squares, "log within": -(dof * np.log(variances) + squares / variances) / 2}


def summarize_scores(learned: pd.DataFrame, constant: pd.DataFrame) -> dict[str, object]:
    def format_coverage(rows: pd.Index) -> str:
        return f"{constant['covered'][rows].mean():.2f} to {learned['covered'][rows].mean():.2f}"

    def format_sds(part: pd.DataFrame) -> str:
        sums_of_squares = np.array([part["variance"] @ part["dof"], part["squares"].sum()])
        predicted, measured = np.sqrt(sums_of_squares / part["dof"].sum())
        return f"{predicted:.3g}, {measured:.3g}"

    scores = {
        "detection rate": learned["detected"].mean(),
        "interval": learned["interval"].mean() / constant["interval"].mean(),
        "log": learned["log"].mean() - constant["log"].mean(),
        "log within": (learned["log within"].sum() - constant["log within"].sum()) / learned["dof"].sum(),
        "coverage": format_coverage(learned.index),
    }
    terciles = learned.groupby(
        pd.qcut(learned["variance"].rank(method="first"), 3, labels=TERCILE_LABELS), observed=True
    )
    scores |= {f"coverage, {name}": format_coverage(part.index) for name, part in terciles}
    return scores | {f"sd, {name}": format_sds(part) for name, part in terciles}


def compare_noise_models(case: BenchmarkCase, model: str) -> dict[tuple[str, str, str], dict[str, object]]:
    spec = load_spec(case.spec | {"models": {"m": {"type": model}}}).spec.resolve_models()["m"]
    names = [column.name for column in case.data.columns.outputs]
    learned, constant = {name: [] for name in names}, {name: [] for name in names}
    for fold, pipeline in iter_fold_pipelines(spec, FitTask(case.data, 0), case.folds, FitContext(torch.device("cpu"))):
        held_out, homoscedastic = case.data.take_rows(fold.held_out), replace(pipeline, noise_models=())
        for output, name in enumerate(names):
            is_detected = name in pipeline.noise_models_by_name
            learned[name].append(score_specimens(pipeline, held_out, output).assign(detected=is_detected))
            constant[name].append(score_specimens(homoscedastic, held_out, output))
    return {
        (case.name, name, model): summarize_scores(
            *(pd.concat(part[name], ignore_index=True) for part in (learned, constant))
        )
        for name in names
    }


def compute_detection_rate(n_mixes: int, n_specimens: int, ratio: float) -> float:
    """Return the fraction of synthetic tables that get a noise model. Each input has four balanced levels."""
    rng, loaded_spec = np.random.default_rng(0), load_spec({"inputs": list("abcd"), "outputs": ["y"]})
    detections = []
    for _ in range(N_TABLES):
        mixes = rng.permuted(np.tile(np.arange(n_mixes) % 4 / 3, (4, 1)), axis=1).T
        frame = pd.DataFrame(np.repeat(mixes, n_specimens, axis=0), columns=list("abcd"))
        frame["y"] = 40 + 20 * frame["b"] - 10 * frame["c"] + rng.normal(0, ratio ** frame["a"])
        detections.append(fit_noise_model(read_table(loaded_spec, frame).data, 0) is not None)
    return float(np.mean(detections))


def main() -> None:
    parser = build_suite_parser(__doc__)
    parser.add_argument("--models", nargs="+", default=["auto", "msvr"])
    parser.add_argument("--synthetic", action="store_true", help="report detection rates on synthetic tables")
    arguments = parser.parse_args()
    warnings.simplefilter("ignore")
    if arguments.synthetic:
        rates = pd.Series(
            {(*size, ratio): compute_detection_rate(*size, ratio) for size, ratio in product(TABLE_SIZES, SD_RATIOS)}
        )
        print(rates.rename_axis(["mixes", "specimens", "ratio"]).unstack().round(2).to_string())
        return
    results = {}
    for case in iter_cases(arguments.suite, arguments.tables):
        for model in arguments.models if case.n_conditions < len(case.data) else []:
            results |= compare_noise_models(case, model)
    print(pd.DataFrame.from_dict(results, orient="index").sort_index().round(3).to_string())


if __name__ == "__main__":
    main()
