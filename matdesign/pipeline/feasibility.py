"""The probability that a mix can be cast and tested, learned from the mixes that failed and those that did not."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import torch
from scipy.spatial import KDTree

from matdesign.config.models import AutoSpec
from matdesign.data.columns import Column, Columns
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.mixes import assign_mix_ids
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.errors import DataError
from matdesign.models.numerics.device import to_array
from matdesign.models.numerics.distribution import PassFailDistribution
from matdesign.pipeline.ensemble import Ensemble
from matdesign.pipeline.members import FitContext, fit_ensembles
from matdesign.utils.arrays import BoolArray, FloatArray
from matdesign.utils.serialization import State

CAST_OUTCOME_COLUMN = Column(name="cast", role="output", scale="pass_fail", fresh=False)


@dataclass(frozen=True)
class FeasibilityClassifier:
    """A pass/fail Gaussian process that predicts whether a mix can be cast and tested."""

    columns: Columns  # of the lab's table
    mixes: FloatArray  # (mixes, inputs), all with the same age and measured inputs
    failed: BoolArray  # (mixes,) whether any attempt failed
    ensemble: Ensemble

    @classmethod
    def from_attempts(cls, data: TrainingSet, failed_inputs: FloatArray, device: torch.device) -> Self:
        """Fit the classifier to the mixes that were cast and those that failed. Raise DataError if all failed."""
        columns = data.columns
        inputs = _fix_unsettable_inputs(columns, np.vstack([failed_inputs, data.inputs]), data.inputs[0])
        is_defined = np.asarray(np.isfinite(columns.compute_features(inputs)).all(axis=1))
        inputs = inputs[is_defined]
        first_rows = np.unique(assign_mix_ids(columns, inputs), return_index=True)[1]
        mixes, failed = inputs[first_rows], first_rows < is_defined[: len(failed_inputs)].sum()
        if failed.all():
            raise DataError("Every mix is marked as failed, so none can be recommended. Check data.failed.")
        rows = np.arange(len(mixes))
        features, is_cast = columns.compute_features(mixes), 1.0 - failed[:, None]
        outcomes = TrainingSet(columns.with_outputs([CAST_OUTCOME_COLUMN]), features, is_cast, rows, rows, rows)
        (ensemble,) = fit_ensembles(AutoSpec(), [FitTask(outcomes, 0)], FitContext(device))
        return cls(columns, mixes, failed, ensemble)

    def _derive_features(self, inputs: FloatArray) -> FloatArray:
        """Return the features of `inputs`, with the age and measured inputs fixed as in the training mixes."""
        return self.columns.compute_features(_fix_unsettable_inputs(self.columns, inputs, self.mixes[0]))

    @cached_property
    def encoding(self) -> FeatureEncoding:
        return FeatureEncoding.from_features(self.columns, self._derive_features(self.mixes))

    def is_near_failure(self, inputs: FloatArray) -> BoolArray:
        """Return, for each row of `inputs`, whether a failed mix is at least as near as any successful one."""
        training, queries = (np.nan_to_num(self.encoding(self._derive_features(part))) for part in (self.mixes, inputs))
        failed_distance = KDTree(training[self.failed]).query(queries)[0]
        cast_distance = KDTree(training[~self.failed]).query(queries)[0]
        return failed_distance <= cast_distance * (1 + 1e-9)

    def predict_probability(self, inputs: FloatArray) -> FloatArray:
        """Return each mix's probability of being castable; at most 0.5 near a failure, which the fit smooths away."""
        (score,) = self.ensemble.predict(self._derive_features(inputs)[:, None], [0], return_variance=True).values()
        probability = to_array(PassFailDistribution(score.center, score.components).compute_mean())[:, 0]
        return np.where(self.is_near_failure(inputs), np.minimum(probability, 0.5), probability)

    def to_state(self) -> State:
        return {"mixes": self.mixes, "failed": self.failed, "ensemble": self.ensemble.to_state()}

    @classmethod
    def from_state(cls, state: State, columns: Columns, device: torch.device) -> Self:
        return cls(columns, state["mixes"], state["failed"], Ensemble.from_state(state["ensemble"], device))


def _fix_unsettable_inputs(columns: Columns, inputs: FloatArray, reference_mix: FloatArray) -> FloatArray:
    """Return `inputs` with the age and the measured inputs replaced by those of `reference_mix`."""
    return np.where([column.role == "set" for column in columns.inputs], inputs, reference_mix)
