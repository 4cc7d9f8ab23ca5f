"""A vector for each node of the training graph, and how those nodes are found again in another graph."""

from collections.abc import Callable
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sparse import iterate_row_blocks
from gcl_core.data.hashed_ids import hashed, hashed_ids
from gcl_core.graph.graph import Graph
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.node_tensors import find_zero_rows, map_row_chunks
from gcl_core.ops.tensors import make_empty_buffer

HASH_KEY = "gcl known node 1"
UNKNOWN = -1
FINGERPRINT_TOLERANCE = 1e-5
# Known ids are the known nodes if this share of them, in one connected component, is vouched for.
VOUCHED_SHARE = 1 / 3
# Components with fewer known ids are judged together, since a few nodes may agree by chance.
SMALL_COMPONENT = 20
# How far from the known nodes a new one may lie, and still be placed.
REACH = 4


class Found(NamedTuple):
    """Per node: its row among the known nodes or UNKNOWN, and whether it only shares its id with one of them."""

    rows: np.ndarray
    namesakes: np.ndarray

    def look_up(self, table: Tensor, runtime: Runtime) -> Tensor:
        """Each node's row of a table of the known nodes, or zeros. In a team, for this process's share."""
        rows = torch.from_numpy(self.rows[runtime.process_group.get_local_shard(len(self.rows))])

        def found(rows: Tensor) -> Tensor:
            return table[rows.to(table.device)].to(rows.device).masked_fill_((rows == UNKNOWN)[:, None], 0)

        return map_row_chunks(found, rows, runtime=runtime, width=table.shape[1])


class IdIndex:
    def __init__(self, hashes: np.ndarray) -> None:
        self.order = hashes.argsort()
        self.sorted = hashes[self.order]

    def rows(self, hashes: np.ndarray) -> np.ndarray:
        places = self.sorted.searchsorted(hashes).clip(max=len(self.sorted) - 1)
        return np.where(self.sorted[places] == hashes, self.order[places], UNKNOWN)


