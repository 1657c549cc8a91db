"""Compare matdesign's Metropolis sampler with PyMC's on the density of `optimize.posterior`, in effective draws/s.

Both call the same density in one process, and both times include warm-up. matdesign evaluates all its chains in one
call, and PyMC evaluates one mix at a time. In PyMC's favor, it receives the covariance of matdesign's draws, its
density calls are cached, and its compilation is not timed. The benchmark fails if the two posteriors differ.
"""

import argparse
import sys
from functools import lru_cache
from pathlib import Path

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
from pytensor.compile.ops import wrap_py

from benchmarks.suite import build_design, time_call
from matdesign.config.stages import PosteriorSpec
from matdesign.design.posterior import PosteriorDensity, run_chains
from matdesign.design.search import generate_start_mixes
from matdesign.design.solution import solve_design
from matdesign.pipeline.enrichment.mcmc import compute_chain_diagnostics

DEMO = Path(__file__).parents[1] / "configs" / "pervious.yaml"
PYMC_CHAINS, PYMC_WARM_UP = 2, 200
OPTIMAL_STEP_SCALE = 2.4  # standard deviations, for a normal target that is updated one input at a time
MAX_Z_SCORE = 4


def sample_with_pymc(
    target: PosteriorDensity, start: np.ndarray, reference_draws: np.ndarray, n_steps: int
) -> tuple[np.ndarray, float]:
    """Return PyMC's draws, of shape (steps, chains, inputs), and its sampling time in seconds.

    It samples in coordinates in which `reference_draws` have unit covariance.
    """
    is_sampled = target.space.adjustable_mask & ~target.balance_mask
    covariance = np.atleast_2d(np.cov(reference_draws[:, is_sampled].T))
    root = np.linalg.cholesky(covariance).T @ np.eye(len(start))[is_sampled]

    @lru_cache
    def compute_log_density(position: tuple[float, ...]) -> np.ndarray:
        return np.array(target.compute_log_density(target.to_mixes(start + np.array([position]) @ root))[0])

    density = wrap_py(itypes=[pt.dvector], otypes=[pt.dscalar])(lambda position: compute_log_density(tuple(position)))
    with pm.Model():
        pm.Potential("density", density(pm.Flat("position", shape=len(root))))
        trace = pm.sample(
            n_steps,
            tune=PYMC_WARM_UP,
            chains=PYMC_CHAINS,
            cores=1,
            step=pm.Metropolis(scaling=OPTIMAL_STEP_SCALE),
            random_seed=0,
            progressbar=False,
            compute_convergence_checks=False,
        )
    positions = start + trace.posterior["position"].to_numpy().swapaxes(0, 1) @ root
    mixes = target.to_mixes(positions.reshape(-1, len(start))).reshape(positions.shape)
    return mixes, trace.posterior.attrs["sampling_time"]


def compute_mean_and_error(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean of `values` (steps, chains, inputs) and its standard error, corrected for autocorrelation."""
    return values.mean(axis=(0, 1)), values.std(axis=(0, 1)) / np.sqrt(compute_chain_diagnostics(values)[1])


def compute_z_scores(our_draws: np.ndarray, pymc_draws: np.ndarray) -> np.ndarray:
    our_mean, our_error = compute_mean_and_error(our_draws)
    pymc_mean, pymc_error = compute_mean_and_error(pymc_draws)
    return abs(our_mean - pymc_mean) / np.hypot(our_error, pymc_error)


def compare_posteriors(our_draws: np.ndarray, pymc_draws: np.ndarray) -> pd.DataFrame:
    """Return a row for each input, with both samplers' moments and their differences in standard errors."""
    center = our_draws.mean(axis=(0, 1))
    return pd.DataFrame(
        {
            "our mean": center,
            "PyMC's mean": pymc_draws.mean(axis=(0, 1)),
            "gap in mean": compute_z_scores(our_draws, pymc_draws),
            "our sd": our_draws.std(axis=(0, 1)),
            "PyMC's sd": pymc_draws.std(axis=(0, 1)),
            "gap in variance": compute_z_scores(np.square(our_draws - center), np.square(pymc_draws - center)),
        }
    )


def summarize_speed(draws: np.ndarray, seconds: float) -> dict[str, float]:
    """Return a sampler's diagnostics and speed, with the minimum effective sample size over the inputs."""
    n_steps, n_chains, _ = draws.shape
    rhat, effective = compute_chain_diagnostics(draws)
    row = {"chains": n_chains, "draws": n_steps * n_chains, "R-hat": rhat.max(), "effective": effective.min()}
    return row | {"seconds": seconds, "effective per second": effective.min() / seconds}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("spec", nargs="?", type=Path, default=DEMO, help="a spec with an `optimize` section")
    parser.add_argument("--steps", type=int, default=4000, help="number of steps in each PyMC chain")
    arguments = parser.parse_args()
    design, rng = build_design(arguments.spec), np.random.default_rng(0)
    spec, best = design.spec.posterior or PosteriorSpec(), solve_design(design, rng).best[0]
    starts = np.vstack([best, generate_start_mixes(design, rng)])
    target = PosteriorDensity(design, spec, starts.mean(axis=0))
    if design.space.levels or target.optional_mask.any():
        sys.exit(f"{arguments.spec} has discrete or optional inputs; this benchmark supports only continuous ones.")
    our_draws, our_seconds = time_call(run_chains, target, starts, spec.draws, rng)
    pymc_draws, pymc_seconds = sample_with_pymc(target, best, our_draws.reshape(-1, len(best)), arguments.steps)

    is_free = design.space.span > 0
    our_draws, pymc_draws = our_draws[..., is_free], pymc_draws[..., is_free]
    speeds = pd.DataFrame(
        {"matdesign": summarize_speed(our_draws, our_seconds), "PyMC": summarize_speed(pymc_draws, pymc_seconds)}
    ).T
    speeds["ratio"] = speeds["effective per second"] / speeds.loc["PyMC", "effective per second"]
    comparison = compare_posteriors(our_draws, pymc_draws).set_axis(
        np.array([column.name for column in design.space.columns.inputs])[is_free]
    )
    print(f"{speeds.round(2).to_string()}\n\n{comparison.round(4).to_string()}")
    if not (comparison.filter(like="gap") <= MAX_Z_SCORE).all(axis=None):
        sys.exit(f"The two posteriors differ by more than {MAX_Z_SCORE} standard errors.")


if __name__ == "__main__":
    main()
