"""The group method of data handling: layers of quadratics in two variables, selected by their held-out error."""

from dataclasses import dataclass, field
from heapq import nsmallest
from itertools import combinations

import numpy as np

from matdesign.config.equations import GmdhSpec
from matdesign.config.expressions.algebra import build_product, build_sum, build_weighted_sum, expand_polynomial
from matdesign.config.expressions.tree import Name, Node
from matdesign.models.symbolic.base import EquationFitResult, EquationModel, finalize_equation, fit_mean_equation
from matdesign.models.symbolic.sample import ScaledSample, ScaledVariable
from matdesign.utils.arrays import FloatArray

# A layer must cut the held-out squared error by this fraction to be added.
MIN_LAYER_GAIN = 0.02
# The powers of the two variables in each term of a neuron.
NEURON_POWERS = ((0, 0), (1, 0), (0, 1), (1, 1), (2, 0), (0, 2))
NEURON_RIDGE = 1e-7


@dataclass(frozen=True, eq=False)
class Neuron:
    """An input, or a quadratic of two neurons. Each inner fold has its own copy, fitted without that fold."""

    values: FloatArray  # (1 + folds, conditions); the first is fitted to all
    variable: ScaledVariable | None = None
    parents: tuple["Neuron", ...] = ()
    weights: tuple[float, ...] = ()
    error: float = np.inf

    @property
    def mean(self) -> float:
        return float(self.values[0].mean())

    @property
    def std(self) -> float:
        return float(self.values[0].std()) or 1.0


def _fit_neuron(
    pair: tuple[Neuron, Neuron], y: FloatArray, fit_weights: FloatArray, test_weights: FloatArray
) -> Neuron:
    """Fit a GMDH neuron, a ridge-regression quadratic of two inputs, to all rows and in each fold, and score it."""
    a, b = ((parent.values - parent.mean) / parent.std for parent in pair)
    design = np.stack([a**p * b**q for p, q in NEURON_POWERS], axis=1)
    weighted = design * fit_weights[:, None]
    # The ridge determines the terms that the data cannot identify, such as the square of a two-level input.
    ridge = NEURON_RIDGE * fit_weights[0].sum() * np.diag([0, 1, 1, 10, 10, 10])
    weights = np.linalg.solve(weighted @ design.mT + ridge, (weighted @ y)[..., None])
    values = (weights * design).sum(axis=1).clip(-1e6, 1e6)
    return Neuron(values, None, pair, tuple(weights[0, :, 0]), _sum_held_out_squared_errors(values, y, test_weights))


def _build_fold_weights(sample: ScaledSample) -> tuple[FloatArray, FloatArray]:
    """Return the row weights for fitting and for scoring: first for the full fit, then each cross-validation fold."""
    fit_weights, test_weights = np.zeros((2, 1 + len(sample.folds), len(sample)))
    fit_weights[0] = sample.weights
    for index, fold in enumerate(sample.folds, 1):
        fit_weights[index, fold.training] = sample.weights[fold.training]
        test_weights[index, fold.held_out] = sample.weights[fold.held_out]
    return fit_weights, test_weights


def _sum_held_out_squared_errors(values: FloatArray, y: FloatArray, test_weights: FloatArray) -> float:
    return float((test_weights * np.square(values - y)).sum())


def _build_gmdh_network(sample: ScaledSample, spec: GmdhSpec) -> Neuron | None:
    """Grow layers of two-input quadratics, and return the output neuron; None if none beats the mean when held out."""
    fit_weights, test_weights = _build_fold_weights(sample)
    means = fit_weights @ sample.y / fit_weights.sum(axis=1)
    best_error = _sum_held_out_squared_errors(means[:, None], sample.y, test_weights)
    inputs = zip(sample.variables, sample.x.T, strict=True)
    layer = [Neuron(np.broadcast_to(values, fit_weights.shape), variable) for variable, values in inputs]
    best = None
    for _ in range(spec.layers):
        pairs = list(combinations(layer, 2)) or [(layer[0], layer[0])]
        neurons = (_fit_neuron(pair, sample.y, fit_weights, test_weights) for pair in pairs)
        layer = nsmallest(spec.width, neurons, key=lambda neuron: neuron.error)
        if layer[0].error >= (1 - MIN_LAYER_GAIN) * best_error:
            break
        best = layer[0]
        best_error = best.error
    return best


@dataclass
class NeuronTranslator:
    """Converts a network to expressions in the output's units, with one named step for each hidden neuron."""

    sample: ScaledSample
    steps: dict[str, Node] = field(default_factory=dict)
    labels: dict[Neuron, str] = field(default_factory=dict)

    def build_quadratic(self, neuron: Neuron) -> Node:
        """Return a GMDH neuron's polynomial expression, and record the hidden neurons it uses as named steps."""
        a, b = map(self._build_standardized, neuron.parents)
        terms = [build_product(self.sample.scale, *[a] * p, *[b] * q) for p, q in NEURON_POWERS]
        return expand_polynomial(build_weighted_sum(neuron.weights, terms))

    def _build_standardized(self, neuron: Neuron) -> Node:
        """Return the expression for the standardised value of `neuron`, which the next layer receives."""
        if neuron.variable:
            self.labels[neuron] = neuron.variable.label
            value = neuron.variable.definition
        else:
            if neuron not in self.labels:
                body = self.build_quadratic(neuron)  # first, since it adds the steps that this one depends on
                name = f"h{len(self.steps) + 1}"
                while name in self.sample.task.data.columns.by_name:
                    name += "_"
                self.labels[neuron], self.steps[name] = name, body
            value = build_product(1 / self.sample.scale, Name(self.labels[neuron]))
        return build_product(1 / neuron.std, build_sum(value, -neuron.mean))


class GmdhModel(EquationModel):
    @classmethod
    def find_equation(cls, spec: GmdhSpec, sample: ScaledSample) -> EquationFitResult:
        """Fit a layered network of two-input quadratics, and return it as an equation; the mean if none helps."""
        output = _build_gmdh_network(sample, spec)
        if output is None:
            return fit_mean_equation(sample)
        translator = NeuronTranslator(sample)
        body = translator.build_quadratic(output)
        labels = translator.labels | {output: sample.column.name}
        network = {name: [labels[parent] for parent in neuron.parents] for neuron, name in labels.items()}
        return EquationFitResult(finalize_equation(sample, body, steps=translator.steps), {"network": network})
