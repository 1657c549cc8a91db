"""Results of the `evaluate` and `explain` stages."""

from collections.abc import Mapping
from typing import Literal

from pydantic import Field

from matdesign.config.base import NO_OUTLIERS_PROTOCOL, Skill
from matdesign.config.columns import AGE_TOLERANCE
from matdesign.results.base import FigureCaptions, InputValue, OutputScale, Real, ResultModel
from matdesign.results.data import OutlierRecord, PriorWeight
from matdesign.results.rounds import RoundsReview

ModelRank = Literal["best", "tied", "worse"]
PaperRowKind = Literal["random rows", "training rows", "kriged means", "random specimens"]
EffectLabel = Literal["helped", "hurt", "made no clear difference"]

# If other ages have more mixes, fewer than this at one age can neither show skill there nor rule it out.
MIN_LEVEL_MIX_COUNT = 5


class HeldOutScore(ResultModel):
    """A row of metrics.csv. An output on a log scale is scored in log10 units."""

    model: str
    output: str
    protocol: str
    n: int
    r2: float | None
    pearson_r2: float | None
    rmse: Real
    mae: Real
    mse: float | None
    mape: float | None
    msle: float | None
    log_cosh: float | None
    mean_ratio: float | None
    obj: float | None
    u95: float | None
    coverage: Real
    interval_score: float | None
    r2_low: float | None
    r2_high: float | None
    rank: ModelRank | None  # among the honest scores of this output
    skill: Skill | None  # None for a protocol that leaks
    scale: OutputScale


class LevelSkill(ResultModel):
    """A model's held-out error against the mean baseline, at one age and one value of each test condition."""

    model: str
    output: str
    protocol: str
    level: dict[str, tuple[Real, Real]]  # by input: the minimum and maximum, with a category as its index
    mixes: int
    rmse: Real
    baseline_rmse: Real
    skill: Skill

    def contains_inputs(self, inputs: Mapping[str, float]) -> bool:
        """Return whether `inputs` have the age and test conditions that this score is for, within `AGE_TOLERANCE`."""
        return all(
            low - AGE_TOLERANCE * abs(inputs[name]) <= inputs[name] <= high + AGE_TOLERANCE * abs(inputs[name])
            for name, (low, high) in self.level.items()
        )


class UnreadEffect(ResultModel):
    """A column that is not a model input, and that explains the model's held-out errors or accounts for its skill."""

    model: str
    output: str
    column: str
    kind: Literal["errors", "skill", "group", "round", "rise", "fall"]  # the last two are trends over row order
    explained: float | None  # the fraction of the errors' variance

    @property
    def is_trend(self) -> bool:
        """Whether the model's errors rise or fall with the order of the table's rows."""
        return self.kind in ("rise", "fall")

    @property
    def message(self) -> str:
        """A warning that an unused column, the group, round or row order explains the model's errors or accuracy."""
        if self.explained is None:
            return (
                f'The unread column "{self.column}" alone predicts {self.output} as well as the model does. If it '
                "names studies or series, name it under `group`; if it has no bearing, list it under data.ignore."
            )
        effect_text = f"explains {100 * self.explained:.0f} % of the errors in {self.output} on unseen mixes"
        if self.kind == "round":
            return f"The round {effect_text}, so the results drift. Look for what has changed."
        if self.is_trend:
            return (
                f"The order of the rows {effect_text}: results {self.kind} down the table, for no reason that the "
                "inputs give. If the rows are in the order of casting, look for what has changed."
            )
        if self.kind == "group":
            return f'The group, "{self.column}", {effect_text}. No chance allows for how a new one may differ.'
        return (
            f'The column "{self.column}", which the spec does not read, {effect_text}. Add it to inputs; if it is a '
            "result or has no bearing, list it under data.ignore."
        )


class PaperScore(ResultModel):
    """A row of paper.csv: a model's scores on one kind of row that the papers report."""

    model: str
    output: str
    protocol: str
    scored_on: PaperRowKind
    n: int
    r2: float | None
    pearson_r2: float | None
    rmse: float | None
    mae: float | None


class StabilitySummary(ResultModel):
    """How R² varies over random subsets of the test rows."""

    model: str
    output: str
    protocol: str
    r2_min: float | None
    r2_max: float | None
    r2_sd: float | None


class InputCountScore(ResultModel):
    """A row of n_inputs.csv: a model's held-out scores when it uses only `n_inputs` selected inputs."""

    model: str
    output: str
    n_inputs: int
    r2: float | None
    r2_low: float | None
    r2_high: float | None
    rmse: Real


