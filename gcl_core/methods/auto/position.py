"""Where a node lies in the graph: a unit vector that is contrasted against the edges themselves.

Node i should pick the ends of its own short random walks from among sampled nodes:

    ℓᵢ = log mean_k exp(vᵢ·v_k / τ) − vᵢ·mᵢ / τ

where mᵢ is the mean vector at those ends. No walk is ever drawn: a walk is one step and then perhaps a neighbour's
walk, so one sparse product updates m from the last step's. Each step moves every vector down its own ℓᵢ with the
others held still, and costs O((edges + nodes x samples) x width).
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.csr import CsrMatrix, get_entry_rows
from gcl_core.compute.devices import CPU
from gcl_core.compute.linalg import compute_whitening
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.spill import make_slices
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.node_tensors import (
    LazyRows,
    allocate_for_all_nodes,
    gather_rows,
    map_row_chunks,
    sum_row_chunks,
    update_row_chunks,
)
from gcl_core.ops.propagator import SparsePropagator
from gcl_core.training.checkpoint import Checkpoint

DRAWN_AT_ONCE = 2**16
START_ROUNDS = 3
# This share of the mean degree is added to each degree, or small dangling parts would take the leading axes.
REGULARISATION = 0.5
HELD_OUT_SHARE = 0.1
MAX_HELD_OUT = 2000
# The chance that a walk stops after each step.
STOPPING = 0.35
NEGATIVES = 256
# Negatives are drawn in proportion to this power of their degree, as in word2vec.
DEGREE_POWER = 0.75
MOMENTUM = 0.5
# It lies beside that of the stage's other training.
CHECKPOINT = "positions"


def spectral_start(adjacency: DeviceAdjacency, width: int) -> tuple[Tensor, float]:
    """Return rough leading eigenvectors from both ends of the spectrum, and their ROC-AUC on held-out edges."""
    runtime, node_count, host_matrix = adjacency.runtime, adjacency.node_count, adjacency.host_matrix
    group = runtime.process_group
    rng = np.random.default_rng(runtime.seed)
    entries = rng.choice(host_matrix.nnz, min(MAX_HELD_OUT, int(HELD_OUT_SHARE * host_matrix.nnz / 2)), replace=False)
    held_out = np.sort([host_matrix.indptr.searchsorted(entries, "right") - 1, host_matrix.indices[entries]], axis=0)
    propagator = SparsePropagator(_normalize_without_edges(adjacency, held_out), runtime)

    all_vectors = allocate_for_all_nodes(node_count, width, runtime)
    for rows in make_slices(node_count, DRAWN_AT_ONCE):
        # On the CPU, so that every device starts alike.
        all_vectors[rows] = torch.randn(rows.stop - rows.start, width)
    vectors = all_vectors[adjacency.local_nodes]
    for _ in range(START_ROUNDS):
        propagator.propagate(vectors, hop_count=2, out=vectors)
        group.broadcast(whitening := compute_whitening(sum_row_chunks(_inner, vectors, vectors, runtime=runtime)))
        map_row_chunks(partial(torch.mm, mat2=whitening), vectors, runtime=runtime, out=vectors)
    projected = sum_row_chunks(_inner, vectors, propagator.propagate(vectors), runtime=runtime)
    values, rotation = torch.linalg.eigh(projected.double())
    group.broadcast(axes := (rotation * values.abs())[:, values.abs().argsort(descending=True)].float())
    map_row_chunks(lambda chunk: F.normalize(chunk @ axes), vectors, runtime=runtime, out=vectors)

    def get_neighbor_sums(rows: Tensor) -> Tensor:
        return propagator.propagate_to_rows(vectors, rows.numpy())

    neighbor_sums = LazyRows(get_neighbor_sums, (torch.arange(len(vectors)),), CPU)
    at_ends = (gather_rows(tensor, held_out.ravel(), node_count, runtime) for tensor in (vectors, neighbor_sums))
    return group.all_gather_rows(all_vectors), _roc_auc(*(rows.view(2, -1, width) for rows in at_ends))


def _inner(left: Tensor, right: Tensor) -> Tensor:
    return left.T @ right


def _normalize_without_edges(adjacency: DeviceAdjacency, edges: np.ndarray) -> CsrMatrix:
    """Return D^-½ A D^-½ with regularized degrees, where A lacks `edges` (2 x count)."""
    runtime, local_nodes = adjacency.runtime, adjacency.local_nodes
    matrix = adjacency.matrix.map_values(lambda _, block: block.values(), runtime)
    matrix.values[adjacency.find_entries(edges.ravel(), edges[::-1].ravel())] = 0
    degree = torch.empty(adjacency.node_count, device=runtime.device)
    degree[local_nodes] = matrix.row_sums
    runtime.process_group.all_gather_rows(degree)
    scales = (degree + REGULARISATION * degree.mean()).clamp(min=1e-30).rsqrt()

    def normalize_block(rows: slice, block: Tensor) -> Tensor:
        row_scales = scales[local_nodes][rows].index_select(0, get_entry_rows(block))
        return block.values() * scales.index_select(0, block.col_indices()) * row_scales

    return matrix.map_values(normalize_block, runtime, out=matrix.values)


def _roc_auc(vectors: Tensor, near: Tensor) -> float:
    """Against the same edges with their ends shuffled, so that degrees give nothing away. Both are 2 x edges x d."""
    is_linked = near.any(2).all(0)
    (source, target), (near_source, near_target) = vectors[:, is_linked], F.normalize(near[:, is_linked], dim=2)
    if len(source) < 2:
        return 0.5

    def scores(order: Tensor) -> Tensor:
        return (near_source * target[order] + source * near_target[order]).sum(1)

    real, shuffled = scores(torch.arange(len(target))), scores(torch.randperm(len(target)))
    return float((real[:, None] - shuffled).sign().mean() + 1) / 2


@torch.no_grad()
def contrast(
    whole: Tensor, aggregator: NeighborAggregator, steps: int, tau: float, runtime: Runtime, resumable: bool = False
) -> list[float]:
    """Trains all nodes' vectors in place, and returns each step's mean loss. A node without edges keeps zeros.

    Only one call in a stage may be `resumable`, since another would take up its checkpoint.
    """
    degree = np.diff(aggregator.graph.adjacency.indptr)
    if not degree.any():
        return [0.0] * steps
    mass = (degree**DEGREE_POWER).cumsum()
    drawn = mass.searchsorted(np.random.default_rng(runtime.seed).random((steps, NEGATIVES)) * mass[-1], "right")
    has_edges = (aggregator.degree > 0).float()
    vectors = whole[aggregator.local_nodes]
    ends = runtime.allocate(*vectors.shape).copy_(vectors)
    velocity = runtime.allocate(*vectors.shape).zero_()
    losses, done = has_edges.new_zeros(steps), torch.tensor(0)
    file = runtime.checkpoint.with_stem(CHECKPOINT) if resumable and runtime.checkpoint else None
    checkpoint = Checkpoint(replace(runtime, checkpoint=file), [losses, done], [vectors, ends, velocity], len(whole))
    checkpoint.resume()

    def descend(step: int, negatives: Tensor, rows: slice, vectors: Tensor, ends: Tensor, velocity: Tensor) -> None:
        loss, descent = loss_and_descent(vectors, ends, negatives, tau)
        losses[step] += (loss * has_edges[rows]).sum()
        velocity.mul_(MOMENTUM).addcmul_(descent, has_edges[rows])
        F.normalize(vectors.add_(velocity, alpha=1 - step / steps), out=vectors)
        ends.lerp_(vectors, STOPPING)

    for step in range(int(done), steps):
        negatives = gather_rows(vectors, drawn[step], len(whole), runtime)
        aggregator.aggregate_mean(ends, out=ends)
        update_row_chunks(partial(descend, step, negatives), vectors, ends, velocity, runtime=runtime, width=NEGATIVES)
        runtime.process_group.all_reduce_sum(losses[step])
        done += 1
        if done < steps and checkpoint.is_due():
            checkpoint.save()
        runtime.progress(step + 1, steps)
    runtime.process_group.all_gather_rows(whole)
    return (losses / int(np.count_nonzero(degree))).tolist()


def loss_and_descent(own: Tensor, ends: Tensor, negatives: Tensor, tau: float) -> tuple[Tensor, Tensor]:
    """ℓᵢ, and −τ times its gradient in vᵢ along the unit sphere."""
    logits = own @ (negatives.T / tau)
    shares = logits.softmax(1)
    # Any logit less the logarithm of its share is the log-sum-exp. The largest is the safest.
    log_mean = logits.amax(1, keepdim=True) - (len(negatives) * shares.amax(1, keepdim=True)).log()
    descent = torch.addmm(ends, shares, negatives, alpha=-1)
    descent.addcmul_(own, (descent * own).sum(1, keepdim=True), value=-1)
    return log_mean - (own * ends).sum(1, keepdim=True) / tau, descent
