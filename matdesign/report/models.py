"""Report chapters for the results of `enrich`, `krige` and `train`."""

from matdesign.errors import format_list
from matdesign.report.blocks import R_HAT_NOTE, Block, Chapter, Paragraph, TextTable
from matdesign.report.equations import SIGNIFICANCE_LEVEL, build_equation_blocks
from matdesign.report.numbers import ColumnUnits, format_difference, format_number
from matdesign.report.priors import describe_prior_weights
from matdesign.results.data import ChainSummary, EnrichResult, McmcChainSummary
from matdesign.results.models import HeteroscedasticNoise, KrigeResult, ModelChoices, TrainResult

MIN_NOISE_PROBABILITY = 0.95
KRIGING_SD_NOTE = (
    "These are standard deviations: of the surface about its trend, of batches of one mix, "
    "and of specimens of one batch."
)


def build_enrich_chapter(result: EnrichResult) -> Chapter:
    """Return the report chapter on data augmentation: synthetic row counts, and normality tests of replicates."""
    blocks: list[Block] = []
    for name, chain in result.chains.items():
        blocks.append(Paragraph(f"{name}: {_describe_chain_rows(chain)}"))
        blocks += [Paragraph(note, "note") for note in chain.notes]
    for output, p_value in result.normality.items():
        verdict = "is not normal" if p_value < SIGNIFICANCE_LEVEL else "passes as normal"
        blocks.append(Paragraph(f"The replicate scatter of {output} {verdict} (Shapiro–Wilk p = {p_value:.2g})."))
    blocks.append(Paragraph("Made rows are not measurements. `evaluate` says whether they help a model."))
    return Chapter("Enrichment", blocks)


def _describe_chain_rows(chain: ChainSummary) -> str:
    """Return text on the measured and synthetic row counts after data augmentation, with any MCMC diagnostics."""
    counts = format_list(f"{count:,} {origin}" for origin, count in chain.rows.items())
    text = f"rows by origin are {counts}."
    if isinstance(chain, McmcChainSummary):
        text += f" Of {chain.draws:,} draws kept, the worst R-hat is {chain.rhat:.3f} "
        text += f"and the least effective size {chain.effective_size:,.0f}. {R_HAT_NOTE}"
    return text


def build_krige_chapter(result: KrigeResult, units: ColumnUnits) -> Chapter:
    """Return the report chapter on the kriging fit: its trend, kernel, and signal and noise standard deviations."""
    intro = Paragraph(f"A {result.trend} trend with the {result.kernel} correlation.")
    rows = []
    for output, parameters in result.parameters.items():
        label, batch_sd, specimen_sd = units.format_label(output), parameters.batch_sd, parameters.specimen_sd
        if parameters.replicated:
            noise = [format_number(batch_sd), format_number(specimen_sd)]
        else:  # without replicates, the two variances cannot be separated
            noise = [format_number((batch_sd**2 + specimen_sd**2) ** 0.5), "in batch sd"]
        name = f"ln {label}" if parameters.log_reference else label
        rows.append([name, format_number(parameters.process_sd), *noise])
    table = TextTable(["output", "process sd", "batch sd", "specimen sd"], rows)
    return Chapter("Kriging", [intro, table, Paragraph(KRIGING_SD_NOTE, "note")])


def build_train_chapter(result: TrainResult, units: ColumnUnits) -> Chapter:
    """Return the report chapter on the trained models, their noise estimates and their fitted equations."""
    blocks = build_model_blocks(result) + build_noise_blocks(result, units)
    return Chapter("Models", blocks + build_equation_blocks(result.equations, units))


def build_noise_blocks(result: TrainResult, units: ColumnUnits) -> list[Block]:
    """Return a paragraph for each output whose replicate noise depends on the mix."""
    return [Paragraph(_describe_varying_noise(noise, units)) for noise in result.scatter]


def _describe_varying_noise(noise: HeteroscedasticNoise, units: ColumnUnits) -> str:
    """Return a sentence on how much an output's replicate noise varies between mixes, and with which input."""
    verb = "depends" if noise.chance >= MIN_NOISE_PROBABILITY else "probably depends"
    if noise.is_cv:
        range_text = f"CV runs from {format_number(100 * noise.least, 2)} to {format_number(100 * noise.most, 2)} %"
    else:
        max_text = format_difference(noise.most, units.get_unit(noise.output))
        range_text = f"standard deviation runs from {format_number(noise.least, 2)} to {max_text}"
    if trend := noise.trend:
        direction = "larger" if trend.rises else "smaller"
        range_text += f", and is {direction} where {trend.name} is {trend.category or 'higher'}"
    return f"The scatter of {noise.output} {verb} on the mix: among specimens of one batch, its {range_text}."


def build_model_blocks(result: TrainResult) -> list[Block]:
    """Return report paragraphs that list the trained models, and the inputs and settings that each selected."""
    models = format_list(name if name == kind else f"{name} ({kind})" for name, kind in result.models.items())
    blocks: list[Block] = [Paragraph(f"Trained on all the data: {models}.")]
    for name, choices in result.choices.items():
        blocks += [Paragraph(note, "note") for note in _describe_model_choices(name, choices)]
    return blocks


def _describe_model_choices(name: str, choices: ModelChoices) -> list[str]:
    """Return notes on the model's selected inputs, outliers, prior weights, tuned settings and parameter count."""
    notes = [f"{name} predicts {output} from {format_list(inputs)}." for output, inputs in choices.inputs.items()]
    notes += [outlier.message for outlier in choices.suspects if outlier.reason == "model"]
    notes += describe_prior_weights(name, choices.prior)
    if choices.tuned:
        settings = format_list(f"{key} {value}" for key, value in choices.tuned.items())
        notes.append(f"{name} is tuned to {settings}.")
    if choices.parameters is not None:
        notes.append(f"Each member of {name} has {choices.parameters:,} parameters.")
    return notes
