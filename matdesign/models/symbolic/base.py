"""The base class of equation models, and the conversion of a fitted expression to its final equation."""

from abc import abstractmethod
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from decimal import ROUND_FLOOR, Context
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from matdesign.config.expressions.algebra import simplify_expression
from matdesign.config.expressions.numeric import ValueInterval
from matdesign.config.expressions.tree import Node, Number
from matdesign.data.output_types import compute_prediction_bounds
from matdesign.data.training_set import FitTask
from matdesign.errors import DataError
from matdesign.models.base import Learner, PointModel
from matdesign.models.symbolic.equation import Equation
from matdesign.models.symbolic.sample import ScaledSample
from matdesign.results.models import EquationDiagnostics
from matdesign.utils.arrays import FloatArray
from matdesign.utils.progress import track_progress
from matdesign.utils.serialization import stored_as


def finalize_equation(sample: ScaledSample, body: Node, steps: dict[str, Node] | None = None) -> Equation:
    """Return a fitted expression as an equation with rounded constants and limits; DataError if it can be undefined."""
    equation = Equation(sample.column, sample.domain, body, steps or {})
    if not equation.is_defined():
        raise DataError(
            f'The formula for "{sample.column.name}" is undefined somewhere within the ranges of its inputs: it '
            "divides by zero, or takes the log or root of too low a number. Change it, or narrow data.where."
        )
    std = float(sample.conditions.values.std()) or sample.scale
    equation = equation.round_constants(sample.conditions.features, std)
    return replace(equation, limits=_compute_output_limits(sample), reference=sample.column.reference)


def _compute_output_limits(sample: ScaledSample) -> ValueInterval:
    """Return the prediction bounds that apply to every model, rounded inward so that the printed limits are exact."""
    if sample.column.scale == "pass_fail":
        return 0.0, 1.0
    measured = sample.task.data.drop_synthetic_rows().outputs[:, sample.output]
    low, high = compute_prediction_bounds(sample.column, measured)
    bounds = sample.column.bounds or ()
    return low if low in bounds else round_limit_up(low), high if high in bounds else round_limit_down(high)


def round_limit_down(limit: float) -> float:
    """Round `limit` toward minus infinity, to three significant digits."""
    return float(Context(prec=3, rounding=ROUND_FLOOR).create_decimal(f"{np.clip(limit, -1e300, 1e300):.12g}"))


def round_limit_up(limit: float) -> float:
    return -round_limit_down(-limit)


def build_unscaled_equation(sample: ScaledSample, body: Node) -> Equation:
    """Convert an expression fitted on scaled variables to a simplified equation in the user's names and units."""
    unscaled = sample.to_user_units(body)
    # Folding constants can overflow in extreme units, or round the argument of a root to just below zero.
    with suppress(OverflowError):
        simplified = Equation(sample.column, sample.domain, simplify_expression(unscaled))
        values = simplified.evaluate_exact(sample.conditions.features) / sample.scale
        if (abs(values - sample.evaluate_terms([body])[:, 0]) < 1e-5).all() and simplified.is_defined():
            return finalize_equation(sample, simplified.body)
    return finalize_equation(sample, unscaled)


class EquationFitResult(NamedTuple):
    equation: Equation
    findings: EquationDiagnostics


def fit_mean_equation(sample: ScaledSample) -> EquationFitResult:
    return EquationFitResult(build_unscaled_equation(sample, Number(sample.mean)), {})


@stored_as("equations", "findings")
@dataclass(frozen=True)
class EquationModel(PointModel, Learner):
    """A model with one closed-form equation for each output. Subclasses implement `find_equation`."""

    equations: list[Equation]  # by output
    findings: list[EquationDiagnostics]  # by output
    is_closed_form = True

    @classmethod
    @abstractmethod
    def find_equation(cls, spec: Any, sample: ScaledSample) -> EquationFitResult:
        """Return the closed-form equation that this method fits to one output's training data, with diagnostics."""
        ...

    @classmethod
    def fit_output(cls, spec: Any, sample: ScaledSample) -> EquationFitResult:
        """Fit one output's equation, or return its mean as a constant if the data is too small or does not vary."""
        return cls.find_equation(spec, sample) if sample.is_searchable else fit_mean_equation(sample)

    @classmethod
    def fit(cls, spec: Any, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        models = []
        for task in track_progress(tasks, "fit"):
            samples = (ScaledSample.from_task(task, output) for output in range(task.data.outputs.shape[1]))
            results = [cls.fit_output(spec, sample) for sample in samples]
            models.append(cls([output.equation for output in results], [output.findings for output in results]))
        return models

    def estimate(self, features: FloatArray) -> FloatArray:
        """Return the estimates (rows, outputs), converted to logs for an output that is modelled on a log scale."""
        columns = []
        for equation in self.equations:
            values, reference = equation(features), equation.output.reference
            columns.append(np.log(values / reference) if reference else values)
        return np.column_stack(columns)
