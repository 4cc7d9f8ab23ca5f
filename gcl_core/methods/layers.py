"""Products with constant matrices, and other parts of graph networks."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from gcl_core.compute.csr import transpose_csr
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.device_graph import DeviceAdjacency, DeviceFeatures
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Method
from gcl_core.ops.propagation import get_gcn_operator


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, matrix: Matrix, dense: Tensor) -> Tensor:
        ctx.transposed = matrix.transposed
        return matmul(matrix.tensor, dense)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[None, Tensor]:
        return None, matmul(ctx.transposed, gradient)


@dataclass(frozen=True)
class Matrix:
    """A constant with its transpose, which autograd would otherwise rebuild for a sparse one at every step."""

    tensor: Tensor
    transposed: Tensor

    @classmethod
    def of(cls, tensor: Tensor) -> Matrix:
        return cls(tensor, transpose_csr(tensor) if tensor.is_sparse_csr else tensor.T)

    def __matmul__(self, dense: Tensor) -> Tensor:
        return _Product.apply(self, dense)


def get_gcn_inputs(encoder: Method, graph: Graph, runtime: Runtime) -> tuple[Tensor, Tensor]:
    """Return the scaled features and the GCN's operator."""
    features = DeviceFeatures.from_features(graph.x, runtime)
    return encoder.inputs(features[:]), get_gcn_operator(DeviceAdjacency(graph.adjacency, runtime))


def graph_inputs(encoder: Method, graph: Graph, runtime: Runtime) -> tuple[Matrix, Matrix]:
    """Return `get_gcn_inputs` as constants with their transposes."""
    x, operator = get_gcn_inputs(encoder, graph, runtime)
    return Matrix.of(x), Matrix(operator, operator)


class InputLayer(nn.Module):
    """nn.Linear for features that may be sparse."""

    def __init__(self, features: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        layer = nn.Linear(features, outputs, bias)
        self.weight = nn.Parameter(layer.weight.detach().T.contiguous())
        self.bias = layer.bias

    def forward(self, x: Matrix | Tensor) -> Tensor:
        return x @ self.weight if self.bias is None else x @ self.weight + self.bias


def dropout(values: Tensor, rate: float) -> Tensor:
    """Several times faster on a CPU than PyTorch's, which draws doubles."""
    return values * torch.rand_like(values).ge_(rate).div_(1 - rate) if rate else values
