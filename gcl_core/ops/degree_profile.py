"""Statistics of a node's degree and its neighbors' degrees, which tell hubs, leaves and dense cores apart."""

import torch
from torch import Tensor

from gcl_core.compute.csr import reduce_rows
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.propagator import SparsePropagator

DEGREE_PROFILE_DIM = 8


def compute_degree_profile(aggregator: NeighborAggregator) -> Tensor:
    """Return DEGREE_PROFILE_DIM statistics per node, on a log scale. None depends on more than three hops."""
    degree, to_device = aggregator.degree, aggregator.runtime.to_device
    log_degree = degree.log1p()
    moments = torch.cat([log_degree, log_degree.square(), degree, 1 / degree.clamp(min=1)], 1)
    mean_log, mean_square, mean_degree, mean_inverse = to_device(aggregator.aggregate_mean(moments)).split(1, 1)
    del moments
    extremes = aggregator.aggregation_cache.restore_known_rows(_compute_neighbor_extremes(aggregator.mean, log_degree))
    maximum, minimum = extremes.split(1, 1)
    # Equal degrees must give exactly 0, or rounding errors would be scaled up into a feature.
    deviation = torch.where(maximum == minimum, 0, (mean_square - mean_log.square()).clamp(min=0).sqrt())
    two_hop_mean = to_device(aggregator.aggregate_mean(mean_log))
    two_hop_walks = degree * mean_degree
    # One step of PageRank from a uniform start.
    inflow = degree * mean_inverse
    statistics = [log_degree, mean_log, deviation, maximum, minimum, two_hop_mean]
    return torch.cat([*statistics, two_hop_walks.log1p(), inflow.log1p()], 1)


def _compute_neighbor_extremes(propagator: SparsePropagator, values: Tensor) -> Tensor:
    """Return the maximum and the minimum of `values` (rows x 1) over each node's neighbors, or zeros without any."""
    extremes = values.new_empty(len(values), 2)
    all_values = propagator.all_gather(values)[:, 0]
    for rows, block in propagator.matrix.iterate_blocks():
        neighbor_values = all_values.index_select(0, block.col_indices())
        for column, reduction in enumerate(("max", "min")):
            extremes[rows, column] = reduce_rows(block, neighbor_values, reduction)
    return extremes.nan_to_num_(0, 0, 0)
