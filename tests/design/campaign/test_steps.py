"""Tests of the next batch that a campaign proposes, and of its stopping rule."""

import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

from matdesign import load_model, plan
from matdesign.data.training_set import TrainingSet
from matdesign.design.campaign.acquisition import BatchExpectedImprovement
from matdesign.design.campaign.status import PendingBatches, collect_observed_mixes
from matdesign.design.problem import DesignProblem
from matdesign.errors import SpecError
from matdesign.pipeline.joint import build_joint_samplers
from matdesign.space.build import build_design_space
from tests.design.campaign.support import (
    INPUTS,
    MIN_CEMENT_GOAL,
    cast_mixes,
    compute_true_strength,
    create_experiment,
    sample_mixes,
    simulate_round,
)
from tests.support import fit_test_pipeline, load_spec_and_table

pytestmark = pytest.mark.usefixtures("blank_figures")

SPEC = {"inputs": INPUTS, "outputs": ["strength"]}


def get_proposed_mixes(experiment):
    return pd.DataFrame(experiment.summary("optimize")["next"]["mixes"])


def test_campaign_ends_with_confirmed_mix_near_true_optimum(tmp_path):
    rounds, steps = [simulate_round(8, 0)], []
    while "stop" not in steps:
        experiment = create_experiment(tmp_path, *rounds)
        result = experiment.summary("optimize")
        steps.append(result["progress"]["step"])
        sheet = pd.read_csv(tmp_path / "run/optimize/next.csv")
        if steps[-1] == "confirm this mix and stop":
            assert sheet[["cement", "water"]].to_numpy().tolist() == [result["coded"]] * 3
        assert len(steps) < 6
        rounds.append(cast_mixes(sheet, len(rounds)))
    assert steps[0] == "cast"
    assert result["verdict"] == "confirmed"
    assert sheet.empty
    best = dict(zip(INPUTS, result["coded"], strict=True))
    assert compute_true_strength(best) > 40.5
    assert best["cement"] <= 330  # cement 315 at the minimum water gives a strength of 40.4
    assert experiment.read("optimize/progress.csv")["best_cement"].min() <= best["cement"]


@pytest.mark.parametrize(("factor", "verdict"), [(1.03, "confirmed"), (0.85, "trial batch first")])
def test_cast_recommendation_is_confirmed_only_if_it_passes(tmp_path, factor, verdict):
    first, goal = simulate_round(10, 0), MIN_CEMENT_GOAL | {"next": 0}
    best = create_experiment(tmp_path, first, optimize=goal).optimize().loc[[0, 0, 0], list(INPUTS)]
    experiment = create_experiment(tmp_path, first, cast_mixes(best, 1, factor), optimize=goal)
    assert experiment.summary("optimize")["verdict"] == verdict
    assert (experiment.summary("optimize")["coded"] == best.iloc[0].tolist()) == (verdict == "confirmed")


def test_passing_high_cement_mix_is_not_recommended(tmp_path):
    high_cement = cast_mixes(pd.DataFrame({"cement": [420] * 3, "water": 170}), 1)
    result = create_experiment(tmp_path, simulate_round(10, 0), high_cement).summary("optimize")
    assert result["verdict"] == "supported"
    assert result["coded"][0] < 400  # the high-cement mix has 420


def test_first_round_mix_is_not_confirmed_by_its_training_result(tmp_path):
    grid = cast_mixes(pd.DataFrame(itertools.product([300, 350, 400], [160, 180, 200]), columns=list(INPUTS)), 0)
    goal, inputs = {"maximize": "strength", "next": 2}, {"cement": {"step": 50}, "water": {"step": 20}}
    result = create_experiment(tmp_path, grid, optimize=goal, inputs=inputs).summary("optimize")
    assert (result["verdict"], result["progress"]["step"]) == ("supported", "confirm this mix and stop")
    experiment = create_experiment(tmp_path, grid, optimize=goal | {"worthwhile": 0}, inputs=inputs)
    assert len(get_proposed_mixes(experiment)) == 2


