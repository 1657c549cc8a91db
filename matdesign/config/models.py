"""Spec sections of the model types, and functions over models that are nested in stacks."""

from collections.abc import Callable
from itertools import pairwise
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, PositiveFloat, model_validator

from matdesign.config.base import SpecSection
from matdesign.config.equations import AnyEquationSpec
from matdesign.config.names import SymbolTable, build_validator
from matdesign.config.pipeline import OTHER_TAG, TEXT_DISCRIMINATOR, TEXT_TAG, KrigingSettings, ModelSettings
from matdesign.errors import suggest_name

MAX_NETWORK_WEIGHTS = 20_000_000

Activation = Literal["relu", "tanh", "sigmoid"]
LayerWidth = Annotated[int, Field(ge=1, le=4096)]
LayerWidths = Annotated[list[LayerWidth], Field(max_length=12, description="The width of each hidden layer.")]
TreeDepth = Annotated[int, Field(ge=1, le=64, description="The maximum depth of a tree.")]
TreeCount = Annotated[int, Field(ge=1, le=10_000, description="The number of trees for each output.")]
LeafRowCount = Annotated[int, Field(ge=1, description="The minimum number of rows in a leaf.")]
LearningRate = Annotated[float, Field(gt=0, le=1, description="The step size of each update.")]


class StartFrom(SpecSection):
    """A stored network to fine-tune. It keeps its layers, activation and scaling."""

    run: str
    """Its run directory, relative to the spec file."""
    model: str | None = None
    """The name of the model; by default the first in that run."""
    freeze: int = Field(0, ge=0)
    """How many layers, from the input side, keep their weights."""


class NetworkSettings(ModelSettings):
    hidden: LayerWidths = Field([64, 64])
    activation: Activation = "relu"
    """The activation function of the hidden layers."""
    optimizer: Literal["adam", "adamax"] = "adam"
    """The gradient descent algorithm."""
    learning_rate: LearningRate = 0.002
    weight_decay: float = Field(0, ge=0)
    """An L2 penalty, added to the gradient."""
    batch: int = Field(32, ge=1, le=4096)
    """The number of rows in a minibatch."""
    iterations: int | None = Field(None, ge=1, le=10_000_000)
    """The maximum number of minibatch steps; 2,000 unless `epochs` is given."""
    epochs: int | None = Field(None, ge=1, le=100_000)
    """In place of `iterations`: the maximum number of passes over the training rows."""
    stop_loss: float = Field(0, ge=0)
    """Stop once the training loss falls to this."""
    validation: float = Field(0.15, ge=0, le=0.5)
    """The fraction of measured mixes that each member holds out, before enrichment, for early stopping."""
    patience: int = Field(30, ge=1)
    """Stop after this many checks (one per epoch or per 25 iterations) with no improvement; keep the best weights."""
    members: int = Field(5, ge=1, le=100)
    """The number of networks to average. Each has its own initial weights, validation mixes and enriched rows."""
    scale_outputs: bool = True
    """Whether `scale` applies to the outputs as well as the inputs."""
    start_from: StartFrom | None = None
    """A stored network to fine-tune, instead of starting from random weights."""

    @model_validator(mode="after")
    def check_training_length_and_weight_count(self) -> Self:
        if self.iterations and self.epochs:
            raise ValueError("give iterations or epochs, not both.")
        if (weight_count := self.members * sum(a * b for a, b in pairwise(self.hidden))) > MAX_NETWORK_WEIGHTS:
            problem = f"these members would hold over {MAX_NETWORK_WEIGHTS:,} weights ({weight_count:,})"
            raise ValueError(f"{problem}. Use fewer, or narrower layers.")
        return self


class NetworkSpec(NetworkSettings):
    """A fully connected network of all the outputs."""

    type: Literal["network"] = "network"


class CnnSpec(NetworkSettings):
    """Convolutions along the inputs, in the spec's order, then fully connected layers."""

    type: Literal["cnn"] = "cnn"
    channels: Annotated[list[Annotated[int, Field(ge=1, le=256)]], Field(min_length=1, max_length=6)] = Field([8, 8])
    """The number of output channels of each convolution."""
    hidden: LayerWidths = Field([32])
    window: Literal[1, 3, 5, 7] = 3
    """The kernel size of the convolutions."""


class TreeSpec(ModelSettings):
    """One regression tree for each output."""

    type: Literal["tree"] = "tree"
    depth: TreeDepth = 5
    leaf_rows: LeafRowCount = 1


class ForestSpec(ModelSettings):
    """A random forest."""

    type: Literal["forest"] = "forest"
    trees: TreeCount = 100
    depth: TreeDepth = 32
    leaf_rows: LeafRowCount = 1


class BoostingSettings(ModelSettings):
    trees: TreeCount = 100
    depth: TreeDepth = 3
    learning_rate: LearningRate = 0.1
    leaf_rows: LeafRowCount = 1


class GbdtSpec(BoostingSettings):
    """scikit-learn's gradient boosting."""

    type: Literal["gbdt"] = "gbdt"


class XgboostSpec(BoostingSettings):
    type: Literal["xgboost"] = "xgboost"


class LightgbmSpec(BoostingSettings):
    type: Literal["lightgbm"] = "lightgbm"


