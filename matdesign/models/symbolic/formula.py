"""Least-squares fitting of an expression's named constants, and the `formula` model type that uses it."""

import math
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy.optimize import leastsq

from matdesign.config.equations import ALL_OUTPUTS_KEY, FormulaSpec
from matdesign.config.expressions.algebra import substitute_names
from matdesign.config.expressions.numeric import is_defined_on_box
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import Call, Chain, Name, Node, Number, Text, list_names, match_category_test
from matdesign.data.columns import normalize_category
from matdesign.errors import SpecError, suggest_name
from matdesign.models.symbolic import base
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, finalize_equation
from matdesign.models.symbolic.equation import Equation, SymbolValues, evaluate_rows
from matdesign.models.symbolic.sample import ScaledSample, solve_least_squares
from matdesign.utils.arrays import FloatArray

# The residual where the expression is undefined, relative to a target of norm 1.
UNDEFINED_RESIDUAL = 1e3
# The step is a huge power of two, so that its finite difference loses nothing to rounding in any units.
LINEAR_PROBE_STEP = 2.0**200

N_CONSTANT_GUESSES = 64
N_CONSTANT_RESTARTS = 4
EVALUATIONS_PER_CONSTANT = 100  # in each local minimisation


def _compute_degree(node: Node, unknowns: Collection[str]) -> int:
    """Return 0 if an expression is free of the names `unknowns`, 1 if it is linear in them, and more otherwise."""
    if not isinstance(node, Call | Chain):
        return 1 if isinstance(node, Name) and node.name in unknowns else 0
    degrees = [_compute_degree(operand, unknowns) for operand in node.operands]
    match node:
        case Chain(("+" | "-", *_)) | Call("negative"):
            return max(degrees)
        case Chain(("*" | "/", *_) as signs):
            factors = zip(("*", *signs), degrees, strict=True)
            return sum(degree if sign == "*" else 2 * degree for sign, degree in factors)
    return 2 * max(degrees)


class FittedConstants(NamedTuple):
    values: dict[str, float]
    residuals: FloatArray  # relative to the target's norm


@dataclass(frozen=True)
class ConstantFitter:
    node: Node
    constants: list[str]
    input_values: SymbolValues  # of every other name, by row
    target: FloatArray
    sqrt_weights: FloatArray  # the square root of each row's weight

    @cached_property
    def linear_names(self) -> list[str]:
        """The constants in which the expression is jointly linear, chosen greedily."""
        names: list[str] = []
        for name in self.constants:
            if _compute_degree(self.node, [*names, name]) == 1:
                names.append(name)
        return names

    @cached_property
    def nonlinear_names(self) -> list[str]:
        return [name for name in self.constants if name not in self.linear_names]

    def solve_linear(self, guess: FloatArray) -> FittedConstants:
        """Fit a formula's linear constants by least squares, given its nonlinear ones. Return all, and residuals."""
        nonlinear = dict(zip(self.nonlinear_names, guess.tolist(), strict=True))
        # Row 0 of `values` has every linear constant at 0, and each later row has one of them at LINEAR_PROBE_STEP.
        steps = LINEAR_PROBE_STEP * np.eye(len(self.linear_names) + 1)[1:, :, None]
        symbols = {**self.input_values, **nonlinear, **dict(zip(self.linear_names, steps, strict=True))}
        values = np.atleast_2d(evaluate_rows(self.node, symbols, len(self.target))) * self.sqrt_weights
        if not (abs(values) < 1e150).all():
            undefined = dict.fromkeys(self.linear_names, np.nan)
            return FittedConstants(nonlinear | undefined, np.full(len(self.target), UNDEFINED_RESIDUAL))
        target = self.target * self.sqrt_weights
        design = (values[1:] - values[0]).T / LINEAR_PROBE_STEP
        remainder = target - values[0]
        weights = solve_least_squares(design, remainder)
        residuals = (remainder - design @ weights) / (np.linalg.norm(target) or 1.0)
        linear = dict(zip(self.linear_names, weights.tolist(), strict=True))
        return FittedConstants(nonlinear | linear, residuals.clip(-UNDEFINED_RESIDUAL, UNDEFINED_RESIDUAL))

    def compute_error(self, guess: FloatArray) -> float:
        """Return a formula's relative squared error for trial nonlinear constants, with the linear ones refitted."""
        return float(np.square(self.solve_linear(guess).residuals).sum())

    def minimize_error(self, start: FloatArray, max_evaluations: int) -> FloatArray:
        """Return the nonlinear constants at a local minimum near `start`, by the Levenberg-Marquardt method."""
        if not self.nonlinear_names:
            return start
        scale = np.where(start == 0, 1.0, start)
        padding = np.zeros(len(start))  # leastsq refuses fewer rows than unknowns

        def compute_residuals(relative: FloatArray) -> FloatArray:
            return np.concatenate([self.solve_linear(relative * scale).residuals, padding])

        with np.errstate(all="ignore"):
            solution = leastsq(
                compute_residuals, start / scale, full_output=True, maxfev=max_evaluations, epsfcn=1e-12, factor=1
            )[0]
        return solution * scale


