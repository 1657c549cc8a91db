"""Writes the window, trade-offs, posterior and mix comparison of the `optimize` stage."""

import numpy as np
import pandas as pd

from matdesign.config.load import LoadedSpec
from matdesign.design.comparison import compare_mixes
from matdesign.design.posterior import PosteriorSample
from matdesign.design.problem import DesignProblem
from matdesign.design.solution import DesignSolution, build_mix_table, compute_confidence_tradeoff, is_trivial_front
from matdesign.design.tolerances import compute_input_tolerances, find_largest_box
from matdesign.design.verdict import VerdictContext
from matdesign.design.window import build_parallel_slices, choose_slice, fit_scan_boundary, scan_slice
from matdesign.report.design import SHORT_FRONT_NOTE
from matdesign.report.figures.maps import plot_design_window, plot_parallel_slices
from matdesign.report.figures.slices import describe_blank_regions, format_slice_caption
from matdesign.report.figures.trade_offs import ParetoPlotData, plot_confidence_cost, plot_pareto_front, plot_posterior
from matdesign.results.design import BoxSide, ComparedOutput, InputPosterior, PassingRange, WindowBoundaries
from matdesign.results.formats import encode_json
from matdesign.space.build import parse_compared_mixes
from matdesign.space.slices import SliceScan, SpaceSlice
from matdesign.utils.arrays import FloatArray
from matdesign.workflow.stages.files import StageFiles, to_records

MAX_BOX_CENTERS = 1000


def write_window(files: StageFiles, design: DesignProblem, best: FloatArray) -> WindowBoundaries | None:
    """Map the pass probability on a slice through `best`. Return the window's boundaries if the slice is a plane."""
    spec = design.spec
    space_slice = choose_slice(design.pipeline, design.space, best, design.used_outputs, spec.axes, spec.grid)
    grid_scan, table = scan_slice(design, space_slice)
    files.add_table("optimize/window", table)
    if not space_slice.is_plottable:
        return None
    figure = plot_design_window(grid_scan, spec.confidence, design.pipeline.data.inputs)
    caption = f"The chance of passing, on a slice through the best mix. {format_slice_caption(space_slice)}"
    files.add_figure("optimize/window", figure, caption + describe_blank_regions([space_slice]))
    boundaries = _write_boundaries(files, grid_scan, spec.confidence) if len(space_slice.axes) == 2 else None
    _write_parallel_slices(files, design, space_slice)
    return boundaries


def _write_boundaries(files: StageFiles, grid_scan: SliceScan, confidence: float) -> WindowBoundaries:
    space_slice = grid_scan.space_slice
    x, y = (space_slice.space.columns.inputs[axis].name for axis in space_slice.axes)
    boundaries = WindowBoundaries(
        x=x,
        y=y,
        slice=format_slice_caption(space_slice),
        expected=fit_scan_boundary(grid_scan, grid_scan.gaps.values()),
        confident=fit_scan_boundary(grid_scan, [confidence - grid_scan.probability]),
    )
    files.add_file("optimize/boundary.json", encode_json(boundaries.as_json()))
    return boundaries


def _write_parallel_slices(files: StageFiles, design: DesignProblem, space_slice: SpaceSlice) -> None:
    if parallel := build_parallel_slices(design, space_slice):
        varied_axis, slices = parallel
        scans, tables = zip(*(scan_slice(design, other) for other in slices), strict=True)
        files.add_table("optimize/slices", pd.concat(tables))
        figure = plot_parallel_slices(scans, varied_axis, design.spec.confidence, design.pipeline.data.inputs)
        caption = f"The window again, with {design.space.columns.inputs[varied_axis].name} changed as each title says."
        caption += f" {format_slice_caption(space_slice)}{describe_blank_regions(slices)}"
        files.add_figure("optimize/slices", figure, caption)


def write_passing_ranges(files: StageFiles, design: DesignProblem, best: FloatArray) -> list[PassingRange]:
    """Write the range over which each input can move from `best` and still pass."""
    table = compute_input_tolerances(design, best)
    if len(table):
        files.add_table("optimize/ranges", table)
    return to_records(PassingRange, table)


