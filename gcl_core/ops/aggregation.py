"""Means over a node's neighbors: over all of them, over each edge type and direction, and over several hops."""

from collections import defaultdict
from functools import cached_property
from itertools import zip_longest
from typing import Literal, NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute.csr import CsrMatrix, to_dense
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sparse import to_compact_csr
from gcl_core.graph.aggregation_cache import AggregationCache
from gcl_core.graph.device_graph import DeviceAdjacency, normalize_rows
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Graph
from gcl_core.graph.relation import Relation
from gcl_core.ops.propagator import SparsePropagator

# In a multi-hop mean, a node counts as this many of its neighbors at each hop.
SELF_LOOPS = 2
# The means of all relations together are this many times as wide as their input, and each has a minimum width.
TOTAL_WIDTH_FACTOR = 2
MIN_RELATION_WIDTH = 8
# For a request with this few nodes, a dense product takes less time than calling a sparse one.
MAX_DENSE_NODES = 100


class DirectedRelation(NamedTuple):
    """An edge type as seen from one `end`. An undirected type within one node type has the single end `both`."""

    edge_type: str
    end: Literal["source", "target", "both"]

    def get_edges(self, graph: Graph) -> Relation:
        """Return the type's edges, pointing away from the nodes at this end."""
        relation = graph.relations[self.edge_type]
        if self.end == "both":
            return relation.symmetrize()
        return relation if self.end == "source" else relation.reverse()


def list_directed_relations(spec: FeatureSpec | None) -> dict[str, list[DirectedRelation]]:
    """Return the directed relations that start at each node type."""
    relations = defaultdict(list)
    for name, edge_type in spec.edges.items() if spec else ():
        if edge_type.is_symmetric:
            relations[edge_type.source_type].append(DirectedRelation(name, "both"))
        else:
            relations[edge_type.source_type].append(DirectedRelation(name, "source"))
            relations[edge_type.target_type].append(DirectedRelation(name, "target"))
    return relations


class NeighborAggregator:
    """Averages node tensors over neighbors. Only ratios among a node's own edge weights count, so every mean is local.

    Node tensors have a row for each of the `local_nodes`: all nodes, or this process's shard in a process group.

    Attributes:
        mean: the propagator that averages over all neighbors in the graph.
        degree: each node's number of neighbors, as rows x 1.
    """

    def __init__(self, graph: Graph, runtime: Runtime) -> None:
        self.graph = graph
        self.runtime = runtime
        self.adjacency = DeviceAdjacency(graph.adjacency, runtime)
        self.local_nodes = self.adjacency.local_nodes
        self.aggregation_cache = graph.aggregation_cache or AggregationCache()
        self.mean = SparsePropagator(self.adjacency.row_normalized, runtime)
        self.degree = self.aggregation_cache.complete_degree(self.mean.matrix.row_sizes.float()[:, None])

    @cached_property
    def has_edges(self) -> np.ndarray:
        """Whether each local node has an edge in the graph."""
        return np.diff(self.mean.matrix.indptr) > 0

    @cached_property
    def relation_means(self) -> list[SparsePropagator]:
        """The k-th propagator averages over each node's k-th directed relation.

        Nodes of different types have different relations, so they can share the propagators and their output columns.
        """
        groups = list(zip_longest(*list_directed_relations(self.graph.spec).values()))
        if len(groups) < 2:
            return [self.mean]
        matrices = self.adjacency.get_cached("relation_means", lambda: list(map(self._build_relation_mean, groups)))
        return [SparsePropagator(matrix, self.runtime) for matrix in matrices]

    def aggregate_mean(self, tensor: Tensor, hop_count: int = 1, out: Tensor | None = None) -> Tensor:
        """Return the mean over each node's neighbors, applied `hop_count` times. `out` may be `tensor`."""
        if self.graph.aggregation_cache is None:
            return self.mean.propagate(tensor, hop_count, out)
        for _ in range(hop_count):
            tensor = self._aggregate_columns(tensor)
        return tensor if out is None else out.copy_(tensor)

    def aggregate_by_relation(self, tensor: Tensor) -> list[Tensor]:
        """Return the mean of the leading columns over each directed relation."""
        width = max(MIN_RELATION_WIDTH, TOTAL_WIDTH_FACTOR * tensor.shape[1] // len(self.relation_means))
        return [propagator.propagate(tensor[:, :width]) for propagator in self.relation_means]

    def aggregate_multi_hop(self, tensor: Tensor, hop_count: int) -> Tensor:
        """Return the sum of a lazy random walk's means after 2 to `hop_count` steps."""
        self_weights = SELF_LOOPS / (self.degree + SELF_LOOPS)

        def sum_hops(columns: Tensor) -> Tensor:
            total = torch.zeros_like(columns)
            for hop in range(max(2, hop_count)):
                columns = self._aggregate_columns(columns).lerp_(columns, self_weights)
                if hop:
                    total += columns
            return total

        if self.graph.aggregation_cache is None:
            return self.mean.map_columns(sum_hops, tensor, copies=3)
        return sum_hops(self.runtime.to_device(tensor))

    def _aggregate_columns(self, columns: Tensor) -> Tensor:
        """An aggregation cache records and replays entire tensors, so with one, `columns` must be all columns."""
        if self.graph.aggregation_cache is None:
            return self.mean.spmm(columns)
        return self.aggregation_cache.complete_mean(matmul(self._mean_tensor, self.runtime.to_device(columns)))

    @cached_property
    def _mean_tensor(self) -> Tensor:
        mean = self.mean.matrix.slice_rows(slice(0, self.graph.num_nodes))
        return to_dense(mean) if self.graph.num_nodes <= MAX_DENSE_NODES else mean

    def _build_relation_mean(self, group: tuple[DirectedRelation | None, ...]) -> CsrMatrix:
        edges = [relation.get_edges(self.graph) for relation in group if relation]
        source, target = (np.concatenate([getattr(rows, end) for rows in edges]) for end in ("source", "target"))
        weights = np.concatenate(
            [np.ones(len(rows), np.float32) if rows.weight is None else rows.weight for rows in edges]
        )
        matrix = to_compact_csr(sp.coo_array((weights, (source, target)), shape=self.graph.adjacency.shape))
        matrix.eliminate_zeros()
        return normalize_rows(CsrMatrix.from_scipy(matrix, self.runtime, self.local_nodes), self.runtime)
