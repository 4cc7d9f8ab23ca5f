"""The members that read the known labels of a node's neighbours, and of theirs. A node's own never counts."""

from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.csr import CsrMatrix, lookup_entries, reduce_rows
from gcl_core.compute.sparse import compute_selected_indptr, split_csr_rows
from gcl_core.heads.predict.target import Target
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.node_tensors import map_row_chunks, take_rows

# The prior counts as so many labels, one hop and two hops away.
PRIOR_WEIGHTS = (1.0, 0.5)


def nearby_labels(aggregator: NeighborAggregator, nodes: np.ndarray, sides: int, target: Target) -> list[Tensor]:
    """For each side, what the labels at one hop and at two add to the prior's logits.

    A label weighs 1 / √degree, since a hub's says less of any one neighbor.
    """
    graph, runtime = aggregator.graph, aggregator.runtime
    prior = torch.tensor(target.prior, device=runtime.device)

    def compute_votes(labels: np.ndarray, is_labelled: np.ndarray, degree: Tensor) -> Tensor:
        """The last column adds up the weights."""
        votes = prior.new_zeros(len(labels), len(prior) + 1)
        if len(rows := np.flatnonzero(is_labelled)):
            votes[runtime.to_device(rows)] = F.pad(target.matrix(labels[rows], runtime.device), (0, 1), value=1)
        return votes.div_(degree.clamp(min=1).sqrt())

    def compute_logits(means: Tensor, neighbor_counts: Tensor, prior_weight: float) -> Tensor:
        sums, weights = (means * neighbor_counts).split([len(prior), 1], 1)
        shares = (sums + prior_weight * prior) / (weights + prior_weight)
        if target.task != "number":
            # Taking a node's own vote out can leave a rounding error below zero.
            shares = shares.clamp(min=1e-9)
        return target.link(shares) - target.link(prior)

    inputs = graph.labels, graph.labelled, aggregator.degree
    votes = map_row_chunks(compute_votes, *inputs, runtime=runtime, width=2 * len(prior))
    near = aggregator.aggregate_mean(votes)
    voters = np.flatnonzero(graph.labelled[nodes])
    members = []
    for side in aggregator.relation_means[:sides]:
        one_hop = take_rows(near, nodes, runtime) if side is aggregator.mean else side.propagate_to_rows(votes, nodes)
        two_hops = side.propagate_to_rows(near, nodes)
        if len(voters):
            returning = _compute_return_probabilities(aggregator, side.matrix, nodes[voters])
            own_votes = runtime.to_device(take_rows(votes, nodes[voters], runtime))
            two_hops[torch.from_numpy(voters)] -= (returning[:, None] * own_votes).to(two_hops.device)
        neighbor_counts = side.matrix.row_sizes[nodes, None]
        for means, weight in zip((one_hop, two_hops), PRIOR_WEIGHTS, strict=True):
            to_logits = partial(compute_logits, prior_weight=weight)
            members.append(map_row_chunks(to_logits, means, neighbor_counts, runtime=runtime))
    return members


def _compute_return_probabilities(aggregator: NeighborAggregator, first_step: CsrMatrix, nodes: np.ndarray) -> Tensor:
    """Return the probability that a two-step walk from each node, which leaves by `first_step`, comes back."""
    adjacency = aggregator.adjacency.matrix
    indptr = compute_selected_indptr(adjacency.indptr, nodes)
    probabilities = []
    for chunk in split_csr_rows(indptr, adjacency.chunk_entries):
        steps = first_step.gather_rows(nodes[chunk])
        # The adjacency is symmetric, so the way back has the same weight.
        weights = lookup_entries(adjacency.gather_rows(nodes[chunk]), steps)
        strengths = adjacency.row_sums.index_select(0, steps.col_indices()).clamp(min=1e-30)
        probabilities.append(reduce_rows(steps, steps.values() * weights / strengths))
    return torch.cat(probabilities)
