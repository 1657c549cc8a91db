"""Tests of `POST /predict` and of the server's request validation."""

import http.client
import io
import json
import shutil
import signal
import subprocess
import sys

import pandas as pd
import pytest

from matdesign import Experiment, load_model
from matdesign.errors import MatdesignError
from matdesign.ui.serve.app import open_listener
from matdesign.ui.serve.handlers import MixRequest, RequestHandlers
from matdesign.ui.serve.run import ServedRun
from tests.materials.support import make_lab_spec, make_lab_table
from tests.support import STORED_DIRECTORY, make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

MIX = {"aggregate_size": 8.25, "water_cement": 0.312, "cement_aggregate": 0.27}


def send_request(port, path, body=None, **headers):
    connection = http.client.HTTPConnection("127.0.0.1", port, timeout=60)
    content = body if body is None or isinstance(body, bytes) else json.dumps(body)
    connection.request("GET" if body is None else "POST", path, content, headers)
    response = connection.getresponse()
    result = response.status, response.read().decode()
    connection.close()
    return result


@pytest.fixture
def port(get_port, demo_run):
    return get_port(demo_run[0])


def test_predict_endpoint_matches_cli(cli, get_port, get_run_directory, tmp_path):
    mixes = [{"A": 10, "B": 40, "C": 30, "D": 20}, {"agg_a_pct": "33.33", "B": 33.33, "C": 33.33, "D": 0}]
    mixes.append({"A": 30, "B": 30, "C": 30, "D": 11})
    status, response_body = send_request(get_port(get_run_directory("gradation")), "/predict", mixes)
    server_frame = pd.DataFrame(json.loads(response_body))
    server_frame[list("ABCD")].to_csv(tmp_path / "new.csv", index=False)
    cli_result = cli("predict", get_run_directory("gradation"), tmp_path / "new.csv")
    cli_frame = pd.read_csv(io.StringIO(cli_result.stdout)).fillna("")
    pd.testing.assert_frame_equal(server_frame, cli_frame)
    assert (status, server_frame["breaks"].tolist()) == (200, ["", "", "A + B + C + D == 100"])


def test_predict_matches_optimize_probability_for_best_mix(demo_run):
    best = pd.read_csv(demo_run[0] / "optimize" / "best.csv")
    predicted = load_model(demo_run[0]).predict(best)
    assert predicted["probability"].tolist() == pytest.approx(best["probability"].tolist())
    assert "breaks" not in predicted


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (b"[{", "Invalid JSON"),
        (b"[" * 100_000, "Invalid JSON"),
        (MIX, "array"),
        ([MIX, MIX | {"water_cement": "wet"}], 'Mix 2, water_cement: \\"wet\\" is not a number'),
        ([MIX | {"water_cement": None}], "Give a value"),
        ([MIX | {"water_cement": True}], "is not a number"),
        ([MIX | {"water_cement": [0.3]}], "is not a number"),
        ([MIX | {"water_cement": float("nan")}], "water_cement"),
        ([MIX | {"water_cement": 1e200}], "too large"),
        ([{}] * 10_001, "at most 10000"),
    ],
    ids=range(10),
)
def test_invalid_request_returns_400_with_reason(port, body, message):
    status, response_body = send_request(port, "/predict", body)
    assert (status, message in response_body) == (400, True)


@pytest.mark.parametrize(
    ("headers", "expected_status"),
    [
        ({"Host": "lab.example"}, 400),
        ({"Host": "127.0.0.1.lab.example"}, 400),
        ({"Origin": "http://lab.example"}, 403),
        ({"Origin": "http://127.0.0.1:1"}, 403),
        ({"Origin": "null"}, 403),
        ({"Content-Length": "2000000"}, 413),
        ({"Host": "localhost:9000", "Origin": "http://localhost:9000"}, 200),
    ],
)
def test_host_origin_and_content_length_are_validated(port, headers, expected_status):
    assert send_request(port, "/predict", [MIX], **headers)[0] == expected_status


