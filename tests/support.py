"""Shared paths, small synthetic tables, and helpers that load and fit them."""

from pathlib import Path

import numpy as np
import pandas as pd
import torch

from matdesign.config.load import load_spec
from matdesign.data.reading.specimens import read_table
from matdesign.data.screening.summary import list_excluded_rows
from matdesign.data.training_set import FitTask
from matdesign.pipeline.fitting import fit_pipelines
from matdesign.pipeline.members import FitContext

ROOT = Path(__file__).parents[1]
DEMO_SPEC_PATH = ROOT / "configs" / "pervious.yaml"
STORED_DIRECTORY = ROOT / "tests" / "stored"
STORED_RUNS = sorted(STORED_DIRECTORY.glob("format-*"))
CPU = torch.device("cpu")
CONTEXT = FitContext(CPU)


def make_synthetic_table(n_mixes=20, replicates=2, noise=0.3, seed=0):
    """Return a table in which `y` is nonlinear in `a` and linear in `b`, and `z` depends only on `b`."""
    rng = np.random.default_rng(seed)
    a, b = np.repeat(rng.uniform([0, 100], [1, 300], (n_mixes, 2)), replicates, axis=0).T
    errors = noise * rng.normal(size=(2, len(a)))
    return pd.DataFrame({"a": a, "b": b, "y": 10 + 4 * np.sin(3 * a) + b / 50 + errors[0], "z": b / 20 + errors[1]})


def load_spec_and_table(frame, **spec):
    loaded_spec = load_spec({"inputs": ["a", "b"], "outputs": ["y", "z"]} | spec)
    return loaded_spec, read_table(loaded_spec, frame)


def get_excluded_lines(table):
    """Return the exclusion reason of each excluded row of `table`, by line number."""
    return {row.line: row.reason for row in list_excluded_rows(table)}


def fit_test_pipeline(frame, model="auto", **spec):
    model_spec = model if isinstance(model, dict) else {"type": model}
    loaded_spec, table = load_spec_and_table(frame, models={"m": model_spec}, **spec)
    context = FitContext(CPU, tuple(loaded_spec.spec.constraints))
    return fit_pipelines(loaded_spec.spec.resolve_models()["m"], [FitTask(table.data, 0)], context)[0]
