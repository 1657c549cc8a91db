import itertools

import numpy as np
import pandas as pd
import pytest

from matdesign import Experiment
from matdesign.config.stages import PosteriorSpec
from matdesign.design.posterior import sample_posterior
from matdesign.design.search import generate_start_mixes, search_mixes
from matdesign.design.solution import (
    compute_confidence_tradeoff,
    find_pareto_front,
    select_objective_keys,
    select_qualifying_costs,
    solve_design,
)
from matdesign.design.tested_mixes import find_compliant_mixes
from tests.support import make_synthetic_table

pytestmark = pytest.mark.usefixtures("blank_figures")

MIN_B_GOAL = {"require": ["y >= 17"], "minimize": "b"}


def make_rng(seed=0):
    return np.random.default_rng(seed)


@pytest.mark.parametrize("model", ["kriging", "msvr"])
def test_optimum_matches_grid_search_for_every_seed(build_design, model):
    inputs = {"a": {"step": 0.02}, "b": {"step": 2}}
    design = build_design(make_synthetic_table(30), model, inputs=inputs, optimize=MIN_B_GOAL)
    points = np.array(list(itertools.product(np.arange(0, 1, 0.02), range(100, 300, 2))))
    grid = design.space.snap_points(points, make_rng())
    is_feasible = design.region.contains(grid) & (design.discounted_requirements.assess(grid).probability >= 0.9)
    assert {solve_design(design, make_rng(seed)).best[0, 1] for seed in range(3)} == {grid[is_feasible, 1].min()}


def test_objective_increases_with_confidence(build_design):
    design = build_design(make_synthetic_table(30), optimize=MIN_B_GOAL)
    solution = solve_design(design, make_rng())
    levels, mixes = compute_confidence_tradeoff(design, solution, make_rng())
    assert (design.requirements.assess(mixes).probability >= levels).all()
    assert (np.diff(mixes[:, 1]) > 0).all()
    np.testing.assert_array_equal(mixes[levels == 0.9], solution.best[:1])


def test_pareto_front_is_feasible_and_nondominated(build_design):
    design = build_design(make_synthetic_table(30), optimize={"require": ["z >= 7"], "maximize": "y", "minimize": "z"})
    front = solve_design(design, make_rng()).front
    assessment = design.requirements.assess(front)
    y, z = assessment.means[np.argsort(assessment.means[:, 1])].T
    assert len(front) > 30
    assert assessment.probability.min() >= 0.9
    assert (np.diff(y) > 0).all()
    np.testing.assert_allclose(front[assessment.means[:, 1] > 8, 0], np.pi / 6, atol=0.08)
    assert z[0] < 7.6 < 14 < z[-1]


def test_pruning_does_not_change_search_results(build_design):
    design = build_design(make_synthetic_table(30), optimize={"require": ["y >= 16"], "minimize": ["a", "b"]})
    batch_sizes = []

    def rank_mixes(mixes):
        batch_sizes.append(len(mixes))
        return select_objective_keys(1, design.compute_sort_keys(mixes))

    starts = generate_start_mixes(design, make_rng())
    unpruned = search_mixes(design, rank_mixes, make_rng(), starts)
    unpruned_count, batch_sizes[:] = sum(batch_sizes), []
    pruned = search_mixes(
        design, rank_mixes, make_rng(), starts, lambda mixes: select_objective_keys(1, design.compute_key_bounds(mixes))
    )
    np.testing.assert_array_equal(pruned.inputs[:5], unpruned.inputs[:5])
    assert sum(batch_sizes) < 0.95 * unpruned_count
    assert unpruned_count == len(unpruned.inputs)  # no mix is predicted twice

    def compute_costs(mixes):
        return select_qualifying_costs(design.compute_sort_keys(mixes))

    full_front = find_pareto_front(design, compute_costs, starts, make_rng())
    pruned_front = find_pareto_front(
        design, compute_costs, starts, make_rng(), lambda mixes: design.compute_key_bounds(mixes)[:, 1:-1]
    )
    np.testing.assert_array_equal(pruned_front.inputs, full_front.inputs)


