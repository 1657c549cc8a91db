import re

import pytest

from matdesign import Experiment
from matdesign.ui.cli.terminal import display_progress
from matdesign.utils.progress import listen_to_progress, track_progress
from tests.support import make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")


def test_nested_loops_report_progress_except_for_single_item():
    messages = []
    with listen_to_progress(messages.append):
        for _ in track_progress(["only"], "batch"):
            for step_count in track_progress([2, 1], "fit"):
                assert list(track_progress(range(step_count), "step")) == list(range(step_count))
    assert messages == [
        "fit 1 of 2",
        "fit 1 of 2, step 1 of 2",
        "fit 1 of 2, step 2 of 2",
        "fit 1 of 2",
        "fit 2 of 2",
        "",
    ]


def test_a_loop_that_exits_early_is_not_reported_again():
    messages = []
    with listen_to_progress(messages.append):
        for _ in track_progress("abcd", "fit"):
            break
        list(track_progress("ab", "step"))
    assert messages == ["fit 1 of 4", "step 1 of 2", "step 2 of 2", ""]


@pytest.mark.parametrize("model", [{"type": "tree"}, {"type": "network", "members": 1, "iterations": 500}])
def test_each_long_stage_reports_progress(model, tmp_path):
    spec = {"inputs": ["a", "b"], "outputs": ["y"], "models": {"m": model}, "evaluate": {"folds": 3}}
    spec |= {"explain": {"folds": 2}}
    reports = []
    table = make_synthetic_table()
    Experiment(spec, data=table, out=tmp_path, jobs=1, progress=lambda *report: reports.append(report)).run()
    stage_indices = [stage_index for stage_index, _, _ in reports]
    assert stage_indices == sorted(stage_indices)
    for activity in ("Training m", "Scoring m on unseen mixes", "Refitting without each input"):
        assert any(re.match(rf"{activity}: \w+ 2 of \d+", text) for _, _, text in reports)


def test_progress_is_logged_per_activity_and_at_fixed_interval(capsys):
    seconds = 0
    with display_progress(quiet=False, get_time=lambda: seconds) as report:
        report(1, 3, "Scoring")
        for seconds in range(1, 40):
            report(1, 3, f"Scoring: fit {seconds} of 40")
    assert capsys.readouterr().err.splitlines() == [
        "[2/3] Scoring",
        "[2/3] Scoring: fit 15 of 40",
        "[2/3] Scoring: fit 30 of 40",
    ]
