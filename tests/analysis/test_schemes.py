import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

from matdesign import Experiment, SpecError
from matdesign.data.holdout import build_splits
from matdesign.models.numerics.metrics import compute_interval_terms, compute_obj_score, compute_point_scores
from tests.support import load_spec_and_table, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")


def build_test_splits(frame=None, **evaluate):
    return build_splits(*load_spec_and_table(make_synthetic_table() if frame is None else frame, evaluate=evaluate))


def test_metrics_match_reference_implementations():
    observed, predicted = np.random.default_rng(0).uniform(1, 9, (2, 40))
    errors, deviations = predicted - observed, observed - observed.mean()
    expected = {
        "pearson_r2": np.corrcoef(observed, predicted)[0, 1] ** 2,
        "mse": reference.mean_squared_error(observed, predicted),
        "mape": 100 * reference.mean_absolute_percentage_error(observed, predicted),
        "msle": reference.mean_squared_log_error(observed, predicted),
        "log_cosh": np.log(np.cosh(errors)).mean(),
        "mean_ratio": (predicted / observed).mean(),
        "u95": 1.96 / 40 * np.sqrt(deviations @ deviations + errors @ errors),
    }
    actual = compute_point_scores(np.append(observed, np.nan), np.append(predicted, 5))
    assert {name: actual[name] for name in expected} == pytest.approx(expected)
    assert compute_point_scores(np.array([0.0, 2]), np.array([1.0, 3]))["mape"] == 50
    interval_terms = compute_interval_terms(np.array([5.0, 8]), np.array([4.0, 4]), np.array([6.0, 6]))
    assert interval_terms["interval"].tolist() == [2, 42]


def test_objective_score_matches_clay_paper():
    training = {"pearson_r2": 0.965, "rmse": 2.418, "mae": 1.853}
    testing = {"pearson_r2": 0.947, "rmse": 2.889, "mae": 2.233}
    assert compute_obj_score(training, testing, 112 / 140) == pytest.approx(2.265, abs=5e-4)


@pytest.mark.parametrize(
    ("scheme", "n_folds", "n_held_out"),
    [({"folds": 4, "repeats": 3}, 12, 10), ({"leave_one_out": True}, 20, 2), ({"holdout": 0.25, "repeats": 2}, 2, 10)],
)
def test_random_schemes_have_expected_fold_counts_and_sizes(scheme, n_folds, n_held_out):
    splits = build_test_splits(**scheme)
    assert len({tuple(fold.held_out) for fold in splits.folds}) == n_folds
    assert {len(fold.held_out) for fold in splits.folds} == {n_held_out}
    assert not any(set(splits.data.mix[fold.training]) & set(splits.data.mix[fold.held_out]) for fold in splits.folds)


def test_holdout_expression_selects_test_rows():
    splits = build_test_splits(holdout="b > 250")
    (fold,) = splits.folds
    assert splits.data.features[fold.training, 1].max() <= 250 < splits.data.features[fold.held_out, 1].min()
    with pytest.raises(SpecError, match="holds out no specimen"):
        build_test_splits(holdout="b > 999")


def test_external_test_mixes_are_excluded_from_training(lab_directory):
    test_table = pd.concat([make_synthetic_table(5, seed=9), make_synthetic_table(12)[:1]], ignore_index=True)
    test_table.to_csv("test.csv", index=False)
    overrides = {"evaluate.test": "test.csv", "models": {"linear": {"type": "linear"}}}
    experiment = Experiment("lab.yaml", overrides=overrides)
    assert "1 mix of the test table also in the data" in experiment.check()["warnings"][0]
    before = experiment.evaluate()
    baseline_rows = experiment.read("evaluate/predictions.csv").query("model == 'mean' and output == 'y'")
    np.testing.assert_allclose(baseline_rows["observed"], test_table["y"][baseline_rows["row"]])
    np.testing.assert_allclose(baseline_rows["predicted"], make_synthetic_table(12)["y"][2:].mean())
    test_table.assign(y=test_table["y"] + 1).to_csv("test.csv", index=False)
    assert Experiment(experiment.dataset.loaded_spec).evaluate()["rmse"][0] != before["rmse"][0]


@pytest.fixture(scope="module")
def shuffled_run(tmp_path_factory):
    frame = make_synthetic_table(40, 1).assign(y=lambda df: np.random.default_rng(0).permutation(df["z"]))
    spec = {
        "inputs": ["a", "b"],
        "outputs": ["y", "z"],
        "enrich": {"copies": [{"type": "noise"}]},
        "models": {"forest": {"type": "forest", "trees": 20, "enrich": "copies"}},
        "evaluate": {"protocol": "paper", "folds": 5, "n_inputs": [1, 2]},
    }
    experiment = Experiment(spec, data=frame, out=tmp_path_factory.mktemp("shuffled"))
    return experiment, experiment.evaluate().set_index(["model", "output", "protocol"])


def test_only_paper_protocol_shows_skill_on_shuffled_outputs(shuffled_run):
    _, metrics = shuffled_run
    assert metrics.loc["forest", "y", "paper"]["r2"] > 0.7
    assert metrics.loc["forest", "y", "honest"]["r2"] < 0.05
    assert metrics.loc["forest", "y", "honest"]["skill"] == "no better than the mean"


def test_leaderboard_reports_ranks_intervals_and_ablations(shuffled_run):
    experiment, metrics = shuffled_run
    assert [metrics.loc[model, "z", "honest"]["rank"] for model in ("linear", "mean")] == ["best", "worse"]
    leaderboard = experiment.read("evaluate/leaderboard.csv").query("model == 'forest' and protocol == 'honest'")
    r2 = leaderboard.query("metric == 'r2' and output == 'y'").set_index("rows")
    assert r2["low"]["held_out"] < r2["value"]["held_out"] < r2["high"]["held_out"] < r2["low"]["training"]
    assert leaderboard.query("rows == 'held_out'")["value"].notna().sum() == 2 * 13
    effects = experiment.read("evaluate/enrichment.csv").set_index("output")
    baseline_rmse, enriched_rmse = (
        metrics.loc[model, "z", "honest"]["rmse"] for model in ("forest_unenriched", "forest")
    )
    assert effects["rmse_change"]["z"] == pytest.approx(enriched_rmse / baseline_rmse - 1)
    assert experiment.read("evaluate/n_inputs.csv").query("output == 'z'")["r2"].min() > 0.9
