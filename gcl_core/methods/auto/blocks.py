"""The named blocks of the embedding. Each is a row per node, and reads only that node's neighborhood."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.linalg import SAMPLE_ROWS, sample_indices
from gcl_core.compute.runtime import Runtime
from gcl_core.compute.spill import make_slices
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.graph import Graph
from gcl_core.methods.auto.content import ContentSignals
from gcl_core.methods.known_nodes import Found
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.degree_profile import compute_degree_profile
from gcl_core.ops.node_tensors import LazyRows, NodeTensor, concat_columns, find_zero_rows, gather_rows, map_row_chunks

if TYPE_CHECKING:
    from gcl_core.methods.auto.method import Auto

EXPECTATION_WEIGHT = 0.5
SMOOTHED_AXES = 32
SMOOTHING_HOPS = 4
UNPLACED_AT_ONCE = 2**16


class Signals:
    """One graph as an encoder sees it. Each signal is computed when a block first asks for it.

    In a team, signals and `x` have the rows of this process's share of the nodes.
    """

    def __init__(self, encoder: Auto, graph: Graph, hops: int, runtime: Runtime) -> None:
        self.encoder = encoder
        self.graph = graph
        self.hops = hops
        self.runtime = runtime
        self.aggregator = NeighborAggregator(graph, runtime)
        self.x = DeviceFeatures.from_features(graph.x, runtime, self.aggregator.local_nodes)

    def from_features(self, function: Callable[[Tensor], Tensor], x: DeviceFeatures | None = None) -> Tensor:
        """In tiles, since what happens between the input and the output may be much wider than either."""
        return self.map_row_chunks(lambda rows: function(self.encoder.inputs(rows)), self.x if x is None else x)

    def map_row_chunks(self, function: Callable[..., Tensor], *signals: DeviceFeatures | Tensor) -> Tensor:
        return map_row_chunks(function, *signals, runtime=self.runtime, width=self.encoder.architecture.dim)

    def row_wise(self, function: Callable[..., Tensor], *signals: NodeTensor) -> LazyRows:
        return LazyRows(function, signals, self.runtime.device)

    @cached_property
    def sample(self) -> np.ndarray:
        return calibration_sample(self.graph)

    def get_inputs(self, nodes: np.ndarray) -> Tensor:
        """Return the encoder's inputs for a sample of all processes' nodes."""
        return self.encoder.inputs(DeviceFeatures.from_features(self.graph.x, self.runtime)[nodes])

    def sampled(self, signal: NodeTensor) -> Tensor:
        return gather_rows(signal, self.sample, self.graph.num_nodes, self.runtime)

    @cached_property
    def degree_profile(self) -> LazyRows:
        statistics = self.runtime.store_or_spill(compute_degree_profile(self.aggregator))
        return self.row_wise(concat_columns, statistics, self.from_features(self.encoder.role_columns))

    @cached_property
    def numbers(self) -> Tensor:
        return self.from_features(self.encoder.numbers)

    @cached_property
    def content(self) -> ContentSignals:
        content = self.encoder.content
        together = self.lent(self.from_features(lambda inputs: torch.cat(content(inputs), 1)))
        return ContentSignals(*together.split([content.width, content.encoded_width, content.encoded_width], 1))

    @cached_property
    def far_encoded(self) -> Tensor:
        return self.aggregator.aggregate_multi_hop(self.content.encoded, self.hops)

    @cached_property
    def found(self) -> Found:
        return self.encoder.known.find(self.graph)

    @cached_property
    def position(self) -> Tensor:
        """A node that no edge ties to the known ones lies where nodes with its features do."""
        encoder = self.encoder
        vectors = encoder.known.place(self.aggregator, lambda: self.found)
        if len(encoder.expected_position) and len(unplaced := find_zero_rows(vectors, self.runtime)):
            for chunk in make_slices(len(unplaced), UNPLACED_AT_ONCE):
                nodes = unplaced[chunk]
                expected = self.from_features(encoder.position_from_features, self.x.select_rows(nodes))
                vectors[nodes] = expected.to(vectors.device)
        return vectors

    def lent(self, signal: Tensor) -> Tensor:
        """A type of node that has no content takes the mean of its neighbours' that have, as an author his papers'."""
        if self.graph.spec is None or not self.graph.spec.flags:
            return signal
        has_content = self.encoder.has_content(self.graph)[self.aggregator.local_nodes]
        share = self.aggregator.aggregate_mean(has_content.float())
        near = self.aggregator.aggregate_mean(self.map_row_chunks(torch.mul, signal, has_content))

        def own_or_lent(own: Tensor, has_own: Tensor, near: Tensor, share: Tensor) -> Tensor:
            return torch.where(has_own, own, near / share.clamp(min=1e-12))

        return self.map_row_chunks(own_or_lent, signal, has_content, near, share)

    def leading(self, signal: Tensor) -> Tensor:
        return signal[:, : self.encoder.architecture.axes]


def calibration_sample(graph: Graph) -> np.ndarray:
    """Each type of node has an equal say, as far as it has the nodes."""
    types = graph.type_rows
    parts = [rows.start + sample_indices(rows.stop - rows.start, SAMPLE_ROWS // len(types)) for rows in types]
    return np.concatenate(parts)


def position(signals: Signals) -> NodeTensor:
    return signals.position


def near_position(signals: Signals) -> NodeTensor:
    means = signals.aggregator.aggregate_by_relation(signals.position)
    return signals.row_wise(lambda *means: concat_columns(*map(F.normalize, means)), *means)


def regions(signals: Signals) -> NodeTensor:
    """What is too faint in any one edge for the position to be trusted, but shows over several hops.

    Training blurs the axes on which neighbours are opposites, so those come from the untrained position.
    """
    aggregator, trust = signals.aggregator, signals.encoder.evidence.trust
    axes = aggregator.aggregation_cache.lookup_known_rows(
        lambda: signals.found.look_up(signals.encoder.strongest_axes, signals.runtime)
    )
    trained = signals.position[:, :SMOOTHED_AXES]
    means = aggregator.aggregate_mean(axes, hop_count=2), aggregator.aggregate_multi_hop(trained, SMOOTHING_HOPS)
    return signals.row_wise(
        lambda before, after: concat_columns(F.normalize(before), F.normalize(after) * trust), *means
    )


def role(signals: Signals) -> NodeTensor:
    return signals.row_wise(signals.encoder.role_ramps, signals.degree_profile)


def numbers(signals: Signals) -> NodeTensor:
    """A snapshot lacks a node's latest edges, which often say the most. Its own summaries have them."""
    if (x := signals.graph.x_as_of) is None:
        return signals.numbers
    return signals.from_features(
        signals.encoder.numbers, DeviceFeatures.from_features(x, signals.runtime, signals.aggregator.local_nodes)
    )


