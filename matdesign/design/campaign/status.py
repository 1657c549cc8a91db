"""The state of a campaign: the observed mixes, the pending batches, and the best result of each round."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from matdesign.config.columns import AGE_TOLERANCE
from matdesign.data.reading.specimens import LabTable
from matdesign.data.screening.outliers import remove_outliers
from matdesign.data.training_set import TrainingSet
from matdesign.design.problem import DesignProblem
from matdesign.design.requirements import N_REQUIREMENT_DRAWS
from matdesign.design.tested_mixes import ComplianceRecord, get_mix_age, list_allowed_ages
from matdesign.models.numerics.device import to_array
from matdesign.models.numerics.distribution import INTERVAL_LEVELS
from matdesign.pipeline.joint import build_joint_samplers
from matdesign.results.rounds import PendingMix, RoundBest
from matdesign.utils.arrays import BoolArray, FloatArray

MAX_PENDING_MIXES = 100
# The least expected gain that is worth a batch, in standard deviations of the objective over the tested mixes.
DEFAULT_MIN_GAIN = 0.03


class ObservedMixes(NamedTuple):
    inputs: FloatArray  # (mixes, inputs)
    passed: FloatArray  # (mixes, requirements) 1 or 0

    @classmethod
    def create_empty(cls, design: DesignProblem) -> Self:
        return cls(np.zeros((0, len(design.space.low))), np.zeros((0, len(design.spec.require))))


@dataclass(frozen=True)
class PendingBatches:
    """Batches that have been cast, but still lack a result that the design needs."""

    inputs: FloatArray  # (mixes, inputs)
    passed: FloatArray  # (mixes, requirements) 1 or 0, or NaN until the result is in
    early_results: TrainingSet  # the results so far; each row's `mix` is an index into `inputs`

    @classmethod
    def create_empty(cls, design: DesignProblem) -> Self:
        return cls(*ObservedMixes.create_empty(design), TrainingSet.create_empty(design.pipeline.columns))


def collect_observed_mixes(design: DesignProblem) -> ObservedMixes:
    """Return the tested mixes that are within the spec's limits and have every result that the design needs."""
    parts = []
    for age in list_allowed_ages(design, design.pipeline.data):
        record = ComplianceRecord(design, design.pipeline.data, age)
        rows = record.is_complete & design.is_eligible(record.inputs)
        parts.append(ObservedMixes(record.inputs[rows], record.passed[rows]))
    return ObservedMixes(*map(np.vstack, zip(*parts, strict=True)))


def collect_pending_batches(design: DesignProblem, table: LabTable) -> PendingBatches:
    """Return the batches that await results: those with none, latest first, then the last round's incomplete ones."""
    data = design.pipeline.data
    age = list_allowed_ages(design, data)[-1]
    incomplete = _find_incomplete_mixes(design, table.data, age)
    # A measured input is NaN until the mix is tested.
    unmeasured = table.pending.inputs[::-1]
    unmeasured = design.space.columns.with_age(np.where(np.isnan(unmeasured), design.space.low, unmeasured), age)
    inputs = np.vstack([unmeasured, incomplete])
    rounds = np.append(table.pending.rounds[::-1], np.full(len(incomplete), data.round.max()))
    pending = PendingBatches.create_empty(design)
    for row in np.sort(np.unique(inputs, axis=0, return_index=True)[1])[: 10 * MAX_PENDING_MIXES]:
        if len(pending.inputs) < MAX_PENDING_MIXES and not design.is_same_mix(pending.inputs, inputs[row]).any():
            results = data.take_rows(design.is_same_mix(data.inputs, inputs[row]) & (data.round >= rounds[row]))
            pending = _add_pending_batch(design, pending, inputs[row], results, age)
    return pending


def _find_incomplete_mixes(design: DesignProblem, data: TrainingSet, age: float | None) -> FloatArray:
    """Return the last round's mixes that lack a result; with one round, only those after the last tested at `age`."""
    record = ComplianceRecord(design, data.take_rows(data.round == data.round.max()), age)
    is_pending = ~record.is_complete
    if not data.round.any():  # this may be an old table whose missing results will never arrive
        is_pending &= _is_after_last_mature(data, age)
    return record.inputs[is_pending]


def _is_after_last_mature(data: TrainingSet, age: float | None) -> BoolArray:
    """Return whether each mix first appears in the table after the last mix that was tested at `age` or later."""
    mixes, first_rows = np.unique(data.mix, return_index=True)
    if age is None:
        return np.zeros(len(mixes), dtype=bool)
    is_mature = np.isin(mixes, data.mix[data.inputs[:, data.columns.age_index] >= (1 - AGE_TOLERANCE) * age])
    return first_rows > first_rows[is_mature].max(initial=-1)


