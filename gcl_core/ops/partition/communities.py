"""Assigning a community to every node."""

from typing import Literal

import numpy as np
import scipy.sparse as sp

from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.partition.entropy import partition_by_entropy
from gcl_core.ops.partition.metis import partition_with_metis
from gcl_core.ops.partition.power import partition_by_power_iteration
from gcl_core.settings import Positive, Section

# The community kernel is quadratic in this number. The largest published preset has 1,650.
MAX_PARTS = 2048


class Partition(Section):
    algorithm: Literal["metis", "power", "louvain", "entropy"] = "metis"
    rate: Positive = 0.05


def find_communities(adjacency: DeviceAdjacency, settings: Partition) -> np.ndarray:
    """Return a community per node, numbered from 0 with none empty. `louvain` and `entropy` ignore the rate."""
    node_count, host_matrix = adjacency.node_count, adjacency.host_matrix
    if settings.algorithm in ("metis", "power"):
        # With one community there is nothing to contrast.
        part_count = min(max(round(settings.rate * node_count), 2), node_count, MAX_PARTS)
        partition = partition_with_metis if settings.algorithm == "metis" else partition_by_power_iteration
        parts = partition(adjacency, part_count)
    elif host_matrix.nnz == 0:
        parts = np.arange(node_count)
    else:
        partition_on_host = partition_with_louvain if settings.algorithm == "louvain" else partition_by_entropy
        parts = partition_on_host(host_matrix, adjacency.runtime.seed)
    sizes = np.bincount(parts)
    new_numbers = np.cumsum(sizes > 0) - 1
    if new_numbers[-1] >= MAX_PARTS:
        # The largest parts get the first half of the numbers, and the small ones share the second half.
        ranks, half = (-sizes).argsort(kind="stable").argsort(), MAX_PARTS // 2
        new_numbers = np.where(ranks < half, ranks, half + ranks % half)
    return new_numbers.astype(np.int32)[parts]


def partition_with_louvain(adjacency: sp.csr_array, seed: int) -> np.ndarray:
    from sknetwork.clustering import Louvain  # seldom used, and serving a model should not need it

    return Louvain(shuffle_nodes=True, random_state=seed, return_probs=False).fit_predict(sp.csr_matrix(adjacency))
