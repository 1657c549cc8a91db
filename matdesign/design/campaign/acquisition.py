"""The expected improvement of a whole batch, from joint draws of its results and of the mixes already cast."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from matdesign.config.expressions.evaluate import evaluate_expression
from matdesign.design.campaign.status import ObservedMixes, PendingBatches
from matdesign.design.problem import DesignProblem
from matdesign.design.requirements import RequirementEvaluator
from matdesign.models.numerics.device import to_arrays, to_tensor
from matdesign.pipeline.joint import OutputSampler, build_joint_samplers
from matdesign.utils.arrays import FloatArray, IntArray

# In standard deviations of the objective: how much worse a marginal failure is than the worst tested mix, and how much
# worse again it is to have no result.
FAILURE_PENALTY, NO_RESULT_PENALTY = 1.0, 3.0
N_ACQUISITION_DRAWS, N_SCREENING_DRAWS = 1024, 256
MAX_INCUMBENTS = 24


class LossSamples(NamedTuple):
    """Draws of the loss and of its parts, each of shape (mixes, draws)."""

    losses: FloatArray
    costs: FloatArray  # whether or not the mix passes
    shortfalls: FloatArray  # from its requirements, in standard deviations of the tested mixes


@dataclass(frozen=True)
class CampaignLoss:
    """The loss of a mix in each draw. If it passes, that is its cost in standard deviations of the objective.

    A failure loses more than any pass, and more with a larger shortfall, so a batch aims at a limit not yet reached.
    """

    design: DesignProblem
    n_draws: int

    @cached_property
    def requirements(self) -> RequirementEvaluator:
        """The evaluator of the requirements on each mix's true mean, so that a pass due to noise is no gain."""
        return self.design.build_requirements(self.n_draws, "true mean")

    @property
    def has_random_weights(self) -> bool:
        """Whether the objectives are weighted at random, because there are several and the spec gives no weights."""
        return len(self.design.spec.objectives) > 1 and not self.design.spec.weights

    @cached_property
    def weights(self) -> FloatArray:
        """The weights that sum the objectives to one loss, of shape (objectives, draws or 1); random if unset."""
        design, scales = self.design, self.design.compute_cost_scales()
        fractions = (scales * design.spec.objective_weights)[:, None]
        if self.has_random_weights:
            fractions = np.random.default_rng(0).dirichlet(np.ones(len(scales)), self.n_draws).T
        return fractions / fractions.sum(axis=0) / scales[:, None]

    @cached_property
    def failure_loss(self) -> Tensor:
        """The loss of a mix that only just fails: the worst tested cost plus a penalty, by draw if weights vary."""
        max_cost = np.nanmax(self.design.tested_costs, axis=0) @ self.weights
        return to_tensor(max_cost + FAILURE_PENALTY, self.design.pipeline.device)

    @property
    def no_result_loss(self) -> float:
        """The baseline loss when no mix has a result yet, which is as bad as missing the requirements widely."""
        return float(self.failure_loss.max()) + NO_RESULT_PENALTY

    def compute_costs(self, inputs: FloatArray, draws: Mapping[str, OutputSampler]) -> Tensor:
        """Return each mix's weighted sum of objectives in each posterior draw, of shape (mixes, draws)."""
        device, names = self.design.pipeline.device, self.design.objective_columns
        exact_values = self.design.space.columns.compute_batched_values(inputs, names)
        costs = torch.zeros((len(inputs), self.n_draws), dtype=torch.float64, device=device)
        values = {name: draws[name].sample("true mean")[:, 0] for name in names if name in draws}
        values |= {name: to_tensor(exact_values[name], device)[:, None] for name in names if name not in draws}
        signs = self.design.spec.objectives.values()
        for tree, sign, weights in zip(self.design.objective_trees, signs, self.weights, strict=True):
            costs += sign * evaluate_expression(tree, values, torch) * to_tensor(weights, device)
        return costs

    def __call__(
        self, inputs: FloatArray, draws: Mapping[str, OutputSampler], passed: FloatArray | None = None
    ) -> LossSamples:
        """Return each mix's loss in each draw: its weighted objectives if it passes, else a penalty for failing.

        `passed` (mixes, requirements) is 1 where a measured result passed, which overrides the draws. A measured
        failure does not, so that a near copy of that mix is not taken for a gain.
        """
        is_met, gaps = self.requirements.evaluate_draws(inputs, draws, self.n_draws)
        if passed is not None:
            is_met |= to_tensor(passed, is_met.device)[..., None] == 1
        shortfall = gaps.nan_to_num(0).clamp_(0, 1e6).masked_fill_(is_met, 0).sum(1)
        losses = costs = self.compute_costs(inputs, draws)
        if self.design.spec.require:
            losses = torch.where(is_met.all(1), costs.minimum(self.failure_loss), self.failure_loss + shortfall)
        return LossSamples(*to_arrays([losses, costs, shortfall]))


