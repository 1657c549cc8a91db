import numpy as np
import pandas as pd
import pytest
from sklearn import metrics as reference

from matdesign import Experiment
from tests.support import DEMO_SPEC_PATH, ROOT

pytestmark = pytest.mark.usefixtures("blank_figures")


@pytest.mark.parametrize("seed", range(3))
def test_shuffled_outputs_score_no_better_than_mean(seed, tmp_path):
    """Whole mixes are shuffled, so replicates still agree and a split by row would score well."""
    frame = pd.read_csv(ROOT / "data" / "pervious_replicates.csv")
    order = (3 * np.random.default_rng(seed).permutation(18)[:, None] + np.arange(3)).ravel()
    frame.iloc[:, -3:] = frame.iloc[order, -3:].to_numpy()
    experiment = Experiment(DEMO_SPEC_PATH, data=frame, out=tmp_path)
    scores = experiment.evaluate().query("model == 'auto'")
    assert (scores["r2"] < 0.1).all()
    assert set(scores["skill"]) == {"no better than the mean"}
    summary = experiment.summary("optimize")
    assert summary["verdict"] == "not enough data"
    assert any("no better than the mean" in warning for warning in summary["doubts"])


def test_metrics_match_recomputation_from_predictions(demo_run):
    out, _ = demo_run
    data, predictions = pd.read_csv(out / "data.csv"), pd.read_csv(out / "evaluate" / "predictions.csv")
    metrics = pd.read_csv(out / "evaluate" / "metrics.csv").set_index(["model", "output"])
    assert set(predictions["model"]) == {"auto", "mean", "linear"}
    for (model, output), rows in predictions.groupby(["model", "output"]):
        observed, row = data[output][rows["row"]].to_numpy(), metrics.loc[model, output]
        assert row["r2"] == pytest.approx(reference.r2_score(observed, rows["predicted"]))
        assert row["rmse"] == pytest.approx(reference.root_mean_squared_error(observed, rows["predicted"]))
        assert row["mae"] == pytest.approx(reference.mean_absolute_error(observed, rows["predicted"]))
        assert row["coverage"] == pytest.approx(rows["observed"].between(rows["lower"], rows["upper"]).mean())
        assert rows.groupby(data["mix_number"][rows["row"]].to_numpy())["fold"].nunique().max() == 1
