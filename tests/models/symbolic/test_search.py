"""Tests of the `equation` and `gmdh` models, which both select on inner held-out mixes."""

import re

import numpy as np
import pandas as pd
import pytest

from matdesign.config.expressions.tree import list_names
from matdesign.data.training_set import FitTask
from matdesign.models.symbolic.printing import EquationPrinter
from matdesign.models.symbolic.sample import ScaledSample
from tests.models.symbolic.support import compute_nrmse, fit_model, sample_formula
from tests.support import fit_test_pipeline, load_spec_and_table, make_synthetic_table

RANGES = {"cement": (200, 500), "water": (140, 220), "age": (1, 90), "idle": (0, 1)}
TRUE_FORMULA = "9 * cement / water * log(age) + 5"


@pytest.fixture(scope="module")
def fitted_model():
    return fit_model(sample_formula(TRUE_FORMULA, noise=0.05, **RANGES), "equation")


def test_search_error_is_below_noise_level(fitted_model):
    assert compute_nrmse(fitted_model, sample_formula(TRUE_FORMULA, seed=1, **RANGES)) < 0.03


def test_search_recovers_bolomey_law_without_irrelevant_inputs():
    model = fit_model(sample_formula("24 * (cement / water - 0.5)", noise=0.1, **RANGES), "equation")
    assert re.search(r"2[34]\.\d+ \* cement / water - 1[12]\.\d+\)*$", EquationPrinter(model.equations[0]).to_text()[0])
    assert {part.name for part in list_names(model.equations[0].body)} == {"cement", "water"}


def test_pareto_front_is_monotonic_and_contains_selected_equation(fitted_model):
    front = pd.DataFrame(fitted_model.findings[0]["front"])
    assert front["size"][0] == 1
    assert front["size"].is_monotonic_increasing
    assert front.loc[~front["chosen"], "inner_rmse"].is_monotonic_decreasing
    assert list(front.loc[front["chosen"], "equation"]) == EquationPrinter(fitted_model.equations[0]).to_text()


def test_equation_size_does_not_exceed_max_size():
    frame = sample_formula(TRUE_FORMULA, **RANGES)
    model = fit_model(frame, {"type": "equation", "max_size": 9, "families": "created"})
    assert 1 < max(row["size"] for row in model.findings[0]["front"]) <= 9


def test_exponent_is_refined_beyond_term_library():
    frame = sample_formula("3 * a^1.7", a=(1, 9))
    model = fit_model(frame, {"type": "equation", "families": "created", "max_size": 10})
    assert "a^1.7" in EquationPrinter(model.equations[0]).to_text()[0]


@pytest.mark.parametrize("kind", ["equation", "gmdh"])
def test_replicated_noise_gives_constant_equation(kind):
    """With inner folds split by row, replicates would leak into validation and noise would appear predictable."""
    rng = np.random.default_rng(0)
    frames = [pd.DataFrame(rng.uniform(1, 2, (30, 3)).repeat(3, axis=0), columns=list("aby")) for _ in range(6)]
    models = [fit_model(frame.assign(y=frame["y"] + rng.normal(0, 0.01, 90)), kind) for frame in frames]
    assert sum(model.equations[0].is_constant for model in models) >= 4


def test_inner_folds_do_not_split_groups():
    data = load_spec_and_table(make_synthetic_table(24).assign(study=np.arange(48) // 8), group="study")[1].data
    sample = ScaledSample.from_task(FitTask(data, 0), 0)
    group = pd.Series(data.group).groupby(data.condition).first().to_numpy()
    assert sorted(np.concatenate([fold.held_out for fold in sample.folds])) == list(range(24))
    assert not any(set(group[fold.training]) & set(group[fold.held_out]) for fold in sample.folds)


def test_synthetic_rows_do_not_extend_domain_or_equation_size():
    frame, noise = make_synthetic_table(9, 1), [{"type": "noise", "copies": 20}]
    (model,) = fit_test_pipeline(frame, {"type": "polynomial", "degree": 3, "enrich": noise}).ensemble.parts[0].members
    assert model.equations[0].domain.box["b"] == (frame["b"].min(), frame["b"].max())
    assert model.equations[0].size < 30
    assert "anova" not in model.findings[0]


def test_gmdh_stops_at_one_neuron_for_a_quadratic_and_adds_layers_for_more_inputs():
    ranges = dict.fromkeys("abcd", (1, 2))
    simple = fit_model(sample_formula("a * c - c^2", noise=0.02, **ranges), "gmdh")
    assert simple.findings[0]["network"] == {"a": [], "c": [], "y": ["a", "c"]}
    frame = sample_formula("a * b + c * d", 200, **ranges)
    deep, shallow = fit_model(frame, "gmdh"), fit_model(frame, {"type": "gmdh", "layers": 1})
    assert deep.equations[0].steps
    assert compute_nrmse(deep, frame) < 0.3 * compute_nrmse(shallow, frame)