def test_unmet_requirement_proposes_strongest_mixes_in_range(tmp_path):
    low_strength = simulate_round(20, 0).query("cement <= 400 and water >= 165")
    goal = MIN_CEMENT_GOAL | {"require": ["strength >= 62"]}
    mixes = get_proposed_mixes(create_experiment(tmp_path, low_strength, optimize=goal))
    assert compute_true_strength(mixes).min() > low_strength["strength"].max()
    assert not mixes.duplicated().any()


def test_pending_mixes_are_not_proposed_again_and_reduce_gain(tmp_path):
    first = simulate_round(8, 1)
    before = create_experiment(tmp_path, first)
    pending, gain = get_proposed_mixes(before), before.summary("optimize")["progress"]["gain"]
    after = create_experiment(tmp_path, first, pending.assign(strength=np.nan))
    progress = after.summary("optimize")["progress"]
    assert len(progress["pending"]) == 4
    assert get_proposed_mixes(after).merge(pending).empty
    assert progress["gain"] < gain / 3


def simulate_ages(mixes, seed, batch_effects):
    """Return results at 7 and 28 days. Each batch has the same offset, from `batch_effects`, at both ages."""
    rows = pd.concat([mixes.assign(age=age, effect=batch_effects) for age in (7, 28)], ignore_index=True)
    noise = 0.3 * np.random.default_rng(seed).normal(size=len(rows))
    strength = compute_true_strength(rows) - 10 * (rows["age"] == 7) + rows.pop("effect") + noise
    return rows.assign(strength=strength.round(1))


def test_early_age_result_updates_forecast_of_its_batch(tmp_path):
    first = simulate_ages(sample_mixes(24, 0, 1), 0, 2.5 * np.random.default_rng(5).normal(size=24))
    pending_rows = simulate_ages(pd.DataFrame({"cement": [365, 375], "water": [175, 180]}), 1, [-4, 4])
    early_results = pending_rows.assign(strength=pending_rows["strength"].where(pending_rows["age"] == 7))
    experiment = create_experiment(tmp_path, pd.concat([first, early_results]), inputs=INPUTS | {"age": {}})
    pending = {mix["settings"]["cement"]: mix for mix in experiment.summary("optimize")["progress"]["pending"]}
    for cement, strength in pending_rows.query("age == 28")[["cement", "strength"]].to_numpy():
        forecast, low, high = pending[cement]["expected"]["strength"]
        assert forecast == pytest.approx(strength, abs=1.5)
        assert low < strength < high < low + 6
    assert pending[365]["probability"] < 0.1 < 0.9 < pending[375]["probability"]


def test_old_mix_with_only_early_results_is_not_pending(tmp_path):
    table = simulate_ages(sample_mixes(12, 0, 1), 0, 0).sort_values("cement", kind="stable")
    is_early_only = table["cement"].isin([table["cement"].min(), table["cement"].max()])
    experiment = create_experiment(tmp_path, table[~is_early_only | (table["age"] == 7)], inputs=INPUTS | {"age": {}})
    pending = experiment.summary("optimize")["progress"]["pending"]
    assert {mix["settings"]["cement"] for mix in pending} == {table["cement"].max()}


def test_optimizer_avoids_region_of_failed_mixes(tmp_path):
    mixes = simulate_round(30, 0).astype({"strength": object})
    mixes.loc[mixes["water"] < 163, "strength"] = "too dry"
    experiment = create_experiment(tmp_path, mixes, data={"failed": "too dry"})
    result = experiment.summary("optimize")
    assert result["coded"][1] >= 163
    assert 0.9 <= result["probability"] <= result["can_be_cast"] < 1
    assert get_proposed_mixes(experiment)["water"].min() >= 158
    probabilities = load_model(tmp_path / "run").pipeline.predict_feasibility(np.array([[380.0, 152], [380, 190]]))
    assert probabilities[0] < 0.2 < 0.9 < probabilities[1]


