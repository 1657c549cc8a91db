"""Report blocks for trained equations: formulas, valid ranges, held-out errors and regression tables."""

import math
from collections.abc import Sequence
from itertools import zip_longest

from matdesign.config.base import NO_OUTLIERS_PROTOCOL, Skill
from matdesign.errors import format_count, format_list
from matdesign.report.blocks import (
    Block,
    Chapter,
    FormulaLine,
    HeadingBlock,
    Paragraph,
    SpreadsheetCells,
    TextTable,
    build_sections,
    select_images,
)
from matdesign.report.numbers import ColumnUnits, format_number, format_rounded, format_setting
from matdesign.report.scores import describe_typical_error
from matdesign.results.analysis import EvaluateResult
from matdesign.results.models import AnovaRow, CoefficientRow, TrainedEquation, TrainResult
from matdesign.utils.units import format_unit_label

SIGNIFICANCE_LEVEL = 0.05
ANOVA_NOTE = (
    "The analysis of variance (ANOVA) splits the scatter of the results by its source. "
    f"A p under {SIGNIFICANCE_LEVEL} says that an effect so large is unlikely to be chance."
)
EQUATION_FIGURE_PREFIXES = ("front_", "network_")
REAL_UNITS_NOTE = "The equation is in real units: put each input in as it is measured, within the ranges below."
CLAMP_NOTE = "The min and max around it only keep the result within reason."
SAME_RANGES_NOTE = "It is in real units, and holds for the same ranges as the best equation."
SPREADSHEET_NOTE = (
    "For a spreadsheet, click in the box, copy, and paste at cell A1. Then type a mix in row 2. "
    "It keeps more digits than are shown above. The same cells are in {path}."
)


def build_equation_blocks(equations: Sequence[TrainedEquation], units: ColumnUnits) -> list[Block]:
    """Return report content that lists the fitted equations. Neighbours with equal input ranges share one table."""
    blocks: list[Block] = []
    for equation, next_equation in zip_longest(equations, equations[1:]):
        blocks.append(Paragraph(f"{equation.model}, for {equation.label} (size {equation.size}):"))
        blocks += _build_indented_equation_lines(equation.lines) + _build_equation_notes(equation)
        blocks += _build_regression_blocks(equation, units)
        if next_equation is None or equation.ranges != next_equation.ranges:
            blocks.append(_build_valid_input_range_table(equation, "the above hold for"))
    return blocks


def _build_indented_equation_lines(lines: Sequence[str]) -> list[Block]:
    return [FormulaLine(f"    {line}") for line in lines]


def _build_valid_input_range_table(equation: TrainedEquation, header: str) -> TextTable:
    rows = [[label, _round_range_text(values)] for label, values in equation.ranges.items()]
    return TextTable([header, "values"], rows, n_label_columns=2)


def _round_range_text(text: str) -> str:
    """Round the ends of a range "low to high", which the equation's files give to ten digits. Keep other text."""
    try:
        low, high = map(float, text.split(" to "))
    except ValueError:  # categories, or the sum of a mixture
        return text
    return f"{format_rounded(low)} to {format_rounded(high)}"


def _build_regression_blocks(equation: TrainedEquation, units: ColumnUnits) -> list[Block]:
    """Return the coefficient and ANOVA tables of a regression equation, or nothing for any other equation."""
    if not (equation.coefficients and equation.anova):
        return []
    unit = None if equation.on_logs else units.get_unit(equation.output)
    return [
        _build_coding_note(equation),
        _build_regression_coefficient_table(equation.coefficients, unit),
        Paragraph(ANOVA_NOTE, "note"),
        _build_anova_table(equation.anova, unit),
        *_build_lack_of_fit_blocks(equation.anova),
    ]


