"""The fastest way to multiply matrices on each kind of device."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from functools import cache
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

TRANSPOSE_TILE_ELEMENTS = 2**17
MIN_TRANSPOSE_TILE_ROWS = 32
GRAM_BLOCK_COLUMNS = 256


def matmul(matrix: Tensor, dense: Tensor) -> Tensor:
    """Return `matrix @ dense`. On a CPU, `embedding_bag` is two to four times faster than a sparse product."""
    if not matrix.is_sparse_csr:
        return matrix @ dense
    indices = matrix.col_indices()
    if not (len(indices) and dense.numel()):
        return dense.new_zeros(matrix.shape[0], dense.shape[1])
    if matrix.is_cuda:
        return matrix @ dense.contiguous()
    offsets = matrix.crow_indices()[:-1]
    return F.embedding_bag(indices, dense.contiguous(), offsets, mode="sum", per_sample_weights=matrix.values())


def matmul_transposed(small: Tensor, large: Tensor) -> Tensor:
    """Return `small @ large.mT`, where `small` has few rows and `large` is contiguous."""
    if not large.is_cuda and _onednn_keeps_float32():
        # oneDNN would copy a transposed `large` at every call. MKL takes four times as long in this order.
        return (large @ small.mT.contiguous()).mT
    return small @ large.mT


def compute_gram(x: Tensor) -> Tensor:
    """Return xᵀx. On a CPU, only the blocks on and below the diagonal are multiplied, which saves up to half."""
    width = x.shape[1]
    if x.is_cuda or width <= GRAM_BLOCK_COLUMNS:
        return x.T @ x
    gram = x.new_empty(width, width)
    for start in range(0, width, GRAM_BLOCK_COLUMNS):
        stop = start + GRAM_BLOCK_COLUMNS
        gram[start:stop, :stop] = x[:, start:stop].T @ x[:, :stop]
        gram[:start, start:stop] = gram[start:stop, :start].T
    return gram


def transpose_contiguous(x: Tensor) -> Tensor:
    """Return a contiguous copy of `x.mT`. On a CPU, copying in tiles that stay in the cache is five times faster."""
    output = x.new_empty(x.mT.shape)
    if x.is_cuda:
        return output.copy_(x.mT)
    tile_rows = max(MIN_TRANSPOSE_TILE_ROWS, TRANSPOSE_TILE_ELEMENTS * x.shape[-2] // max(1, x.numel()))
    for source, target in zip(x.split(tile_rows, -2), output.split(tile_rows, -1), strict=True):
        target.copy_(source.mT)
    return output


def enable_onednn_matmul() -> AbstractContextManager[None]:
    """Double the rate of float32 products on AMD processors with AVX-512, which MKL leaves unused there.

    Allowing bfloat16 sends products to oneDNN, which keeps to float32 on a processor without AMX.
    """
    return _set_precision(torch.backends.mkldnn.matmul, "bf16" if _onednn_keeps_float32() else None)  # type: ignore[attr-defined]


def enable_tf32(tensor: Tensor) -> AbstractContextManager[None]:
    """Allow TF32 products if `tensor` is on a GPU."""
    return _set_precision(torch.backends.cuda.matmul, "tf32" if tensor.is_cuda else None)


@cache
def _onednn_keeps_float32() -> bool:
    cpu = torch.cpu.get_capabilities()
    return "AMD" in cpu["cpu_name"] and cpu.get("avx512_bf16", False) and not cpu.get("amx_tile", False)


@contextmanager
def _set_precision(backend: Any, precision: str | None) -> Iterator[None]:
    previous = backend.fp32_precision
    backend.fp32_precision = precision or previous
    try:
        yield
    finally:
        backend.fp32_precision = previous
