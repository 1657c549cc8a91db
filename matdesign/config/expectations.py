"""The `expect` section: assertions on the results of a run."""

from typing import Annotated, Literal, Self, get_args

from pydantic import Field, StrictBool, model_validator

from matdesign.config.base import OneOrMore, SpecSection
from matdesign.config.names import OutputName, ScoredModelName
from matdesign.config.stages import Metric
from matdesign.errors import suggest_name

ResultStage = Literal["data", "enrich", "krige", "train", "evaluate", "optimize", "explain"]
ExpectedValue = Annotated[StrictBool | float | str, Field(union_mode="left_to_right")]  # so that "0.35" is a number
RowSelector = dict[str, Annotated[list[ExpectedValue], Field(min_length=1), OneOrMore]]  # the values to select by field
RowOrder = list[str | list[str]]


def to_order_groups(order: RowOrder) -> list[list[str]]:
    """Normalize an expected ranking to a list of groups of names, within each of which any order is accepted."""
    return [[entry] if isinstance(entry, str) else entry for entry in order]


class Expectation(SpecSection):
    """A check on a result; if it fails, the run exits with status 3. [Expectations](expect.md) has examples."""

    claim: str | None = None
    """A description of the check, which is quoted if it fails."""
    metric: Metric | None = None
    """A held-out score."""
    result: str | None = None
    """In place of a metric: a path in what `run --json` prints, such as `optimize.probability`."""
    model: Annotated[list[ScoredModelName], OneOrMore] = Field(default_factory=list)
    """The models to check. For a metric, the default is the first under `models`."""
    output: Annotated[list[OutputName], OneOrMore] = Field(default_factory=list)
    """The outputs to check; by default all."""
    protocol: Literal["honest", "paper", "split", "without_suspects"] | None = None
    """The scoring protocol. For a metric, the default is `honest`."""
    where: RowSelector = Field(default_factory=dict)
    """Other fields that select rows of a result, such as `input` or `mix`."""
    at: float | None = None
    """For a window's boundary: the value on its first axis at which to read its lower and upper edges."""
    minus: RowSelector = Field(default_factory=dict)
    """Subtract the same value for another model, protocol or mix, as in `{model: linear}`."""
    divided_by: RowSelector = Field(default_factory=dict)
    """Divide by the same value for another model, protocol or mix."""
    min: float | None = None
    """The lowest value that passes."""
    max: float | None = None
    """The highest value that passes."""
    equals: ExpectedValue | list[ExpectedValue] | None = None
    """A number, a word, or a list of them."""
    order: dict[str, Annotated[RowOrder, Field(min_length=2)]] = Field(default_factory=dict)
    """The expected order of rows, from the largest value down, as in `{input: [age, [cement, water], rest]}`."""
    tolerance: float = Field(0, ge=0)
    """How far `min`, `max`, `equals` or `order` may be missed, in the unit of the checked value."""

    @property
    def path(self) -> str:
        """The dotted path of the checked value in the run's JSON summary."""
        return self.result or f"evaluate.metrics.{self.metric}"

    @property
    def stage(self) -> str:
        """The pipeline stage whose result this assertion checks, such as "evaluate"."""
        return self.path.partition(".")[0]

    @property
    def reference_selector(self) -> RowSelector:
        """The filter for the baseline result row that the checked value is reduced or divided by; may be empty."""
        return self.minus or self.divided_by

    @model_validator(mode="after")
    def check_names_one_metric_or_result(self) -> Self:
        if (self.metric is None) == (self.result is None):
            raise ValueError("give either a metric, such as r2, or a result, such as optimize.probability.")
        if self.stage not in get_args(ResultStage):
            raise ValueError(f"a result starts with its stage. {suggest_name(self.stage, get_args(ResultStage))}")
        if self.minus and self.divided_by:
            raise ValueError("give minus or divided_by, not both.")
        return self

    @model_validator(mode="after")
    def check_has_one_of_min_max_equals_or_order(self) -> Self:
        limits = [self.min is not None or self.max is not None, self.equals is not None, bool(self.order)]
        if sum(limits) != 1:
            raise ValueError("give min, max or both; or else equals; or else order.")
        if len(self.order) > 1:
            raise ValueError(f"order takes one field, such as model or input, not {', '.join(self.order)}.")
        if self.order and (self.reference_selector or self.at is not None):
            raise ValueError("order compares rows itself, so it takes no minus, divided_by or at.")
        return self
