"""The chapter on how the table was read, and the warnings about the table that even a quiet run prints."""

from matdesign.errors import format_count, format_list
from matdesign.report.blocks import Chapter, Paragraph, TextTable
from matdesign.report.campaign import list_shift_warnings
from matdesign.report.numbers import append_unit, format_number, format_rounded, format_setting
from matdesign.report.priors import build_prior_match_blocks, list_prior_conflicts
from matdesign.results.data import ColumnSummary, DataResult, YieldSummary
from matdesign.results.stages import StageResults

SCALE_LABELS = {"log": "log scale", "pass_fail": "pass or fail"}


def build_data_chapter(result: DataResult) -> Chapter:
    """Return the report chapter on the dataset: its counts (always first), columns, fixed sums or ratios and yields."""
    counts = {"specimen": result.specimens, "condition": result.conditions, "mix": result.mixes, "fold": result.folds}
    if result.rounds > 1:
        counts["round"] = result.rounds
    intro = Paragraph(f"{result.source}: {format_list(format_count(count, noun) for noun, count in counts.items())}.")
    rows = [[*_describe_column(c), str(result.specimens if c.n is None else c.n)] for c in result.columns]
    table = TextTable(["name", "role", "read from", "values", "n"], rows, n_label_columns=4)
    relations = [Paragraph(f"The table keeps {relation}, and so will every mix.") for relation in result.relations]
    yields = [Paragraph(_describe_yields(result.yields))] if result.yields else []
    return Chapter("Data", [intro, table, *relations, *yields, *build_prior_match_blocks(result.prior)])


def _describe_yields(yields: YieldSummary) -> str:
    """Return text on the volumes that the tested mixes yield, and on the volume that new mixes are batched to."""
    median, low, high = (format_number(volume, 4) for volume in (yields.median, yields.low, yields.high))
    range_text = "" if low == high else f" at the median, from {low} to {high}"
    target = f" Every new mix will be batched to {format_setting(yields.kept)} {yields.unit}." if yields.kept else ""
    return f"With their air, the tested mixes yield {median} {yields.unit}{range_text}.{target}"


def _describe_column(column: ColumnSummary) -> list[str]:
    """Return a report table row for one data column: its name, role, source and range of values."""
    roles = [column.role]
    if column.fresh:
        roles.append("fresh")
    if column.scale in SCALE_LABELS:
        roles.append(SCALE_LABELS[column.scale])
    source = column.formula or format_list(column.headers) or "the outputs' ages"
    if column.min is None or column.max is None:
        values = format_list(column.categories or ())
    else:
        low, high = format_rounded(column.min), format_rounded(column.max)
        values = append_unit(low if low == high else f"{low} to {high}", column.unit)
    return [column.name, format_list(roles), "materials" if column.from_materials else source, values]


def collect_table_warnings(results: StageResults) -> list[str]:
    """Return a run's warnings on its data, in order: unread sheets, round offsets, outliers, other, prior conflicts."""
    outliers, weights = [], []
    if "evaluate" in results:
        outliers, weights = list(results.evaluate.suspects), results.evaluate.prior_weights
    if "train" in results:
        outliers += [entry for choices in reversed(results.train.choices.values()) for entry in choices.suspects]
        weights = [entry for choices in results.train.choices.values() for entry in choices.prior]
    # Each outlier is reported once. The last message wins, which is that of the first model trained without it.
    model_outliers = [entry for entry in outliers if entry.reason == "model"]
    messages = {(tuple(entry.lines), entry.place, entry.name): entry.message for entry in model_outliers}
    conflicts = dict.fromkeys(list_prior_conflicts(weights))
    sheet_warnings = [sheet.message for sheet in results.data.unread_sheets]
    other_warnings = [warning for warning in results.data.warnings if warning not in sheet_warnings]
    return [*sheet_warnings, *list_shift_warnings(results.rounds), *messages.values(), *other_warnings, *conflicts]
