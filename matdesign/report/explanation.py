"""Report blocks for the result of `explain`: input importance, replicate noise, outliers and column statistics."""

import math
from collections.abc import Sequence

from matdesign.errors import format_count, format_list
from matdesign.report import numbers
from matdesign.report.blocks import RMSE_NOTE, SHAP_NOTE, SOBOL_NOTE, Block, Chapter, Paragraph, TextTable
from matdesign.report.numbers import ColumnUnits, append_unit, format_difference, format_number, format_rounded
from matdesign.results.analysis import ColumnStatistics, ExplainResult, InputImportance, LevelRange, OutlyingSpecimen

MAX_IMPORTANCE_ROWS = 8
MAX_NAMED_INPUTS = 3
MIN_RELATIVE_EFFECT = 0.1  # fraction of the largest effect; an input with less is not named
ZERO_EFFECT_THRESHOLD = 1e-3  # fraction of the largest effect; a smaller one is shown as 0
MAX_OUTLIER_ROWS = 10


def build_explain_chapter(result: ExplainResult, units: ColumnUnits) -> Chapter:
    """Return the report chapter on input importance, replicate noise and suspected outliers."""
    blocks = build_top_input_blocks(result, units) + build_importance_blocks(result, units)
    blocks += build_importance_warnings(result) + build_replicate_blocks(result, units)
    return Chapter("Explanations", blocks + build_outlier_blocks(result, units))


def _rank_inputs_by_output(importance: Sequence[InputImportance]) -> dict[str, list[InputImportance]]:
    """Group the input importance records by output, with each group in descending order of mean |SHAP|."""
    ranking: dict[str, list[InputImportance]] = {entry.output: [] for entry in importance}
    for entry in sorted(importance, key=lambda entry: -entry.shap):
        ranking[entry.output].append(entry)
    return ranking


def build_top_input_blocks(result: ExplainResult, units: ColumnUnits) -> list[Block]:
    """Return a paragraph for each output that names its most important inputs."""
    blocks: list[Block] = []
    for output, ranking in _rank_inputs_by_output(result.importance).items():
        nonzero = [entry for entry in ranking if entry.determined and entry.shap > 0]
        if not nonzero:
            blocks.append(Paragraph(f"For {output}, the model finds no input that matters."))
            continue
        min_effect = MIN_RELATIVE_EFFECT * nonzero[0].shap
        first, *rest = (entry for entry in nonzero[:MAX_NAMED_INPUTS] if entry.shap >= min_effect)
        effect = _format_average_effect(first, units, log_scale=output in result.logged)
        text = f"For {output}, {first.input} matters most: it moves {effect} on average."
        if rest:
            relative_effects = [f"{entry.input} ({100 * entry.shap / first.shap:.0f} % as much)" for entry in rest]
            text += f" Next {'comes' if len(rest) == 1 else 'come'} {numbers.join_with_and(relative_effects)}."
        blocks.append(Paragraph(text))
    return blocks


def _format_average_effect(entry: InputImportance, units: ColumnUnits, *, log_scale: bool) -> str:
    """Format an input's mean |SHAP| value as a phrase such as "the prediction by 2.1 MPa"."""
    if units.is_pass_fail(entry.output):
        return f"the chance of a pass by {format_difference(100 * entry.shap, '%')}"
    return f"the prediction by {format_difference(entry.shap, units.get_unit(entry.output), log_scale=log_scale)}"


def build_importance_blocks(result: ExplainResult, units: ColumnUnits) -> list[Block]:
    """Return the table of input importance, with the notes that explain its columns."""
    intro = f"How much each input matters to the model “{result.model}”, in the output's unit; Sobol total has none."
    if result.logged:
        intro += f" For {format_list(result.logged)}, all figures are in powers of ten."
    rmse_note = (
        "The next two are how much worse unseen mixes are predicted if the input is left out, or its values shuffled."
    )
    return [
        Paragraph(intro),
        _build_importance_table(result.importance, units),
        Paragraph(f"{SHAP_NOTE} Mean |SHAP| is its average size; the values are {result.method}.", "note"),
        Paragraph(f"{rmse_note} {RMSE_NOTE}", "note"),
        Paragraph(SOBOL_NOTE, "note"),
    ]


def _build_importance_table(importance: Sequence[InputImportance], units: ColumnUnits) -> TextTable:
    """Return a table of the `MAX_IMPORTANCE_ROWS` most important inputs of each output."""
    rows = [
        [units.format_label(output), entry.input, *_format_importance_cells(entry, ranking[0].shap)]
        for output, ranking in _rank_inputs_by_output(importance).items()
        for entry in ranking[:MAX_IMPORTANCE_ROWS]
    ]
    headers = ["output", "input", "mean |SHAP|", "RMSE rise without it", "when shuffled", "Sobol total"]
    return TextTable(headers, rows, n_label_columns=2)


