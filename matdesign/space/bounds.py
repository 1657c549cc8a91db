"""Per-input bounds: tested ages and conditions, conversion to the table's basis, and minimum doses."""

from dataclasses import replace

import numpy as np

from matdesign.config.columns import InputSpec
from matdesign.config.document import KeyPath
from matdesign.config.expressions.parse import parse_expression, quote_name
from matdesign.config.expressions.tree import Name, list_names
from matdesign.config.load import LoadedSpec
from matdesign.config.names import parse_objective
from matdesign.config.stages import OptimizeSpec
from matdesign.data.ages import find_tested_span, infer_standard_age
from matdesign.data.columns import Column, Columns
from matdesign.data.encoding import compute_dose_thresholds
from matdesign.data.output_types import list_output_axes
from matdesign.data.training_set import TrainingSet
from matdesign.space.base import DesignSpace
from matdesign.utils.arrays import FloatArray
from matdesign.utils.units import round_significant


def explain_missing_fixed_value(column: Column) -> str:
    """Return a sentence on why the user must fix this input's value: it is an age, a test condition or measured."""
    if column.role == "condition":
        return "It is a test condition, so the search must not choose it. If it is part of the mix, give it role: set."
    if column.role != "age":
        return "It is measured, not set."
    if infer_standard_age(column):
        return "The data does not span 28 days."
    return "It has no test at 28, and no unit, such as days or hours, to tell where 28 days would be."


def restrict_to_tested_ages(space: DesignSpace, index: int, tested_ages: FloatArray) -> None:
    """Restrict the age input of a design space to the tested ages, in place, unless it has a step or levels."""
    ages = np.unique(tested_ages[(space.low[index] <= tested_ages) & (tested_ages <= space.high[index])])
    if len(ages) and index not in space.levels and np.isnan(space.step[index]):
        space.levels[index] = ages
        space.low[index], space.high[index] = ages[0], ages[-1]


def list_design_names(spec: OptimizeSpec, columns: Columns) -> list[tuple[KeyPath, Name]]:
    """Return each variable in a requirement or an objective, with its key path in the spec."""
    entries: list[tuple[KeyPath, Name]] = []
    for position, source in enumerate(spec.require):
        entries += [(("optimize", "require", position), name) for name in list_names(parse_expression(source))]
    for objective, sign in spec.objectives.items():
        path = ("optimize", "minimize" if sign > 0 else "maximize")
        entries += [(path, name) for name in list_names(parse_objective(objective, columns.by_name))]
    return entries


def check_tests_span_design(loaded: LoadedSpec, data: TrainingSet, space: DesignSpace) -> None:
    """Raise SpecError if an output is requested beyond the ages or test conditions at which it was measured."""
    spec, columns = loaded.spec.optimize, data.columns
    assert spec is not None
    output_indices = {column.name: index for index, column in enumerate(columns.outputs)}
    for path, name in list_design_names(spec, columns):
        output = output_indices.get(name.name)
        for axis in [] if output is None else list_output_axes(data, output):
            axis_name = columns.inputs[axis].name
            if axis_name in spec.extrapolate or not columns.numeric_mask[axis]:
                continue
            first, last = find_tested_span(data.select_rows_with_output(output_indices[name.name]), axis)
            low, high = (columns.apply_override(end, name.at)[axis] for end in (space.low, space.high))
            if high < first or low > last:
                nearest = first if high < first else last
                hint = f"Fix {axis_name} at {nearest:g}"
                if "require" in path:
                    hint = f"Write {replace(name, at=(axis_name, nearest))}"
                span_text = f"{first:g}" if first == last else f"{first:g} to {last:g}"
                reason = f'"{name.name}" is wanted at {axis_name} {low:g}, but its tests span only {span_text}.'
                noun = "age" if axis == columns.age_index else "value"
                raise loaded.build_error(path, f"{reason} {hint}, or test at that {noun}.")


