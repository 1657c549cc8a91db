"""Choose a campaign's next step (cast, wait, confirm or stop) and the mixes to cast."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.spatial import KDTree

from matdesign.data.encoding import compute_center_and_scale
from matdesign.data.mixes import MIX_TOLERANCE
from matdesign.data.training_set import TrainingSet
from matdesign.design.campaign.acquisition import BatchExpectedImprovement, BatchSelection
from matdesign.design.campaign.status import ObservedMixes, PendingBatches, compute_min_gain
from matdesign.design.problem import DesignProblem
from matdesign.design.search import N_START_MIXES, generate_start_mixes, search_mixes
from matdesign.design.verdict import VerdictContext
from matdesign.models.numerics.device import to_array
from matdesign.pipeline.enrichment.kriging import select_hybrid_points
from matdesign.results.rounds import CampaignStep
from matdesign.space.hull import MixHull
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray

# Joint draws cost the cube of the number of mixes, so only a shortlist gets them: the best candidates at each of these
# spacings, in fractions of the ranges. The last is the least distance between two picks while there are enough.
SHORTLIST_SPACINGS = (0.3, 0.1, 0.03)
SHORTLIST_SIZE_PER_SPACING = 40
MIN_VARIATION_FRACTION = 0.25  # of an input's range
DEFAULT_BATCH_SIZE = 4  # for reporting the gain when the spec asks for no mixes


class ProposedBatch(NamedTuple):
    """The mixes (mixes, inputs) to cast next, with their expected gain."""

    mixes: FloatArray
    is_repeat: BoolArray  # marks the mixes that are already tested or pending, which come last
    gain: float  # the batch's expected gain, in standard deviations of the objective over the tested mixes
    pending_gain: float  # the same for the pending mixes


def select_next_batch(
    acquisition: BatchExpectedImprovement, candidates: FloatArray, count: int, rng: np.random.Generator
) -> ProposedBatch:
    """Select up to `count` candidate mixes to cast next, untested ones first. With a goal, pass them best first."""
    design = acquisition.design
    cast_points = _normalize_inputs(design, np.vstack([design.pipeline.data.inputs, acquisition.pending.inputs]))
    is_repeat = KDTree(cast_points).query(_normalize_inputs(design, candidates), p=np.inf)[0] <= MIX_TOLERANCE
    selected: list[int] = []
    gain = pending_gain = 0.0
    for is_new, rows in ((True, np.flatnonzero(~is_repeat)), (False, np.flatnonzero(is_repeat))):
        if not (n_needed := min(len(rows), count - len(selected))):
            continue
        if not design.spec.has_goal:
            selected += rows[_select_for_exploration(design, candidates[rows], cast_points, n_needed)].tolist()
            continue
        selection = _select_for_goal(acquisition, candidates[rows], n_needed, rng)
        selected += rows[selection.selected_indices].tolist()
        gain, pending_gain = selection.gain if is_new else gain, selection.pending_gain
    return ProposedBatch(candidates[selected], is_repeat[selected], gain, pending_gain)


def _normalize_inputs(design: DesignProblem, inputs: FloatArray) -> FloatArray:
    """Return the inputs that the lab sets, encoded so that each tested range is 1."""
    support, space = design.pipeline.support, design.space
    is_settable = np.array([column.role == "set" for column in space.columns.features])[support.encoding.source]
    encoded = np.where(is_settable, support.encoding(space.columns.compute_features(inputs)), 0)
    # An input that was never varied has no tested range, and is scaled by its allowed one.
    is_constant = (np.ptp(support.data.inputs, axis=0) == 0) & (space.span > 0)
    return np.hstack([encoded, inputs / np.where(is_constant, space.span, np.inf)])


def _select_for_exploration(
    design: DesignProblem, candidates: FloatArray, cast_points: FloatArray, count: int
) -> IntArray:
    """Return the indices of `count` candidate mixes that are far from those cast and have high model variance."""
    pipeline = design.pipeline
    prediction = pipeline.latent_predictor.predict(candidates[:, None], pipeline.output_indices, return_variance=True)
    errors = np.hstack([to_array(prediction[output].compute_model_sd()) for output in pipeline.output_indices])
    variances = np.square(errors / compute_center_and_scale(pipeline.modeled_data.outputs, "standard")[1]).sum(axis=1)
    return select_hybrid_points(_normalize_inputs(design, candidates), cast_points, variances, count)


def _select_for_goal(
    acquisition: BatchExpectedImprovement, candidates: FloatArray, count: int, rng: np.random.Generator
) -> BatchSelection:
    """Select `count` candidate mixes, given best first, by batch expected improvement on a well-spaced shortlist."""
    shortlist = _build_shortlist(_normalize_inputs(acquisition.design, candidates), count)
    selection = acquisition.select_batch(candidates[shortlist], count, rng)
    return selection._replace(selected_indices=shortlist[selection.selected_indices])


def _build_shortlist(points: FloatArray, min_count: int) -> IntArray:
    """Return the indices of at least `min_count` well-spaced candidate mixes, preferring the earlier (better) ones."""
    distances = np.full(len(points), np.inf)  # to the nearest shortlisted point
    indices: list[int] = []

    def add_candidates(spacing: float, max_count: int) -> None:
        """Shortlist the best candidates over `spacing` from all shortlisted ones, until there are `max_count`."""
        while len(indices) < max_count and (distances > spacing).any():
            indices.append(int((distances > spacing).argmax()))
            np.minimum(distances, np.abs(points - points[indices[-1]]).max(axis=1), out=distances)
            distances[indices[-1]] = -np.inf

    for spacing in SHORTLIST_SPACINGS:
        add_candidates(spacing, len(indices) + max(SHORTLIST_SIZE_PER_SPACING, min_count // 2))
    add_candidates(MIX_TOLERANCE, min_count)
    add_candidates(-1, min_count)
    return np.array(indices)


def select_first_batch(design: DesignProblem, pool: FloatArray, count: int, rng: np.random.Generator) -> IntArray:
    """Return the indices of `count` candidate mixes to cast before any data, by the prior's expected improvement."""
    design = _with_pool_scales(design, pool)
    observations, pending = ObservedMixes.create_empty(design), PendingBatches.create_empty(design)
    acquisition = BatchExpectedImprovement(design, observations, pending)
    order = acquisition.rank_candidates(pool)
    pool = pool[order]
    rows = _select_for_goal(acquisition, pool, count, rng).selected_indices
    is_free = design.space.span > 0
    # Later rounds vary only the inputs that have varied, so replace the last mix if some input is still constant.
    distinct_rows = np.flatnonzero(_varies_constant_inputs(pool[:, is_free], pool[rows[:-1]][:, is_free]))
    if len(distinct_rows) and not np.ptp(pool[rows][:, is_free], axis=0).all():
        rows[-1] = distinct_rows[_select_for_goal(acquisition, pool[distinct_rows], 1, rng).selected_indices[0]]
    return order[rows]


