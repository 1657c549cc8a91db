"""Count the mixes cast until a lean mix passes a strength limit, in campaigns replayed on tables of real concretes.

A pool is a table's mixes with their mean 28-day strengths. A mix is lean if it meets the limit and its cement content
is within 10 % of the minimum among the pool's passing mixes. The limits are the quartiles of the pool's strengths.
Mixes are cast in batches of four, and whole batches are counted. The first batch is random and the same for every
strategy, except for the strategy that selects it from the prior.
"""

import argparse
import re
import warnings
from ast import literal_eval
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.suite import (
    add_replay_arguments,
    build_design_and_review,
    build_input_specs,
    get_seeds,
    map_parallel,
    sample_untested,
    select_from_pool,
    time_call,
)
from matdesign.config.load import load_spec
from matdesign.design.campaign.status import compute_min_gain
from matdesign.design.plan.region import build_plan_region
from matdesign.priors.selection import select_prior
from matdesign.workflow.prior_plan import select_goal_mixes

POOLS = ["yeh", "yeh_slump", "boxcrete_1"]
QUANTILES = (0.25, 0.5, 0.75)
BATCH_SIZE, LEAN_CEMENT_RATIO = 4, 1.1


@dataclass(frozen=True)
class LeanMixProblem:
    mixes: pd.DataFrame  # a row of inputs for each mix
    strengths: pd.Series
    limit: float

    @classmethod
    def from_table(cls, path: Path, quantile: float) -> "LeanMixProblem":
        table = pd.read_csv(path).astype(float).query("age == 28").drop(columns="age")
        inputs = [name for name, values in table.items() if name != "strength" and values.nunique() > 1]
        mixes = table.groupby(inputs)["strength"].mean().reset_index()
        strengths = mixes.pop("strength")
        return cls(mixes, strengths, float(strengths.quantile(quantile)))

    @property
    def lean_indices(self) -> set[int]:
        cement = self.mixes["cement"][self.strengths >= self.limit]
        return set(cement.index[cement <= LEAN_CEMENT_RATIO * cement.min()])

    def get_results(self, cast_indices: list[int]) -> pd.DataFrame:
        return self.mixes.loc[cast_indices].assign(strength=self.strengths)

    def find_improving_mixes(self, cast_indices: list[int]) -> pd.Index:
        """Return the indices of the uncast mixes that have less cement than every cast mix that passed."""
        cement = self.mixes["cement"]
        best_cement = cement[cast_indices][self.strengths[cast_indices] >= self.limit].min()
        return cement.index[~(cement >= best_cement)].difference(cast_indices)


class BatchChoice(NamedTuple):
    indices: list[int]
    should_stop: bool = False
    shift_detected: bool | None = None  # None if the last round was not tested for a shift


# A strategy maps the problem, the indices of the cast mixes and a seed to the next batch.
Strategy = Callable[[LeanMixProblem, list[int], int], BatchChoice]


def select_randomly(problem: LeanMixProblem, cast_indices: list[int], seed: int) -> BatchChoice:
    return BatchChoice(sample_untested(problem.mixes, cast_indices, BATCH_SIZE, seed))


