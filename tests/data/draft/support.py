"""Synthetic factorial tables, and a wrapper for the spec that `init` drafts from a table."""

from pathlib import Path

import numpy as np
import pandas as pd
import yaml

from matdesign.config.load import load_spec
from matdesign.data.draft.roles import DeclaredRoles
from matdesign.workflow.dataset import ExperimentData
from matdesign.workflow.drafting import propose_spec


def build_factorial(**levels):
    return pd.MultiIndex.from_product(levels.values(), names=list(levels)).to_frame(index=False)


def draw_noise(frame, sd, seed=0):
    return np.random.default_rng(seed).normal(0, sd, len(frame))


def make_concrete(**extra_levels):
    """Return 12 mixes crossed with `extra_levels`, and the strength of each row."""
    frame = build_factorial(cement=[300, 350, 400, 450], water=[160, 175, 190], **extra_levels)
    gain = np.log1p(frame["age"]) / np.log(29) if "age" in extra_levels else 1
    return frame, (18 * frame["cement"] / frame["water"] * gain + draw_noise(frame, 0.8)).round(1)


class InitResult:
    def __init__(self, table, outputs=(), prompt=None, path="lab.csv"):
        if table is not None:
            Path(path).write_text(table if isinstance(table, str) else table.to_csv(index=False), encoding="utf-8")
        self.proposal = propose_spec(Path(path), Path("lab.yaml"), DeclaredRoles([], list(outputs)), {}, prompt)
        self.text = self.proposal.text
        Path("lab.yaml").write_text(self.text, encoding="utf-8")
        self.values = yaml.safe_load(self.text)

    @property
    def input_headers(self):
        """The headers of the drafted inputs, excluding the age."""
        inputs = self.values["inputs"] or {}
        return [entry.get("column", name) for name, entry in inputs.items() if entry.get("role") != "age"]

    @property
    def age_header(self):
        ages = [
            entry.get("column", name) for name, entry in self.values["inputs"].items() if entry.get("role") == "age"
        ]
        return ages[0] if ages else None

    @property
    def outputs(self):
        return self.values["outputs"]

    @property
    def dataset(self):
        return ExperimentData.read(load_spec("lab.yaml"))

    @property
    def counts(self):
        description = self.dataset.data_result
        return description.mixes, description.specimens
