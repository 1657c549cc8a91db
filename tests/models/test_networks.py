import numpy as np
import pytest
import torch
from torch.nn import functional

from matdesign import Experiment, SpecError, load_model
from matdesign.config.models import NetworkSpec
from matdesign.data.training_set import FitTask
from matdesign.models.networks.model import NetworkModel
from matdesign.models.networks.training import Architecture, StackedOptimizer
from tests.support import CPU, fit_test_pipeline, load_spec_and_table, make_synthetic_table

SMALL_NETWORK = {"type": "network", "hidden": [8, 8], "iterations": 100, "members": 2}


def test_concrete_dnn_parameter_count_matches_paper():
    assert Architecture(10, (), 1, (800, 640, 160, 40), 4, "tanh").n_parameters == 630_604


@pytest.mark.parametrize("activation", ["relu", "tanh", "sigmoid"])
@pytest.mark.parametrize("channels", [(), (3, 2)])
def test_forward_and_backward_match_torch_autograd(channels, activation):
    architecture, rng = Architecture(5, channels, 3, (6,), 2, activation), np.random.default_rng(0)
    parameters = [torch.tensor(rng.normal(size=(1, *size)), requires_grad=True) for size in architecture.shapes]
    inputs = torch.tensor(rng.normal(size=(1, 7, 5)))
    weights, biases, activate = parameters[::2], parameters[1::2], getattr(torch, activation)
    values = inputs[0, :, None]
    for weight, bias in zip(weights[: len(channels)], biases, strict=False):
        values = activate(functional.conv1d(values, weight[0].T.unflatten(1, (-1, 3)), bias[0, 0], padding=1))
    expected = activate(values.mT.flatten(1) @ weights[-2][0] + biases[-2][0]) @ weights[-1][0] + biases[-1][0]
    expected.square().sum().backward()

    with torch.no_grad():
        tape, gradients = [], [torch.zeros_like(part) for part in parameters]
        actual = architecture.forward(parameters, inputs, tape)
        architecture.backward(parameters, tape, 2 * actual, gradients, first_layer=0)
    torch.testing.assert_close(actual[0], expected)
    torch.testing.assert_close(gradients, [part.grad for part in parameters])


@pytest.mark.parametrize("name", ["adam", "adamax"])
def test_steps_match_torch_optimizers(name):
    start = [torch.randn(2, 3, 4), torch.randn(2, 1, 4)]
    optimizer = StackedOptimizer(NetworkSpec(optimizer=name, weight_decay=0.1), start, first_layer=0)
    torch_parameters = [part.clone().requires_grad_() for part in start]
    reference = getattr(torch.optim, name.capitalize())(torch_parameters, lr=0.002, weight_decay=0.1, eps=1e-7)
    for _ in range(5):
        for gradient, part in zip(optimizer.gradients, torch_parameters, strict=True):
            part.grad = gradient.normal_().clone()
        optimizer.step()
        reference.step()
    torch.testing.assert_close(optimizer.parameters, torch_parameters)


def test_stacked_training_matches_individual_training():
    datasets = [load_spec_and_table(make_synthetic_table(size, seed=size))[1].data for size in (10, 25, 14)]
    tasks = [FitTask(data, index, validation=datasets[index - 1]) for index, data in enumerate(datasets)]
    spec = NetworkSpec(hidden=[8], iterations=600, patience=2, learning_rate=0.02)
    for task, stacked in zip(tasks, NetworkModel.fit(spec, tasks, CPU), strict=True):
        (single,) = NetworkModel.fit(spec, [task], CPU)
        np.testing.assert_allclose(stacked.estimate(task.data.features), single.estimate(task.data.features), rtol=1e-3)


def test_early_stopping_restores_best_checkpoint():
    training, validation = (
        load_spec_and_table(make_synthetic_table(8, 1, noise=2, seed=seed))[1].data for seed in (0, 1)
    )
    spec = NetworkSpec(epochs=2000, patience=20, learning_rate=0.01)
    (network,) = NetworkModel.fit(spec, [FitTask(training, 0, validation, record_trace=True)], CPU)
    curve = (network.curves["validation"]["mse"] / network.scale**2).sum(axis=1)
    assert len(curve) == curve.argmin() + 21 < 2000
    scaled_errors = (network.estimate(validation.features) - validation.outputs) / network.scale
    restored_loss = np.square(scaled_errors).mean(axis=0).sum()
    assert restored_loss == pytest.approx(curve.min(), rel=1e-4)


def test_member_enrichment_is_separate_and_excludes_validation_mixes(monkeypatch):
    task_lists, original_fit = [], NetworkModel.fit.__func__
    monkeypatch.setattr(
        NetworkModel, "fit", classmethod(lambda cls, *args: task_lists.append(args[1]) or original_fit(cls, *args))
    )
    fit_test_pipeline(make_synthetic_table(), SMALL_NETWORK | {"enrich": [{"type": "mixup", "rows": 100}]})
    first, second = task_lists[0]
    assert not np.array_equal(first.data.features, second.data.features)
    for task in (first, second):
        assert len(task.data) == 100
        assert not task.validation.origin.any()
        assert not set(task.validation.mix) & set(task.data.mix)


def test_fine_tuning_freezes_layers_and_rejects_overlapping_source(tmp_path):
    spec = {"inputs": ["a", "b"], "outputs": ["y", "z"]}
    source_spec = spec | {"models": {"net": SMALL_NETWORK}}
    source = Experiment(source_spec, data=make_synthetic_table(), out=tmp_path / "source").train()
    start_from = {"run": str(tmp_path / "source"), "freeze": 1}
    fine_tune_spec = spec | {"models": {"net": SMALL_NETWORK | {"start_from": start_from}}}
    Experiment(fine_tune_spec, data=make_synthetic_table(10, seed=3), out=tmp_path / "tuned").train()
    before, after = (
        m.pipeline.ensemble.parts[0].members[0].parameters for m in (source, load_model(tmp_path / "tuned"))
    )
    assert [np.array_equal(old, new) for old, new in zip(before, after, strict=True)] == [True] * 2 + [False] * 4
    assert (tmp_path / "tuned/train/net/curves.csv").exists()
    with pytest.raises(SpecError, match="has seen 20 of these mixes"):
        Experiment(fine_tune_spec, data=make_synthetic_table(), out=tmp_path / "leaky").train()