def _varies_constant_inputs(pool: FloatArray, mixes: FloatArray) -> BoolArray:
    """Return whether each candidate in `pool` differs widely from the chosen mixes in every input that they share."""
    is_distant = np.abs(pool - mixes[0]) >= MIN_VARIATION_FRACTION * np.ptp(pool, axis=0)
    return np.asarray(is_distant[:, np.ptp(mixes, axis=0) == 0].all(axis=1))


def _with_pool_scales(design: DesignProblem, pool: FloatArray) -> DesignProblem:
    """Return the problem with the prior's predictions for the candidates as data, to scale objectives and limits."""
    pipeline, rows = design.pipeline, np.arange(len(pool))
    features = pipeline.columns.compute_features(pool)
    proxy_data = TrainingSet(pipeline.columns, features, pipeline.predict_means(pool), rows, rows, rows)
    return replace(design, pipeline=replace(pipeline, data=proxy_data))


@dataclass(frozen=True)
class TrialDesignProblem(DesignProblem):
    """A design whose mixes may leave the support, by up to the usual distance between tested mixes, to extend it."""

    def compute_support_excess(self, inputs: FloatArray, *, with_hull: bool) -> FloatArray:
        """Return the fraction by which each mix's distance to the nearest tested mix exceeds the allowed one."""
        return self.fallback_support.compute_distance_excess(self.space.columns.compute_features(inputs))

    def select_hulls(self, inputs: FloatArray) -> list[tuple[MixHull, BoolArray]]:
        """Return no convex hulls, since a trial mix may lie outside the hull of the tested mixes."""
        return []


