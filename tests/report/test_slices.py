"""Tests of which specimens a slice plot shows, and of its caption."""

import numpy as np
import pandas as pd
import pytest

from matdesign.config.load import load_spec
from matdesign.report.figures.slices import (
    MAX_NEARBY_MIXES,
    format_slice_caption,
    format_sweeps_caption,
    is_among_nearest,
    is_near_slice,
)
from matdesign.space.build import find_central_mix
from matdesign.space.slices import SpaceSlice
from matdesign.workflow.dataset import ExperimentData
from tests.support import ROOT, load_spec_and_table

BASE_MIX = np.array([40.0, 30, 30, 28])
BLENDS = [(40, 30, 30), (80, 10, 10), (80, 20, 0), (40, 60, 0), (0, 0, 100), (100, 0, 0), (0, 100, 0)]


@pytest.fixture(scope="module")
def mixture_data():
    """Return the design space of a mixture table, and its points: each of `BLENDS` at 28, 7 and 365 days."""
    frame = pd.DataFrame([(*mix, age) for age in (28, 7, 365) for mix in BLENDS], columns=["A", "B", "C", "age"])
    inputs = {name: {"unit": "%"} for name in "ABC"} | {"age": {"unit": "days"}}
    outputs = frame.assign(y=frame["A"] / 10 + np.log(frame["age"]))
    loaded_spec, table = load_spec_and_table(outputs, inputs=inputs, outputs=["y"], constraints=["A + B + C == 100"])
    return find_central_mix(loaded_spec, table.data, "explain", {})[0], frame.to_numpy(dtype=float)


def test_nearness_uses_sum_preserving_slice_position(mixture_data):
    space, tested_points = mixture_data
    near_mask = is_near_slice(SpaceSlice.from_axes(space, BASE_MIX, [0], 11), tested_points)
    assert [BLENDS[row] for row in np.flatnonzero(near_mask)] == [(40, 30, 30), (80, 10, 10), (80, 20, 0), (100, 0, 0)]


def test_nearness_requires_same_age_unless_age_axis_or_fresh(mixture_data):
    space, tested_points = mixture_data
    a_slice, age_slice = (SpaceSlice.from_axes(space, BASE_MIX, [axis], 11) for axis in (0, 3))
    assert set(tested_points[is_near_slice(a_slice, tested_points), 3]) == {28}
    assert set(tested_points[is_near_slice(a_slice, tested_points, any_age=True), 3]) == {7, 28, 365}
    expected = [[40, 30, 30, age] for age in (28, 7, 365)]
    assert tested_points[is_near_slice(age_slice, tested_points)].tolist() == expected


def test_ternary_slice_shows_all_blends_at_its_age(mixture_data):
    space, tested_points = mixture_data
    ternary_slice = SpaceSlice.build_ternary(space, BASE_MIX, [0, 1, 2], 11)
    assert is_near_slice(ternary_slice, tested_points).tolist() == (tested_points[:, 3] == 28).tolist()


def test_caption_names_base_mix_and_balance_input(mixture_data):
    space, _ = mixture_data
    caption = format_slice_caption(SpaceSlice.from_axes(space, np.array([70, 30, 1.0259e-9, 28]), [0, 1], 11))
    assert "A 70 %, B 30 %, C 0 %, age 28 days" in caption
    assert "C moves to keep A + B + C == 100" in caption


def test_concrete_sweeps_show_limited_mixes_at_same_age():
    dataset = ExperimentData.read(load_spec(ROOT / "configs/concrete.yaml"))
    tested_points = dataset.table.data.inputs
    space, center = find_central_mix(dataset.loaded_spec, dataset.table.data, "explain", {})
    slices = [SpaceSlice.from_axes(space, center, [axis], 41) for axis in range(7)]
    for space_slice in slices:
        nearest_points = tested_points[is_among_nearest(space_slice, tested_points)]
        assert 3 <= len(np.unique(nearest_points, axis=0)) <= 2 * MAX_NEARBY_MIXES
        assert set(nearest_points[:, 7]) == {28}
    caption = format_sweeps_caption(slices)
    assert all(phrase in caption for phrase in ("cement 255.3 kg/m3", "age 28 days", "fine moves to keep the yield"))
