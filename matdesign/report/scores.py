"""Report blocks for the result of `evaluate`: held-out errors, the leaderboard, and warnings about the models."""

from collections.abc import Collection, Sequence

from matdesign.config.base import NO_OUTLIERS_PROTOCOL, Skill
from matdesign.errors import format_line_numbers, format_list
from matdesign.report import numbers
from matdesign.report.blocks import BASELINES_NOTE, MAE_NOTE, R2_NOTE, RMSE_NOTE, Block, Chapter, Paragraph, TextTable
from matdesign.report.numbers import ColumnUnits, format_difference, format_number, format_whole_percent
from matdesign.report.priors import list_prior_conflicts
from matdesign.results.analysis import AblationEffect, EvaluateResult, HeldOutScore
from matdesign.results.data import OutlierRecord

EARLY_AGES_NOTE = "That was at the early ages tested."
MAX_OUTLIER_MESSAGES = 5
PROTOCOL_HEADERS = {NO_OUTLIERS_PROTOCOL: "R² without suspects", "split": "split R²", "paper": "paper R²"}
SHIFT_LEAKAGE_NOTE = (
    "The round in which to look for a shift was found from the whole table. Each refit tested and sized it anew."
)
LEAKAGE_WARNINGS = {
    "split": "Split R² is from the table's own folds, which train on the very mixes that they test. Do not rely on it.",
    "paper": "Paper R² enriches first and splits rows at random, so it tests on near-copies. Do not rely on it.",
}


def _format_mae(score: HeldOutScore, unit: str | None) -> str:
    return format_difference(score.mae, unit, log_scale=score.scale == "log")


def describe_typical_error(
    score: HeldOutScore, clean_score: HeldOutScore | None, unit: str | None, subject: str = "the model"
) -> str:
    """Return a sentence on a model's held-out MAE, with and without any outliers, and its interval coverage."""
    intro = f"On mixes that it had not seen, {subject}"
    if score.scale == "pass_fail":
        probability = numbers.format_probability(1 - score.mae)
        return f"{intro} gave the true outcome of {score.output} a chance of {probability} on average."
    clean_text = f" ({_format_mae(clean_score, unit)} without the suspects)" if clean_score else ""
    coverage = f"{format_whole_percent(score.coverage)} of specimens fell inside its 90 % intervals"
    return f"{intro} missed {score.output} by {_format_mae(score, unit)} on average{clean_text}, and {coverage}."


def build_accuracy_blocks(
    result: EvaluateResult, model: str, forecast: Collection[str], units: ColumnUnits
) -> list[Block]:
    """Return a report paragraph per output on one model's held-out error, compared with other models' errors."""
    leaderboard_note = " The leaderboard has the others." if len(result.models) > 1 else ""
    blocks: list[Block] = [Paragraph(f"This is about the model named “{model}”.{leaderboard_note}")]
    clean_scores = result.get_scores(model, NO_OUTLIERS_PROTOCOL)
    for output, score in result.get_scores(model, "honest").items():
        messages = [describe_typical_error(score, clean_scores.get(output), units.get_unit(output))]
        if output in forecast:
            messages.append(EARLY_AGES_NOTE)
        blocks.append(Paragraph(" ".join(messages + _describe_other_models(result, score, units.get_unit(output)))))
    return blocks


def _describe_other_models(result: EvaluateResult, score: HeldOutScore, unit: str | None) -> list[str]:
    """Return sentences that give, for comparison, the MAE of the mean baseline and of any clearly better model."""
    if score.scale == "pass_fail":
        return []
    other_scores = [other for other in result.metrics if (other.output, other.protocol) == (score.output, "honest")]
    messages = []
    for other in sorted(other_scores, key=lambda other: other.model != "mean"):
        if other.model == "mean" != score.model:
            messages.append(f"Guessing the average would miss by {_format_mae(other, unit)}.")
        elif other.rank == "best" and score.rank == "worse":
            name = "A straight-line fit" if other.model == "linear" else f"The model “{other.model}”"
            messages.append(f"{name} did clearly better, and missed by {_format_mae(other, unit)}.")
    return messages


def build_evaluate_chapter(result: EvaluateResult, units: ColumnUnits) -> Chapter:
    """Return the report chapter on held-out errors: the model leaderboard, ablations and warnings."""
    blocks = build_outlier_warnings(result.suspects) + build_leaderboard_blocks(result, units)
    blocks += build_ablation_blocks(result) + build_skill_warnings(result, result.models)
    return Chapter("Error on unseen mixes", blocks)


