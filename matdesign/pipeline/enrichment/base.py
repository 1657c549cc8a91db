"""The types and helpers that the enrichment steps share."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd
import torch

from matdesign.config.models import KrigingSpec
from matdesign.config.pipeline import MAX_SYNTHETIC_ROWS, KrigingSettings
from matdesign.data.screening.relations import format_relation
from matdesign.data.training_set import ORIGINS, FitTask, TrainingSet, rank_unique_rows
from matdesign.errors import DataError
from matdesign.models.gp.mixture import KrigingModel
from matdesign.models.gp.process import NOISE_VARIANCES
from matdesign.space.constraints import InputConstraints
from matdesign.space.feasibility import find_undeclared_relations
from matdesign.utils.arrays import FloatArray, IntArray

MAX_SYNTHETIC_CELLS = 20_000_000
EQUALITY_TOLERANCE = 0.02  # how far rounded rows may be from an equality, as a fraction of the inputs' ranges


@dataclass(frozen=True)
class EnrichmentContext:
    device: torch.device
    constraints: tuple[str, ...] = ()


@dataclass(frozen=True)
class EnrichedData:
    """A training set with synthetic rows appended, and the notes and diagnostics of the steps that generated them."""

    data: TrainingSet
    notes: list[str] = field(default_factory=list)
    diagnostics: pd.DataFrame | None = None  # of the MCMC chains, if the task records a trace
    kriged_means: FloatArray | None = None  # (kriged rows, outputs)

    def merge_with(self, other: "EnrichedData") -> "EnrichedData":
        """Return the rows of a later augmentation step, with both steps' notes, diagnostics and kriging means."""
        tables = [table for table in (self.diagnostics, other.diagnostics) if table is not None]
        means = [part for part in (self.kriged_means, other.kriged_means) if part is not None]
        notes = list(dict.fromkeys(self.notes + other.notes))
        diagnostics = pd.concat(tables) if tables else None
        return EnrichedData(other.data, notes, diagnostics, np.vstack(means) if means else None)


def check_enriched_size(data: TrainingSet, n_synthetic: int, origin: str) -> None:
    """Raise DataError if adding `n_synthetic` synthetic rows would take the training set over its size limit."""
    max_rows = min(MAX_SYNTHETIC_ROWS, MAX_SYNTHETIC_CELLS // (data.features.shape[1] + data.outputs.shape[1]))
    if (n_rows := len(data) + n_synthetic) > max_rows:
        raise DataError(f"enrich: {origin} would bring the table to {n_rows:,} rows; {max_rows:,} is the most.")


def append_synthetic_rows(
    data: TrainingSet, origin: str, parents: IntArray, outputs: FloatArray, inputs: FloatArray | None = None
) -> TrainingSet:
    """Append synthetic rows to a training set. Each takes its parent row's mix ID and, by default, its inputs."""
    origins = np.full(len(parents), ORIGINS.index(origin))
    synthetic = replace(data.take_rows(parents), outputs=np.maximum(outputs, data.output_floors), origin=origins)
    if inputs is not None:
        condition = data.condition.max() + 1 + rank_unique_rows(inputs)
        synthetic = replace(synthetic, features=data.columns.compute_features(inputs), condition=condition)
    is_usable = np.isfinite(synthetic.features).all(axis=1) & ~np.isnan(outputs).all(axis=1)
    return data.concatenate(synthetic.take_rows(np.flatnonzero(is_usable)))


def add_inferred_relations(data: TrainingSet, constraints: tuple[str, ...]) -> InputConstraints:
    """Return the declared input constraints plus the undeclared relations between inputs in the measured rows."""
    columns, inputs = data.columns, data.drop_synthetic_rows().inputs
    relations = find_undeclared_relations(InputConstraints(columns, constraints), inputs)
    return InputConstraints(columns, (*constraints, *(format_relation(relation, columns) for relation in relations)))


def find_data_equalities(data: TrainingSet, constraints: tuple[str, ...]) -> InputConstraints:
    """Return the equality constraints on the inputs, declared or inferred, that the measured rows satisfy."""
    inputs = data.drop_synthetic_rows().inputs
    tolerance = np.where(data.columns.numeric_mask, EQUALITY_TOLERANCE * np.ptp(inputs, axis=0), 0.0)

    def is_satisfied_by_all_rows(source: str) -> bool:
        return bool(InputConstraints(data.columns, (source,)).is_nearly_feasible(inputs, tolerance).all())

    declared = InputConstraints(data.columns, constraints).equalities.sources
    return add_inferred_relations(data, tuple(filter(is_satisfied_by_all_rows, declared)))


@dataclass(frozen=True)
class ReplicateMoments:
    """Sample moments of each condition. Arrays are (conditions, outputs), with NaN where specimens are too few."""

    rows: IntArray  # (conditions,) the first row of each
    means: FloatArray
    variances: FloatArray
    counts: FloatArray

    @classmethod
    def from_rows(cls, data: TrainingSet) -> "ReplicateMoments":
        """Compute each output's mean, sample variance and specimen count in each replicate group."""
        grouped = pd.DataFrame(data.deduplicate_fresh_outputs()).groupby(data.condition)
        means, variances = grouped.mean().to_numpy(), grouped.var().to_numpy(copy=True)
        # A value copied to every replicate's row is no evidence of zero variance.
        variances[:, ~(variances > 1e-24 * np.square(means)).any(axis=0)] = np.nan
        return cls(data.first_rows, means, variances, grouped.count().to_numpy(dtype=float))

    @property
    def has_replicates(self) -> list[bool]:
        """Whether each output has a sample variance in at least one replicate group."""
        return [bool(np.isfinite(variances).any()) for variances in self.variances.T]

    def compute_mean_variance(self, output: int) -> float:
        """Return an output's pooled variance: the replicate groups' variances averaged by degrees of freedom."""
        is_finite = np.isfinite(self.variances[:, output])
        return float(np.average(self.variances[is_finite, output], weights=self.counts[is_finite, output] - 1))


def fit_kriging(settings: KrigingSettings, tasks: Sequence[FitTask], device: torch.device) -> list[KrigingModel]:
    """Fit a kriging model to each training set's measured rows. Sets with identical rows share one model."""
    spec = KrigingSpec.from_settings(settings)
    tables = [task.data.drop_synthetic_rows() for task in tasks]
    keys = [(table.features.tobytes(), table.outputs.tobytes()) for table in tables]
    distinct = {key: FitTask(table, 0) for key, table in zip(keys, tables, strict=True)}
    models = dict(zip(distinct, KrigingModel.fit(spec, list(distinct.values()), device), strict=True))
    return [models[key] for key in keys]


def get_kriging_noise(model: KrigingModel, output: int) -> float:
    """Return the total noise variance that a kriging model fitted for one output, on the model scale."""
    (process,) = model.processes[output]
    return sum(process.variances[part] for part in NOISE_VARIANCES) * process.weighted_warps[0].warp.scale ** 2


def describe_noise_fallback(data: TrainingSet, output: int) -> str:
    """Return the note that `output` has no replicates, so that its variance comes from the kriging noise."""
    return f'"{data.columns.outputs[output].name}" has no replicates, so its scatter is taken from the kriging noise.'
