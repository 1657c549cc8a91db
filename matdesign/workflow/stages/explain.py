"""The `explain` stage: input importance, response sweeps and surfaces, and a statistical profile of the table."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from matdesign.analysis import profile
from matdesign.analysis.importance import compute_held_out_importance
from matdesign.data.output_types import to_score_column, to_score_scale
from matdesign.data.screening.outliers import Outlier, build_outlier_mask, remove_outliers
from matdesign.data.text import SourceLines
from matdesign.data.training_set import FitTask, TrainingSet, apply_shift_correction
from matdesign.design.window import choose_slice, sweep_input
from matdesign.models.numerics.metrics import compute_point_scores
from matdesign.pipeline.fitted import Pipeline
from matdesign.pipeline.members import FitContext
from matdesign.report.figures.data import plot_correlations, plot_histograms, plot_scatter_matrix
from matdesign.report.figures.maps import plot_response_surfaces, plot_sweeps
from matdesign.report.figures.slices import MAX_SWEEP_DISTANCE, format_slice_caption, format_sweeps_caption
from matdesign.report.numbers import format_percent
from matdesign.results.analysis import ColumnStatistics, ExplainResult, LevelRange, OutlyingSpecimen
from matdesign.results.directory import RunDirectory
from matdesign.space.base import DesignSpace
from matdesign.space.build import find_central_mix
from matdesign.utils.arrays import FloatArray, derive_seed
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.registry import StatusHook
from matdesign.workflow.stages.attribution import compute_shap_values, write_importance, write_shap
from matdesign.workflow.stages.files import StageFiles, to_records
from matdesign.workflow.stored import load_pipeline

MAX_SCATTER_COLUMNS = 14
MAX_CORRELATION_COLUMNS = 30
SWEEPS_PER_FIGURE = 4
SURFACE_POINTS = 41  # along each axis
WEAK_R2_THRESHOLD = 0.1


def _write_correlations(files: StageFiles, data: TrainingSet) -> None:
    """Write the correlation matrix, with its plot, the histograms and the scatter matrix of the columns."""
    frame = profile.to_numeric_frame(data)
    correlation = frame.corr()
    files.add_table("explain/correlation", correlation.rename_axis("").reset_index())
    labels = {name: column.label for name, column in data.columns.by_name.items()}
    caption = "How often each column takes each value, from its least to its greatest."
    files.add_figure("explain/profile_histograms", plot_histograms(frame.rename(columns=labels)), caption)

    # With many columns, plot only the outputs and the inputs most correlated with them.
    outputs = [column.name for column in data.columns.outputs]
    ranking = correlation[outputs].abs().max(axis=1).sort_values(ascending=False, kind="stable").index
    top_columns = frame.columns[frame.columns.isin(ranking[:MAX_CORRELATION_COLUMNS])]
    caption = "Correlations: 1 if two columns rise together on a straight line, −1 if one falls as the other rises."
    figure = plot_correlations(correlation.loc[top_columns, top_columns])
    files.add_figure("explain/profile_correlation", figure, caption)
    top_columns = frame.columns[frame.columns.isin(ranking[:MAX_SCATTER_COLUMNS])]
    caption = "Pairs of columns, each over its range."
    files.add_figure("explain/profile_scatter", plot_scatter_matrix(frame[top_columns]), caption)


def _write_outliers(
    files: StageFiles, data: TrainingSet, lines: SourceLines, predicted: FloatArray, excluded: Sequence[Outlier]
) -> list[OutlyingSpecimen]:
    """Write the outlying specimens with their source lines. `excluded` are those that the fit left out."""
    table = profile.build_outlier_table(data, predicted, excluded)
    lines = lines[table["row"].to_numpy(dtype=int)]
    table.insert(1, "source_line", lines.numbers)
    if lines.file_names is not None:
        table["source_file"] = lines.file_names
    files.add_table("explain/suspects", table)
    return to_records(OutlyingSpecimen, table)


def _write_range_analysis(files: StageFiles, data: TrainingSet) -> list[LevelRange]:
    """Write the mean at each level of an orthogonal design, and return each output's inputs by descending range."""
    levels = profile.compute_range_analysis(data)
    files.add_table("explain/range_analysis", levels)
    by_input = levels.sort_values("mean").groupby(["output", "input"])
    ranges = by_input.agg(highest=("level", "last"), lowest=("level", "first"), range=("range", "first")).reset_index()
    return to_records(LevelRange, ranges.sort_values(["output", "range"], ascending=[True, False]))


