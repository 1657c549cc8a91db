"""Combinations of fitted models: averaged members, per-output feature selection, and stacking."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple, Self, TypeVar

import numpy as np
import pandas as pd
import torch

from matdesign.config.models import ModelSpec, StackSpec
from matdesign.config.pipeline import ModelSettings, Selection
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.holdout import Fold
from matdesign.data.training_set import TrainingSet
from matdesign.models.base import Model, PointModel, Prediction, Predictor, get_learner_class
from matdesign.models.numerics.distribution import Distribution, sum_tensors
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import State, register_codec, stored_as

MemberT = TypeVar("MemberT")

# Per-row ridge penalties that shrink toward the unweighted average of the learners. The last is nearly least squares.
STACK_RIDGE_PENALTIES = (1e3, 3.0, 0.3, 0.03, 0.003, 1e-5)


@dataclass(frozen=True)
class EnsemblePart:
    """The members that are averaged for some outputs, and the indices of the features that they use."""

    features: list[int]
    outputs: list[int]
    members: list[Model]

    def predict(self, points: FloatArray, outputs: Sequence[int], *, return_variance: bool) -> Prediction:
        """Return the average of the ensemble members' predictions of each requested output."""
        positions = [self.outputs.index(output) for output in outputs]
        features = points[..., self.features]
        by_member = [member.predict(features, positions, return_variance=return_variance) for member in self.members]
        return {self.outputs[i]: _average_distributions([member[i] for member in by_member]) for i in positions}

    def filter_members(self, model_class: type[MemberT]) -> list[MemberT]:
        return [member for member in self.members if isinstance(member, model_class)]


def _average_distributions(members: Sequence[Distribution]) -> Distribution:
    """Average the ensemble members' point predictions, with no variance, since theirs do not determine it."""
    if len(members) == 1:
        return members[0]
    return Distribution(sum_tensors([member.center for member in members]) / len(members))


@dataclass(frozen=True)
class Ensemble(Predictor):
    """The fitted models of one entry under `models`. It predicts from features, which include the derived inputs."""

    type_name: str
    parts: list[EnsemblePart]  # their `outputs`, concatenated, are all the output indices in order
    output_floors: FloatArray  # (outputs,) lower bounds on the predictions that a stack's meta-learner receives

    @property
    def model_class(self) -> type[Model]:
        return get_model_class(self.type_name)

    @property
    def prediction_cost(self) -> int:
        """The relative cost of predicting one row, summed over all members."""
        return sum(member.prediction_cost for part in self.parts for member in part.members)

    def predict(self, points: FloatArray, outputs: Sequence[int], *, return_variance: bool) -> Prediction:
        """Predict each requested output from features, by averaging the members that were fitted to that output."""
        prediction: Prediction = {}
        for part in self.parts:
            if part_outputs := [output for output in outputs if output in part.outputs]:
                prediction |= part.predict(points, part_outputs, return_variance=return_variance)
        return prediction

    def get_part(self, output: int) -> EnsemblePart:
        """Return the group of members, with their feature indices, that predicts the output at index `output`."""
        return next(part for part in self.parts if output in part.outputs)

    def get_upper_bound(self, output: int) -> float | None:
        """Return the cap on an output that a prior forecasts at later ages; None if no prior forecasts it."""
        part = self.get_part(output)
        return part.members[0].get_upper_bound(part.outputs.index(output))

    def filter_members(self, model_class: type[MemberT]) -> list[MemberT]:
        """Return the members that are instances of `model_class`."""
        return [member for part in self.parts for member in part.filter_members(model_class)]

    def split_members(self) -> list["Ensemble"]:
        """Return one single-member ensemble for each member."""
        single_parts = [[replace(part, members=[member]) for member in part.members] for part in self.parts]
        return [replace(self, parts=list(parts)) for parts in zip(*single_parts, strict=True)]

    def predict_for_stack(self, features: FloatArray) -> FloatArray:
        """Return mean predictions for a stacking meta-learner, with lower bounds only; the stack applies the rest."""
        return np.maximum(self.predict_means(features, range(len(self.output_floors))), self.output_floors)

    def to_state(self) -> State:
        parts = []
        for part in self.parts:
            members = [member.to_state() for member in part.members]
            parts.append({"features": part.features, "outputs": part.outputs, "members": members})
        return {"type": self.type_name, "parts": parts, "nonnegative": self.output_floors == 0}

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        model_class, parts = get_model_class(state["type"]), []
        for part in state["parts"]:
            members = [model_class.from_state(member, device) for member in part["members"]]
            parts.append(EnsemblePart(part["features"], part["outputs"], members))
        return cls(state["type"], parts, np.where(state["nonnegative"], 0, -np.inf))


register_codec(Ensemble, Ensemble.to_state, Ensemble.from_state)


@stored_as("learners", "encoding", "coefficients")
@dataclass(frozen=True)
class StackedModel(PointModel):
    """A stack: each output is linear in the base learners' predictions of it and in the encoded features."""

    learners: list[Ensemble]
    encoding: FeatureEncoding
    coefficients: FloatArray  # (outputs, learners + encoded + 1)

    @property
    def prediction_cost(self) -> int:
        return sum(learner.prediction_cost for learner in self.learners)

    def estimate(self, features: FloatArray) -> FloatArray:
        """Return the meta-learner's means (rows, outputs) for `features` (rows, features)."""
        predictions = [learner.predict_for_stack(features) for learner in self.learners]
        return np.einsum("ort,ot->ro", _build_stack_terms(predictions, self.encoding(features)), self.coefficients)


