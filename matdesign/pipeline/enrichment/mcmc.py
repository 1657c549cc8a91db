"""The `mcmc` step: specimens drawn by random-walk Metropolis from a normal fitted to each measured condition."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache
from itertools import islice, product
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.config.pipeline import KrigingSettings, McmcStep
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.gp.mixture import KrigingModel
from matdesign.pipeline.enrichment import base
from matdesign.pipeline.enrichment.base import EnrichedData, EnrichmentContext, ReplicateMoments
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.libraries import guard_import

# Logs of the common variance, relative to the average one, and of the degrees of freedom.
POOLING_GRID = np.array(list(product(np.linspace(-4, 2, 31), np.linspace(-1, 6, 15))))
PROPOSAL_HALF_WIDTH = 3.7  # in standard deviations; a uniform proposal of this size mixes fastest on a normal target
MCMC_CHUNK_DRAWS = 2**23

# Maps positions (..., dimensions) and a generator to proposed positions. The proposal must be symmetric.
ProposalFunction = Callable[[FloatArray, np.random.Generator], FloatArray]


@cache
def compile_log_posterior() -> Callable[[FloatArray, FloatArray], FloatArray]:
    """Compile the log posterior of the variance-pooling hyperparameters on a grid, given sums of squares and dof."""
    with guard_import("pymc"):
        import pymc as pm
        import pytensor.tensor as pt
        from pytensor.compile.mode import Mode
        from pytensor.graph.replace import vectorize_graph

    squares, dof = pt.vector("squares"), pt.vector("dof")
    with pm.Model() as model:
        log_scale = pm.Normal("log_scale", 0, 1.5)
        log_prior_dof = pm.Normal("log_agreement", np.log(8), 1.2)
        prior_dof = pt.exp(log_prior_dof)
        # With a condition's variance integrated out, this fraction of its sum of squares is beta distributed.
        pseudo_squares = prior_dof * pt.exp(log_scale)
        fraction = squares / (squares + pseudo_squares)
        log_jacobian = pt.log(pseudo_squares) - 2 * pt.log(squares + pseudo_squares)
        pm.Potential("specimens", (pm.logp(pm.Beta.dist(dof / 2, prior_dof / 2), fraction) + log_jacobian).sum())
    points = {variable: pt.constant(values) for variable, values in zip(model.value_vars, POOLING_GRID.T, strict=True)}
    # One evaluation involves a few thousand numbers, too few to justify a C compiler, which many labs lack.
    return pm.compile([squares, dof], vectorize_graph(model.logp(), points), mode=Mode("py", "fast_compile"))


def compute_pooled_variances(variances: FloatArray, counts: FloatArray, average: float) -> FloatArray:
    """Return each replicate group's variance shrunk toward the others', including groups of one specimen (NaN).

    The variances follow a scaled inverse chi-squared law, whose scale and degrees of freedom are integrated on a grid.
    """
    is_finite = np.isfinite(variances)
    dof = np.where(is_finite, counts - 1, 0)
    # Equal readings still differ by less than the rounding, so the variance has a floor.
    squares = np.where(is_finite, np.maximum(variances / average, 1e-2), 0) * dof
    log_posterior = compile_log_posterior()(squares[is_finite], dof[is_finite])
    weights = np.exp(log_posterior - log_posterior.max())
    scale, prior_dof = np.exp(POOLING_GRID.T)[..., None]
    return average * np.average((prior_dof * scale + squares) / (prior_dof + dof), weights=weights, axis=0)


def iter_metropolis(
    log_density: Callable[[FloatArray], FloatArray],
    start: FloatArray,
    propose: ProposalFunction,
    rng: np.random.Generator,
) -> Iterator[FloatArray]:
    """Yield the positions (..., dimensions) after each Metropolis step, forever. `log_density` returns shape (...)."""
    positions, density = start, log_density(start)
    while True:
        proposed = propose(positions, rng)
        new_density = log_density(proposed)
        accepted = new_density > density - rng.standard_exponential(density.shape)
        positions = np.where(accepted[..., None], proposed, positions)
        density = np.where(accepted, new_density, density)
        yield positions


def compute_chain_diagnostics(draws: FloatArray) -> tuple[FloatArray, FloatArray]:
    """Return the split R-hat and the effective sample size, each of shape (...), of `draws` (steps, chains, ...)."""
    from arviz_stats.base import array_stats

    with np.errstate(invalid="ignore", divide="ignore"):
        rhat = array_stats.rhat(draws, chain_axis=1, draw_axis=0, method="split")
        return rhat, array_stats.ess(draws, chain_axis=1, draw_axis=0, method="mean")


class ChainDiagnostics(NamedTuple):
    """Statistics of standard normal chains, as arrays (targets,). Ideal chains have mean 0 and sd 1."""

    n_draws: int
    rhat: FloatArray
    effective_size: FloatArray
    mean: FloatArray
    sd: FloatArray


def _sample_normals(step: McmcStep, n_targets: int, rng: np.random.Generator) -> FloatArray:
    """Return Metropolis draws (steps after burn-in, chains, targets) from independent standard normals."""

    def propose_uniform_step(scores: FloatArray, rng: np.random.Generator) -> FloatArray:
        # Uniform numbers cost a third as much as normal ones, and mix as well.
        return scores + rng.uniform(-PROPOSAL_HALF_WIDTH, PROPOSAL_HALF_WIDTH, scores.shape)

    start = rng.uniform(-3, 3, (step.chains, n_targets, 1))
    chain = iter_metropolis(lambda scores: -0.5 * np.square(scores[..., 0]), start, propose_uniform_step, rng)
    return np.stack(list(islice(chain, step.burn // step.chains, step.draws // step.chains)))[..., 0]


def run_mcmc_step(step: McmcStep, tasks: Sequence[FitTask], context: EnrichmentContext) -> list[EnrichedData]:
    """Augment each task's training set with synthetic specimens drawn by MCMC around each replicate group's mean."""
    replicates = [ReplicateMoments.from_rows(task.data.drop_synthetic_rows()) for task in tasks]
    unreplicated = [index for index in range(len(tasks)) if not all(replicates[index].has_replicates)]
    fitted = base.fit_kriging(KrigingSettings(), [tasks[index] for index in unreplicated], context.device)
    models = dict(zip(unreplicated, fitted, strict=True))
    return [_add_mcmc_rows(step, task, replicates[index], models.get(index)) for index, task in enumerate(tasks)]


def _add_mcmc_rows(
    step: McmcStep, task: FitTask, replicates: ReplicateMoments, model: KrigingModel | None
) -> EnrichedData:
    """Append `step.keep` synthetic specimens per replicate group. Kriging gives an unreplicated output's variance."""
    data = task.data
    base.check_enriched_size(data, len(replicates.rows) * step.keep, step.type)
    sds = np.sqrt(_compute_target_variances(step, replicates, model))
    unreplicated = [output for output, is_replicated in enumerate(replicates.has_replicates) if not is_replicated]
    notes = [base.describe_noise_fallback(data, output) for output in unreplicated]

    scores, diagnostics = _sample_standard_scores(step, sds.size, np.random.default_rng(task.seed), task.record_trace)
    scores = scores.reshape(step.keep, *sds.shape).swapaxes(0, 1)  # (conditions, kept, outputs)
    outputs = (replicates.means[:, None] + sds[:, None] * scores).reshape(-1, sds.shape[1])
    measured_rows = np.flatnonzero(data.origin == 0)[replicates.rows]
    enriched = base.append_synthetic_rows(data, step.type, np.repeat(measured_rows, step.keep), outputs)
    if diagnostics is None:
        return EnrichedData(enriched, notes)
    return EnrichedData(enriched, notes, _build_diagnostics_table(data, measured_rows, replicates, sds, diagnostics))


