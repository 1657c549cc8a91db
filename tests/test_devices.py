"""Tests of the CUDA path, on a real GPU if one is available and on the mock GPU otherwise."""

import os
from contextlib import nullcontext
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
import torch

from matdesign import Experiment, learn, load_model
from matdesign.config.models import AutoSpec, KrigingSpec, MsvrSpec, NetworkSpec
from matdesign.data.training_set import FitTask
from matdesign.design.requirements import RequirementEvaluator
from matdesign.models.networks.training import STEPS_PER_CHECK
from matdesign.models.numerics import solvers
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext, fit_ensembles
from tests.design.campaign.support import MIN_CEMENT_GOAL, sample_mixes, simulate_round
from tests.materials.support import make_lab_spec, make_lab_table
from tests.mock_gpu import mock_gpu
from tests.pipeline.test_noise import make_heteroscedastic_table
from tests.priors.support import PROJECTS_SPEC, make_projects_table
from tests.support import CPU, load_spec_and_table, make_synthetic_table

requires_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="no CUDA GPU")
# The mock GPU is slow, so `make test` runs a few cases on it, and `make gpu` runs all of them.
slow_without_gpu = pytest.mark.skipif(
    not (torch.cuda.is_available() or os.getenv("MATDESIGN_THOROUGH")), reason="make gpu"
)
uses_gpu = pytest.mark.usefixtures("real_or_mock_gpu")
pytestmark = pytest.mark.usefixtures("blank_figures")
CUDA = torch.device("cuda")


@pytest.fixture
def real_or_mock_gpu():
    with nullcontext() if torch.cuda.is_available() else mock_gpu():
        yield


def test_mock_gpu_rejects_mixed_devices_and_counts_transfers():
    with mock_gpu() as gpu:
        gpu_tensor = torch.ones(3).to(CUDA)
        assert (gpu_tensor[1:].device.type, gpu_tensor.cpu().device.type, float(gpu_tensor.sum())) == ("cuda", "cpu", 3)
        gpu_tensor[gpu_tensor > 0], gpu_tensor[[0, 1]]
        with pytest.raises(RuntimeError, match="two devices"):
            gpu_tensor + torch.zeros(3)
        with pytest.raises(TypeError, match="numpy"):
            np.asarray(gpu_tensor)
    assert (gpu.uploads.total(), gpu.syncs.total()) == (2, 3)


def fit_on_device(device, spec, n_tasks):
    data = load_spec_and_table(make_synthetic_table(20))[1].data
    tasks = [FitTask(data.take_rows(data.mix != mix), mix) for mix in range(n_tasks)]
    return list(fit_ensembles(spec, tasks, FitContext(device)))


@pytest.mark.parametrize("spec", [AutoSpec(), KrigingSpec(kernel="spherical", trend="linear")], ids=["auto", "one"])
def test_batched_fits_have_bounded_uploads_and_syncs(spec, monkeypatch):
    step_spy = Mock(wraps=solvers.compute_newton_step)
    monkeypatch.setattr(solvers, solvers.compute_newton_step.__name__, step_spy)
    with mock_gpu() as gpu:
        gpu_ensembles = fit_on_device(CUDA, spec, 20)
    n_batches = 3 if spec.type == "auto" else 1
    assert gpu.uploads.total() <= 2 * n_batches + 1
    assert gpu.syncs.total() <= 2 * n_batches + step_spy.call_count / 4
    for gpu_ensemble, cpu_ensemble in zip(gpu_ensembles, fit_on_device(CPU, spec, 20), strict=True):
        first, second = (
            ensemble.parts[0].members[0].processes[0][0].parameters for ensemble in (gpu_ensemble, cpu_ensemble)
        )
        np.testing.assert_allclose(first, second, atol=1e-6)


@pytest.mark.parametrize(
    ("spec", "n_uploads"),
    [(AutoSpec(), 2), (NetworkSpec(members=3, iterations=50), 3), (MsvrSpec(c=1, epsilon=0.1, width=1), 1)],
    ids=["one for each output", "one for each member", "one"],
)
def test_prediction_uploads_only_rows_and_syncs_once(spec, n_uploads):
    rows = make_synthetic_table(300, 1, seed=1)[["a", "b"]].to_numpy()
    with mock_gpu() as gpu:
        (ensemble,) = fit_on_device(CUDA, spec, 1)
        ensemble.predict_means(rows[:1], [0, 1])
        gpu.uploads.clear(), gpu.syncs.clear()
        ensemble.predict_means(rows, [0, 1])
    assert (gpu.uploads.total(), gpu.syncs.total()) == (n_uploads, 1)


