"""The base classes of predictors and models, and the registry of model types."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from importlib import import_module
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
import torch
from torch import Tensor

from matdesign.config.models import ModelSpec, StartFrom
from matdesign.data.training_set import FitTask
from matdesign.models.numerics.device import to_array, to_arrays
from matdesign.models.numerics.distribution import Distribution
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import State, deserialize_fields, serialize_fields

PREDICT_CHUNK_ROWS = 16384

Prediction = dict[int, Distribution]  # by the index of each requested output
GroupKey = TypeVar("GroupKey", bound=Hashable)

# Values are "module:class" strings, so that a type's libraries are imported only when it is used.
MODEL_TYPES = {
    "auto": "gp.auto:AutoModel",
    "kriging": "gp.mixture:KrigingModel",
    "mean": "baselines:MeanModel",
    "linear": "baselines:LinearModel",
    "network": "networks.model:NetworkModel",
    "cnn": "networks.model:NetworkModel",
    "msvr": "svr:MsvrModel",
    **dict.fromkeys(("tree", "forest", "gbdt", "xgboost", "lightgbm"), "trees.model:TreeModel"),
    "polynomial": "symbolic.polynomial:PolynomialModel",
    "formula": "symbolic.formula:FormulaModel",
    "svcm": "symbolic.transforms:SvcmModel",
    "rsvcm": "symbolic.transforms:RsvcmModel",
    "hcvcm": "symbolic.transforms:HcvcmModel",
    "gep": "symbolic.gep:GepModel",
    "svcm_gep": "symbolic.gep:SvcmGepModel",
    "hcvcm_gep": "symbolic.gep:HcvcmGepModel",
    "mars": "symbolic.mars:MarsModel",
    "gmdh": "symbolic.gmdh:GmdhModel",
    "equation": "symbolic.search:EquationSearchModel",
}


class Predictor(ABC):
    """The prediction interface of models and of the wrappers around them."""

    @abstractmethod
    def predict(self, points: FloatArray, outputs: Sequence[int], *, return_variance: bool) -> Prediction:
        """Return the distribution of each of `outputs` (indices) at `points` (mixes, ages, columns).

        Covariances span only the age axis. Without `return_variance`, only means are needed, which is much faster.
        """

    def predict_means(self, rows: FloatArray, outputs: Sequence[int]) -> FloatArray:
        """Return the predicted mean of each requested output for each row of inputs, computed in chunks."""
        means = np.empty((len(rows), len(outputs)))
        for start in range(0, len(rows), PREDICT_CHUNK_ROWS):
            chunk = slice(start, start + PREDICT_CHUNK_ROWS)
            prediction = self.predict(rows[chunk, None], outputs, return_variance=False)
            for position, values in enumerate(to_arrays([prediction[output].compute_mean() for output in outputs])):
                means[chunk, position] = values[:, 0]
        return means


def group_indices(indices: Iterable[int], key: Callable[[int], GroupKey]) -> dict[GroupKey, list[int]]:
    """Return `indices` grouped by `key`, in their given order, so that each group can be processed in one call."""
    groups: dict[GroupKey, list[int]] = {}
    for index in indices:
        groups.setdefault(key(index), []).append(index)
    return groups


class EnsembleConfig(NamedTuple):
    """The settings of an ensemble, whose members each have their own seed, validation mixes and enriched data."""

    n_members: int
    validation_fraction: float
    start_from: StartFrom | None


class Model(Predictor):
    """A fitted model of all the measured outputs. The columns of its points are features."""

    enforces_age_trend: ClassVar[bool] = False  # whether predictions must follow the data's direction with age
    is_closed_form: ClassVar[bool] = False  # whether predictions must stay exactly those of a printed formula
    rejects_outliers: ClassVar[bool] = False  # whether the pipeline refits without gross outliers

    @classmethod
    def get_inner_fold_spec(cls, spec: Any) -> ModelSpec:
        """Return the model settings for inner cross-validation (tuning, calibration), which may be cheaper."""
        return spec

    @property
    def prediction_cost(self) -> int:
        """The approximate cost of one prediction, in kernel evaluations."""
        return 100

    def get_upper_bound(self, output: int) -> float | None:
        """Return a cap on predictions of `output` that is known from outside the training table, or None."""
        return None

    def to_state(self) -> State:
        """Return the fields as JSON values and arrays, under the keys that the class declares with `stored_as`."""
        return serialize_fields(self)

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        """Rebuild a model from its saved fields, with tensors on `device`. Raise ValueError for an unknown key."""
        return deserialize_fields(cls, state, device)


class Learner(Model):
    """A model that is fitted to training rows, unlike a stack, which is fitted to other models."""

    uses_all_cores: ClassVar[bool] = False  # whether to fit on all cores, even for a small table
    uses_worker_pool: ClassVar[bool] = False  # whether one task is slow enough to justify worker processes

    @classmethod
    @abstractmethod
    def fit(cls, spec: Any, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        """Return one fitted model for each task (a training set and a seed). Implementations may batch them."""

    @classmethod
    def get_ensemble_config(cls, spec: Any) -> EnsembleConfig | None:
        """Return the ensemble settings, or None if a single model is fitted to each task."""
        return None


class PointModel(Model):
    """A model that gives point estimates only. The pipeline estimates its uncertainty from held-out errors."""

    @abstractmethod
    def estimate(self, features: FloatArray) -> FloatArray:
        """Return the point prediction of every output for each row of `features`, of shape (rows, outputs)."""

    def estimate_tensor(self, features: FloatArray) -> Tensor:
        """Return the point predictions as a tensor, on the device where the model computes them."""
        return torch.from_numpy(self.estimate(features))

    def predict(self, points: FloatArray, outputs: Sequence[int], *, return_variance: bool) -> Prediction:
        estimates = self.estimate_tensor(points.reshape(-1, points.shape[-1]))
        return {output: Distribution(estimates[:, output].reshape(points.shape[:2])) for output in outputs}


class TensorPointModel(PointModel):
    """A point model that computes with tensors. Subclasses must override `estimate_tensor`."""

    def estimate(self, features: FloatArray) -> FloatArray:
        return to_array(self.estimate_tensor(features))


class ProbabilisticModel(Model):
    """A model that estimates its own predictive uncertainty."""

    @abstractmethod
    def compute_loo_errors(self, output: int) -> FloatArray:
        """Return one output's standardised leave-one-out error at each training condition (a mix at one age)."""

    @abstractmethod
    def approximate_loo_errors(self, output: int) -> tuple[FloatArray, FloatArray]:
        """Return cheap leave-one-out errors, in standard deviations of the prediction and in those of the output."""


def get_learner_class(name: str) -> type[Learner]:
    """Import and return the class of the model type `name`. Raise KeyError if it is not in MODEL_TYPES."""
    module, _, attribute = MODEL_TYPES[name].partition(":")
    return getattr(import_module(f"matdesign.models.{module}"), attribute)