class KnownNodes(nn.Module):
    """An id alone says little, since most graphs number their nodes from 0. So each node also leaves a fingerprint of
    its features, and one neighbour as a witness. Either may vouch for a node with its id. Where too few are, the
    nodes are namesakes, and count as new. A graph without features has only its ids, and is taken at its word.
    """

    by_node = ("hashes", "witnesses", "fingerprints", "chances", "vectors")

    def __init__(self) -> None:
        super().__init__()
        self.hashes = make_empty_buffer(torch.int64)
        self.witnesses = make_empty_buffer(torch.int32)
        self.fingerprints = make_empty_buffer(torch.float64)
        # The share of the nodes that have the same fingerprint.
        self.chances = make_empty_buffer()
        self.vectors = make_empty_buffer()

    def remember(self, graph: Graph, vectors: Tensor) -> None:
        starts = graph.adjacency.indptr
        degree = np.diff(starts)
        witnesses = np.full(graph.num_nodes, UNKNOWN, np.int32)
        witnesses[degree > 0] = graph.adjacency.indices[(starts[:-1] + degree // 2)[degree > 0]]
        fingerprints = _fingerprints(graph)
        _, group, sizes = np.unique(fingerprints, return_inverse=True, return_counts=True)
        parts = _hashes(graph), witnesses, fingerprints, (sizes[group] / graph.num_nodes).astype(np.float32)
        self.hashes, self.witnesses, self.fingerprints, self.chances = (
            torch.from_numpy(part).to(vectors.device) for part in parts
        )
        self.vectors = vectors
        vars(self).pop("index", None)

    @cached_property
    def index(self) -> IdIndex:
        return IdIndex(self.hashes.cpu().numpy())

    def find(self, graph: Graph) -> Found:
        rows = self.rows_of(graph)
        has_id = rows != UNKNOWN
        if (graph.spec and graph.spec.structural) or (vouched := self._vouched(graph, rows))[has_id].all():
            return Found(rows, np.zeros_like(has_id))
        from scipy.sparse.csgraph import connected_components  # slow to import, and seldom needed

        _, component = connected_components(graph.adjacency, connection="strong")
        component = np.where(np.bincount(component, has_id)[component] < SMALL_COMPONENT, 0, component + 1)
        # Common features agree by chance too, so only what lies beyond that counts, as in Cohen's kappa.
        agreeing, by_chance, count = (
            np.bincount(component, values * has_id) for values in (vouched, self.chances.cpu().numpy()[rows], 1)
        )
        is_ours = agreeing - by_chance >= VOUCHED_SHARE * (count - by_chance)
        namesakes = has_id & ~is_ours[component]
        return Found(np.where(namesakes, UNKNOWN, rows), namesakes)

    def trust(self, graph: Graph) -> Found:
        """As `find`, for a graph that is known to be a later state of this one."""
        return Found(self.rows_of(graph), np.zeros(graph.num_nodes, bool))

    def rows_of(self, graph: Graph) -> np.ndarray:
        """Taking its ids at their word."""
        return self.index.rows(_hashes(graph))

    def rows_of_ids(self, ids: pa.Array, node_type: str | None) -> np.ndarray:
        """The type is None unless the known graph has several."""
        return self.index.rows(hashed(ids, node_type, (HASH_KEY,))[:, 0].view(np.int64))

    def _vouched(self, graph: Graph, rows: np.ndarray) -> np.ndarray:
        """Per node, whether it has the features or the neighbour that its id had."""
        same = np.isclose(_fingerprints(graph), self.fingerprints.cpu().numpy()[rows], 0, FINGERPRINT_TOLERANCE)
        return same | self._has_witness(graph, rows, ~same)

    def _has_witness(self, graph: Graph, rows: np.ndarray, asked: np.ndarray) -> np.ndarray:
        """Per node that is `asked`, whether it has the neighbour that its id had."""
        # The last entry takes whatever is UNKNOWN.
        node_of_row = np.full(len(self.hashes) + 1, UNKNOWN)
        node_of_row[rows] = np.arange(len(rows))
        node_of_row[UNKNOWN] = UNKNOWN
        witnesses = node_of_row[self.witnesses.cpu().numpy()[rows]]
        found = np.zeros(len(rows), bool)
        if len(nodes := np.flatnonzero(asked & (rows != UNKNOWN) & (witnesses != UNKNOWN))):
            found[nodes] = graph.adjacency[nodes, witnesses[nodes]] > 0
        return found

    def miss_their_edges(self, graph: Graph) -> bool:
        """Whether the graph has known nodes, but less than half of their edges, as one day's rows do."""
        rows = self.find(graph).rows
        had_edges = (rows != UNKNOWN) & (self.witnesses.cpu().numpy()[rows] != UNKNOWN)
        return bool(2 * self._has_witness(graph, rows, had_edges).sum() < had_edges.sum())

    def place(self, aggregator: NeighborAggregator, found: Callable[[], Found]) -> Tensor:
        """Every node's vector: its own, or else the direction of its neighbours'. Zero if none is within reach."""
        mean, runtime = aggregator.mean, aggregator.runtime
        vectors = aggregator.aggregation_cache.lookup_known_rows(lambda: found().look_up(self.vectors, runtime))
        for _ in range(REACH):
            unplaced = find_zero_rows(vectors, runtime)
            waiting = unplaced[aggregator.has_edges[unplaced]]
            if not runtime.process_group.all_reduce_any(len(waiting) > 0):
                break
            vectors[waiting] = F.normalize(mean.propagate_to_rows(vectors, waiting)).to(vectors.device)
        return vectors

    def remarks(self, graph: Graph) -> list[str]:
        rows, namesakes = self.find(graph)
        reached = (rows != UNKNOWN).astype(np.float32)
        for _ in range(0 if reached.all() else REACH):
            reached = np.sign(reached + graph.adjacency @ reached)
        counts = {
            "have known ids, but other features and edges, so they count as new": np.count_nonzero(namesakes),
            "have no known node nearby, so their edges do not place them": np.count_nonzero(
                (reached == 0) & ~namesakes
            ),
        }
        return [f"{count:,} of {graph.num_nodes:,} {what}" for what, count in counts.items() if count]


def _hashes(graph: Graph) -> np.ndarray:
    return hashed_ids(graph, (HASH_KEY,))[:, 0].view(np.int64)


def _fingerprints(graph: Graph) -> np.ndarray:
    """A fixed mixture of each node's own features."""
    width = graph.spec.own_width if graph.spec else graph.num_features
    mixture = np.zeros(graph.num_features)
    mixture[:width] = np.sin(np.arange(1, width + 1))
    if sp.issparse(graph.x):
        return np.concatenate([block @ mixture for _, block in iterate_row_blocks(graph.x)])
    return np.einsum("nd,d->n", graph.x, mixture)
