import itertools

import numpy as np
import pandas as pd

from matdesign.space.support import DataSupport
from tests.support import load_spec_and_table


def build_support(points, extrapolated_inputs=()):
    frame = pd.DataFrame(points, columns=list("abc")[: len(points[0])])
    data = load_spec_and_table(frame.assign(y=range(len(frame))), inputs=list(frame), outputs=["y"])[1].data
    return DataSupport(data, extrapolated_inputs)


def test_factorial_support_equals_bounding_box():
    support = build_support(list(itertools.product([0, 1, 2], repeat=3)))
    assert support.contains(np.random.default_rng(0).uniform(0, 2, (500, 3))).all()
    assert support.contains(np.array([[2, 2, 2], [1, 1, 2.01]])).tolist() == [True, False]


def test_empty_corner_or_hole_is_outside_support():
    diagonal = build_support([(x, x + 0.1 * np.sin(9 * x)) for x in np.linspace(0, 1, 30)])
    assert diagonal.contains(np.array([[0.5, 0.45], [0.9, 0.1]])).tolist() == [True, False]
    ring = build_support([(np.cos(t), np.sin(t)) for t in np.linspace(0, 6.2, 40)])
    assert not ring.contains(np.zeros((1, 2))).any()


def test_point_violating_mixture_sum_is_outside_support():
    support = build_support(np.random.default_rng(0).dirichlet([2, 2, 2], 30) * 100)
    assert support.contains(np.array([[30, 30, 40], [35, 35, 40]])).tolist() == [True, False]


def test_extrapolation_applies_only_to_named_input():
    support = build_support(list(itertools.product([0, 1, 2], repeat=2)), extrapolated_inputs=["a"])
    assert support.contains(np.array([[9.0, 1], [1, 9]])).tolist() == [True, False]
