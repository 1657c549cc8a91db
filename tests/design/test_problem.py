"""Tests of the design search with targets, unreachable limits, production variability and selection bias."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from matdesign import Experiment, SpecError, load_model
from matdesign.config.columns import OutputSpec
from matdesign.design.requirements import RequirementEvaluator
from matdesign.report.design import format_best_headline
from matdesign.workflow.stages.optimize import build_design
from tests.support import fit_test_pipeline, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")


def compute_true_strength(mix):
    return 24 * mix["cement"] / mix["water"] - 10


def sample_concretes(mix_count=40, strength_sd=1.0):
    """Return random mixes whose slump has an SD of 25 mm, so none has a 90 % probability of meeting a 40 mm range."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"cement": rng.integers(280, 461, mix_count), "water": rng.integers(150, 211, mix_count)})
    strength = compute_true_strength(table) + rng.normal(0, strength_sd, mix_count)
    return table.assign(strength=strength, slump=(3.5 * table["water"] - 480 + rng.normal(0, 25, mix_count)).clip(5))


@pytest.fixture
def build_experiment(tmp_path):
    def build(optimize, table=None, **spec):
        spec = {"inputs": ["cement", "water"], "outputs": ["strength", "slump"], "evaluate": {"folds": 5}} | spec
        table = sample_concretes() if table is None else table
        return Experiment(spec | {"optimize": optimize | {"grid": 9}}, data=table, out=tmp_path, jobs=1)

    return build


@pytest.mark.parametrize(
    ("sources", "target_indices"),
    [
        (["120 <= slump <= 160"], [0]),
        (["slump >= 120", "160 > slump"], [0, 1]),
        (["abs(slump - 140) <= 20"], [0]),
        (["slump >= 120"], []),
        (["slump / 2 >= 60"], []),
        (["expected(slump) >= 120", "expected(strength) >= 30"], [0, 1]),
        (["120 <= chance(slump) <= 160"], []),
        (["30 <= strength <= 40"], []),
    ],
)
def test_two_sided_fresh_limits_default_to_targets(sources, target_indices):
    table = sample_concretes(12)
    pipeline = fit_test_pipeline(table, "kriging", inputs=["cement", "water"], outputs=["strength", "slump"])
    expected = [sources[index] for index in target_indices]
    assert RequirementEvaluator(pipeline, sources, "specimen").target_sources == expected


def test_target_is_met_in_expectation_and_objective_still_applies(build_experiment):
    experiment = build_experiment({"require": ["strength >= 35", "120 <= slump <= 160"], "minimize": "cement"})
    best, summary = experiment.optimize().iloc[0], experiment.summary("optimize")
    assert (summary["verdict"], summary["targets"]) == ("supported", ["120 <= slump <= 160"])
    assert 120 <= best["slump_predicted"] < 125
    assert 35.5 < compute_true_strength(best) < 38
    assert summary["probability"] == summary["requirements"]["strength >= 35"]
    assert 0.3 < summary["requirements"]["120 <= slump <= 160"] < 0.55


def test_formula_objective_reaches_target_value(build_experiment):
    experiment = build_experiment({"require": ["strength >= 35"], "minimize": "abs(slump - 100)", "next": 2})
    assert experiment.optimize()["slump_predicted"][0] == pytest.approx(100, abs=0.5)
    assert len(experiment.summary("optimize")["next"]["mixes"]) in (1, 2)
    with pytest.raises(SpecError, match='"slmp" is not an output'):
        build_experiment({"minimize": "abs(slmp - 100)"})


def test_objective_applies_when_confidence_is_unreachable(build_experiment):
    require = ["strength >= 35", "120 <= chance(slump) <= 160"]
    max_probability = build_experiment({"require": require}).summary("optimize")["probability"]
    min_cement = build_experiment({"require": require, "minimize": "cement"}).get_results("optimize").optimize
    max_cement = build_experiment({"require": require, "maximize": "cement"}).get_results("optimize").optimize
    assert not min_cement.qualifies
    assert min(min_cement.probability, max_cement.probability) >= 0.94 * max_probability
    assert min_cement.coded[0] < max_cement.coded[0] - 50
    assert "of the mixes that come nearest, this gives the least cement" in format_best_headline(min_cement)


