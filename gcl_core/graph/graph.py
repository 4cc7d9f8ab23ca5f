"""`Graph`: the one form that every input is converted to."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.compute.sparse import get_csr_arrays, stack_row_blocks, to_compact_csr
from gcl_core.errors import GclError

if TYPE_CHECKING:
    from gcl_core.graph.aggregation_cache import AggregationCache
    from gcl_core.graph.conventions import Report
    from gcl_core.graph.feature_spec import FeatureSpec
    from gcl_core.graph.relation import Relation

type Features = np.ndarray | sp.csr_array
Task = Literal["classes", "number", "tags"]
UNLABELLED = -1
TRAIN, VAL, TEST = 1, 2, 3
# The protocol of a graph that has no splits and no paper: 10/10/80, as many times as its size calls for.
RANDOM = "random"
SPARSE_BELOW = 0.4


class NodeType(NamedTuple):
    """A contiguous range of nodes. It is `listed` if a node table defined them, and not only the ends of edges."""

    name: str
    start: int
    stop: int
    listed: bool = True

    @property
    def rows(self) -> slice:
        return slice(self.start, self.stop)


@dataclass(frozen=True, eq=False)
class Graph:
    """A graph with node features, as `as_graph` and `load_dataset` give it.

    Attributes:
        x: float32 features, nodes x features, dense or CSR.
        adjacency: all edges as one undirected graph: symmetric CSR weights, without loops or duplicates.
        labels: per node, an index into `classes` or UNLABELLED; a number or NaN; or a row of flags, one for each tag.
        classes: the names of the classes or the tags.
        target: the user's column that the labels are from.
        given_splits: the splits that came with the graph: splits x nodes, of TRAIN, VAL, TEST or 0.
        protocol: how nodes are split unless `probe.split` says otherwise.
        metric: the score that validation chooses by.
        ids: the user's id of each node; row numbers if None.
        input_order: the node in each row of the user's tables; the nodes' own order if None.
        spec: how `x` was made from the user's columns; None if it is as given.
        types: the types of node, if the user named any.
        relations: the rows of each type of edge; empty if `adjacency` says all.
        cutoff: the time from which recency is counted; by default the latest edge's.
        as_of: per node, the time after which no edge may reach it. Infinite if it has none, and None if none has.
        x_as_of: in a snapshot, each node's features as of its own time. They are for that node alone to read.
        listed: if it was read as what may be a part of a known graph, whether each node had a row of its own.
        aggregation_cache: for a subgraph of the training graph, what completes its nodes' neighbor means.
        texts: the columns of text by node type, in the nodes' order, for a pretrained model to read.
        report: how each of the user's columns was read.
    """

    x: Features
    adjacency: sp.csr_array
    labels: np.ndarray
    classes: list[Any] = field(default_factory=list)
    given_splits: np.ndarray | None = None
    name: str = "graph"
    protocol: str = RANDOM
    metric: str = "accuracy"
    ids: pa.Array | None = None
    input_order: np.ndarray | None = None
    spec: FeatureSpec | None = None
    types: tuple[NodeType, ...] = ()
    relations: dict[str, Relation] = field(default_factory=dict)
    cutoff: float | None = None
    as_of: np.ndarray | None = None
    x_as_of: Features | None = None
    target: str = ""
    listed: np.ndarray | None = None
    aggregation_cache: AggregationCache | None = None
    texts: dict[str, pa.Table] = field(default_factory=dict)
    report: Report = field(default_factory=dict)

    @property
    def num_nodes(self) -> int:
        return self.x.shape[0]

    @property
    def num_edges(self) -> int:
        return self.adjacency.nnz // 2

    @property
    def num_features(self) -> int:
        return self.x.shape[1]

    @property
    def node_ids(self) -> pa.Array:
        return pa.array(np.arange(self.num_nodes)) if self.ids is None else self.ids

    @property
    def node_types(self) -> pa.Array | None:
        """Each node's type by name; None if the graph has no types."""
        if not self.types:
            return None
        return pa.array([node_type.name for node_type in self.types]).take(self.type_index)

    @property
    def effective_types(self) -> tuple[NodeType, ...]:
        """`types`, or a single unnamed type if the graph has none."""
        return self.types or (NodeType("", 0, self.num_nodes),)

    @property
    def type_rows(self) -> list[slice]:
        return [node_type.rows for node_type in self.effective_types]

    @property
    def type_index(self) -> np.ndarray:
        sizes = [rows.stop - rows.start for rows in self.type_rows]
        return np.repeat(np.arange(len(sizes), dtype=np.int32), sizes)

    def get_type_rows(self, name: str) -> slice:
        """Return the possibly empty range of nodes of a type. In a graph without types, return all nodes."""
        if not self.types:
            return slice(0, self.num_nodes)
        return next((node_type.rows for node_type in self.types if node_type.name == name), slice(0, 0))

    @property
    def main_rows(self) -> slice:
        """The nodes of the type that has the labels, or would have them."""
        return self.get_type_rows(self.spec.main_type if self.spec else "")

    @property
    def main_nodes(self) -> np.ndarray:
        """The indices of `main_rows`, in the order of the input."""
        return self.to_input_order(np.arange(self.num_nodes))[self.main_rows]

    @property
    def requested_nodes(self) -> np.ndarray:
        """The `main_nodes`, without those that a subgraph has only as ends of its edges."""
        nodes = self.main_nodes
        return nodes[self.listed[nodes]] if self.listed is not None and self.listed[nodes].any() else nodes

    @property
    def task(self) -> Task:
        return get_task_type(self.labels)

    @property
    def outputs(self) -> int:
        """The number of logits per node."""
        return 1 if self.task == "number" else len(self.classes)

    @cached_property
    def labelled(self) -> np.ndarray:
        """Whether each node has a label."""
        if self.task == "tags":
            return np.asarray(self.labels.any(axis=1))
        return ~np.isnan(self.labels) if self.task == "number" else self.labels != UNLABELLED

    def to_input_order(self, rows: np.ndarray) -> np.ndarray:
        return rows if self.input_order is None else rows[self.input_order]

    def with_target(self, labels: np.ndarray, classes: list[Any]) -> Graph:
        """Return the graph with these labels, and the metric that suits them."""
        metrics = {"number": "r2", "tags": "micro_f1", "classes": "roc_auc" if len(classes) == 2 else "accuracy"}
        return replace(self, labels=labels, classes=classes, metric=metrics[get_task_type(labels)])

    def with_labels_of(self, nodes: np.ndarray | None) -> Graph:
        """Return the graph with the labels of `nodes` only."""
        if nodes is None:
            return replace(self, given_splits=None).with_target(np.full(self.num_nodes, UNLABELLED), [])
        return replace(self, labels=scatter_labels(self.labels[nodes], nodes, self.num_nodes), given_splits=None)

    def __repr__(self) -> str:
        kinds = f" ({', '.join(f'{t.stop - t.start} {t.name}' for t in self.types)})" if self.types else ""
        sizes = f"{self.num_nodes} nodes{kinds}, {self.num_edges} edges, {self.num_features} features"
        return f"Graph({self.name!r}, {sizes})"

    # To scikit-learn's cross-validation, a graph is a square matrix whose rows can be chosen.

    @property
    def shape(self) -> tuple[int, int]:
        count = len(self.main_nodes)
        return count, count

    def __getitem__(self, index: tuple[np.ndarray, np.ndarray]) -> GraphSubset:
        return GraphSubset(self, self.main_nodes[np.ravel(index[0])])


