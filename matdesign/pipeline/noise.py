"""The variance between specimens of one batch as a function of the mix, where the replicates show that it varies.

It is fitted to the replicates alone, so it applies to every model type and changes no mean.
"""

import math
from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np

from matdesign.data.encoding import CONSTANT_TOLERANCE, FeatureEncoding
from matdesign.data.training_set import ConditionGroups, TrainingSet, rank_unique_rows
from matdesign.models.gp.problem import select_inducing_rows
from matdesign.models.numerics.solvers import HypothesisFamily, fit_variance_regression
from matdesign.models.numerics.warp import Warp
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.serialization import stored_as

MIN_REPLICATED_MIXES = 8  # not conditions: a few mixes tested at many ages say little about other mixes
MIN_VARYING_NOISE_PROBABILITY = 0.75  # the prior is 0.5, so this is a Bayes factor of 3
N_LEADING_TERMS = 3  # a constant, the output's level and its square; the encoded inputs follow
# Prior standard deviations of the log variance's coefficients. A slope of 2 is a factor of 2.7 in sd over a range.
INTERCEPT_PRIOR_SD, SLOPE_PRIOR_SD, CURVATURE_PRIOR_SD = 5.0, 2.0, 1.0
LEVEL_PRIOR_SDS = ((0.0, 0.0), (SLOPE_PRIOR_SD, 0.0), (SLOPE_PRIOR_SD, CURVATURE_PRIOR_SD))  # none, linear, quadratic
MAX_VARIANCE_RATIO = 2.0  # times the largest predicted variance of a replicated condition


class ReplicateStatistics(NamedTuple):
    """Sample moments of the conditions whose specimens differ. Identical results may be copies, or at a limit."""

    mix: IntArray
    features: FloatArray
    means: FloatArray
    variances: FloatArray
    dof: FloatArray  # a repeated value adds none

    @classmethod
    def from_conditions(cls, conditions: ConditionGroups) -> Self:
        """Compute the mean, variance and degrees of freedom of replicate groups whose specimens differ."""
        values, indices = conditions.values, conditions.condition_index
        means = conditions.aggregate_replicates(values)[0]
        variances = np.bincount(indices, np.square(values - means[indices])) / np.maximum(conditions.counts - 1, 1)
        unique_rows = np.unique(rank_unique_rows(np.column_stack([indices, values])), return_index=True)[1]
        dof = np.bincount(indices[unique_rows]).astype(np.float64) - 1
        rows = np.flatnonzero(variances > np.square(CONSTANT_TOLERANCE * means))
        if len(rows):
            rows = rows[select_inducing_rows(conditions.mix[rows])]
        return cls(conditions.mix[rows], conditions.features[rows], means[rows], variances[rows], dof[rows])


@stored_as("encoding", "level", "lowest", "highest")
@dataclass(frozen=True)
class NoiseFeatures:
    """The regressors of the log variance. The level, like each input, is within ±0.5 over the tested conditions."""

    encoding: FeatureEncoding
    level: Warp
    min_mean: float  # of the tested conditions' means
    max_mean: float

    @classmethod
    def from_conditions(cls, encoding: FeatureEncoding, conditions: ConditionGroups) -> Self:
        """Build the noise model's regressors, scaling the output's level to the range of the replicate means."""
        means = conditions.aggregate_replicates(conditions.values)[0]
        # The variance tends to be a power of the level, so its log is linear in the level's log.
        level = Warp.fit_standardized("log" if conditions.values.min() >= 0 else "identity", means)
        low, high = level.forward(np.array([means.min(), means.max()])).tolist()
        center, scale = level.center + level.scale * (low + high) / 2, level.scale * max(high - low, 1)
        return cls(encoding, replace(level, center=center, scale=scale), float(means.min()), float(means.max()))

    def __call__(self, features: FloatArray, means: FloatArray) -> FloatArray:
        """Return the log noise variance's regressors: 1, the predicted level, its square and the encoded features."""
        level = self.level.forward(means.clip(self.min_mean, self.max_mean))
        leading = np.stack([np.ones_like(level), level, np.square(2 * level)], axis=-1)
        return np.concatenate([leading, self.encoding(features)], axis=-1)


