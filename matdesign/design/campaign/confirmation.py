"""Find the mixes that passed or failed a trial, and decide when a confirmed mix stays the recommendation."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import numpy as np

from matdesign.data.ages import is_same_age
from matdesign.data.reading.specimens import LabTable
from matdesign.data.screening.outliers import build_outlier_mask
from matdesign.data.training_set import TrainingSet, apply_shift_correction
from matdesign.design.campaign.status import compute_min_gain
from matdesign.design.problem import DesignProblem, FailedTrial
from matdesign.design.solution import DesignSolution, solve_design
from matdesign.design.tested_mixes import ComplianceRecord, list_allowed_ages
from matdesign.errors import SpecError
from matdesign.pipeline.fitted import Pipeline
from matdesign.utils.arrays import BoolArray, FloatArray

RoundFitter = Callable[[int], Pipeline | None]
RngFactory = Callable[[], np.random.Generator]


def find_passed_trials(design: DesignProblem, table: LabTable) -> FloatArray:
    """Return the mixes that met every requirement when cast after round 1 and since any shift in the lab's results.

    The shape is (mixes, inputs). Outliers count as entered. With no requirements, a mix must be cast in two rounds.
    """
    shifts = design.pipeline.shifts
    data = apply_shift_correction(table.data, shifts)
    first_round = max([1, *(shift.round for shift in shifts if shift.output in design.used_outputs)])
    later_data, passed_mixes = data.take_rows(data.round >= first_round), [data.inputs[:0]]
    for age in list_allowed_ages(design, data) if len(later_data) else ():
        full_record, trial_record = ComplianceRecord(design, data, age), ComplianceRecord(design, later_data, age)
        is_valid = full_record.is_compliant if design.spec.require else _count_rounds_cast(data, full_record) > 1
        rows = np.isin(trial_record.mixes, full_record.mixes[is_valid]) & design.is_eligible(trial_record.inputs)
        passed_mixes.append(trial_record.inputs[rows & _has_all_specimens(trial_record, full_record, table)])
    return np.vstack(passed_mixes)


def _has_all_specimens(trial_record: ComplianceRecord, full_record: ComplianceRecord, table: LabTable) -> BoolArray:
    """Return whether each trial mix has the lab's median specimen count of each needed result, and none pending."""
    design, data = trial_record.design, trial_record.data
    is_complete = trial_record.is_complete
    for output, at in design.output_queries:
        index, rows = design.requirements.outputs.index(output), full_record.select_measured_rows(output, at)
        if rows.any() and not data.is_age_independent(index):
            usual_counts = np.unique(full_record.data.mix[rows], return_counts=True)[1]
            median_count = np.quantile(usual_counts, 0.5, method="lower")
            counts = np.bincount(data.mix[trial_record.select_measured_rows(output, at)], minlength=data.mix.max() + 1)
            is_complete &= counts[trial_record.mixes] >= median_count
    pending_inputs = table.pending.inputs
    if (age_index := data.columns.age_index) is not None:  # a later age than the design needs may still be curing
        ages = [data.columns.apply_override(trial_record.inputs[0], at)[age_index] for _, at in design.output_queries]
        is_needed_age = np.any([is_same_age(pending_inputs[:, age_index], age) for age in ages], 0)
        pending_inputs = pending_inputs[np.isnan(pending_inputs[:, age_index]) | is_needed_age]
    return is_complete & ~np.array([design.is_same_mix(pending_inputs, mix).any() for mix in trial_record.inputs])


def with_failed_trials(design: DesignProblem, table: LabTable) -> DesignProblem:
    """Return `design` with the mixes that failed a trial ruled out, even if the model blames noise or outliers.

    A table may not show its rounds, so a failed mix with several outliers counts too. A missed target does not count,
    since its limit is on the expected value.
    """
    data, failed_trials = apply_shift_correction(table.data, design.pipeline.shifts), list[FailedTrial]()
    outliers = [s for s in design.pipeline.outliers if s.name in design.used_outputs and s.reason != "placeholder"]
    outlier_counts = np.bincount(data.mix, build_outlier_mask(table.data, outliers).any(axis=1))
    retest_data = data.take_rows(np.isin(data.mix, data.mix[data.round > 0]) | (outlier_counts[data.mix] > 1))
    for age in list_allowed_ages(design, data) if len(retest_data) and design.spec.require else ():
        record = ComplianceRecord(design, retest_data, age)
        for row in np.flatnonzero(((record.passed == 0) & ~design.requirements.is_target).any(axis=1)):
            failed_trials.append(FailedTrial(record.inputs[row], is_learned=not outlier_counts[record.mixes[row]]))
    return replace(design, failed_trials=failed_trials)