def _build_equation_notes(equation: TrainedEquation) -> list[Block]:
    """Return report warnings and notes on a fitted equation, such as that it is constant or was fitted to logs."""
    blocks: list[Block] = []
    if equation.is_constant:
        text = f"This equation uses no input: it gives every mix the same {equation.output}."
        blocks.append(Paragraph(text, "caution"))
    if equation.on_logs:
        text = "It was fitted to logs, and its coefficients and errors are for what is in exp()."
        blocks.append(Paragraph(text, "note"))
    if not equation.fits_excel:
        blocks.append(Paragraph("This equation is too long for one Excel cell. Allow it fewer terms.", "caution"))
    if equation.created == 0:
        blocks.append(Paragraph("No created variable passed, so this is a straight-line fit.", "note"))
    elif equation.created and equation.threshold is not None:
        count_text = format_count(equation.created, "created variable")
        blocks.append(Paragraph(f"Kept {count_text} with R² above {equation.threshold:.2f}.", "note"))
    if equation.constants:
        constants = ", ".join(f"{name} = {format_setting(value)}" for name, value in equation.constants.items())
        blocks.append(Paragraph(f"Fitted constants: {constants}.", "note"))
    return blocks


def _format_p_value(p: float | None) -> str:
    if p is None:
        return ""
    return "< 0.0001" if p < 1e-4 else f"{p:.4f}"


def _build_coding_note(equation: TrainedEquation) -> Paragraph:
    """Return a note that the coefficient table uses inputs scaled to [-1, 1], whereas the equation uses real units."""
    parts = f"{format_list(equation.mixture)} as proportions, and other " if equation.mixture else ""
    text = (
        "The equation is in real units: put each input in as it is measured. Only the table of coefficients below is "
        f"coded, with {parts}inputs scaled from −1 to 1, so that the sizes of its terms can be compared."
    )
    if equation.selected:
        text += " The terms were selected on these same data, so their p-values are too small."
    return Paragraph(text, "note")


def _build_regression_coefficient_table(coefficients: Sequence[CoefficientRow], unit: str | None) -> TextTable:
    rows = []
    for row in coefficients:
        estimate = [format_number(row["coefficient"], 4), format_number(row["standard_error"])]
        rows.append([row["term"], *estimate, _format_p_value(row["p"])])
    headers = ["term", format_unit_label("coded coefficient", unit), format_unit_label("standard error", unit), "p"]
    return TextTable(headers, rows)


def _build_anova_table(anova: Sequence[AnovaRow], unit: str | None) -> TextTable:
    rows = []
    for row in anova:
        sum_of_squares, mean_square = format_number(row["sum_of_squares"], 4), format_number(row["mean_square"], 4)
        f_ratio = "" if row["f"] is None else format_number(row["f"])
        rows.append([row["source"], sum_of_squares, str(row["df"]), mean_square, f_ratio, _format_p_value(row["p"])])
    squared_unit = f", ({unit})²" if unit else ""
    return TextTable(["source", f"sum of squares{squared_unit}", "df", f"mean square{squared_unit}", "F", "p"], rows)


def _build_lack_of_fit_blocks(anova: Sequence[AnovaRow]) -> list[Block]:
    """Return a remark if the lack-of-fit test in `anova` is significant or could not be made."""
    p = next((row["p"] for row in anova if row["source"] == "lack of fit"), None)
    if p is None:
        return [Paragraph("Lack of fit cannot be tested: that needs replicates, and spare conditions.", "note")]
    if p < SIGNIFICANCE_LEVEL:
        reason = "the surface misses by more than replicates differ, so the standard errors above are too small"
        return [Paragraph(f"Lack of fit is significant: {reason}.", "caution")]
    return []


def build_equations_chapter(train_result: TrainResult, scores: EvaluateResult, units: ColumnUnits) -> Chapter:
    """Return the chapter with the best equation for each output. The other equations are in a collapsible section."""
    blocks: list[Block] = []
    tables: list[Block] = []
    other_blocks: list[Block] = []
    for output in dict.fromkeys(equation.output for equation in train_result.equations):
        best, *rest = _rank_equations(train_result, scores, output)
        blocks += _build_best_equation_blocks(best, len(rest), scores, units)
        if regression := _build_regression_blocks(best, units):
            tables += [_build_equation_heading(best), *regression]
        for equation in rest:
            other_blocks += _build_scored_equation(equation, scores, units)
            other_blocks += [*_build_equation_notes(equation), *_build_regression_blocks(equation, units)]
            if equation.ranges == best.ranges:
                other_blocks.append(Paragraph(SAME_RANGES_NOTE, "note"))
            else:
                other_blocks.append(_build_valid_input_range_table(equation, "it holds for"))
    images: list[Block] = [*select_images(train_result.figures, *list_equation_figure_prefixes(train_result))]
    sections = {"Coefficients and ANOVA": tables, "Other equations": other_blocks, "Equation searches": images}
    return Chapter("Best equations", blocks, build_sections(sections))


