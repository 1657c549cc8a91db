"""Synthetic tables for timing, not accuracy, each with a spec that requests a design."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
import yaml


class TableShape(NamedTuple):
    n_rows: int
    n_inputs: int
    n_outputs: int = 1


def make_friedman_table(n_rows: int, n_inputs: int, n_outputs: int = 1, seed: int = 0) -> pd.DataFrame:
    """Return a table of Friedman's function of five inputs, plus a high-frequency term and Gaussian noise.

    Each output after the first applies the function to a random permutation of the inputs.
    """
    rng = np.random.default_rng(seed)
    inputs = rng.random((n_rows, n_inputs))
    frame = pd.DataFrame(inputs).add_prefix("x")
    for output in range(n_outputs):
        x = rng.permutation(inputs, axis=1) if output else inputs
        y = 10 * np.sin(np.pi * x[:, 0] * x[:, 1]) + 20 * (x[:, 2] - 0.5) ** 2 + 10 * x[:, 3] + 5 * x[:, 4]
        frame[f"y{output or ''}"] = y + 5 + np.sin(5 * x[:, -5:].sum(axis=1)) + rng.normal(0, 0.5, n_rows)
    return frame


def write_spec(shape: TableShape, directory: Path) -> Path:
    """Write a table of `shape` and its spec to `directory`, and return the spec's path. It limits up to 3 outputs."""
    frame = make_friedman_table(*shape).round(4)
    stem = "x".join(map(str, shape))
    frame.to_csv(directory / f"{stem}.csv", index=False)
    inputs, outputs = list(frame)[: shape.n_inputs], list(frame)[shape.n_inputs :]
    goal = {"require": ["y >= 22", *(f"{output} >= 15" for output in outputs[1:3])], "minimize": "x3"}
    path = directory / f"{stem}.yaml"
    path.write_text(yaml.safe_dump({"data": f"{stem}.csv", "inputs": inputs, "outputs": outputs, "optimize": goal}))
    return path
