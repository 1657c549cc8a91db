"""Tests that results entered in a sheet that the spec does not read are reported."""

import json
from pathlib import Path

import pandas as pd
import pytest
import yaml

from matdesign import Experiment
from tests.design.campaign.support import INPUTS, MIN_CEMENT_GOAL, cast_mixes, simulate_round

SPEC = {"data": {"path": "lab.csv"}, "inputs": INPUTS, "outputs": ["strength"]}
FIRST_ROUND, SECOND_ROUND = simulate_round(8, 0), simulate_round(3, 1)
SHEET_PATH = Path("runs/lab/optimize/next.csv")


@pytest.fixture(autouse=True)
def run_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    FIRST_ROUND.to_csv("lab.csv", index=False)
    Experiment(SPEC, out="runs/lab").update_stage("data")
    SHEET_PATH.parent.mkdir()


def get_unread_lines(frame=None, **data):
    summary = Experiment(SPEC | {"data": SPEC["data"] | data}, data=frame, out="runs/lab").check()
    return {Path(sheet["file"]).name: sheet["lines"] for sheet in summary.get("unread_sheets", [])}


@pytest.mark.parametrize("name", ["optimize/next.csv", "optimize/next_2.csv", "optimize/next.xlsx", "plan.csv"])
def test_a_sheet_is_reported_until_the_spec_reads_its_results(name):
    path = Path("runs/lab", name)
    (SECOND_ROUND.to_excel if path.suffix == ".xlsx" else SECOND_ROUND.to_csv)(path, index=False)
    assert get_unread_lines() == get_unread_lines(FIRST_ROUND) == {path.name: [2, 3, 4, 5, 6, 7]}
    assert get_unread_lines(path=["lab.csv", str(path)]) == {}
    assert get_unread_lines(pd.concat([FIRST_ROUND, SECOND_ROUND[:2]])) == {path.name: [4, 5, 6, 7]}
    pd.concat([SECOND_ROUND, FIRST_ROUND]).to_csv("lab.csv", index=False, sep=";", decimal=",")
    assert get_unread_lines() == get_unread_lines(where="cement < 420") == {}


def test_a_value_corrected_after_appending_is_not_reported():
    SECOND_ROUND.assign(strength=[425, *SECOND_ROUND["strength"][1:]]).to_csv(SHEET_PATH, index=False)
    assert get_unread_lines(pd.concat([FIRST_ROUND, SECOND_ROUND])) == {}


def test_a_new_result_of_a_tested_mix_is_reported():
    FIRST_ROUND[:2].assign(strength=[77.7, "7O"]).to_csv(SHEET_PATH, index=False)
    assert get_unread_lines() == {"next.csv": [2, 3]}


def test_files_without_results_are_not_reported():
    SECOND_ROUND.assign(strength=["pending", "-", *[None] * 4]).to_csv(SHEET_PATH, index=False)
    Path("runs/lab/prices.csv").write_text("material,price\ncement,0.1\n")
    assert get_unread_lines() == {}


def test_an_edited_sheet_that_cannot_be_parsed_is_reported():
    SECOND_ROUND.rename(columns={"strength": "fc"}).to_csv(SHEET_PATH, index=False)
    assert get_unread_lines() == {"next.csv": []}


def test_cached_commands_and_the_report_name_the_sheet(cli):
    goal = {"optimize": MIN_CEMENT_GOAL | {"grid": 11}, "evaluate": {"folds": 3}, "models": {"m": {"type": "kriging"}}}
    Path("lab.yaml").write_text(yaml.safe_dump(SPEC | goal))
    assert "NOT use" not in cli("run", "lab.yaml", "--jobs", 1).output
    cast_mixes(pd.read_csv(SHEET_PATH), 2).to_csv(SHEET_PATH, index=False)
    for command in ("check", "train", "optimize"):
        result = cli(command, "lab.yaml", "--json")
        assert json.loads(result.stdout)["unread_sheets"][0]["file"] == SHEET_PATH.as_posix()
        assert "next.csv" in result.stderr
    assert "data.path" in cli("run", "lab.yaml", "--quiet").stderr
    assert "Results not used" in Path("runs/lab/report.html").read_text(encoding="utf-8")