@dataclass(frozen=True)
class GraphSubset:
    """A full graph, with the `nodes` whose labels may be used and whose rows are requested."""

    graph: Graph
    nodes: np.ndarray

    def __len__(self) -> int:
        return len(self.nodes)


def get_task_type(labels: np.ndarray) -> Task:
    return "tags" if labels.ndim == 2 else "number" if labels.dtype.kind == "f" else "classes"


def scatter_labels(labels: np.ndarray, nodes: np.ndarray | slice, count: int) -> np.ndarray:
    """Return labels for `count` nodes, of which only `nodes` have one."""
    missing = {"classes": UNLABELLED, "number": np.nan, "tags": False}[get_task_type(labels)]
    scattered = np.full((count, *labels.shape[1:]), missing, labels.dtype)
    scattered[nodes] = labels
    return scattered


def as_features(x: Any) -> Features:
    """Return validated float32 features: sparse if they are given as sparse or are mostly zero."""
    x = validate_features(x)
    if not isinstance(x, np.ndarray) or (entries := int(np.count_nonzero(x))) >= SPARSE_BELOW * x.size:
        return x
    return stack_row_blocks((to_compact_csr(x[rows]) for rows in spill.split_into_chunks(len(x), x.size)), entries)


def validate_features(x: Any) -> Features:
    x = to_compact_csr(x) if sp.issparse(x) else np.ascontiguousarray(x, dtype=np.float32)
    if x.ndim != 2 or 0 in x.shape:
        raise GclError(f"Features must have a row per node and at least one column; their shape is {x.shape}.")
    for chunk in spill.split_into_chunks(x.shape[0], x.size):
        if not np.isfinite(x[chunk] if isinstance(x, np.ndarray) else get_csr_arrays(x, chunk)[0]).all():
            rows, columns, values = sp.find(x[chunk])
            index = np.flatnonzero(~np.isfinite(values))[0]
            location = f"row {chunk.start + rows[index]}, column {columns[index]}"
            raise GclError(f"The feature in {location} is {values[index]}. Features must be finite.")
    return x


def encode_split_masks(train: np.ndarray, val: np.ndarray, test: np.ndarray) -> np.ndarray:
    """Return `Graph.given_splits` for three masks of shape splits x nodes."""
    masks = np.stack([np.atleast_2d(mask).astype(bool) for mask in (train, val, test)])
    if (shared := np.count_nonzero(masks.sum(0) > 1)) > 0:
        raise GclError(f"The train, validation and test masks overlap in {shared} places. Give each node one role.")
    return np.select(list(masks), [TRAIN, VAL, TEST]).astype(np.int8)
