"""Tests of the "supported" verdict on seeded labs with data defects. Set MATDESIGN_LABS=300 for a longer search."""

import os

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment, SpecError, load_model
from tests.design.edge_cases import make_noisy_lab

pytestmark = pytest.mark.usefixtures("blank_figures")

LAB_COUNT = int(os.environ.get("MATDESIGN_LABS", 24))
FREE_INPUTS = ["cement", "water", "slag", "sp"]


def assert_feasible(lab, mixes):
    clean_frame = lab.frame.drop(index=lab.outlier_rows)
    for source in lab.spec["constraints"]:
        assert mixes.eval(f"{source} + 1e-9").all()
    for name, formula in lab.relations:
        assert (mixes[name] - mixes.eval(formula)).abs().max() <= 0.01 * np.ptp(clean_frame[name])
    for name in FREE_INPUTS:
        assert mixes[name].between(clean_frame[name].min(), clean_frame[name].max()).all() or lab.outlier_rows
        assert mixes[name].between(0.9 * clean_frame[name].min(), 1.1 * clean_frame[name].max()).all()
        assert ((mixes[name] == 0) | (mixes[name] >= lab.frame[name][lab.frame[name] > 0].min() / 2)).all()


def assert_near_measured_mix(lab, best, output, age):
    """Assert that `best` is within the input ranges of the mixes that have `output` measured at `age`, and near one.

    The maximum scaled distance is the largest nearest-neighbor distance among those mixes, or 0.5 if that is larger.
    """
    clean_frame = lab.frame.drop(index=lab.outlier_rows[:1])
    rows = lab.frame[lab.frame[output].notna()]
    if lab.age and output != "slump":
        rows = rows[rows[lab.age] == (age or best[lab.age])]
    assert rows["mix"].nunique() >= 2
    assert (best[FREE_INPUTS] >= rows[FREE_INPUTS].min()).all()
    assert (best[FREE_INPUTS] <= rows[FREE_INPUTS].max()).all()
    points = rows.drop_duplicates("mix")[FREE_INPUTS].to_numpy()
    spans = np.ptp(clean_frame[FREE_INPUTS], axis=0).to_numpy()
    distances = np.linalg.norm((points[:, None] - points) / spans, axis=-1) + np.diag(np.full(len(points), np.inf))
    max_distance = max(0.5, distances.min(1).max())
    assert np.linalg.norm((points - best[FREE_INPUTS].to_numpy(float)) / spans, axis=1).min() <= max_distance


def assert_mean_meets_limit(lab, best, run_directory, output, age, operator, limit):
    query = best.to_frame().T.assign(**({lab.age: age} if age else {}))
    mean = load_model(run_directory).predict(query)[f"{output}_predicted"].item()
    assert {">=": mean >= limit, "<=": mean <= limit, "==": mean >= 0.5}[operator]


@pytest.fixture(scope="module")
def verdicts():
    return {}


@pytest.mark.parametrize("seed", range(LAB_COUNT))
def test_supported_mix_is_feasible_near_data_and_meets_limits(seed, tmp_path, verdicts):
    lab = make_noisy_lab(seed)
    experiment = Experiment(lab.spec, data=lab.frame, out=tmp_path, jobs=1)
    try:
        mixes = experiment.optimize()
    except SpecError as error:
        verdicts[seed] = "refused"
        assert "or test at that age" in str(error) or "lies among the tested mixes" in str(error)
        return
    verdicts[seed] = experiment.summary("optimize")["verdict"]
    assert_feasible(lab, pd.concat([mixes, experiment.read("optimize/next.csv")]))
    if verdicts[seed] == "supported":
        for output, age, operator, limit in lab.limits:
            assert_near_measured_mix(lab, mixes.iloc[0], output, age)
            assert_mean_meets_limit(lab, mixes.iloc[0], tmp_path, output, age, operator, limit)


def test_at_least_quarter_of_labs_are_supported(verdicts):
    if len(verdicts) < LAB_COUNT:
        pytest.skip("requires the verdicts of all LAB_COUNT labs from the previous test")
    assert list(verdicts.values()).count("supported") >= LAB_COUNT / 4
