"""Tests of the template specs for the papers' own tables, on random rows and with reduced training budgets."""

import re
import shutil
from itertools import product

import numpy as np
import pandas as pd
import pytest
import yaml

from matdesign import Experiment
from matdesign.config.load import load_spec
from matdesign.models.symbolic.gep import count_generations
from tests.support import ROOT

pytestmark = pytest.mark.usefixtures("blank_figures")

TEMPLATE_SPECS = sorted((ROOT / "configs/papers/own_tables").glob("*.yaml"))
FAST_OVERRIDES = {
    "epochs": 1,
    "iterations": 10,
    "evaluations": 100,
    "hidden": [4],
    "trees": 2,
    "members": 1,
    "points": 20,
    "rows": 30,
    "draws": 1000,
    "burn": 100,
}
REDUCED_TRANSFORMS = {"transforms": ["x^2", "log(x)"], "shifts": [0]}
MODEL_OVERRIDES = {
    "rsvcm": REDUCED_TRANSFORMS,
    "svcm_gep": REDUCED_TRANSFORMS,
    "msvr": {"c": 10, "epsilon": 0.1, "width": 1},
}


def apply_fast_overrides(values):
    if isinstance(values, list):
        return [apply_fast_overrides(item) for item in values]
    if isinstance(values, dict):
        return {key: FAST_OVERRIDES.get(key, apply_fast_overrides(item)) for key, item in values.items()}
    return values


@pytest.mark.parametrize("path", TEMPLATE_SPECS, ids=lambda path: path.stem)
def test_empty_table_error_names_data_to_copy(cli, path):
    result = cli("check", path)
    assert result.exit_code == 2
    assert "Copy " in result.stderr


@pytest.mark.parametrize("path", TEMPLATE_SPECS, ids=lambda path: path.stem)
def test_template_spec_runs_with_appended_rows(path, tmp_path):
    headers = pd.read_csv(path.with_suffix(".csv")).columns
    rows = pd.DataFrame(np.random.default_rng(0).uniform(1, 200, (12, len(headers))), columns=headers)
    rows.to_csv(shutil.copy(path.with_suffix(".csv"), tmp_path), mode="a", header=False, index=False)
    spec = apply_fast_overrides(yaml.safe_load(path.read_text("utf-8")))
    spec["evaluate"] = {"holdout": 0.3, "protocol": "paper"}
    spec["explain"] = spec.get("explain", {}) | {"rows": 2, "folds": 1}
    for model in spec["models"].values():
        model |= MODEL_OVERRIDES.get(model["type"], {})
    (tmp_path / path.name).write_text(yaml.safe_dump(spec, sort_keys=False))
    outcomes = Experiment(tmp_path / path.name, out=tmp_path / "run", jobs=1).expectations()
    assert any(outcome.miss for outcome in outcomes)
    # Random rows have no window and no replicates, and the n_inputs study is disabled.
    missing_metrics = [outcome.figure for outcome in outcomes if outcome.value is None]
    assert [metric for metric in missing_metrics if not re.search("boundary|specimen_cv|n_inputs", metric)] == []


@pytest.mark.parametrize("path", TEMPLATE_SPECS, ids=lambda path: path.stem)
def test_every_published_metric_has_tolerance(path):
    for expectation in load_spec(path).spec.expect:
        is_exact = expectation.result and expectation.result.startswith(("train.choices", "enrich."))
        assert expectation.tolerance or is_exact, expectation.claim


@pytest.mark.parametrize("directory", ["papers", "papers/own_tables"])
def test_gep_config_matches_paper_fitness_and_generations(directory):
    models = load_spec(ROOT / "configs" / directory / "clay_equations.yaml").spec.models
    gep_configs = {
        (models[name].parsimony, count_generations(models[name])) for name in ("gep", "svcm_gep", "hcvcm_gep")
    }
    assert gep_configs == {(0, 1000 if directory == "papers" else 86_494)}


def test_ks_ann_spec_reproduces_published_window(tmp_path):
    formulas = {
        "strength": "3.5 + (force - (228.61 + 1.57 * cement - 1.27 * cement^2)) / 100",
        "porosity": "40 - cement - force / 50",
        "permeability": "0.5 + (10045.3 - 1706.09 * cement + 98.95 * cement^2 - 1.93 * cement^3 - force) / 2000",
    }
    rows = pd.DataFrame(list(product([5.0, 10, 20], [100.0, 150, 200])) * 3, columns=["cement", "force"])
    noise = np.random.default_rng(0).normal(0, 0.01, len(rows))
    rows = rows.assign(**{name: rows.eval(formula.replace("^", "**")) + noise for name, formula in formulas.items()})
    path = ROOT / "configs/papers/own_tables/ks_ann.yaml"
    experiment = Experiment(
        path,
        data=rows.set_axis(pd.read_csv(path.with_suffix(".csv")).columns, axis=1),
        overrides={"models": {"ks_ann": {"type": "formula", "formula": formulas}}, "evaluate": {"folds": 3}},
        out=tmp_path,
        jobs=1,
    )
    window_outcomes = [outcome for outcome in experiment.expectations("optimize") if "boundary" in outcome.figure]
    assert [outcome.miss for outcome in window_outcomes] == [None] * 5


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("configs/*.yaml")) + sorted(ROOT.glob("configs/papers/*.yaml")), ids=lambda path: path.stem
)
def test_every_bundled_spec_passes_check(cli, path):
    assert cli("check", path).exit_code == 0
