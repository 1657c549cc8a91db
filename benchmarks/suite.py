"""Benchmark tables, and the fitting, argument parsing and timing helpers that the benchmarks share."""

import argparse
import os
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, replace
from multiprocessing import get_context
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd
import torch
import yaml

from matdesign.config.load import load_spec
from matdesign.config.models import AnyModel
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.holdout import Fold, build_table_folds
from matdesign.data.reading.specimens import read_table
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.design.campaign.acquisition import BatchExpectedImprovement
from matdesign.design.campaign.next_batch import ProposedBatch, select_next_batch
from matdesign.design.campaign.review import list_change_points, review_rounds
from matdesign.design.campaign.status import PendingBatches, collect_observed_mixes
from matdesign.design.problem import DesignProblem
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.pipeline.refitting import iter_fold_pipelines
from matdesign.priors.source_table import build_matched_prior
from matdesign.results.rounds import RoundsReview
from matdesign.space.build import build_design_space
from matdesign.workflow.dataset import ExperimentData

ResultT = TypeVar("ResultT")
DATA_DIRECTORY = Path(__file__).parents[1] / "data"


@dataclass(frozen=True)
class BenchmarkCase:
    """One table of a suite, with its spec and its cross-validation folds."""

    name: str
    spec: dict[str, Any]
    data: TrainingSet
    folds: list[Fold]

    @property
    def n_conditions(self) -> int:
        return int(self.data.condition.max()) + 1

    def encode_one_hot(self) -> np.ndarray:
        """Return the untransformed inputs, with an indicator column for each category."""
        inputs = pd.DataFrame(self.data.columns.decode_features(self.data.inputs))
        return pd.get_dummies(inputs, dtype=float).to_numpy()

    def encode_with_log_age(self) -> np.ndarray:
        """Return the features as matdesign's Gaussian processes encode them."""
        return FeatureEncoding.from_features(self.data.columns, self.data.features)(self.data.features)

    def compute_rmse(self, predicted: np.ndarray) -> np.ndarray:
        """Return the RMSE of each output, for `predicted` of shape (specimens, outputs)."""
        return np.sqrt(np.nanmean(np.square(predicted - self.data.outputs), axis=0))


def build_suite_parser(description: str | None) -> argparse.ArgumentParser:
    """Return a parser with the arguments `suite` and `--tables`, as `iter_cases` takes them."""
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("suite", nargs="?", type=Path, default=DATA_DIRECTORY, help="a directory with a suite.yaml")
    parser.add_argument("--tables", nargs="+", help="names of the tables to use (default: all)")
    return parser


def add_replay_arguments(parser: argparse.ArgumentParser) -> None:
    """Add `--seeds` and `--first-seed`, which `get_seeds` reads, and `--jobs`."""
    parser.add_argument("--seeds", type=int, default=20, help="number of seeds")
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2, help="number of processes")


def get_seeds(arguments: argparse.Namespace) -> range:
    return range(arguments.first_seed, arguments.first_seed + arguments.seeds)


def iter_cases(directory: Path, names: list[str] | None = None) -> Iterator[BenchmarkCase]:
    """Yield the tables of `directory`/suite.yaml, or only those in `names`.

    A table's `fold` column defines its folds. A table without one is split into up to 10 folds.
    """
    for name, entry in yaml.safe_load((directory / "suite.yaml").read_text(encoding="utf-8")).items():
        if names and name not in names:
            continue
        path = (directory / f"{name}.csv").resolve()
        spec = {
            "data": str(path),
            "inputs": {column: {"categorical": column in entry.get("categorical", [])} for column in entry["inputs"]},
            "outputs": list(entry.get("outputs") or entry["peer_rmse"]),
            "evaluate": {"folds": "fold" if "fold" in pd.read_csv(path, nrows=0) else 10},
        }
        loaded_spec = load_spec(spec)
        table = read_table(loaded_spec)
        yield BenchmarkCase(name, spec, table.data, build_table_folds(loaded_spec, table))


