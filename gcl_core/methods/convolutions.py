"""The GCN that the peer methods share (Kipf and Welling, 2017: https://arxiv.org/abs/1609.02907), and its views."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch_geometric.nn import GCNConv

from gcl_core.compute.csr import make_csr_tensor
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Architecture, Method, Train
from gcl_core.methods.layers import Matrix, get_gcn_inputs
from gcl_core.settings import Rate, Section


class SymmetricConv(GCNConv):
    """Takes the normalised operator, which is its own transpose in the backward pass."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__(inputs, outputs, normalize=False)

    def forward(self, x: Tensor, operator: Tensor) -> Tensor:
        return Matrix(operator, operator) @ self.lin(x) + self.bias


class Convolutional(Method):
    """A method whose embeddings are the output of graph convolutions, each followed by a module of `after`."""

    architecture_settings = Architecture

    def __init__(self, features: int, architecture: Architecture, widths: list[int], after: list[nn.Module]) -> None:
        super().__init__(features, architecture)
        self.layers = nn.ModuleList(SymmetricConv(*pair) for pair in pairwise([features, *widths]))
        self.after = nn.ModuleList(after)

    def forward(self, x: Tensor, operator: Tensor) -> Tensor:
        for layer, after in zip(self.layers, self.after, strict=True):
            x = after(layer(x, operator))
        return x

    def embed(self, graph: Graph, structure: object, settings: Section, runtime: Runtime) -> Tensor:
        return self(*get_gcn_inputs(self, graph, runtime))


class AugmentedTrain(Train):
    edge_drop_1: Rate = 0.3
    edge_drop_2: Rate = 0.4
    feature_drop_1: Rate = 0.3
    feature_drop_2: Rate = 0.4


class Augmenter:
    """Views with feature columns and edges dropped. An edge goes in both directions at once."""

    def __init__(self, x: Tensor, operator: Tensor) -> None:
        self.x = x
        self.starts = operator.crow_indices()
        self.columns = operator.col_indices()
        self.rows = torch.repeat_interleave(self.starts.diff().long())
        self.is_loop = self.rows == self.columns
        low, high = torch.minimum(self.rows, self.columns), torch.maximum(self.rows, self.columns)
        self.edge = (low * len(x) + high).unique(return_inverse=True)[1]
        # Undoes the normalisation, up to one factor: a loop's entry is that factor over its node's degree.
        root_degree = operator.values()[self.is_loop].rsqrt()
        self.weights = operator.values() * root_degree[self.rows] * root_degree[self.columns]

    def two_views(self, settings: AugmentedTrain) -> list[tuple[Tensor, Tensor]]:
        """The features and the operator of each."""
        return [
            (self._drop_features(settings.feature_drop_1), self._drop_edges(settings.edge_drop_1)),
            (self._drop_features(settings.feature_drop_2), self._drop_edges(settings.edge_drop_2)),
        ]

    def _drop_features(self, rate: float) -> Tensor:
        x = self.x
        nodes, features = x.shape
        kept = torch.rand(features, device=x.device) >= rate
        if not x.is_sparse_csr:
            return x * kept
        return make_csr_tensor(x.crow_indices(), x.col_indices(), x.values() * kept[x.col_indices()], (nodes, features))

    def _drop_edges(self, rate: float) -> Tensor:
        nodes = len(self.x)
        kept = torch.rand(len(self.edge), device=self.x.device)[self.edge] >= rate
        weights = self.weights * (kept | self.is_loop)
        scale = weights.new_zeros(nodes).index_add_(0, self.rows, weights).rsqrt()
        return make_csr_tensor(
            self.starts, self.columns, weights * scale[self.rows] * scale[self.columns], (nodes, nodes)
        )