def list_equation_figure_prefixes(train_result: TrainResult) -> list[str]:
    """Return the file path prefixes of the fitted equations' figures: error-size fronts and GMDH networks."""
    return [f"{equation.folder}/{kind}" for equation in train_result.equations for kind in EQUATION_FIGURE_PREFIXES]


def _rank_equations(train_result: TrainResult, scores: EvaluateResult, output: str) -> list[TrainedEquation]:
    """Return the equations for `output` in ascending order of held-out RMSE, with the unscored ones last."""

    def get_held_out_rmse(equation: TrainedEquation) -> float:
        score = scores.get_scores(equation.model, "honest").get(output)
        return score.rmse if score and math.isfinite(score.rmse) else math.inf

    return sorted((equation for equation in train_result.equations if equation.output == output), key=get_held_out_rmse)


def _build_equation_heading(equation: TrainedEquation) -> HeadingBlock:
    return HeadingBlock(f"{equation.label}, by the model “{equation.model}”")


def _build_scored_equation(equation: TrainedEquation, scores: EvaluateResult, units: ColumnUnits) -> list[Block]:
    """Return the report content for one fitted equation: its heading, formula and held-out error."""
    lines = _build_indented_equation_lines(equation.short_lines or equation.lines)
    return [_build_equation_heading(equation), *lines, *_build_equation_error_blocks(equation, scores, units)]


def _build_best_equation_blocks(
    equation: TrainedEquation, n_others: int, scores: EvaluateResult, units: ColumnUnits
) -> list[Block]:
    """Return report content on an output's most accurate equation, with its valid ranges and spreadsheet formula."""
    blocks, output = _build_scored_equation(equation, scores, units), equation.output
    messages = [f"Of the {n_others + 1} equations for {output}, it has the least error."] if n_others else []
    score, linear_score = (scores.get_scores(model, "honest").get(output) for model in (equation.model, "linear"))
    if score and linear_score and linear_score.rmse < score.rmse:
        messages.append("A plain straight-line fit did at least as well.")
    if messages:
        blocks.append(Paragraph(" ".join(messages)))
    is_clamped = any(clamp in equation.lines[-1] for clamp in ("= min(", "= max("))
    units_note = Paragraph(f"{REAL_UNITS_NOTE} {CLAMP_NOTE}" if is_clamped else REAL_UNITS_NOTE)
    blocks += [*_build_equation_notes(equation), units_note, _build_valid_input_range_table(equation, "it holds for")]
    if equation.spreadsheet and equation.fits_excel:
        blocks.append(Paragraph(SPREADSHEET_NOTE.format(path=equation.spreadsheet)))
        blocks.append(SpreadsheetCells(equation.spreadsheet, f"Spreadsheet cells for {output}"))
    return blocks


def _build_equation_error_blocks(equation: TrainedEquation, scores: EvaluateResult, units: ColumnUnits) -> list[Block]:
    """Return text on an equation's held-out error and size, and a warning unless it clearly beats the mean baseline."""
    output = equation.output
    score = scores.get_scores(equation.model, "honest").get(output)
    if score is None:
        return []
    clean_score = scores.get_scores(equation.model, NO_OUTLIERS_PROTOCOL).get(output)
    text = describe_typical_error(score, clean_score, units.get_unit(output), "this model")
    if score.r2 is not None:
        text += f" Its R² there is {score.r2:z.2f}, where 1 is perfect."
    text += f" Its size is {equation.size} numbers, names and operations."
    blocks: list[Block] = [Paragraph(text)]
    skill = (clean_score or score).skill
    if skill and skill != Skill.CLEAR:
        blocks.append(Paragraph(f"It is {skill}.", "caution"))
    return blocks