def predict_by_fold(spec: AnyModel, case: BenchmarkCase) -> np.ndarray:
    """Return the held-out mean and 90 % interval bounds, as in `evaluate`, with shape (3, specimens, outputs)."""
    predicted = np.full((3, *case.data.outputs.shape), np.nan)
    for fold, pipeline in iter_fold_pipelines(spec, FitTask(case.data, 0), case.folds, FitContext(torch.device("cpu"))):
        predicted[:, fold.held_out] = pipeline.predict_intervals(case.data.inputs[fold.held_out])
    return predicted


def build_design_and_review(
    spec: dict[str, Any] | Path, frame: pd.DataFrame | None
) -> tuple[DesignProblem, RoundsReview | None]:
    """Fit the design model of `spec` to `frame`, or to the spec's own table if `frame` is None.

    Return the design problem and the review of the table's rounds, which is None for a single round.
    """
    dataset, device = ExperimentData.read(load_spec(spec), frame), torch.device("cpu")
    loaded_spec, data = dataset.loaded_spec, dataset.table.data
    context = FitContext(device, prior=dataset.prior and build_matched_prior(dataset.prior, data.columns, device))
    model = loaded_spec.spec.resolve_models()[loaded_spec.spec.design_model]
    review = review_rounds(model, dataset.table, 0, context) if dataset.table.n_rounds > 1 else None
    context = replace(context, change_points=list_change_points(review.scores)) if review else context
    (pipeline,) = fit_pipelines(model, [FitTask(data, 0)], context)
    space = build_design_space(loaded_spec, data)
    return DesignProblem(pipeline, space, loaded_spec.spec.optimize, loaded_spec.spec.outputs), review


def build_design(spec: dict[str, Any] | Path, frame: pd.DataFrame | None = None) -> DesignProblem:
    return build_design_and_review(spec, frame)[0]


def select_from_pool(design: DesignProblem, pool: pd.DataFrame, seed: int) -> tuple[list[int], ProposedBatch]:
    """Select the next batch from the rows of `pool`, and return their index labels and the batch."""
    acquisition = BatchExpectedImprovement(design, collect_observed_mixes(design), PendingBatches.create_empty(design))
    pool = pool.iloc[acquisition.rank_candidates(pool.to_numpy())]
    batch = select_next_batch(acquisition, pool.to_numpy(), design.spec.next, np.random.default_rng(seed))
    return [pool.index[(pool == mix).all(axis=1)][0] for mix in batch.mixes], batch


def sample_untested(pool: pd.DataFrame, tested_indices: Iterable[int], count: int, seed: int) -> list[int]:
    """Return `count` random index labels of `pool` that are not in `tested_indices`."""
    return list(np.random.default_rng(seed).permutation(pool.index.difference(tested_indices))[:count])


def build_input_specs(pool: pd.DataFrame) -> dict[str, dict[str, list[float]]]:
    """Return the `inputs` section of a spec, with the range of each column of `pool`."""
    return {name: {"range": [values.min(), values.max()]} for name, values in pool.items()}


def map_parallel(function: Callable[[Any], ResultT], items: Iterable[Any], jobs: int) -> list[ResultT]:
    """Apply `function` to each of `items`, in `jobs` single-threaded processes."""
    os.environ["OMP_NUM_THREADS"] = "1"
    with ProcessPoolExecutor(jobs, mp_context=get_context("spawn")) as pool:
        return list(pool.map(function, items))


def time_call(function: Callable[..., ResultT], *arguments: Any) -> tuple[ResultT, float]:
    """Return the result of `function(*arguments)` and the elapsed time in seconds."""
    start = time.perf_counter()
    return function(*arguments), time.perf_counter() - start


def compute_geometric_mean(values: Any) -> Any:
    return np.exp(np.log(values).mean(axis=0))