def _write_sweeps(files: StageFiles, pipeline: Pipeline, space: DesignSpace, center: FloatArray) -> None:
    """Write and plot the predictions along each free input, with the other inputs held at `center`."""
    data = pipeline.data
    sweeps = [sweep_input(pipeline, space, center, axis) for axis in np.flatnonzero(space.span > 0).tolist()]
    sweeps = [(space_slice, table) for space_slice, table in sweeps if len(table)]
    if sweeps:
        tables = {data.columns.inputs[space_slice.axes[0]].name: table for space_slice, table in sweeps}
        files.add_table("explain/sweeps", pd.concat(tables, names=["swept_input"]).reset_index(level=0))
    distance = format_percent(MAX_SWEEP_DISTANCE)
    dots_note = f"Dots are the nearest tested mixes: no input is off the curve's by over {distance} of its range."
    if data.columns.age_index is not None:
        dots_note += " They are of the same age, unless age is the axis or the mix was tested fresh."
    for number, start in enumerate(range(0, len(sweeps), SWEEPS_PER_FIGURE), 1):
        figure_sweeps = sweeps[start : start + SWEEPS_PER_FIGURE]
        slice_note = format_sweeps_caption([space_slice for space_slice, _ in figure_sweeps])
        caption = f"One input at a time, through a central mix. {slice_note} {dots_note} Hatching lies beyond the data."
        files.add_figure(f"explain/sweeps_{number}", plot_sweeps(data, figure_sweeps), caption)


def _write_surfaces(
    files: StageFiles, pipeline: Pipeline, space: DesignSpace, center: FloatArray, axes: list[str]
) -> None:
    """Plot each output's response surface on a slice through `center`, if the slice is a plottable plane."""
    data, output_names = pipeline.data, [column.name for column in pipeline.data.columns.outputs]
    space_slice = choose_slice(pipeline, space, center, output_names, axes, SURFACE_POINTS)
    if len(space_slice.axes) == 2 and space_slice.is_plottable:
        features = data.columns.compute_features(space_slice.inputs)
        extrapolated = np.column_stack([~support.contains(features) for support in pipeline.output_supports.values()])
        outputs = list(map(to_score_column, data.columns.outputs))
        means = pipeline.predict_scored_means(space_slice.inputs)
        figure = plot_response_surfaces(space_slice, outputs, means, extrapolated, data.inputs)
        caption = f"Expected values over a slice. {format_slice_caption(space_slice)}"
        files.add_figure("explain/surfaces", figure, caption)


def run_explain_stage(
    dataset: ExperimentData, directory: RunDirectory, context: FitContext, files: StageFiles, set_status: StatusHook
) -> ExplainResult:
    """Explain the stored model that `explain.model` names, or the first, and profile the table."""
    spec, table = dataset.spec.explain, dataset.table
    name = spec.model or dataset.spec.first_model
    seed = derive_seed(dataset.spec.seed, "explain", name)
    pipeline = load_pipeline(directory, name, context.device).with_batching(table.data.columns.batching)
    all_data = replace(table.data, columns=pipeline.columns)  # with the scales that the fit chose
    is_kept = ~np.isnan(all_data.outputs) & ~build_outlier_mask(all_data, pipeline.outliers)
    unshifted, train_rows = remove_outliers(all_data, pipeline.outliers), np.flatnonzero(is_kept.any(axis=1))
    train_data = apply_shift_correction(unshifted, pipeline.shifts)

    _write_correlations(files, all_data)
    space, center = find_central_mix(dataset.loaded_spec, table.data, "explain", spec.at)
    _write_sweeps(files, pipeline, space, center)
    _write_surfaces(files, pipeline, space, center, spec.axes)

    set_status("Refitting without each input")
    model = dataset.spec.resolve_models()[name]
    held_out = compute_held_out_importance(model, FitTask(train_data, seed), spec, context)
    set_status("Computing SHAP values")
    training, held_out_rows = compute_shap_values(spec, train_data, pipeline, held_out, np.random.default_rng(seed))
    write_shap(files, train_data, train_rows, table.lines[train_rows], training, held_out_rows)
    importance = write_importance(files, pipeline, training.shap, held_out)

    predicted = np.full(all_data.outputs.shape, np.nan)
    predicted[train_rows] = held_out.predicted
    # Undo the shift correction, so that each prediction is comparable with the result from its own round.
    predicted[train_rows] += to_score_scale(all_data, unshifted.outputs) - to_score_scale(all_data, train_data.outputs)
    statistics = profile.compute_statistics(profile.to_numeric_frame(all_data))
    files.add_table("explain/statistics", statistics)
    outliers = _write_outliers(files, all_data, table.lines, predicted, pipeline.outliers)
    ranges = _write_range_analysis(files, all_data) if profile.is_orthogonal(all_data) else None
    scaled_data = replace(all_data, outputs=to_score_scale(all_data, all_data.outputs))
    return ExplainResult(
        model=name,
        logged=[column.name for column in all_data.columns.outputs if column.scale == "log"],
        figures=files.captions,
        method=training.shap.method,
        importance=importance,
        weak=_find_weak_outputs(train_data, held_out.predicted),
        statistics=to_records(ColumnStatistics, statistics),
        suspects=outliers,
        replicates=profile.compute_replicate_noise(scaled_data),
        collinear=profile.find_collinear_inputs(all_data),
        ranges=ranges,
    )


def _find_weak_outputs(data: TrainingSet, predicted: FloatArray) -> dict[str, float]:
    """Return the R² of each output below `WEAK_R2_THRESHOLD`. `predicted` is NaN in rows never held out."""
    observed = np.where(np.isnan(predicted), np.nan, to_score_scale(data, data.outputs))
    scores = compute_point_scores(observed.T, np.nan_to_num(predicted).T)["r2"]
    return {column.name: r2 for column, r2 in zip(data.columns.outputs, scores, strict=True) if r2 < WEAK_R2_THRESHOLD}
