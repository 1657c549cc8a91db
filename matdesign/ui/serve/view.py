"""Everything that the page shows for one mix: predictions, warnings, nearest tested mixes and response curves."""

from collections.abc import Collection, Iterator, Mapping
from functools import partial
from itertools import chain, compress
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from matdesign.config.expressions.parse import parse_names
from matdesign.data.columns import Column
from matdesign.design.evidence import Severity
from matdesign.design.requirements import RequirementAssessment
from matdesign.design.tested_mixes import build_record_at, find_nearest_mixes
from matdesign.errors import MatdesignError, format_list
from matdesign.report import numbers
from matdesign.report.numbers import format_number, format_probability, format_setting, format_setting_range
from matdesign.ui.serve import responses
from matdesign.ui.serve.context import PredictionContext, compute_totals
from matdesign.ui.serve.responses import CurveSeries, InputCurve, OutputAxis, OutputRow, ResponseCurves
from matdesign.utils.arrays import FloatArray
from matdesign.utils.units import round_significant
from matdesign.workflow.stages.best_mix import build_measured_mix

MAX_CURVE_POINTS = 15
MAX_TOTAL_POINTS = 400  # over all inputs, so that a table with many inputs still responds quickly
MIN_CURVE_POINTS = 5
UNSCORED_WARNING = (
    "This model has not been scored on unseen mixes, so nothing vouches for it. Run `matdesign evaluate`."
)


class InputSweep(NamedTuple):
    axis: int
    inputs: FloatArray  # (points, inputs), in ascending order of the input `axis`


