"""Compare the stated probability of passing with the true one at the optimum, where selection bias is largest.

Each case is a synthetic function with known batch and specimen noise, sampled at 15 to 60 mixes.
The task is to minimize cost subject to one or two limits, at 90 % confidence.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import ndtr

from benchmarks.suite import build_design, map_parallel
from matdesign.design.solution import solve_design


@dataclass(frozen=True)
class TrueResponse:
    """A linear function plus one of four nonlinear terms, none of which is drawn from the model's own prior."""

    kind: int
    slope: np.ndarray
    directions: np.ndarray
    offsets: np.ndarray

    @classmethod
    def from_rng(cls, n_inputs: int, rng: np.random.Generator) -> "TrueResponse":
        return cls(rng.integers(4), rng.normal(0.7, 1, n_inputs), rng.normal(size=(n_inputs, 4)), rng.normal(size=4))

    def __call__(self, points: np.ndarray) -> np.ndarray:
        projections = (points - 0.5) @ self.directions / np.sqrt(len(self.slope))
        curvatures = [
            2 * projections**2 * np.sign(self.offsets),
            0.4 * np.sin(4 * projections + 3 * self.offsets),
            0.5 * np.tanh(5 * projections + self.offsets),
            np.abs(projections + 0.2 * self.offsets) * np.sign(self.offsets),
        ]
        return 10 + (points - 0.5) @ self.slope + curvatures[self.kind].sum(axis=1)


def run_trial(seed: int) -> dict[str, float]:
    """Design a mix for the random problem of `seed`, and return its stated and true probabilities of passing."""
    rng = np.random.default_rng(seed)
    n_inputs, n_mixes, replicates, n_outputs = rng.integers([2, 15, 1, 1], [7, 61, 4, 3])
    names, mixes = [f"x{index}" for index in range(n_inputs)], rng.random((n_mixes, n_inputs))
    frame = pd.DataFrame(np.repeat(mixes, replicates, axis=0), columns=names)
    limits = {}
    for output in ("y", "z")[:n_outputs]:
        response = TrueResponse.from_rng(n_inputs, rng)
        batch_sd, specimen_sd = response(mixes).std() * rng.uniform([0, 0.05], [0.25, 0.35])
        batch_means = response(mixes) + rng.normal(0, batch_sd, n_mixes)
        frame[output] = np.repeat(batch_means, replicates) + rng.normal(0, specimen_sd, len(frame))
        limit = np.quantile(response(mixes), rng.uniform(0.25, 0.7))
        limits[output] = (response, np.hypot(batch_sd, specimen_sd), limit)
    cost = " + ".join(f"{price:.3f} * {name}" for price, name in zip(rng.uniform(0.2, 1, n_inputs), names, strict=True))
    spec = {
        "inputs": names,
        "outputs": {output: {} for output in limits} | {"cost": {"formula": cost}},
        "optimize": {
            "require": [f"{output} >= {limit:.17g}" for output, (*_, limit) in limits.items()],
            "minimize": "cost",
        },
    }
    design = build_design(spec, frame)
    best = solve_design(design, rng).best[:1]
    true_probability = np.prod(
        [ndtr((response(best)[0] - limit) / noise_sd) for response, noise_sd, limit in limits.values()]
    )
    return {
        "stated": design.requirements.assess(best).probability[0],
        "true": true_probability,
        "mixes": n_mixes,
        "inputs": n_inputs,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--functions", type=int, default=200)
    parser.add_argument("--first-seed", type=int, default=0)
    parser.add_argument("--jobs", type=int, default=2)
    arguments = parser.parse_args()
    seeds = range(arguments.first_seed, arguments.first_seed + arguments.functions)
    results = pd.DataFrame(map_parallel(run_trial, seeds, arguments.jobs))
    labels = np.where(results["stated"] >= 0.9, "answered", "no mix qualified")
    table = results.groupby(labels).agg(
        cases=("true", "size"), stated=("stated", "mean"), true=("true", "mean"), error=("true", "sem")
    )
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
