"""k-means on directions: the unit rows' leading principal coordinates, scaled to unit length again."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.linalg import SAMPLE_ROWS, compute_principal_components, sample_indices
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.spill import make_slices
from gcl_core.evaluation.metrics import compare_clusterings
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import UNLABELLED
from gcl_core.ops.kmeans import assign_clusters, choose_initial_centers, fit_kmeans
from gcl_core.ops.node_tensors import gather_rows, map_row_chunks

AXES = 64
MIN_SKETCHED_AXES = 16
TRIES_PER_START = 4
# Above this many pairs of a row and a center, each start has one try.
MAX_PAIRS_FOR_TRIES = 500_000
MAX_ROWS = 20_000
# Bounds the memory of the starts that are fitted together.
MAX_TRIES_AT_ONCE = 20
# Points that differ by less are one point with rounding errors.
DISTINCT_DECIMALS = 3


@dataclass(frozen=True)
class Clustering:
    """The assignment with the least inertia, of the nodes that were read, and each start's agreement with labels."""

    assignment: np.ndarray
    scores: dict[str, list[float]]


def principal_coordinates(z: Representation, nodes: np.ndarray, axes: int, runtime: Runtime) -> Tensor:
    sample = z.unit_rows(nodes[sample_indices(len(nodes), SAMPLE_ROWS)], runtime)
    mean = sample.mean(0)
    # A sketch's leading half is the accurate one.
    basis = compute_principal_components(sample.sub_(mean), max(2 * axes, MIN_SKETCHED_AXES))[0][:, :axes].contiguous()
    if len(sample) == len(nodes):
        return sample @ basis

    def project_nodes(nodes: np.ndarray) -> Tensor:
        return z.unit_rows(nodes, runtime).sub_(mean) @ basis

    return map_row_chunks(project_nodes, nodes, runtime=runtime, width=z.width)


def _compute_points(z: Representation, nodes: np.ndarray, runtime: Runtime) -> Tensor:
    coordinates = principal_coordinates(z, nodes, AXES, runtime)
    return F.normalize(coordinates, out=coordinates)


def continued(z: Representation, earlier: np.ndarray, runtime: Runtime) -> np.ndarray:
    """One round of k-means from each node's `earlier` cluster, which is negative for a new one. Numbers are kept."""
    points, members = _compute_points(z, np.arange(len(earlier)), runtime), np.flatnonzero(earlier >= 0)
    numbers, clusters, sizes = np.unique(earlier[members], return_inverse=True, return_counts=True)
    sums = points.new_zeros(len(numbers), points.shape[1])
    sums.index_add_(0, torch.from_numpy(clusters).to(points.device), points[torch.from_numpy(members)])
    centers = runtime.to_device(sums) / runtime.to_device(sizes)[:, None]
    return numbers[assign_clusters(points, centers, runtime).cpu().numpy()]


def k_means(
    z: Representation, labels: np.ndarray, clusters: int, starts: int, runtime: Runtime, assign: bool = True
) -> Clustering:
    """Above MAX_ROWS nodes, centers are fitted and scored on samples. Unless it is to `assign`, only those are read."""
    labelled = np.flatnonzero(labels != UNLABELLED)
    fitted, labelled = sample_indices(len(labels), MAX_ROWS), labelled[sample_indices(len(labelled), MAX_ROWS)]
    nodes = np.arange(len(labels)) if assign else np.union1d(fitted, labelled)
    points = _compute_points(z, nodes, runtime)
    sample = gather_rows(points, nodes.searchsorted(fitted), len(nodes), runtime)
    centers, inertia = _fit_starts(sample, clusters, starts, runtime)
    scores = defaultdict(list)
    if len(labelled):
        labelled_points = gather_rows(points, nodes.searchsorted(labelled), len(nodes), runtime)
        y_true = runtime.to_device(labels[labelled])
        for start_centers in centers:
            for name, score in compare_clusterings(
                y_true, assign_clusters(labelled_points, start_centers, runtime)
            ).items():
                scores[name].append(score)
    return Clustering(assign_clusters(points, centers[inertia.argmin()], runtime).cpu().numpy(), dict(scores))


def _fit_starts(points: Tensor, cluster_count: int, start_count: int, runtime: Runtime) -> tuple[Tensor, Tensor]:
    """Return the centers (starts x clusters x d) and the inertia of each start's best try."""
    fingerprints = points @ torch.linspace(1, 2, points.shape[1], device=points.device)
    cluster_count = min(cluster_count, len(fingerprints.round(decimals=DISTINCT_DECIMALS).unique()))
    try_count = TRIES_PER_START if cluster_count * len(points) <= MAX_PAIRS_FOR_TRIES else 1
    rng = np.random.default_rng(runtime.seed)
    fits = []
    for tries in make_slices(start_count * try_count, MAX_TRIES_AT_ONCE):
        initial_centers = choose_initial_centers(points, cluster_count, tries.stop - tries.start, rng)
        fits.append(fit_kmeans(points, initial_centers, runtime))
        runtime.progress(tries.stop, start_count * try_count)
    centers, inertia = (torch.cat(parts).unflatten(0, (start_count, try_count)) for parts in zip(*fits, strict=True))
    best_inertia, best_tries = inertia.min(1)
    return centers[torch.arange(start_count, device=points.device), best_tries], best_inertia
