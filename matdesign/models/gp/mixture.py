"""Mixtures of Gaussian processes weighted by their evidence, and the single-process `kriging` model type."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, compress
from typing import Any, NamedTuple, Self

import numpy as np
import torch

from matdesign.config.models import KrigingSpec
from matdesign.data.columns import Columns
from matdesign.data.encoding import FeatureEncoding
from matdesign.data.training_set import ConditionGroups, FitTask, TrainingSet
from matdesign.errors import DataError
from matdesign.models.base import Learner, Prediction, ProbabilisticModel
from matdesign.models.gp.fitting import HyperparameterFit, fit_hyperparameters, sample_start_parameters
from matdesign.models.gp.problem import MAX_EXACT_CONDITIONS, ProcessProblem, ProcessStructure, compute_trend_basis
from matdesign.models.gp.process import GaussianProcess, InputTransform, QueryPoints, WeightedWarp
from matdesign.models.numerics.device import to_tensors
from matdesign.models.numerics.distribution import Distribution, sum_tensors
from matdesign.models.numerics.warp import Warp, WarpKind
from matdesign.results.models import KrigedInput, KrigingParameters
from matdesign.utils.arrays import FloatArray, derive_seed
from matdesign.utils.serialization import stored_as

MIN_PROCESS_WEIGHT = 0.02
# With free noise, a process would interpolate every 0 and 1, and be overconfident of a boundary set by a few mixes.
PASS_FAIL_HYPERPRIORS = (("specimen", 0.2, 0.05),)


class ProcessConfig(NamedTuple):
    structure: ProcessStructure
    transform: InputTransform
    warp_kinds: tuple[WarpKind, ...]


class WarpedTargets(NamedTuple):
    """One output's conditions under several warps, in the layout of `ProcessProblem`."""

    warps: list[Warp]
    means: FloatArray
    sum_squares: FloatArray
    log_slopes: FloatArray

    @classmethod
    def from_conditions(cls, conditions: ConditionGroups, warp_kinds: Sequence[WarpKind]) -> Self:
        """Apply each output transform to the measurements, and summarise the results by replicate group."""
        values, counts = conditions.values, conditions.counts
        warps = [Warp.fit_standardized(kind, values) for kind in warp_kinds]
        aggregates = [conditions.aggregate_replicates(warp.forward(values)) for warp in warps]
        means, sum_squares = zip(*aggregates, strict=True)
        log_slopes = [counts * conditions.aggregate_replicates(warp.compute_log_jacobian(values))[0] for warp in warps]
        return cls(warps, np.column_stack(means), np.array(sum_squares), np.column_stack(log_slopes))


class CandidateProcess(NamedTuple):
    transform: InputTransform
    problem: ProcessProblem
    warps: list[Warp]


