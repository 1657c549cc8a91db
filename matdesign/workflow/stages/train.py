"""The `train` stage: fits each model to all the data, from stored networks if it has `start_from`, and stores it."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
import torch

from matdesign.config.load import LoadedSpec
from matdesign.config.models import (
    CnnSpec,
    ModelSpec,
    NetworkSettings,
    NetworkSpec,
    StartFrom,
    has_direct_prior,
    list_nested_models,
)
from matdesign.data.columns import Column, Columns
from matdesign.data.mixes import assign_mix_ids
from matdesign.data.output_types import to_score_column, to_score_scale
from matdesign.data.reading.specimens import LabTable
from matdesign.data.screening.summary import describe_outlier
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.models.base import Model
from matdesign.models.networks.model import NetworkModel
from matdesign.models.networks.training import STEPS_PER_CHECK
from matdesign.models.symbolic.base import EquationModel
from matdesign.models.symbolic.printing import EquationPrinter
from matdesign.pipeline.ensemble import StackedModel, build_column_views
from matdesign.pipeline.feasibility import FeasibilityClassifier
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.pipeline.noise import NoiseModel, ReplicateStatistics
from matdesign.pipeline.prior_only import PriorPipeline, iter_prior_weights
from matdesign.report.blocks import RMSE_NOTE
from matdesign.report.figures import models as plots
from matdesign.report.figures.models import CURVE_METRICS
from matdesign.results.directory import RunDirectory
from matdesign.results.formats import encode_state, to_json_value
from matdesign.results.models import HeteroscedasticNoise, ModelChoices, NoiseTrend, TrainedEquation, TrainResult
from matdesign.results.rounds import RoundsReview
from matdesign.utils.arrays import FloatArray, derive_seed
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.registry import StatusHook
from matdesign.workflow.stages.files import StageFiles, make_file_stems
from matdesign.workflow.stored import load_pipeline

MAX_EXCEL_FORMULA_LENGTH = 8192
MIN_TREND_CORRELATION = 0.8


def load_pretrained_networks(
    loaded_spec: LoadedSpec, data: TrainingSet, device: torch.device
) -> dict[StartFrom, Sequence[Model]]:
    """Load the networks that each `start_from` names. Raise `SpecError` if one does not suit the spec or `data`.

    `data` must hold every row that will be trained on or scored.
    """
    networks: dict[StartFrom, Sequence[Model]] = {}
    for name, outer_spec in loaded_spec.spec.resolve_models().items():
        for spec in list_nested_models(outer_spec):
            if isinstance(spec, NetworkSpec | CnnSpec) and spec.start_from:
                directory = RunDirectory(loaded_spec.directory / spec.start_from.run)
                with directory.lock_for_reading():
                    source = load_pipeline(directory, spec.start_from.model, device)
                if reason := _describe_network_mismatch(spec, spec.start_from, source, data):
                    raise loaded_spec.build_error(("models", name, "start_from"), reason)
                networks[spec.start_from] = source.ensemble.filter_members(NetworkModel)
    return networks


def _describe_network_mismatch(
    spec: NetworkSpec | CnnSpec, start: StartFrom, source: Pipeline, data: TrainingSet
) -> str | None:
    """Return why the network in `source` cannot be fine-tuned as `spec` on `data`, or None if it can."""
    if source.ensemble.type_name != spec.type:
        return f"that model is a {source.ensemble.type_name}, not a {spec.type}."
    part, *other_parts = source.ensemble.parts
    if other_parts or spec.select:
        return "a network with `select` cannot be fine-tuned."
    network, *_ = part.filter_members(NetworkModel)  # all members have the same architecture
    inputs = [data.columns.by_name[name] for name in spec.inputs] if spec.inputs else data.columns.features
    stored_inputs = [source.columns.features[index] for index in part.features]
    for expected, actual in ((inputs, stored_inputs), (data.columns.outputs, source.columns.outputs)):
        if [(c.name, c.categories) for c in expected] != [(c.name, c.categories) for c in actual]:
            return f"that model has {', '.join(c.name for c in actual)}: use the same names, order and categories."
    values = {key: getattr(network.architecture, key) for key in ("hidden", "channels", "window", "activation")}
    for key in spec.model_fields_set & values.keys():
        if not np.array_equal(getattr(spec, key), values[key]):
            return f"that model has {key} {values[key]}. Leave {key} out."
    if start.freeze >= (n_layers := network.architecture.n_layers):
        return f"that model has {n_layers} layers, so freezing {start.freeze} leaves none to train."
    input_indices = [data.columns.get_feature_index(column.name) for column in inputs]
    source_data = source.data.select_columns(part.features, part.outputs)
    mixes = assign_mix_ids(source_data.columns, np.vstack([source_data.features, data.features[:, input_indices]]))
    if n_shared := len(np.intersect1d(mixes[: len(source_data)], mixes[len(source_data) :])):
        hint = "Use data.where to omit them."
        return f"that model has seen {n_shared} of these mixes, which would flatter its score. {hint}"
    return None


def write_equations(
    files: StageFiles, name: str, models: Iterable[EquationModel], columns: Columns | None = None
) -> list[TrainedEquation]:
    """Export the equations of model `name` and return their records. `models` are its parts, by output."""
    pairs = [pair for model in models for pair in zip(model.equations, model.findings, strict=True)]
    stems = make_file_stems(equation.output.name for equation, _ in pairs)
    results = []
    for equation, findings in pairs:
        printer = EquationPrinter(equation, columns)
        listing = "".join(f"{line}\n" for line in [*printer.to_text(), "", *printer.format_notes()])
        exports = {"txt": listing, "tex": printer.to_latex(), "py": printer.to_python(), "tsv": printer.to_excel()}
        excel_cells = exports["tsv"].replace("\n", "\t").split("\t")
        stem = stems[equation.output.name]
        result = TrainedEquation(
            model=name,
            folder=f"train/{name}",
            output=equation.output.name,
            label=equation.output.label,
            lines=printer.to_text(),
            short_lines=EquationPrinter(equation.round_for_display(), columns).to_text(),
            size=equation.size,
            is_constant=equation.is_constant,
            fits_excel=max(map(len, excel_cells)) <= MAX_EXCEL_FORMULA_LENGTH,
            on_logs=equation.reference is not None,
            ranges=printer.format_ranges(),
            spreadsheet=f"train/{name}/equation_{stem}.tsv",
            **findings,
        )
        for suffix, text in exports.items():
            files.add_file(f"{result.folder}/equation_{stem}.{suffix}", text.encode())
        _write_equation_details(files, result, equation.output, stem)
        results.append(result)
    return results


def _write_equation_details(files: StageFiles, equation: TrainedEquation, output: Column, stem: str) -> None:
    """Write the coefficients, ANOVA table, Pareto front and network diagram of `equation`, if it has them."""
    name, directory = equation.model, equation.folder
    tables = {"coefficients": equation.coefficients, "anova": equation.anova, "front": equation.front}
    for table, rows in tables.items():
        if rows is not None:
            files.add_table(f"{directory}/{table}_{stem}", pd.DataFrame(rows))
    if equation.front is not None:
        caption = f"The equations of “{name}” for {output.name} that no smaller one beats, and the one chosen."
        figure = plots.plot_equation_front(output, equation.front)
        files.add_figure(f"{directory}/front_{stem}", figure, f"{caption} {RMSE_NOTE}")
    if equation.network is not None:
        caption = f"The network of “{name}” for {output.name}. Each neuron is a quadratic of what feeds it."
        files.add_figure(f"{directory}/network_{stem}", plots.plot_gmdh_network(equation.network), caption)


def iter_varying_noise(pipeline: Pipeline) -> Iterator[HeteroscedasticNoise]:
    """Yield the range and trend of the specimen noise of each output that has a heteroscedastic noise model."""
    data = pipeline.modeled_data
    for output, noise_model in enumerate(pipeline.noise_models):
        if noise_model is None:
            continue
        column = data.columns.outputs[output]
        replicates = ReplicateStatistics.from_conditions(data.group_by_condition(output))
        variances = noise_model.predict_variance(replicates.features, replicates.means)
        stds = np.sqrt(np.expm1(variances) if column.reference else variances)
        yield HeteroscedasticNoise(
            output=column.name,
            chance=noise_model.probability,
            least=stds.min(),
            most=stds.max(),
            is_cv=column.reference is not None,
            trend=_find_noise_trend(noise_model, data.columns, column, replicates, np.log(variances)),
        )


def _find_noise_trend(
    noise: NoiseModel, columns: Columns, output: Column, replicates: ReplicateStatistics, log_variances: FloatArray
) -> NoiseTrend | None:
    """Return the output level or input most correlated with `log_variances`, or None if the correlation is weak."""
    encoding = noise.terms.encoding
    candidates = np.column_stack([noise.terms.level.forward(replicates.means), encoding(replicates.features)])
    with np.errstate(all="ignore"):  # a constant candidate has no correlation
        correlations = np.nan_to_num(np.corrcoef(log_variances, candidates, rowvar=False)[0, 1:])
    best_index = int(np.abs(correlations).round(9).argmax())
    if abs(correlations[best_index]) < MIN_TREND_CORRELATION:
        return None
    is_increasing = bool(correlations[best_index] > 0)
    if best_index == 0:
        return NoiseTrend(name=output.name, rises=is_increasing)
    feature = columns.features[encoding.source[best_index - 1]]
    category = feature.categories[int(encoding.category[best_index - 1])] if feature.categories else None
    return NoiseTrend(name=feature.name, category=category, rises=is_increasing)


def run_train_stage(
    dataset: ExperimentData, review: RoundsReview | None, context: FitContext, files: StageFiles, set_status: StatusHook
) -> TrainResult:
    """Fit and store every model of the spec. The noise and the corrected shifts are reported for the design model."""
    spec, table = dataset.spec, dataset.table
    models = spec.resolve_models()
    choices = {}
    equations: list[TrainedEquation] = []
    varying_noise: list[HeteroscedasticNoise] = []
    failed = table.failed.inputs
    classifier = FeasibilityClassifier.from_attempts(table.data, failed, context.device) if len(failed) else None
    for name, model in models.items():
        set_status(f"Training {name}")
        task = FitTask(table.data, derive_seed(spec.seed, name), record_trace=True)
        (pipeline,) = fit_pipelines(model, [task], context)
        pipeline = replace(pipeline, feasibility=classifier)
        if name == spec.design_model:
            varying_noise = list(iter_varying_noise(pipeline))
        if review and name == spec.design_model:
            corrected_shifts = [(shift.output, shift.round + 1) for shift in pipeline.shifts]
            review = review.model_copy(update={"allowed_for": corrected_shifts})
        for file, content in encode_state(pipeline.to_state()).items():
            files.add_file(f"train/{name}/{file}", content)
        choices[name] = _collect_model_choices(model, pipeline, table, context)
        if isinstance(model, NetworkSettings):
            _write_learning_curves(files, name, model, pipeline)
        equation_models = pipeline.ensemble.filter_members(EquationModel)  # type: ignore[type-abstract]
        equations += write_equations(files, name, equation_models, pipeline.columns)
    types: dict[str, str] = {name: model.type for name, model in models.items()}
    return TrainResult(
        models=types, choices=choices, equations=equations, figures=files.captions, rounds=review, scatter=varying_noise
    )


def run_prior_only_train(dataset: ExperimentData, context: FitContext, files: StageFiles) -> TrainResult:
    """Store the prior as each model that uses it directly. Raise `SpecError` if none does, or the data conflict."""
    loaded_spec, table = dataset.loaded_spec, dataset.table
    assert context.prior is not None
    pipeline = PriorPipeline.from_matched_prior(context.prior, table.data, context.device)
    models = {name: model for name, model in loaded_spec.spec.resolve_models().items() if has_direct_prior(model)}
    if pipeline is None or not models:
        reason = "with so few results, it needs a model of the type auto, on a linear scale."
        raise loaded_spec.build_error(("prior",), reason)
    for name in models:
        for file, content in encode_state(pipeline.to_state()).items():
            files.add_file(f"train/{name}/{file}", content)
    if conflicts := [conflict for weight in iter_prior_weights(pipeline, context.prior) for conflict in weight.misfits]:
        reason = f"it is all there is to go by, and does not fit this table: {conflicts[0]}."
        raise loaded_spec.build_error(("prior",), reason)
    choices = {name: _collect_model_choices(model, pipeline, table, context) for name, model in models.items()}
    return TrainResult(models=dict.fromkeys(models, "auto"), choices=choices)


def _collect_model_choices(model: ModelSpec, pipeline: Pipeline, table: LabTable, context: FitContext) -> ModelChoices:
    """Return what the fit chose: hyperparameters, inputs, outliers, prior weights and stack learners."""
    networks, stacks = pipeline.ensemble.filter_members(NetworkModel), pipeline.ensemble.filter_members(StackedModel)
    return ModelChoices(
        tuned=to_json_value(pipeline.tuned_params),
        inputs=_get_selected_inputs(model, pipeline) if model.select else {},
        suspects=[describe_outlier(outlier, table.data, table.lines) for outlier in pipeline.outliers],
        parameters=networks[-1].architecture.n_parameters if networks else None,
        prior=list(iter_prior_weights(pipeline, context.prior)) if context.prior and has_direct_prior(model) else [],
        learners=[learner.type_name for stack in stacks for learner in stack.learners],
    )


def _get_selected_inputs(model: ModelSpec, pipeline: Pipeline) -> dict[str, list[str]]:
    """Return each output's selected inputs. They are selected again, since a stack selects them internally."""
    columns = pipeline.columns
    return {
        columns.outputs[output].name: [columns.features[feature].name for feature in view.features]
        for view in build_column_views(model, pipeline.modeled_data)
        for output in view.outputs
    }


