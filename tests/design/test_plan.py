import io
import itertools

import numpy as np
import pandas as pd
import pytest
from scipy.spatial.distance import pdist
from scipy.stats import qmc

import matdesign
from matdesign.errors import SpecError

BOX_INPUTS = {"a": {"range": [300, 500], "step": 5}, "b": {"range": [0.3, 0.5]}, "c": {"range": [8, 9.8], "step": 0.1}}
PERCENT_INPUTS = {name: {"range": [0, 100], "step": 1} for name in "abc"}
SUM_CONSTRAINT = "a + b + c == 100"


def build_plan(inputs, *constraints, seed=0, **options):
    spec = {"inputs": inputs, "outputs": ["y"], "constraints": list(constraints), "plan": options, "seed": seed}
    return matdesign.plan(spec)


def list_mixes(sheet, names="abc"):
    return sorted(map(tuple, sheet[list(names)].to_numpy().tolist()))


def test_factorial_crosses_ranges_levels_and_categories():
    inputs = {"a": BOX_INPUTS["a"], "b": {"levels": [6.3, 9.5]}, "c": {"levels": ["pit", "river"]}}
    expected = itertools.product([300, 400, 500], [6.3, 9.5], ["pit", "river"])
    assert list_mixes(build_plan(inputs, design="factorial")) == list(expected)


def test_factorial_reports_combinations_removed_by_constraints():
    sheet = build_plan(PERCENT_INPUTS, SUM_CONSTRAINT, design="factorial", levels=5)
    assert len(sheet) == 15
    assert "110 of the 125 combinations" in sheet.attrs["notes"][1]


