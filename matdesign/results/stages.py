"""Typed access to stored stage summaries, and the outcomes of `expect` entries."""

from collections.abc import Mapping
from functools import cached_property

from pydantic import JsonValue

from matdesign.results.analysis import EvaluateResult, ExplainResult
from matdesign.results.base import JsonSummary, ResultModel
from matdesign.results.data import DataResult, EnrichResult
from matdesign.results.design import BestMixResult, NoGoalResult, OptimizeResult
from matdesign.results.models import KrigeResult, TrainResult
from matdesign.results.rounds import RoundsReview


class StageResults:
    """The results of a run's stages. Each is parsed on first access, since a command shows only a few.

    The summaries must be current: one written by another release may have other fields.
    """

    def __init__(self, summaries: Mapping[str, JsonSummary]) -> None:
        self.summaries = dict(summaries)

    def __contains__(self, stage: str) -> bool:
        return stage in self.summaries

    def get_summary(self, stage: str) -> JsonSummary:
        """Return the JSON result of `stage`, preceded by any list of sheets with lab results that were not used."""
        sheets = self.summaries["data"].get("unread_sheets")
        return ({"unread_sheets": sheets} if sheets else {}) | self.summaries[stage]

    @cached_property
    def data(self) -> DataResult:
        """The result of the `data` stage: the table's summary and warnings."""
        return DataResult.model_validate(self.summaries["data"])

    @cached_property
    def enrich(self) -> EnrichResult:
        """The result of the `enrich` stage, which adds synthetic training rows."""
        return EnrichResult.model_validate(self.summaries["enrich"])

    @cached_property
    def krige(self) -> KrigeResult:
        """The result of the `krige` stage, which maps each output by kriging."""
        return KrigeResult.model_validate(self.summaries["krige"])

    @cached_property
    def train(self) -> TrainResult:
        """The result of the `train` stage: a summary of the fitted models."""
        return TrainResult.model_validate(self.summaries["train"])

    @cached_property
    def evaluate(self) -> EvaluateResult:
        """The result of the `evaluate` stage: the models' held-out scores."""
        return EvaluateResult.model_validate(self.summaries["evaluate"])

    @cached_property
    def optimize(self) -> OptimizeResult:
        """The result of the `optimize` stage: the best mix or, with no goal, the mixes to compare or cast next."""
        summary = self.summaries["optimize"]
        return BestMixResult.model_validate(summary) if "verdict" in summary else NoGoalResult.model_validate(summary)

    @property
    def rounds(self) -> RoundsReview | None:
        """The prediction scores by testing round, preferably from `train`, which also lists the biases it corrects."""
        if "train" in self:
            return self.train.rounds
        return self.evaluate.rounds if "evaluate" in self else None

    @cached_property
    def explain(self) -> ExplainResult:
        """The result of the `explain` stage: input importances and table statistics."""
        return ExplainResult.model_validate(self.summaries["explain"])


class ExpectationOutcome(ResultModel):
    """One value checked by an `expect` entry. An entry has several if it selects several rows."""

    line: int  # the entry's position under `expect`, from 1
    claim: str | None
    figure: str  # a description of the value
    value: JsonValue  # None if it could not be computed
    miss: str | None  # how the value fails, as the end of a sentence; None if it passes

    @property
    def message(self) -> str:
        """A sentence that says how the value failed its assertion under the spec's `expect`."""
        return f"expect: {self.figure} {self.miss}." + (f" The claim: {self.claim}" if self.claim else "")