def test_search_step_uploads_only_mixes_and_syncs_once():
    data = load_spec_and_table(make_synthetic_table(20))[1].data
    with mock_gpu() as gpu:
        (pipeline,) = fit_pipelines(AutoSpec(), [FitTask(data, 0)], FitContext(CUDA))
        requirements = RequirementEvaluator(pipeline, ["y >= 16", "z <= 12"], "specimen")
        requirements.assess(data.inputs[:1])
        gpu.uploads.clear(), gpu.syncs.clear()
        requirements.assess(data.inputs)
    assert (gpu.uploads.total(), gpu.syncs.total()) == (2, 1)


def test_network_training_syncs_once_per_check():
    with mock_gpu() as gpu:
        fit_on_device(CUDA, NetworkSpec(members=3, iterations=4 * STEPS_PER_CHECK), 5)
    assert gpu.syncs == {"train_networks": 4, "export_parameters": 1}


@slow_without_gpu
@uses_gpu
@pytest.mark.parametrize(("model", "tolerance"), [("auto", 1e-5), ("msvr", 1e-4), ("network", 0.05), ("cnn", 0.05)])
def test_gpu_matches_cpu_and_models_load_across_devices(model, tolerance, tmp_path):
    spec = {"inputs": ["a", "b"], "outputs": ["y", "z"], "models": {"m": {"type": model}}, "evaluate": {"folds": 3}}
    spec["optimize"] = {"require": ["y >= 16", "z <= 12"], "posterior": {"draws": 1000}, "next": 2}
    for device in ("cpu", "cuda"):
        Experiment(spec, data=make_synthetic_table(), out=tmp_path / device, device=device).run()
    tables = [
        load_model(tmp_path / train_device, device=device)
        .predict(make_synthetic_table(5, seed=1))
        .select_dtypes("number")
        for train_device in ("cpu", "cuda")
        for device in ("cpu", "cuda")
    ]
    np.testing.assert_allclose(tables[0], tables[1], rtol=1e-6)
    np.testing.assert_allclose(tables[2], tables[3], rtol=1e-6)
    np.testing.assert_allclose(tables[0], tables[2], rtol=tolerance)


@uses_gpu
@pytest.mark.parametrize("model", ["auto", pytest.param("msvr", marks=slow_without_gpu)])
def test_indexed_gpu_matches_cpu_on_scales_monotonicity_and_outliers(model, tmp_path):
    frame = make_synthetic_table(24).assign(
        age=[7, 28] * 24, k=lambda df: 10 ** (df.z / 2 - 14), ok=lambda df: 1.0 * (df.y > 15)
    )
    frame.loc[7, "y"] += 9
    spec = {"inputs": ["a", "b", "age"], "outputs": {"y": {"rises_with": "b"}, "k": {}, "ok": {}}}
    spec |= {"models": {"m": {"type": model}}, "evaluate": {"folds": 3}, "explain": {"folds": 1, "rows": 5}}
    spec["optimize"] = {
        "require": ["characteristic(k) <= 1e-8", "ok == 1", "y(age=7) >= 15"],
        "minimize": "b",
        "next": 2,
    }
    experiments = [
        Experiment(spec, data=frame, out=tmp_path / device[:3], device=device) for device in ("cpu", "cuda:0")
    ]
    assert all(experiment.run().exists() for experiment in experiments)
    assert load_model(experiments[0].out, device="cuda:0").pipeline.device == torch.device("cuda:0")
    cpu_result, gpu_result = (experiment.train().predict(frame).select_dtypes("number") for experiment in experiments)
    np.testing.assert_allclose(gpu_result, cpu_result, rtol=1e-3)
    assert experiments[0].summary("optimize")["verdict"] == experiments[1].summary("optimize")["verdict"]


@uses_gpu
@pytest.mark.parametrize("model", [pytest.param("auto", marks=slow_without_gpu), "msvr"])
def test_noise_model_matches_across_devices(model, tmp_path):
    spec = {"inputs": ["a", "b"], "outputs": ["y"], "models": {"m": {"type": model}}, "evaluate": {"folds": 3}}
    goal = {"require": ["characteristic(y) >= 26"], "minimize": "b", "next": 2, "compare": {"m": {"a": 0.8, "b": 200}}}
    experiments = [
        Experiment(spec | {"optimize": goal}, data=make_heteroscedastic_table(), out=tmp_path / device, device=device)
        for device in ("cpu", "cuda")
    ]
    cpu_result, gpu_result = (experiment.get_results("optimize").optimize.compare[-1] for experiment in experiments)
    assert gpu_result.specimen_cv == pytest.approx(cpu_result.specimen_cv, rel=1e-3)
    assert gpu_result.probability == pytest.approx(cpu_result.probability, abs=0.01)


