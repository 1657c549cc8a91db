"""The `krige` stage: fits a kriging model, and writes its parameters, surface and maps."""

import numpy as np
import pandas as pd

from matdesign.config.models import KrigingSpec
from matdesign.data.output_types import to_score_column, to_score_scale
from matdesign.data.training_set import FitTask, TrainingSet
from matdesign.design.window import build_surface_table, choose_slice
from matdesign.models.gp.mixture import KrigingModel
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext
from matdesign.report.figures.maps import plot_kriged_surface
from matdesign.report.figures.slices import format_slice_caption
from matdesign.results.formats import encode_json
from matdesign.results.models import KrigeResult
from matdesign.space.build import find_central_mix
from matdesign.space.slices import SpaceSlice
from matdesign.utils.arrays import derive_seed
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.stages.files import StageFiles, make_file_stems


def run_krige_stage(dataset: ExperimentData, context: FitContext, files: StageFiles) -> KrigeResult:
    """Fit a kriging model, and write its parameters and its surface on a slice through a central mix."""
    spec, data = dataset.spec.krige, dataset.table.data
    task = FitTask(data, derive_seed(dataset.spec.seed, "krige"))
    (pipeline,) = fit_pipelines(KrigingSpec.from_settings(spec), [task], context)
    (model,) = pipeline.ensemble.filter_members(KrigingModel)
    parameters = model.get_parameters(pipeline.modeled_data.columns)
    summary = {output: values.as_json() for output, values in parameters.items()}
    files.add_file("krige/parameters.json", encode_json(summary))

    space, center = find_central_mix(dataset.loaded_spec, data, "krige", spec.at)
    space_slice = choose_slice(pipeline, space, center, list(parameters), spec.axes, spec.grid)
    surface = build_surface_table(pipeline, space_slice.inputs)
    files.add_table("krige/surface", surface)
    if space_slice.is_plottable:
        _add_kriging_maps(files, pipeline.data, space_slice, surface)
    return KrigeResult(kernel=spec.kernel, trend=spec.trend, parameters=parameters, figures=files.captions)


def _add_kriging_maps(files: StageFiles, data: TrainingSet, space_slice: SpaceSlice, surface: pd.DataFrame) -> None:
    stems = make_file_stems(column.name for column in data.columns.outputs)
    for column, observed in zip(data.columns.outputs, to_score_scale(data, data.outputs).T, strict=True):
        mean, sd = (surface[f"{column.name}_{part}"].to_numpy() for part in ("mean", "sd"))
        if column.scale == "log":
            mean, sd = np.log10(mean), sd / mean / np.log(10)
        extrapolated = surface[column.get_extrapolation_flag(surface)].to_numpy()
        is_measured = ~np.isnan(observed)
        inputs, values = data.inputs[is_measured], observed[is_measured]
        figure = plot_kriged_surface(space_slice, to_score_column(column), mean, sd, extrapolated, inputs, values)
        caption = f"Kriged {column.name}, and how unsure the model is of it. {format_slice_caption(space_slice)}"
        files.add_figure(f"krige/contour_{stems[column.name]}", figure, caption)