@stored_as("terms", "centre", "coefficients", "covariance", "chance", "age", "variance", "least_log", "most_log")
@dataclass(frozen=True)
class NoiseModel:
    """A Bayesian regression of log(specimen variance / `variance`) for one output, on the model scale."""

    terms: NoiseFeatures
    center: FloatArray  # (terms,) the average replicated condition
    coefficients: FloatArray  # (terms,)
    covariance: FloatArray  # (terms, terms)
    probability: float  # that the variance depends on the mix at all
    age: float | None  # at which a fresh output is evaluated
    variance: float = 1.0
    min_log: float = -math.inf
    max_log: float = math.inf

    def predict_variance(self, features: FloatArray, means: FloatArray) -> FloatArray:
        """Return the expected variance between specimens of mixes with the given features and predicted means.

        It is variance * exp(min(max(m, min_log) + v / 2, max_log)), for the posterior mean m and variance v.
        """
        terms = self.terms(features, means) - self.center
        log_uncertainty = (terms @ self.covariance * terms).sum(-1)
        logs = np.maximum(terms @ self.coefficients, self.min_log) + log_uncertainty / 2
        return self.variance * np.exp(np.fmin(logs, self.max_log))  # max_log where a derived input is undefined

    def calibrate_scale(self, replicates: ReplicateStatistics) -> Self:
        """Return the model scaled to the replicates' pooled variance, and bounded by its predictions for them."""
        logs = (self.terms(replicates.features, replicates.means) - self.center) @ self.coefficients
        relative_variance = self.predict_variance(replicates.features, replicates.means)
        return replace(
            self,
            variance=float(replicates.dof @ replicates.variances / (replicates.dof @ relative_variance)),
            min_log=float(logs.min()),
            max_log=math.log(MAX_VARIANCE_RATIO * relative_variance.max()),
        )


def fit_noise_models(data: TrainingSet) -> tuple[NoiseModel | None, ...]:
    """Fit, for each output, a model of how specimen variance depends on the mix, from measured model-scale rows."""
    measured_data = data.drop_synthetic_rows()
    return tuple(fit_noise_model(measured_data, output) for output in range(data.outputs.shape[1]))


def fit_noise_model(data: TrainingSet, output: int) -> NoiseModel | None:
    """Return the noise model of `output`, or None unless the replicates show that its variance depends on the mix."""
    data = data.select_rows_with_output(output)
    if data.columns.outputs[output].scale == "pass_fail" or len(data) - len(data.first_rows) < MIN_REPLICATED_MIXES:
        return None
    # Replicates are grouped by round too, since differences between rounds do not depend on the mix.
    by_round = replace(data, condition=rank_unique_rows(np.column_stack([data.condition, data.round])))
    replicates = ReplicateStatistics.from_conditions(by_round.group_by_condition(output))
    if len(np.unique(replicates.mix)) < MIN_REPLICATED_MIXES:
        return None
    conditions = data.group_by_condition(output)
    terms = NoiseFeatures.from_conditions(FeatureEncoding.from_features(data.columns, conditions.features), conditions)
    design = terms(replicates.features, replicates.means)
    center = design.mean(axis=0)
    # Centering decorrelates the other coefficients from the intercept, which `calibrate_scale` then replaces.
    design[:, 1:] -= center[1:]
    relative_variance = replicates.variances / np.median(replicates.variances)
    hypotheses = _build_noise_hypotheses(terms.encoding)
    regression = fit_variance_regression(design, relative_variance, replicates.dof, hypotheses)
    probability = 1 - float(regression.probabilities[0])
    if probability < MIN_VARYING_NOISE_PROBABILITY:
        return None
    age = float(conditions.features[0, data.columns.age_index]) if data.is_age_independent(output) else None
    noise_model = NoiseModel(terms, center, regression.coefficients, regression.covariance, probability, age)
    return noise_model.calibrate_scale(ReplicateStatistics.from_conditions(conditions))


def _build_noise_hypotheses(encoding: FeatureEncoding) -> tuple[HypothesisFamily, HypothesisFamily]:
    """Return the candidate regressions of specimen variance: on the output's level, with no, one or all inputs.

    The first is constant variance, with prior probability 0.5. The other eight kinds share the rest equally.
    """
    leading = list(range(N_LEADING_TERMS))
    inputs = (N_LEADING_TERMS + np.flatnonzero(encoding.factor)).tolist() or [N_LEADING_TERMS]
    weight = 0.5 / (3 * len(LEVEL_PRIOR_SDS) - 1)
    slope_sds = [SLOPE_PRIOR_SD * math.sqrt(2 / len(inputs))] * len(inputs)  # in total, the variance of two inputs
    no_input, one_input, all_inputs = [], [], []
    for level_sds in LEVEL_PRIOR_SDS:
        sds = [INTERCEPT_PRIOR_SD, *level_sds]
        no_input.append(([*leading, inputs[0]], [*sds, 0.0], weight if any(level_sds) else 0.5))
        one_input += [([*leading, term], [*sds, SLOPE_PRIOR_SD], weight / len(inputs)) for term in inputs]
        all_inputs.append(([*leading, *inputs], [*sds, *slope_sds], weight))
    return _to_hypotheses(no_input + one_input), _to_hypotheses(all_inputs)


def _to_hypotheses(rows: list[tuple[list[int], list[float], float]]) -> HypothesisFamily:
    """Pack candidate variance regressions, each (term indices, prior sds, prior probability), into arrays."""
    terms, prior_sds, probabilities = zip(*rows, strict=True)
    return HypothesisFamily(np.array(terms), np.array(prior_sds), np.array(probabilities))
