"""A fitted pipeline, which predicts a mix's outputs from its inputs."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd
import torch
from pydantic import JsonValue

from matdesign.data.columns import Columns
from matdesign.data.output_types import to_model_scale, to_score_scale
from matdesign.data.screening.outliers import Outlier
from matdesign.data.training_set import ConditionGroups, LevelShift, TrainingSet
from matdesign.materials.batching import BatchingRules
from matdesign.models.base import PREDICT_CHUNK_ROWS, Predictor, ProbabilisticModel
from matdesign.models.numerics.device import to_array
from matdesign.models.numerics.distribution import Distribution
from matdesign.models.numerics.draws import OutputCorrelation
from matdesign.pipeline import wrappers
from matdesign.pipeline.ensemble import Ensemble
from matdesign.pipeline.feasibility import FeasibilityClassifier
from matdesign.pipeline.monotonicity import MonotonicConstraint
from matdesign.pipeline.noise import NoiseModel
from matdesign.pipeline.output_constraints import OutputConstraints
from matdesign.space.support import DataSupport, OutputSupport, build_output_supports
from matdesign.utils.arrays import BoolArray, FloatArray, IntArray
from matdesign.utils.serialization import State, deserialize, serialize

PREDICTION_COST_BUDGET = 500_000_000
PREDICTION_BUDGET_RANGE = (8000, 1_000_000)


class OutputModel(NamedTuple):
    """The probabilistic model of one output, and the conditions that it was fitted to."""

    model: ProbabilisticModel
    position: int  # of the output among the model's
    conditions: ConditionGroups


@dataclass(frozen=True)
class Pipeline:
    """A fitted ensemble with its training data, output constraints, interval calibration and noise models.

    The ensemble is fitted on the model scale: logs for a log-scale output, and a latent score for pass/fail.
    """

    data: TrainingSet  # the measured training rows, in the outputs' units
    ensemble: Ensemble
    output_constraints: OutputConstraints
    calibrations: Sequence[wrappers.IntervalCalibration]  # by output; empty if the model's own variance is used
    tuned_params: dict[str, JsonValue]  # the hyperparameters that the inner folds selected
    device: torch.device
    outliers: Sequence[Outlier] = ()  # the values excluded from the fit
    shifts: Sequence[LevelShift] = ()  # the corrections that moved earlier rounds in `data` to the latest level
    feasibility: FeasibilityClassifier | None = None  # if some mix has failed
    noise_models: Sequence[NoiseModel | None] = ()  # by output; None where the specimen variance is constant

    @property
    def columns(self) -> Columns:
        return self.data.columns

    @cached_property
    def batched_columns(self) -> Columns:
        """The column definitions, set to use this model's predicted air content in an untested mix's composition."""
        batching, outputs = self.columns.batching, [column.name for column in self.columns.outputs]
        if batching is None or batching.measured_air is None or batching.measured_air.output not in outputs:
            return self.columns
        output = outputs.index(batching.measured_air.output)
        air = replace(batching.measured_air, predict=lambda mixes: self.predictor.predict_means(mixes, [output])[:, 0])
        return self.columns.with_batching(replace(batching, measured_air=air))

    def with_batching(self, batching: BatchingRules | None) -> Self:
        """Return a copy with the given batching rules, not saved since a new moisture or yield needs no refit."""
        return self if batching is None else replace(self, data=self.data.with_batching(batching))

    @property
    def modeled_data(self) -> TrainingSet:
        """The training set with its outputs as the model is fitted to them, such as logs for a log-scale output."""
        return self.output_constraints.data

    @property
    def output_indices(self) -> range:
        return range(len(self.columns.outputs))

    @property
    def forecast_outputs(self) -> list[str]:
        """The names of the outputs whose later ages are forecast by a prior."""
        outputs = enumerate(self.columns.outputs)
        return [column.name for output, column in outputs if self.ensemble.get_upper_bound(output) is not None]

    @property
    def noise_models_by_name(self) -> dict[str, NoiseModel]:
        """The noise model of each output whose specimen variance depends on the mix, by output name."""
        return {self.columns.outputs[output].name: model for output, model in enumerate(self.noise_models) if model}

    @property
    def prediction_budget(self) -> int:
        """The number of predictions that take a few seconds. It is counted, not timed, so that results reproduce."""
        cost = self.output_constraints.n_model_evaluations * self.ensemble.prediction_cost
        return int(np.clip(PREDICTION_COST_BUDGET // cost, *PREDICTION_BUDGET_RANGE))

    @cached_property
    def latent_predictor(self) -> Predictor:
        """The constrained predictor of the outputs as they are modeled: logs, or a latent score for pass/fail."""
        predictor = self._apply_calibration(self.output_constraints.wrap_predictor(self.ensemble))
        if any(self.noise_models):
            predictor = wrappers.HeteroscedasticPredictor(predictor, self.columns, self.noise_models)
        if self.shifts:
            predictor = wrappers.ShiftUncertaintyPredictor(predictor, self.modeled_data, self.shifts)
        return predictor

    @cached_property
    def predictor(self) -> Predictor:
        """The predictor from inputs to outputs in their own units. Scores and reported predictions come from it."""
        return self._apply_output_scale(self.latent_predictor)

    @cached_property
    def feature_predictor(self) -> Predictor:
        """The predictor that takes derived features as independent inputs, so monotonic constraints cannot apply."""
        bounded = wrappers.BoundedPredictor(self.ensemble, self.output_constraints.bounds)
        return self._apply_output_scale(self._apply_calibration(bounded))

    def _apply_calibration(self, inner: Predictor) -> Predictor:
        """Wrap a predictor so that it uses the variances calibrated on held-out errors, if there are any."""
        return wrappers.CalibratedPredictor(inner, self.calibrations, self.device) if self.calibrations else inner

    def _apply_output_scale(self, inner: Predictor) -> Predictor:
        """Wrap a predictor of logs or latent pass/fail scores so that it predicts in the outputs' own units."""
        outputs = self.modeled_data.columns.outputs
        return wrappers.OutputScalePredictor(inner, outputs, self.ensemble.model_class.is_closed_form)

    def predict(self, inputs: FloatArray, names: Collection[str] | None = None) -> dict[str, Distribution]:
        """Return the distribution of each output in `names`, by default all, for `inputs` (mixes, ages, inputs)."""
        columns = self.columns.outputs
        outputs = [output for output in self.output_indices if names is None or columns[output].name in names]
        prediction = self.predictor.predict(inputs, outputs, return_variance=True)
        return {columns[output].name: prediction[output] for output in outputs}

    def predict_means(self, inputs: FloatArray) -> FloatArray:
        """Return the predicted mean of every output for each row of `inputs`, of shape (rows, outputs)."""
        return self.predictor.predict_means(inputs, self.output_indices)

    def predict_feasibility(self, inputs: FloatArray) -> FloatArray:
        """Return the probability that each row of `inputs` can be cast and tested; 1 if no mix has failed."""
        return self.feasibility.predict_probability(inputs) if self.feasibility else np.ones(len(inputs))

    def predict_scored_means(self, inputs: FloatArray) -> FloatArray:
        """Return the means (rows, outputs) as they are scored: base-10 logs for the log-scale outputs."""
        return to_score_scale(self.data, self.predict_means(inputs))

    def predict_by_member(self, features: FloatArray) -> FloatArray:
        """Return each ensemble member's unconstrained means (members, rows, outputs)."""
        members = map(self._apply_output_scale, self.ensemble.split_members())
        return np.array([member.predict_means(features, self.output_indices) for member in members])

    def predict_intervals(self, inputs: FloatArray) -> FloatArray:
        """Return the predicted mean and the 90 % interval bounds for one new specimen, of shape (3, rows, outputs)."""
        chunks = []
        for start in range(0, len(inputs), PREDICT_CHUNK_ROWS):
            outputs = self.predict(inputs[start : start + PREDICT_CHUNK_ROWS, None]).values()
            intervals = [torch.cat([output.compute_mean()[None], output.compute_quantiles()]) for output in outputs]
            chunks.append(to_array(torch.cat(intervals, -1)))
        mean, lower, upper = np.concatenate(chunks, axis=1)
        # Far from the data one extreme component can move a mixture's mean outside its interval.
        return np.array([mean, np.minimum(lower, mean), np.maximum(upper, mean)])

    def predict_table(self, inputs: FloatArray) -> pd.DataFrame:
        """Return a table of `inputs`, each output's prediction and interval, and the extrapolation flags."""
        intervals, exact_values = self.predict_intervals(inputs), self.batched_columns.compute_batched_values(inputs)
        results = {column.name: intervals[..., output] for output, column in enumerate(self.columns.outputs)}
        results |= {column.name: np.tile(exact_values[column.name], (3, 1)) for column in self.columns.formulas}
        fields = self.columns.decode_features(inputs)
        for name, (predicted, lower, upper) in results.items():
            fields |= {f"{name}_predicted": predicted, f"{name}_lower": lower, f"{name}_upper": upper}
        return pd.DataFrame(fields | self.flag_extrapolation(inputs))

    def flag_extrapolation(self, inputs: FloatArray) -> dict[str, BoolArray]:
        """Flag the rows outside the region where any output was measured, and per output if those regions differ."""
        features = self.columns.compute_features(inputs)
        is_outside = {support: ~support.contains(features) for support in set(self.output_supports.values())}
        flags = {"extrapolated": np.logical_or.reduce(list(is_outside.values()))}
        if len(is_outside) > 1:
            flags |= {f"{name}_extrapolated": is_outside[support] for name, support in self.output_supports.items()}
        return flags

    @cached_property
    def support(self) -> DataSupport:
        """The region of the tested mixes, regardless of which outputs were measured on them."""
        return DataSupport(self.data)

    @cached_property
    def output_supports(self) -> dict[str, OutputSupport]:
        """The region in which each output was measured, by output name."""
        return build_output_supports(self.data)

    def get_output_model(self, output: int) -> OutputModel:
        """Return an output's single probabilistic model and its training data. Requires uncalibrated intervals."""
        part = self.ensemble.get_part(output)
        (model,) = part.members
        assert isinstance(model, ProbabilisticModel)
        conditions = self.data.select_columns(part.features, [output]).group_by_condition(0)
        return OutputModel(model, part.outputs.index(output), conditions)

    def _compute_held_out_errors(self, output: int) -> tuple[IntArray, FloatArray]:
        """Return the IDs of one output's replicate groups and their standardized held-out prediction errors."""
        if self.calibrations:
            return self.data.group_by_condition(output).condition_ids, self.calibrations[output].errors
        model, position, conditions = self.get_output_model(output)
        return conditions.condition_ids, model.compute_loo_errors(position)

    @cached_property
    def coupling(self) -> OutputCorrelation:
        """The correlations between outputs, of the held-out errors and of the replicates' deviations."""
        data = self.modeled_data
        by_condition = np.full((data.condition.max() + 1, data.outputs.shape[1]), np.nan)
        for output in self.output_indices:
            conditions, errors = self._compute_held_out_errors(output)
            by_condition[conditions, output] = errors
        replicates = pd.DataFrame(data.outputs).groupby(data.condition)
        deviations = data.outputs - replicates.transform("mean").to_numpy()
        has_variation = replicates.transform("nunique").to_numpy() > 1
        return OutputCorrelation.from_errors(by_condition, np.where(has_variation, deviations, np.nan))

    def to_state(self) -> State:
        return {
            "data": serialize(self.data),
            "predictor": self.ensemble.to_state(),
            "directions": serialize(self.output_constraints.monotonic_constraints),
            "tuned": self.tuned_params,
            "calibrations": serialize(self.calibrations),
            "suspects": serialize(self.outliers),
            "shifts": serialize(self.shifts),
            "castability": self.feasibility and self.feasibility.to_state(),
            "scatters": serialize(self.noise_models),
        }

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        data, ensemble = deserialize(TrainingSet, state["data"]), Ensemble.from_state(state["predictor"], device)
        monotonic = deserialize(tuple[tuple[MonotonicConstraint, ...], ...], state["directions"])
        return cls(
            data,
            ensemble,
            OutputConstraints(to_model_scale(data), monotonic, ensemble),
            deserialize(list[wrappers.IntervalCalibration], state["calibrations"]),
            state["tuned"],
            device,
            deserialize(list[Outlier], state["suspects"]),
            deserialize(list[LevelShift], state["shifts"]),
            state["castability"] and FeasibilityClassifier.from_state(state["castability"], data.columns, device),
            deserialize(list[NoiseModel], state["scatters"]),
        )
