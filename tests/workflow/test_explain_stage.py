import itertools

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from matdesign import Experiment
from matdesign.analysis import profile
from matdesign.analysis.importance import compute_held_out_importance, compute_sobol_indices
from matdesign.data.training_set import FitTask
from tests.support import CONTEXT, fit_test_pipeline, load_spec_and_table, make_synthetic_table


@pytest.fixture(scope="module")
def explain_run(tmp_path_factory):
    frame = make_synthetic_table(30, 3).assign(rest=lambda df: 400 - df.a - df.b, rare=[1.0] * 9 + [0.0] * 81)
    frame.loc[40, "y"] += 4
    spec = {"inputs": ["a", "b", "rest", "rare"], "outputs": ["y", "z"], "constraints": ["a + b + rest == 400"]}
    models = {"m": {"type": "kriging"}}
    experiment = Experiment(spec | {"models": models}, data=frame, out=tmp_path_factory.mktemp("run"))
    return experiment, experiment.explain().set_index(["output", "input"])


def test_importance_separates_relevant_from_irrelevant_inputs(explain_run):
    _, importance = explain_run
    for measure in ("shap", "without", "shuffled", "sobol_total"):
        assert importance[measure]["y", "a"] > 0.1
        assert importance[measure]["z", "a"] < 0.1
    assert importance["determined"]["y"].tolist() == [True, True, True, False]


def test_drop_column_refits_can_be_disabled():
    explain = {"refit_without_inputs": False}
    loaded_spec, table = load_spec_and_table(make_synthetic_table(), models={"m": {"type": "linear"}}, explain=explain)
    task = FitTask(table.data, 0)
    importance = compute_held_out_importance(loaded_spec.spec.models["m"], task, loaded_spec.spec.explain, CONTEXT)
    assert (importance.drop_importance.shape, importance.permutation_importance.argmax(axis=0)[1]) == ((0, 2), 1)


def test_shap_csv_sums_to_predictions_for_training_and_held_out_rows(explain_run):
    rows = explain_run[0].read("explain/shap.csv").groupby(["rows", "row", "output"])
    totals = rows.agg(shap=("shap", "sum"), base=("base", "first"), predicted=("predicted", "first"))
    np.testing.assert_allclose(totals["shap"] + totals["base"], totals["predicted"])
    assert set(totals.index.unique("rows")) == {"training", "held_out"}


def test_sweeps_preserve_mixture_sum(explain_run):
    sweeps = explain_run[0].read("explain/sweeps.csv")
    np.testing.assert_allclose(sweeps[["a", "b", "rest"]].sum(axis=1), 400)
    assert sweeps["swept_input"].nunique() == 4


def test_profile_flags_outlier_and_collinearity_and_keeps_all_rows(explain_run):
    experiment, summary = explain_run[0], explain_run[0].summary("explain")
    assert [(outlier["source_line"], outlier["output"]) for outlier in summary["suspects"]] == [(42, "y")]
    assert summary["collinear"] == ["a", "b", "rest"]
    z, statistics = experiment.data["z"], summary["statistics"][-1]
    assert statistics["n"] == 90
    expected_moments = [stats.skew(z, bias=False), stats.kurtosis(z, bias=False)]
    assert [statistics["skewness"], statistics["kurtosis"]] == pytest.approx(expected_moments)
    assert summary["replicates"][1]["best_r2"] == pytest.approx(1 - 0.09 / z.var(), abs=0.003)


def test_sobol_indices_of_a_known_function():
    """For a + b + 2ab on ±1, the variances are 1, 1 and 4."""
    a, b = np.array(list(itertools.product([-1.0, 1], repeat=2))).T
    pipeline = fit_test_pipeline(pd.DataFrame({"a": a, "b": b, "y": a + b + 2 * a * b}), "tree", outputs=["y"])
    first_order, total = compute_sobol_indices(pipeline)
    np.testing.assert_allclose([first_order, total], [[[1 / 6]] * 2, [[5 / 6]] * 2], atol=0.01)


def test_range_analysis_of_an_orthogonal_array():
    a, b = np.array(list(itertools.product(range(3), repeat=2))).T
    frame = pd.DataFrame({"a": a, "b": b, "c": (a + b) % 3, "y": 10 * a + b})
    data = load_spec_and_table(frame, inputs=list("abc"), outputs=["y"])[1].data
    assert profile.is_orthogonal(data)
    assert not profile.is_orthogonal(data.take_rows(np.arange(8)))
    assert profile.compute_range_analysis(data).groupby("input")["range"].first().tolist() == [20, 2, 0]