def _build_stack_terms(predictions: Sequence[FloatArray], encoded: FloatArray) -> FloatArray:
    """Return the meta-learner's design matrix for each output: base learners' predictions, encoded features, and 1."""
    common_terms = np.column_stack([encoded, np.ones(len(encoded))])
    return np.array([np.hstack([by_learner, common_terms]) for by_learner in np.transpose(predictions, (2, 1, 0))])


def get_model_class(name: str) -> type[Model]:
    """Return the class of the model type `name`, which is a registered learner or "stack"."""
    return StackedModel if name == "stack" else get_learner_class(name)


class ColumnView(NamedTuple):
    features: list[int]
    outputs: list[int]


def build_column_views(spec: ModelSettings, data: TrainingSet) -> list[ColumnView]:
    """Return the (features, outputs) index sets to fit models on: one or, with feature selection, one per output."""
    outputs = list(range(data.outputs.shape[1]))
    features = list(range(len(data.columns.features)))
    if spec.inputs:
        features = [data.columns.get_feature_index(name) for name in dict.fromkeys(spec.inputs)]
    if spec.select is None:
        return [ColumnView(features, outputs)]
    return [ColumnView(_select_by_correlation(spec.select, data, features, output), [output]) for output in outputs]


def _select_by_correlation(selection: Selection, data: TrainingSet, features: list[int], output: int) -> list[int]:
    """Select the non-redundant features most correlated with an output. A category counts by its best indicator."""
    data = data.select_columns(features, [output])
    encoding = FeatureEncoding.from_features(data.columns, data.features, log="none")
    table = pd.DataFrame(np.hstack([encoding(data.features), data.outputs]))
    source = np.append(encoding.source, len(features))
    by_indicator = table.corr().abs().fillna(0)
    correlation = by_indicator.groupby(source).max().T.groupby(source).max().to_numpy().round(9)
    relevance = correlation[-1, :-1]
    selected: list[int] = []
    for feature in np.argsort(-relevance, kind="stable"):
        if len(selected) < selection.keep and (correlation[feature, selected] <= selection.max_correlation).all():
            selected.append(int(feature))
    return [features[index] for index in selected]


def build_learner_specs(spec: StackSpec) -> list[ModelSpec]:
    """Return a stacked model's base learner specs, which inherit its `inputs`, `select` and `enrich` by default."""
    learners = []
    for learner in spec.models:
        assert not isinstance(learner, str)
        inherited = {step: getattr(learner, step) or getattr(spec, step) for step in ("inputs", "select", "enrich")}
        learners.append(learner.model_copy(update=inherited))
    return learners


def fit_stack_ensemble(
    spec: StackSpec, data: TrainingSet, learners: list[Ensemble], held_out: Sequence[FloatArray], folds: list[Fold]
) -> tuple[Ensemble, FloatArray]:
    """Fit a meta-learner to base learners' held-out predictions; return the stack and its own held-out predictions."""
    encoding = FeatureEncoding.from_features(data.columns, data.features, log="none")
    terms = _build_stack_terms(held_out, encoding(data.features))
    coefficients, predicted = [], []
    for view in build_column_views(spec, data):
        passthrough = view.features if spec.passthrough else []
        masked_terms = len(learners) + np.flatnonzero(~np.isin(encoding.source, passthrough))
        for output in view.outputs:
            terms[output][:, masked_terms] = 0
            weights, fold_predictions = fit_meta_learner(terms[output], data.outputs[:, output], len(learners), folds)
            coefficients.append(weights)
            predicted.append(fold_predictions)
    stack = StackedModel(learners, encoding, np.array(coefficients))
    part = EnsemblePart(list(range(data.features.shape[1])), list(range(data.outputs.shape[1])), [stack])
    return Ensemble(spec.type, [part], data.output_floors), np.transpose(predicted)


def _solve_stack_ridge(terms: FloatArray, targets: FloatArray, n_learners: int, penalty: float) -> FloatArray:
    """Return a stacking meta-learner's ridge coefficients, shrunk toward the plain average of the base learners."""
    prior_weights = np.append(np.full(n_learners, 1 / n_learners), np.zeros(terms.shape[1] - n_learners))
    if not len(targets):
        return prior_weights
    center, std = terms[:, :-1].mean(axis=0), terms[:, :-1].std(axis=0)
    std[:n_learners] = targets.std()
    std[std <= 1e-12 * np.abs(center)] = np.inf
    scaled = (terms[:, :-1] - center) / std
    residuals = targets - terms @ prior_weights
    gram = scaled.T @ scaled + penalty * len(targets) * np.eye(len(center))
    slopes = np.linalg.solve(gram, scaled.T @ residuals) / std
    return prior_weights + np.append(slopes, residuals.mean() - center @ slopes)


def fit_meta_learner(
    terms: FloatArray, targets: FloatArray, n_learners: int, folds: list[Fold]
) -> tuple[FloatArray, FloatArray]:
    """Fit one output's stacking weights by cross-validated ridge; return them and their held-out predictions."""
    is_usable = np.isfinite(targets) & np.isfinite(terms).all(axis=1)
    held_out = np.full((len(STACK_RIDGE_PENALTIES), len(targets)), np.nan)
    for fold in folds:
        rows = fold.training[is_usable[fold.training]]
        for predicted, penalty in zip(held_out, STACK_RIDGE_PENALTIES, strict=True):
            weights = _solve_stack_ridge(terms[rows], targets[rows], n_learners, penalty)
            predicted[fold.held_out] = terms[fold.held_out] @ weights
    errors = np.nansum(np.square(held_out - targets), axis=1)
    best = int(np.argmax(errors <= errors.min() * (1 + 1e-9)))  # the largest penalty among those tied within roundoff
    weights = _solve_stack_ridge(terms[is_usable], targets[is_usable], n_learners, STACK_RIDGE_PENALTIES[best])
    return weights, held_out[best]
