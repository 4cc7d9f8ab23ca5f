"""Training, validation and test nodes. Splits have their own seeds, and never move with the training seed."""

from typing import Literal, NamedTuple

import numpy as np

from gcl_core.errors import GclError
from gcl_core.graph.graph import RANDOM, TEST, TRAIN, VAL, Graph
from gcl_core.settings import Section

# The protocols of a graph that brings its splits along.
PUBLISHED = "published"
BY_TIME = "by-time"
# Where training and validation end, as quantiles of the labels' times.
TIME_QUANTILES = (0.6, 0.8)
MIN_LABELS = 6
# One each for training, validation and test.
MIN_OF_RARER_CLASS = 3
ENOUGH_PER_CLASS = 5
PAPER_SPLITS = 10
GTCA_SPLITS = 20
# The Planetoid protocol (Yang, Cohen and Salakhutdinov, 2016), and the validation nodes of GTCA's other datasets.
TRAIN_PER_CLASS = 20
PLANETOID_VAL = 500
PLANETOID_TEST = 1000
GTCA_VAL_PER_CLASS = 30


class Probe(Section):
    split: Literal["default", "published", "20-per-class", "10-10-80", "gtca"] = "default"
    first_split_only: bool = False
    read_test: bool = True


class Split(NamedTuple):
    train: np.ndarray
    val: np.ndarray
    test: np.ndarray

    @property
    def known(self) -> np.ndarray:
        """The nodes whose labels may be learned from or chosen by."""
        return np.r_[self.train, self.val]


class RepeatRule(NamedTuple):
    """The number of `splits` for a graph below both limits: `test_nodes`, and training nodes x classes."""

    splits: int
    test_nodes: float
    logits: float


# More splits add little once the test set is large, and a probe's time grows with its logits.
RANDOM_REPEATS = RepeatRule(10, 5000, 50_000), RepeatRule(5, 15_000, 200_000), RepeatRule(1, np.inf, np.inf)


def explain_unscorable(graph: Graph, settings: Probe) -> str | None:
    """Return the reason why no classifier can be fitted, or None."""
    known = graph.labelled
    if not known.any():
        return "the graph has no labels"
    labels = graph.labels[known]
    if (labels == labels[0]).all() or len(labels) < MIN_LABELS:
        return f"that needs {MIN_LABELS} labelled nodes, whose labels are not all the same"
    if graph.metric == "roc_auc" and _count_rarer(graph) < MIN_OF_RARER_CLASS:
        return f"that needs {MIN_OF_RARER_CLASS} nodes of each of the two classes"
    if graph.given_splits is not None and _resolve_protocol(graph, settings) in (PUBLISHED, BY_TIME):
        training_nodes = np.count_nonzero((graph.given_splits == TRAIN) & known, axis=1)
        if training_nodes.min() < 2:
            return "the split has fewer than two labelled training nodes"
    return None


def count_labelled(graph: Graph) -> int:
    return int(np.count_nonzero(graph.labelled))


def _count_rarer(graph: Graph) -> int:
    return int(np.bincount(graph.labels[graph.labelled], minlength=2).min())