@pytest.mark.parametrize(
    ("array", "n_inputs", "n_levels"),
    [("L9", 4, 3), ("L16", 5, 4), ("L16", 9, 2), ("L18", 7, 3), ("L25", 6, 5), ("L27", 13, 3)],
)
def test_orthogonal_arrays_are_pairwise_balanced(array, n_inputs, n_levels):
    inputs = {f"x{index}": {"range": [0, 12], "step": 1} for index in range(n_inputs)}
    sheet = build_plan(inputs, design="orthogonal", array=array)
    assert len(sheet) == int(array[1:])
    for pair in itertools.combinations(inputs, 2):
        assert sheet.value_counts(list(pair)).tolist() == [len(sheet) // n_levels**2] * n_levels**2


def test_smallest_array_is_selected_for_mixed_levels():
    assert len(build_plan(BOX_INPUTS | {"d": {"levels": ["p", "q"]}}, design="orthogonal")) == 18


@pytest.mark.parametrize(
    ("options", "radii"),
    [
        ({"design": "box_behnken"}, {0: 3, 2: 12}),
        ({"design": "central_composite", "center": 2}, {0: 2, 1: 6, 3: 8}),
        ({"design": "central_composite", "axial": "rotatable"}, {0: 3, 1: 6, 1.06: 8}),
    ],
)
def test_response_surface_designs_have_expected_radii(options, radii):
    sheet = build_plan({name: {"range": [-1, 1], "step": 0.001} for name in "abc"}, **options)
    assert np.square(sheet[list("abc")]).sum(axis=1).round(2).value_counts().to_dict() == radii
    assert sheet["mix"].nunique() == len(sheet) - radii[0] + 1


def test_balance_input_satisfies_sum_in_central_composite():
    inputs = {"a": {"range": [10, 30]}, "b": {"range": [5, 15]}, "c": {"range": [0, 100]}}
    sheet = build_plan(inputs, SUM_CONSTRAINT, design="central_composite", balance="c")
    assert list_mixes(sheet.drop_duplicates("mix")) == [(a, b, 100 - a - b) for a in (10, 20, 30) for b in (5, 10, 15)]


def test_mixture_design_is_rounded_augmented_simplex_centroid():
    sheet = build_plan(PERCENT_INPUTS, SUM_CONSTRAINT, design="mixture")
    blends = sorted(tuple(sorted(mix)) for mix in list_mixes(sheet))
    assert blends == [(0, 0, 100)] * 3 + [(0, 50, 50)] * 3 + [(16, 17, 67)] * 3 + [(33, 33, 34)]


def test_mixture_design_includes_vertices_of_bounded_region():
    inputs = {"a": {"range": [40, 60]}, "b": {"range": [10, 30]}, "c": {"range": [0, 100]}}
    mixes = list_mixes(build_plan(inputs, SUM_CONSTRAINT, design="mixture"))
    assert {(40, 10, 50), (40, 30, 30), (60, 10, 30), (60, 30, 10), (50, 20, 30), (50, 10, 40)} <= set(mixes)
    assert len(mixes) == 13


def test_d_optimal_finds_known_optima():
    lattice = [mix for mix in itertools.product([0, 50, 100], repeat=3) if sum(mix) == 100]
    assert list_mixes(build_plan(PERCENT_INPUTS, SUM_CONSTRAINT, design="d_optimal", mixes=6)) == lattice
    corners = list(itertools.product([0, 100], repeat=3))
    assert list_mixes(build_plan(PERCENT_INPUTS, design="d_optimal", model="linear", mixes=8)) == corners


def test_space_filling_min_distance_exceeds_latin_hypercubes():
    points = build_plan(PERCENT_INPUTS, mixes=20)[list("abc")].to_numpy() / 100
    hypercubes = (qmc.LatinHypercube(3, rng=seed).random(20) for seed in range(50))
    assert pdist(points).min() > max(pdist(cube).min() for cube in hypercubes)
    assert all(len(set(values)) >= 18 for values in points.T)


@pytest.mark.parametrize("design", ["space_filling", "d_optimal"])
def test_plan_respects_admixture_count_constraint(design):
    inputs = {name: {"range": [0, 30], "step": 1} for name in "abcd"}
    limits = ["count(a, b, c, d) <= 2", *(f"{name} == 0 or {name} >= 5" for name in "abcd")]
    values = build_plan(inputs, *limits, design=design)[list("abcd")].to_numpy()
    assert (values > 0).sum(axis=1).max() == 2
    assert values[values > 0].min() >= 5


def test_small_grid_is_not_padded_with_duplicates():
    sheet = build_plan({name: {"levels": [1, 2, 3]} for name in "ab"}, mixes=20)
    assert list_mixes(sheet, "ab") == list(itertools.product([1, 2, 3], repeat=2))
    assert "left 9 mixes" in sheet.attrs["notes"][1]


def test_run_order_depends_on_seed_and_keeps_batches_contiguous():
    inputs = BOX_INPUTS | {"age": {"levels": [7, 28]}}
    first, same_seed, other_seed = (
        build_plan(inputs, seed=seed, design="orthogonal", batches=2, replicates=3) for seed in (0, 0, 1)
    )
    assert first.equals(same_seed)
    assert list_mixes(first) == list_mixes(other_seed)
    assert not first.equals(other_seed)
    assert first["age"].tolist() == [7, 7, 7, 28, 28, 28] * 18
    assert (first.groupby("run")[list("abc")].nunique() == 1).all().all()


@pytest.mark.parametrize(
    ("inputs", "constraints", "options", "message"),
    [
        ({"a": {}}, [], {}, "needs its range or levels"),
        (PERCENT_INPUTS, ["a > 60", "a + b < 50"], {}, "together within the inputs' ranges."),
        (
            PERCENT_INPUTS,
            ["a + b <= 150"],
            {"design": "box_behnken"},
            '1 of the 15 runs of box_behnken break "a + b <= 150"',
        ),
        (PERCENT_INPUTS, [], {"design": "mixture"}, "needs a constraint such as"),
        (PERCENT_INPUTS, [], {"design": "factorial", "mixes": 9}, "mixes has no effect on factorial"),
        (PERCENT_INPUTS, [], {"design": "d_optimal", "mixes": 6}, "10 terms"),
        (PERCENT_INPUTS | {"d": {"levels": [1, 2]}}, [], {"design": "box_behnken"}, "its step or levels give 2"),
        (PERCENT_INPUTS | {"d": {"levels": [1, 2]}}, [], {"design": "orthogonal", "array": "L9"}, "cannot hold"),
        ({f"x{n}": {"range": [0, 20]} for n in range(10)}, [], {"design": "factorial", "levels": 20}, "over 1,000"),
        (PERCENT_INPUTS, [], {"fixed": {"a": 2.5}}, "between its steps"),
        (PERCENT_INPUTS | {"m": {"role": "measured"}}, ["a > m"], {}, 'typical value for "m"'),
    ],
)
def test_infeasible_plan_raises_with_reason(inputs, constraints, options, message):
    with pytest.raises(SpecError) as error:
        build_plan(inputs, *constraints, **options)
    assert message in str(error.value)


@pytest.mark.parametrize(("decimal", "separator"), [(".", ","), (",", ";")])
def test_filled_plan_sheet_loads_as_spec_table(cli, tmp_path, decimal, separator):
    spec_path, table_path = tmp_path / "lab.yaml", tmp_path / "lab.csv"
    spec_path.write_text(
        f"""data: {{path: lab.csv, decimal: "{decimal}"}}
inputs:
  cement: {{column: "Cement (kg/m³)", range: [300, 500], step: 2.5}}
  run: {{levels: ["=pit", river]}}
  moisture: {{role: measured}}
  age: {{}}
outputs:
  strength: {{columns: [S1, S2]}}
  cost: {{formula: 0.1 * cement}}
group: study
""",
        encoding="utf-8",
    )
    assert cli("plan", spec_path, "-o", table_path).exit_code == 0
    sheet_bytes = table_path.read_bytes()
    assert cli("plan", spec_path).stdout_bytes == sheet_bytes
    rerun = cli("plan", spec_path, "-o", table_path, "--set", "seed=1")
    assert (rerun.exit_code, table_path.read_bytes()) == (2, sheet_bytes)

    sheet = pd.read_csv(io.BytesIO(sheet_bytes), sep=separator, decimal=decimal)
    assert list(sheet) == ["run_", "mix", "Cement (kg/m³)", "run", "moisture", "age", "study", "S1", "S2"]
    assert set(sheet["run"]) == {"'=pit", "river"}
    run_number = sheet["run_"]
    sheet = sheet.assign(moisture=run_number % 3, study=run_number % 2, S1=run_number + 0.5, S2=run_number + 1)
    sheet.to_csv(table_path, sep=separator, decimal=decimal, index=False)
    data = matdesign.Experiment(spec_path).data
    assert data["cement"][::2].tolist() == matdesign.plan(spec_path)["Cement (kg/m³)"].tolist()
    assert set(data["run"]) == {"=pit", "river"}
