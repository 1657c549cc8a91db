"""Tests of when a trial confirms or refutes a mix, and of which tested mixes count as passing."""

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment
from tests.design.campaign.support import INPUTS, MIN_CEMENT_GOAL, cast_mixes, create_experiment, simulate_round
from tests.materials.support import compute_liters, make_lab_spec, make_lab_table

pytestmark = pytest.mark.usefixtures("blank_figures")

GOAL = MIN_CEMENT_GOAL | {"next": 0}


@pytest.fixture(scope="module")
def first_round():
    return simulate_round(20, 0)


@pytest.fixture(scope="module")
def trial(first_round, tmp_path_factory):
    """Return three passing specimens of the mix that the first round recommends."""
    best = create_experiment(tmp_path_factory.mktemp("first"), first_round, optimize=GOAL).optimize()
    return cast_mixes(best.loc[[0, 0, 0], list(INPUTS)], 1, 1.02).reset_index(drop=True)


@pytest.mark.parametrize(
    ("factors", "is_confirmed"),
    [([1, 1, 1], True), ([1, 1, np.nan], False), ([1], False), ([1, 1, 0.1], False), ([1, 1, 0.6], False)],
    ids=["all pass", "one is blank", "fewer than usual", "one looks mistyped", "one is far off"],
)
def test_confirmation_requires_every_trial_specimen_to_pass(tmp_path, first_round, trial, factors, is_confirmed):
    trial_results = trial[: len(factors)].assign(strength=lambda rows: rows["strength"] * factors)
    verdict = create_experiment(tmp_path, first_round, trial_results, optimize=GOAL).summary("optimize")["verdict"]
    assert (verdict == "confirmed") == is_confirmed


@pytest.mark.parametrize("factor", [0.6, 0.15])
def test_mix_with_all_specimens_failing_is_not_recommended(tmp_path, first_round, trial, factor):
    failed_trial = trial.assign(strength=(trial["strength"] * factor).round(1))
    summary = create_experiment(tmp_path, first_round, failed_trial, optimize=GOAL).summary("optimize")
    distances = np.abs(summary["coded"] - trial.loc[0, list(INPUTS)]) / [180, 50]
    assert distances.max() >= 0.1
    assert not any(outlier["reason"] == "model" for outlier in summary["suspects"])


def test_failed_mix_is_not_recommended_in_single_round_table(tmp_path, first_round, trial):
    failed_trial = trial.assign(strength=(trial["strength"] * 0.6).round(1))
    summary = create_experiment(tmp_path, pd.concat([first_round, failed_trial]), optimize=GOAL).summary("optimize")
    assert (np.abs(summary["coded"] - trial.loc[0, list(INPUTS)]) / [180, 50]).max() >= 0.1


def test_best_tested_includes_compliant_mix_off_step_grid(tmp_path):
    table = cast_mixes(pd.DataFrame({"cement": [303, 330, 360, 390, 417], "water": [190, 200, 185, 195, 170]}), 0)
    inputs = {"cement": {"step": 25}, "water": {}}
    (best_tested,) = create_experiment(tmp_path, table, inputs=inputs, optimize=GOAL).summary("optimize")["best_tested"]
    assert best_tested["settings"]["cement"] == 417


def test_best_tested_includes_compliant_mix_with_other_yield(tmp_path):
    table = make_lab_table()
    min_cement = table.groupby(["cement", "water"]).filter(lambda rows: rows["strength"].min() >= 30)["cement"].min()
    table.loc[table["cement"] == min_cement, "sand"] += 2.62 * (1000 - compute_liters(table))
    spec = make_lab_spec(prior="none", optimize={"require": ["strength >= 30"], "minimize": "cement", "grid": 9})
    (best_tested,) = Experiment(spec, data=table, out=tmp_path, jobs=1).summary("optimize")["best_tested"]
    assert best_tested["settings"]["cement"] == min_cement