def propose_exploration_batch(
    design: DesignProblem, pending: PendingBatches, rng: np.random.Generator
) -> ProposedBatch:
    """Return the next mixes to cast when there is no goal, chosen from the whole space, including untested corners."""
    samples = np.vstack([design.space.sample(4 * N_START_MIXES, rng), generate_start_mixes(design, rng)])
    candidates = np.unique(samples[~design.is_near_failure(samples)], axis=0)
    acquisition = BatchExpectedImprovement(design, ObservedMixes.create_empty(design), pending)
    return select_next_batch(acquisition, candidates, design.spec.next, rng)


@dataclass(frozen=True)
class CampaignDecision:
    """Decides a campaign's next `step`, and the `batch` to cast for it."""

    context: VerdictContext
    acquisition: BatchExpectedImprovement  # on a TrialDesignProblem
    seed_mixes: FloatArray  # (mixes, inputs) good mixes from the search for the recommendation
    rng: np.random.Generator

    @cached_property
    def control_mix(self) -> FloatArray:
        """The earlier mix nearest the best, to recast as a control if results seem to have shifted; else no rows."""
        design, data = self.context.design, self.context.design.pipeline.data
        if not self.context.unconfirmed_shifts or design.spec.next < 2:
            return data.inputs[:0]
        is_pre_shift = data.round < max(score.round for score in self.context.unconfirmed_shifts) - 1
        earlier_mixes = np.where(design.space.span > 0, data.inputs[is_pre_shift], design.space.low)
        earlier_mixes = earlier_mixes[~design.is_near_failure(earlier_mixes)]
        offsets = _normalize_inputs(design, earlier_mixes) - _normalize_inputs(design, self.context.best[None])
        distances = np.linalg.norm(offsets, axis=1)
        return earlier_mixes[np.argsort(distances, kind="stable")[:1]]

    @cached_property
    def trial_batch(self) -> ProposedBatch:
        """The batch of mixes with the greatest expected improvement, chosen from an evolutionary search."""
        count = (self.context.design.spec.next or DEFAULT_BATCH_SIZE) - len(self.control_mix)
        acquisition, rng = self.acquisition, self.rng
        starts = np.vstack([self.seed_mixes, generate_start_mixes(acquisition.design, rng)])
        candidates = search_mixes(acquisition.design, acquisition.compute_sort_keys, rng, starts).inputs
        return select_next_batch(acquisition, candidates, count, rng)

    @property
    def can_stop(self) -> bool:
        """Whether testing may end: a mix is likely enough to pass, and the expected improvement can be trusted."""
        context = self.context
        is_trusted = context.has_skill and not context.unconfirmed_shifts
        has_result = self.acquisition.has_passing_mix or not context.design.spec.objectives
        return context.meets_confidence and is_trusted and has_result and context.design.spec.worthwhile != 0

    @cached_property
    def step(self) -> CampaignStep:
        """The lab's next action: CAST while worthwhile, WAIT while pending results matter, CONFIRM, then STOP."""
        design = self.context.design
        min_gain = compute_min_gain(design) if design.spec.objectives else np.inf
        if not self.can_stop or self.trial_batch.gain >= min_gain:
            return CampaignStep.CAST
        if self.trial_batch.pending_gain >= min_gain or self.context.is_pending:
            return CampaignStep.WAIT
        return CampaignStep.STOP if self.context.has_passed_trial else CampaignStep.CONFIRM

    @property
    def batch(self) -> ProposedBatch:
        """The mixes to cast next: new trials (also while waiting), the best mix to confirm, or none to stop."""
        if self.step in (CampaignStep.CONFIRM, CampaignStep.STOP):
            mixes = self.context.best[None][: int(self.step == CampaignStep.CONFIRM)]
            return self.trial_batch._replace(mixes=mixes, is_repeat=np.zeros(len(mixes), dtype=bool))
        mixes = np.vstack([self.trial_batch.mixes, self.control_mix])
        is_repeat = np.append(self.trial_batch.is_repeat, [False] * len(self.control_mix)) > 0
        return self.trial_batch._replace(mixes=mixes, is_repeat=is_repeat)
