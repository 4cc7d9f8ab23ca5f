"""Coarsening by label propagation with a limit on the clusters' sizes (Meyerhenke et al., 2014).

It runs on the device, reads the adjacency in blocks, and otherwise holds a few integers per node. All arithmetic is
exact and all randomness is hashed, so the result is the same on every device and for every block size.
"""

from collections.abc import Iterator

import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute.csr import CsrMatrix, get_entry_rows
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sorting import cumsum_by_group, hash_integers, sort_keys, sum_by_index
from gcl_core.graph.adjacency import EdgeList, build_adjacency_from_chunks

COARSENING_ROUNDS = 5
# A sort key holds a row of a block, a label and an edge weight. A rank holds votes, a tie-breaker and a label.
LABEL_BITS = 31
WEIGHT_BITS = 10
TIE_BREAKER_BITS = 8
MAX_VOTES = 2**23 - 1
LABEL_MASK = 2**LABEL_BITS - 1
WEIGHT_MASK = 2**WEIGHT_BITS - 1
# In each round, one node in 2**IDLE_BITS does not move. Otherwise two neighbors could swap labels forever.
IDLE_BITS = 2
MAX_ROUNDS = 64
NO_CLUSTER = -1


def find_clusters(matrix: CsrMatrix, node_sizes: Tensor, max_size: int, runtime: Runtime) -> Tensor:
    """Return a cluster per node, numbered from 0. The `node_sizes` in a cluster add up to at most about `max_size`."""
    singletons = torch.arange(len(node_sizes), device=runtime.device)
    labels = propagate_labels(matrix, singletons, node_sizes, max_size, COARSENING_ROUNDS, runtime)
    return _merge_singletons(matrix, labels, node_sizes, max_size).unique(return_inverse=True)[1]


def propagate_labels(
    matrix: CsrMatrix, labels: Tensor, node_sizes: Tensor, max_size: int, round_count: int, runtime: Runtime
) -> Tensor:
    """In each round, give each node the label with the most weight among its neighbors, if that label has space."""
    nodes = torch.arange(len(labels), device=runtime.device)
    max_weight = float(matrix.values.max()) if len(matrix.values) else 1.0
    for round_index in range(round_count):
        salt = 2 * (runtime.seed * MAX_ROUNDS + round_index) % 2**LABEL_BITS
        label_sizes = sum_by_index(labels, node_sizes, len(labels))
        preferred = _find_preferred_labels(matrix, labels, label_sizes < max_size, max_weight, salt, runtime)
        is_moving = (preferred != labels) & (hash_integers(nodes, salt + 1, IDLE_BITS) > 0)
        # Nodes are admitted to a label in order, for as long as it has space.
        arriving_sizes = cumsum_by_group(preferred, node_sizes * is_moving)
        labels = torch.where(is_moving & (label_sizes[preferred] + arriving_sizes <= max_size), preferred, labels)
    return labels


def _find_preferred_labels(
    matrix: CsrMatrix, labels: Tensor, has_space: Tensor, max_weight: float, salt: int, runtime: Runtime
) -> Tensor:
    """Return the label with the most weight among each node's neighbors: its own label, or one that `has_space`."""
    all_labels = torch.arange(len(labels), device=labels.device)
    tie_breakers = hash_integers(all_labels, salt, TIE_BREAKER_BITS) << LABEL_BITS | all_labels

    def vote(rows_and_block: tuple[slice, Tensor]) -> Tensor:
        rows, block = rows_and_block
        keys = get_entry_rows(block).bitwise_left_shift_(LABEL_BITS)
        keys.bitwise_or_(labels.index_select(0, block.col_indices())).bitwise_left_shift_(WEIGHT_BITS)
        keys = sort_keys(keys.bitwise_or_(quantize_weights(block.values(), max_weight)))
        # After sorting, the entries of one row and label are adjacent.
        pairs, groups = (keys >> WEIGHT_BITS).unique_consecutive(return_inverse=True)
        votes = sum_by_index(groups, keys.bitwise_and_(WEIGHT_MASK), len(pairs)).clamp_(max=MAX_VOTES)
        voters, candidates = pairs >> LABEL_BITS, pairs & LABEL_MASK
        current = labels[rows]
        is_allowed = has_space.index_select(0, candidates) | (candidates == current.index_select(0, voters))
        ranks = votes.bitwise_left_shift_(TIE_BREAKER_BITS + LABEL_BITS)
        ranks.bitwise_or_(tie_breakers.index_select(0, candidates)).mul_(is_allowed)
        # Any vote outranks a bare label, so only a node without one keeps its current label.
        return current.scatter_reduce(0, voters, ranks, "amax") & LABEL_MASK

    return torch.cat(list(runtime.map_chunks(vote, matrix.iterate_blocks())))


