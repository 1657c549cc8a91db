"""SVCM, RSVCM and HCVCM: regression on transforms of the inputs that correlate more strongly with the output."""

from dataclasses import dataclass

import numpy as np

from matdesign.config.equations import CreatorSettings, HcvcmSpec, RsvcmSpec, SvcmSpec, ThresholdSettings
from matdesign.config.expressions.algebra import build_product, substitute_names
from matdesign.config.expressions.parse import parse_expression
from matdesign.config.expressions.tree import Node
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, build_unscaled_equation
from matdesign.models.symbolic.sample import ScaledSample
from matdesign.results.models import EquationDiagnostics
from matdesign.utils.arrays import FloatArray

# Smaller differences of R² are rounding: any transform of a two-level input has exactly its parent's.
R2_TOLERANCE = 1e-9
# A transform this close to a stronger one adds nothing but a pair of large, opposed coefficients.
DUPLICATE_R2 = 1 - 1e-4


@dataclass(frozen=True)
class CreatedVariable:
    node: Node
    max_abs: float  # over the sample
    unit_vector: FloatArray  # centred, weighted and of norm 1, so that the product of two is their correlation
    r2: float  # with the output
    origin: int  # the input that it descends from

    def compute_r2(self, other: "CreatedVariable") -> float:
        return float(self.unit_vector @ other.unit_vector) ** 2


def _score_variable(sample: ScaledSample, node: Node, origin: int) -> CreatedVariable:
    """Evaluate an expression on the training data, and return it as a candidate variable with its R² to the output."""
    values = sample.evaluate_terms([node])[:, 0]
    unit_vector = sample.to_unit_vector(values)
    r2 = float(unit_vector @ sample.y_unit_vector) ** 2
    return CreatedVariable(node, float(abs(values).max()), unit_vector, r2, origin)


def _score_inputs_by_output_r2(sample: ScaledSample) -> list[CreatedVariable]:
    return [_score_variable(sample, node, origin) for origin, node in enumerate(sample.nodes)]


def _create_variables(sample: ScaledSample, spec: CreatorSettings) -> list[CreatedVariable]:
    """Transform the inputs repeatedly, and return each result that raises the R² with the output, best first."""
    created: list[CreatedVariable] = []
    inputs = parents = _score_inputs_by_output_r2(sample)
    for _ in range(spec.generations):
        children = [child for parent in parents for child in _create_children(sample, parent, spec.transforms)]
        parents = _drop_near_duplicates(_sort_by_r2(children), inputs + created)
        created += parents
    return _sort_by_r2(created)


def _create_children(sample: ScaledSample, parent: CreatedVariable, transforms: list[str]) -> list[CreatedVariable]:
    """Return the transforms of one variable that are defined on the data and have a higher R² with the output."""
    scaled = build_product(1 / (parent.max_abs or 1), parent.node)
    nodes = (substitute_names(parse_expression(source), {"x": scaled}) for source in transforms)
    children = (_score_variable(sample, node, parent.origin) for node in nodes if sample.is_defined(node))
    return [child for child in children if child.r2 > parent.r2 + R2_TOLERANCE]


def _drop_near_duplicates(children: list[CreatedVariable], existing: list[CreatedVariable]) -> list[CreatedVariable]:
    """Drop each new transform that is nearly collinear with an existing or earlier variable from the same input."""
    selected: list[CreatedVariable] = []
    for child in children:
        if all(child.compute_r2(other) < DUPLICATE_R2 for other in existing + selected if other.origin == child.origin):
            selected.append(child)
    return selected


def _sort_by_r2(variables: list[CreatedVariable]) -> list[CreatedVariable]:
    return sorted(variables, key=lambda variable: -round(variable.r2, 9))