@stored_as("outputs")
@dataclass(frozen=True)
class ProcessMixture(ProbabilisticModel, Learner):
    processes: tuple[tuple[GaussianProcess, ...], ...]  # by output

    @staticmethod
    @abstractmethod
    def build_configs(spec: Any, columns: Columns, conditions: ConditionGroups) -> list[ProcessConfig]:
        """Return the configurations of the candidate Gaussian processes for one output's training data."""
        ...

    @classmethod
    def get_restart_count(cls, spec: Any) -> int:
        return 0

    @classmethod
    def fit(cls, spec: Any, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        """Return an evidence-weighted Gaussian process mixture for each training task, all fitted together."""
        by_task = [
            [cls._build_unfitted_processes(spec, task.data, index) for index in range(task.data.outputs.shape[1])]
            for task in tasks
        ]
        problems, starts = [], []
        for task, outputs in zip(tasks, by_task, strict=True):
            for column, candidates in zip(task.data.columns.outputs, outputs, strict=True):
                seed = derive_seed(task.seed, column.name)
                for candidate in candidates:
                    problems.append(candidate.problem)
                    starts.append(sample_start_parameters(candidate.problem, cls.get_restart_count(spec), seed))
        results = iter(fit_hyperparameters(problems, starts, device))
        return [cls(tuple(_weight_candidates(group, results, device) for group in outputs)) for outputs in by_task]

    @classmethod
    def _build_unfitted_processes(cls, spec: Any, data: TrainingSet, output: int) -> list[CandidateProcess]:
        conditions = data.group_by_condition(output)
        has_mix_effect = conditions.n_mixes < len(conditions.features)  # some mix was tested at several ages
        configs = cls.build_configs(spec, data.columns, conditions)
        unique_kinds = {config.warp_kinds for config in configs}
        warped = {kinds: WarpedTargets.from_conditions(conditions, kinds) for kinds in unique_kinds}
        return [_build_candidate(config, conditions, warped[config.warp_kinds], has_mix_effect) for config in configs]

    def predict(self, points: FloatArray, outputs: Sequence[int], *, return_variance: bool) -> Prediction:
        return {output: self.predict_output(points, output, return_variance=return_variance) for output in outputs}

    def predict_output(self, points: FloatArray, output: int, *, return_variance: bool) -> Distribution:
        processes = self.processes[output]
        parts = to_tensors([array for process in processes for array in process.encode(points)], processes[0].device)
        queries = zip(processes, map(QueryPoints, parts[::2], parts[1::2]), strict=True)
        if return_variance:
            return Distribution.from_components([component for p, query in queries for component in p.predict(query)])
        return Distribution(sum_tensors([process.compute_weighted_mean(query) for process, query in queries]))

    def approximate_loo_errors(self, output: int) -> tuple[FloatArray, FloatArray]:
        """Return the heaviest mixture component's leave-one-out errors, in predictive SDs and in output SDs."""
        dominant = max(self.processes[output], key=lambda process: process.weights.max())
        warp = dominant.weights.argmax()
        return dominant.compute_loo_errors()[:, warp], dominant.posterior.errors[:, warp]

    def compute_loo_errors(self, output: int) -> FloatArray:
        return np.sum([process.compute_loo_errors() @ process.weights for process in self.processes[output]], axis=0)

    @property
    def prediction_cost(self) -> int:
        processes = chain.from_iterable(self.processes)
        return sum(len(gp.weighted_warps) * (50 + min(MAX_EXACT_CONDITIONS, gp.problem.size)) for gp in processes)


def _build_candidate(
    config: ProcessConfig, conditions: ConditionGroups, warped: WarpedTargets, has_mix_effect: bool
) -> CandidateProcess:
    """Return an unfitted Gaussian process for `config`. Raise DataError if the data is too small for its trend."""
    structure = replace(config.structure, has_mix_effect=has_mix_effect)
    if conditions.column.scale == "pass_fail":
        structure = replace(structure, priors=(*structure.priors, *PASS_FAIL_HYPERPRIORS))
    points = config.transform(conditions.features)
    basis = compute_trend_basis(structure.trend, points)
    if structure.trend != "constant" and basis.shape[1] >= len(points):
        raise DataError(
            f'"{conditions.column.name}" has {len(points)} conditions to train on, too few for a '
            f"{structure.trend} trend in these inputs. Choose a simpler trend."
        )
    warps, *targets = warped
    problem = ProcessProblem(structure, points, basis, conditions.counts, conditions.mix, *targets)
    return CandidateProcess(config.transform, problem, warps)


def _weight_candidates(
    candidates: list[CandidateProcess], results: Iterator[HyperparameterFit], device: torch.device
) -> tuple[GaussianProcess, ...]:
    """Pair each candidate Gaussian process with its fit, weight them by tempered evidence, and drop negligible ones."""
    fits = [next(results) for _ in candidates]
    evidence = np.array([result.log_evidence for result in fits])
    weights = np.exp(candidates[0].problem.tempering * (evidence - evidence.max()))
    weights[weights < MIN_PROCESS_WEIGHT] = 0
    rows = zip(candidates, fits, weights / weights.sum(), strict=True)
    return tuple(_build_process(candidate, fit, by_warp, device) for candidate, fit, by_warp in rows if by_warp.any())


def _build_process(
    candidate: CandidateProcess, result: HyperparameterFit, weights: FloatArray, device: torch.device
) -> GaussianProcess:
    """Return the fitted Gaussian process, without the output transforms (warps) whose mixture weight is zero."""
    problem, posterior, mask = candidate.problem, result.posterior, weights > 0
    if not mask.all():
        problem, posterior = problem.select_warps(mask), posterior and posterior.select_warps(mask)
    warps = compress(map(WeightedWarp, candidate.warps, weights.tolist(), result.variance_factors.tolist()), mask)
    return GaussianProcess(candidate.transform, problem, tuple(warps), result.parameters, device, posterior)


class KrigingModel(ProcessMixture):
    """One process for each output, with the spec's kernel and trend.

    `fit` raises DataError if an output has too few conditions for the trend.
    """

    @classmethod
    def get_restart_count(cls, spec: KrigingSpec) -> int:
        return spec.restarts

    @staticmethod
    def build_configs(spec: KrigingSpec, columns: Columns, conditions: ConditionGroups) -> list[ProcessConfig]:
        """Return a single Gaussian process configuration, with the user's kernel and trend and no output warp."""
        transform = InputTransform(FeatureEncoding.from_features(columns, conditions.features))
        structure = ProcessStructure(spec.kernel, spec.trend, uses_priors=spec.estimate == "posterior")
        return [ProcessConfig(structure, transform, ("identity",))]

    def get_parameters(self, columns: Columns) -> dict[str, KrigingParameters]:
        """Return the fitted parameters by output name, in the user's names and units."""
        pairs = zip(columns.outputs, self.processes, strict=True)
        return {column.name: _unscale_parameters(process, columns, column.reference) for column, (process,) in pairs}


def _unscale_parameters(process: GaussianProcess, columns: Columns, log_reference: float | None) -> KrigingParameters:
    """Return a Gaussian process's length scales, trend coefficients and SDs in the user's names and units."""
    encoding, structure, warp = process.transform.encoding, process.problem.structure, process.weighted_warps[0].warp
    names = encoding.get_encoded_names(columns)
    coefficients = process.get_trend_coefficients()[:, 0] * warp.scale
    coefficients[0] += warp.center
    variances = {name: variance * warp.scale**2 for name, variance in process.variances.items()}
    scales = zip(names, encoding.center, encoding.factor, process.length_scales, strict=True)
    return KrigingParameters(
        kernel=structure.kernel,
        trend=structure.trend,
        inputs={
            name: KrigedInput(centre=center, span=1 / factor, length_scale=length / factor) if factor else None
            for name, center, factor, length in scales
        },
        trend_coefficients=dict(zip(structure.get_trend_term_names(names), coefficients, strict=True)),
        process_sd=np.sqrt(variances["process"]),
        batch_sd=np.sqrt(variances["batch"] + variances["condition"]),
        specimen_sd=np.sqrt(variances["specimen"]),
        replicated=bool(process.problem.counts.max() > 1),
        log_reference=log_reference,
    )