class FormulaModel(EquationModel):
    @classmethod
    def fit_output(cls, spec: FormulaSpec, sample: ScaledSample) -> EquationFitResult:
        """Fit the formula however few the rows are, with no fallback to the mean."""
        return cls.find_equation(spec, sample)

    @classmethod
    def find_equation(cls, spec: FormulaSpec, sample: ScaledSample) -> EquationFitResult:
        """Fit the constants of the user's formula to one output. Raise SpecError if no formula is given."""
        if not spec.formula:  # a stack can name the type alone
            raise SpecError("A model of type formula needs a `formula`. Define it under `models`, and use its name.")
        node = parse_expression(spec.formula.get(sample.column.name) or spec.formula[ALL_OUTPUTS_KEY])
        fitter = _build_constant_fitter(node, spec, sample)
        initial = np.array([spec.constants[name] for name in fitter.nonlinear_names])
        constants = _fit_formula_constants(fitter, initial, sample)
        equation = _remove_log_scale(finalize_equation(sample, _insert_constant_values(fitter.node, constants)))
        return EquationFitResult(equation, {"constants": {name: constants[name] for name in fitter.constants}})


def _build_constant_fitter(node: Node, spec: FormulaSpec, sample: ScaledSample) -> ConstantFitter:
    """Set up the least-squares fit of a formula's constants. Raise SpecError if it uses an unavailable name."""
    values = sample.domain.get_named_values(sample.conditions.features)
    free = [part.name for part in list_names(node) if part.name not in values]
    if missing := [name for name in free if name not in spec.constants]:
        raise SpecError(f'The formula uses "{missing[0]}", which this model\'s `inputs` or `select` leaves out.')
    target = sample.y * sample.scale
    sqrt_weights = sample.sqrt_weights
    if reference := sample.column.reference:  # the formula is for the output itself, so relative errors count
        target = reference * np.exp(target)
        sqrt_weights = sqrt_weights * target.min() / target
    return ConstantFitter(_normalize_categories(node, sample), free, values, target, sqrt_weights)


def _fit_formula_constants(fitter: ConstantFitter, initial: FloatArray, sample: ScaledSample) -> dict[str, float]:
    """Return the best-fitting constants over several starts, skipping those that put a pole in the tested ranges."""
    starts = _sample_initial_constants(fitter, initial, sample)
    solutions = (fitter.minimize_error(start, EVALUATIONS_PER_CONSTANT * (len(start) + 1)) for start in starts)
    for solution in sorted(solutions, key=lambda guess: round(fitter.compute_error(guess), 10)):
        constants = fitter.solve_linear(solution).values
        if is_defined_on_box(_insert_constant_values(fitter.node, constants), sample.domain.box):
            break
    return constants


def _sample_initial_constants(fitter: ConstantFitter, initial: FloatArray, sample: ScaledSample) -> list[FloatArray]:
    """Return starts for fitting a formula's constants: `initial`, then the best random guesses at the data's scales."""
    if not len(initial):
        return [initial]
    used = {part.name for part in list_names(fitter.node)}
    input_scales = [variable.scale for variable in sample.variables if variable.column.name in used]
    scales = np.array([1.0, np.abs(fitter.target).max() or 1.0, *input_scales])
    rng = sample.create_rng("constants")
    shape = (N_CONSTANT_GUESSES, len(initial))
    guesses = rng.choice(scales, shape) ** rng.choice([-1, 1], shape) * rng.lognormal(size=shape)
    guesses *= rng.choice([-1, 1, 1], shape)
    return [initial, *sorted(guesses, key=fitter.compute_error)[:N_CONSTANT_RESTARTS]]


def _insert_constant_values(node: Node, constants: dict[str, float]) -> Node:
    return substitute_names(node, {name: Number(value) for name, value in constants.items()})


def _remove_log_scale(equation: Equation) -> Equation:
    """Clear an equation's log scale and convert its limits from logs, as a user's formula gives the output itself."""
    if not (equation.reference and equation.limits):
        return equation
    low, high = (equation.reference * math.exp(limit) for limit in equation.limits)
    return replace(equation, limits=(base.round_limit_up(low), base.round_limit_down(high)), reference=None)


def _normalize_categories(node: Node, sample: ScaledSample) -> Node:
    """Respell an expression's category names as the data does. Raise SpecError for an unknown one: it never matches."""
    if not isinstance(node, Call | Chain):
        return node
    if not (test := match_category_test(node)):
        return replace(node, operands=tuple(_normalize_categories(operand, sample) for operand in node.operands))
    name, category = test
    spellings = sample.task.data.columns.by_name[name.name].categories or ()
    valid = {normalize_category(spelling): spelling for spelling in spellings}
    if normalize_category(category) not in valid:
        raise SpecError(f'"{category}" is not a category of "{name}". {suggest_name(category, valid.values())}')
    return replace(node, operands=(name, Text(valid[normalize_category(category)])))
