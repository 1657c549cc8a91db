"""The `evaluate` stage: scores every model and baseline on held-out mixes, and writes the tables and figures."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pandas as pd

from matdesign.analysis import leaderboard, predictions
from matdesign.analysis.predictions import OutlierVotes
from matdesign.analysis.residuals import find_unread_effects
from matdesign.analysis.skill import LevelBaseline, assess_prediction_skill, score_levels
from matdesign.config.base import NO_OUTLIERS_PROTOCOL, Skill
from matdesign.config.models import BASELINE_SPECS, AutoSpec, ModelSpec
from matdesign.config.names import NO_PRIOR_SUFFIX, UNENRICHED_SUFFIX
from matdesign.config.root import Spec
from matdesign.config.stages import EvaluateSpec, PlottedRows
from matdesign.data.columns import Columns
from matdesign.data.holdout import EvaluationSplits
from matdesign.data.output_types import assign_output_scales, to_score_column
from matdesign.data.reading.specimens import LabTable
from matdesign.data.screening.outliers import Outlier
from matdesign.data.screening.summary import describe_outlier
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.numerics.metrics import compute_point_scores
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.pipeline.prior_only import iter_prior_weights
from matdesign.pipeline.refitting import iter_fold_pipelines
from matdesign.report.blocks import BASELINES_NOTE, MAE_NOTE, OBJ_NOTE, RMSE_NOTE, U95_NOTE
from matdesign.report.figures import scores
from matdesign.results import analysis
from matdesign.results.data import OutlierRecord, PriorWeight
from matdesign.results.rounds import RoundsReview
from matdesign.utils.arrays import derive_seed
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.registry import StatusHook
from matdesign.workflow.stages.files import StageFiles, to_records

SCORES_CAPTION = (
    "Errors in each output's unit, less being better, with 90 % intervals; and R² on random halves of the mixes. "
    f"{RMSE_NOTE} {MAE_NOTE} {OBJ_NOTE} {U95_NOTE} {BASELINES_NOTE}"
)
TAYLOR_CAPTION = (
    "Taylor diagram: the nearer a model lies to the star, the better. Rays mark its correlation with the "
    "specimens, and dotted arcs errors of 0.25, 0.5 and 0.75 of their standard deviation (sd)."
)

STABILITY_FILES = {"honest": "stability", "paper": "paper_stability"}


class OptimisticPlot(NamedTuple):
    """Rows on which a model looks better than it is. The title is drawn in the figure, so that copies keep it."""

    protocol: str
    held_out: bool
    title: str


OPTIMISTIC_PLOTS: dict[PlottedRows, OptimisticPlot] = {
    "training": OptimisticPlot("honest", False, "Training rows: not a test"),
    "paper": OptimisticPlot("paper", True, "Paper protocol, test rows: not unseen mixes"),
    "paper_training": OptimisticPlot("paper", False, "Paper protocol, training rows: not a test"),
}


def _add_evaluation_figures(
    files: StageFiles, spec: Spec, columns: Columns, held_out: pd.DataFrame, tables: Mapping[str, pd.DataFrame]
) -> None:
    """Add the standard figures. `held_out` has the honest-protocol predictions, and `tables` the scores by stem."""
    outputs = list(map(to_score_column, columns.outputs))
    for name in spec.models:
        rows = held_out[held_out["model"] == name]
        figure = scores.plot_parity(outputs, rows, _compute_r2_by_output(rows), spec.evaluate.bands)
        caption = f"Each specimen against what the model “{name}” predicted without having seen its mix."
        files.add_figure(f"evaluate/parity_{name}", figure, caption)
        caption = f"The same predictions of “{name}” row by row, and their ratios to what was measured."
        files.add_figure(f"evaluate/by_sample_{name}", scores.plot_by_sample(outputs, rows), caption)
    figure = scores.plot_model_scores(outputs, tables["leaderboard"], tables["stability"])
    files.add_figure("evaluate/scores", figure, SCORES_CAPTION)
    figure = scores.plot_taylor_diagram(outputs, held_out)
    files.add_figure("evaluate/taylor", figure, f"{TAYLOR_CAPTION} {BASELINES_NOTE}")
    if "n_inputs" in tables:
        caption = "Accuracy against the number of inputs."
        files.add_figure("evaluate/n_inputs", scores.plot_r2_by_input_count(outputs, tables["n_inputs"]), caption)
    if "paper" in spec.evaluate.plots:
        title = OPTIMISTIC_PLOTS["paper"].title
        figure = scores.plot_stability(outputs, _select_spec_models(tables["paper_stability"], spec), title)
        files.add_figure("evaluate/paper/stability", figure, f"{title}. R² on random subsets of those rows.")


def _add_optimistic_figures(files: StageFiles, spec: Spec, columns: Columns, predictions: pd.DataFrame) -> None:
    """Add parity and Taylor plots for each row set in `evaluate.plots`, each set in a directory of its own."""
    outputs, predictions = list(map(to_score_column, columns.outputs)), _select_spec_models(predictions, spec)
    for kind in dict.fromkeys(spec.evaluate.plots):
        plot, directory = OPTIMISTIC_PLOTS[kind], f"evaluate/{kind}"
        rows = predictions[(predictions["protocol"] == plot.protocol) & (predictions["held_out"] == plot.held_out)]
        rows = rows.drop_duplicates(["model", "output", "row"]) if plot.protocol == "honest" else rows
        for name in spec.models:
            model_rows = rows[rows["model"] == name]
            r2_by_output = _compute_r2_by_output(model_rows)
            figure = scores.plot_parity(outputs, model_rows, r2_by_output, spec.evaluate.bands, plot.title)
            caption = f"{plot.title}. Each row against what “{name}” predicted."
            files.add_figure(f"{directory}/parity_{name}", figure, caption)
        figure = scores.plot_taylor_diagram(outputs, rows, plot.title)
        files.add_figure(f"{directory}/taylor", figure, f"{plot.title}. {TAYLOR_CAPTION}")


def _select_spec_models(table: pd.DataFrame, spec: Spec) -> pd.DataFrame:
    """Keep the rows of the spec's own models. The paper protocol tests their ablations on other rows."""
    return table[table["model"].isin(list(spec.models))]


