import numpy as np
import pytest

from matdesign import Experiment, SpecError
from matdesign.models.baselines import LinearModel
from tests.support import fit_test_pipeline, load_spec_and_table, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

KRIGE_SECTION = {"kernel": "gaussian", "trend": "linear", "estimate": "likelihood"}


def test_kriging_step_inherits_defaults_from_krige_section():
    step = {"type": "kriging", "kernel": "matern52"}
    inline = {"type": "tree", "enrich": [step]}
    models = {
        "named": {"type": "tree", "enrich": "ks"},
        "inline": inline,
        "stack": {"type": "stack", "models": [inline]},
    }
    frame = make_synthetic_table()
    loaded_spec, _ = load_spec_and_table(frame, krige=KRIGE_SECTION, enrich={"ks": [step]}, models=models)
    named, inline, stack = loaded_spec.spec.resolve_models().values()
    for (resolved_step,) in (named.enrich, inline.enrich, stack.models[0].enrich):
        actual = (resolved_step.kernel, resolved_step.trend, resolved_step.estimate)
        assert actual == ("matern52", "linear", "likelihood")


def test_default_chain_is_recomputed_when_krige_changes(tmp_path):
    def run_enrich(**krige):
        spec = {"inputs": ["a", "b"], "outputs": ["y"], "krige": krige}
        return Experiment(spec, data=make_synthetic_table(8), out=tmp_path, jobs=1).enrich()["default"]["y"]

    before = run_enrich()
    assert run_enrich(grid=10).equals(before)
    assert not run_enrich(**KRIGE_SECTION).equals(before)


def test_alone_option_trains_on_kriged_rows_only(monkeypatch):
    training_sets, original_fit = [], LinearModel.fit

    def record_fit(spec, tasks, device):
        training_sets.append(tasks[0].data)
        return original_fit(spec, tasks, device)

    monkeypatch.setattr(LinearModel, "fit", record_fit)
    frame = make_synthetic_table()
    chain = [{"type": "mcmc", "draws": 2000, "burn": 0}, {"type": "kriging", "points": 50, "alone": True}]
    fit_test_pipeline(frame, {"type": "linear", "enrich": chain})
    assert len(training_sets[0]) == 150
    assert not np.isin(training_sets[0].features[:, 0], frame["a"]).any()
    with pytest.raises(SpecError, match="must be the last"):
        load_spec_and_table(frame, enrich={"ks": chain[::-1]})


@pytest.mark.parametrize("model", ["auto", "forest", "gmdh", "msvr"])
def test_other_learners_fit_on_kriged_rows_only(model):
    chain = [{"type": "kriging", "points": 30, "specimens": 1, "alone": True}]
    hyperparameters = {"msvr": {"c": 10, "epsilon": 0.03, "width": 1}, "forest": {"trees": 10}}.get(model, {})
    pipeline = fit_test_pipeline(make_synthetic_table(12), {"type": model, "enrich": chain} | hyperparameters)
    assert pipeline.predict_means(np.array([[0.5, 200.0]]))[0, 1] == pytest.approx(10, abs=1)
