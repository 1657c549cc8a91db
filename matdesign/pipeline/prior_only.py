"""Prediction from a prior alone, for a lab with too few results for a model, and a prior's weight in a model."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import torch

from matdesign.data.output_types import compute_prediction_bounds
from matdesign.data.training_set import TrainingSet
from matdesign.models.gp.auto import AutoModel
from matdesign.models.numerics.draws import OutputCorrelation
from matdesign.pipeline.ensemble import Ensemble, EnsemblePart
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.output_constraints import OutputConstraints
from matdesign.pipeline.wrappers import OutputBounds
from matdesign.priors.conditioning import build_unconditioned_prior, condition_prior
from matdesign.priors.matched import MatchedPrior
from matdesign.results.data import PriorWeight
from matdesign.utils.arrays import BoolArray, FloatArray
from matdesign.utils.serialization import State, deserialize

PRIOR_RANGES_KEY = "prior_ranges"  # present only in the stored state of a PriorPipeline
SCALE_MISMATCH_REASON = "one of the two is on a log scale, and the other is not. Give it a `scale`"


@dataclass(frozen=True)
class PriorOutputConstraints(OutputConstraints):
    ranges: FloatArray  # (outputs, 2) of the prior's results, in the lab's units

    @cached_property
    def bounds(self) -> list[OutputBounds]:
        """The prediction bounds of each output, from the prior's range of results together with the lab's."""
        values = np.vstack([self.ranges.T, self.data.outputs])
        return list(map(compute_prediction_bounds, self.data.columns.outputs, values.T))


@dataclass(frozen=True)
class PriorPipeline(Pipeline):
    """A pipeline of the outputs that a prior covers. It flags every mix as extrapolated."""

    output_constraints: PriorOutputConstraints

    @classmethod
    def from_matched_prior(cls, prior: MatchedPrior, data: TrainingSet, device: torch.device) -> Self | None:
        """Build a pipeline that predicts from a prior conditioned on any lab results; None if it covers no output."""
        matched, features = prior.match.outputs, list(range(len(data.columns.features)))
        linear_columns = [column.model_copy(update={"scale": "linear"}) for column in data.columns.outputs]
        data = replace(data, columns=data.columns.with_outputs(linear_columns))
        conditioned = {}
        for output, column in enumerate(linear_columns):
            subset = data.select_columns(features, [output])
            if column.name in matched and len(subset):
                conditioned[output] = condition_prior(prior, subset.columns, subset.group_by_condition(0), None, device)
            elif column.name in matched:
                conditioned[output] = build_unconditioned_prior(prior, subset.columns, column, device)
        outputs = [output for output, output_prior in conditioned.items() if output_prior]
        if not outputs:
            return None
        columns = data.columns.with_outputs(linear_columns[output] for output in outputs)
        data = replace(data, columns=columns, outputs=data.outputs[:, outputs])
        model = AutoModel(((),) * len(outputs), tuple(conditioned[output] for output in outputs))
        ensemble = Ensemble("auto", [EnsemblePart(features, list(range(len(outputs))), [model])], data.output_floors)
        entries = [prior.match.prior.card.outputs[matched[column.name].position] for column in columns.outputs]
        factors = [prior.match.get_factor(column.name) for column in columns.outputs]
        ranges = np.array([[entry.low, entry.high] for entry in entries]) / np.array(factors)[:, None]
        return cls.from_parts(data, ensemble, ranges, device)

    @classmethod
    def from_parts(cls, data: TrainingSet, ensemble: Ensemble, ranges: FloatArray, device: torch.device) -> Self:
        """Assemble a prior-only pipeline from an ensemble, with prediction bounds from the prior's result ranges."""
        return cls(data, ensemble, PriorOutputConstraints(data, ((),) * len(ranges), ensemble, ranges), [], {}, device)

    def flag_extrapolation(self, inputs: FloatArray) -> dict[str, BoolArray]:
        """Flag every row as extrapolated, since the predictions rest on the prior."""
        return {"extrapolated": np.ones(len(inputs), dtype=bool)}

    @cached_property
    def coupling(self) -> OutputCorrelation:
        """Identity correlations: the outputs are treated as independent."""
        identity = np.eye(len(self.columns.outputs))
        return OutputCorrelation(identity, identity)

    def to_state(self) -> State:
        return super().to_state() | {PRIOR_RANGES_KEY: self.output_constraints.ranges}

    @classmethod
    def from_state(cls, state: State, device: torch.device) -> Self:
        data = deserialize(TrainingSet, state["data"])
        return cls.from_parts(data, Ensemble.from_state(state["predictor"], device), state[PRIOR_RANGES_KEY], device)


def iter_prior_weights(pipeline: Pipeline, prior: MatchedPrior) -> Iterator[PriorWeight]:
    """Yield, for each matched output, the prior's weight against the lab's own model, or the reason it is unused."""
    for output, column in enumerate(pipeline.columns.outputs):
        if column.name in prior.match.outputs:
            part = pipeline.ensemble.get_part(output)
            (model,) = part.filter_members(AutoModel)
            data = pipeline.data.select_columns(part.features, [output])
            conditioned = model.priors[part.outputs.index(output)]
            skip_reason = None if conditioned else prior.get_skip_reason(data.columns, data.group_by_condition(0))
            yield PriorWeight(
                output=column.name,
                mixes=len(np.unique(data.mix)),
                weight=conditioned.weight if conditioned else None,
                unused=None if conditioned else skip_reason or SCALE_MISMATCH_REASON,
                misfits=conditioned.conflicts if conditioned else [],
                forecasts=bool(conditioned and conditioned.is_forecast),
            )
