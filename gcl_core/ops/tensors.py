"""Feature matrices as PyTorch tensors, and their row scaling."""

import warnings
from typing import Literal

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.csr import get_entry_rows, reduce_rows, replace_values, to_dense, to_torch_csr
from gcl_core.compute.runtime import to_tensor
from gcl_core.graph.graph import Features

Scaling = Literal["none", "row_sum", "binary"]
# Above this fraction of non-zero entries, a dense product is the faster one.
MIN_DENSE_FRACTION = 0.15

# PyTorch Geometric calls it on import, for layers that gcl does not use.
warnings.filterwarnings("ignore", message="`torch.jit.script` is not supported")

# The name under which docs/own-method.md imports it.
sparse_tensor = to_torch_csr


def make_empty_buffer(dtype: torch.dtype = torch.float32) -> Tensor:
    """Return a module buffer whose shape depends on the graph. Loading weights gives it the stored shape."""
    return torch.nn.Buffer(torch.empty(0, dtype=dtype))


def to_dense_tensor(x: Features, device: torch.device) -> Tensor:
    return to_tensor(x if isinstance(x, np.ndarray) else x.toarray()).to(device)


def to_operand(x: Features | Tensor, device: torch.device) -> Tensor:
    """Return `x` on `device` in the layout that multiplies fastest: dense or CSR."""
    if not isinstance(x, Tensor):
        x = to_dense_tensor(x, device) if isinstance(x, np.ndarray) else to_torch_csr(x, device)
    if x.is_sparse_csr and len(x.values()) > MIN_DENSE_FRACTION * x.shape.numel():
        return to_dense(x)
    return x


def scale_features(x: Tensor, scaling: Scaling) -> Tensor:
    """Scale the rows of a dense or CSR tensor. `row_sum` is the L1 norm: the papers' rule on non-negative features."""
    if scaling == "none":
        return x
    values = x.values() if x.is_sparse_csr else x
    if scaling == "binary":
        values = (values > 0).float()
    elif x.is_sparse_csr:
        values = values / reduce_rows(x, values.abs()).clamp(min=1e-30).index_select(0, get_entry_rows(x))
    else:
        values = values / values.abs().sum(1, keepdim=True).clamp(min=1e-30)
    return replace_values(x, values) if x.is_sparse_csr else values


def scale_columns(x: Tensor, factors: Tensor) -> Tensor:
    """Multiply each column of a dense or CSR tensor by its factor."""
    if x.is_sparse_csr:
        return replace_values(x, x.values() * factors.index_select(0, x.col_indices()))
    return x * factors
