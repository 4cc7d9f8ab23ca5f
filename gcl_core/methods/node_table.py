"""Methods that learn a vector for each node from the edges alone, and read no features."""

from typing import TYPE_CHECKING, Any

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.errors import GclError
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Footprint, Method, Train, Training
from gcl_core.methods.known_nodes import KnownNodes
from gcl_core.ops.aggregation import NeighborAggregator
from gcl_core.settings import Values

if TYPE_CHECKING:
    from gcl_core.data.shape import Shape


class NodeTable(Method):
    """The vectors have unit length. A new node takes the direction of its neighbours', and one without edges zeros."""

    needs_features = False
    embeds_parts = True
    same_on_every_device = True

    def __init__(self, features: int, architecture: Train) -> None:
        super().__init__(features, architecture)
        self.known = KnownNodes()

    def learn(self, adjacency: sp.csr_array, settings: Any, runtime: Runtime) -> tuple[np.ndarray, list[float]]:
        """A row per node, and the loss of each epoch."""
        raise NotImplementedError

    def initialise(self, graph: Graph, runtime: Runtime) -> None:
        self.known.remember(graph, F.normalize(torch.randn(graph.num_nodes, self.architecture.dim)).to(self.device))

    def fit(self, graph: Graph, structure: None, settings: Train, runtime: Runtime) -> Training:
        if not graph.num_edges:
            raise GclError(f"{type(self).__name__} reads only edges, and this graph has none. Use dkgccl.")
        vectors, losses = self.learn(graph.adjacency, settings, runtime)
        vectors[np.diff(graph.adjacency.indptr) == 0] = 0
        self.known.vectors.copy_(F.normalize(torch.from_numpy(vectors)))
        return Training(losses)

    def update(self, graph: Graph, settings: Values, runtime: Runtime) -> None:
        self.known.remember(
            graph, self.known.place(NeighborAggregator(graph, runtime), lambda: self.known.trust(graph))
        )

    def embed(self, graph: Graph, structure: None, settings: Any, runtime: Runtime) -> Tensor:
        return self.known.place(NeighborAggregator(graph, runtime), lambda: self.known.find(graph))

    def remarks(self, graph: Graph) -> list[str]:
        return self.known.remarks(graph)

    @classmethod
    def footprint(cls, shape: Shape, train: Train, propagate: Any) -> Footprint:
        table, arcs = shape.nodes * train.dim, 2 * shape.edges
        return Footprint(train.dim, cls.activations * table + 8 * arcs, 3 * table + 3 * arcs)
