"""METIS on the host, after coarsening a large graph on the device.

METIS needs a symmetric adjacency without self-loops or duplicates, as a Graph has.
"""

import numpy as np
import pymetis
import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.compute.sorting import sum_by_index
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.partition.coarsening import (
    contract_clusters,
    find_clusters,
    keep_heaviest_edges,
    propagate_labels,
    quantize_weights,
)

# METIS uses one core, so a larger graph is coarsened first. The limits are fixed, so that every machine finds the
# same partition.
MAX_METIS_EDGES = 1_000_000
MAX_METIS_NODES = 50_000
# Enough clusters for METIS to balance the parts.
CLUSTERS_PER_PART = 8
MAX_COARSE_DEGREE = 16
# Coarsening stops once a level keeps more than this fraction of the nodes.
MAX_KEPT_FRACTION = 0.7
# During refinement, nodes move to parts of up to this many times the mean size.
MAX_IMBALANCE = 1.1
REFINEMENT_ROUNDS = 3


def partition_with_metis(adjacency: DeviceAdjacency, part_count: int) -> np.ndarray:
    """Return a part below `part_count` for each node. A part may be empty."""
    node_count = adjacency.node_count
    if adjacency.host_matrix.nnz == 0 or part_count in (1, node_count):
        return np.arange(node_count) * part_count // node_count
    node_sizes = torch.ones(node_count, dtype=torch.int64, device=adjacency.runtime.device)
    return _partition_level(adjacency, node_sizes, part_count, is_coarse=False).cpu().numpy()


def _partition_level(adjacency: DeviceAdjacency, node_sizes: Tensor, part_count: int, is_coarse: bool) -> Tensor:
    """Partition one level of the hierarchy, in which each node stands for `node_sizes` nodes of the graph."""
    runtime, host_matrix = adjacency.runtime, adjacency.host_matrix
    if host_matrix.nnz <= 2 * MAX_METIS_EDGES and len(node_sizes) <= MAX_METIS_NODES:
        return _call_metis(host_matrix, node_sizes, part_count, is_coarse, runtime)
    mean_part_size = int(node_sizes.sum()) / part_count
    clusters = find_clusters(adjacency.matrix, node_sizes, int(mean_part_size / CLUSTERS_PER_PART), runtime)
    cluster_count = int(clusters.max()) + 1
    cluster_sizes = sum_by_index(clusters, node_sizes, cluster_count)
    coarse = keep_heaviest_edges(contract_clusters(adjacency.matrix, clusters, runtime), MAX_COARSE_DEGREE, runtime)
    if cluster_count < MAX_KEPT_FRACTION * len(node_sizes):
        cluster_parts = _partition_level(DeviceAdjacency(coarse, runtime), cluster_sizes, part_count, is_coarse=True)
    else:
        cluster_parts = _call_metis(coarse, cluster_sizes, part_count, True, runtime)
    max_part_size = int(MAX_IMBALANCE * mean_part_size)
    return propagate_labels(
        adjacency.matrix, cluster_parts[clusters], node_sizes, max_part_size, REFINEMENT_ROUNDS, runtime
    )


def _call_metis(
    adjacency: sp.csr_array, node_sizes: Tensor, part_count: int, is_coarse: bool, runtime: Runtime
) -> Tensor:
    edge_weights = None
    if adjacency.nnz and adjacency.data.min() < adjacency.data.max():
        edge_weights = quantize_weights(torch.from_numpy(adjacency.data), float(adjacency.data.max())).numpy()
    result = pymetis.part_graph(
        min(part_count, len(node_sizes)),
        pymetis.CSRAdjacency(adjacency.indptr.astype(np.int64), adjacency.indices.astype(np.int64)),
        vweights=node_sizes.cpu().numpy(),
        eweights=edge_weights,
        # With few nodes per part, the k-way algorithm runs recursive bisection several times over.
        recursive=is_coarse,
        # METIS treats seeds 0 and 1 alike.
        options=pymetis.Options(seed=runtime.seed + 1),
    )
    return runtime.to_device(np.array(result.vertex_part, np.int64))
