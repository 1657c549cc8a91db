import io
import json
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch

from matdesign import load_model
from tests.support import DEMO_SPEC_PATH, ROOT


def test_demo_reports_that_no_mix_reaches_confidence(demo_run):
    out, result = demo_run
    best = pd.read_csv(out / "optimize" / "best.csv").iloc[0]
    assert result.exit_code == 0
    assert 0.5 < best["probability"] < 0.9
    assert best["strength_predicted"] > 12
    assert best["permeability_predicted"] > 8
    for text in (result.stdout, (out / "report.html").read_text("utf-8")):
        assert "No mix reaches the 90 % confidence" in text
        assert f"is {int(100 * best['probability'])} %" in text
    assert pd.read_csv(out / "optimize" / "window.csv")["probability"].max() < best["probability"] + 0.01
    for figure in ("optimize/window", "krige/contour_strength", "evaluate/parity_auto"):
        assert (out / f"{figure}.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("arguments", "forbidden_module"),
    [
        (["--help"], "pydantic"),
        (["check", DEMO_SPEC_PATH], "torch"),
        (["run", DEMO_SPEC_PATH], "torch"),
        (["run", DEMO_SPEC_PATH, "--set", "x=1"], "numpy"),
    ],
)
def test_startup_does_not_import_heavy_libraries(demo_run, arguments, forbidden_module):
    out = ["--out", demo_run[0]] if arguments[0] == "run" else []
    command = [sys.executable, "-X", "importtime", "-m", "matdesign", *arguments, *out]
    result = subprocess.run(command, capture_output=True, text=True, check=False)
    modules = {line.split("|")[-1].strip() for line in result.stderr.splitlines()}
    assert result.returncode == (2 if "x=1" in arguments else 0)
    assert "typer" in modules
    assert not modules & {forbidden_module, "torch", "matplotlib"}


def test_predict_accepts_source_headers_or_spec_names(cli, demo_run, tmp_path):
    source_result = cli("predict", demo_run[0], ROOT / "data" / "pervious_replicates.csv")
    assert not pd.read_csv(io.StringIO(source_result.stdout))["extrapolated"].any()
    (tmp_path / "new.csv").write_text("water_cement,aggregate_size,cement_aggregate\n0.3,8,0.25\n0.3,30,0.25\n")
    result = cli("predict", demo_run[0], tmp_path / "new.csv", "-o", tmp_path / "out.csv")
    table = pd.read_csv(tmp_path / "out.csv")
    assert table["extrapolated"].tolist() == [False, True]
    assert "1 row of 2" in result.stderr
    assert "strength" not in table
    assert (table["strength_lower"] < table["strength_predicted"]).all()
    assert (table["strength_predicted"] < table["strength_upper"]).all()


def test_only_outdated_stages_are_recomputed(cli, lab_directory):
    assert "Kriging" in cli("run", "lab.yaml").stderr
    assert "Up to date" in cli("run", "lab.yaml").stdout
    stderr = cli("run", "lab.yaml", "--set", "evaluate.folds=3").stderr
    assert "Scoring" in stderr
    assert "Training" not in stderr
    assert "Training" in cli("train", "lab.yaml", "--force").stderr
    (lab_directory / "runs/lab/krige/surface.csv").unlink()
    assert "Kriging" in cli("krige", "lab.yaml").stderr

    (lab_directory / "lab.csv").write_text((lab_directory / "lab.csv").read_text() + "0.5,200,17,10\n")
    assert "Kriging" in cli("krige", "lab.yaml").stderr
    assert not (lab_directory / "runs/lab/train").exists()
    assert "changed since it was trained" in cli("predict", "runs/lab", "lab.csv").stderr


def test_expect_is_checked_even_when_cached(cli, lab_directory):
    line = "expect=[{output: y, metric: r2, min: %s}]"
    assert cli("evaluate", "lab.yaml", "--set", line % 0.1).exit_code == 0
    result = cli("evaluate", "lab.yaml", "--set", line % 1.5, "--quiet")
    assert (result.exit_code, result.stdout) == (3, "")
    assert "below the minimum 1.5" in result.stderr


def test_json_flag_writes_only_json_to_stdout(cli, lab_directory):
    assert json.loads(cli("check", "lab.yaml", "--json").stdout)["mixes"] == 12
    assert json.loads(cli("train", "lab.yaml", "--json").stdout)["models"] == {"auto": "auto"}
    assert "inputs" in json.loads(cli("schema").stdout)["properties"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["run", "none.yaml"], "cannot read the spec"),
        (["train", "lab.yaml", "--set", "data=none.csv"], "cannot read the table"),
        (["optimize", "lab.yaml"], "must say what is wanted"),
        (["train", "lab.yaml", "--out", "."], "holds other things"),
        (["train", "lab.yaml", "--out", "lab.csv"], "lab.csv"),
        (["predict", ".", "lab.csv"], "not a run directory"),
        (["predict", ".", "lab.csv", "-o", "lab.csv"], "would overwrite"),
        pytest.param(
            ["train", "lab.yaml", "--device", "cuda"],
            "no CUDA GPU",
            marks=pytest.mark.skipif(torch.cuda.is_available(), reason="this machine has a GPU"),
        ),
    ],
)
def test_bad_input_exits_with_2(cli, lab_directory, arguments, message):
    result = cli(*arguments)
    assert (result.exit_code, result.stdout) == (2, "")
    assert message in result.stderr


def test_markup_in_column_names_is_escaped(cli, lab_directory):
    name = "<b>$x_1^$ [red] w/c"
    frame = pd.read_csv("lab.csv").rename(columns={"a": "lambda", "y": name})
    frame.to_csv("lab.csv", index=False)
    spec = {"data": "lab.csv", "inputs": ["lambda"], "outputs": [name], "optimize": {"require": [f"`{name}` > 14"]}}
    (lab_directory / "lab.yaml").write_text(json.dumps(spec))
    assert name in cli("run", "lab.yaml").stdout
    page = (lab_directory / "runs/lab/report.html").read_text("utf-8")
    assert "&lt;b&gt;$x_1^$" in page
    assert "<b>" not in page


def test_all_stages_accept_reserved_names_and_out_of_range_rows(cli, lab_directory):
    inputs, outputs = ["N", "E", "lambda", "w/c", "Cement (kg/m3)", "fold", "output"], ["S", "row"]
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (20, len(inputs))), columns=inputs)
    frame.assign(S=frame["N"] * frame["lambda"], row=frame["w/c"] + frame["fold"]).to_csv("lab.csv", index=False)
    spec = {
        "data": "lab.csv",
        "inputs": {name: {"range": [1.2, 1.8]} for name in inputs},
        "derived": {"value": "lambda / `w/c`"},
        "outputs": outputs,
        "enrich": {"copies": [{"type": "noise", "copies": 1}]},
        "models": {"surface": {"type": "polynomial", "degree": 1}},
        "evaluate": {"folds": 3},
        "optimize": {"require": ["S >= 2", "row <= 3.2"], "minimize": "Cement (kg/m3)", "next": 1},
    }
    (lab_directory / "lab.yaml").write_text(json.dumps(spec))
    assert cli("run", "lab.yaml", "--xlsx").exit_code == 0
    assert len(load_model("runs/lab").pipeline.data) == 20
    best = pd.read_csv("runs/lab/optimize/best.csv")
    assert best[inputs].stack().between(1.2, 1.8).all()
    assert list(pd.read_csv(io.StringIO(cli("predict", "runs/lab", "lab.csv").stdout)))[:7] == inputs
