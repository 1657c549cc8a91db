"""The baseline models: the mean and linear regression."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch

from matdesign.data.encoding import FeatureEncoding
from matdesign.data.training_set import ConditionGroups, FitTask
from matdesign.models.base import Learner, PointModel
from matdesign.utils.arrays import FloatArray
from matdesign.utils.serialization import stored_as

# Singular values below this fraction of the largest are treated as rounding error.
LSTSQ_RCOND = 1e-6


@stored_as("encoding", "intercepts", "slopes")
@dataclass(frozen=True)
class LinearModel(PointModel, Learner):
    encoding: FeatureEncoding
    intercepts: FloatArray  # (outputs,)
    slopes: FloatArray  # (encoded, outputs)

    @classmethod
    def fit(cls, spec: Any, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        models = []
        for data in (task.data for task in tasks):
            encoding = FeatureEncoding.from_features(data.columns, data.features, log="none")
            fits = [cls.fit_line(encoding, data.group_by_condition(output)) for output in range(data.outputs.shape[1])]
            intercepts, slopes = zip(*fits, strict=True)
            models.append(cls(encoding, np.array(intercepts), np.column_stack(slopes)))
        return models

    @staticmethod
    def fit_line(encoding: FeatureEncoding, conditions: ConditionGroups) -> tuple[float, FloatArray]:
        """Return the intercept and the slopes of one output's least-squares regression, over all its specimens."""
        encoded = encoding(conditions.features)[conditions.condition_index]
        center, mean = encoded.mean(axis=0), conditions.values.mean()
        design = np.where(np.ptp(encoded, axis=0) > 0, encoded - center, 0)
        slopes = np.linalg.lstsq(design, conditions.values - mean, rcond=LSTSQ_RCOND)[0]
        return mean - center @ slopes, slopes

    def estimate(self, features: FloatArray) -> FloatArray:
        return self.encoding(features) @ self.slopes + self.intercepts


class MeanModel(LinearModel):
    """A linear model with zero slopes, which predicts the training mean."""

    @staticmethod
    def fit_line(encoding: FeatureEncoding, conditions: ConditionGroups) -> tuple[float, FloatArray]:
        """Return the output's training mean as the intercept, and slopes of zero."""
        return conditions.values.mean(), np.zeros(len(encoding.source))
