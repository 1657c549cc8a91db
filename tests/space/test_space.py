import numpy as np
import pandas as pd
import pytest

from matdesign.errors import SpecError
from matdesign.space.build import build_design_space
from tests.support import load_spec_and_table


def build_space(inputs, *constraints, **optimize):
    """Return the design space for a table in which every input was tested from 0 to 100."""
    values = np.random.default_rng(0).permuted(np.tile(np.linspace(0, 100, 11), (len(inputs), 1)), axis=1).T
    frame = pd.DataFrame(values, columns=list(inputs)).assign(y=range(11))
    spec = {
        "inputs": inputs,
        "outputs": ["y"],
        "constraints": list(constraints),
        "optimize": {"maximize": "y"} | optimize,
    }
    loaded_spec, table = load_spec_and_table(frame, **spec)
    return build_design_space(loaded_spec, table.data)


def sample_points(space, count=1000):
    return space.sample(count, np.random.default_rng(0))


@pytest.mark.parametrize("order", [1, -1])
def test_narrowly_bounded_mixture_sums_exactly(order):
    ranges = [(40, 44), (20, 23), (10, 13), (8, 9), (5, 7), (4, 5), (2, 3), (0.1, 0.3)]
    inputs = dict([(f"p{index}", {"range": bounds}) for index, bounds in enumerate(ranges)][::order])
    space = build_space(inputs, " + ".join(inputs) + " == 100")
    points = sample_points(space)
    assert len(points) > 800
    np.testing.assert_allclose(points.sum(axis=1), 100, atol=1e-7)
    assert ((space.low <= points) & (points <= space.high)).all()
    assert (np.ptp(points, axis=0) > 0.5 * space.span).all()


def test_rounded_values_satisfy_constraint():
    space = build_space({name: {"range": [0, 10], "step": 1} for name in "abc"}, "a + b + c <= 10")
    points = np.vstack(
        [sample_points(space), space.snap_points(np.array([[3.51, 3.51, 2.51]]), np.random.default_rng(0))]
    )
    assert points.sum(axis=1).max() == 10
    assert (points == points.round()).all()


def test_stepped_range_includes_both_bounds():
    points = sample_points(build_space({"a": {"range": [8, 9.8], "step": 0.1}}))
    assert sorted(set(points[:, 0])) == [n / 10 for n in range(80, 99)]


def test_large_discrete_space_is_sampled_without_grid():
    points = sample_points(build_space({f"x{index}": {"step": 5} for index in range(10)}))
    assert len(np.unique(points, axis=0)) == 1000
    assert set(points.ravel()) == set(range(0, 101, 5))


@pytest.mark.parametrize("limit", ["count(a, b, c, d) <= 2", "(a > 0) + (b > 0) + (c > 0) + (d > 0) <= 2"])
def test_samples_respect_admixture_count_and_dose_constraints(limit):
    space = build_space({name: {} for name in "abcd"}, limit, *(f"{n} == 0 or 5 <= {n} <= 30" for n in "abcd"))
    points = sample_points(space)
    assert set((points > 0).sum(axis=1)) == {0, 1, 2}
    assert 5 <= points[points > 0].min() < points.max() <= 30


def test_samples_respect_ratios_levels_and_fixed_values():
    inputs = {"a": {}, "b": {}, "c": {"levels": [6.3, 9.5]}, "d": {}}
    space = build_space(inputs, "0.4 <= a / b <= 0.42", fixed={"d": 12.345})
    a, b, c, d = sample_points(space).T
    assert len(a) > 200
    assert (np.abs(a / b - 0.41) <= 0.01 + 1e-9).all()
    assert (set(c), set(d)) == ({6.3, 9.5}, {12.345})


@pytest.mark.parametrize(
    ("inputs", "constraints", "optimize", "message"),
    [
        ({"a": {}, "b": {}}, ["a > 60", "b < 90", "a + b < 50"], {}, 'no mix meets "a > 60", "a + b < 50" together'),
        ({"a": {"step": 2}, "b": {"step": 2}}, ["a + b == 51"], {}, "at these steps"),
        ({"a": {"range": [200, 300]}}, [], {}, "optimize.extrapolate"),
        ({"a": {}}, [], {"extrapolate": ["a"]}, "give it a range"),
        ({"a": {}, "b": {}}, [], {"fixed": {"a": 101}}, "outside the tested 0 to 100"),
        ({"a": {}, "b": {"role": "measured"}}, [], {}, 'give a value for "b"'),
    ],
)
def test_empty_space_raises_with_reason(inputs, constraints, optimize, message):
    with pytest.raises(SpecError) as error:
        build_space(inputs, *constraints, **optimize)
    assert message in str(error.value)