def build_leaderboard_blocks(result: EvaluateResult, units: ColumnUnits) -> list[Block]:
    """Return the table of every model's held-out scores, with the notes and warnings that explain it."""
    protocols = {score.protocol for score in result.metrics}
    has_log_scale = any(score.scale == "log" for score in result.metrics)
    log_note = ", or in powers of ten where it says log10" if has_log_scale else ""
    return [
        Paragraph(f"Specimens were predicted by models refitted without their mixes, {result.scheme}."),
        *([Paragraph(SHIFT_LEAKAGE_NOTE)] if result.rounds and result.rounds.has_shift else []),
        Paragraph("Coverage is the share inside their 90 % intervals; a tied model is within chance of the best."),
        _build_leaderboard(result.metrics, units),
        Paragraph(f"{MAE_NOTE} {RMSE_NOTE} Both are in the output's unit{log_note}.", "note"),
        Paragraph(R2_NOTE, "note"),
        Paragraph(BASELINES_NOTE, "note"),
        *(Paragraph(warning, "caution") for protocol, warning in LEAKAGE_WARNINGS.items() if protocol in protocols),
    ]


def build_ablation_blocks(result: EvaluateResult) -> list[Block]:
    """Return paragraphs on how synthetic rows and the pretrained prior changed held-out RMSE, and prior conflicts."""
    return [
        *(_build_ablation_paragraph(effect, "enriching") for effect in result.enrichment),
        *(_build_ablation_paragraph(effect, "giving the prior to") for effect in result.prior),
        *(Paragraph(warning, "caution") for warning in list_prior_conflicts(result.prior_weights)),
    ]


def _format_r2(value: float | None) -> str:
    return "–" if value is None else f"{value:z.2f}"


def build_outlier_warnings(outliers: Sequence[OutlierRecord]) -> list[Block]:
    """Return a warning for each of the first `MAX_OUTLIER_MESSAGES` outliers, and one that locates all the others."""
    messages = [outlier.message for outlier in outliers[:MAX_OUTLIER_MESSAGES]]
    if rest := outliers[MAX_OUTLIER_MESSAGES:]:
        locations = format_list(dict.fromkeys(outlier.place for outlier in rest if outlier.place))
        lines = (line for outlier in rest for line in outlier.lines)
        messages.append(f"Check {locations or format_line_numbers(lines)} likewise.")
    return [Paragraph(message, "caution") for message in messages]


def _build_leaderboard(metrics: Sequence[HeldOutScore], units: ColumnUnits) -> TextTable:
    """Return the table of scores by output, with the models in ascending order of held-out RMSE."""
    r2 = {(score.protocol, score.model, score.output): score.r2 for score in metrics}
    other_protocols = [name for name in PROTOCOL_HEADERS if any(score.protocol == name for score in metrics)]
    honest_scores = sorted((score for score in metrics if score.protocol == "honest"), key=lambda score: score.rmse)
    rows = []
    for output in dict.fromkeys(score.output for score in metrics):
        for score in honest_scores:
            if score.output == output:
                other_r2 = [_format_r2(r2.get((protocol, score.model, output))) for protocol in other_protocols]
                rows.append(_format_score_cells(score, units) + other_r2)
    headers = ["output", "model", "rank", "R²", "R² range", "RMSE", "MAE", "coverage"]
    return TextTable(headers + [PROTOCOL_HEADERS[protocol] for protocol in other_protocols], rows, n_label_columns=3)


def _format_score_cells(score: HeldOutScore, units: ColumnUnits) -> list[str]:
    """Return one leaderboard row: the output, model, rank, R² and its interval, RMSE, MAE and coverage."""
    label = units.format_label(score.output)
    return [
        f"log10 {label}" if score.scale == "log" else label,
        score.model,
        score.rank or "–",
        _format_r2(score.r2),
        f"{_format_r2(score.r2_low)} to {_format_r2(score.r2_high)}",
        format_number(score.rmse),
        format_number(score.mae),
        "–" if score.scale == "pass_fail" else format_whole_percent(score.coverage),
    ]


def _build_ablation_paragraph(effect: AblationEffect, action: str) -> Paragraph:
    """Return a paragraph on how adding synthetic rows or a prior changed one model's RMSE for one output."""
    change = ""
    if effect.high is not None:
        change = f": RMSE {effect.rmse_change:+.0%}, within {effect.low:+.0%} to {effect.high:+.0%}".replace("%", " %")
    return Paragraph(f"For {effect.output}, {action} {effect.model} {effect.effect}{change}.")


def build_skill_warnings(result: EvaluateResult, models: Collection[str]) -> list[Block]:
    """Return warnings for models that do not clearly beat the mean, or whose errors an unused data column explains."""
    # Where an output has suspects, the skill is taken from its score without them.
    skills = {(score.model, score.output): score.skill for score in result.metrics if score.skill}
    messages = [
        f"For {output}, {model} is {skill}."
        for (model, output), skill in skills.items()
        if skill != Skill.CLEAR and model in models and model != "mean"
    ]
    # A trend along the rows is tested too loosely to be reported, except where it affects a design.
    effects = [effect for effect in result.unread_effects if effect.model in models and not effect.is_trend]
    messages += {(effect.output, effect.column): effect.message for effect in effects[::-1]}.values()
    return [Paragraph(message, "caution") for message in messages]
