"""Tests that appended rows form a new round, and that rows included by a spec change do not."""

import json

import pandas as pd
import pytest

from matdesign import Experiment
from tests.design.campaign.support import simulate_round

FIRST_ROUND = simulate_round(10, 0).assign(site=["east"] * 14 + ["west"] * 6)
SECOND_ROUND = simulate_round(3, 1).assign(site=["east"] * 4 + ["west"] * 2)
BOTH_ROUNDS = pd.concat([FIRST_ROUND, SECOND_ROUND], ignore_index=True)
EAST_FILTER = 'site == "east"'


@pytest.fixture(params=["frame", "file"])
def get_rounds(request, tmp_path):
    def run_data_stage(frame, **data):
        if request.param == "file":
            frame.to_csv(tmp_path / "lab.csv", index=False)
            frame, data = None, data | {"path": str(tmp_path / "lab.csv")}
        spec = {"data": data, "inputs": ["cement", "water"], "outputs": ["strength"]}
        experiment = Experiment(spec, data=frame, out=tmp_path / "run")
        experiment.update_stage("data")
        return experiment.dataset.table.data.round.tolist()

    return run_data_stage


@pytest.mark.parametrize("where", [EAST_FILTER, "cement < 420", "strength < 43"])
def test_a_wider_filter_adds_no_round(get_rounds, where):
    assert len(get_rounds(FIRST_ROUND, where=where)) < 20
    assert get_rounds(FIRST_ROUND[::-1]) == [0] * 20
    assert get_rounds(BOTH_ROUNDS) == [0] * 20 + [1] * 6


def test_rows_appended_while_the_filter_changes_are_a_round(get_rounds):
    get_rounds(FIRST_ROUND, where=EAST_FILTER)
    assert get_rounds(BOTH_ROUNDS) == get_rounds(BOTH_ROUNDS) == [0] * 20 + [1] * 6


def test_row_corrected_during_filter_change_adds_no_round(get_rounds):
    get_rounds(FIRST_ROUND, where=EAST_FILTER)
    corrected = FIRST_ROUND.copy()
    corrected.loc[[0, 15], "strength"] += 1
    corrected.loc[18, "water"] += 1
    assert get_rounds(corrected) == [0] * 20


def test_an_excluded_row_keeps_the_round_in_which_it_was_added(get_rounds):
    get_rounds(FIRST_ROUND, where=EAST_FILTER)
    assert get_rounds(BOTH_ROUNDS, where=EAST_FILTER) == [0] * 14 + [1] * 4
    assert get_rounds(BOTH_ROUNDS, where='site == "west"') == [0] * 6 + [1] * 2
    assert get_rounds(BOTH_ROUNDS) == [0] * 20 + [1] * 6


@pytest.mark.parametrize("where", ["number < 20", "number >= 20"])
def test_fully_excluded_round_is_restored(get_rounds, where):
    get_rounds(FIRST_ROUND)
    get_rounds(BOTH_ROUNDS)
    assert set(get_rounds(BOTH_ROUNDS.assign(number=range(26)), where=where)) == {0}
    assert get_rounds(BOTH_ROUNDS) == [0] * 20 + [1] * 6


def test_blank_inputs_read_as_zero_add_no_round(get_rounds):
    frame = FIRST_ROUND.assign(water=FIRST_ROUND["water"].mask(FIRST_ROUND.index >= 16))
    assert get_rounds(frame) == [0] * 16
    assert get_rounds(frame, blank_inputs="zero") == [0] * 20


def test_results_entered_on_pending_rows_are_a_round(get_rounds):
    get_rounds(BOTH_ROUNDS.assign(strength=BOTH_ROUNDS["strength"].mask(BOTH_ROUNDS.index >= 20)), where=EAST_FILTER)
    assert get_rounds(BOTH_ROUNDS) == [0] * 20 + [1] * 6


def test_run_without_source_rows_infers_no_new_round(get_rounds, tmp_path):
    def remove_source_rows():
        manifest = json.loads((tmp_path / "run/run.json").read_text())
        del manifest["stages"]["data"]["files"]["source_rows.json"]
        (tmp_path / "run/run.json").write_text(json.dumps(manifest))
        (tmp_path / "run/source_rows.json").unlink()

    get_rounds(FIRST_ROUND, where=EAST_FILTER)
    remove_source_rows()
    assert get_rounds(FIRST_ROUND) == [0] * 20
    remove_source_rows()
    assert get_rounds(BOTH_ROUNDS) == [0] * 20 + [1] * 6