def select_with_matdesign(
    problem: LeanMixProblem, cast_indices: list[int], seed: int, *, prior: str, plan_from_prior: bool = False
) -> BatchChoice:
    """Select a batch with matdesign, which receives the round of each result and so can report a shift.

    `should_stop` depends only on the expected gain, even where a doubt in the verdict would suppress the advice to
    stop.
    """
    goal = {"require": [f"strength >= {problem.limit!r}"], "minimize": "cement"}
    spec = {
        "data": {"round": "round"},
        "inputs": build_input_specs(problem.mixes) | {"age": {}},
        "outputs": {"strength": {"unit": "MPa"}},
        "prior": prior,
        "optimize": goal | {"extrapolate": list(problem.mixes), "next": BATCH_SIZE},
    }
    pool = problem.mixes.assign(age=28.0)
    if not cast_indices:
        return select_with_prior(spec, pool, seed) if plan_from_prior else select_randomly(problem, cast_indices, seed)
    results = problem.get_results(cast_indices).assign(age=28.0, round=np.arange(len(cast_indices)) // BATCH_SIZE)
    design, review = build_design_and_review(spec, results)
    selection, batch = select_from_pool(design, pool.drop(cast_indices), seed)
    should_stop = bool((results["strength"] >= problem.limit).any() and batch.gain < compute_min_gain(design))
    if review is None or (score := review.scores[-1]).p_value is None:
        return BatchChoice(selection, should_stop)
    return BatchChoice(selection, should_stop, score.shifted or score.has_low_coverage)


def select_with_prior(spec: dict[str, object], pool: pd.DataFrame, seed: int) -> BatchChoice:
    """Select the first batch from the prior alone, as `plan.design: goal` does."""
    region = build_plan_region(load_spec(spec))
    prior = select_prior(region.loaded, region.space.columns)
    indices = select_goal_mixes(region, prior, pool.to_numpy(), BATCH_SIZE, np.random.default_rng(seed))
    return BatchChoice(indices.tolist())


def select_with_baybe(
    problem: LeanMixProblem, cast_indices: list[int], seed: int, *, desirability: bool, pruned: bool
) -> BatchChoice:
    """Select a batch with BayBE, which does not support a limit on an output.

    With `desirability`, the objective combines a sigmoid at the limit with the cement content; otherwise it is
    strength.
    With `pruned`, the candidates exclude every mix that has at least as much cement as a mix that passed.
    """
    if not cast_indices:
        return select_randomly(problem, cast_indices, seed)
    import torch
    from baybe import Campaign
    from baybe.objectives import DesirabilityObjective
    from baybe.searchspace import SubspaceDiscrete
    from baybe.targets import NumericalTarget

    candidates = problem.find_improving_mixes(cast_indices) if pruned else problem.mixes.index.difference(cast_indices)
    if len(candidates) <= BATCH_SIZE:
        return BatchChoice(list(candidates))
    torch.manual_seed(seed)
    objective = NumericalTarget("strength").to_objective()
    if desirability:
        passes = NumericalTarget.normalized_sigmoid(
            "strength", [(0.97 * problem.limit, 0.05), (1.03 * problem.limit, 0.95)]
        )
        cement = problem.mixes["cement"]
        is_lean = NumericalTarget.normalized_ramp("used", (cement.min(), 1.01 * cement.max()), descending=True)
        objective = DesirabilityObjective([passes, is_lean])
    campaign = Campaign(SubspaceDiscrete.from_dataframe(problem.mixes).to_searchspace(), objective)
    campaign.add_measurements(problem.get_results(cast_indices).assign(used=problem.mixes["cement"]))
    campaign.toggle_discrete_candidates(problem.mixes.drop(candidates), exclude=True)
    return BatchChoice(list(campaign.recommend(BATCH_SIZE).index))


STRATEGIES: dict[str, Strategy] = {
    "matdesign": partial(select_with_matdesign, prior="concrete", plan_from_prior=True),
    "matdesign, random start": partial(select_with_matdesign, prior="concrete"),
    "matdesign, no prior": partial(select_with_matdesign, prior="none"),
    "BayBE": partial(select_with_baybe, desirability=True, pruned=False),
    "BayBE, pruned": partial(select_with_baybe, desirability=True, pruned=True),
    "BayBE, strength alone, pruned": partial(select_with_baybe, desirability=False, pruned=True),
    "random": select_randomly,
}


def override_constants(assignments: list[str]) -> None:
    """Apply each `module.NAME=value` of `assignments` to that module of `matdesign.design.campaign`."""
    for assignment in assignments:
        module, name, value = re.split(r"[.=]", assignment, maxsplit=2)
        constants = vars(import_module(f"matdesign.design.campaign.{module}"))
        constants[name] = type(constants[name])(literal_eval(value))


def replay_campaign(directory: Path, ablations: list[str], task: tuple[str, float, str, int]) -> dict[str, object]:
    """Run one campaign until it casts a lean mix. `task` is the table name, limit quantile, strategy name and seed."""
    pool, quantile, strategy, seed = task
    warnings.simplefilter("ignore")
    override_constants(ablations)
    problem = LeanMixProblem.from_table(directory / f"{pool}.csv", quantile)
    cast_indices: list[int] = []
    choices, seconds = [], []
    while not problem.lean_indices & set(cast_indices):
        choice, elapsed = time_call(STRATEGIES[strategy], problem, cast_indices, 1000 * seed + len(cast_indices))
        cast_indices, choices, seconds = cast_indices + choice.indices, [*choices, choice], [*seconds, elapsed]
    final_choice, elapsed = time_call(STRATEGIES[strategy], problem, cast_indices, 1000 * seed + len(cast_indices))
    alarms = [choice.shift_detected for choice in [*choices, final_choice] if choice.shift_detected is not None]
    return {
        "pool": pool,
        "strategy": strategy,
        "mixes": BATCH_SIZE * len(choices),
        "stopped early": any(choice.should_stop for choice in choices),
        "stopped at once": final_choice.should_stop,
        "alarms": sum(alarms),
        "rounds tested": len(alarms),
        "seconds": seconds[1] if len(seconds) > 1 else elapsed,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directory", type=Path, help="a directory of CSV files with the concrete prior's column names")
    parser.add_argument("--tables", nargs="+", default=POOLS)
    add_replay_arguments(parser)
    parser.add_argument("--strategies", nargs="+", choices=STRATEGIES, default=list(STRATEGIES))
    parser.add_argument(
        "--ablate", nargs="+", default=[], help="constants to change, such as acquisition.FAILURE_PENALTY=10"
    )
    arguments = parser.parse_args()
    tasks = product(arguments.tables, QUANTILES, arguments.strategies, get_seeds(arguments))
    run_task = partial(replay_campaign, arguments.directory, arguments.ablate)
    results = pd.DataFrame(map_parallel(run_task, tasks, arguments.jobs))
    by_strategy = results.groupby("strategy", sort=False)
    summary = results.pivot_table("mixes", "strategy", "pool", sort=False).assign(
        all=by_strategy["mixes"].mean(),
        standard_error=by_strategy["mixes"].sem(),
        stopped_early=by_strategy["stopped early"].mean(),
        stopped_at_once=by_strategy["stopped at once"].mean(),
        false_alarms=by_strategy["alarms"].sum() / by_strategy["rounds tested"].sum(),
        seconds_per_batch=by_strategy["seconds"].median(),
    )
    print(summary.round(3).to_string())


if __name__ == "__main__":
    main()
