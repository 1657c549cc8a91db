"""Tests that each paper's spec fails when its method is replaced. `make reproduce` checks the unmodified specs."""

import pytest
import yaml

from matdesign import Experiment
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("blank_figures")

PAPERS_DIRECTORY = ROOT / "configs" / "papers"
XGBOOST = {"type": "xgboost", "trees": 100, "learning_rate": 0.05, "depth": 3}
DEEP_TREE = {"type": "tree", "enrich": "copies", "depth": 32, "calibration_folds": 1}
UNCHANGED = "as in the spec"


def collect_failed_claims(name, models, tmp_path, stages=("train", "evaluate"), **overrides):
    """Run the spec `name` with only `models`, to save time, and return the text of the failed claims.

    Expectations on the other models are dropped, which can only remove failures.
    """
    spec = yaml.safe_load((PAPERS_DIRECTORY / f"{name}.yaml").read_text("utf-8"))
    excluded_models = set(spec["models"]) - set(models)
    spec["data"] = str(PAPERS_DIRECTORY / spec["data"])
    spec["models"] = {name: spec["models"][name] if model == UNCHANGED else model for name, model in models.items()}
    spec["evaluate"] = {key: value for key, value in spec["evaluate"].items() if key != "n_inputs"}
    spec["expect"] = [expectation for expectation in spec["expect"] if prune_expectation(expectation, excluded_models)]
    spec.pop("explain", None)
    experiment = Experiment(spec | overrides, out=tmp_path, jobs=1)
    outcomes = [outcome for stage in stages for outcome in experiment.expectations(stage)]
    return " ".join(outcome.claim for outcome in outcomes if outcome.miss and outcome.value is not None)


def prune_expectation(expectation, excluded_models):
    """Remove `excluded_models` from `expectation` in place, and return whether it still applies."""
    for selector in (expectation, expectation.get("minus", {}), expectation.get("divided_by", {})):
        if "model" in selector:
            model_names = selector["model"] if isinstance(selector["model"], list) else [selector["model"]]
            selector["model"] = [name for name in model_names if name not in excluded_models]
            if not selector["model"]:
                return False
    return "model" not in expectation.get("order", {})


def test_replacing_dnn_with_tree_fails_claims(tmp_path):
    failed_claims = collect_failed_claims("concrete_dnn", {"dnn": DEEP_TREE, "tree": UNCHANGED}, tmp_path)
    assert "it beats one tree" in failed_claims


def test_replacing_stack_with_xgboost_fails_claims(tmp_path):
    models = {"stack": XGBOOST | {"enrich": "mixup"}, "xgboost": UNCHANGED}
    failed_claims = collect_failed_claims("pervious_stacking", models, tmp_path)
    assert "It beats XGBoost" in failed_claims
    assert "holds the six learners" in failed_claims


def test_stack_without_mixup_fails_claims(tmp_path):
    models = {"stack": {"type": "stack", "models": [XGBOOST]}}
    failed_claims = collect_failed_claims("pervious_stacking", models, tmp_path)
    assert "R² is near 0.92" in failed_claims


def test_replacing_selection_with_fixed_inputs_fails_claims(tmp_path):
    fixed_inputs = ["cement", "blast_furnace_slag", "fly_ash", "water", "superplasticizer", "coarse_aggregate"]
    failed_claims = collect_failed_claims("input_selection", {"stack": XGBOOST | {"inputs": fixed_inputs}}, tmp_path)
    assert "With six, every model predicts" in failed_claims


def test_selection_claims_are_not_computable_without_selection(tmp_path):
    overrides = {"models": {"stack": XGBOOST, "xgboost": XGBOOST}}
    spec = yaml.safe_load((PAPERS_DIRECTORY / "input_selection.yaml").read_text("utf-8"))
    overrides["expect"] = [
        expectation for expectation in spec["expect"] if expectation.get("result", "").startswith("train")
    ]
    experiment = Experiment(PAPERS_DIRECTORY / "input_selection.yaml", overrides=overrides, out=tmp_path, jobs=1)
    assert [outcome.miss for outcome in experiment.expectations()] == ["could not be computed"] * 2


def test_replacing_svcm_and_gep_with_linear_model_fails_claims(tmp_path):
    linear_model = {"type": "polynomial", "degree": 1}
    failed_claims = collect_failed_claims("clay_equations", {"rsvcm": linear_model, "gep": linear_model}, tmp_path)
    assert "perform well on test rows" in failed_claims
    assert "well under a plane's error" in failed_claims


def test_replacing_svr_with_linear_model_fails_claims(tmp_path):
    failed_claims = collect_failed_claims("grout_design", {"msvr": {"type": "linear"}}, tmp_path)
    assert "curvature that a plane misses" in failed_claims
    assert "fits the mixes that it was trained on" in failed_claims


def test_replacing_ks_ann_with_tree_and_default_kriging_fails_claims(tmp_path):
    chain = [{"type": "kriging", "points": 100, "specimens": 1, "alone": True}]
    models = {"ks_ann": {"type": "tree", "enrich": "ks"}}
    overrides = {"krige": {}, "enrich": {"ks": chain}, "evaluate": {"folds": 2, "protocol": "paper"}}
    failed_claims = collect_failed_claims("ks_ann", models, tmp_path, ("krige", "evaluate"), **overrides)
    assert "on kriged means" in failed_claims
    assert "Gaussian correlation" in failed_claims