class BatchSelection(NamedTuple):
    selected_indices: IntArray  # into the candidates
    gain: float  # the largest expected gain of a batch of this size over all tested and pending mixes
    pending_gain: float  # the expected gain of the pending mixes over all tested ones


@dataclass(frozen=True)
class BatchExpectedImprovement:
    """Monte Carlo q-EI: the mean over draws of max(0, best loss of the cast mixes - best loss of the batch)."""

    design: DesignProblem
    observations: ObservedMixes
    pending: PendingBatches

    @cached_property
    def screening_loss(self) -> CampaignLoss:
        """The loss function with few Monte Carlo draws, for cheaply ranking candidate mixes one at a time."""
        return CampaignLoss(self.design, N_SCREENING_DRAWS)

    def _sample_marginal_losses(self, inputs: FloatArray, passed: FloatArray | None = None) -> LossSamples:
        """Return Monte Carlo draws of each mix's loss for a cheap ranking, ignoring correlation between mixes."""
        samples = np.empty((len(LossSamples._fields), len(inputs), N_SCREENING_DRAWS))
        start = 0
        for chunk, draws in self.screening_loss.requirements.iter_marginal_draws(inputs):
            rows = slice(start, start + len(chunk))
            samples[:, rows] = self.screening_loss(chunk, draws, None if passed is None else passed[rows])
            start = rows.stop
        return LossSamples(*samples)

    @cached_property
    def incumbents(self) -> ObservedMixes:
        """The tested mixes nearest the lowest loss in some draw; none with no objective, as a pass may be noise."""
        observations = self.observations if self.design.spec.objectives else ObservedMixes.create_empty(self.design)
        losses = self._sample_marginal_losses(*observations).losses
        regret = (losses - losses.min(axis=0, initial=np.inf)).min(axis=1)
        best = np.lexsort([losses.mean(axis=1), regret])[:MAX_INCUMBENTS]
        return ObservedMixes(observations.inputs[best], observations.passed[best])

    @cached_property
    def threshold_losses(self) -> FloatArray:
        """The loss to beat: the best tested mix's mean, as all mixes share draws; by draw if weights are random."""
        losses = self._sample_marginal_losses(*self.incumbents).losses
        if not len(losses):
            return np.full(N_SCREENING_DRAWS, self.screening_loss.no_result_loss)
        if self.screening_loss.has_random_weights:
            return losses.min(axis=0)
        return np.full(N_SCREENING_DRAWS, losses.mean(axis=1).min())

    def compute_sort_keys(self, inputs: FloatArray) -> FloatArray:
        """Return keys that sort mixes by expected improvement, then by improving if they passed, then by nearness."""
        losses, costs, shortfalls = self._sample_marginal_losses(inputs)
        feasibility = self.design.pipeline.predict_feasibility(inputs)
        gains = np.maximum(self.threshold_losses - losses, 0).mean(axis=1) * feasibility
        min_gaps = (shortfalls + np.maximum(costs - self.threshold_losses, 0)).min(axis=1)
        return np.column_stack([-gains, (costs >= self.threshold_losses).all(axis=1), min_gaps])

    def rank_candidates(self, inputs: FloatArray) -> IntArray:
        """Return the indices of the candidate mixes in descending order of expected improvement."""
        return np.lexsort(self.compute_sort_keys(inputs).T[::-1])

    @property
    def has_passing_mix(self) -> bool:
        return bool((self.observations.passed == 1).all(axis=1).any())

    @property
    def min_gain_probability(self) -> float:
        """The probability of improvement that a batch must reach before its expected improvement counts.

        A measured objective's expected improvement is largest wherever nothing was tested, and a lab has few rounds.
        """
        is_measured = any(name in self.design.used_outputs for name in self.design.objective_columns)
        return self.design.spec.confidence if is_measured and self.has_passing_mix else 0.0

    def select_batch(self, candidates: FloatArray, count: int, rng: np.random.Generator) -> BatchSelection:
        """Greedily select the `count` candidate mixes that together have the most expected improvement."""
        pending_losses, incumbent_losses, candidate_losses = self._sample_joint_losses(candidates, rng)
        if len(incumbent_losses):
            best_tested = incumbent_losses.min(axis=0)
        else:
            best_tested = np.full(N_ACQUISITION_DRAWS, self.screening_loss.no_result_loss)
        best_losses = np.minimum(best_tested, pending_losses.min(axis=0, initial=np.inf))
        indices = _select_greedily(candidate_losses, best_losses, count, 0)
        gain = np.maximum(best_losses - candidate_losses[indices].min(axis=0), 0).mean()
        if self.min_gain_probability:
            indices = _select_greedily(candidate_losses, best_losses, count, self.min_gain_probability)
        return BatchSelection(indices, float(gain), float((best_tested - best_losses).mean()))

    def _sample_joint_losses(self, candidates: FloatArray, rng: np.random.Generator) -> list[FloatArray]:
        """Return joint loss draws of the pending, best tested and candidate mixes; inf where casting fails."""
        design, incumbents, pending = self.design, self.incumbents, self.pending
        inputs = np.vstack([pending.inputs, incumbents.inputs, candidates])
        unknown = np.full((len(candidates), len(design.spec.require)), np.nan)
        age_inputs = design.requirements.stack_overrides(inputs)
        draws = build_joint_samplers(
            design.pipeline, age_inputs, design.used_outputs, N_ACQUISITION_DRAWS, rng, early_data=pending.early_results
        )
        passed = np.vstack([pending.passed, incumbents.passed, unknown])
        losses = CampaignLoss(design, N_ACQUISITION_DRAWS)(inputs, draws, passed).losses
        probability = design.pipeline.predict_feasibility(inputs)
        ends = np.cumsum([len(pending.inputs), len(incumbents.inputs)])
        probability[pending.early_results.mix] = probability[ends[0] : ends[1]] = 1
        losses[rng.random(losses.shape) >= probability[:, None]] = np.inf
        return np.split(losses, ends)


def _select_greedily(losses: FloatArray, best_losses: FloatArray, count: int, min_probability: float) -> IntArray:
    """Return the indices of `count` candidate mixes, each adding most improvement to the batch chosen before it.

    The probability of beating `best_losses` counts first, up to `min_probability`, then the expected gain, then order.
    """
    batch_losses = np.full(losses.shape[1], np.inf)
    remaining, selected = np.arange(len(losses)), []
    for _ in range(count):
        extended_losses = np.minimum(batch_losses, losses[remaining])
        gains = np.maximum(best_losses - extended_losses, 0)
        probability = np.minimum((gains > 0).mean(axis=1), min_probability)
        best = np.lexsort([-gains.mean(axis=1), -probability])[0]
        selected.append(remaining[best])
        batch_losses, remaining = extended_losses[best], np.delete(remaining, best)
    return np.array(selected)
