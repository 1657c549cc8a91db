import socket
import threading
import time

import pandas as pd
import pytest

from matdesign import SpecError, run_batch

FAST_OVERRIDES = {"inputs": ["a"], "outputs": ["y"], "models": {"m": {"type": "tree"}}, "evaluate.folds": 3}


def test_cluster_sweep_matches_local_sweep_after_worker_is_killed(cli, lab_directory):
    distributed = pytest.importorskip("distributed")
    psutil = pytest.importorskip("psutil")
    sweep = {"seed": [0, -1, 1]}
    local = run_batch(["lab.yaml"], overrides=FAST_OVERRIDES, sweep=sweep, jobs=2)
    assert local["status"].tolist() == [0, 2, 0]
    assert local["rmse"][0] != local["rmse"][2]
    assert "seed" in pd.read_csv("runs/comparison.csv")["message"][1]

    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster:
        report_counts = []

        def kill_worker_mid_run():
            deadline = time.monotonic() + 120
            while len(list(lab_directory.glob("cluster/*/run.json"))) < 2 and time.monotonic() < deadline:
                time.sleep(0.02)
            psutil.Process(cluster.workers[0].pid).kill()
            report_counts.append(len(list(lab_directory.glob("cluster/*/report.html"))))

        kill_thread = threading.Thread(target=kill_worker_mid_run)
        kill_thread.start()
        remote = run_batch(
            ["lab.yaml"], out="cluster", overrides=FAST_OVERRIDES, sweep=sweep, scheduler=cluster.scheduler_address
        )
        kill_thread.join()
    assert report_counts[0] < 2
    pd.testing.assert_frame_equal(remote, local)


def test_batch_command_exits_with_highest_severity_status(cli, lab_directory):
    (lab_directory / "bad.yaml").write_text("data: lab.csv\ninputs: [a]\noutputs: [none]\n")
    result = cli("run", "bad.yaml", "missing.yaml")
    assert result.exit_code == 2
    assert 'no column "none"' in result.stderr
    assert "cannot read the spec" in result.stderr


def test_unreachable_scheduler_raises_spec_error(lab_directory, monkeypatch):
    pytest.importorskip("distributed")
    monkeypatch.setattr("matdesign.workflow.batch.CONNECT_TIMEOUT_SECONDS", 0.3)
    with socket.socket() as unused_socket, pytest.raises(SpecError, match="cannot connect"):
        unused_socket.bind(("127.0.0.1", 0))
        run_batch(["lab.yaml"], scheduler=f"tcp://127.0.0.1:{unused_socket.getsockname()[1]}")


def test_empty_spec_list_is_rejected(tmp_path):
    with pytest.raises(SpecError, match="specs is empty"):
        run_batch([], out=tmp_path)