def get_random_train_size(graph: Graph) -> int:
    """Return the size of the training and validation sets: a tenth of the labels, or up to a third if too few."""
    labelled = count_labelled(graph)
    enough = ENOUGH_PER_CLASS * max(2, graph.outputs)
    if graph.metric == "roc_auc":
        enough = ENOUGH_PER_CLASS * labelled // max(1, _count_rarer(graph))
    return max(labelled // 10, min(enough, labelled // 3))


def get_protocol_name(graph: Graph, settings: Probe) -> str:
    name = _resolve_protocol(graph, settings)
    if name in (RANDOM, "10-10-80"):
        percent = max(10, round(100 * get_random_train_size(graph) / max(1, count_labelled(graph))))
        name = f"{percent}-{percent}-{100 - 2 * percent}"
    return f"first of the {name}" if settings.first_split_only else name


def make_splits(graph: Graph, settings: Probe) -> list[Split]:
    """Return the splits of the chosen protocol, or none if `explain_unscorable` gives a reason."""
    if explain_unscorable(graph, settings):
        return []
    protocol = _resolve_protocol(graph, settings)
    count = 1 if settings.first_split_only else _count_splits(graph, protocol)
    splits = [_make_split(graph, protocol, index) for index in range(count)]
    return splits if settings.read_test else [split._replace(test=split.test[:0]) for split in splits]


def split_off_validation(graph: Graph, nodes: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return four fifths of `nodes` for training, and one fifth for validation."""
    val, train = np.split(shuffle_nodes(graph, nodes, 0), [max(1, len(nodes) // 5)])
    return train, val


def split_by_time(graph: Graph) -> np.ndarray | None:
    """The earliest labels train and the latest test. None if their times are too much alike for that."""
    if graph.as_of is None or len(times := np.unique(graph.as_of[graph.labelled])) < 2:
        return None
    last_train, last_val = np.quantile(graph.as_of[graph.labelled], TIME_QUANTILES, method="lower")
    last_val = min(last_val, times[-2])
    codes = np.select([graph.as_of <= min(last_train, last_val), graph.as_of <= last_val], [TRAIN, VAL], TEST)
    return (codes * graph.labelled).astype(np.int8)


def shuffle_nodes(graph: Graph, nodes: np.ndarray, seed: int) -> np.ndarray:
    """Return `nodes` in a random order. Two classes are stratified, so that every slice has the rare one."""
    order = nodes[np.random.default_rng(seed).permutation(len(nodes))]
    if graph.metric != "roc_auc":
        return order
    positions = np.empty(len(order))
    for label in (0, 1):
        is_in_class = graph.labels[order] == label
        positions[is_in_class] = (np.arange(is_in_class.sum()) + 0.5) / max(1, is_in_class.sum())
    return order[positions.argsort(kind="stable")]


def _resolve_protocol(graph: Graph, settings: Probe) -> str:
    return graph.protocol if settings.split == "default" else settings.split


def _count_splits(graph: Graph, protocol: str) -> int:
    if protocol in (PUBLISHED, BY_TIME):
        return 1 if graph.given_splits is None else len(graph.given_splits)
    if protocol != RANDOM:
        return GTCA_SPLITS if protocol == "gtca" else PAPER_SPLITS
    training_nodes = get_random_train_size(graph)
    test_nodes = count_labelled(graph) - 2 * training_nodes
    logits = training_nodes * graph.outputs
    return next(rule.splits for rule in RANDOM_REPEATS if test_nodes < rule.test_nodes and logits < rule.logits)


def _make_split(graph: Graph, protocol: str, index: int) -> Split:
    labelled = np.flatnonzero(graph.labelled)
    if protocol in (PUBLISHED, BY_TIME):
        return _get_given_split(graph, labelled, index)
    order = shuffle_nodes(graph, labelled, index)
    if protocol in (RANDOM, "10-10-80"):
        size = get_random_train_size(graph)
        return Split(*np.split(order, [size, 2 * size]))
    if graph.task != "classes":
        raise GclError(f"{protocol} splits are for classes. Use probe.split=10-10-80.")
    train, rest = _take_per_class(order, graph.labels, TRAIN_PER_CLASS)
    if protocol == "20-per-class":
        val, test, _ = np.split(rest, [PLANETOID_VAL, PLANETOID_VAL + PLANETOID_TEST])
    elif graph.protocol == "20-per-class":
        val, test = np.split(rest, [PLANETOID_VAL])
    else:
        val, test = _take_per_class(rest, graph.labels, GTCA_VAL_PER_CLASS)
    if not len(test):
        raise GclError(f"This graph has too few labels for {protocol} splits. Use probe.split=10-10-80.")
    return Split(train, val, test)


def _get_given_split(graph: Graph, labelled: np.ndarray, index: int) -> Split:
    if graph.given_splits is None:
        raise GclError("This graph comes with no splits. Choose another probe.split.")
    codes = graph.given_splits[index, labelled]
    train, val, test = (labelled[codes == code] for code in (TRAIN, VAL, TEST))
    return Split(train, val, test) if len(val) else Split(*split_off_validation(graph, train), test)


def _take_per_class(order: np.ndarray, labels: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """The first `count` nodes of each class, and the others."""
    ordered_labels = labels[order]
    taken = [order[ordered_labels == label][:count] for label in np.unique(ordered_labels)]
    chosen = np.concatenate([order[:0], *taken])
    return chosen, order[~np.isin(order, chosen)]
