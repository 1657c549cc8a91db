"""Compare the stated probability of passing with the pass rate of real specimens, in designs replayed on real tables.

The default model is trained on some of a table's mixes. Among the others, the leanest supported mix with a 90 %
probability of meeting a limit is selected, and its specimens are compared with the limit. As in `optimize`, the
probability is discounted for selection bias, unless no mix then reaches 90 %. The limit is a quantile of the training
results.

The tables have no prices, so the leanest mix is the one with the lowest prediction from a linear model of the training
rows. Like a price, this moves the selection toward the limit.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd
import torch

from benchmarks.suite import BenchmarkCase, build_suite_parser, iter_cases, map_parallel
from matdesign.config.models import AutoSpec, LinearSpec
from matdesign.config.stages import OptimizeSpec
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.design.problem import DesignProblem
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.space.base import DesignSpace
from matdesign.space.constraints import InputConstraints

CONFIDENCE = 0.9
MAX_TRAINING_MIXES = 60
QUANTILES = (0.25, 0.5)
CONTEXT = FitContext(torch.device("cpu"))


@dataclass(frozen=True)
class ReplayJob:
    case: BenchmarkCase
    seed: int


def select_modal_age(data: TrainingSet) -> TrainingSet:
    """Return the rows of `data` at its most frequent age, or all rows if it has no age."""
    if data.columns.age_index is None:
        return data
    ages = data.inputs[:, data.columns.age_index]
    return data.take_rows(ages == pd.Series(ages).mode().max())


def replay_design(job: ReplayJob) -> list[dict[str, object]]:
    """Return the stated probability and the observed pass rate for each output and each of `QUANTILES`."""
    data = job.case.data
    mixes = np.random.default_rng(job.seed).permutation(np.unique(data.mix))
    is_training = np.isin(data.mix, mixes[: min(MAX_TRAINING_MIXES, 2 * len(mixes) // 3)])
    training, same_age = data.take_rows(is_training), select_modal_age(data)
    (pipeline,), (linear_model,) = (
        fit_pipelines(spec, [FitTask(training, 0)], CONTEXT) for spec in (AutoSpec(), LinearSpec())
    )
    space = DesignSpace.from_inputs(InputConstraints(data.columns, ()), training.inputs)
    is_training_mix, rows = np.isin(same_age.mix, training.mix), []
    for output, column in enumerate(data.columns.outputs):
        train_rows, test_rows = (
            same_age.take_rows(mask).select_rows_with_output(output) for mask in (is_training_mix, ~is_training_mix)
        )
        candidates = test_rows.inputs[test_rows.first_rows]
        for quantile in QUANTILES if len(train_rows) and len(test_rows) else ():
            limit = np.quantile(train_rows.outputs[:, output], quantile)
            design = DesignProblem(pipeline, space, OptimizeSpec(require=[f"`{column.name}` >= {limit:.17g}"]))
            probabilities = design.requirements.assess(candidates).probability
            is_allowed = (probabilities >= CONFIDENCE) & design.is_supported(candidates)
            has_margin = is_allowed & (design.discounted_requirements.assess(candidates).probability >= CONFIDENCE)
            allowed_indices = np.flatnonzero(has_margin if has_margin.any() else is_allowed)
            row = {"table": job.case.name, "discounted": has_margin.any(), "stated": np.nan, "passed": np.nan}
            if len(allowed_indices):
                linear_means = linear_model.predict_means(candidates[allowed_indices])[:, output]
                best_index = allowed_indices[linear_means.argmin()]
                best_condition = test_rows.condition[test_rows.first_rows[best_index]]
                specimens = test_rows.outputs[test_rows.condition == best_condition, output]
                row |= {"stated": probabilities[best_index], "passed": np.mean(specimens >= limit)}
            rows.append(row)
    return rows


def main() -> None:
    parser = build_suite_parser(__doc__)
    parser.add_argument("--draws", type=int, default=20)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    jobs = [
        ReplayJob(case, seed)
        for case in iter_cases(arguments.suite, arguments.tables)
        for seed in range(arguments.draws)
    ]
    results = pd.DataFrame([row for rows in map_parallel(replay_design, jobs, arguments.jobs) for row in rows])
    results["no_answer"] = results["passed"].isna()
    table = pd.concat([results, results.assign(table="all")]).groupby("table", sort=False)
    aggregations = {name: (name, "mean") for name in ("no_answer", "discounted", "stated", "passed")}
    print(table.agg(designs=("no_answer", "size"), **aggregations).round(3).to_string())


if __name__ == "__main__":
    main()