@pytest.mark.parametrize("path", ["/run.json", "/data.csv", "/../run.json", "/%2e%2e/app.py", "/page/page.js"])
def test_file_paths_return_404(port, path):
    assert send_request(port, path)[0] == 404


def test_port_in_use_is_reported(cli, demo_run):
    with open_listener(0) as listener:
        address, port_number = listener.getsockname()
        result = cli("serve", demo_run[0], "--port", port_number)
    assert (address, result.exit_code, f"port {port_number}" in result.stderr) == ("127.0.0.1", 2, True)


@pytest.mark.skipif(sys.platform == "win32", reason="sends SIGINT")
def test_serve_does_not_modify_run_directory(demo_run, tmp_path):
    run_directory = shutil.copytree(demo_run[0], tmp_path / "run", ignore=shutil.ignore_patterns(".lock"))

    def snapshot_mtimes():
        return {path: path.stat().st_mtime_ns for path in [run_directory, *run_directory.rglob("*")]}

    before = snapshot_mtimes()
    command = [sys.executable, "-m", "matdesign", "serve", run_directory, "--port", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            port = int(process.stdout.readline().split(":")[2].partition("/")[0])
            payload = {"model": "auto", "require": ["strength >= 9"], "constraints": [], "confidence": "80"}
            assert send_request(port, "/best", payload | {"mix": MIX, "locked": []})[0] == 200
        finally:
            process.send_signal(signal.SIGINT)
        assert (process.communicate(timeout=60)[1], process.returncode) == ("", 0)
    assert snapshot_mtimes() == before


def get_model_views(directory, **overrides):
    handlers = RequestHandlers(ServedRun.open(directory, "cpu"))
    setup = handlers.handle_setup()
    payload = setup.model_dump(include={"require", "constraints", "confidence", "mix"}) | {"locked": []} | overrides
    return {model: handlers.handle_view(MixRequest(model=model, **payload)) for model in setup.models}


def test_every_format_1_model_type_is_served():
    views = get_model_views(STORED_DIRECTORY / "format-1", require=["y >= 10"])
    assert len(views) > 25
    assert all(view.chances and len(view.profile.curves) == 4 for view in views.values())
    assert all("has not been scored" in view.cautions[-1] for view in views.values())


def test_stored_run_with_invalid_materials_is_served_with_warning():
    directory = STORED_DIRECTORY / "materials-2"
    (view,) = get_model_views(directory, constraints=["binder >= 900"]).values()
    assert "binder >= 900" in view.breaks
    warning = RequestHandlers(ServedRun.open(directory, "cpu")).handle_setup().warning
    assert 'no batch sheets, and amounts and costs may be wrong. inputs.hrwr: "%"' in warning


def test_model_without_skill_shows_no_probability(tmp_path):
    frame = make_synthetic_table(16, noise=1000)
    spec = {"inputs": ["a", "b"], "outputs": ["y"], "models": {"m": {"type": "mean"}}}
    Experiment(spec, data=frame, out=tmp_path).run()
    (view,) = get_model_views(tmp_path, require=["y >= 10"]).values()
    assert ("%" in view.headline, view.chances[0].chance, view.is_sound) == (False, "–", False)


def test_mix_causing_numeric_overflow_is_rejected():
    handlers = RequestHandlers(ServedRun.open(STORED_DIRECTORY / "format-2", "cpu"))
    payload = handlers.handle_setup().model_dump(include={"model", "require", "constraints", "confidence", "mix"})
    payload["mix"]["b"] = "1e-300"
    with pytest.raises(MatdesignError, match="too far from the tested"):
        handlers.handle_view(MixRequest(locked=[], **payload))


def test_constraint_on_undefined_ratio_is_rejected(tmp_path):
    table = make_lab_table()
    table.loc[:2, ["cement", "pfa"]] = 0
    Experiment(make_lab_spec(models={"m": {"type": "linear"}}), data=table, out=tmp_path).train()
    with pytest.raises(MatdesignError, match=r"constraints\.0: Some tested mixes have no water_binder"):
        get_model_views(tmp_path, constraints=["water_binder <= 0.5"])
