"""Count the experiments that matdesign, BayBE and random selection need to find a mix in the top 2 % of a table.

Every strategy starts from the same five random mixes, then selects four untested mixes of the table at a time, and
receives one measured specimen of each. Mixes are ranked by their means.
"""

import warnings
from collections.abc import Callable
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.suite import (
    add_replay_arguments,
    build_design,
    build_input_specs,
    build_suite_parser,
    get_seeds,
    map_parallel,
    sample_untested,
    select_from_pool,
    time_call,
)

GOALS = {"crossed_barrel": ("toughness", "maximize"), "perovskite_stability": ("instability_index", "minimize")}
INITIAL_COUNT, BATCH_SIZE, TOP_FRACTION = 5, 4, 0.02

# A strategy maps the tested rows, all mixes, the goal and a seed to the indices of the next batch.
Strategy = Callable[[pd.DataFrame, pd.DataFrame, tuple[str, str], int], list[int]]


def select_with_matdesign(
    tested_rows: pd.DataFrame, mixes: pd.DataFrame, goal: tuple[str, str], seed: int, confidence: float = 0.9
) -> list[int]:
    spec = {
        "inputs": build_input_specs(mixes),
        "outputs": [goal[0]],
        "optimize": {goal[1]: goal[0], "extrapolate": list(mixes), "next": BATCH_SIZE, "confidence": confidence},
    }
    return select_from_pool(build_design(spec, tested_rows), mixes.drop(tested_rows.index), seed)[0]


def select_with_baybe(tested_rows: pd.DataFrame, mixes: pd.DataFrame, goal: tuple[str, str], seed: int) -> list[int]:
    import torch
    from baybe import Campaign
    from baybe.searchspace import SubspaceDiscrete
    from baybe.targets import NumericalTarget

    torch.manual_seed(seed)
    target = NumericalTarget(goal[0], minimize=goal[1] == "minimize")
    space = SubspaceDiscrete.from_dataframe(mixes).to_searchspace()
    campaign = Campaign(space, target.to_objective(), allow_recommending_already_measured=False)
    campaign.add_measurements(tested_rows)
    return list(campaign.recommend(BATCH_SIZE).index)


def select_randomly(tested_rows: pd.DataFrame, mixes: pd.DataFrame, goal: tuple[str, str], seed: int) -> list[int]:
    return sample_untested(mixes, tested_rows.index, BATCH_SIZE, seed)


STRATEGIES: dict[str, Strategy] = {
    "matdesign": select_with_matdesign,
    "expected improvement only": partial(select_with_matdesign, confidence=1e-9),
    "BayBE": select_with_baybe,
    "random": select_randomly,
}


def replay_campaign(directory: Path, task: tuple[str, str, int]) -> dict[str, object]:
    """Run one campaign until it tests a top mix. `task` is the table name, the strategy name and the seed."""
    name, strategy, seed = task
    warnings.simplefilter("ignore")
    (output, direction), rng = GOALS[name], np.random.default_rng(seed)
    table = pd.read_csv(directory / f"{name}.csv").drop(columns="fold").astype(float)
    grouped = table.groupby([column for column in table if column != output])[output]
    mixes = grouped.mean().reset_index()
    rank = mixes.pop(output).rank(ascending=direction == "minimize", method="first")
    top_mixes = set(mixes.index[rank <= np.ceil(TOP_FRACTION * len(mixes))])
    results = mixes.assign(**{output: [rng.choice(values) for _, values in grouped]})
    # The initial sample excludes the top mixes, which would end the campaign before any selection.
    tested, seconds = list(rng.permutation(mixes.index.difference(list(top_mixes)))[:INITIAL_COUNT]), []
    select_batch = STRATEGIES[strategy]
    select_batch(results.loc[tested], mixes, GOALS[name], seed)  # untimed warm-up, which includes the imports
    while not top_mixes & set(tested):
        selection, elapsed = time_call(select_batch, results.loc[tested], mixes, GOALS[name], 1000 * seed + len(tested))
        tested, seconds = tested + selection, [*seconds, elapsed]
    expected = INITIAL_COUNT + (len(mixes) - INITIAL_COUNT + 1) / (len(top_mixes) + 1) + (BATCH_SIZE - 1) / 2
    return {
        "table": name,
        "strategy": strategy,
        "experiments": len(tested),
        "seconds": np.mean(seconds),
        "random_expected": expected,
    }


def main() -> None:
    parser = build_suite_parser(__doc__)
    add_replay_arguments(parser)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    arguments = parser.parse_args()
    tasks = product(arguments.tables or GOALS, arguments.strategies, get_seeds(arguments))
    results = pd.DataFrame(map_parallel(partial(replay_campaign, arguments.suite), tasks, arguments.jobs))
    summary = results.groupby(["table", "strategy"], sort=False).agg(
        mean=("experiments", "mean"),
        standard_error=("experiments", "sem"),
        median=("experiments", "median"),
        random_expected=("random_expected", "first"),
        seconds_per_batch=("seconds", "mean"),
    )
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
