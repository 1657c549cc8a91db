"""The `enrich` stage: runs each enrichment chain, and writes its table and diagnostics."""

import numpy as np
import pandas as pd
from scipy.stats import shapiro

from matdesign.data.training_set import ORIGINS, FitTask, TrainingSet
from matdesign.pipeline.enrichment.base import EnrichedData
from matdesign.pipeline.enrichment.chain import compare_synthetic_moments, compute_replicate_deviations, enrich_table
from matdesign.pipeline.members import FitContext
from matdesign.report.figures.data import plot_normal_quantiles, plot_synthetic_rows, plot_synthetic_similarity
from matdesign.results.data import ChainSummary, EnrichResult, McmcChainSummary
from matdesign.utils.arrays import derive_seed
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.registry import StatusHook
from matdesign.workflow.stages.files import StageFiles

MAX_SHAPIRO_SAMPLES = 5000


def run_enrich_stage(
    dataset: ExperimentData, context: FitContext, files: StageFiles, set_status: StatusHook
) -> EnrichResult:
    """Run each enrichment chain on the table, and test the replicates for normality."""
    spec, data = dataset.spec, dataset.table.data
    chains = {}
    for name, chain in spec.chains.items():
        set_status(f"Enriching with {name}")
        task = FitTask(data, derive_seed(spec.seed, "enrich", name), record_trace=True)
        enrichment = enrich_table(chain, task, context)
        _write_chain(files, name, enrichment)
        chains[name] = _summarize_chain(enrichment)
    if deviations := compute_replicate_deviations(data):
        caption = "Replicate scatter follows the line if it is normal."
        files.add_figure("enrich/normality", plot_normal_quantiles(data.columns.outputs, deviations), caption)
    p_values = {name: shapiro(values[:MAX_SHAPIRO_SAMPLES]).pvalue for name, values in deviations.items()}
    return EnrichResult(chains=chains, normality=p_values, figures=files.captions)


def _write_chain(files: StageFiles, name: str, enrichment: EnrichedData) -> None:
    data = enrichment.data
    files.add_table(f"enrich/{name}", _build_rows_table(data))
    if enrichment.diagnostics is not None:
        files.add_table(f"enrich/{name}/diagnostics", enrichment.diagnostics)
    if data.origin.any():
        similarity = compare_synthetic_moments(data)
        files.add_table(f"enrich/{name}/likeness", similarity)
        caption = f"{name}: the made rows nearest each tested condition, against its specimens."
        figure = plot_synthetic_similarity(data.columns.outputs, similarity)
        files.add_figure(f"enrich/{name}/likeness", figure, caption)
        files.add_figure(f"enrich/{name}/draws", plot_synthetic_rows(data), f"{name}: rows by tested mix.")


def _build_rows_table(data: TrainingSet) -> pd.DataFrame:
    """Return the features, outputs, formulas and origin of each row of `data`."""
    columns = data.columns
    batched_values = columns.compute_batched_values(data.inputs)
    column_values = columns.decode_features(data.features)
    column_values |= {column.name: values for column, values in zip(columns.outputs, data.outputs.T, strict=True)}
    column_values |= {column.name: batched_values[column.name] for column in columns.formulas}
    return pd.DataFrame(column_values | {"origin": np.array(ORIGINS)[data.origin]})


def _summarize_chain(enrichment: EnrichedData) -> ChainSummary:
    counts = np.bincount(enrichment.data.origin).tolist()
    rows = {origin: count for origin, count in zip(ORIGINS, counts, strict=False) if count}
    diagnostics = enrichment.diagnostics
    if diagnostics is None:
        return ChainSummary(rows=rows, notes=enrichment.notes)
    return McmcChainSummary(
        rows=rows,
        notes=enrichment.notes,
        draws=int(diagnostics["draws"].sum()),
        rhat=diagnostics["rhat"].max(),
        effective_size=diagnostics["effective_size"].min(),
    )