def write_tolerance_box(
    files: StageFiles, design: DesignProblem, solution: DesignSolution, rng: np.random.Generator
) -> list[BoxSide]:
    """Write the largest box of input ranges in which mixes pass, or return an empty list if there is none."""
    # The best mix is on the window's edge, so grow the box from the same-category mix with most slack.
    same_categories = (solution.evaluated_mixes == solution.best[0])[:, ~design.space.adjustable_mask].all(axis=1)
    centers = solution.evaluated_mixes[same_categories]
    table = find_largest_box(design, centers[:: 1 + len(centers) // MAX_BOX_CENTERS], rng)
    if table is None or not len(table):
        return []
    files.add_table("optimize/box", table)
    return to_records(BoxSide, table)


def write_pareto_front(
    files: StageFiles, context: VerdictContext, front: FloatArray, current: FloatArray | None
) -> bool:
    """Write and plot the Pareto `front` (mixes, inputs). Return whether it is too short to be a trade-off."""
    design = context.design
    files.add_table("optimize/pareto", build_mix_table(design, front, has_skill=context.has_skill))
    is_short_front = is_trivial_front(design, front)
    points = ParetoPlotData(
        front=design.compute_objective_values(front),
        best=design.compute_objective_values(context.best[None])[0],
        current=None if current is None else design.compute_objective_values(current[None])[0],
        tested=context.record.objective_values,
        is_compliant=context.record.is_compliant,
        is_short=is_short_front,
    )
    objectives = [design.space.columns.get_objective_column(name) for name in design.spec.objectives]
    caption = "The qualifying mixes that no other beats on every objective, among the tested mixes as measured."
    figure = plot_pareto_front(objectives, points)
    files.add_figure("optimize/pareto", figure, f"{caption} {SHORT_FRONT_NOTE}" if is_short_front else caption)
    return is_short_front


def write_confidence_cost(
    files: StageFiles, design: DesignProblem, solution: DesignSolution, rng: np.random.Generator
) -> list[tuple[float, float]]:
    """Write and return the best value of the single objective at each confidence level that some mix reaches."""
    levels, mixes = compute_confidence_tradeoff(design, solution, rng)
    if not len(levels):
        return []
    values = design.compute_objective_values(mixes)[:, 0]
    table = build_mix_table(design, mixes)
    table.insert(0, "confidence", levels)
    files.add_table("optimize/confidence", table)
    (objective,) = design.spec.objectives
    figure = plot_confidence_cost(design.space.columns.get_objective_column(objective), levels, values)
    files.add_figure("optimize/confidence", figure, f"The best {objective} that can be had at each confidence.")
    return list(zip(levels.tolist(), values.tolist(), strict=True))


def write_posterior(files: StageFiles, design: DesignProblem, posterior: PosteriorSample) -> list[InputPosterior]:
    """Write and plot the posterior draws of the inputs, and return their summary by input."""
    columns = design.space.columns
    n_steps, n_chains, n_inputs = posterior.draws.shape
    index = pd.MultiIndex.from_product([range(n_chains), range(n_steps)], names=["chain_number", "step_number"])
    draws = pd.DataFrame(columns.decode_features(posterior.draws.swapaxes(0, 1).reshape(-1, n_inputs)), index=index)
    files.add_table("optimize/posterior", draws.reset_index())
    files.add_table("optimize/posterior_summary", posterior.summary)
    free_axes = np.flatnonzero(design.space.span > 0)
    if len(free_axes):
        inputs = [columns.inputs[index] for index in free_axes]
        figure = plot_posterior(inputs, posterior.draws[..., free_axes], posterior.joint_mode[free_axes])
        caption = "Left, the values that a few runs of the sampler visited. Right, how often all runs visited each."
        files.add_figure("optimize/posterior", figure, caption)
    return to_records(InputPosterior, posterior.summary)


def write_comparison(
    files: StageFiles, design: DesignProblem, mixes: dict[str, FloatArray], loaded_spec: LoadedSpec, *, has_skill: bool
) -> list[ComparedOutput]:
    """Write the predictions for `mixes`, followed by those for the mixes under `optimize.compare`."""
    table = compare_mixes(design, mixes | parse_compared_mixes(loaded_spec, design.space))
    table["probability"] = table["probability"] if has_skill else np.nan
    files.add_table("optimize/compare", table)
    return to_records(ComparedOutput, table)
