"""Power iteration clustering (Lin and Cohen, 2010): k-means on random vectors that a few hops have smoothed."""

import numpy as np
import torch.nn.functional as F

from gcl_core.compute.linalg import sample_indices
from gcl_core.compute.spill import split_into_chunks
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.kmeans import assign_clusters, fit_kmeans
from gcl_core.ops.node_tensors import gather_rows, map_row_chunks, sum_row_chunks
from gcl_core.ops.propagation import make_walk_propagator

VECTOR_DIM = 16
HOP_COUNT = 6
SAMPLES_PER_PART = 50
KMEANS_STEPS = 10


def partition_by_power_iteration(adjacency: DeviceAdjacency, part_count: int) -> np.ndarray:
    """Return a part below `part_count` for each node. A part may be empty."""
    runtime, node_count = adjacency.runtime, adjacency.node_count
    rng = np.random.default_rng(runtime.seed)
    points = runtime.allocate(node_count, VECTOR_DIM)
    for rows in split_into_chunks(node_count, points.numel()):
        points[rows] = runtime.to_device(rng.random((rows.stop - rows.start, VECTOR_DIM), np.float32) - 0.5)
    make_walk_propagator(adjacency).propagate(points, HOP_COUNT, out=points)
    mean = sum_row_chunks(lambda chunk: chunk.sum(0), points, runtime=runtime) / node_count
    map_row_chunks(lambda chunk: F.normalize(chunk - mean), points, runtime=runtime, out=points)

    sample = gather_rows(points, sample_indices(node_count, SAMPLES_PER_PART * part_count), node_count, runtime)
    initial_centers = sample[runtime.to_device(rng.permutation(len(sample))[:part_count])]
    centers, _ = fit_kmeans(sample, initial_centers[None], runtime, KMEANS_STEPS)
    return assign_clusters(points, centers[0], runtime).cpu().numpy()
