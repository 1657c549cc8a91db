import json

import numpy as np
import pandas as pd
import pytest

from matdesign.config.load import load_spec
from tests.support import ROOT


@pytest.fixture
def table_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    cement, water = rng.integers([300, 150], [500, 200], (24, 2)).T
    sand = rng.integers(30, 50, 24)
    specimens = (cement / water * 15 + rng.normal(size=(3, 24))).round(1)
    columns = {
        "Mix ID": [f"M{index}" for index in range(24)],
        "Cement (kg/m3)": cement,
        "water_kg_m3": water,
        "w/c": (water / cement).round(3),
        "Sand [%]": sand,
        "Gravel [%]": 100 - sand,
        "Source": ["pit", "river"] * 12,
        "Temperature": 20,
        "Age (days)": [7, 28, 28] * 8,
        **{f"Strength {index + 1} (MPa)": values for index, values in enumerate(specimens)},
        "Mean": specimens.mean(axis=0).round(1),
        "Slump (mm)": [-1, *rng.integers(50, 200, 23)],
    }
    pd.DataFrame(columns).to_csv("lab.csv", index=False)
    return tmp_path / "lab.csv"


def test_init_proposes_spec_that_passes_check(cli, table_path):
    result = cli("init", "lab.csv")
    spec = load_spec("lab.yaml").spec
    assert {name: entry.unit for name, entry in spec.inputs.items()} == {
        "cement": "kg/m3",
        "water": "kg/m3",
        "sand": "%",
        "gravel": "%",
        "source": None,
        "age": "days",
    }
    assert (spec.inputs["source"].categorical, spec.inputs["age"].role) == (True, "age")
    assert list(spec.outputs) == ["strength", "slump"]
    assert len(spec.outputs["strength"].columns) == 3
    assert (spec.derived, spec.constraints) == ({"w_c": "water / cement"}, ["sand + gravel == 100"])
    assert spec.data.missing == ["-1"]
    for header in ("Mix ID", "Temperature", "Mean"):
        assert f'"{header}" is left out' in result.stdout
    assert json.loads(cli("check", "lab.yaml", "--json").stdout)["specimens"] == 72


def test_outputs_flag_does_not_turn_other_results_into_inputs(cli, table_path):
    (table_path.parent / "specs").mkdir()
    cli("init", "lab.csv", "--outputs", "strength", "-o", "specs/s.yaml")
    spec = load_spec("specs/s.yaml").spec
    assert (list(spec.outputs), spec.data.path) == (["strength"], "../lab.csv")
    assert "slump" not in spec.inputs


def test_special_characters_in_headers_are_escaped(cli, table_path):
    headers = ['a: "b" # c', "x\x1b[2J\u2028y", "true", "probability", "1st", "{z}, \\n"]
    pd.DataFrame(np.random.default_rng(0).random((12, 6)), columns=headers).to_csv(table_path, index=False)
    result = cli("init", table_path, *(part for header in headers[:5] for part in ("--inputs", header)))
    assert "\x1b" not in result.stdout + (table_path.parent / "lab.yaml").read_text("utf-8")
    assert len(json.loads(cli("check", "lab.yaml", "--json").stdout)["columns"]) == 6


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "Give a table"),
        (["lab.csv", "-o", "lab.csv"], "exists already"),
        (["lab.csv", "--outputs", "strenght"], 'no column "strenght"'),
        (["lab.csv", "--outputs", ","], "no column"),
        (["lab.csv", "--outputs", "Source"], "cannot be an output"),
        (["lab.csv", "--set", "seed=1"], "takes only data."),
        (["--example", "pervous"], 'Did you mean "pervious"'),
    ],
)
def test_rejected_init_writes_no_files(cli, table_path, arguments, message):
    before = table_path.read_bytes()
    result = cli("init", *arguments)
    assert result.exit_code == 2
    assert message in result.stderr
    assert (list(table_path.parent.iterdir()), table_path.read_bytes()) == ([table_path], before)


def test_example_files_are_written_atomically(cli, table_path):
    existing_path = table_path.parent / "pervious_replicates.csv"
    existing_path.write_text("mine")
    assert cli("init", "--example", "pervious").exit_code == 2
    assert (existing_path.read_text(), len(list(table_path.parent.iterdir()))) == ("mine", 2)
    existing_path.unlink()
    cli("init", "--example", "pervious")
    assert json.loads(cli("check", "pervious.yaml", "--json").stdout)["mixes"] == 18
    assert "CC BY 4.0" in (table_path.parent / "pervious_credit.md").read_text("utf-8")


def test_init_detects_mixture_constraint_in_real_table(cli, table_path):
    cli("init", ROOT / "data" / "pervious_gradation.csv")
    assert load_spec("pervious_gradation.yaml").spec.constraints == ["agg_a + agg_b + agg_c + agg_d == 100"]
