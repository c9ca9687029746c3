"""Ensembles of decision trees, in both of ONNX's forms, as the tables of `forest`."""

import itertools
import math
from dataclasses import dataclass, field
from typing import Any

import networkx as nx
import numpy as np

from vkviz.formats.draft import Call, call, refuse_unless
from vkviz_runtime.graph import Ref, Weight

# Whether a feature that is less than the split, equal to it or greater takes the true branch. In the codes' order.
_MODES = {"LEQ": (1, 1, 0), "LT": (1, 0, 0), "GTE": (0, 1, 1), "GT": (0, 0, 1), "EQ": (0, 1, 0), "NEQ": (1, 0, 1)}
_MEMBER = len(_MODES)
_MOST_SCORES = 2**26


@dataclass
class _Forest:
    count: int  # of nodes, which are leaves until they are made branches
    targets: int
    branches: dict[int, tuple[int, float, list[int]]] = field(default_factory=dict)

    def branch(
        self, node: int, feature: int, split: float, mode: str, paths: tuple[int, int], nan_is_true: int
    ) -> None:
        """`paths` are the successors if false and if true."""
        self.branches[node] = (
            feature,
            split,
            [paths[bool(each)] for each in (*_MODES[mode], nan_is_true)],
        )

    def call(
        self, x: Ref, roots: list[int], leaves: list[tuple[int, int, float]], is_mean: bool, base: Any, dtype: Any
    ) -> Call:
        links = nx.DiGraph((node, after) for node, (_, _, successors) in self.branches.items() for after in successors)
        refuse_unless(roots and nx.is_directed_acyclic_graph(links), "its nodes do not form trees")
        refuse_unless(0 < self.count * self.targets <= _MOST_SCORES, f"it has {self.targets:,} targets")
        features, splits = np.zeros(self.count, np.int32), np.zeros(self.count, dtype)
        successors = np.arange(self.count, dtype=np.int32).repeat(4).reshape(-1, 4)
        for node, branch in self.branches.items():
            features[node], splits[node], successors[node] = branch
        scores = np.zeros((self.count, self.targets))
        for node, target, weight in leaves:
            scores[node, target] += weight / len(roots) if is_mean else weight
        scores += np.asarray(base or 0) / len(roots)
        tables = np.asarray(roots, np.int32), features, splits, successors, scores.astype(dtype)
        return call("forest", x, *map(Weight.of, tables), depth=nx.dag_longest_path_length(links))


def tree_ensemble(
    x: Ref,
    *,
    n_targets: int,
    tree_roots: list[int],
    nodes_modes: Weight,
    nodes_featureids: list[int],
    nodes_splits: Weight,
    nodes_truenodeids: list[int],
    nodes_trueleafs: list[int],
    nodes_falsenodeids: list[int],
    nodes_falseleafs: list[int],
    leaf_targetids: list[int],
    leaf_weights: Weight,
    aggregate_function: int = 1,
    post_transform: int = 0,
    membership_values: Weight | None = None,
    nodes_missing_value_tracks_true: list[int] | None = None,
    nodes_hitrates: Any = None,
) -> Call:
    refuse_unless(aggregate_function in (0, 1) and not post_transform, "it does more than sum or average its trees")
    modes, splits, weights = nodes_modes.read().tolist(), nodes_splits.read(), leaf_weights.read().tolist()
    members = iter(membership_values.read().tolist() if membership_values else ())
    forest = _Forest(len(modes) + len(weights), n_targets)
    for node, mode in enumerate(modes):
        if_false = nodes_falsenodeids[node] + len(modes) * nodes_falseleafs[node]
        if_true = nodes_truenodeids[node] + len(modes) * nodes_trueleafs[node]
        feature, nan_is_true = (
            nodes_featureids[node],
            nodes_missing_value_tracks_true[node] if nodes_missing_value_tracks_true else 0,
        )
        if mode != _MEMBER:
            forest.branch(node, feature, splits[node], list(_MODES)[mode], (if_false, if_true), nan_is_true)
            continue
        for member in itertools.takewhile(math.isfinite, members):  # a chain of tests, from its end
            forest.branch(forest.count, feature, member, "EQ", (if_false, if_true), nan_is_true)
            if_false, forest.count = forest.count, forest.count + 1
        forest.branch(node, feature, 0, "EQ", (if_false, if_false), 0)
    leaves = [(len(modes) + leaf, leaf_targetids[leaf], weight) for leaf, weight in enumerate(weights)]
    return forest.call(x, tree_roots, leaves, aggregate_function == 0, None, splits.dtype)


def tree_regressor(
    x: Ref,
    *,
    n_targets: int,
    nodes_treeids: list[int],
    nodes_nodeids: list[int],
    nodes_modes: list[bytes],
    nodes_featureids: list[int],
    nodes_values: list[float],
    nodes_truenodeids: list[int],
    nodes_falsenodeids: list[int],
    target_treeids: list[int],
    target_nodeids: list[int],
    target_ids: list[int],
    target_weights: list[float],
    base_values: list[float] | None = None,
    aggregate_function: str = "SUM",
    post_transform: str = "NONE",
    nodes_missing_value_tracks_true: list[int] | None = None,
    nodes_hitrates: Any = None,
) -> Call:
    is_plain = aggregate_function in ("SUM", "AVERAGE") and post_transform == "NONE"
    refuse_unless(is_plain, "it does more than sum or average its trees")
    refuse_unless(len(base_values or ()) in (0, n_targets), "it needs a base value for each target")
    numbers = {(tree, nodes_nodeids[node]): node for node, tree in enumerate(nodes_treeids)}
    forest, roots = _Forest(len(nodes_treeids), n_targets), dict[int, int]()
    for node, tree in enumerate(nodes_treeids):
        roots.setdefault(tree, node)
        if (mode := nodes_modes[node].decode(errors="replace").removeprefix("BRANCH_")) != "LEAF":
            paths = numbers[tree, nodes_falsenodeids[node]], numbers[tree, nodes_truenodeids[node]]
            nan_is_true = nodes_missing_value_tracks_true[node] if nodes_missing_value_tracks_true else 0
            forest.branch(node, nodes_featureids[node], nodes_values[node], mode, paths, nan_is_true)
    leaves = [
        (numbers[tree, target_nodeids[at]], target_ids[at], target_weights[at])
        for at, tree in enumerate(target_treeids)
    ]
    return forest.call(x, list(roots.values()), leaves, aggregate_function == "AVERAGE", base_values, np.float32)
