"""Report blocks for a prior: its summary card, and how a run used it."""

from collections.abc import Sequence

from matdesign.errors import format_count, format_list
from matdesign.materials.specimens import format_age
from matdesign.report import numbers
from matdesign.report.blocks import Block, Chapter, Paragraph, TextTable
from matdesign.results.data import MatchedTest, PriorCard, PriorColumns, PriorWeight


def build_prior_card_chapter(card: PriorCard) -> Chapter:
    """Return the model card of a prior learned from other studies: its sources, inputs, outputs and held-out scores."""
    inputs, outputs, scores = [], [], []
    for entry in card.inputs:
        absent_value = "unknown" if entry.absent is None else numbers.format_setting(entry.absent)
        inputs.append([entry.name, _format_tested_range(entry.low, entry.high, entry.unit), absent_value])
    for output in card.outputs:
        outputs.append([output.name, _format_tested_range(output.low, output.high, output.unit), f"{output.results:,}"])
    for score in card.scores:
        errors = map(numbers.format_number, (score.rmse, score.rmse_of_mean))
        coverage = numbers.format_whole_percent(score.coverage)
        scores.append([score.output, str(score.own_mixes), str(score.studies), *errors, coverage])
    scheme = "one at a time" if card.folds == card.studies else f"in {card.folds} groups"
    method = (
        f"The studies were left out {scheme}, and the prior was learned again each time. It was then given a few of "
        "a study's own mixes, and scored on the rest. RMSE is the median over studies, beside that of a plain mean."
    )
    excluded_rows = format_count(card.rows_set_aside, "row")
    excluded_note = f"{excluded_rows} of the table had no result or no group, or failed data.where."
    blocks: list[Block] = [
        Paragraph(f"Learned from {card.studies:,} studies. It holds none of their rows."),
        *([Paragraph(excluded_note, "caution")] if card.rows_set_aside else []),
        *(Paragraph(source, "note") for source in card.sources),
        TextTable(["input", "range", "in a lab that lacks it"], inputs, n_label_columns=3),
        TextTable(["output", "range", "results"], outputs, n_label_columns=2),
        Paragraph(method),
        TextTable(["output", "own mixes", "studies", "RMSE", "RMSE of the mean", "90 % coverage"], scores),
    ]
    return Chapter(f"Prior {card.name}", blocks)


def _format_tested_range(low: float, high: float, unit: str | None) -> str:
    return numbers.append_unit(numbers.format_setting_range(low, high), unit)


def to_markdown(chapter: Chapter) -> str:
    """Return the title, paragraphs and tables of `chapter` as escaped Markdown. Other blocks are omitted."""

    def escape_markdown(text: str) -> str:
        return " ".join(text.split()).translate({ord(char): f"\\{char}" for char in "\\`*[]<>|"})

    parts = [f"# {escape_markdown(chapter.title)}"]
    for block in chapter.blocks:
        if isinstance(block, TextTable):
            rows = [block.headers, ["---"] * len(block.headers), *block.rows]
            parts.append("\n".join(f"| {' | '.join(map(escape_markdown, row))} |" for row in rows))
        elif isinstance(block, Paragraph):
            parts.append(f"- {escape_markdown(block.text)}" if block.style == "note" else escape_markdown(block.text))
    return "\n\n".join(parts) + "\n"


def _describe_matched_test(test: MatchedTest) -> str:
    """Return a sentence on the curing age and specimen type that the pretrained prior assumes for one output."""
    age = "at each row's age" if test.has_age_input else "at 28 days, since no age is stated"
    if test.age_days is not None:
        age = f"at {format_age(test.age_days)}"
    if test.specimen is None:
        return f"It takes {test.output} {age}; the specimen is not stated, so none is converted."
    conversion = "with no conversion"
    if test.specimen_factor not in (None, 1):
        conversion = f"as {test.specimen_factor:.2f} times the strength on its own specimens"
    return f"It takes {test.output} {age}, on {test.specimen}, {conversion}."


def build_prior_match_blocks(prior: PriorColumns | None) -> list[Block]:
    """Return report content on how the pretrained prior's columns were matched to those of the user's data."""
    if prior is None:
        return []
    rows = [[name, source or "unknown"] for name, source in (prior.inputs | prior.outputs).items() if source != name]
    intro = f"The prior {prior.name} speaks of {format_list(prior.outputs.values())}."
    intro = " ".join([intro, *map(_describe_matched_test, prior.tests)])
    if prior.learned_here:
        intro += f" It knows nothing of {format_list(prior.learned_here)}, which only this table can teach."
    return [Paragraph(intro), *([TextTable(["in the prior", "is here"], rows, n_label_columns=2)] if rows else [])]


def describe_prior_weights(model: str, weights: Sequence[PriorWeight]) -> list[str]:
    """Return a sentence for each output on how much a model relies on the prior learned from other data."""
    notes = []
    for entry in weights:
        if entry.mixes < 1:
            notes.append(f"{model} predicts {entry.output} from the prior alone, so its intervals are wide.")
        elif entry.forecasts:
            notes.append(f"{model} forecasts later ages of {entry.output} from the prior, given the early results.")
        elif entry.weight is None:
            notes.append(f"{model} does not use the prior for {entry.output}: {entry.unused}.")
        else:
            mixes, weight = format_count(entry.mixes, "mix"), numbers.format_whole_percent(entry.weight)
            notes.append(f"With {mixes}, the prior has {weight} of the say in {entry.output}.")
    return notes


def list_prior_conflicts(weights: Sequence[PriorWeight]) -> list[str]:
    """Return a warning for each output whose measurements conflict with the prior learned from other data."""
    return [
        f"The prior does not fit this table's {entry.output}: {'; '.join(entry.misfits)}. "
        f"It has {numbers.format_whole_percent(entry.weight or 0)} of the say. "
        "Check the units and prior.columns, or set prior: none."
        for entry in weights
        if entry.misfits
    ]