class AblationEffect(ResultModel):
    """The relative change in a model's RMSE that is due to its enrichment or its prior, with a 90 % interval."""

    model: str
    output: str
    effect: EffectLabel
    rmse_change: Real
    low: Real
    high: float | None


class EvaluateResult(ResultModel):
    """The result of `evaluate`: held-out scores of each model, and the evidence that the verdict uses."""

    scheme: str
    models: list[str]  # those in the spec, without their ablations and the baselines
    metrics: list[HeldOutScore]
    enrichment: list[AblationEffect]
    suspects: list[OutlierRecord]
    prior: list[AblationEffect] = Field(default_factory=list)
    prior_weights: list[PriorWeight] = Field(default_factory=list)
    stability: list[StabilitySummary] = Field(default_factory=list)
    paper: list[PaperScore] = Field(default_factory=list)
    by_n_inputs: list[InputCountScore] = Field(default_factory=list)
    figures: FigureCaptions = Field(default_factory=dict)
    rounds: RoundsReview | None = None
    level_skills: list[LevelSkill] = Field(default_factory=list)
    tested_columns: list[str] = Field(default_factory=list)  # the unread columns tested against the errors
    unread_effects: list[UnreadEffect] = Field(default_factory=list)
    ungrouped_study_column: str | None = None  # a column of study IDs whose studies the folds split

    def get_scores(self, model: str, protocol: str) -> dict[str, HeldOutScore]:
        """Return the scores of `model` by output, under the validation scheme named `protocol`."""
        return {score.output: score for score in self.metrics if (score.model, score.protocol) == (model, protocol)}

    def get_verdict_scores(self, model: str) -> dict[str, HeldOutScore]:
        """Return the leak-free held-out scores of `model` by output, preferring those computed without outliers."""
        return self.get_scores(model, "honest") | self.get_scores(model, NO_OUTLIERS_PROTOCOL)

    def get_skill_at(self, model: str, output: str, inputs: Mapping[str, float]) -> tuple[Skill, LevelSkill | None]:
        """Return whether the model beats the mean at the age and test conditions in `inputs`, and any scores there."""
        score = self.get_verdict_scores(model)[output]
        key = model, output, score.protocol
        levels = [level for level in self.level_skills if (level.model, level.output, level.protocol) == key]
        if not levels:  # baselines and ablations have none, nor do results stored before `level_skills` existed
            return score.skill or Skill.NONE, None
        matching_levels = [level for level in levels if level.contains_inputs(inputs)]
        level = max(matching_levels, key=lambda level: level.mixes, default=None)
        if level and level.mixes >= min(MIN_LEVEL_MIX_COUNT, max(other.mixes for other in levels)):
            return level.skill, level
        return Skill.NONE if score.skill == Skill.NONE else Skill.UNCLEAR, level


class InputImportance(ResultModel):
    """A row of importance.csv. Of these measures, a derived input has only `shap`."""

    output: str
    input: str
    shap: Real
    without: float | None
    shuffled: float | None
    sobol_first: float | None
    sobol_total: float | None
    determined: bool


class ColumnStatistics(ResultModel):
    column: str
    n: int
    mean: Real
    sd: Real
    min: Real
    median: Real
    max: Real
    skewness: Real
    kurtosis: Real


class OutlyingSpecimen(ResultModel):
    row: int
    source_line: int
    source_file: str | None = None  # in a table of several
    output: str
    observed: Real
    expected: Real
    far_from: str


class ReplicateNoiseSummary(ResultModel):
    output: str
    sd: Real
    best_r2: Real  # the R² that a perfect model would reach


class LevelRange(ResultModel):
    """The levels of an input with the highest and lowest mean output in an orthogonal design, and the difference."""

    output: str
    input: str
    highest: InputValue
    lowest: InputValue
    range: Real


class ExplainResult(ResultModel):
    """The result of `explain`: the importance of each input, and a profile of the table."""

    model: str
    logged: list[str]  # the outputs whose values are in log10 units
    figures: FigureCaptions = Field(default_factory=dict)
    method: str  # how the SHAP values were computed
    importance: list[InputImportance]
    weak: dict[str, Real]  # the held-out R² of each output for which it is low
    statistics: list[ColumnStatistics]
    suspects: list[OutlyingSpecimen]
    replicates: list[ReplicateNoiseSummary]
    collinear: list[str]
    ranges: list[LevelRange] | None = None
