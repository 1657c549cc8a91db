"""Tests that the CLI loses no file, warns about a stale model, and reports failures without a traceback."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from pathlib import Path

import pandas as pd
import pytest

from matdesign import Experiment, OutdatedModelWarning, RunDirectoryError, SpecError, load_model
from tests.support import ROOT, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

COMMAND = [sys.executable, "-m", "matdesign"]
FAST_OPTIONS = ["--set", "models={m: {type: linear}}", "--set", "evaluate.folds=2", "--set", "outputs=[y]"]


@pytest.mark.parametrize("name", ["lab.csv", "lab.yaml", "runs/lab/run.json", "measured.csv"])
def test_predict_overwrites_only_prediction_files(cli, lab_directory, name):
    cli("train", "lab.yaml")
    make_synthetic_table(3).to_csv("new.csv", index=False)
    assert [cli("predict", "runs/lab", "new.csv", "-o", "out.csv").exit_code for _ in range(2)] == [0, 0]
    pd.read_csv("out.csv").assign(as_tested=1).to_csv("measured.csv", index=False)
    before, result = (lab_directory / name).read_bytes(), cli("predict", "runs/lab", "new.csv", "-o", name)
    actual = (result.exit_code, "left as it is" in result.stderr, (lab_directory / name).read_bytes())
    assert actual == (2, True, before)


def test_batch_does_not_overwrite_user_comparison_csv(cli, lab_directory):
    shutil.copy("lab.csv", "comparison.csv")
    assert cli("run", "lab.yaml", "--sweep", "seed=[0]", "--out", ".").exit_code == 2
    assert (lab_directory / "comparison.csv").read_bytes() == (lab_directory / "lab.csv").read_bytes()


def test_model_loads_after_upgrade_and_train_refits_it(cli, lab_directory, monkeypatch):
    cli("train", "lab.yaml")
    monkeypatch.setattr("matdesign.results.directory.hash_package_source", lambda: "a later release")
    cli("krige", "lab.yaml")
    result = cli("predict", "runs/lab", "lab.csv")
    assert (result.exit_code, "changed" in result.stderr) == (0, False)
    assert "Training" in cli("train", "lab.yaml").stderr


@pytest.mark.parametrize(("edit", "is_loadable"), [(0, True), (1, False)])
def test_format_1_model_loads_unless_table_is_edited(tmp_path, edit, is_loadable):
    run = shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "run")
    spec = json.loads((run / "run.json").read_text())["spec"]
    frame = pd.read_csv(run / "data.csv", float_precision="round_trip")
    frame.loc[0, "y"] += edit
    before = load_model(run).predict(frame)
    Experiment(spec, data=frame, out=run, jobs=1).krige()
    if is_loadable:
        pd.testing.assert_frame_equal(load_model(run).predict(frame), before)
    else:
        with pytest.raises(RunDirectoryError, match="changed since it was trained"):
            load_model(run)


def test_predict_warns_if_table_is_edited_but_not_if_reformatted(cli, lab_directory):
    cli("train", "lab.yaml")
    (lab_directory / "lab.csv").write_bytes((lab_directory / "lab.csv").read_bytes().replace(b",", b";"))
    assert "changed" not in cli("predict", "runs/lab", "lab.csv").stderr
    make_synthetic_table(13).to_csv("lab.csv", index=False)
    assert "lab.csv has changed since" in cli("predict", "runs/lab", "lab.csv").stderr
    with pytest.warns(OutdatedModelWarning):
        load_model("runs/lab")


@pytest.mark.parametrize(("device", "message"), [("cuda:99", "CUDA GPU"), ("gpu", "not a device")])
def test_unavailable_device_raises_instead_of_using_cpu(demo_run, device, message):
    with pytest.raises(SpecError, match=message):
        load_model(demo_run[0], device=device)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-16-le", "utf-32", "latin-1", "cp1251"])
def test_explicit_encoding_is_used(cli, lab_directory, encoding):
    (lab_directory / "lab.csv").write_bytes((lab_directory / "lab.csv").read_text().encode(encoding))
    result = cli("check", "lab.yaml", "--json", "--set", f"data.encoding={encoding}")
    assert json.loads(result.stdout)["specimens"] == 24


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="requires /dev/full")
@pytest.mark.parametrize("arguments", [["schema"], ["--version"], ["check", "lab.yaml"]])
def test_full_disk_on_stdout_prints_error_message(lab_directory, arguments):
    with Path("/dev/full").open("wb") as full_device:
        result = subprocess.run([*COMMAND, *arguments], stdout=full_device, stderr=subprocess.PIPE, text=True)
    assert (result.returncode, result.stderr) == (2, "Cannot write to standard output: No space left on device.\n")


def test_library_warnings_are_suppressed(cli, lab_directory, monkeypatch, recwarn):
    monkeypatch.setattr("matdesign.ui.cli.actions.print_schema", lambda: warnings.warn("deprecated", FutureWarning, 1))
    monkeypatch.setattr(sys, "warnoptions", [])
    assert (cli("schema").stderr, list(recwarn)) == ("", [])


def test_undefined_derived_input_in_extrapolation_does_not_warn(tmp_path):
    spec = {"inputs": {"a": {}, "b": {"range": [0, 900]}}, "derived": {"ratio": "a / b"}, "outputs": ["z"]}
    spec["optimize"] = {"require": ["z >= 3"], "minimize": "b", "extrapolate": ["b"], "next": 1, "grid": 9}
    with warnings.catch_warnings(action="error", category=RuntimeWarning):
        assert Experiment(spec, data=make_synthetic_table(), out=tmp_path, jobs=1).optimize()["extrapolated"][0]


def start_sweep(lab_directory, count):
    sweep = ["--sweep", f"seed={list(range(count))}", "--jobs", "1"]
    process = subprocess.Popen(
        [*COMMAND, "run", "lab.yaml", *FAST_OPTIONS, *sweep],
        stdout=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job inherits SIG_IGN
    )
    while not (lab_directory / "runs/lab-1/.lock").exists():
        assert process.poll() is None
        time.sleep(0.02)
    return process, pytest.importorskip("psutil").Process(process.pid).children(recursive=True)


@pytest.mark.skipif(os.name != "posix", reason="signals")
def test_sigint_stops_sweep_and_workers(lab_directory):
    process, children = start_sweep(lab_directory, 30)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in process.communicate()[1]
    assert process.returncode == 130
    assert len(list(lab_directory.glob("runs/lab-*"))) == 1
    assert pytest.importorskip("psutil").wait_procs(children, timeout=60)[1] == []


@pytest.mark.skipif(os.name != "posix", reason="signals")
def test_killed_worker_fails_only_its_own_run(lab_directory):
    process, children = start_sweep(lab_directory, 3)
    max(children, key=lambda child: child.memory_info().rss).kill()
    assert "lab-1: RuntimeError: its process was killed" in process.communicate()[1]
    assert pd.read_csv("runs/comparison.csv")["status"].tolist() == [1, 0, 0]
