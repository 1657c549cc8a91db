import numpy as np
import pytest
import xgboost
from sklearn.ensemble import GradientBoostingRegressor, RandomForestRegressor
from sklearn.tree import DecisionTreeRegressor

from matdesign.config.models import ForestSpec, GbdtSpec, LightgbmSpec, TreeSpec, XgboostSpec
from matdesign.models.trees import model

RNG = np.random.default_rng(0)
INPUTS, QUERY_POINTS = (RNG.integers(-8, 8, (2, 30, 3)) / 10).astype(np.float32)
SIGNAL = np.sin(3 * INPUTS[:, 0]) + INPUTS[:, 1] + RNG.normal(0, 0.1, 30)
TARGETS = (SIGNAL - SIGNAL.mean()).astype(np.float32)


def test_node_array_predictions_match_each_library():
    booster = model.train_xgboost(XgboostSpec(), INPUTS, TARGETS, 0)
    actual = model.from_xgboost(booster).predict(QUERY_POINTS)
    np.testing.assert_allclose(actual, booster.predict(xgboost.DMatrix(QUERY_POINTS)), atol=1e-5)
    booster = model.train_lightgbm(LightgbmSpec(), INPUTS, TARGETS, 0)
    np.testing.assert_allclose(model.from_lightgbm(booster).predict(QUERY_POINTS), booster.predict(QUERY_POINTS))
    assert np.ptp(booster.predict(QUERY_POINTS)) > 1
    tree = DecisionTreeRegressor(max_depth=5, random_state=0).fit(INPUTS, TARGETS)
    tree_predictions = model.fit_tree(TreeSpec(), INPUTS, TARGETS, 0).predict(QUERY_POINTS)
    np.testing.assert_allclose(tree_predictions, tree.predict(QUERY_POINTS))


def test_boosting_matches_scikit_learn():
    reference = GradientBoostingRegressor(n_estimators=10, max_depth=2).fit(INPUTS, TARGETS).predict(INPUTS)
    actual = model.fit_gbdt(GbdtSpec(trees=10, depth=2), INPUTS, TARGETS, 0).predict(INPUTS)
    np.testing.assert_allclose(actual, reference, atol=1e-6)


def test_large_forest_approximates_scikit_learn():
    reference = RandomForestRegressor(400, random_state=0).fit(INPUTS, TARGETS).predict(QUERY_POINTS)
    actual = model.fit_forest(ForestSpec(trees=400), INPUTS, TARGETS, 1).predict(QUERY_POINTS)
    assert actual == pytest.approx(reference, abs=0.12)
