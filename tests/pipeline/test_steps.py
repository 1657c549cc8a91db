import numpy as np
import pytest

from matdesign import Experiment
from matdesign.data.encoding import FeatureEncoding
from matdesign.errors import SpecError
from matdesign.pipeline import ensemble
from tests.support import fit_test_pipeline, load_spec_and_table, make_synthetic_table


def test_selection_is_per_output_and_skips_collinear_input():
    frame = make_synthetic_table(40).assign(
        copy=lambda df: df.b + 20 * np.sin(40 * df.a), y=lambda df: df.a + 0.001 * df.z
    )
    model = {"type": "linear", "select": {"keep": 2}}
    parts = fit_test_pipeline(frame, model, inputs=["a", "b", "copy"]).ensemble.parts
    assert parts[0].features[0] == 0
    assert parts[1].features == [1, 0]


def test_stack_reports_selected_inputs(tmp_path):
    models = {"stack": {"type": "stack", "models": ["linear", "tree"], "select": {"keep": 1}}}
    spec = {"inputs": ["a", "b"], "outputs": ["z"], "models": models}
    experiment = Experiment(spec, data=make_synthetic_table(), out=tmp_path)
    choices = experiment.summary("train")["choices"]["stack"]
    assert (choices["inputs"], choices["learners"]) == ({"z": ["b"]}, ["linear", "tree"])


@pytest.mark.parametrize(("n_mixes", "n_held_out"), [(200, 40), (100, 40), (30, 30)])
def test_calibration_holds_out_at_least_30_mixes(n_mixes, n_held_out):
    pipeline = fit_test_pipeline(make_synthetic_table(n_mixes, 1), {"type": "tree", "calibration_folds": 1})
    assert np.isfinite(pipeline.calibrations[0].errors).sum() == pytest.approx(n_held_out, abs=1)


def test_model_uses_only_its_listed_inputs():
    model = {"type": "auto", "inputs": ["half"]}
    pipeline = fit_test_pipeline(make_synthetic_table(), model, derived={"half": "b / 2"})
    first, second, third = pipeline.predict_means(np.array([[0.1, 200], [0.9, 200], [0.1, 250]]))
    np.testing.assert_allclose(first, second)
    assert third[1] - first[1] == pytest.approx(2.5, abs=0.3)


def test_tuning_selects_best_hyperparameter():
    pipeline = fit_test_pipeline(make_synthetic_table(40), {"type": "tree", "tune": {"depth": [1, 6]}})
    assert pipeline.tuned_params == {"depth": 6}


def test_standard_and_maximum_scaling():
    data = load_spec_and_table(make_synthetic_table())[1].data
    standard, maximum = (
        FeatureEncoding.from_scale(data.columns, data.features, method)(data.features)
        for method in ("standard", "maximum")
    )
    np.testing.assert_allclose([standard.mean(axis=0), standard.std(axis=0)], [[0, 0], [1, 1]], atol=1e-12)
    np.testing.assert_allclose(maximum, data.features / data.features.max(axis=0))


def test_stack_downweights_overfitted_learner(monkeypatch):
    calls, original_fit = [], ensemble.fit_meta_learner
    monkeypatch.setattr(ensemble, "fit_meta_learner", lambda *args: calls.append(args) or original_fit(*args))
    model = {"type": "stack", "models": [{"type": "tree", "depth": 30}, "kriging"]}
    stack = fit_test_pipeline(make_synthetic_table(30), model)
    terms, targets, *_ = calls[0]
    assert np.abs(terms[:, 0] - targets).mean() > 2 * np.abs(terms[:, 1] - targets).mean()
    tree, kriging, *inputs, _ = stack.ensemble.parts[0].members[0].coefficients[0]
    assert abs(tree) < 0.2 < 0.8 < kriging
    assert np.any(inputs)


@pytest.mark.parametrize(
    ("models", "message"),
    [
        ({"s": {"type": "stack", "models": ["s"]}}, "contains itself"),
        ({"s": {"type": "stack", "models": ["forrest"]}}, 'Did you mean "forest"'),
        ({"m": {"type": "tree", "tune": {"deph": [1]}}}, 'Did you mean "depth"'),
        ({"m": {"type": "tree", "tune": {"depth": [0]}}}, "depth cannot be 0"),
        ({"m": {"type": "tree", "enrich": "ks"}}, "not a chain under enrich"),
        ({"m": {"type": "tree", "enrich": [{"type": "nois"}]}}, 'Did you mean "noise"'),
        ({"m": {"type": "tree", "inputs": ["c"]}}, "not an input"),
    ],
)
def test_invalid_model_settings_are_rejected(models, message):
    with pytest.raises(SpecError, match=message) as error:
        load_spec_and_table(make_synthetic_table(), models=models)
    assert len(str(error.value).splitlines()) == 1


def test_member_count_tuning_is_order_independent():
    network = {"type": "network", "iterations": 60, "hidden": [8], "learning_rate": 0.02}
    tuned_values = [
        fit_test_pipeline(make_synthetic_table(), network | {"tune": {"members": order}}).tuned_params
        for order in ([4, 9], [9, 4])
    ]
    assert tuned_values[0] == tuned_values[1]