class MsvrSpec(ModelSettings):
    """Multi-output support vector regression. Each setting that is not given is tuned."""

    type: Literal["msvr"] = "msvr"
    c: PositiveFloat | None = None
    """The penalty on errors."""
    epsilon: float | None = Field(None, ge=0)
    """Errors are not penalised if their norm over the scaled outputs is below this."""
    width: PositiveFloat | None = None
    """The width of the Gaussian kernel, as a multiple of the typical distance between rows."""

    @model_validator(mode="before")
    @classmethod
    def add_default_tuning(cls, values: Any) -> Any:
        """Add a default search grid for each SVR hyperparameter (`c`, `epsilon`, `width`) that is not given."""
        if not isinstance(values, dict) or not isinstance(values.get("tune") or {}, dict):
            return values
        default_grid = {"c": [1, 10, 100], "epsilon": [0.03, 0.3], "width": [0.5, 1, 2]}
        unset_grid = {name: choices for name, choices in default_grid.items() if values.get(name) is None}
        return values | {"tune": unset_grid | (values.get("tune") or {})}


class KrigingSpec(KrigingSettings, ModelSettings):
    """Universal kriging."""

    type: Literal["kriging"] = "kriging"

    @classmethod
    def from_settings(cls, settings: KrigingSettings) -> "KrigingSpec":
        """Return a kriging model spec with the given kernel, trend and fitting options."""
        return cls(**settings.model_dump(include=set(KrigingSettings.model_fields)))


class AutoSpec(ModelSettings):
    """A weighted mixture of Gaussian processes."""

    type: Literal["auto"] = "auto"
    prior: bool = True
    """Whether to use the spec's prior, if there is one. An enriched model never does."""

    @property
    def uses_prior(self) -> bool:
        """Whether the model may use a prior learned from other data: it is enabled, with no synthetic rows."""
        return self.prior and not self.enrich


class MeanSpec(ModelSettings):
    """The mean of the training specimens, whatever the inputs."""

    type: Literal["mean"] = "mean"


class LinearSpec(ModelSettings):
    """Ordinary least squares."""

    type: Literal["linear"] = "linear"


def _check_stacked_model_names_exist(learners: list[object], symbols: SymbolTable) -> None:
    for name in learners:
        if isinstance(name, str) and name not in (valid_names := [*symbols.models, *get_model_spec_types()]):
            raise ValueError(f'"{name}" is neither a model nor a model type. {suggest_name(name, valid_names)}')


class StackSpec(ModelSettings):
    """A linear second level over other models' out-of-fold predictions, and the inputs."""

    type: Literal["stack"] = "stack"
    models: Annotated[
        list[Annotated[Annotated[str, TEXT_TAG] | Annotated["ModelSpec", OTHER_TAG], TEXT_DISCRIMINATOR]],
        Field(min_length=1),
        build_validator(_check_stacked_model_names_exist),
    ] = Field(["kriging", "linear", "xgboost"])
    """Each is a name under `models`, a type, or a model's settings. Those without `enrich` inherit the stack's."""
    passthrough: bool = True
    """Whether the second level sees the inputs too."""


AnyStatisticalSpec = AutoSpec | KrigingSpec | MeanSpec | LinearSpec
AnyTreeSpec = TreeSpec | ForestSpec | GbdtSpec | XgboostSpec | LightgbmSpec
AnyModel = AnyStatisticalSpec | NetworkSpec | CnnSpec | AnyTreeSpec | MsvrSpec | StackSpec | AnyEquationSpec
ModelSpec = Annotated[AnyModel, Field(discriminator="type")]
BASELINE_SPECS: dict[str, ModelSpec] = {"mean": MeanSpec(), "linear": LinearSpec()}


def get_model_spec_types() -> dict[str, type[AnyModel]]:
    """Return the spec class of each model type, by its `type` name."""
    return {spec.model_fields["type"].default: spec for spec in get_args(AnyModel)}


def list_nested_models(spec: ModelSpec) -> list[ModelSpec]:
    """Return a model's spec followed, if it is a stacking ensemble, by those of its base models, recursively."""
    learners = [item for item in spec.models if not isinstance(item, str)] if isinstance(spec, StackSpec) else []
    return [spec, *(model for learner in learners for model in list_nested_models(learner))]


def update_models(spec: ModelSpec, get_updates: Callable[[ModelSpec], dict[str, object]]) -> ModelSpec:
    """Copy a model spec, applying a callback's field updates to it and to any base models of a stacking ensemble."""
    updates = get_updates(spec)
    if isinstance(spec, StackSpec) and "models" in spec.model_fields_set:
        updates["models"] = [
            item if isinstance(item, str) else update_models(item, get_updates) for item in spec.models
        ]
    return spec.model_copy(update=updates)


def remove_enrichment(spec: ModelSpec) -> ModelSpec:
    """Return a copy of a model spec with synthetic training rows turned off, also in any stacked base models."""
    return update_models(spec, lambda model: {"enrich": None})


def has_direct_prior(spec: ModelSpec) -> bool:
    """Return whether a model itself uses the prior learned from other data, ignoring any stacked base models."""
    return isinstance(spec, AutoSpec) and spec.uses_prior


def needs_prior(spec: ModelSpec) -> bool:
    """Return whether a model, or any of its stacked base models, uses the prior learned from other data."""
    return any(map(has_direct_prior, list_nested_models(spec)))


def remove_prior(spec: ModelSpec) -> ModelSpec:
    """Return a copy of a model spec that uses no prior learned from other data, nor do its stacked base models."""
    return update_models(spec, lambda model: {"prior": False} if isinstance(model, AutoSpec) else {})
