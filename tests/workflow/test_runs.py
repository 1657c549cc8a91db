import errno
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment, RunDirectoryError, load_model
from matdesign.config.models import get_model_spec_types
from tests.support import STORED_DIRECTORY, STORED_RUNS, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")


def snapshot_files(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file() and path.name != ".lock"}


@pytest.mark.parametrize("directory", STORED_RUNS, ids=lambda directory: directory.name)
def test_relocated_stored_run_reproduces_predictions_for_all_models(directory, tmp_path):
    run_copy = shutil.copytree(directory, tmp_path / "moved")
    expected = pd.read_csv(run_copy / "expected.csv")
    for name, rows in expected.groupby("model"):
        predictions = load_model(run_copy, name).predict(rows).select_dtypes("number")
        np.testing.assert_allclose(predictions, rows[predictions.columns], rtol=1e-6, atol=1e-9)


def test_every_model_type_has_a_stored_run():
    specs = [json.loads(path.read_text("utf-8"))["spec"] for path in STORED_DIRECTORY.glob("*-*/run.json")]
    stored_types = {model["type"] for spec in specs for model in spec["models"].values()}
    assert stored_types >= set(get_model_spec_types())


def test_no_two_stages_write_the_same_file(demo_run):
    stages = json.loads((demo_run[0] / "run.json").read_text("utf-8"))["stages"]
    paths = [path for record in stages.values() for path in record["files"]]
    assert len(paths) == len(set(paths))


def test_corrupt_model_raises_run_directory_error(tmp_path):
    run_copy = shutil.copytree(STORED_RUNS[-1], tmp_path / "moved")
    (run_copy / "train/auto/arrays.safetensors").write_bytes(b"cos\nsystem\n")
    with pytest.raises(RunDirectoryError, match="missing or has been changed"):
        load_model(run_copy)


def test_full_disk_preserves_results_and_next_run_succeeds(cli, lab_directory, monkeypatch):
    cli("train", "lab.yaml")
    before = snapshot_files(lab_directory / "runs")

    def raise_disk_full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", raise_disk_full)
        result = cli("train", "lab.yaml", "--set", "models.auto.type=linear")
    assert (result.exit_code, "No space left" in result.stderr) == (2, True)
    assert snapshot_files(lab_directory / "runs") == before
    assert cli("train", "lab.yaml", "--set", "models.auto.type=linear").exit_code == 0


def test_concurrent_processes_share_run_directory_and_train_once(lab_directory):
    command = [sys.executable, "-m", "matdesign", "train", "lab.yaml", "--jobs", "1"]
    processes = [
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) for _ in range(2)
    ]
    assert sorted("Up to date" in process.communicate()[0] for process in processes) == [False, True]
    assert [process.returncode for process in processes] == [0, 0]
    assert len(load_model("runs/lab").predict("lab.csv")) == 24


def test_edited_result_is_preserved_when_stage_reruns(cli, lab_directory):
    cli("train", "lab.yaml")
    (lab_directory / "runs/lab/data.csv").write_text("my notes")
    cli("train", "lab.yaml")
    assert [path.read_text() for path in lab_directory.glob("runs/lab/data.edited-*.csv")] == ["my notes"]
    assert len(pd.read_csv("runs/lab/data.csv")) == 24


def test_scores_are_independent_of_other_models_and_earlier_stages(tmp_path):
    model_specs = {"mine": {"type": "forest", "trees": 5, "enrich": [{"type": "noise", "copies": 1}]}}
    spec = {"inputs": ["a", "b"], "outputs": ["y"], "evaluate": {"folds": 3}}
    single_model = Experiment(spec | {"models": model_specs}, data=make_synthetic_table(), out=tmp_path / "alone")
    multi_model_spec = spec | {"models": {"other": {"type": "tree"}} | model_specs}
    multi_model = Experiment(multi_model_spec, data=make_synthetic_table(), out=tmp_path / "among")
    multi_model.train()
    first, second = (
        experiment.evaluate().query("model == 'mine'").drop(columns="rank").reset_index(drop=True)
        for experiment in (single_model, multi_model)
    )
    pd.testing.assert_frame_equal(first, second, check_exact=True)


@pytest.mark.parametrize(
    "directory",
    [directory for directory in sorted(STORED_DIRECTORY.glob("*-*")) if directory not in STORED_RUNS],
    ids=lambda directory: directory.name,
)
def test_stored_feature_runs_reproduce_predictions(directory, tmp_path):
    expected = pd.read_csv(directory / "expected.csv")
    predictions = load_model(shutil.copytree(directory, tmp_path / "moved")).predict(expected).select_dtypes("number")
    np.testing.assert_allclose(predictions, expected[predictions.columns], rtol=1e-6, atol=1e-9)