def quantize_weights(weights: Tensor, max_weight: float) -> Tensor:
    """Return the weights as integers from 1 to WEIGHT_MASK."""
    return (weights * (WEIGHT_MASK / max_weight)).ceil_().clamp_(1, WEIGHT_MASK).long()


def _merge_singletons(matrix: CsrMatrix, labels: Tensor, node_sizes: Tensor, max_size: int) -> Tensor:
    """Group the single nodes next to one full cluster, such as a hub's leaves, and those without edges."""
    member_counts = sum_by_index(labels, torch.ones_like(labels), len(labels))
    singles = ((member_counts[labels] == 1) & (2 * node_sizes <= max_size)).nonzero()[:, 0]
    has_edges = matrix.row_sizes[singles] > 0
    first_entries = matrix.indptr[singles[has_edges].cpu().numpy()]
    adjacent_clusters = torch.full_like(singles, NO_CLUSTER)
    adjacent_clusters[has_edges] = labels[matrix.indices[first_entries].to(labels.device, torch.int64)]
    group_numbers = (cumsum_by_group(adjacent_clusters, node_sizes[singles]) - 1) // max(1, max_size)
    _, groups = (adjacent_clusters << 32 | group_numbers).unique(return_inverse=True)
    return labels.index_copy(0, singles, len(labels) + groups)


def contract_clusters(matrix: CsrMatrix, clusters: Tensor, runtime: Runtime) -> sp.csr_array:
    """Return the adjacency of the clusters. An edge's weight is the sum over the edges between its two clusters."""

    def iterate_edges() -> Iterator[EdgeList]:
        for rows, block in matrix.iterate_blocks():
            source = clusters[rows].index_select(0, get_entry_rows(block))
            target = clusters.index_select(0, block.col_indices())
            upper = (source < target).nonzero()[:, 0]
            yield source.index_select(0, upper), target.index_select(0, upper), block.values().index_select(0, upper)

    return build_adjacency_from_chunks(
        iterate_edges(), int(clusters.max()) + 1, len(matrix.values) // 2, "sum", runtime
    )


def keep_heaviest_edges(adjacency: sp.csr_array, max_degree: int, runtime: Runtime) -> sp.csr_array:
    """Return the edges that are among the `max_degree` heaviest of either end."""
    matrix = CsrMatrix.from_scipy(adjacency, runtime)

    def select_edges(rows_and_block: tuple[slice, Tensor]) -> EdgeList:
        rows, block = rows_and_block
        entry_rows, columns, weights = get_entry_rows(block), block.col_indices(), block.values()
        source = entry_rows + rows.start
        # Positive floats are ordered like their bit patterns.
        descending_weights = LABEL_MASK - weights.view(torch.int32).long()
        tie_breakers = hash_integers(source * matrix.column_count + columns, runtime.seed, WEIGHT_BITS)
        order = ((entry_rows << LABEL_BITS | descending_weights) << WEIGHT_BITS | tie_breakers).argsort(stable=True)
        ranks = torch.arange(len(order), device=order.device) - block.crow_indices()[entry_rows]
        kept = order[ranks < max_degree]
        return source[kept], columns[kept], weights[kept]

    chunks = runtime.map_chunks(select_edges, matrix.iterate_blocks())
    max_edge_count = min(adjacency.nnz, max_degree * matrix.column_count)
    return build_adjacency_from_chunks(chunks, matrix.column_count, max_edge_count, "max", runtime)
