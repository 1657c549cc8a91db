"""A simulated lab with a known strength function."""

from pathlib import Path

import numpy as np
import pandas as pd

from matdesign import Experiment

INPUTS = {"cement": {"range": [280, 460], "step": 5}, "water": {"range": [150, 200], "step": 1}}
MIN_CEMENT_GOAL = {"require": ["strength >= 40"], "minimize": "cement", "next": 4}


def compute_true_strength(mixes):
    return 24 * mixes["cement"] / mixes["water"] - 10


def cast_mixes(mixes, seed, factor=1.0):
    noise = 0.8 * np.random.default_rng(seed).normal(size=len(mixes))
    return mixes.assign(strength=(factor * compute_true_strength(mixes) + noise).round(1))


def sample_mixes(n_mixes, seed, replicates=2):
    rng = np.random.default_rng(seed)
    mixes = pd.DataFrame({"cement": 5 * rng.integers(56, 93, n_mixes), "water": rng.integers(150, 201, n_mixes)})
    return mixes.loc[mixes.index.repeat(replicates)].reset_index(drop=True)


def simulate_round(n_mixes, seed, factor=1.0):
    return cast_mixes(sample_mixes(n_mixes, seed), seed, factor)


def create_experiment(directory, *rounds, data=None, optimize=MIN_CEMENT_GOAL, **spec):
    """Write each of `rounds` to its own CSV file in `directory`, and return an experiment that reads them."""
    for number, frame in enumerate(rounds, 1):
        frame.to_csv(Path(directory, f"round{number}.csv"), index=False)
    base_spec = {
        "data": {"path": str(Path(directory, "round*.csv"))} | (data or {}),
        "inputs": INPUTS,
        "outputs": ["strength"],
        "evaluate": {"folds": 4},
        "optimize": optimize and optimize | {"grid": 11},
    }
    return Experiment(base_spec | spec, out=Path(directory, "run"), jobs=1)
