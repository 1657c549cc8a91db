import numpy as np
import pytest

from matdesign import Experiment, SpecError
from tests.support import load_spec_and_table, make_synthetic_table


def run_evaluate(out, frame, models, enrich, **evaluate):
    spec = {"inputs": ["a", "b"], "outputs": ["y", "z"], "enrich": enrich, "models": models}
    evaluate = {"protocol": "paper", "holdout": 0.3} | evaluate
    experiment = Experiment(spec | {"evaluate": evaluate}, data=frame, out=out, jobs=1)
    experiment.evaluate()
    return experiment


@pytest.fixture(scope="module")
def mixup_experiment(tmp_path_factory):
    formula_model = {"type": "formula", "enrich": "mixup", "formula": {"y": "12", "z": "b / 20"}}
    models = {"tree": {"type": "tree", "enrich": "mixup"}, "law": formula_model}
    enrich = {"mixup": [{"type": "mixup", "rows": 500}]}
    out = tmp_path_factory.mktemp("mixed")
    return run_evaluate(out, make_synthetic_table(), models, enrich, plots=["training", "paper"], paper_subset_rows=20)


def test_models_with_same_enrichment_share_test_rows(mixup_experiment):
    rows = mixup_experiment.read("evaluate/predictions.csv").query("protocol == 'paper' and output == 'y'")
    tree, formula = (rows[rows["model"] == name]["observed"].tolist() for name in ("tree", "law"))
    assert tree == formula
    assert len(tree) == 100
    assert "law_unenriched" not in set(rows["model"])


def test_u95_uses_all_rows_only_under_paper_protocol(mixup_experiment):
    metrics = mixup_experiment.evaluate().query("model == 'tree' and output == 'y'").set_index("protocol")
    paper_scores = mixup_experiment.read("evaluate/paper.csv")
    split_scores = paper_scores.query("model == 'tree' and output == 'y' and scored_on.str.endswith('rows')")
    errors = split_scores["n"] * split_scores["rmse"] ** 2
    total_squares = errors / (1 - split_scores["r2"])
    assert metrics["u95"]["paper"] == pytest.approx(1.96 / 500 * np.sqrt(errors.sum() + total_squares.sum()), rel=0.01)
    honest = metrics.loc["honest"]
    assert honest["u95"] == pytest.approx(1.96 * np.sqrt((honest["mse"] / (1 - honest["r2"]) + honest["mse"]) / 12))


def test_stability_is_scored_on_subsets_of_paper_test_rows(mixup_experiment):
    subsets = mixup_experiment.read("evaluate/paper_stability.csv").query("model == 'tree' and output == 'y'")["r2"]
    (summary,) = (
        row
        for row in mixup_experiment.summary("evaluate")["stability"]
        if (row["model"], row["output"], row["protocol"]) == ("tree", "y", "paper")
    )
    assert subsets.nunique() == 10
    assert [summary["r2_min"], summary["r2_sd"]] == pytest.approx([subsets.min(), subsets.std()])


def test_optimistic_plots_contain_warning_label(mixup_experiment):
    def read_svg(name):
        return (mixup_experiment.out / f"evaluate/{name}.svg").read_text("utf-8")

    for name in ("paper/parity_tree", "paper/taylor", "paper/stability"):
        assert "Paper protocol, test rows: not unseen mixes" in read_svg(name)
    assert "Training rows: not a test" in read_svg("training/taylor")
    leaderboard_rows = mixup_experiment.read("evaluate/leaderboard.csv")
    leaderboard = leaderboard_rows.query("model == 'tree' and output == 'y' and metric == 'r2'")
    r2 = leaderboard.set_index(["protocol", "rows"])["value"]
    assert f"R² {r2['honest', 'training']:.2f}" in read_svg("training/parity_tree")
    assert f"R² {r2['paper', 'held_out']:.2f}" in read_svg("paper/parity_tree")
    with pytest.raises(SpecError, match="need protocol: paper"):
        load_spec_and_table(make_synthetic_table(), evaluate={"plots": "paper"})


def test_paper_split_uses_only_kriged_rows_with_alone_option(tmp_path):
    enrich = {"ks": [{"type": "kriging", "points": 100, "specimens": 1, "alone": True}]}
    models = {"m": {"type": "linear", "enrich": "ks"}}
    experiment = run_evaluate(tmp_path, make_synthetic_table(), models, enrich, paper_share=0.1)
    scores = experiment.read("evaluate/paper.csv").query("model == 'm' and output == 'z'").set_index("scored_on")
    assert scores["n"].to_dict() == {"random rows": 10, "training rows": 90, "kriged means": 10, "random specimens": 12}
    assert scores["rmse"]["kriged means"] < scores["rmse"]["random rows"] / 2
    assert set(experiment.read("evaluate/predictions.csv").query("model == 'm' and protocol == 'paper'")["row"]) == {-1}


def test_output_without_test_rows_is_not_scored(tmp_path):
    frame = make_synthetic_table(40, 1)
    frame.loc[6:, "z"] = np.nan
    experiment = run_evaluate(tmp_path, frame, {"m": {"type": "linear"}}, {}, paper_share=0.03, plots="paper")
    assert experiment.evaluate().query("protocol == 'paper' and n > 0")["output"].tolist() == ["y"]


def test_formula_model_ignores_input_selection(tmp_path):
    formula_model = {"type": "formula", "formula": {"y": "10 + 4 * sin(3 * a) + b / 50", "z": "b / 20"}}
    models = {"law": formula_model}
    experiment = run_evaluate(tmp_path, make_synthetic_table(), models, {}, protocol="honest", n_inputs=1)
    assert min(row["r2"] for row in experiment.summary("evaluate")["by_n_inputs"]) > 0.8
