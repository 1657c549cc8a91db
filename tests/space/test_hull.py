import numpy as np
import pytest
from scipy.optimize import nnls
from scipy.spatial import Delaunay

from matdesign.space.hull import MixHull, compute_hull_offsets


def build_hull(mixes):
    return MixHull(mixes, 1 / np.ptp(mixes, axis=0), np.zeros(mixes.shape[1], dtype=bool))


@pytest.mark.parametrize(("mix_count", "input_count"), [(6, 2), (30, 4), (600, 3)])
def test_both_solvers_match_qhull_on_hull_membership(mix_count, input_count):
    rng = np.random.default_rng(0)
    mixes, points = rng.normal(size=(mix_count, input_count)), rng.normal(0, 1.3, (40, input_count))
    hull, is_inside = build_hull(mixes), Delaunay(mixes).find_simplex(points) >= 0
    distances = hull.compute_excess(points, dilation=1, tolerance=1e-6)
    blends = [hull.find_blend(point) for point in points]
    assert 0 < is_inside.sum() < len(points)
    assert (distances <= 0).tolist() == [blend.distance == 0 for blend in blends] == is_inside.tolist()
    for point, blend, distance in zip(points, blends, distances, strict=True):
        offset = (blend.fractions @ mixes[blend.indices] - point) * hull.scale
        assert np.abs(offset).max() == pytest.approx(blend.distance, abs=1e-3)
        assert blend.distance <= distance + 1e-5


def test_blend_uses_nearest_mixes():
    blend = build_hull(np.arange(11.0)[:, None]).find_blend(np.array([6.25]))
    assert blend.indices.tolist() == [6, 7]
    np.testing.assert_allclose(blend.fractions, [0.75, 0.25], atol=1e-4)


def test_projection_preserves_fixed_input():
    triangle = build_hull(np.array([[0.0, 0], [1, 0], [0, 1]]))
    point = np.array([[0.8, 0.8]])
    np.testing.assert_allclose(triangle.project(point, np.array([False, False])), [[0.5, 0.5]])
    np.testing.assert_allclose(triangle.project(point, np.array([True, False])), [[0.8, 0.2]], atol=1e-3)


def sample_vertices(shape, rng):
    if shape == "mixture":  # a lower-dimensional hull with duplicate vertices
        return np.repeat(rng.dirichlet(np.ones(4), 20), 2, axis=0)
    if shape == "factorial":  # many vertices on each face
        return np.array(list(np.ndindex(3, 3, 3, 3))) / 2
    return rng.random({"one mix": (1, 3), "wide": (12, 40), "tall": (500, 7)}[shape])


@pytest.mark.parametrize("weight", [1, 100])
@pytest.mark.parametrize("shape", ["one mix", "wide", "tall", "mixture", "factorial"])
def test_batched_projections_match_scipy(shape, weight):
    rng = np.random.default_rng(0)
    vertices = sample_vertices(shape, rng)
    points = np.vstack([rng.uniform(-0.2, 1.2, (60, vertices.shape[1])), vertices[:5], vertices[:3].mean(axis=0)])
    vertices[:, 0] *= weight
    points[:, 0] *= weight
    for point, offset in zip(points, compute_hull_offsets(vertices, points), strict=True):
        matrix = np.vstack([(vertices - point).T, np.ones(len(vertices))])
        weights = nnls(matrix, np.eye(len(matrix))[-1])[0]
        np.testing.assert_allclose(offset, matrix[:-1] @ weights / weights.sum(), atol=1e-5)