def test_mix_with_non_numeric_result_is_not_recommended(tmp_path):
    levels = itertools.product(range(300, 451, 50), range(160, 201, 10))
    grid = cast_mixes(pd.DataFrame(levels, columns=list(INPUTS)), 0)
    grid = grid.astype({"strength": object}).assign(slump=grid["water"] - grid["cement"] / 4)
    grid.loc[(grid["cement"] == 450) & (grid["water"] == 160), "strength"] = "cracked"
    goal = {"maximize": "strength", "next": 3, "worthwhile": 0}
    outputs = ["strength", "slump"]
    experiment = create_experiment(tmp_path, grid, data={"missing": "cracked"}, optimize=goal, outputs=outputs)
    proposed_mixes = pd.concat([experiment.optimize()[list(INPUTS)], get_proposed_mixes(experiment)])
    assert proposed_mixes.query("cement > 425 and water < 165").empty


@pytest.mark.parametrize("model", ["auto", "polynomial"])
def test_joint_draws_match_marginals_and_correlate_nearby_mixes(model):
    pipeline = fit_test_pipeline(simulate_round(8, 0), model, **SPEC)
    inputs = np.array([[455.0, 152], [460, 150], [285, 198]])
    samplers = build_joint_samplers(pipeline, inputs[:, None], ["strength"], 20_000, np.random.default_rng(0))
    sampler = samplers["strength"]
    _, lower, upper = pipeline.predict_intervals(inputs)[..., 0]
    quantiles = np.quantile(sampler.sample("specimen")[:, 0], [0.05, 0.95], axis=1)
    np.testing.assert_allclose(quantiles, [lower, upper], rtol=0.02)
    ranks = pd.DataFrame(sampler.sample("true mean")[:, 0].numpy().T).corr("spearman")
    assert ranks[0][1] > 0.9 > ranks[0][2]


def test_gain_is_saving_times_probability_and_zero_for_duplicate():
    frame = simulate_round(8, 2)
    loaded_spec, table = load_spec_and_table(frame, **SPEC, optimize=MIN_CEMENT_GOAL)
    space = build_design_space(loaded_spec, table.data)
    design = DesignProblem(fit_test_pipeline(frame, **SPEC), space, loaded_spec.spec.optimize)
    acquisition = BatchExpectedImprovement(design, collect_observed_mixes(design), PendingBatches.create_empty(design))
    best_cement = frame.groupby(list(INPUTS))["strength"].min().loc[lambda minimum: minimum >= 40].index[0][0]
    mix = np.array([[325.0, 156]])
    probability = design.build_requirements(2048, "true mean").assess(mix).probability[0]
    gain = acquisition.select_batch(mix, 1, np.random.default_rng(0)).gain * design.compute_cost_scales()[0]
    error = (best_cement - 325) * norm.ppf(0.999) * np.sqrt(probability * (1 - probability) / 1024)
    assert gain == pytest.approx((best_cement - 325) * probability, abs=error)
    pending = PendingBatches(mix, np.full((1, 1), np.nan), TrainingSet.create_empty(table.data.columns))
    pending_acquisition = BatchExpectedImprovement(design, acquisition.observations, pending)
    duplicate = pending_acquisition.select_batch(mix, 1, np.random.default_rng(0))
    assert duplicate.gain < duplicate.pending_gain / 100


def test_goal_design_plans_first_batch_from_prior():
    spec = SPEC | {"prior": "concrete", "plan": {"design": "goal"}, "optimize": MIN_CEMENT_GOAL}
    sheet = plan(spec)
    assert len(sheet) == 4
    assert sheet["water"].median() < 160 < sheet["water"].max()
    assert np.ptp(sheet["cement"]) > 40
    with pytest.raises(SpecError, match="goal needs a prior"):
        plan(spec | {"prior": "none"})