def _count_rounds_cast(data: TrainingSet, record: ComplianceRecord) -> FloatArray:
    """Return the number of test rounds in which each tested mix was cast."""
    return np.array([len(np.unique(data.round[data.mix == mix])) for mix in record.mixes])


def prefer_confirmed_mix(
    design: DesignProblem,
    table: LabTable,
    solution: DesignSolution,
    fit_before_round: RoundFitter,
    make_rng: RngFactory,
) -> DesignSolution:
    """Return the solution with a mix that passed a trial first, if it is near optimal or was so when cast alone.

    Every new result moves the optimum a little, so a campaign that followed it would never end. `make_rng` restarts the
    search's random stream, and `fit_before_round` fits the rounds before a given index.
    """
    cast_mixes = find_passed_trials(design, table)
    if not len(cast_mixes) or not len(candidates := design.space.snap_points(cast_mixes, make_rng())):
        return solution
    is_confident = design.requirements.assess(candidates).probability >= design.spec.confidence
    is_confirmed = is_confident & design.is_supported(candidates) & is_near_any(design, candidates, cast_mixes)
    candidates, search_best = candidates[is_confirmed], solution.best[0]
    order = np.lexsort([design.compute_risks(candidates)[:, 0], _compute_regret(design, candidates, search_best)])
    for mix in candidates[order]:
        if _is_near_optimal(design, mix, search_best) or _was_best_when_cast(design, mix, fit_before_round, make_rng):
            alternatives = solution.best[~design.is_same_mix(solution.best, mix)]
            best = np.vstack([mix, alternatives])[: max(2, len(solution.best))]
            return replace(solution, best=best, overrides_search_best=len(alternatives) == len(solution.best))
    return solution


def is_near_any(design: DesignProblem, mixes: FloatArray, references: FloatArray) -> BoolArray:
    """Return whether each mix equals some reference mix, within a small tolerance on every input."""
    return np.array([(np.abs(references - mix) <= design.input_tolerance).all(axis=1).any() for mix in mixes])


def _compute_regret(design: DesignProblem, mixes: FloatArray, best: FloatArray) -> FloatArray:
    """Return how much worse each mix is than `best`, in standard deviations of the weighted or worst objective."""
    inputs = np.vstack([best, mixes])
    costs = design.compute_costs(inputs, design.requirements.assess(inputs))
    differences, scales = costs[1:] - costs[0], design.compute_cost_scales()
    if design.spec.weights:
        return differences @ design.spec.objective_weights / (scales @ design.spec.objective_weights)
    return (differences / scales).max(axis=1, initial=0)


def _is_near_optimal(design: DesignProblem, mix: FloatArray, best: FloatArray) -> bool:
    """Return whether the best mix improves too little on the given one to be worth casting another batch."""
    return bool(_compute_regret(design, mix[None], best)[0] <= compute_min_gain(design))


def _was_best_when_cast(
    design: DesignProblem, mix: FloatArray, fit_before_round: RoundFitter, make_rng: RngFactory
) -> bool:
    """Return whether the last rounds cast only this mix, and a model of the earlier rounds finds it near optimal."""
    data = design.pipeline.data
    last_mixed_round = int(data.round[~design.is_same_mix(data.inputs, mix)].max())
    if last_mixed_round == data.round.max() or (pipeline := fit_before_round(last_mixed_round + 1)) is None:
        return False
    if len(pipeline.columns.outputs) == len(data.columns.outputs):
        with suppress(SpecError):  # the earlier rounds supported no mix
            earlier_design = replace(design, pipeline=pipeline)
            return _is_near_optimal(earlier_design, mix, solve_design(earlier_design, make_rng()).best[0])
    return False
