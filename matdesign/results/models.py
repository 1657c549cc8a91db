"""Results of the `krige` and `train` stages. Equation diagnostics are dictionaries, which models store as is."""

from pydantic import ConfigDict, Field, JsonValue
from typing_extensions import TypedDict  # before Python 3.12, pydantic reads no other

from matdesign.results.base import FigureCaptions, Real, ResultModel
from matdesign.results.data import OutlierRecord, PriorWeight
from matdesign.results.rounds import RoundsReview


class FTest(TypedDict):
    """An F statistic and its p-value. Both are None if there is no error term to test against."""

    f: float | None
    p: float | None


class CoefficientRow(TypedDict):
    term: str
    coefficient: Real
    standard_error: float | None
    f: float | None
    p: float | None


class AnovaRow(TypedDict):
    source: str
    sum_of_squares: Real
    df: int
    mean_square: float | None
    f: float | None
    p: float | None


class FrontEquation(TypedDict):
    """An equation on the Pareto front of size against error, or the chosen equation."""

    size: int
    inner_rmse: Real
    family: str
    chosen: bool
    equation: str


class EquationDiagnostics(TypedDict, total=False):
    """Details of a fitted equation. Each comment names the model types that report the key."""

    coefficients: list[CoefficientRow]  # polynomial
    anova: list[AnovaRow]  # polynomial
    mixture: list[str]  # polynomial
    selected: bool  # polynomial: whether terms were chosen stepwise
    constants: dict[str, float]  # formula
    created: int  # svcm, rsvcm and hcvcm: how many of the terms are created variables
    threshold: float  # svcm, rsvcm and hcvcm
    evaluations: int  # gep, svcm_gep and hcvcm_gep
    gcv: float  # mars
    network: dict[str, list[str]]  # gmdh: the inputs of each neuron
    family: str  # equation
    front: list[FrontEquation]  # equation


class KrigedInput(ResultModel):
    """The scaling and length scale of one input. The trend's coefficients act on (input − centre) / span."""

    centre: Real
    span: Real
    length_scale: Real


class KrigingParameters(ResultModel):
    kernel: str
    trend: str
    inputs: dict[str, KrigedInput | None]  # None for one that does not vary
    trend_coefficients: dict[str, Real]
    process_sd: Real
    batch_sd: Real
    specimen_sd: Real
    replicated: bool  # if not, batch and specimen scatter cannot be told apart
    log_reference: float | None  # if set, the parameters describe ln(output / log_reference)


class KrigeResult(ResultModel):
    """The result of `krige`: the fitted kriging parameters, and the figures."""

    kernel: str
    trend: str
    parameters: dict[str, KrigingParameters]  # by output
    figures: FigureCaptions = Field(default_factory=dict)


class ModelChoices(ResultModel):
    """What training chose for one model: tuned values, selected inputs and suspected outliers."""

    tuned: dict[str, JsonValue]  # the value that inner folds chose for each setting under `tune`
    inputs: dict[str, list[str]]  # by output, if they were selected
    suspects: list[OutlierRecord]
    parameters: int | None = None  # the parameter count of each member of a network
    prior: list[PriorWeight] = Field(default_factory=list)
    learners: list[str] = Field(default_factory=list)  # the types in a stack


class NoiseTrend(ResultModel):
    name: str  # of an input, or of the output itself
    category: str | None = None
    rises: bool


class HeteroscedasticNoise(ResultModel):
    """An output whose replicates show that the scatter between specimens depends on the mix."""

    output: str
    chance: float  # the posterior probability of that dependence, from a prior of 0.5
    least: float  # the minimum standard deviation over the replicated conditions
    most: float
    is_cv: bool  # whether `least` and `most` are fractions of the mean, as on a log scale
    trend: NoiseTrend | None  # what the scatter correlates with, which need not be its cause


class TrainedEquation(ResultModel):
    model: str
    folder: str
    output: str
    label: str
    lines: list[str]
    short_lines: list[str] | None = None  # with fewer digits, as the report shows them
    size: int
    is_constant: bool
    fits_excel: bool
    on_logs: bool
    ranges: dict[str, str]  # where it holds, by the input's label
    spreadsheet: str | None = None  # the path of its cells in the run directory

    # The keys of `EquationDiagnostics`; each model type sets a few.
    coefficients: list[CoefficientRow] | None = None
    anova: list[AnovaRow] | None = None
    mixture: list[str] | None = None
    selected: bool | None = None
    family: str | None = None
    front: list[FrontEquation] | None = None
    created: int | None = None
    threshold: float | None = None
    evaluations: int | None = None
    gcv: float | None = None
    network: dict[str, list[str]] | None = None
    constants: dict[str, Real] | None = None


class TrainResult(ResultModel):
    """The result of `train`: what each model selected, and the equations of those that have one."""

    models: dict[str, str]  # the type of each
    choices: dict[str, ModelChoices]
    equations: list[TrainedEquation] = Field(default_factory=list)
    figures: FigureCaptions = Field(default_factory=dict)
    rounds: RoundsReview | None = None
    scatter: list[HeteroscedasticNoise] = Field(default_factory=list)  # according to the design model


class TrainedModels(ResultModel):
    """The part of `TrainResult` that every format stores, and all that loading a model needs."""

    model_config = ConfigDict(extra="ignore")

    models: dict[str, str]
