"""Spec sections for kriging, for enrichment steps, and for the options that every model type shares."""

import math
from itertools import product
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, Discriminator, Field, Tag, ValidationError, model_validator

from matdesign.config.base import OneOrMore, SpecSection
from matdesign.config.names import FeatureName, SymbolTable, build_validator, check_name_defined
from matdesign.errors import suggest_name

KernelName = Literal["gaussian", "exponential", "matern32", "matern52", "linear", "spherical"]
TrendName = Literal["constant", "linear", "quadratic"]
ScalingMethod = Literal["standard", "maximum"]

MAX_SYNTHETIC_ROWS = 1_000_000
MAX_TUNING_CANDIDATES = 200
# For a union of a name and an inline definition. Without these, pydantic reports an error for each alternative.
TEXT_TAG, OTHER_TAG = Tag("str"), Tag("[other]")
TEXT_DISCRIMINATOR = Discriminator(lambda value: TEXT_TAG.tag if isinstance(value, str) else OTHER_TAG.tag)


class KrigingSettings(SpecSection):
    kernel: KernelName = "matern52"
    """The correlation between two conditions, as a function of their distance."""
    trend: TrendName = "constant"
    """The polynomial fitted by generalised least squares."""
    estimate: Literal["posterior", "likelihood"] = "posterior"
    """`posterior` maximises the restricted likelihood times weak priors; `likelihood`, the concentrated likelihood."""
    restarts: int = Field(0, ge=0, le=100)
    """The number of extra fits from random starting points; the best fit is kept."""


class McmcStep(SpecSection):
    """Metropolis draws from a normal fitted to each condition's specimens."""

    type: Literal["mcmc"] = "mcmc"
    draws: int = Field(60_000, ge=100, le=1_000_000)
    """The number of draws for each condition and output, summed over all chains."""
    burn: int = Field(10_000, ge=0)
    """The number of draws discarded as burn-in, divided equally among the chains."""
    chains: int = Field(50, ge=2, le=1000)
    """The number of Markov chains."""
    keep: int = Field(30, ge=1)
    """How many of the remaining draws become rows; they are evenly spaced."""
    scatter: Literal["own", "pooled"] = "own"
    """`own` uses each condition's variance; `pooled` shrinks it toward the others' by a hierarchical model."""

    @model_validator(mode="after")
    def check_enough_draws_remain_after_burn_in(self) -> Self:
        retained_steps = self.draws // self.chains - self.burn // self.chains
        if retained_steps < 10 or retained_steps * self.chains < self.keep:
            counts = f"draws is {self.draws}, burn {self.burn}, chains {self.chains} and keep {self.keep}"
            raise ValueError(f"draws less burn must leave 10 for each chain, and at least `keep` in all: {counts}.")
        return self


class KrigingStep(KrigingSettings):
    """Virtual conditions by hybrid adaptive sampling, with the kriged mean and the measured scatter.

    `kernel`, `trend`, `estimate` and `restarts` are those under `krige`, unless they are given here.
    """

    type: Literal["kriging"] = "kriging"
    points: int = Field(500, ge=1, le=20_000)
    """The number of virtual conditions."""
    specimens: int = Field(3, ge=1, le=1000)
    """The number of rows for each virtual condition."""
    alone: bool = False
    """Whether a model learns from the kriged rows alone, without the measured ones. Only for a chain's last step."""


class NoiseStep(SpecSection):
    """Copies of each row, with a small random change to every number."""

    type: Literal["noise"] = "noise"
    copies: int = Field(9, ge=1, le=10_000)
    """The number of copies of each row."""
    amount: float = Field(0.03, gt=0, le=0.5)
    """The maximum relative change in a value."""


class MixupStep(SpecSection):
    """Blends of two rows that have the same categories."""

    type: Literal["mixup"] = "mixup"
    rows: int = Field(1800, ge=1, le=MAX_SYNTHETIC_ROWS)
    """How many rows the table grows to."""
    alpha: float = Field(1.0, gt=0)
    """The blending weight is drawn from Beta(alpha, alpha)."""


EnrichStep = Annotated[McmcStep | KrigingStep | NoiseStep | MixupStep, Field(discriminator="type")]


