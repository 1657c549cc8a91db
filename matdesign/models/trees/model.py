"""The `tree`, `forest`, `gbdt`, `xgboost` and `lightgbm` model types: a sum of trees for each centred output."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from matdesign.config.models import BoostingSettings, ForestSpec, TreeSpec
from matdesign.data.encoding import FeatureEncoding, compute_center_and_scale
from matdesign.data.training_set import FitTask
from matdesign.models.base import Learner, PointModel
from matdesign.models.trees.forest import Forest, Tree, compute_tree_shap, to_shap_inputs
from matdesign.utils.arrays import FloatArray, derive_seed
from matdesign.utils.libraries import guard_import
from matdesign.utils.progress import track_progress
from matdesign.utils.serialization import stored_as

Float32Array = NDArray[np.float32]
TreeConfig = TreeSpec | ForestSpec | BoostingSettings
Seed = int | np.random.RandomState


def _fit_sklearn_tree(
    inputs: Float32Array, targets: NDArray[np.floating], spec: TreeConfig, seed: Seed, weights: FloatArray | None = None
) -> Any:
    """Fit one scikit-learn tree without input validation, which would dominate the time for small trees."""
    from sklearn import config_context
    from sklearn.tree import DecisionTreeRegressor

    regressor = DecisionTreeRegressor(max_depth=spec.depth, min_samples_leaf=spec.leaf_rows, random_state=seed)
    with config_context(skip_parameter_validation=True, assume_finite=True):
        return regressor.fit(inputs, targets, sample_weight=weights, check_input=False).tree_


def _convert_sklearn_tree(nodes: Any) -> Tree:
    return Tree(nodes.children_left, nodes.children_right, nodes.feature, nodes.threshold, nodes.value[:, 0, 0])


def fit_tree(spec: TreeSpec, inputs: Float32Array, targets: Float32Array, seed: int) -> Forest:
    return Forest.from_trees([_convert_sklearn_tree(_fit_sklearn_tree(inputs, targets, spec, seed))])


def fit_forest(spec: ForestSpec, inputs: Float32Array, targets: Float32Array, seed: int) -> Forest:
    """Fit each tree to a bootstrap sample of the rows, as scikit-learn's RandomForestRegressor does."""
    random_state = np.random.RandomState(seed)
    n_rows = len(inputs)
    trees = []
    for _ in range(spec.trees):
        draw_counts = np.bincount(random_state.randint(n_rows, size=n_rows), minlength=n_rows).astype(float)
        trees.append(_convert_sklearn_tree(_fit_sklearn_tree(inputs, targets, spec, random_state, draw_counts)))
    return Forest.from_trees(trees, 1 / spec.trees)


def fit_gbdt(spec: BoostingSettings, inputs: Float32Array, targets: Float32Array, seed: int) -> Forest:
    """Fit each tree to the residuals of those before it, as scikit-learn's GradientBoostingRegressor does."""
    random_state = np.random.RandomState(seed)
    residuals = targets.astype(float)
    trees = []
    for _ in range(spec.trees):
        nodes = _fit_sklearn_tree(inputs, residuals, spec, random_state)
        tree = _convert_sklearn_tree(nodes)
        residuals = residuals - spec.learning_rate * tree.value[nodes.apply(inputs)]
        trees.append(tree)
    return Forest.from_trees(trees, spec.learning_rate)


def train_xgboost(spec: BoostingSettings, inputs: Float32Array, targets: Float32Array, seed: int) -> Any:
    with guard_import("xgboost"):
        from xgboost import DMatrix, train

    params = {"max_depth": spec.depth, "eta": spec.learning_rate, "min_child_weight": spec.leaf_rows}
    params |= {"base_score": 0.0, "seed": seed, "nthread": 1}
    return train(params, DMatrix(inputs, targets, nthread=1), spec.trees)


def from_xgboost(booster: Any) -> Forest:
    trees = []
    for nodes in json.loads(booster.save_raw("json"))["learner"]["gradient_booster"]["model"]["trees"]:
        # One array holds a split's threshold or a leaf's value, and XGBoost goes left only below the threshold.
        numbers = np.array(nodes["split_conditions"], dtype=np.float32)
        thresholds = np.nextafter(numbers, np.float32(-np.inf))
        trees.append(Tree(nodes["left_children"], nodes["right_children"], nodes["split_indices"], thresholds, numbers))
    return Forest.from_trees(trees)


