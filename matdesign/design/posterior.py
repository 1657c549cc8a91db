"""Bayesian design: the posterior distribution over mixes, given that the requirements are met."""

import math
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from matdesign.config.stages import PosteriorSpec
from matdesign.design.problem import DesignProblem
from matdesign.design.search import generate_start_mixes, search_mixes
from matdesign.pipeline.enrichment.mcmc import compute_chain_diagnostics, iter_metropolis
from matdesign.space.base import DesignSpace
from matdesign.utils.arrays import BoolArray, FloatArray
from matdesign.utils.progress import track_progress

N_LIKELIHOOD_DRAWS = 256  # their error in a probability, about 0.01, is small beside the posterior's width
STEPS_PER_CHAIN = 400
MIN_CHAINS = 16
WARM_UP_ROUNDS = 4
WARM_UP_STEPS = 25
# An optional input's range is extended below zero by this fraction, all of which maps to a dose of 0.
ZERO_DOSE_FRACTION = 0.5
LEVEL_SWITCH_RATE = 0.15
N_MODE_BINS = 20


@dataclass(frozen=True)
class PosteriorSample:
    """MCMC draws of mixes, with their modes and a summary table of the free inputs."""

    draws: FloatArray  # (steps, chains, inputs)
    joint_mode: FloatArray
    marginal_modes: FloatArray  # the mode of each input alone; together they need not form a feasible mix
    summary: pd.DataFrame


class PosteriorDensity:
    """A uniform prior on the supported space, times P(pass) × exp(-tilt × the mean of the standardized costs)."""

    def __init__(self, design: DesignProblem, spec: PosteriorSpec, reference_mix: FloatArray) -> None:
        self.design, self.space = design, design.space
        self.requirements = design.build_requirements(N_LIKELIHOOD_DRAWS)
        self.weights = spec.tilt / design.compute_cost_scales() / max(1, len(design.spec.objectives))
        self.balance_mask = self.space.select_balance_inputs(reference_mix)
        may_be_zero = self.space.constraints.switchable_mask & self.space.adjustable_mask & (self.space.low == 0)
        self.optional_mask = may_be_zero & ~self.balance_mask

    def to_mixes(self, positions: FloatArray) -> FloatArray:
        """Map MCMC states to mixes, by zeroing the omitted ingredients and solving the equality constraints."""
        is_zero = self.optional_mask & (positions < 0) & (positions >= -ZERO_DOSE_FRACTION * self.space.span)
        return self.space.solve_balance_inputs(np.where(is_zero, 0, positions), self.balance_mask)

    def compute_log_density(self, mixes: FloatArray) -> FloatArray:
        """Return each mix's unnormalized log posterior, given that it passes; -inf if infeasible or extrapolated."""
        density = np.full(len(mixes), -np.inf)
        rows = np.flatnonzero(self.space.contains(mixes))
        rows = rows[self.design.compute_excess(mixes[rows], with_hull=not self.design.region.max_distance) <= 0]
        assessment = self.requirements.assess(mixes[rows])
        # Where no draw passes, the probability is modelled as a normal tail in the margin.
        tail = np.log(0.5 / N_LIKELIHOOD_DRAWS) - np.square(np.clip(assessment.margin, -1e3, 0)) / 2
        log_probability = np.where(assessment.probability > 0, np.log(np.maximum(assessment.probability, 1e-300)), tail)
        density[rows] = log_probability - self.design.compute_costs(mixes[rows], assessment) @ self.weights
        return density


@dataclass(frozen=True)
class RandomWalkProposal:
    """A symmetric Metropolis proposal: normal steps of random scale, with occasional switches of level or category."""

    space: DesignSpace
    moving_mask: BoolArray  # (inputs,) the inputs that take normal steps
    covariance_root: FloatArray  # (inputs, inputs) a square root of the steps' covariance

    def __call__(self, current: FloatArray, rng: np.random.Generator) -> FloatArray:
        """Return each MCMC chain's proposed state: a normal step, with an occasional switch of level or category."""
        sizes = np.exp(rng.uniform(-1, 0.7, (len(current), 1)))
        proposed = current + sizes * rng.standard_normal(current.shape) @ self.covariance_root
        for index, levels in self.space.levels.items():
            is_switched = rng.random(len(current)) < LEVEL_SWITCH_RATE
            proposed[:, index] = np.where(is_switched, rng.choice(levels, len(current)), current[:, index])
        return proposed

    def adapt_to_draws(self, draws: FloatArray) -> "RandomWalkProposal":
        """Return a proposal with the covariance of `draws` times 2.4² / d, the usual scale for a normal target."""
        scale = np.where(self.moving_mask, self.space.span, np.inf)
        covariance = np.atleast_2d(np.cov((draws.reshape(-1, len(scale)) / scale).T)) + 1e-6 * np.eye(len(scale))
        root = np.linalg.cholesky(covariance).T * np.where(self.moving_mask, self.space.span, 0)
        return replace(self, covariance_root=root * 2.4 / np.sqrt(max(1, self.moving_mask.sum())))


