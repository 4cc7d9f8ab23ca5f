"""What the trees read: a node's columns and role, and their means over each side and over two hops. No labels."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from gcl_core.compute.devices import CPU
from gcl_core.compute.linalg import SAMPLE_ROWS, compute_principal_components, sample_indices
from gcl_core.compute.matmul import matmul
from gcl_core.data.column_groups import NARROW_WIDTH
from gcl_core.data.summaries import summarised_columns
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.graph import Features, Graph
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.ops.degree_profile import compute_degree_profile
from gcl_core.ops.node_tensors import map_row_chunks, take_rows
from gcl_core.ops.tensors import make_empty_buffer, to_dense_tensor, to_operand

# Of a column that is too wide to be read as it is.
AXES = 16
# Only so many values of a node are averaged over its neighbours.
MAX_AVERAGED = 128
FEATURES = "features"


class Origin(NamedTuple):
    """The user's column and the type of edge that a value comes from, as far as it has them."""

    column: str | None = None
    edge_type: str | None = None


class Run(NamedTuple):
    """Columns of the feature matrix that belong together, and the nodes that have them."""

    origin: Origin
    columns: slice
    rows: slice


class Aggregates(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Features x values: an identity for each narrow column, and the principal axes of each wide one.
        self.projection = make_empty_buffer()

    def fit(self, graph: Graph) -> list[Origin]:
        """Returns the origin of each of a node's own values."""
        parts, origins = [torch.zeros(graph.num_features, 0)], []
        for origin, columns, rows in _runs(graph):
            if (width := columns.stop - columns.start) <= NARROW_WIDTH:
                axes = torch.eye(width)
            else:
                nodes = rows.start + sample_indices(rows.stop - rows.start, SAMPLE_ROWS // 4)
                sample = to_dense_tensor(graph.x[nodes][:, columns], CPU)
                axes = compute_principal_components(sample - sample.mean(0), 2 * AXES)[0][:, :AXES]
            parts.append(nn.functional.pad(axes, (0, 0, columns.start, graph.num_features - columns.stop)))
            origins += [origin] * axes.shape[1]
        self.projection = torch.cat(parts, 1)
        return origins

    def forward(self, aggregator: NeighborAggregator, nodes: np.ndarray, sides: int) -> list[Tensor]:
        """Those nodes' own values, their means over each of so many sides, and over two hops. The role comes first."""
        graph, runtime = aggregator.graph, aggregator.runtime
        role = compute_degree_profile(aggregator)

        def compute_values(x: Features) -> Tensor:
            return map_row_chunks(self._values, DeviceFeatures.from_features(x, runtime), role, runtime=runtime)

        values = compute_values(graph.x)
        # A snapshot lacks a node's latest edges, but its own summaries have them.
        own = values if graph.x_as_of is None else compute_values(graph.x_as_of)
        averaged = values[:, :MAX_AVERAGED]
        near = aggregator.aggregate_mean(averaged)
        by_side = [
            take_rows(near, nodes, runtime) if side is aggregator.mean else side.propagate_to_rows(averaged, nodes)
            for side in aggregator.relation_means[:sides]
        ]
        return [take_rows(own, nodes, runtime), *by_side, aggregator.mean.propagate_to_rows(near, nodes)]

    def _values(self, x: Tensor, role: Tensor) -> Tensor:
        if not self.projection.shape[1]:
            return role
        return torch.cat([role, matmul(to_operand(x, role.device), self.projection)], 1)


def _runs(graph: Graph) -> list[Run]:
    spec = graph.spec
    everyone = slice(0, graph.num_nodes)
    if spec is None:
        return [Run(Origin(FEATURES), slice(0, graph.num_features), everyone)]
    runs = []
    for node_type, features in spec.nodes.items():
        start = spec.get_type_columns(node_type).start
        for column in features.columns:
            name = column.name if node_type == spec.main_type else f"{node_type}.{column.name}"
            runs.append(Run(Origin(name), slice(start, start + column.width), graph.get_type_rows(node_type)))
            start += column.width
    start = spec.own_width
    for edge_type, edges in spec.edges.items():
        for source in summarised_columns(edges) * len(edges.scalers):
            runs.append(Run(Origin(source and f"{edge_type}.{source}", edge_type), slice(start, start + 1), everyone))
            start += 1
    return runs