def is_standalone_step(step: EnrichStep) -> bool:
    """Return whether a data augmentation step's synthetic rows replace the measured rows instead of adding to them."""
    return isinstance(step, KrigingStep) and step.alone


def _check_standalone_is_last(chain: list[EnrichStep]) -> list[EnrichStep]:
    """Raise ValueError if a data augmentation step that replaces the measured rows is not the last step."""
    if any(map(is_standalone_step, chain[:-1])):
        raise ValueError("a kriging step with `alone` must be the last of its chain.")
    return chain


def apply_chain_defaults(chain: list[EnrichStep], krige: KrigingSettings) -> list[EnrichStep]:
    """Return data augmentation steps with each kriging step's unset options filled from the global `krige` ones."""
    steps: list[EnrichStep] = []
    for step in chain:
        if isinstance(step, KrigingStep):
            unset_fields = set(KrigingSettings.model_fields) - step.model_fields_set
            step = step.model_copy(update=krige.model_dump(include=unset_fields))
        steps.append(step)
    return steps


EnrichChain = Annotated[list[EnrichStep], Field(min_length=1, max_length=10), AfterValidator(_check_standalone_is_last)]
DEFAULT_CHAIN: list[EnrichStep] = [McmcStep(), KrigingStep()]
NameOrChain = Annotated[Annotated[str, TEXT_TAG] | Annotated[EnrichChain, OTHER_TAG], TEXT_DISCRIMINATOR]


def _check_augmentation_chain_is_defined(chain: object, symbols: SymbolTable) -> None:
    if isinstance(chain, str):
        check_name_defined(chain, symbols.chains, "a chain under enrich")


class Selection(SpecSection):
    """Selects inputs for each output, in order of their correlation with it."""

    keep: int = Field(6, ge=1)
    """The maximum number of inputs to select."""
    max_correlation: float = Field(0.8, gt=0, le=1)
    """An input is skipped if it correlates more than this with one already chosen."""


class ModelSettings(SpecSection):
    """The options that every model type accepts."""

    inputs: Annotated[list[FeatureName], Field(min_length=1), OneOrMore] | None = None
    """The inputs and derived inputs that this model sees; by default all."""
    select: Selection | None = None
    """Automatic selection of inputs; `{}` turns it on with its defaults."""
    enrich: Annotated[NameOrChain, build_validator(_check_augmentation_chain_is_defined)] | None = None
    """The name of a chain under `enrich`, or its steps."""
    scale: ScalingMethod = "standard"
    """How networks and `msvr` scale columns. The other types are unaffected by scale."""
    calibration_folds: int = Field(5, ge=1, le=5)
    """How many of five inner folds are refitted to calibrate prediction intervals, for a model that has none of its
    own. Fewer save time on a large table. Folds are added until they hold 30 mixes."""
    tune: dict[str, Annotated[list[Any], Field(min_length=1)]] = Field(default_factory=dict)
    """Lists of candidate values for other settings. Inner cross-validation picks the best combination."""

    def list_candidates(self) -> list[Self]:
        """Return a copy of these model settings for each combination in the hyperparameter grid `tune`."""
        if not self.tune:
            return [self]
        base_settings: dict[str, object] = dict(self) | {"tune": {}}
        choices = (dict(zip(self.tune, values, strict=True)) for values in product(*self.tune.values()))
        return [self.model_validate(base_settings | choice) for choice in choices]

    @model_validator(mode="after")
    def check_hyperparameter_grid_is_valid(self) -> Self:
        untunable = ("type", "tune", "enrich", "inputs", "models", "prior", "calibration_folds")
        tunable = [name for name in type(self).model_fields if name not in untunable]
        for name in self.tune:
            if name not in tunable:
                raise ValueError(f'tune: "{name}" is not a setting that can be tuned. {suggest_name(name, tunable)}')
        if (count := math.prod(map(len, self.tune.values()))) > MAX_TUNING_CANDIDATES:
            raise ValueError(f"tune: these lists make more than {MAX_TUNING_CANDIDATES} combinations ({count:,}).")
        try:
            self.list_candidates()
        except ValidationError as error:
            first_error = error.errors()[0]
            key = ".".join(map(str, first_error["loc"]))
            raise ValueError(f"tune: {key} cannot be {first_error['input']}: {first_error['msg']}.") from None
        return self