def _compute_r2_by_output(predictions: pd.DataFrame) -> dict[str, float]:
    return {
        output: float(compute_point_scores(rows["observed"].to_numpy(), rows["predicted"].to_numpy())["r2"])
        for output, rows in predictions.groupby("output")
    }


@dataclass(frozen=True)
class ProtocolRunner:
    """Produces a model's predictions by each evaluation protocol."""

    splits: EvaluationSplits
    seed: int  # the spec's seed
    context: FitContext
    set_status: StatusHook

    def _build_task(self, name: str, data: TrainingSet) -> FitTask:
        """Return the fit task of model `name`. An ablation shares its model's seed, so that nothing else differs."""
        return FitTask(data, derive_seed(self.seed, name.removesuffix(UNENRICHED_SUFFIX).removesuffix(NO_PRIOR_SUFFIX)))

    def run_honest_protocol(self, name: str, model: ModelSpec, votes: OutlierVotes | None = None) -> pd.DataFrame:
        """Return predictions from folds that hold out whole mixes. `votes` counts the outliers of each fold's fit."""
        self.set_status(f"Scoring {name} on unseen mixes")
        data = self.splits.data
        pipelines = iter_fold_pipelines(model, self._build_task(name, data), self.splits.folds, self.context)
        return predictions.build_prediction_table(data, votes.count_votes(pipelines) if votes else pipelines, name)

    def run_split_protocol(self, name: str, model: ModelSpec) -> pd.DataFrame:
        """Return predictions from the table's own folds, which may split a mix."""
        self.set_status(f"Scoring {name} on the table's own folds")
        data = self.splits.data
        pipelines = iter_fold_pipelines(model, self._build_task(name, data), self.splits.split_folds, self.context)
        return predictions.build_prediction_table(data, pipelines, name, "split")

    def run_paper_protocol(
        self, name: str, model: ModelSpec, data: TrainingSet, fraction: float
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the predictions and the scores of a random row split of `data`, which excludes any test table."""
        self.set_status(f"Scoring {name} by the papers' protocol")
        split = predictions.PaperSplit(fraction, derive_seed(self.seed, "paper protocol"))
        return predictions.run_paper_protocol(name, model, self._build_task(name, data), split, self.context)


@dataclass
class HeldOutEvidence:
    skills: dict[leaderboard.ScoreKey, Skill] = field(default_factory=dict)
    level_skills: list[analysis.LevelSkill] = field(default_factory=list)
    tested_columns: list[str] = field(default_factory=list)
    unread_effects: list[analysis.UnreadEffect] = field(default_factory=list)


def _gather_evidence(dataset: ExperimentData, scaled_data: TrainingSet, scored_rows: pd.DataFrame) -> HeldOutEvidence:
    """Assess each model's skill, overall and by age and test condition, and test unread columns on its residuals.

    `scaled_data` is the data of the splits, with the output scales that `scored_rows` uses.
    """
    spec, splits = dataset.spec, dataset.splits
    columns = [] if splits.test else dataset.unread_columns.possible_causes  # a test table's rows have no such columns
    group = None if splits.test or spec.group in spec.inputs else spec.group
    evidence = HeldOutEvidence(tested_columns=[column.header for column in columns])
    held_out = scored_rows[scored_rows["held_out"] & scored_rows["protocol"].isin(["honest", NO_OUTLIERS_PROTOCOL])]
    for output, column in enumerate(scaled_data.columns.outputs):
        baseline = LevelBaseline(scaled_data, output, splits.folds)
        output_rows = held_out[held_out["output"] == column.name]
        with_baseline = baseline.attach_baseline(output_rows, np.unique(output_rows["row"][output_rows["suspect"]]))
        for (model, protocol), rows in with_baseline.groupby(["model", "protocol"], sort=False):
            skill = Skill.NONE if model == "mean" else assess_prediction_skill(rows)
            evidence.skills[model, column.name, protocol] = skill
            if model in spec.models:
                evidence.level_skills += score_levels(baseline, rows)
                if protocol == "honest" and not splits.test and not rows["suspect"].all():
                    evidence.unread_effects += find_unread_effects(scaled_data, columns, group, rows[~rows["suspect"]])
    return evidence


def run_evaluate_stage(
    dataset: ExperimentData, review: RoundsReview | None, context: FitContext, files: StageFiles, set_status: StatusHook
) -> analysis.EvaluateResult:
    """Score the spec's models, their ablations and the baselines, and write the tables and figures."""
    spec, table, splits = dataset.spec, dataset.table, dataset.splits
    protocols = ProtocolRunner(splits, spec.seed, context, set_status)
    prior_outputs = context.prior.list_covered_outputs(splits.data) if context.prior else []
    models = leaderboard.add_ablation_models(spec.resolve_models(), has_prior=bool(prior_outputs))
    rows, outliers, paper_scores = _predict_by_protocols(spec, models, table.data, protocols)

    scaled_data = assign_output_scales(splits.data)  # for scoring only: each fit chooses scales from its own rows
    seed = derive_seed(spec.seed, "resampling")
    scored_rows = predictions.add_outlier_free_rows(predictions.to_score_scales(scaled_data, rows))
    scores = leaderboard.compute_bootstrap_scores(scored_rows, seed)
    effects = leaderboard.compute_ablation_effects(scores, UNENRICHED_SUFFIX)
    honest_rows = _renumber_test_rows(scored_rows[_is_honest_and_held_out(scored_rows)], splits)

    tables = {} if paper_scores is None else {"paper": paper_scores}
    evidence = _gather_evidence(dataset, scaled_data, scored_rows)
    tables["metrics"] = leaderboard.build_metrics_table(scores).assign(
        skill=[evidence.skills[key].value if key in evidence.skills else None for key in scores],
        scale=[score.scale for score in scores.values()],
    )
    tables["predictions"] = _renumber_test_rows(rows[rows["held_out"]], splits)[predictions.PREDICTION_COLUMNS]
    tables["leaderboard"] = leaderboard.build_leaderboard_table(scores)
    subsets = _score_subsets(spec.evaluate, honest_rows, scored_rows, seed)
    tables |= {STABILITY_FILES[protocol]: frame for protocol, frame in subsets.items()}
    if effects:
        tables["enrichment"] = pd.DataFrame([effect.model_dump() for effect in effects])
    if spec.evaluate.n_inputs:
        tables["n_inputs"] = _score_by_input_count(spec, protocols, scaled_data, seed)
    if splits.test:
        tables["test"] = splits.test.frame
    for name, frame in tables.items():
        files.add_table(f"evaluate/{name}", frame)
    _add_evaluation_figures(files, spec, scaled_data.columns, honest_rows, tables)
    _add_optimistic_figures(files, spec, scaled_data.columns, scored_rows)

    study_column = None if spec.group or splits.test else dataset.unread_columns.study_column
    prior_effects = leaderboard.compute_ablation_effects(scores, NO_PRIOR_SUFFIX)
    return analysis.EvaluateResult(
        scheme=splits.scheme,
        models=list(spec.models),
        metrics=to_records(analysis.HeldOutScore, tables["metrics"]),
        enrichment=effects,
        suspects=[_locate_outlier(outlier, table, splits) for outlier in outliers],
        prior=[effect for effect in prior_effects if effect.output in prior_outputs and effect.rmse_change],
        prior_weights=_fit_prior_weights(table.data, context) if prior_outputs else [],
        stability=to_records(analysis.StabilitySummary, leaderboard.summarize_stability(subsets)),
        paper=[] if paper_scores is None else to_records(analysis.PaperScore, paper_scores),
        by_n_inputs=to_records(analysis.InputCountScore, tables["n_inputs"]) if spec.evaluate.n_inputs else [],
        figures=files.captions,
        rounds=review,
        level_skills=evidence.level_skills,
        tested_columns=evidence.tested_columns,
        unread_effects=evidence.unread_effects,
        ungrouped_study_column=study_column.header if study_column else None,
    )


def _score_subsets(spec: EvaluateSpec, honest: pd.DataFrame, rows: pd.DataFrame, seed: int) -> dict[str, pd.DataFrame]:
    """Return the scores on random subsets, by protocol: of the `honest` rows, and of the paper protocol's `rows`."""
    subsets = {"honest": leaderboard.build_stability_table(honest, spec.subsets, seed)}
    if spec.protocol == "paper":
        test_rows = rows[rows["held_out"] & (rows["protocol"] == "paper")]
        subsets["paper"] = leaderboard.build_stability_table(test_rows, spec.subsets, seed, spec.paper_subset_rows)
    return subsets


def _fit_prior_weights(data: TrainingSet, context: FitContext) -> list[PriorWeight]:
    """Fit the default model and return its prior weights, so that a conflict is reported even without `train`."""
    assert context.prior is not None
    (pipeline,) = fit_pipelines(AutoSpec(), [FitTask(data, 0)], context)
    return list(iter_prior_weights(pipeline, context.prior))


def _predict_by_protocols(
    spec: Spec, models: dict[str, ModelSpec], data: TrainingSet, protocols: ProtocolRunner
) -> tuple[pd.DataFrame, list[Outlier], pd.DataFrame | None]:
    """Return the predictions of every applicable protocol, the outliers, and the paper protocol's scores or None."""
    splits = protocols.splits
    votes = OutlierVotes(splits.data)
    parts = [protocols.run_honest_protocol(name, model, votes) for name, model in (models | BASELINE_SPECS).items()]
    if splits.split_folds:
        parts += [protocols.run_split_protocol(name, model) for name, model in models.items()]
    paper_scores = None
    if spec.evaluate.protocol == "paper":
        fraction = spec.evaluate.paper_share
        paper_results = [protocols.run_paper_protocol(name, model, data, fraction) for name, model in models.items()]
        parts += [rows for rows, _ in paper_results]
        paper_scores = pd.concat([scores for _, scores in paper_results])
    outliers = votes.list_outliers()
    all_rows = pd.concat(parts, ignore_index=True)
    all_rows["suspect"] = predictions.mask_outlier_predictions(splits.data, outliers, all_rows)
    return all_rows, outliers, paper_scores


def _is_honest_and_held_out(rows: pd.DataFrame) -> "pd.Series[bool]":
    return rows["held_out"] & (rows["protocol"] == "honest")


def _renumber_test_rows(rows: pd.DataFrame, splits: EvaluationSplits) -> pd.DataFrame:
    """Number a test table's rows as in test.csv. In `splits.data` they follow the main table's rows."""
    return rows.assign(row=rows["row"].mask(_is_honest_and_held_out(rows), rows["row"] - splits.first_test_row))


def _score_by_input_count(spec: Spec, protocols: ProtocolRunner, scaled_data: TrainingSet, seed: int) -> pd.DataFrame:
    """Return each model's held-out scores when it is limited to each count in `evaluate.n_inputs`."""
    parts = []
    for count in sorted(set(spec.evaluate.n_inputs)):
        models = {name: leaderboard.limit_input_count(model, count) for name, model in spec.resolve_models().items()}
        rows = pd.concat([protocols.run_honest_protocol(name, model) for name, model in models.items()])
        scores = leaderboard.compute_bootstrap_scores(predictions.to_score_scales(scaled_data, rows), seed)
        parts.append(leaderboard.build_metrics_table(scores).assign(n_inputs=count))
    return pd.concat(parts)[["model", "output", "n_inputs", "r2", "r2_low", "r2_high", "rmse"]]


def _locate_outlier(outlier: Outlier, table: LabTable, splits: EvaluationSplits) -> OutlierRecord:
    """Describe `outlier` by its lines and condition in `table`, or else by its lines in the test table."""
    data, n_rows = splits.data, len(table.data)
    in_table = outlier.get_row_mask(data)[:n_rows]
    if splits.test is None or in_table.any():
        description = describe_outlier(outlier, data.take_rows(np.arange(n_rows)), table.lines)
        return description.model_copy(update={"condition": int(table.data.condition[in_table][0])})
    test_rows = data.take_rows(np.arange(n_rows, len(data)))
    description = describe_outlier(outlier, test_rows, splits.test.lines, " of the test table")
    return description.model_copy(update={"condition": None})
