"""Products of a sparse matrix over the nodes with node tensors."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.csr import CsrMatrix
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.ops.node_tensors import map_column_chunks

# Copying out the requested rows of a matrix pays for up to this fraction of them, if it has at least this many.
MAX_SELECTED_FRACTION = 0.2
MIN_ROWS_FOR_SELECTION = 1000


class SparsePropagator:
    """The map x ↦ (1 − w) · Mx + w · x, for a sparse matrix M and an optional self-loop weight w per node.

    A product reads its input's rows in random order, so it takes as many columns at a time as fit on the device. In a
    process group, `matrix`, `self_weights` (rows x 1) and every node tensor have the rows of the local shard.
    """

    def __init__(self, matrix: CsrMatrix, runtime: Runtime, self_weights: Tensor | None = None) -> None:
        self.matrix = matrix
        self.runtime = runtime
        self.self_weights = self_weights
        self.node_count = matrix.shape[1]
        self._gather_buffer: Tensor | None = None

    def spmm(self, columns: Tensor, buffer: Tensor | None = None) -> Tensor:
        """Return one hop of a block of columns on the device. It may overwrite `buffer`, an earlier hop's result."""
        all_rows = self.all_gather(columns)
        row_count = self.matrix.shape[0]
        for rows, block in self.matrix.iterate_blocks():
            product = matmul(block, all_rows)
            if self.self_weights is not None:
                product.lerp_(columns[rows], self.self_weights[rows])
            if len(product) == row_count:
                return product
            # On a CPU, the page faults of fresh memory add a tenth to the product's time.
            buffer = columns.new_empty(row_count, columns.shape[1]) if buffer is None else buffer
            buffer[rows] = product
        assert buffer is not None
        return buffer

    def all_gather(self, columns: Tensor) -> Tensor:
        """Return the rows of all processes. The result is valid until the next call."""
        group = self.runtime.process_group
        if group.size == 1:
            return columns
        if self._gather_buffer is None or self._gather_buffer.shape[1] != columns.shape[1]:
            # Frees the old buffer before the new one is allocated.
            self._gather_buffer = None
            self._gather_buffer = columns.new_empty(self.node_count, columns.shape[1])
        self._gather_buffer[group.get_local_shard(self.node_count)] = columns
        return group.all_gather_rows(self._gather_buffer)

    def map_columns(
        self, function: Callable[[Tensor], Tensor], tensor: Tensor, copies: int, out: Tensor | None = None
    ) -> Tensor:
        """Apply a function that calls `spmm`, and meanwhile holds `copies` arrays of its input's size."""
        column_slices = self.runtime.split_columns(self.node_count, tensor.shape[1], copies)
        return map_column_chunks(function, tensor, column_slices, self.runtime, out)

    def propagate(self, tensor: Tensor, hop_count: int = 1, out: Tensor | None = None) -> Tensor:
        """Return `tensor` after `hop_count` hops. `out` may be `tensor`."""

        def propagate_columns(columns: Tensor) -> Tensor:
            # The input may be the caller's tensor, and so is never reused as a buffer.
            columns, buffer = self.spmm(columns), None
            for _ in range(hop_count - 1):
                columns, buffer = self.spmm(columns, buffer), columns
            return columns

        return self.map_columns(propagate_columns, tensor, copies=2, out=out)

    def propagate_to_rows(self, tensor: Tensor, rows: np.ndarray) -> Tensor:
        """Return `propagate(tensor)[rows]`. If `rows` are few, the others are not computed."""
        # Both cases count the same copies, since all processes of a group must split their columns alike.
        return self.map_columns(self.restrict_to_rows(rows), tensor, copies=3)

    def restrict_to_rows(self, rows: np.ndarray) -> Callable[[Tensor], Tensor]:
        """Return the function `columns ↦ spmm(columns)[rows]`."""
        row_count, indices = self.matrix.shape[0], self.runtime.to_device(rows)
        if row_count < MIN_ROWS_FOR_SELECTION or len(rows) > MAX_SELECTED_FRACTION * row_count:
            return lambda columns: self.spmm(columns).index_select(0, indices)
        selected = SparsePropagator(self.matrix.select_rows(rows, self.runtime), self.runtime)
        if self.self_weights is None:
            return selected.spmm
        self_weights = self.self_weights.index_select(0, indices)
        return lambda columns: torch.lerp(selected.spmm(columns), columns.index_select(0, indices), self_weights)
