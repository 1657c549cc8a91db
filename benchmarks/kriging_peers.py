"""Adapters for BoTorch and SMT with their defaults, each of which returns a table's held-out predictions."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
from botorch.fit import fit_gpytorch_mll
from botorch.models import SingleTaskGP
from botorch.models.transforms import Normalize
from gpytorch.mlls import ExactMarginalLogLikelihood

from benchmarks.suite import BenchmarkCase
from matdesign.data.holdout import Fold

MAX_SPECIMENS = 900


class PeerInputs(NamedTuple):
    """The encoded inputs that a peer is fitted to."""

    inputs: np.ndarray  # (specimens, encoded features)
    max_specimens: int  # a larger training set is reduced to its condition means

    @classmethod
    def from_specimens(cls, case: BenchmarkCase) -> "PeerInputs":
        """Use individual specimens, up to `MAX_SPECIMENS`, with raw age."""
        return cls(case.encode_one_hot(), MAX_SPECIMENS)

    @classmethod
    def from_condition_means(cls, case: BenchmarkCase) -> "PeerInputs":
        """Use condition means with log age, as matdesign's models do."""
        return cls(case.encode_with_log_age(), 0)


def get_training_rows(case: BenchmarkCase, peer_inputs: PeerInputs, fold: Fold, output: int) -> np.ndarray:
    """Return the training rows of `fold` that have a value of `output`, which is the last column."""
    rows = pd.DataFrame(peer_inputs.inputs).assign(y=case.data.outputs[:, output]).iloc[fold.training].dropna()
    if len(rows) > peer_inputs.max_specimens:
        rows = rows.groupby(case.data.condition[rows.index]).mean()
    return rows.to_numpy()


def predict_botorch_by_fold(case: BenchmarkCase, peer_inputs: PeerInputs) -> np.ndarray:
    """Return held-out means from one model per fold. Variances are computed too, because matdesign's time includes
    them.
    """
    inputs, predicted = torch.tensor(peer_inputs.inputs), np.full(case.data.outputs.shape, np.nan)
    for fold in case.folds:
        for output in range(predicted.shape[1]):
            rows = torch.tensor(get_training_rows(case, peer_inputs, fold, output))
            model = SingleTaskGP(rows[:, :-1], rows[:, -1:], input_transform=Normalize(inputs.shape[1]))
            fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
            with torch.no_grad():
                posterior = model.posterior(inputs[fold.held_out], observation_noise=True)
                predicted[fold.held_out, output] = torch.cat([posterior.mean, posterior.variance], 1)[:, 0].numpy()
    return predicted


def predict_botorch_batched(case: BenchmarkCase, peer_inputs: PeerInputs) -> np.ndarray:
    """Return held-out means from one batched model. Training sets are truncated to the size of the smallest."""
    inputs, predicted = torch.tensor(peer_inputs.inputs), np.full(case.data.outputs.shape, np.nan)
    max_held_out = max(len(fold.held_out) for fold in case.folds)
    test_rows = np.array([np.resize(fold.held_out, max_held_out) for fold in case.folds])
    for output in range(predicted.shape[1]):
        tables = [get_training_rows(case, peer_inputs, fold, output) for fold in case.folds]
        rows = torch.tensor(np.array([table[: min(map(len, tables))] for table in tables]))
        scaling = Normalize(inputs.shape[1], batch_shape=torch.Size([len(rows)]))
        model = SingleTaskGP(rows[..., :-1], rows[..., -1:], input_transform=scaling)
        fit_gpytorch_mll(ExactMarginalLogLikelihood(model.likelihood, model))
        with torch.no_grad():
            posterior = model.posterior(inputs[test_rows], observation_noise=True)
            predicted[test_rows, output] = posterior.mean[..., 0].numpy()
    return predicted


def predict_smt_by_fold(case: BenchmarkCase, peer_inputs: PeerInputs) -> np.ndarray:
    from smt.surrogate_models import KRG

    predicted = np.full(case.data.outputs.shape, np.nan)
    for fold in case.folds:
        for output in range(predicted.shape[1]):
            rows = get_training_rows(case, peer_inputs, fold, output)
            model = KRG(eval_noise=True, print_global=False)
            model.set_training_values(rows[:, :-1], rows[:, -1])
            model.train()
            predicted[fold.held_out, output] = model.predict_values(peer_inputs.inputs[fold.held_out])[:, 0]
    return predicted