def near_numbers(signals: Signals) -> NodeTensor:
    return signals.row_wise(concat_columns, *signals.aggregator.aggregate_by_relation(signals.leading(signals.numbers)))


def content(signals: Signals) -> NodeTensor:
    """With few labels, the strong axes of counts are the ones to trust."""
    return signals.row_wise(signals.encoder.content_gains.mul, signals.content.plain)


def near_content(signals: Signals) -> NodeTensor:
    parts = signals.leading(signals.content.plain), signals.content.rectified
    return signals.row_wise(
        concat_columns, *(mean for part in parts for mean in signals.aggregator.aggregate_by_relation(part))
    )


def far_content(signals: Signals) -> NodeTensor:
    return signals.aggregator.aggregate_multi_hop(signals.content.plain, signals.hops)


def community(signals: Signals) -> NodeTensor:
    return signals.content.rectified


def far_community(signals: Signals) -> NodeTensor:
    """One node's surroundings are noisy, and those of all nodes like it are not. So what it should expect is added."""
    expected = signals.encoder.expected_surroundings.split([part.shape[1] for part in signals.content])

    def with_expectation(far: Tensor, *content: Tensor) -> Tensor:
        for part, weights in zip(content, expected, strict=True):
            far = far.addmm(part, weights, alpha=EXPECTATION_WEIGHT)
        return far

    return signals.row_wise(with_expectation, signals.far_encoded, *signals.content)


def context(signals: Signals) -> NodeTensor:
    return signals.row_wise(signals.encoder.context, signals.content.plain)


# In the order in which they are made: those with the largest working arrays first, while little else is held.
BLOCKS: dict[str, Callable[[Signals], NodeTensor]] = {
    block.__name__: block
    for block in (
        *(far_content, far_community, near_content, content, community, context),
        *(near_numbers, numbers, role, regions, position, near_position),
    )
}