def sample_posterior(
    design: DesignProblem, spec: PosteriorSpec, best: FloatArray, rng: np.random.Generator
) -> PosteriorSample:
    """Sample by Metropolis the distribution of mixes given that they meet the requirements, and find its modes."""
    space = design.space
    starts = np.vstack([best, generate_start_mixes(design, rng)])
    target = PosteriorDensity(design, spec, starts.mean(axis=0))
    draws = run_chains(target, starts, spec.draws, rng)
    ranked = search_mixes(design, lambda points: -target.compute_log_density(points)[:, None], rng, starts)
    joint_mode = ranked.inputs[0]
    by_input = draws.reshape(-1, draws.shape[-1]).T
    modes = np.array([_compute_marginal_mode(values, index in space.levels) for index, values in enumerate(by_input)])
    modes = space.round(modes[None])[0]
    return PosteriorSample(draws, joint_mode, modes, _summarize_posterior(design, draws, joint_mode, modes))


def run_chains(target: PosteriorDensity, starts: FloatArray, n_draws: int, rng: np.random.Generator) -> FloatArray:
    """Run Metropolis chains over mixes after an adaptive warm-up, and return draws of shape (steps, chains, inputs)."""
    space = target.space
    n_chains = max(MIN_CHAINS, n_draws // STEPS_PER_CHAIN)
    n_samples = math.ceil(n_draws / n_chains)
    density = target.compute_log_density(starts)
    weights = np.exp(density - density.max())
    positions = starts[rng.choice(len(starts), n_chains, p=weights / weights.sum())]
    moving_mask = space.adjustable_mask & ~target.balance_mask
    proposal = RandomWalkProposal(space, moving_mask, np.diag(np.where(moving_mask, space.span, 0)) / 10)

    def compute_log_density(points: FloatArray) -> FloatArray:
        """Return the log posterior density of the mix that each MCMC state maps to."""
        return target.compute_log_density(target.to_mixes(points))

    def advance_chains(n_steps: int) -> FloatArray:
        chain = iter_metropolis(compute_log_density, positions, proposal, rng)
        return np.stack([next(chain) for _ in track_progress(range(n_steps), "step")])

    for _ in range(WARM_UP_ROUNDS):  # the proposal adapts only during warm-up
        warm_up_draws = advance_chains(WARM_UP_STEPS)
        proposal, positions = proposal.adapt_to_draws(warm_up_draws), warm_up_draws[-1]
    samples = advance_chains(n_samples)
    return target.to_mixes(samples.reshape(-1, samples.shape[-1])).reshape(samples.shape)


def _compute_marginal_mode(values: FloatArray, is_discrete: bool) -> float:
    """Return the commonest value if the input is discrete or has a point mass, else the histogram's peak."""
    levels, counts = np.unique(values, return_counts=True)
    bin_counts, edges = np.histogram(values, N_MODE_BINS)
    if is_discrete or counts.max() >= bin_counts.max() / 2:
        return float(levels[counts.argmax()])
    return float(edges[bin_counts.argmax() : bin_counts.argmax() + 2].mean())


def _summarize_posterior(
    design: DesignProblem, draws: FloatArray, joint_mode: FloatArray, modes: FloatArray
) -> pd.DataFrame:
    """Return a row for each free input, with its modes, mean, 90 % interval and chain diagnostics."""
    columns, free_indices = design.space.columns, np.flatnonzero(design.space.span > 0)
    rhat, effective_size = compute_chain_diagnostics(draws[..., free_indices])
    joint, marginal = (columns.decode_features(point[None]) for point in (joint_mode, modes))
    rows = []
    for position, index in enumerate(free_indices):
        name, values = columns.inputs[index].name, draws[..., index]
        row = {"input": name, "joint_mode": joint[name][0], "marginal_mode": marginal[name][0]}
        if columns.inputs[index].categories is None:
            row |= {"mean": values.mean(), "low": np.quantile(values, 0.05), "high": np.quantile(values, 0.95)}
        rows.append(row | {"rhat": rhat[position], "effective_size": effective_size[position]})
    headers = ["input", "joint_mode", "marginal_mode", "mean", "low", "high", "rhat", "effective_size"]
    return pd.DataFrame(rows, columns=headers)
