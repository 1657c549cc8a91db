"""Measure how often a shift is reported: when there is none, and when one is injected into real results.

A table's mixes are randomly assigned to a first round of 12 and two rounds of four. The first output of both later
rounds is multiplied by a factor. Alarms are counted in the second round, and coverage is measured in the third.
"""

import warnings
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
import torch

from benchmarks.suite import (
    BenchmarkCase,
    add_replay_arguments,
    build_suite_parser,
    get_seeds,
    iter_cases,
    map_parallel,
)
from matdesign.config.load import load_spec
from matdesign.config.models import AutoSpec
from matdesign.data.reading.specimens import read_table
from matdesign.design.campaign.review import review_rounds
from matdesign.pipeline.members import FitContext

FIRST_ROUND_SIZE, BATCH_SIZE = 12, 4
FACTORS = (1.0, 0.9, 0.8)


def replay_rounds(task: tuple[BenchmarkCase, float, int]) -> dict[str, object]:
    case, factor, seed = task
    warnings.simplefilter("ignore")
    table = read_table(load_spec(case.spec))
    position = np.random.default_rng(seed).permutation(table.data.mix.max() + 1)[table.data.mix]
    is_selected = position < FIRST_ROUND_SIZE + 2 * BATCH_SIZE
    round_indices = np.maximum(0, 1 + (position - FIRST_ROUND_SIZE) // BATCH_SIZE)
    data = replace(table.data, round=round_indices).take_rows(is_selected)
    data.outputs[data.round > 0, 0] *= factor
    shifted_table = replace(table, data=data, lines=table.lines[is_selected])
    review = review_rounds(AutoSpec(), shifted_table, 0, FitContext(torch.device("cpu")))
    second, third = ([score for score in review.scores if score.round == number] for number in (2, 3))
    return {
        "table": case.name,
        "factor": factor,
        "alarm": any(score.shifted or score.has_low_coverage for score in second),
        "size": second[0].shift if second[0].shifted and second[0].shift_unit == "%" else np.nan,
        "coverage after": third[0].coverage,
    }


def main() -> None:
    parser = build_suite_parser(__doc__)
    add_replay_arguments(parser)
    parser.add_argument("--factors", type=float, nargs="+", default=FACTORS)
    arguments = parser.parse_args()
    large_cases = [
        case
        for case in iter_cases(arguments.suite, arguments.tables)
        if case.data.mix.max() >= FIRST_ROUND_SIZE + 2 * BATCH_SIZE - 1
    ]
    tasks = product(large_cases, arguments.factors, get_seeds(arguments))
    results = pd.DataFrame(map_parallel(replay_rounds, tasks, arguments.jobs))
    print(results.pivot_table("alarm", "table", "factor", margins=True).iloc[:, :-1].round(3).to_string())
    summary = results.groupby("factor").agg(size=("size", "median"), coverage=("coverage after", "mean"))
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