def _write_learning_curves(files: StageFiles, name: str, spec: NetworkSettings, pipeline: Pipeline) -> None:
    unit, stride = ("epoch", 1) if spec.epochs else ("iteration", STEPS_PER_CHECK)
    curves = _build_curves_table(pipeline, unit, stride)
    files.add_table(f"train/{name}/curves", curves)
    files.add_table(f"train/{name}/first_and_last", _summarize_curve_ends(curves))
    files.add_figure(f"train/{name}/curves", plots.plot_learning_curves(curves, unit), f"Learning curves of {name}.")
    if spec.members > 1:
        data = pipeline.data
        by_member = pipeline.predict_by_member(data.features)
        outputs = list(map(to_score_column, pipeline.columns.outputs))
        figure = plots.plot_member_fits(outputs, to_score_scale(data, data.outputs), to_score_scale(data, by_member))
        files.add_figure(f"train/{name}/members", figure, f"The members of {name} on the rows they learned from.")


def _build_curves_table(pipeline: Pipeline, unit: str, stride: int) -> pd.DataFrame:
    """Return the scores by member, row set, output and check. Checks are `stride` steps of `unit` apart."""
    tables = []
    for part in pipeline.ensemble.parts:
        for member, network in enumerate(part.filter_members(NetworkModel)):
            for rows, scores in network.curves.items():
                steps = stride * (1 + np.arange(len(scores["mse"])))
                for position, output in enumerate(part.outputs):
                    labels = {"member": member, "rows": rows, "output": pipeline.columns.outputs[output].name}
                    metrics = {metric: scores[metric][:, position] for metric in CURVE_METRICS}
                    tables.append(pd.DataFrame({**labels, unit: steps, **metrics}))
    return pd.concat(tables, ignore_index=True)


def _summarize_curve_ends(curves: pd.DataFrame) -> pd.DataFrame:
    """Return each metric at the first and the last check, averaged over the members."""
    by_member = curves.groupby(["rows", "output", "member"], sort=False)[list(CURVE_METRICS)]
    ends = {"first": by_member.first(), "last": by_member.last()}
    means = {end: scores.groupby(["rows", "output"], sort=False).mean().stack() for end, scores in ends.items()}
    return pd.DataFrame(means).rename_axis(["rows", "output", "metric"]).reset_index()