@requires_gpu
def test_learned_prior_matches_across_devices(tmp_path):
    past_projects = make_projects_table(6)
    new_project = make_projects_table(1, 20, seed=5).assign(heat=np.arange(20) % 3)
    predictions = {}
    for device in ("cpu", "cuda"):
        learn(PROJECTS_SPEC, tmp_path / device, data=past_projects, device=device)
        spec = {"inputs": ["ratio", "dose", "heat"], "outputs": ["flow"], "prior": str(tmp_path / device)}
        model = Experiment(spec, data=new_project[:6], out=tmp_path / f"run-{device}", device=device).train()
        predictions[device] = model.predict(new_project).select_dtypes("number")
    np.testing.assert_allclose(predictions["cuda"], predictions["cpu"], rtol=1e-4)


@uses_gpu
@pytest.mark.parametrize(
    "ages", [[7], pytest.param([28], marks=slow_without_gpu), pytest.param([7, 28], marks=slow_without_gpu)]
)
def test_concrete_design_matches_across_devices(tmp_path, ages):
    table = pd.concat(
        [make_lab_table(12).eval(f"strength = strength * {age / 28} ** 0.25").assign(age=age) for age in ages]
    )
    current_mix = table.iloc[0].drop(["strength", "age"]).to_dict()
    goal = {
        "require": ["aci_301(strength) >= 25", "characteristic(strength) >= 20"],
        "minimize": "cost",
        "current": current_mix,
    }
    outputs = {"strength": {"unit": "MPa", "production": {"sd": 3, "tests": 30}}}
    spec = make_lab_spec(inputs=[*current_mix, "age"], outputs=outputs, optimize=goal)
    experiments = [Experiment(spec, data=table, out=tmp_path / device, device=device) for device in ("cpu", "cuda")]
    cpu_result, gpu_result = (experiment.optimize().cost_predicted[0] for experiment in experiments)
    assert gpu_result == pytest.approx(cpu_result, rel=0.01)
    cpu_result, gpu_result = (
        experiment.train().predict(table.assign(age=14)).strength_upper for experiment in experiments
    )
    np.testing.assert_allclose(gpu_result, cpu_result, rtol=1e-3)


@uses_gpu
def test_round_analysis_matches_across_devices(tmp_path):
    early_rows = simulate_round(2, 2).assign(age=7, strength=lambda df: 0.56 * df.strength, cast=2)
    failed_mixes = sample_mixes(2, 3, 1).assign(age=28, strength="too dry", cast=2)
    rounds = [simulate_round(14, 0).assign(age=28, cast=1), simulate_round(4, 1, 0.8).assign(age=28, cast=2)]
    rounds_at_7_days = [rows.assign(age=7, strength=0.7 * rows.strength) for rows in rounds]
    table = pd.concat([*rounds, *rounds_at_7_days, early_rows, failed_mixes])
    data = {"round": "cast", "failed": "too dry"}
    spec = {"data": data, "inputs": ["cement", "water", "age"], "outputs": ["strength"], "optimize": MIN_CEMENT_GOAL}
    experiments = [Experiment(spec, data=table, out=tmp_path / device, device=device) for device in ("cpu", "cuda")]
    cpu_result, gpu_result = (experiment.get_results("optimize").optimize for experiment in experiments)
    assert gpu_result.rounds.scores[1].shift == pytest.approx(cpu_result.rounds.scores[1].shift, rel=0.01)
    expected_probability = cpu_result.progress.pending[0].probability
    assert gpu_result.progress.pending[0].probability == pytest.approx(expected_probability, abs=0.03)


@uses_gpu
def test_target_and_production_probabilities_match_across_devices():
    outputs = {"y": {"production": {"sd": 1, "tests": 20}}, "z": {}}
    loaded_spec, table = load_spec_and_table(make_synthetic_table(20), outputs=outputs)
    sources, mixes = ["y >= 15", "8 <= expected(z) <= 12"], table.data.inputs[::2]
    probabilities = []
    for device in (CPU, CUDA):
        (pipeline,) = fit_pipelines(KrigingSpec(), [FitTask(table.data, 0)], FitContext(device))
        requirements = RequirementEvaluator(
            pipeline, sources, "specimen", outputs=loaded_spec.spec.outputs, discounts_optimism=True
        )
        probabilities.append(requirements.assess(mixes).probability)
    assert 0 < np.count_nonzero(probabilities[0]) < len(mixes)
    np.testing.assert_allclose(*probabilities, atol=0.002)