def _compute_target_variances(step: McmcStep, replicates: ReplicateMoments, model: KrigingModel | None) -> FloatArray:
    """Return the variance for MCMC to sample, by replicate group and output: observed, pooled or from kriging."""
    variances = replicates.variances.copy()
    for output, by_condition in enumerate(variances.T):
        if not replicates.has_replicates[output]:
            assert model is not None
            by_condition[:] = base.get_kriging_noise(model, output)
        elif step.scatter == "pooled":
            counts = replicates.counts[:, output]
            by_condition[:] = compute_pooled_variances(by_condition, counts, replicates.compute_mean_variance(output))
        else:
            by_condition[np.isnan(by_condition)] = replicates.compute_mean_variance(output)
    return variances


def _sample_standard_scores(
    step: McmcStep, n_targets: int, rng: np.random.Generator, record_trace: bool
) -> tuple[FloatArray, ChainDiagnostics | None]:
    """Return thinned MCMC draws from standard normals and, if `record_trace`, the chains' convergence diagnostics."""
    samples, diagnostics = [], []
    chunk_size = max(1, MCMC_CHUNK_DRAWS // step.draws)
    for start in range(0, n_targets, chunk_size):
        draws = _sample_normals(step, min(chunk_size, n_targets - start), rng)
        samples.append(_thin_draws(draws, step.keep))
        if record_trace:
            diagnostics.append([*compute_chain_diagnostics(draws), draws.mean(axis=(0, 1)), draws.std(axis=(0, 1))])
    if not record_trace:
        return np.hstack(samples), None
    rhat, effective_size, mean, sd = np.hstack(diagnostics)
    return np.hstack(samples), ChainDiagnostics(step.chains * len(draws), rhat, effective_size, mean, sd)


def _thin_draws(draws: FloatArray, count: int) -> FloatArray:
    """Thin MCMC draws (steps, chains, targets) to `count` per target, evenly spaced along the concatenated chains."""
    n_steps, n_chains = draws.shape[:2]
    chains, steps = np.divmod(np.linspace(0, n_chains * n_steps - 1, count).astype(int), n_steps)
    return draws[steps, chains]


def _build_diagnostics_table(
    data: TrainingSet, rows: IntArray, replicates: ReplicateMoments, sds: FloatArray, diagnostics: ChainDiagnostics
) -> pd.DataFrame:
    """Tabulate MCMC diagnostics (R-hat, effective size, target and drawn moments) by replicate group and output."""
    means, sds = replicates.means.ravel(), sds.ravel()
    table = {
        "row": np.repeat(rows, len(data.columns.outputs)),
        "output": np.tile([column.name for column in data.columns.outputs], len(rows)),
        "specimens": replicates.counts.ravel().astype(int),
        "target_mean": means,
        "target_sd": sds,
        "drawn_mean": means + sds * diagnostics.mean,
        "drawn_sd": sds * diagnostics.sd,
        "draws": diagnostics.n_draws,
        "rhat": diagnostics.rhat,
        "effective_size": diagnostics.effective_size,
    }
    return pd.DataFrame(table).dropna(subset="target_mean")
