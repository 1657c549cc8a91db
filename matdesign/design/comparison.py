"""Compare named mixes with each other, and the best mix with the current one."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.config.columns import ProductionSpec
from matdesign.data.columns import Column
from matdesign.design.problem import DesignProblem
from matdesign.design.requirements import N_REQUIREMENT_DRAWS, draw_in_production
from matdesign.models.numerics.distribution import Distribution
from matdesign.models.numerics.draws import OutputDraws, make_sobol_draws
from matdesign.pipeline.joint import OutputSampler
from matdesign.results.design import SAVINGS_COLUMNS, CurrentMixComparison, ValueChange
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import serialize, stored_as
from matdesign.utils.units import is_stress_unit

STRENGTH_NAME_PATTERN = re.compile(r"strength|^f'?c|^ucs", re.IGNORECASE)


@stored_as("output", "predicted", "sd", "cv", "specimen_cv")
class OutputVariability(NamedTuple):
    output: str
    predicted: float
    sd: float
    cv: float
    specimen_cv: float


def compare_mixes(design: DesignProblem, mixes: Mapping[str, FloatArray]) -> pd.DataFrame:
    """Return a table of each named mix's predicted mean, variability and pass probability, one row per output.

    `cv` is that of one new specimen, including model error. `specimen_cv` is that among the specimens of one batch. It
    is NaN unless the noise was found to depend on the mix, since it would otherwise only rank the means.
    """
    rows = []
    for name, inputs in mixes.items():
        point = inputs[None]
        mix_fields = {
            "probability": design.requirements.assess(point).probability[0],
            "allowed": design.space.contains(point)[0],
            "extrapolated": design.is_extrapolated(point)[0],
        }
        rows += [{"mix": name} | serialize(entry) | mix_fields for entry in _iter_variabilities(design, point)]
    return pd.DataFrame(rows)


def _iter_variabilities(design: DesignProblem, point: FloatArray) -> Iterator[OutputVariability]:
    """Yield one mix's predicted mean, standard deviation and CV for each measured output, and then for each formula."""
    for name, distribution in design.pipeline.predict(point[:, None]).items():
        mean, sd = distribution.compute_mean().item(), np.sqrt(distribution.compute_variance(include_noise=True).item())
        has_specimen_cv = mean and name in design.pipeline.noise_models_by_name
        specimen_cv = distribution.compute_specimen_cv().item() if has_specimen_cv else np.nan
        yield OutputVariability(name, mean, sd, sd / abs(mean) if mean else np.nan, specimen_cv)
    columns = design.space.columns
    values = columns.compute_batched_values(point)
    for column in columns.formulas:
        value = values[column.name][0]
        yield OutputVariability(column.name, value, 0.0, 0.0 if value else np.nan, np.nan)


def compare_with_current(
    design: DesignProblem, best: FloatArray, current: FloatArray, *, has_skill: bool = True
) -> CurrentMixComparison:
    """Return the savings and predicted changes from the current mix to the best; probabilities only if `has_skill`."""
    pair = np.array([current, best])
    changes = _compute_output_changes(design, pair)
    if not has_skill:
        changes = {name: change.model_copy(update={"no_lower": None}) for name, change in changes.items()}
    strength = _find_strength_output(design)
    columns, supports = design.space.columns, design.pipeline.output_supports.values()
    volumes = None if columns.batching and columns.batching.is_scaled else columns.compute_values(pair).get("volume")
    return CurrentMixComparison(
        changes=[*_iter_savings(design, pair), *changes.values()],
        strength=strength,
        no_weaker=changes[strength].no_lower if strength else None,
        probability=design.requirements.assess(current[None]).probability[0] if has_skill else np.nan,
        extrapolated=not all(support.contains(columns.compute_features(current[None]))[0] for support in supports),
        relative_yield=volumes[0] / volumes[1] if isinstance(volumes, np.ndarray) else None,
    )


def _iter_savings(design: DesignProblem, pair: FloatArray) -> Iterator[ValueChange]:
    """Yield the saving from the first of two mixes to the second in binder, cost, CO2 and each computed objective."""
    columns = design.space.columns
    values = columns.compute_batched_values(pair)
    for name in dict.fromkeys([*design.objective_columns, *SAVINGS_COLUMNS]):
        if isinstance(values.get(name), np.ndarray):
            current, best = values[name]
            unit = columns.by_name[name].unit
            yield ValueChange(name=name, unit=unit, current=current, best=best, saved=current - best, no_lower=None)


def _compute_output_changes(design: DesignProblem, pair: FloatArray) -> dict[str, ValueChange]:
    """Return the predicted change in each measured output from the first of two mixes to the second, by name."""
    pipeline, production = design.pipeline, design.requirements.production
    # The two mixes are passed on the age axis, so that they are drawn jointly and their shared errors cancel.
    prediction = pipeline.predict(pair[None])
    all_draws = make_sobol_draws(pipeline.coupling, N_REQUIREMENT_DRAWS, len(pair), pipeline.device)
    changes = {}
    for column, draws in zip(pipeline.columns.outputs, all_draws, strict=True):
        distribution = prediction[column.name]
        if pipeline.calibrations:  # held-out errors do not give the covariance between mixes, so assume none
            parts = [replace(p, model_covariance=p.model_variance.diag_embed()) for p in distribution.components]
            distribution = replace(distribution, components=tuple(parts))
        current, best = distribution.compute_mean()[0].tolist()
        probability = _compute_no_lower_probability(distribution, draws, production.get(column.name))
        changes[column.name] = ValueChange(
            name=column.name, unit=column.unit, current=current, best=best, saved=None, no_lower=probability
        )
    return changes


def _compute_no_lower_probability(
    distribution: Distribution, draws: OutputDraws, production: ProductionSpec | None
) -> float:
    """Return the probability that the mean of a batch of the second mix is at least that of a batch of the first."""
    batch_draws = replace(draws, batch=draws.specimen)  # a batch mean leaves the specimen draws unused
    first, second = draw_in_production(OutputSampler(distribution, batch_draws, 2), "mean", production)[0]
    return float((second >= first).double().mean())


def _find_strength_output(design: DesignProblem) -> str | None:
    """Return the output that is a strength by its name or else its unit, preferring one with a required statistic."""

    def has_strength_name(column: Column) -> bool:
        return any(STRENGTH_NAME_PATTERN.search(text) for text in (column.name, *column.headers))

    outputs = design.pipeline.columns.outputs
    strengths = [column.name for column in outputs if has_strength_name(column)]
    strengths = strengths or [column.name for column in outputs if is_stress_unit(column.unit) and not column.fresh]
    required = sorted(design.requirements.used_names, key=lambda name: name.statistic is None)
    return next(iter([name.name for name in required if name.name in strengths] + strengths), None)
