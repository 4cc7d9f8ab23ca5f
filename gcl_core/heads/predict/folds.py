"""Which labels the predictor learns from, and how it validates."""

from typing import NamedTuple

import numpy as np

from gcl_core.evaluation.outcomes import preferring
from gcl_core.graph.graph import RANDOM, Graph
from gcl_core.graph.splits import Probe, Split, make_splits, shuffle_nodes

FOLDS = 5
# With more labels one split validates well enough, and no member gains from more than so many.
CROSS_VALIDATED_UP_TO = 20_000
MAX_TRAINING = 50_000
MAX_VALIDATION = 20_000
FIRST_SPLIT = {"first_split_only": True, "read_test": True}


class Folds(NamedTuple):
    """`nodes` are those to fit on. Each split's parts are places among them."""

    nodes: np.ndarray
    splits: list[tuple[np.ndarray, np.ndarray]]

    @property
    def validated(self) -> np.ndarray:
        return np.concatenate([val for _, val in self.splits])


def own_split(graph: Graph, supervision: Probe | None) -> Split | None:
    """A graph that brings no split has no test nodes. None if there are too few labels.

    With `supervision`, the encoder has seen the training labels of that protocol's first split.
    """
    if not (splits := make_splits(graph, (supervision or Probe()).model_copy(update=FIRST_SPLIT))):
        return None
    train, val, test = splits[0]
    return splits[0] if graph.protocol != RANDOM else Split(train, np.r_[val, test], test[:0])


def make_folds(graph: Graph, split: Split, pooled: bool, again: np.ndarray | None = None) -> Folds:
    """If they are `pooled`, the training and validation nodes take turns to validate.

    Where only some can validate, those that an earlier model did are taken `again`.
    """
    if not pooled:
        return _one_fold(shuffle_nodes(graph, split.train, 0), preferring(shuffle_nodes(graph, split.val, 0), again))
    nodes = shuffle_nodes(graph, np.sort(split.known), 0)
    parts = np.array_split(np.arange(len(nodes)), min(FOLDS, len(nodes)))
    if len(nodes) > CROSS_VALIDATED_UP_TO:
        nodes = preferring(nodes, again)
        return _one_fold(nodes[len(parts[0]) :], nodes[parts[0]])
    return Folds(nodes, [(np.delete(np.arange(len(nodes)), part), part) for part in parts])


def _one_fold(train: np.ndarray, val: np.ndarray) -> Folds:
    train, val = train[:MAX_TRAINING], val[:MAX_VALIDATION]
    return Folds(np.r_[train, val], [(np.arange(len(train)), len(train) + np.arange(len(val)))])