def _format_importance_cells(entry: InputImportance, max_effect: float) -> list[str]:
    """Format an input's mean |SHAP|, drop-column, permutation and Sobol importances. Negligible effects show as 0."""
    if not entry.determined:
        return ["not determined", "–", "–", "–"]
    effects, threshold = (entry.shap, entry.without, entry.shuffled), ZERO_EFFECT_THRESHOLD * max_effect
    cells = ["0" if effect is not None and abs(effect) < threshold else format_number(effect, 2) for effect in effects]
    return [*cells, "–" if entry.sobol_total is None else f"{entry.sobol_total:.2f}"]


def build_importance_warnings(result: ExplainResult) -> list[Block]:
    """Return warnings about outputs that the model predicts poorly, and about collinear inputs."""
    blocks: list[Block] = [
        Paragraph(f"For {output}, the model's held-out R² here is {r2:.2f}: these effects may be noise.", "caution")
        for output, r2 in result.weak.items()
    ]
    if result.collinear:
        text = f"These inputs vary together, so their effects cannot be told apart: {format_list(result.collinear)}."
        blocks.append(Paragraph(text, "caution"))
    return blocks


def build_replicate_blocks(result: ExplainResult, units: ColumnUnits) -> list[Block]:
    """Return a paragraph per output on the standard deviation of replicates, and the highest R² that it allows."""
    blocks: list[Block] = []
    for noise in result.replicates:
        sd = format_difference(noise.sd, units.get_unit(noise.output), log_scale=noise.output in result.logged)
        blocks.append(Paragraph(f"Replicates of {noise.output} have sd {sd}, which caps R² at {noise.best_r2:.2f}."))
    return blocks


def build_outlier_blocks(result: ExplainResult, units: ColumnUnits) -> list[Block]:
    """Return a warning and a table of the specimens that are suspected outliers, if there are any."""
    if not result.suspects:
        return []
    text = f"Check against the lab's records: {format_count(len(result.suspects), 'specimen')}."
    return [Paragraph(text, "caution"), _build_outlier_specimen_table(result.suspects[:MAX_OUTLIER_ROWS], units)]


def build_profile_blocks(result: ExplainResult, units: ColumnUnits) -> list[Block]:
    """Return report tables of each column's summary statistics and, if computed, of each input's main-effect range."""
    shape_note = (
        "Skewness (lopsidedness) and kurtosis (weight of the tails) have no unit, and are 0 for a normal scatter."
    )
    blocks: list[Block] = [_build_column_statistics_table(result.statistics, units), Paragraph(shape_note, "note")]
    return blocks + ([_build_level_range_table(result.ranges, units)] if result.ranges else [])


def _build_outlier_specimen_table(specimens: Sequence[OutlyingSpecimen], units: ColumnUnits) -> TextTable:
    rows = []
    for specimen in specimens:
        line = f"{specimen.source_line} of {specimen.source_file}" if specimen.source_file else specimen.source_line
        values = [format_rounded(specimen.observed), format_number(specimen.expected)]
        rows.append([str(line), units.format_label(specimen.output), specimen.far_from, *values])
    return TextTable(["line", "output", "far from", "measured", "expected"], rows, n_label_columns=3)


def _build_column_statistics_table(statistics: Sequence[ColumnStatistics], units: ColumnUnits) -> TextTable:
    rows = []
    for stats in statistics:
        magnitude = max(abs(stats.min), abs(stats.max))
        mean, sd = (numbers.snap_to_zero(value, magnitude) for value in (stats.mean, stats.sd))
        values = map(format_number, (mean, sd, stats.min, stats.median, stats.max))
        shape = [f"{value:z.2f}" if math.isfinite(value) else "–" for value in (stats.skewness, stats.kurtosis)]
        rows.append([units.format_label(stats.column), str(stats.n), *values, *shape])
    return TextTable(["column", "n", "mean", "sd", "min", "median", "max", "skewness", "kurtosis"], rows)


def _build_level_range_table(ranges: Sequence[LevelRange], units: ColumnUnits) -> TextTable:
    """Return a table of each input's levels with the highest and lowest mean output, and the difference."""
    rows = []
    for entry in ranges:
        levels = [format_rounded(entry.highest), format_rounded(entry.lowest)]
        difference = append_unit(format_number(entry.range), units.get_unit(entry.output))
        rows.append([entry.output, units.format_label(entry.input), *levels, difference])
    headers = ["range analysis", "input", "level of highest mean", "of lowest", "range"]
    return TextTable(headers, rows, n_label_columns=2)