def train_lightgbm(spec: BoostingSettings, inputs: Float32Array, targets: Float32Array, seed: int) -> Any:
    with guard_import("lightgbm"):
        from lightgbm import Dataset, train

    params = {
        "max_depth": spec.depth,
        "num_leaves": min(2**spec.depth, 255),
        "learning_rate": spec.learning_rate,
        # LightGBM's own minimum sizes would leave a table of under 40 rows unsplit.
        "min_data_in_leaf": spec.leaf_rows,
        "min_data_in_bin": 1,
        "feature_pre_filter": False,
        "seed": seed % 2**31,
        "num_threads": 1,
        "deterministic": True,
        "force_col_wise": True,
        "verbose": -1,
    }
    return train(params, Dataset(inputs, targets), spec.trees)


def from_lightgbm(booster: Any) -> Forest:
    trees = []
    for tree_info in booster.dump_model()["tree_info"]:
        queue = [tree_info["tree_structure"]]
        rows = []  # the fields of `Tree`, a node at a time
        for node in queue:
            if "leaf_value" in node:
                rows.append((-1, -1, 0, 0.0, node["leaf_value"]))
            else:
                rows.append((len(queue), len(queue) + 1, node["split_feature"], node["threshold"], 0.0))
                queue += [node["left_child"], node["right_child"]]
        trees.append(Tree(*zip(*rows, strict=True)))
    return Forest.from_trees(trees)


TREE_FITTERS: dict[str, Callable[[Any, Float32Array, Float32Array, int], Forest]] = {
    "tree": fit_tree,
    "forest": fit_forest,
    "gbdt": fit_gbdt,
    "xgboost": lambda *arguments: from_xgboost(train_xgboost(*arguments)),
    "lightgbm": lambda *arguments: from_lightgbm(train_lightgbm(*arguments)),
}


def _to_float32(values: FloatArray) -> Float32Array:
    """Round and convert to float32. The rounding makes ties break the same way whatever the table's units."""
    return np.ascontiguousarray(np.clip(values, -1e30, 1e30).round(9), dtype=np.float32)


@stored_as("encoding", "centre", "size", "forests")
@dataclass(frozen=True)
class TreeModel(PointModel, Learner):
    encoding: FeatureEncoding
    center: FloatArray  # (outputs,)
    scale: FloatArray  # (outputs,)
    forests: list[Forest]

    @classmethod
    def fit(cls, spec: Any, tasks: Sequence[FitTask], device: torch.device) -> list[Self]:
        return [cls._fit_trees_for_each_output(spec, task) for task in track_progress(tasks, "fit")]

    @classmethod
    def _fit_trees_for_each_output(cls, spec: Any, task: FitTask) -> Self:
        data, outputs = task.data, task.data.deduplicate_fresh_outputs()
        encoding = FeatureEncoding.from_features(data.columns, data.features, log="none")
        center, scale = compute_center_and_scale(outputs, "standard")
        inputs = _to_float32(encoding(data.features))
        forests = []
        for column, targets in zip(data.columns.outputs, ((outputs - center) / scale).T, strict=True):
            rows = ~np.isnan(targets)
            seed = derive_seed(task.seed, column.name)
            forests.append(TREE_FITTERS[spec.type](spec, inputs[rows], _to_float32(targets[rows]), seed))
        return cls(encoding, center, scale, forests)

    def estimate(self, features: FloatArray) -> FloatArray:
        inputs = _to_float32(self.encoding(features))
        return np.column_stack([forest.predict(inputs) for forest in self.forests]) * self.scale + self.center

    def compute_shap_values(self, output: int, rows: FloatArray, background: FloatArray) -> FloatArray | None:
        """Return SHAP values (rows, features) relative to `background`, or None if a tree is too large for shap."""
        inputs = (to_shap_inputs(self.encoding, part, _to_float32(self.encoding(part))) for part in (rows, background))
        values = compute_tree_shap(self.forests[output], self.encoding, *inputs)
        return None if values is None else values * self.scale[output]

    @property
    def prediction_cost(self) -> int:
        depths = (int(np.log2(1 + len(forest.value) / len(forest.roots))) for forest in self.forests)
        return sum(2 * len(forest.roots) * depth for forest, depth in zip(self.forests, depths, strict=True))
