"""The operators of parameter-free message passing.

`walk` is S = D⁻¹(A + 2I), and `symmetric` is S = D^-½ (A + I) D^-½, where D holds the row sums. I is scaled by the mean
edge weight, so that the unit of the weights does not matter.
"""

import math
from collections.abc import Callable
from itertools import batched
from typing import Literal

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute import spill
from gcl_core.compute.csr import get_entry_rows, to_torch_csr
from gcl_core.compute.memory import MEGABYTE
from gcl_core.compute.sparse import repeat_per_entry, to_compact_csr
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.node_tensors import load_columns
from gcl_core.ops.propagator import SparsePropagator

Normalization = Literal["walk", "symmetric"]
SELF_LOOPS = {"walk": 2, "symmetric": 1}
# A smaller block of columns stays in the cache in any node order.
MIN_BYTES_FOR_REORDERING = 16 * MEGABYTE


def normalize_adjacency(adjacency: sp.csr_array, kind: Normalization = "walk") -> sp.csr_array:
    """Return S as an explicit SciPy matrix, for methods that differentiate through it."""
    mean_weight = float(adjacency.data.mean(dtype=np.float64)) if adjacency.nnz else 1.0
    self_loops = sp.eye_array(adjacency.shape[0], dtype=np.float32) * np.float32(SELF_LOOPS[kind] * mean_weight)
    matrix = to_compact_csr(adjacency + self_loops)
    if kind == "walk":
        return normalize_rows(matrix)
    root_degrees = np.sqrt(matrix.sum(axis=1))
    matrix.data /= root_degrees[matrix.indices]
    matrix.data /= repeat_per_entry(root_degrees, matrix)
    return matrix


# The name under which docs/own-method.md imports it.
transition = normalize_adjacency


def normalize_rows(matrix: sp.csr_array) -> sp.csr_array:
    """Return a SciPy matrix with each row divided by its sum."""
    data = matrix.data / repeat_per_entry(matrix.sum(axis=1), matrix)
    return sp.csr_array((data, matrix.indices, matrix.indptr), shape=matrix.shape)


def get_gcn_operator(adjacency: DeviceAdjacency) -> Tensor:
    """Return the `symmetric` S as one CSR tensor on the device."""

    def build_operator() -> Tensor:
        return to_torch_csr(normalize_adjacency(adjacency.host_matrix, "symmetric"), adjacency.runtime.device)

    return adjacency.get_cached("gcn_operator", build_operator)


def compute_self_weights(adjacency: DeviceAdjacency, kind: Normalization = "walk") -> Tensor:
    """Return the probability that a random walk stays at each local node, as rows x 1."""
    loop_weight = SELF_LOOPS[kind] * adjacency.mean_weight
    return (loop_weight / (adjacency.matrix.row_sums + loop_weight))[:, None]


def make_walk_propagator(adjacency: DeviceAdjacency) -> SparsePropagator:
    """Return the `walk` S. It is a mix of each node's own row and its neighbors' mean, and so needs no matrix."""
    return SparsePropagator(adjacency.row_normalized, adjacency.runtime, compute_self_weights(adjacency))


def compute_coarse_graph(adjacency: DeviceAdjacency, community: np.ndarray, kind: str) -> Tensor:
    """Return PᵀSP for `kind="walk"`, or else PᵀAP, where P averages over each community."""
    runtime, community_count = adjacency.runtime, int(community.max()) + 1
    communities = runtime.to_device(community).long()
    local_communities = communities[adjacency.local_nodes]
    totals = torch.zeros(community_count, community_count, dtype=torch.float64, device=runtime.device)
    row_scales = torch.ones(len(local_communities), device=runtime.device)
    if kind == "walk":
        self_weights = compute_self_weights(adjacency)[:, 0]
        row_scales = self_weights / (SELF_LOOPS["walk"] * adjacency.mean_weight)
        totals.view(-1).scatter_add_(0, local_communities * (community_count + 1), self_weights.double())
    for rows, block in adjacency.matrix.iterate_blocks():
        entry_rows = get_entry_rows(block)
        cells = communities.index_select(0, block.col_indices())
        cells.add_(local_communities[rows].index_select(0, entry_rows), alpha=community_count)
        weights = block.values() * row_scales[rows].index_select(0, entry_rows)
        totals.view(-1).scatter_add_(0, cells, weights.double())
    runtime.process_group.all_reduce_sum(totals)
    sizes = runtime.to_device(np.bincount(community))
    return (totals / sizes / sizes[:, None]).float()


def apply_graph_filter(
    graph_filter: Callable[[SparsePropagator, Tensor], Tensor],
    tensor: Tensor,
    adjacency: DeviceAdjacency,
    kind: Normalization,
    copies: int,
    community: np.ndarray | None = None,
) -> None:
    """Replace `tensor`, which has the rows of all nodes, by a polynomial in S times `tensor`.

    The processes of a group each take their own columns through all hops, and so communicate only once.

    Args:
        graph_filter: computes the polynomial, given a propagator for one hop and a block of columns.
        copies: the number of arrays of the block's size that `graph_filter` holds.
        community: a community per node. Sorting the nodes by it makes the hops faster, and does not change the result.
    """
    runtime, group = adjacency.runtime, adjacency.runtime.process_group
    node_count, width = tensor.shape
    block_width = min(runtime.split_columns(node_count, width, copies)[0].stop, math.ceil(width / group.size))
    is_cached = node_count * block_width * tensor.element_size() < MIN_BYTES_FOR_REORDERING
    filter_block = _bind_filter(graph_filter, adjacency.without_sharding(), kind, None if is_cached else community)

    rounds = list(batched(spill.make_slices(width, block_width), group.size, strict=False))
    for round_number, columns_by_rank in enumerate(rounds, 1):
        if group.rank < len(columns_by_rank):
            local_columns = columns_by_rank[group.rank]
            tensor[:, local_columns] = filter_block(load_columns(tensor, local_columns, runtime))
        for rank, columns in enumerate(columns_by_rank):
            group.broadcast(tensor[:, columns], source=rank)
        runtime.progress(round_number, len(rounds))


def _bind_filter(
    graph_filter: Callable[[SparsePropagator, Tensor], Tensor],
    adjacency: DeviceAdjacency,
    kind: Normalization,
    community: np.ndarray | None,
) -> Callable[[Tensor], Tensor]:
    """Return `graph_filter` as a function of a block of columns in the graph's node order."""
    runtime, matrix = adjacency.runtime, adjacency.row_normalized
    self_weights = compute_self_weights(adjacency, kind)
    # The symmetric S is D^½ · D⁻¹(A + I) · D^-½, and the self weights are proportional to D⁻¹.
    scales = self_weights.sqrt() if kind == "symmetric" else None
    order = ranks = None
    is_random_access_fast = matrix.values.is_cuda or spill.supports_random_access(2 * matrix.values.nbytes)
    if community is not None and is_random_access_fast:
        order = runtime.to_device(community).argsort(stable=True)
        ranks = order.argsort()
        matrix = matrix.select_rows(order.cpu().numpy(), runtime, column_map=ranks.to(matrix.indices.dtype))
        self_weights = self_weights[order]
    propagator = SparsePropagator(matrix, runtime, self_weights)

    def filter_block(columns: Tensor) -> Tensor:
        columns = columns if scales is None else columns * scales
        columns = columns if order is None else columns.index_select(0, order)
        columns = graph_filter(propagator, columns)
        columns = columns if ranks is None else columns.index_select(0, ranks)
        return columns if scales is None else columns / scales

    return filter_block
