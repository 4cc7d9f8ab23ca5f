"""k-means for several starts at once. Shapes: n points of dimension d, s starts, k centers."""

import math

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.ops.node_tensors import map_row_chunks

MAX_STEPS = 100
# A start has converged once a step lowers its inertia by less than this fraction.
TOLERANCE = 2e-4


def choose_initial_centers(points: Tensor, center_count: int, start_count: int, rng: np.random.Generator) -> Tensor:
    """Return s x k x d centers by greedy k-means++ (Arthur and Vassilvitskii, 2007)."""
    trial_count = 2 + int(math.log(center_count))
    # Drawn on the host, so that every device takes the same points.
    draws = rng.random((center_count, start_count, trial_count))
    starts = torch.arange(start_count, device=points.device)
    squared_norms = points.square().sum(1)
    chosen: list[Tensor] = []
    # s x n squared distances to the nearest center. They begin equal, so the first center is drawn uniformly.
    nearest = (4 * squared_norms.max() + 1).expand(start_count, len(points))
    for draw in torch.from_numpy(draws).to(points.device):
        cumulative = nearest.cumsum(1, dtype=torch.float64)
        trials = torch.searchsorted(cumulative, draw * cumulative[:, -1:]).clamp_(max=len(points) - 1)
        if not chosen:
            trials = trials[:, :1]
        distances = torch.addmm(squared_norms, points[trials.flatten()], points.T, alpha=-2).unflatten(0, trials.shape)
        distances.add_(squared_norms[trials, None]).clamp_(min=0).clamp_(max=nearest[:, None])
        best_trials = distances.sum(2).argmin(1)
        nearest = distances[starts, best_trials]
        chosen.append(trials[starts, best_trials])
    return points[torch.stack(chosen, 1)]


def fit_kmeans(points: Tensor, centers: Tensor, runtime: Runtime, max_steps: int = MAX_STEPS) -> tuple[Tensor, Tensor]:
    """Run Lloyd's algorithm from s x k x d `centers`. Return the final centers and each start's inertia."""
    total_squared_norm = points.square().sum()
    inertia = points.new_full(centers.shape[:1], math.inf)
    is_active = torch.ones_like(inertia, dtype=torch.bool)
    for step in range(max_steps):
        sums, counts, total_score = _sum_by_nearest_center(points, centers, runtime)
        new_inertia = total_squared_norm - 2 * total_score
        # A converged start stays fixed, so that the result does not depend on how often convergence is checked.
        centers = torch.where(is_active[:, None, None] & (counts > 0), sums / counts, centers)
        has_improved = inertia - new_inertia > TOLERANCE * new_inertia.abs()
        inertia = torch.where(is_active, new_inertia, inertia)
        is_active &= has_improved
        if runtime.should_check_convergence(step) and not is_active.any():
            break
    return centers, inertia


def _sum_by_nearest_center(points: Tensor, centers: Tensor, runtime: Runtime) -> tuple[Tensor, Tensor, Tensor]:
    """Return each center's sum (s x k x d) and count (s x k x 1) of points, and each start's sum of x·c − ‖c‖²/2."""
    flat_centers = centers.flatten(0, 1)
    offsets = flat_centers.square().sum(1, keepdim=True) / -2
    priorities = torch.arange(centers.shape[1], 0, -1, dtype=points.dtype, device=points.device)[:, None]
    sums = torch.zeros_like(flat_centers)
    counts = torch.zeros_like(offsets)
    total_score = points.new_zeros(len(centers))
    for rows in runtime.split_into_tiles(len(points), len(flat_centers), megabytes=4):
        # With the points on the last axis, the maximum is vectorized. An argmax would be ten times slower on a CPU.
        scores = torch.addmm(offsets, flat_centers, points[rows].T)
        scores_by_start = scores.unflatten(0, centers.shape[:2])
        best_scores = scores_by_start.amax(1, keepdim=True)
        # One-hot rows. Among equally near centers, the first has the highest priority.
        scores_by_start.ge_(best_scores).mul_(priorities)
        scores_by_start.ge_(scores_by_start.amax(1, keepdim=True))
        sums.addmm_(scores, points[rows])
        counts += scores.sum(1, keepdim=True)
        total_score += best_scores.sum((1, 2))
    return sums.view_as(centers), counts.unflatten(0, centers.shape[:2]), total_score


def assign_clusters(points: Tensor, centers: Tensor, runtime: Runtime) -> Tensor:
    """Return the index of each point's nearest center, on the device. `centers` is k x d."""
    offsets = centers.square().sum(1) / -2

    def assign_chunk(chunk: Tensor) -> Tensor:
        return torch.addmm(offsets, chunk, centers.T).argmax(1)

    assignment = torch.empty(len(points), dtype=torch.int64, device=runtime.device)
    return map_row_chunks(assign_chunk, points, runtime=runtime, width=max(centers.shape), out=assignment)