def _build_input_sweeps(context: PredictionContext, mix: FloatArray, locked: Collection[int]) -> list[InputSweep]:
    """For each input that can vary, return a series of mixes that varies it around `mix`, for a response curve."""
    free_axes = [axis for axis in context.run.input_order if context.space.span[axis] > 0]
    n_points = int(np.clip(MAX_TOTAL_POINTS // max(1, len(free_axes)), MIN_CURVE_POINTS, MAX_CURVE_POINTS))
    return [InputSweep(axis, _build_sweep_points(context, mix, axis, locked, n_points)) for axis in free_axes]


def _build_sweep_points(
    context: PredictionContext, mix: FloatArray, axis: int, locked: Collection[int], n_points: int
) -> FloatArray:
    """Return valid variants of `mix`, itself included, across one input's range, of shape (points, inputs).

    Unlocked inputs are adjusted so that each constrained sum keeps the value that it has in `mix`, on target or not.
    """
    space = context.space
    ticks = space.levels.get(axis, space.compute_ticks(axis, n_points))
    if _is_log_axis(context, axis):
        ticks = np.geomspace(space.low[axis], space.high[axis], n_points)
    ticks = np.union1d(ticks, mix[axis])
    points = np.where(np.arange(len(mix)) == axis, ticks[:, None], mix)
    is_current = ticks == mix[axis]
    if space.constraints.involved_mask[axis]:
        adjusted = space.restore_equalities(points, [axis, *locked])
        is_feasible = space.constraints.is_feasible(adjusted)
        points = np.where(is_feasible[:, None], adjusted - adjusted[is_current] + mix, np.nan)
        points[:, axis], points[is_current] = ticks, mix
    with np.errstate(all="ignore"):
        is_valid = np.isfinite(context.columns.compute_features(points)).all(axis=1)
        is_valid &= ((points >= -1e-9 * space.magnitude) | (space.low < 0) | (mix < 0)).all(axis=1)
    return points[is_valid]


def _is_log_axis(context: PredictionContext, axis: int) -> bool:
    """Return whether the input `axis` is an age or a log-scale dose that spans more than a factor of 10."""
    space = context.space
    is_wide = space.low[axis] > 0 and space.high[axis] > 10 * space.low[axis]
    return bool(is_wide and (axis == context.columns.age_index or space.log_scale_min[axis]))


def _list_displayed_outputs(context: PredictionContext) -> list[Column]:
    """Return the output columns that the web page shows: measured ones, the spec's formulas, and cost and CO2."""
    formulas = [c for c in context.columns.formulas if not c.from_materials or c.name in ("cost", "co2")]
    return [*context.columns.outputs, *formulas]


def _normalize_values(values: FloatArray, limits: FloatArray, *, log_scale: bool) -> list[float]:
    """Scale `values` so that the two `limits` map to 0 and 1, for the page to draw."""
    if log_scale and limits[0] > 0:
        values, limits = np.log(values.clip(min=limits[0])), np.log(limits)
    width = limits[1] - limits[0]
    return np.nan_to_num((values - limits[0]) / width if width else np.full(len(values), 0.5)).round(4).tolist()


def _build_response_curves(
    context: PredictionContext, mix: FloatArray, sweeps: list[InputSweep], table: pd.DataFrame
) -> ResponseCurves:
    """Return plot data of each output against each varied input, from the predictions `table` for all `sweeps`.

    All curves of an output share one y axis, so that their slopes can be compared.
    """
    if not sweeps:
        return ResponseCurves(scales=[], curves=[])
    outputs, bounds, limits = _list_displayed_outputs(context), {}, {}
    for column in outputs:
        # The probability of a pass has no interval.
        suffixes = ["predicted"] * 3 if column.scale == "pass_fail" else ["predicted", "lower", "upper"]
        bounds[column] = table[[f"{column.name}_{suffix}" for suffix in suffixes]].to_numpy()
        finite = bounds[column][np.isfinite(bounds[column])]
        limits[column] = np.array([finite.min(), finite.max()] if len(finite) else [0, 1])
    curves, start = [], 0
    for sweep in sweeps:
        rows = slice(start, start + len(sweep.inputs))
        series = []
        for column in outputs:
            normalize = partial(_normalize_values, limits=limits[column], log_scale=column.scale == "log")
            mean, lower, upper = map(normalize, bounds[column][rows].T)
            extrapolated = table[column.get_extrapolation_flag(table)].to_numpy()[rows] & (not column.formula)
            series.append(CurveSeries(mean=mean, lower=lower, upper=upper, extrapolated=extrapolated.tolist()))
        curves.append(_build_input_curve(context, mix, sweep, series))
        start = rows.stop
    ends = [(column.label, *map(format_number, limits[column])) for column in outputs]
    axes = [OutputAxis(label=label, low=low, high=high) for label, low, high in ends]
    return ResponseCurves(scales=axes, curves=curves)


def _build_input_curve(
    context: PredictionContext, mix: FloatArray, sweep: InputSweep, series: list[CurveSeries]
) -> InputCurve:
    """Return the plot data for one varied input: its x axis, a curve per output, and which other inputs moved."""
    column, x = context.columns.inputs[sweep.axis], sweep.inputs[:, sweep.axis]
    limits = x[[0, -1]]
    has_moved = np.ptp(sweep.inputs, axis=0) > 1e-6 * context.space.magnitude
    adjusted_names = [other.name for other in compress(context.columns.inputs, has_moved) if other != column]
    low, high = (
        column.categories[int(end)] if column.categories else format_setting(round_significant(end, 4))
        for end in limits
    )
    note = f"with {format_list(adjusted_names, 4)} adjusted" if adjusted_names else format_list(column.categories or ())
    return InputCurve(
        label=column.label,
        low=low,
        high=high,
        note=note,
        is_categorical=column.categories is not None,
        x=_normalize_values(x, limits, log_scale=_is_log_axis(context, sweep.axis)),
        here=int(np.argmax(x == mix[sweep.axis])),
        lines=series,
    )


def build_mix_view(
    context: PredictionContext, mix: FloatArray, locked: Collection[int] = (), *, with_curves: bool = True
) -> responses.MixViewResponse:
    """Return the web page's predictions, warnings, nearest tested mixes and response curves for `mix`.

    The curves keep the input indices `locked` fixed. Raise `MatdesignError` if the model predicts NaN.
    """
    sweeps = _build_input_sweeps(context, mix, locked) if with_curves else []
    table = context.pipeline.predict_table(np.vstack([mix, *(sweep.inputs for sweep in sweeps)]))
    if table[[f"{column.name}_predicted" for column in context.columns.outputs]].isna().any(axis=None):
        raise MatdesignError("This mix is too far from the tested ones for the model to give a number.")
    row = table.iloc[0].to_dict()
    design = context.design
    assessment = design.requirements.assess(mix[None]) if design.spec.require else None
    is_extrapolated = bool(design.is_extrapolated(mix[None])[0] if assessment else row["extrapolated"])
    violations = [source for source, rows in context.rules.find_violations(mix[None]).items() if rows[0]]
    warnings = list(_iter_mix_warnings(context, mix, row, is_extrapolated=is_extrapolated))
    used_outputs = design.used_outputs or context.scores
    findings = context.check_evidence(mix)
    score_warnings = {output: [finding.message for finding in entries] for output, entries in findings.items()}
    no_skill_outputs = {name for name in findings if any(f.severity == Severity.NO_SKILL for f in findings[name])}
    has_warnings = bool(warnings) or any(score_warnings.get(output) for output in used_outputs)
    is_confident = assessment is None or assessment.probability[0] >= design.spec.confidence
    return responses.MixViewResponse(
        headline=_format_headline(context, assessment, no_skill_outputs, violations, is_extrapolated=is_extrapolated),
        is_sound=bool(is_confident and not has_warnings and not violations),
        cautions=[*warnings, *chain(*score_warnings.values())],
        outputs=_build_output_rows(context, mix, row),
        chances=_build_probability_rows(context, mix, no_skill_outputs) if assessment else [],
        totals=compute_totals(context, mix),
        breaks=violations,
        field_notes=_build_field_notes(context, mix),
        measured=[column.label for column in context.columns.outputs],
        nearest=_build_nearest_rows(context, mix),
        profile=_build_response_curves(context, mix, sweeps, table[1:]),
    )


def _format_headline(
    context: PredictionContext,
    assessment: RequirementAssessment | None,
    no_skill_outputs: set[str],
    violations: list[str],
    *,
    is_extrapolated: bool,
) -> str:
    """Summarize a mix for the web page: whether it is extrapolated or breaks constraints, then its pass probability."""
    issues = ["lies beyond the tested mixes"] if is_extrapolated else []
    if violations:
        issues.append("breaks a constraint" if len(violations) == 1 else f"breaks {len(violations)} constraints")
    status = f"This mix {' and '.join(issues) or 'lies among the tested mixes'}."
    if assessment is None:
        return status
    if set(context.design.used_outputs) & no_skill_outputs:
        return f"{status} No chance of passing can be given, since the model has no skill."
    targets = context.design.requirements.target_sources
    outcomes = zip(context.design.spec.require, assessment.probabilities[0], strict=True)
    if missed_targets := [source for source, is_met in outcomes if source in targets and not is_met]:
        return f"{status} It is expected to miss the target {format_list(missed_targets)}."
    if len(targets) == len(context.design.spec.require):
        return f"{status} It is expected to meet every target."
    probability = format_probability(assessment.probability[0])
    status += " Its chance of meeting every requirement" + (" but the targets" if targets else "")
    if is_extrapolated:
        return f"{status} is only a guess: {probability}."
    if assessment.probability[0] < (confidence := context.design.spec.confidence):
        return f"{status} is short of {numbers.format_percent(confidence)}, at {probability}."
    return f"{status} is {probability}."


def _iter_mix_warnings(
    context: PredictionContext, mix: FloatArray, row: Mapping[str, Any], *, is_extrapolated: bool
) -> Iterator[str]:
    """Yield a warning if `mix` is extrapolated, if a similar mix failed in the lab, and if the model is unevaluated."""
    unsupported = [c.name for c in context.columns.outputs if row[c.get_extrapolation_flag(row)]]
    if unsupported or is_extrapolated:
        outputs = format_list(unsupported or context.design.used_outputs)
        at_age = "" if context.columns.age_index is None else " at this age"
        yield f"No tested mix like this one has its {outputs} measured{at_age}."
    if context.design.is_near_failure(mix[None])[0]:
        yield "A mix much like it could not be cast or tested."
    if not context.scores:
        yield UNSCORED_WARNING


def _build_output_rows(context: PredictionContext, mix: FloatArray, row: Mapping[str, Any]) -> list[OutputRow]:
    """Return the web page's results table for `mix`: each output's prediction and interval, then each derived input."""
    rows = []
    for column in _list_displayed_outputs(context):
        predicted, lower, upper = (row[f"{column.name}_{part}"] for part in ("predicted", "lower", "upper"))
        if column.formula:
            rows.append(_build_computed_row(column, predicted, 4))
            continue
        expected, interval = numbers.format_prediction(predicted, lower, upper, column.scale, column.unit)
        is_extrapolated = bool(row[column.get_extrapolation_flag(row)])
        rows.append(OutputRow(name=column.name, expected=expected, interval=interval, is_extrapolated=is_extrapolated))
    values = context.columns.compute_batched_values(mix)
    return rows + [_build_computed_row(column, float(values[column.name]), 3) for column in context.columns.derived]


def _build_computed_row(column: Column, value: float, digits: int) -> OutputRow:
    """Return the results-table row for a value that a formula gives exactly, and so has no prediction interval."""
    expected = numbers.append_unit(format_number(value, digits), column.unit)
    return OutputRow(name=column.name, expected=expected, interval="computed", is_extrapolated=False)


def _build_probability_rows(
    context: PredictionContext, mix: FloatArray, no_skill_outputs: set[str]
) -> list[responses.RequirementProbability]:
    """Return a table row per requirement with its pass probability, or a dash if the model cannot predict it."""
    rows = []
    for source, probability in context.design.compute_probabilities(mix).items():
        has_skill = parse_names(source).isdisjoint(no_skill_outputs)
        text = format_probability(probability) if has_skill else "–"
        rows.append(responses.RequirementProbability(label=source, chance=text))
    return rows


def _build_field_notes(context: PredictionContext, mix: FloatArray) -> dict[str, str]:
    """Return a note for each input of `mix` that is outside its tested range or the spec's range, by input name."""
    notes, space = {}, context.space
    for column, value, low, high in zip(context.columns.inputs, mix, space.low, space.high, strict=True):
        spec_range = context.loaded_spec.spec.inputs[column.name].range
        if not low <= value <= high:
            notes[column.name] = f"Outside the tested {format_setting_range(low, high)}."
        elif spec_range and not spec_range[0] <= value <= spec_range[1]:
            notes[column.name] = f"Outside the spec's range, {format_setting_range(*spec_range)}."
    return notes


def _build_nearest_rows(context: PredictionContext, mix: FloatArray) -> list[responses.NearestMixRow]:
    """Return the location, inputs and measured results of each tested mix that is nearest to `mix`."""
    design, table = context.design, context.run.table
    rows = []
    for tested_mix in find_nearest_mixes(design, build_record_at(design, table.data, mix), mix):
        measured_mix = build_measured_mix(design, tested_mix, table.frame[table.data.mix == tested_mix.mix])
        specimens = (measured_mix.specimens[column.name] for column in context.columns.outputs)
        inputs = {column.name: format_setting(measured_mix.settings[column.name]) for column in context.columns.inputs}
        results = [format_list(map(format_number, values), 4) or "–" for values in specimens]
        rows.append(responses.NearestMixRow(place=measured_mix.location, mix=inputs, results=results))
    return rows
