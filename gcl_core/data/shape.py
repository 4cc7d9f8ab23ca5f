"""A graph's size, which is all that planning a run needs of it."""

from dataclasses import dataclass

import numpy as np
import scipy.sparse as sp

from gcl_core.compute.sparse import MAX_32_BIT_ENTRIES, iterate_row_blocks
from gcl_core.data.column_groups import column_groups
from gcl_core.data.datasets.catalog import Dataset
from gcl_core.graph.graph import TRAIN, Features, Graph
from gcl_core.graph.splits import get_random_train_size

# What to assume of a dataset before its files are here. Wide features are sparse in every one of them.
SPARSE_FROM_FEATURES = 1000
ASSUMED_DENSITY = 0.05
ASSUMED_FEATURES = 2089
ASSUMED_EDGES_PER_NODE = 26


def _words(array: Features) -> int:
    return array.nbytes // 4 if isinstance(array, np.ndarray) else 2 * array.nnz


def _has_negatives(x: sp.csr_array, columns: np.ndarray) -> bool:
    return any(columns[block.indices[block.data < 0]].any() for _, block in iterate_row_blocks(x))


@dataclass(frozen=True)
class Shape:
    """Attributes:
    feature_words, edge_words: the size of the features and of the edges' rows, in units of four bytes.
    classes: how many classes or tags there are; 1 for a number to predict.
    counts: whether the content is sparse and non-negative.
    content, numbers: how many columns those `ColumnGroups` have.
    structural: whether the nodes have no columns of their own.
    label_times: whether the labels have times.
    """

    nodes: int
    edges: int
    features: int
    feature_words: int
    classes: int
    training_nodes: int
    counts: bool
    edge_words: int = 0
    label_times: bool = False
    content: int = 1
    numbers: int = 0
    structural: bool = False

    @property
    def adjacency_words(self) -> int:
        """Of the adjacency, or of a matrix like it."""
        arcs = 2 * self.edges + self.nodes
        return arcs * (2 if arcs <= MAX_32_BIT_ENTRIES else 3)

    @classmethod
    def of(cls, graph: Graph) -> Shape:
        x, given = graph.x, graph.given_splits
        groups = column_groups(graph)
        return cls(
            nodes=graph.num_nodes,
            edges=graph.num_edges,
            features=graph.num_features,
            feature_words=_words(x),
            classes=graph.outputs,
            training_nodes=get_random_train_size(graph) if given is None else int((given == TRAIN).sum(1).max()),
            counts=not isinstance(x, np.ndarray) and not _has_negatives(x, groups.content),
            edge_words=sum(
                _words(part) for relation in graph.relations.values() for part in relation.get_arrays().values()
            ),
            label_times=graph.as_of is not None,
            content=int(groups.content.sum()),
            numbers=int(groups.numbers.sum()),
            structural=bool(graph.spec and graph.spec.structural),
        )

    @classmethod
    def expected(cls, dataset: Dataset) -> Shape:
        features = dataset.features or ASSUMED_FEATURES
        words_per_entry = 1 if features < SPARSE_FROM_FEATURES else 2 * ASSUMED_DENSITY
        return cls(
            nodes=dataset.nodes,
            edges=dataset.edges or ASSUMED_EDGES_PER_NODE * dataset.nodes,
            features=features,
            feature_words=int(dataset.nodes * features * words_per_entry),
            classes=dataset.classes,
            training_nodes=dataset.nodes // 2,
            counts=False,
            content=features,
        )