def _add_pending_batch(
    design: DesignProblem, pending: PendingBatches, point: FloatArray, results: TrainingSet, age: float | None
) -> PendingBatches:
    """Return the batches that await results with one mix and its early results appended, unless those are complete."""
    results = replace(results, mix=np.full(len(results), len(pending.inputs)))
    passed = np.full((1, len(design.spec.require)), np.nan)
    if len(results):
        record = ComplianceRecord(design, results, age)
        if record.is_complete[0]:
            return pending
        passed = record.passed
    inputs, passed = np.vstack([pending.inputs, point]), np.vstack([pending.passed, passed])
    return PendingBatches(inputs, passed, pending.early_results.concatenate(results))


def compute_gain_unit(design: DesignProblem) -> float:
    """Return the scale of improvements: the objectives' weighted standard deviation, or 1 for several unweighted."""
    has_single_cost = len(design.spec.objectives) == 1 or design.spec.weights
    return float(design.compute_cost_scales() @ design.spec.objective_weights) if has_single_cost else 1.0


def compute_min_gain(design: DesignProblem) -> float:
    """Return the least expected improvement that is worth casting a batch, in standard deviations of the objective."""
    return DEFAULT_MIN_GAIN if design.spec.worthwhile is None else design.spec.worthwhile / compute_gain_unit(design)


def iter_round_bests(design: DesignProblem, table: LabTable) -> Iterator[RoundBest]:
    """Yield each round's best measured mix. A mix counts in every round that tested it, with its results so far."""
    data = remove_outliers(table.data, design.pipeline.outliers)
    for round_index in range(table.n_rounds):
        in_round = table.data.round == round_index
        cast_mixes = np.unique(table.data.mix[in_round])
        results_so_far = data.take_rows(np.isin(data.mix, cast_mixes) & (data.round <= round_index))
        passing = _find_passing_mixes(design, results_so_far)
        best = next(iter(passing), None)
        yield RoundBest(
            round=round_index + 1,
            mixes=len(cast_mixes),
            passed=len(passing),
            best={} if best is None else passing[best],
            place=None if best is None else table.lines[in_round & (table.data.mix == best)].format_lines(max_count=3),
        )


def _find_passing_mixes(design: DesignProblem, data: TrainingSet) -> dict[int, dict[str, float]]:
    """Return the measured objectives of each eligible mix that passes, by mix id, best first."""
    entries = []
    for age in list_allowed_ages(design, data) if len(data) else ():
        record = ComplianceRecord(design, data, age)
        for row in np.flatnonzero(record.is_compliant & record.is_complete & design.is_eligible(record.inputs)):
            values = record.objective_values[row].tolist() if design.spec.objectives else []
            entries.append((record.costs[row], int(record.mixes[row]), values))
    passing: dict[int, dict[str, float]] = {}
    for _, mix, values in sorted(entries):
        passing.setdefault(mix, dict(zip(design.spec.objectives, values, strict=True)))
    return passing


def forecast_pending_mixes(
    design: DesignProblem, pending: PendingBatches, rng: np.random.Generator
) -> Iterator[PendingMix]:
    """Yield the predicted missing results and pass probability of each batch already cast, given its early results."""
    if not len(pending.inputs):
        return
    requirements, columns = design.requirements, design.space.columns
    age_inputs = requirements.stack_overrides(pending.inputs)
    draws = build_joint_samplers(
        design.pipeline, age_inputs, design.used_outputs, N_REQUIREMENT_DRAWS, rng, early_data=pending.early_results
    )
    is_met = to_array(requirements.evaluate_draws(pending.inputs, draws, N_REQUIREMENT_DRAWS)[0])
    is_met = np.where(np.isnan(pending.passed)[..., None], is_met, pending.passed[..., None] > 0)
    has_early = np.isin(np.arange(len(pending.inputs)), pending.early_results.mix)
    feasibility = np.where(has_early, 1, design.pipeline.predict_feasibility(pending.inputs))
    probabilities = is_met.all(axis=1).mean(axis=1) * feasibility
    specimens = {name: to_array(output.sample("specimen")) for name, output in draws.items()}
    inputs = columns.decode_features(pending.inputs)
    for row, probability in enumerate(probabilities):
        early_results = pending.early_results.take_rows(pending.early_results.mix == row)
        record = ComplianceRecord(design, early_results, get_mix_age(design, pending.inputs[row]))
        expected = {}
        for name, at in design.output_queries:
            if not record.select_measured_rows(name, at).any():
                values = specimens[name][row, 0 if at is None else 1 + requirements.overrides.index(at)]
                label = name if at is None else f"{name} at {at[1]:g}"
                expected[label] = tuple(np.quantile(values, [0.5, *INTERVAL_LEVELS]).tolist())
        mix = {column.name: inputs[column.name][row].item() for column in columns.inputs if column.role == "set"}
        yield PendingMix(settings=mix, probability=probability, expected=expected, has_early_results=has_early[row])