def test_posterior_matches_quadrature(build_design):
    spec = {"constraints": ["a + b / 400 <= 1.2"], "optimize": {"require": ["y >= 17"], "minimize": "z"}}
    design = build_design(make_synthetic_table(25), **spec)
    grid = np.array(list(itertools.product(*np.linspace(design.space.low, design.space.high, 80).T)))
    grid = grid[design.space.contains(grid) & design.is_supported(grid)]
    assessment = design.requirements.assess(grid)
    weights = assessment.probability * np.exp(-2 * assessment.means[:, 1] / design.pipeline.data.outputs[:, 1].std())
    mean = np.average(grid, axis=0, weights=weights)
    std = np.sqrt(np.average(np.square(grid - mean), axis=0, weights=weights))

    posterior = sample_posterior(design, PosteriorSpec(draws=20_000, tilt=2), grid[weights.argmax()], make_rng())
    np.testing.assert_allclose((posterior.draws.mean(axis=(0, 1)) - mean) / std, 0, atol=0.1)
    np.testing.assert_allclose(posterior.draws.std(axis=(0, 1)), std, rtol=0.08)
    np.testing.assert_allclose((posterior.joint_mode - grid[weights.argmax()]) / std, 0, atol=0.4)
    assert posterior.summary["rhat"].max() < 1.1


def test_mixture_posterior_preserves_sum_and_samples_all_categories(build_design):
    parts = make_rng().dirichlet([1, 1, 1], 40) * 100
    response = parts[:, 0] + make_rng().normal(size=40)
    frame = pd.DataFrame(parts, columns=list("abc")).assign(kind=list("pq") * 20, y=response)
    inputs = {"a": {}, "b": {}, "c": {}, "kind": {"categorical": True}}
    goal = {"require": ["y > 30"]}
    design = build_design(frame, inputs=inputs, outputs=["y"], constraints=["a + b + c == 100"], optimize=goal)
    draws = sample_posterior(design, PosteriorSpec(draws=2000), design.pipeline.data.inputs[0], make_rng()).draws
    np.testing.assert_allclose(draws[..., :3].sum(axis=-1), 100)
    assert 0.2 < draws[..., 3].mean() < 0.8


def test_best_tested_mix_must_pass_in_every_specimen(build_design):
    frame = pd.DataFrame({"b": np.repeat([1, 2, 3, 4], 2), "y": [10, 11, 16, 19, 18, 18.5, 20, 21]})
    designs = [
        build_design(frame, inputs=["b"], outputs=["y"], optimize=MIN_B_GOAL | {"basis": basis})
        for basis in ("specimen", "mean")
    ]
    assert [find_compliant_mixes(design, design.pipeline.data, [])[0].mix for design in designs] == [2, 1]


def test_next_batch_fills_last_grid_cell_then_adds_replicates(tmp_path):
    cells = pd.DataFrame(list(itertools.product([1, 2, 3], repeat=2))[:-1], columns=["A (kg)", "b"])
    frame = cells.assign(id=range(8), y=np.arange(8.0) ** 2)[["id", "A (kg)", "b", "y"]]
    spec = {
        "inputs": {"a": {"column": "A (kg)", "step": 1}, "b": {"step": 1}},
        "outputs": ["y"],
        "optimize": {"next": 3},
    }
    Experiment(spec, data=frame, out=tmp_path).optimize()
    sheet = pd.read_csv(tmp_path / "optimize/next.csv")
    assert list(sheet.columns[:4]) == list(frame.columns)
    assert sheet.loc[0, ["A (kg)", "b"]].tolist() == [3, 3]
    assert sheet["matdesign note"].notna().tolist() == [False, True, True]
    assert sheet["y"].isna().all()
    assert not sheet.duplicated(["A (kg)", "b"]).any()


def test_filled_sheet_is_preserved_and_can_be_appended(cli, lab_directory):
    command = ["optimize", "lab.yaml", "--set", "optimize.next=2", "--set", "models.auto.type=kriging"]
    cli(*command)
    sheet_path = lab_directory / "runs/lab/optimize/next.csv"
    filled_text = sheet_path.read_text().replace(",,", ",17,9")
    sheet_path.write_text(filled_text)
    assert "Up to date" in cli(*command).stdout
    (lab_directory / "lab.csv").write_text((lab_directory / "lab.csv").read_text() + filled_text.split("\n", 1)[1])
    assert "next_2.csv" in cli(*command).stdout
    assert sheet_path.read_text() == filled_text
    assert len(pd.read_csv(lab_directory / "runs/lab/data.csv")) == 28