def convert_to_table_basis(loaded: LoadedSpec, data: TrainingSet) -> LoadedSpec:
    """Return the spec with its amount limits rescaled from a true unit volume to the data table's units.

    If each mix has its own scale, a range or a fixed value becomes a constraint, and steps and levels are not scaled.
    """
    spec, columns, batching = loaded.spec, data.columns, data.columns.batching
    if batching is None or spec.optimize is None or not batching.amount_columns:
        return loaded
    scales = batching.compute_input_scales(data.inputs, columns.compute_values(data.inputs))
    scale = float(np.median(scales)) if batching.has_constant_scale else None
    amount_inputs = [name for name in batching.amount_columns if name in spec.inputs]
    varied_names = [name for name in amount_inputs if np.ptp(data.inputs[:, columns.get_feature_index(name)]) > 0]
    # If every amount is fixed, only their proportions can be kept.
    if scale == 1 or spec.optimize.fixed.keys() >= set(varied_names):
        return loaded
    inputs, fixed, constraints = dict(spec.inputs), dict(spec.optimize.fixed), list(spec.constraints)
    for name in [name for name in amount_inputs if name in (*varied_names, *spec.optimize.extrapolate)]:
        entry, value = inputs[name], fixed.get(name)
        if isinstance(value, float) and value:
            batched = data.inputs[:, columns.get_feature_index(name)] * scales
            if name not in spec.optimize.extrapolate and not batched.min() <= value <= batched.max():
                extent = f"In a true volume, the tested mixes hold {batched.min():.4g} to {batched.max():.4g}"
                reason = f'{extent}. To go beyond, list "{name}" under optimize.extrapolate.'
                raise loaded.build_error(("optimize", "fixed", name), f"{value:g} is untested. {reason}")
            if scale:
                fixed[name] = value / scale
            else:
                constraints.append(f"{quote_name(name)} == {fixed.pop(name):.12g}")
                inputs[name] = entry.model_copy(update={"step": None, "levels": None})
        elif scale:
            inputs[name] = _divide_limits(entry, scale)
        elif entry.range and value is None:
            constraints.append(f"{entry.range[0]:.12g} <= {quote_name(name)} <= {entry.range[1]:.12g}")
            inputs[name] = _widen_range(entry, scales.min(), scales.max())
    optimize = spec.optimize.model_copy(update={"fixed": fixed})
    converted = spec.model_copy(update={"inputs": inputs, "optimize": optimize, "constraints": constraints})
    return replace(loaded, spec=converted)


def _divide_limits(entry: InputSpec, scale: float) -> InputSpec:
    """Return an input's spec with its range, step and levels divided by `scale`."""
    changes = {
        "range": entry.range and (entry.range[0] / scale, entry.range[1] / scale),
        "step": entry.step and entry.step / scale,
        "levels": entry.levels and [float(level) / scale for level in entry.levels],
    }
    return entry.model_copy(update=changes)


def _widen_range(entry: InputSpec, min_scale: float, max_scale: float) -> InputSpec:
    """Return an input's spec with its range widened to cover division by any of the scales, on the same steps."""
    assert entry.range is not None
    low, high = entry.range
    margin = low - low / max_scale
    if entry.step:
        margin = entry.step * np.ceil(margin / entry.step)
    return entry.model_copy(update={"range": (float(low - margin), float(high / min_scale))})


def apply_min_dose(space: DesignSpace, index: int, tested_values: FloatArray) -> None:
    """Restrict an ingredient that some tested mixes lack, in place, to 0 or at least half its least tested dose.

    A range that allows only smaller doses is kept, and the verdict reports it.
    """
    min_dose = compute_dose_thresholds(tested_values[:, None])[0]
    if not min_dose or (space.low[index] > 0 and space.high[index] <= min_dose):
        return
    if index in space.levels:
        levels = space.levels[index]
        space.levels[index] = levels = levels[(levels <= 0) | (levels >= min_dose)]
        min_dose = levels[levels > 0].min(initial=np.inf)
    elif not space.log_scale_min[index] or not np.isnan(space.step[index]):
        origin = space.origin[index]
        unit = replace(space).resolution[index]  # use a copy, or the unfinished space would cache the value
        min_dose = round_significant(origin + np.ceil((min_dose - origin) / unit - 1e-9) * unit, 12)
    if space.low[index] > 0:
        space.low[index] = np.clip(min_dose, space.low[index], space.high[index])
    elif min_dose <= space.high[index]:
        space.min_dose[index] = min_dose
    else:
        space.high[index] = 0


def compute_weighing_precision(space: DesignSpace) -> FloatArray:
    """Return the rounding unit of each input that an equality may determine (4 digits, or finer); 0 for the others."""
    size = np.where(space.log_scale_min > 0, 100 * space.log_scale_min, space.magnitude)
    fourth_digit = 10 ** (np.floor(np.log10(np.where(size == 0, 1, size))) - 3)
    can_balance = space.constraints.equalities.involved_mask & space.adjustable_mask & np.isnan(space.step)
    return np.where(can_balance, np.minimum(fourth_digit, space.resolution), 0)