def _select_terms(sample: ScaledSample, created: list[CreatedVariable], threshold: float, max_count: int) -> list[Node]:
    """Return regression terms: the inputs, and the best transforms with R² over `threshold`, as data size allows."""
    capacity = max(0, min(max_count, sample.n_measured // 2 - len(sample.variables) - 1))
    return sample.nodes + [variable.node for variable in created if variable.r2 > threshold][:capacity]


def _compute_mean_input_output_r2(sample: ScaledSample) -> float:
    return float(np.mean([variable.r2 for variable in _score_inputs_by_output_r2(sample)]))


def select_rsvcm_variables(sample: ScaledSample, spec: ThresholdSettings) -> tuple[list[Node], float]:
    """Return the inputs plus transforms whose R² with the output passes a cross-validated threshold, and that value."""
    threshold = _tune_threshold_factor(sample, spec) * _compute_mean_input_output_r2(sample)
    return _select_terms(sample, _create_variables(sample, spec), threshold, spec.max_variables), threshold


def _tune_threshold_factor(sample: ScaledSample, spec: ThresholdSettings) -> float:
    """Return the R² cutoff for input transforms with the least held-out error, as a multiple of the inputs' mean R²."""
    factors = 1 + np.array(spec.shifts)
    if len(factors) == 1:
        return float(factors[0])
    errors = np.zeros(len(factors))
    for fold in sample.folds:
        training, held_out = sample.take(fold.training), sample.take(fold.held_out)
        created = _create_variables(training, spec)
        thresholds = factors * _compute_mean_input_output_r2(training)
        term_sets = [tuple(_select_terms(training, created, threshold, spec.max_variables)) for threshold in thresholds]
        scores = {terms: held_out.compute_squared_error(training.fit_terms(terms)) for terms in set(term_sets)}
        errors += [scores[terms] for terms in term_sets]
    return float(factors[errors.argmin()])


def select_hcvcm_variables(sample: ScaledSample, spec: CreatorSettings) -> list[Node]:
    """Return HCVCM's variables: stronger transforms replace an input if they do not make the set more correlated.

    A transform's total R² with the variables kept from other inputs must not exceed that between their original inputs.
    """
    inputs = _score_inputs_by_output_r2(sample)
    input_r2 = [[a.compute_r2(b) for a in inputs] for b in inputs]
    selected: list[CreatedVariable] = []
    for child in _create_variables(sample, spec):
        others = [other for other in _replace_inputs(inputs, selected) if other.origin != child.origin]
        child_r2 = sum(child.compute_r2(other) for other in others)
        parent_r2 = sum(input_r2[child.origin][other.origin] for other in others)
        has_capacity = len(_replace_inputs(inputs, [*selected, child])) <= max(len(inputs), sample.n_measured // 2 - 1)
        if child_r2 <= parent_r2 + R2_TOLERANCE and has_capacity and len(selected) < spec.max_variables:
            selected.append(child)
    return [variable.node for variable in _replace_inputs(inputs, selected)]


def _replace_inputs(inputs: list[CreatedVariable], selected: list[CreatedVariable]) -> list[CreatedVariable]:
    """Return the `selected` transforms and the `inputs` that have none among them, in input order."""
    replaced = {variable.origin for variable in selected}
    remaining = [variable for variable in inputs if variable.origin not in replaced]
    return sorted(remaining + selected, key=lambda variable: variable.origin)


def _fit_regression(sample: ScaledSample, terms: list[Node], threshold: float | None = None) -> EquationFitResult:
    """Return the least-squares equation on `terms`, reporting how many are input transforms and their R² threshold."""
    findings: EquationDiagnostics = {"created": len(set(terms) - set(sample.nodes))}
    if threshold is not None:
        findings["threshold"] = threshold
    return EquationFitResult(build_unscaled_equation(sample, sample.fit_terms(terms)), findings)


class SvcmModel(EquationModel):
    @classmethod
    def find_equation(cls, spec: SvcmSpec, sample: ScaledSample) -> EquationFitResult:
        """Regress the output on the inputs and those of their transforms whose R² exceeds a fixed threshold."""
        terms = _select_terms(sample, _create_variables(sample, spec), spec.threshold, spec.max_variables)
        return _fit_regression(sample, terms, threshold=spec.threshold)


class RsvcmModel(EquationModel):
    @classmethod
    def find_equation(cls, spec: RsvcmSpec, sample: ScaledSample) -> EquationFitResult:
        """Regress the output on the inputs and those of their transforms whose R² exceeds a tuned threshold."""
        terms, threshold = select_rsvcm_variables(sample, spec)
        return _fit_regression(sample, terms, threshold=threshold)


class HcvcmModel(EquationModel):
    @classmethod
    def find_equation(cls, spec: HcvcmSpec, sample: ScaledSample) -> EquationFitResult:
        """Regress the output on the inputs, replaced by more predictive transforms where that adds no collinearity."""
        return _fit_regression(sample, select_hcvcm_variables(sample, spec))
