"""A sum of trees as plain arrays, which no library upgrade can make unreadable, and its SHAP values."""

import io
from collections.abc import Sequence
from contextlib import redirect_stderr
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from matdesign.data.encoding import FeatureEncoding
from matdesign.utils.arrays import FloatArray, IntArray
from matdesign.utils.libraries import guard_import
from matdesign.utils.serialization import stored_as

NODE_CHUNK_SIZE = 2**16
MAX_SHAP_NODES = 2**15 - 1  # per tree: shap indexes nodes with 16 bits, and does not check for overflow

CodeRanges = dict[int, range]  # by feature: the category codes that can reach a node, once a split has narrowed them


class Tree(NamedTuple):
    """Arrays by node, root first. A row goes left if its feature is at most the threshold; a leaf has left < 0."""

    left: Any
    right: Any
    feature: Any
    threshold: Any
    value: Any


@stored_as("roots", "children", "feature", "threshold", "value")
@dataclass(frozen=True)
class Forest:
    roots: IntArray  # (trees,)
    children: IntArray  # (nodes, 2); a leaf is its own child
    feature: IntArray
    threshold: FloatArray
    value: FloatArray

    @classmethod
    def from_trees(cls, trees: Sequence[Tree], weight: float = 1.0) -> "Forest":
        """Concatenate decision trees into one set of node arrays, with their leaf values multiplied by `weight`."""
        sizes = [len(tree.left) for tree in trees]
        roots = np.cumsum([0, *sizes[:-1]])
        left, right, feature, threshold, value = (np.concatenate(part) for part in zip(*trees, strict=True))
        children = np.column_stack([left, right]) + np.repeat(roots, sizes)[:, None]
        is_leaf = left < 0
        children[is_leaf] = np.flatnonzero(is_leaf)[:, None]
        feature = np.where(is_leaf, 0, feature).astype(np.int64)
        return cls(roots, children.astype(np.int64), feature, threshold.astype(float), weight * value.astype(float))

    def predict(self, inputs: NDArray[np.float32]) -> FloatArray:
        """Return the sum of the trees' leaf values for each row of `inputs` (rows, encoded)."""
        chunk_size = max(1, NODE_CHUNK_SIZE // len(self.roots))
        chunks = (inputs[start : start + chunk_size] for start in range(0, len(inputs), chunk_size))
        return np.concatenate([self._predict_chunk(chunk) for chunk in chunks])

    def _predict_chunk(self, inputs: NDArray[np.float32]) -> FloatArray:
        flat_inputs = inputs.astype(float).ravel()
        children = self.children.ravel()  # a node's left child at 2 × node, then its right
        row_starts = np.arange(len(inputs)) * inputs.shape[1]
        nodes = np.repeat(self.roots[:, None], len(inputs), axis=1)
        for _ in range(len(self.value)):
            goes_right = flat_inputs.take(row_starts + self.feature.take(nodes)) > self.threshold.take(nodes)
            nodes, previous = children.take(2 * nodes + goes_right), nodes
            if (nodes == previous).all():
                break
        return self.value.take(nodes).sum(axis=0)


def compute_tree_shap(
    forest: Forest, encoding: FeatureEncoding, rows: FloatArray, background: FloatArray
) -> FloatArray | None:
    """Return a tree ensemble's interventional SHAP values by row and feature, or None if a tree is too large."""
    trees = []
    for root in forest.roots.tolist():
        if (tree := _convert_indicator_splits(forest, root, encoding)) is None:
            return None
        trees.append(_to_shap_dict(tree))
    with guard_import("shap"):
        from shap import TreeExplainer
    explainer = TreeExplainer({"trees": trees}, background, feature_perturbation="interventional")
    with redirect_stderr(io.StringIO()):  # after ten seconds it draws a progress bar, which cannot be disabled
        return explainer.shap_values(rows, check_additivity=False)  # the caller checks, more strictly


def to_shap_inputs(encoding: FeatureEncoding, features: FloatArray, encoded: NDArray[np.float32]) -> FloatArray:
    """Return `features` (rows, features) with numeric columns as the trees receive them and categories as codes."""
    is_number = np.isnan(encoding.category)
    inputs = features.copy()
    inputs[:, encoding.source[is_number]] = encoded[:, is_number]
    return inputs


def _convert_indicator_splits(forest: Forest, root: int, encoding: FeatureEncoding) -> Tree | None:
    """Return one decision tree with its one-hot splits rewritten as splits on category codes; None if too large.

    Summing the indicators' own SHAP values would be wrong: shap would evaluate rows with two levels at once, or none.
    """
    queue: list[tuple[int, CodeRanges]] = [(root, {})]
    rows = []  # the fields of `Tree`, a node at a time
    for start, codes in queue:
        node = _find_undecided_node(forest, start, codes, encoding)
        left, right = forest.children[node].tolist()
        if left == node:
            rows.append((-1, -1, -1, 0.0, forest.value[node]))
            continue
        feature, level = int(encoding.source[forest.feature[node]]), encoding.category[forest.feature[node]]
        if np.isnan(level):
            threshold, branches = forest.threshold[node], [(left, codes), (right, codes)]
        else:
            # Split the code range next to this level, and revisit this node in each half.
            code_range = codes.get(feature, range(np.count_nonzero(encoding.source == feature)))
            boundary = max(int(level), code_range.start + 1)
            sides = range(code_range.start, boundary), range(boundary, code_range.stop)
            threshold, branches = boundary - 0.5, [(node, codes | {feature: side}) for side in sides]
        rows.append((len(queue), len(queue) + 1, feature, threshold, 0.0))
        queue += branches
        if len(queue) > MAX_SHAP_NODES:
            return None
    return Tree(*map(np.array, zip(*rows, strict=True)))


def _find_undecided_node(forest: Forest, node: int, codes: CodeRanges, encoding: FeatureEncoding) -> int:
    """Descend a tree past the one-hot splits that the possible category `codes` decide, and return the node reached."""
    while codes and forest.children[node, 0] != node:
        code_range = codes.get(encoding.source[forest.feature[node]])
        if code_range is None:
            break
        is_possible = int(encoding.category[forest.feature[node]]) in code_range
        if is_possible and len(code_range) > 1:
            break
        node = int(forest.children[node, int(is_possible)])  # the level goes right, and all others left
    return node


def _to_shap_dict(tree: Tree) -> dict[str, Any]:
    """Return `tree` in shap's format for custom models. shap recomputes the node weights from the background."""
    return {
        "children_left": tree.left,
        "children_right": tree.right,
        "children_default": tree.left,
        "features": tree.feature,
        "thresholds": floor_to_float32(tree.threshold),
        "values": tree.value[:, None],
        "node_sample_weight": np.ones(len(tree.left)),
    }


def floor_to_float32(thresholds: FloatArray) -> FloatArray:
    """Round down to single precision, in which shap compares. Rounding up could reach the next data value."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest).astype(float)
