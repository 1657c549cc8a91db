"""Tests of lazy imports, import error messages, and the suppression of library warnings."""

import logging
import subprocess
import sys
import warnings

import pytest

from matdesign.errors import suppress_library_warnings
from matdesign.utils.libraries import describe_import_error
from tests.support import ROOT

XGBOOST_ERROR_PREFIX = """XGBoost Library (libxgboost.dylib) could not be loaded.
Likely causes:
  * OpenMP runtime is not installed
    - vcomp140.dll or libgomp-1.dll for Windows
    - libomp.dylib for Mac OSX
  * You are running 32-bit Python on a 64-bit OS

Error message(s): """
MACOS_ERROR = "dlopen(lib.dylib, 0x0006): Library not loaded: @rpath/libomp.dylib"
LINUX_ERROR = "libgomp.so.1: cannot open shared object file: No such file or directory"
WINDOWS_ERROR = "Could not find module 'lib_lightgbm.dll' (or one of its dependencies)."


@pytest.mark.parametrize(
    ("library", "platform", "error", "hint"),
    [
        ("xgboost", "darwin", ValueError(XGBOOST_ERROR_PREFIX + MACOS_ERROR), "brew install libomp"),
        ("lightgbm", "darwin", OSError(MACOS_ERROR), "brew install libomp"),
        ("lightgbm", "linux", OSError(LINUX_ERROR), "apt-get install libgomp1"),
        ("lightgbm", "win32", FileNotFoundError(WINDOWS_ERROR), "Visual C++ Redistributable"),
        (
            "xgboost",
            "darwin",
            ValueError(XGBOOST_ERROR_PREFIX + "wrong architecture"),
            "loaded: wrong architecture. If",
        ),
    ],
)
def test_import_hint_matches_platform_and_cause(monkeypatch, library, platform, error, hint):
    monkeypatch.setattr(sys, "platform", platform)
    assert hint in describe_import_error(library, error)


@pytest.mark.parametrize(
    ("library", "source", "message"),
    [
        ("xgboost", f"raise ValueError({XGBOOST_ERROR_PREFIX + MACOS_ERROR!r})", "xgboost needs the OpenMP library"),
        ("lightgbm", f"raise OSError({LINUX_ERROR!r})", "lightgbm needs the OpenMP library"),
        ("xgboost", "", "pip uninstall xgboost"),  # uninstalling xgboost-cpu leaves an empty package
    ],
    ids=["xgboost", "lightgbm", "emptied"],
)
def test_library_import_failure_exits_with_message(cli, lab_directory, monkeypatch, library, source, message):
    (lab_directory / f"{library}.py").write_text(source)
    monkeypatch.syspath_prepend(lab_directory)
    monkeypatch.setitem(sys.modules, library, None)  # so that teardown restores the original entry
    del sys.modules[library]
    result = cli("train", "lab.yaml", "--set", f"models.m.type={library}", "--jobs", "1")
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize(("warn_options", "expected_messages"), [([], ["error"]), (["default"], ["slow", "error"])])
def test_library_warnings_are_opt_in_and_errors_always_logged(
    monkeypatch, caplog, recwarn, warn_options, expected_messages
):
    monkeypatch.setattr(sys, "warnoptions", warn_options)
    logger = logging.getLogger("library")
    with suppress_library_warnings():
        warnings.warn("deprecated", FutureWarning, stacklevel=1)
        logger.warning("slow")
        logger.error("error")
    logger.warning("the user's own")
    assert caplog.messages == [*expected_messages, "the user's own"]
    assert len(recwarn) == len(warn_options)


def test_default_workflows_do_not_import_heavy_libraries(tmp_path):
    script = """
import shutil, sys
import pandas as pd
from matdesign import Experiment, load_model
from tests.priors.support import SPEC, split_by_mix
from tests.support import DEMO_SPEC_PATH, ROOT

demo = Experiment(DEMO_SPEC_PATH, out=sys.argv[1] + "/demo", jobs=1)
demo.train().predict(demo.data)
for stage in ("enrich", "krige", "evaluate", "optimize", "explain", "report"):
    __import__(f"matdesign.workflow.stages.{stage}")
train_rows, holdout = split_by_mix(4)
Experiment(SPEC, data=train_rows, out=sys.argv[1] + "/prior", jobs=1).train().predict(holdout[:3])
stored = shutil.copytree(ROOT / "tests/stored/format-2", sys.argv[1] + "/stored")
load_model(stored, "xgboost").predict(pd.read_csv(stored + "/expected.csv")[:3])
print(*{"gpytorch", "shap", "pymc", "numba", "xgboost", "lightgbm"} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script, tmp_path], capture_output=True, text=True, cwd=ROOT)
    assert (result.returncode, result.stdout.split(), result.stderr) == (0, [], "")


def test_api_suppresses_library_warnings_in_stages_and_workers(lab_directory):
    (lab_directory / "matplotlibrc").write_text("no.such.key: 1\n")  # matplotlib logs this as it is imported
    script = "from matdesign import Experiment; Experiment('lab.yaml', jobs=2).krige()"
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
