"""Tests of library caches when the home or install directory is read-only.

A regular file simulates a read-only directory, because root can write to any directory.
"""

import os
import subprocess
import sys

import pytest

from matdesign.models.symbolic.fitness import compile_jit
from matdesign.utils import libraries
from tests.support import ROOT

CACHE_ENV_VARS = ("XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR", "PYTENSOR_FLAGS", "PYTHONWARNINGS")


@pytest.fixture
def home_directory(tmp_path, monkeypatch):
    """Point HOME at a nonexistent path, and return it. `os.environ` is a copy, so changes do not persist."""
    environment = {name: value for name, value in os.environ.items() if name not in CACHE_ENV_VARS}
    monkeypatch.setattr(os, "environ", environment | dict.fromkeys(("HOME", "USERPROFILE"), str(tmp_path / "home")))
    return tmp_path / "home"


def test_writable_home_leaves_environment_unchanged(home_directory):
    home_directory.mkdir()
    before = dict(os.environ)
    libraries.configure_caches()
    assert (os.environ, list(home_directory.iterdir())) == (before, [])


def test_user_cache_settings_persist_and_others_use_private_directory(home_directory, tmp_path):
    home_directory.touch()
    os.environ.update(MPLCONFIGDIR=str(tmp_path), PYTENSOR_FLAGS="cxx=")
    libraries.configure_caches()
    cache_directory = libraries.get_private_directory()
    assert (os.environ["MPLCONFIGDIR"], os.environ["XDG_CACHE_HOME"]) == (str(tmp_path), str(cache_directory))
    assert str(cache_directory) in os.environ["PYTENSOR_FLAGS"]
    assert os.environ["PYTENSOR_FLAGS"].endswith(",cxx=")
    assert sys.platform == "win32" or cache_directory.stat().st_mode & 0o077 == 0


def test_pooled_variances_run_cleanly_without_home_or_compiler(home_directory, tmp_path):
    home_directory.touch()
    temp_directory = tmp_path / "a, b"
    temp_directory.mkdir()
    script = """
import numpy as np
from matdesign.pipeline.enrichment.mcmc import compute_pooled_variances
import matplotlib
print(*compute_pooled_variances(np.array([1.0, 1, 1, np.nan]), np.array([40, 40, 40, 1]), 1.0))
"""
    environment = os.environ | {"PATH": "", "TMPDIR": str(temp_directory)}
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=ROOT, env=environment)
    assert (result.stderr, list(temp_directory.iterdir())) == ("", [])
    assert list(map(float, result.stdout.split())) == pytest.approx([1] * 4, abs=0.1)


def test_numba_compiles_without_cache_directory():
    double = eval("lambda x: 2 * x")  # noqa: S307  (it has no cache directory, as in a read-only install)
    assert compile_jit()(double)(21) == 42
