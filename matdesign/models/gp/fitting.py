"""Hyperparameter estimation for many Gaussian processes, in batches that bound memory use."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matdesign.models.base import group_indices
from matdesign.models.gp.conditioning import ProcessPosterior, compute_exact_posteriors
from matdesign.models.gp.likelihood import Factorization, ProblemBatch
from matdesign.models.gp.problem import MAX_EXACT_CONDITIONS, ProcessProblem
from matdesign.models.numerics.device import get_chunk_elements, to_arrays, to_tensors
from matdesign.models.numerics.solvers import QuadraticModel, minimize_newton
from matdesign.utils.arrays import FloatArray
from matdesign.utils.progress import track_progress

# Each is a tolerance in log likelihood and a maximum step count. With priors, the search stops a tenth of a posterior
# standard deviation from the mode.
POSTERIOR_CONVERGENCE = (5e-3, 40)
LIKELIHOOD_CONVERGENCE = (1e-5, 200)
# A larger table gets a looser tolerance: it converges more slowly, and its predictions gain nothing from extra steps.
TOLERANCE_REFERENCE_SIZE = 100
VARIANCE_FACTOR_DOF = 4  # the prior information about a warp's variance factor, as a number of conditions


class HyperparameterFit(NamedTuple):
    parameters: FloatArray
    log_evidence: FloatArray  # (warps,)
    variance_factors: FloatArray  # (warps,) each warp's multiplier of the variances in `parameters`
    posterior: ProcessPosterior | None  # None if the search used only a subsample


def sample_start_parameters(problem: ProcessProblem, restarts: int, seed: int) -> FloatArray:
    """Return starting points for the hyperparameter search: the prior mean, then `restarts` perturbations of it."""
    start = problem.prior[0]
    if not restarts:
        return start[None]
    perturbed = start + np.random.default_rng(seed).normal(size=(restarts, len(start)))
    return np.vstack([start, perturbed.clip(*problem.bounds)])


def fit_hyperparameters(
    problems: Sequence[ProcessProblem], starts: Sequence[FloatArray], device: torch.device
) -> list[HyperparameterFit]:
    """Optimise each Gaussian process's hyperparameters from several starts, and keep the highest-evidence fit."""
    runs = [(index, point) for index, points in enumerate(starts) for point in points]
    best: dict[int, HyperparameterFit] = {}
    batches = list(_iter_problem_chunks([problems[index] for index, _ in runs], get_chunk_elements(device)))
    for chunk in track_progress(batches, "batch"):
        indices, points = zip(*(runs[position] for position in chunk), strict=True)
        results = _fit_batch([problems[index] for index in indices], np.array(points), device)
        for index, result in zip(indices, results, strict=True):
            if index not in best or result.log_evidence.max() > best[index].log_evidence.max():
                best[index] = result
    return [best[index] for index in range(len(problems))]


def _iter_problem_chunks(problems: Sequence[ProcessProblem], max_elements: int) -> Iterator[list[int]]:
    """Yield index batches of Gaussian processes with the same structure, largest first to minimise padding."""
    keys = [(p.structure, p.points.shape[1], p.means.shape[1], p.size > MAX_EXACT_CONDITIONS) for p in problems]
    order = sorted(range(len(problems)), key=lambda index: -problems[index].size)
    for remaining in group_indices(order, keys.__getitem__).values():
        while remaining:
            size, width = problems[remaining[0]].points.shape
            count = max(1, max_elements // max(min(size, MAX_EXACT_CONDITIONS), width) ** 2)
            yield remaining[:count]
            remaining = remaining[count:]


@torch.inference_mode()
def _fit_batch(problems: Sequence[ProcessProblem], starts: FloatArray, device: torch.device) -> list[HyperparameterFit]:
    """Optimise several Gaussian processes' hyperparameters at once, and return each one's fit and evidence."""
    samples = [problem.get_subsample() for problem in problems]
    batch = ProblemBatch.from_problems(samples, device)
    points = _minimize_batch(samples, batch, starts)
    factorization = batch.factorize(points)
    is_exact = problems[0].size <= MAX_EXACT_CONDITIONS
    posteriors = compute_exact_posteriors(problems, batch, factorization) if is_exact else [None] * len(problems)
    arrays = to_arrays([points, *_compute_warp_evidence(batch, factorization, points)])
    return list(map(HyperparameterFit, *arrays, posteriors))


def _minimize_batch(problems: Sequence[ProcessProblem], batch: ProblemBatch, starts: FloatArray) -> Tensor:
    """Return the log hyperparameters that maximise each batched Gaussian process's posterior, by Newton steps."""
    current = batch

    def evaluate_objective(parameters: Tensor, active: Tensor) -> QuadraticModel:
        nonlocal current
        if len(active) != len(current.points):
            current = batch.take(active)
        return current.compute_objective(parameters)

    tolerance, max_steps = POSTERIOR_CONVERGENCE if batch.structure.uses_priors else LIKELIHOOD_CONVERGENCE
    tolerances = [min(1, tolerance * max(1, problem.size / TOLERANCE_REFERENCE_SIZE) ** 2) for problem in problems]
    start, bounds, tolerance_tensor = to_tensors([starts, problems[0].bounds, tolerances], batch.points.device)
    low, high = bounds[:, None].expand(-1, len(problems), -1)
    return minimize_newton(evaluate_objective, start, low, high, tolerance=tolerance_tensor, max_steps=max_steps)[0]


def _compute_warp_evidence(batch: ProblemBatch, factorization: Factorization, points: Tensor) -> tuple[Tensor, Tensor]:
    """Return each output transform's log evidence and variance multiplier, which is larger for a worse fit."""
    common, chi2, _, tempered = batch.compute_evidence(factorization, points)
    mean_chi2 = (tempered.softmax(-1) * chi2).sum(-1, keepdim=True)
    factors = (chi2 + VARIANCE_FACTOR_DOF) / (mean_chi2 + VARIANCE_FACTOR_DOF)
    dof = batch.row_mask.sum(-1) + batch.n_repeats - (1 - batch.unused_terms).sum(-1) + VARIANCE_FACTOR_DOF
    log_evidence = batch.log_slopes - common[:, None] - (dof[:, None] * factors.log() + mean_chi2) / 2
    return log_evidence.nan_to_num(-math.inf, neginf=-math.inf), factors
