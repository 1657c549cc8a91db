"""Real mixes that are in no built-in prior's training data, and synthetic projects to learn a prior from."""

import numpy as np
import pandas as pd

from matdesign import Experiment
from tests.support import ROOT

COLUMN_RENAMES = {"blast_furnace_slag": "slag", "coarse_aggregate": "coarse", "fine_aggregate": "fine"}
CONCRETE = pd.read_csv(ROOT / "data/concrete.csv").rename(columns=COLUMN_RENAMES | {"compressive_strength": "strength"})
CONCRETE = CONCRETE[CONCRETE.age.between(3, 90)]
INPUTS = list(CONCRETE.columns[:-1])
SPEC = {"inputs": INPUTS, "outputs": {"strength": {"unit": "MPa"}}, "prior": "concrete"}


def split_by_mix(n_mixes, seed=0, table=CONCRETE):
    """Return the rows of `n_mixes` random mixes of `table`, and the remaining rows."""
    mix_ids = table.groupby(INPUTS[:-1]).ngroup()
    is_train = np.random.default_rng(seed).permutation(mix_ids.nunique())[mix_ids] < n_mixes
    return table[is_train], table[~is_train]


def train_with_prior(directory, table, **overrides):
    experiment = Experiment(SPEC | overrides, data=table, out=directory)
    return experiment.train(), experiment.summary("train")["choices"]["auto"].get("prior", [None])[0]


def compute_rmse(model, table, output="strength"):
    return float(np.sqrt(np.square(model.predict(table)[f"{output}_predicted"] - table[output]).mean()))


def compute_coverage(model, table):
    predictions = model.predict(table)
    return table.strength.between(predictions.strength_lower, predictions.strength_upper).mean()


def make_projects_table(n_projects, n_mixes=10, seed=0):
    """Return projects that each have a random offset, and share one curve in `ratio` and one slope in `dose`."""
    rng = np.random.default_rng(seed)
    project = np.repeat(np.arange(n_projects), n_mixes)
    ratio, dose = rng.uniform([0.5, 0], [2, 5], (len(project), 2)).round(3).T
    level = rng.normal(0, 3, n_projects)[project]
    flow = 40 + level - 12 * (ratio - 1.2) ** 2 + 2 * dose + rng.normal(0, 0.4, len(project))
    return pd.DataFrame({"project": project, "ratio": ratio, "dose": dose, "flow": flow.round(2)})


PROJECTS_SPEC = {
    "inputs": ["ratio", "dose"],
    "outputs": {"flow": {"unit": "mm"}},
    "group": "project",
    "learn": {"folds": 2, "sources": "Made up."},
}
