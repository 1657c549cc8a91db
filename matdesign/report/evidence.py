"""Report text for the evidence behind a verdict, for shortfalls, and for the comparison with the current mix."""

from collections.abc import Sequence

from matdesign.config.base import Skill
from matdesign.errors import format_count, format_list
from matdesign.report.blocks import Block, Paragraph, TextTable
from matdesign.report.numbers import append_unit, format_difference, format_number, format_probability, join_with_and
from matdesign.results import design

MAX_BLEND_PARTS = 5
SAME_MIX_DISTANCE = 0.01  # fraction of each input's range within which a mix differs from a blend only by rounding
SAME_YIELD_TOLERANCE = 0.005


def build_evidence_blocks(best: design.BestMix) -> list[Block]:
    """Return report notes on the evidence that supports the best mix, such as model accuracy and tested mixes."""
    if best.evidence is None:
        return []
    outputs = {output.name: output for output in best.outputs + best.at_other_ages}
    skills = [skill for skill in best.evidence.skills if skill.skill == Skill.CLEAR]
    messages = [_describe_skill(skill, outputs[skill.output]) for skill in skills if skill.rmse is not None]
    messages += [_describe_blend(blend, outputs) for blend in best.evidence.blends]
    if columns := best.evidence.unread_columns:
        quoted = format_list(f'"{column}"' for column in columns)
        messages.append(f"None of these unread columns explains the model's errors: {quoted}.")
    return [Paragraph(message, "note") for message in messages]


def _describe_skill(skill: design.SkillEvidence, output: design.ExpectedOutput) -> str:
    """Return a sentence that compares the held-out RMSE of `output` with that of predicting the mean."""
    errors = (error or 0 for error in (skill.rmse, skill.baseline_rmse))
    rmse, baseline_rmse = (format_difference(error, output.unit, log_scale=output.scale == "log") for error in errors)
    return (
        f"On {format_count(skill.mixes, 'unseen mix')}{skill.location_text}, the RMSE of {skill.output} was {rmse}, "
        f"against {baseline_rmse} for their mean."
    )


def _describe_blend(blend: design.BlendEvidence, outputs: dict[str, design.ExpectedOutput]) -> str:
    """Return a sentence on the convex combination of tested mixes nearest to the best mix, with their results."""
    intro = "It is a blend of tested mixes"
    if blend.distance > SAME_MIX_DISTANCE:
        intro = f"The nearest blend of tested mixes differs by {100 * blend.distance:.0f} % of an input's range"
    elif len(blend.parts) == 1:
        intro = "It is a tested mix"
    parts = []
    for part in blend.parts[:MAX_BLEND_PARTS]:
        measured = [(name, format_number(value)) for name, value in part.measured.items() if value is not None]
        results = [f"{name} {append_unit(value, outputs[name].unit)}" for name, value in measured]
        results_text = f", with {join_with_and(results)}" if results else ""
        parts.append(f"{_format_fraction_as_percent(part.fraction)} of {part.location}{results_text}")
    if rest := [part.fraction for part in blend.parts[MAX_BLEND_PARTS:]]:
        parts.append(f"{_format_fraction_as_percent(sum(rest))} of {format_count(len(rest), 'other')}")
    return f"{intro}: {'; '.join(parts)}."


def _format_fraction_as_percent(fraction: float) -> str:
    return "under 1 %" if fraction < 0.005 else f"{100 * fraction:.0f} %"


def describe_shortfall(shortfall: design.RequirementShortfall) -> str:
    """Return text that says by how much a requirement is missed, and which limits prevent a closer result."""
    amount = "" if shortfall.amount is None else f" by {append_unit(format_number(shortfall.amount), shortfall.unit)}"
    limits = f" It can come no closer, since {'; '.join(shortfall.limited_by)}." if shortfall.limited_by else ""
    return f"It is expected to miss {shortfall.source}{amount}.{limits}"


def build_current_mix_blocks(best: design.BestMix) -> list[Block]:
    """Return report content that compares the best mix with the mix currently in use, if the spec gives one."""
    current = best.current
    if current is None:
        return []
    rows = [_format_change_row(change) for change in current.changes if change.saved is not None or best.has_skill]
    blocks: list[Block] = [TextTable(["against the current mix", "current", "this mix", "change"], rows)]
    if best.has_skill and (text := _describe_current_probabilities(current, has_requirements=bool(best.requirements))):
        blocks.append(Paragraph(text))
    if current.extrapolated:
        blocks.append(Paragraph("The current mix is unlike those tested, so its results are a guess.", "note"))
    if current.relative_yield and abs(current.relative_yield - 1) > SAME_YIELD_TOLERANCE:
        blocks.append(Paragraph(_describe_yield_difference(current.changes, current.relative_yield), "note"))
    return blocks


def _describe_yield_difference(changes: Sequence[design.ValueChange], relative_yield: float) -> str:
    """Return text on how the current and best mixes differ in volume yielded, restating savings for equal volumes."""
    gap_text = f"{100 * abs(relative_yield - 1):.1f} % {'more' if relative_yield > 1 else 'less'}"
    savings = [
        f"{_format_saving(change.current / relative_yield, change.best, change.unit)} in {change.name}"
        for change in changes
        if change.name in design.SAVINGS_COLUMNS
    ]
    savings_text = f" For the same volume, this mix {format_list(savings)}." if savings else ""
    return f"The current mix yields {gap_text} concrete.{savings_text}"


def _format_saving(current: float, best: float, unit: str | None) -> str:
    """Format the change in a quantity from the current mix to the best mix, as in "saves 12.0 kg (4 %)"."""
    amount = append_unit(format_number(abs(current - best)), unit)
    percent_text = f" ({100 * abs(1 - best / current):.0f} %)" if current else ""
    return f"{'saves' if current >= best else 'adds'} {amount}{percent_text}"


def _format_change_row(change: design.ValueChange) -> list[str]:
    """Return the cells that compare one quantity between the current mix and the best mix."""
    digits = 3 if change.saved is None else 4
    values = [append_unit(format_number(value, digits), change.unit) for value in (change.current, change.best)]
    if change.saved is None:
        return [f"{change.name}, expected", *values, f"{format_probability(change.no_lower or 0)} chance of no less"]
    return [change.name, *values, _format_saving(change.current, change.best, change.unit)]


def _describe_current_probabilities(current: design.CurrentMixComparison, *, has_requirements: bool) -> str:
    """Describe the probabilities that the best mix is no weaker than the mix in use, and that the latter passes."""
    messages = []
    if current.no_weaker is not None:
        percent = format_probability(current.no_weaker)
        messages.append(f"The chance that a batch of this mix is no weaker than one of the current mix is {percent}.")
    if has_requirements:
        percent = format_probability(current.probability)
        messages.append(f"The current mix has a chance of {percent} of meeting every requirement.")
    return " ".join(messages)