@pytest.mark.parametrize("limit", [65, 500])
def test_closest_mix_maximizes_strength_and_reports_active_bounds(build_experiment, tmp_path, limit):
    table, inputs = sample_concretes(), {"cement": {"range": [280, 400]}, "water": {}}
    materials = {"cement": {"kind": "cement"}, "water": {"kind": "water"}}
    optimize = {"require": [f"strength >= {limit}"], "minimize": "cement"}
    spec = {"inputs": inputs, "materials": materials, "batch": {"parts": True}, "prior": "none"}
    experiment = build_experiment(optimize, **spec)
    best, result = experiment.optimize().iloc[0], experiment.get_results("optimize").optimize
    in_range_predictions = load_model(tmp_path).predict(table.query("cement <= 400"))
    assert best["strength_predicted"] >= in_range_predictions["strength_predicted"].max() - 0.1
    (shortfall,) = result.shortfalls
    assert shortfall.amount == pytest.approx(limit - best["strength_predicted"])
    assert any("more cement" in clause and "ends at 400" in clause for clause in shortfall.limited_by)
    assert "do not cast it as the design" in format_best_headline(result)
    for page in ("optimize/batch.html", "submittal.html"):
        text = (tmp_path / page).read_text("utf-8")
        assert "recommended" not in text
        assert "do not cast it as the design" in text


def test_feasible_requirement_holds_when_another_is_infeasible(build_experiment):
    best = build_experiment({"require": ["strength >= 500", "slump >= 150"]}).optimize().iloc[0]
    assert 150 <= best["slump_predicted"] < 160


@pytest.mark.parametrize("basis", ["specimen", "mean"])
@pytest.mark.parametrize(
    ("production", "expected"), [({"sd": 2}, 0.841), ({"sd": 2, "tests": 4}, 0.804), ({"sd": 0.01}, 1)]
)
def test_probability_uses_production_sd_when_larger(basis, production, expected):
    """The true mean is 10, which is one production standard deviation above the limit."""
    outputs = {"z": OutputSpec(production=production)}
    pipeline = fit_test_pipeline(make_synthetic_table(40, 3), "kriging")
    requirements = RequirementEvaluator(pipeline, ["z >= 8"], basis, outputs=outputs)
    assert requirements.assess(np.array([[0.5, 200.0]])).probability[0] == pytest.approx(expected, abs=0.015)


def test_optimize_and_predict_use_production_sd(build_experiment, tmp_path):
    outputs = {"strength": {"production": {"sd": 4, "tests": 60}}}
    best = build_experiment({"require": ["strength >= 35"], "minimize": "cement"}, outputs=outputs).optimize()[:1]
    assert stats.norm.sf(35, compute_true_strength(best), 4)[0] == pytest.approx(0.9, abs=0.03)
    assert load_model(tmp_path).predict(best)["probability"][0] == best["probability"][0]


def test_probability_without_selection_bias_margin_triggers_warning(build_experiment):
    table, optimize = sample_concretes(12), {"require": ["strength >= 42"], "fixed": {"cement": 400, "water": 175}}
    probability = build_experiment(optimize, table).summary("optimize")["probability"]
    summary = build_experiment(optimize | {"confidence": probability - 0.005}, table).summary("optimize")
    assert summary["qualifies"]
    assert any("overrates" in warning for warning in summary["doubts"])


def test_trial_that_misses_only_target_is_not_excluded(build_experiment):
    trial = pd.DataFrame({"cement": [400], "water": 178, "strength": 44, "slump": 100, "week": 2})
    table = pd.concat([sample_concretes().assign(week=1), trial])
    experiment = build_experiment({"require": ["strength >= 35", "120 <= slump <= 160"]}, table, data={"round": "week"})
    dataset, pipeline = experiment.dataset, experiment.train().pipeline
    assert build_design(dataset.loaded_spec, dataset.table, pipeline).failed_trials == []
    strict_goal = {"require": ["120 <= chance(slump) <= 160"]}
    strict_dataset = build_experiment(strict_goal, table, data={"round": "week"}).dataset
    assert len(build_design(strict_dataset.loaded_spec, strict_dataset.table, pipeline).failed_trials) == 1
