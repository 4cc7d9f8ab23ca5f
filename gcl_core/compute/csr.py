"""PyTorch's CSR tensors, and `CsrMatrix`, which serves them in blocks from a GPU, from RAM or from a file."""

import warnings
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute.devices import CPU
from gcl_core.compute.runtime import Runtime, to_tensor
from gcl_core.compute.sparse import compute_selected_indptr, get_csr_arrays, split_csr_rows, to_compact_csr

warnings.filterwarnings("ignore", message="Sparse CSR tensor support is in beta")
warnings.filterwarnings("ignore", message="Sparse invariant checks are implicitly disabled")


def make_csr_tensor(indptr: Tensor, indices: Tensor, values: Tensor, shape: Sequence[int]) -> Tensor:
    return torch.sparse_csr_tensor(indptr, indices, values, tuple(shape), device=values.device, check_invariants=False)


def to_torch_csr(matrix: sp.sparray, device: torch.device) -> Tensor:
    """Return a SciPy matrix as a float32 CSR tensor on `device`."""
    matrix = to_compact_csr(matrix)
    indptr, indices, values = (to_tensor(array).to(device) for array in (matrix.indptr, matrix.indices, matrix.data))
    return make_csr_tensor(indptr, indices, values, matrix.shape)


def replace_values(matrix: Tensor, values: Tensor) -> Tensor:
    """Return a CSR tensor with the sparsity pattern of `matrix`."""
    return make_csr_tensor(matrix.crow_indices(), matrix.col_indices(), values, matrix.shape)


def get_entry_rows(matrix: Tensor) -> Tensor:
    """Return the row index of each entry of a CSR tensor, as int64."""
    # With `output_size`, a GPU need not report the size to the host.
    return torch.repeat_interleave(matrix.crow_indices().diff().long(), output_size=len(matrix.col_indices()))


def reduce_rows(matrix: Tensor, values: Tensor, reduction: str = "sum") -> Tensor:
    """Return the `sum`, `max` or `min` of `values`, which has one element per entry, in each row of a CSR tensor."""
    if not matrix.shape[0]:
        return values.new_zeros(0)
    return torch.segment_reduce(values, reduction, offsets=matrix.crow_indices(), unsafe=True)


def to_dense(matrix: Tensor) -> Tensor:
    """Return a dense or CSR tensor as a dense one, several times faster than `Tensor.to_dense`."""
    if not matrix.is_sparse_csr:
        return matrix
    flat_indices = get_entry_rows(matrix).mul_(matrix.shape[1]).add_(matrix.col_indices())
    values = matrix.values()
    return values.new_zeros(matrix.shape.numel()).scatter_add_(0, flat_indices, values).view(matrix.shape)


def lookup_entries(matrix: Tensor, pattern: Tensor) -> Tensor:
    """Return the values of a CSR tensor with sorted indices at each entry of `pattern`, or 0 where it has none."""
    keys, queries = (get_entry_rows(tensor) * matrix.shape[1] + tensor.col_indices() for tensor in (matrix, pattern))
    if not len(keys):
        return torch.zeros_like(pattern.values())
    positions = torch.searchsorted(keys, queries).clamp_(max=len(keys) - 1)
    return matrix.values().index_select(0, positions) * (keys.index_select(0, positions) == queries)


def transpose_csr(matrix: Tensor) -> Tensor:
    if matrix.is_cuda:
        return matrix.t().to_sparse_csr()
    # SciPy's counting sort is much faster than PyTorch's conversion on a CPU.
    arrays = matrix.values().numpy(), matrix.col_indices().numpy(), matrix.crow_indices().numpy()
    return to_torch_csr(sp.csr_array(arrays, shape=tuple(matrix.shape)).T, CPU)


def store_or_spill_matrix(matrix: Tensor, runtime: Runtime) -> Tensor:
    """Do what `Runtime.store_or_spill` does, for a dense or CSR tensor that is only read from now on."""
    if not matrix.is_sparse_csr:
        return runtime.store_or_spill(matrix, spill_first=True)
    arrays = matrix.crow_indices(), matrix.col_indices(), matrix.values()
    # The three arrays must be on one device.
    if matrix.is_cuda and runtime.fits_on_gpu(0):
        return matrix
    host = replace(runtime, device=CPU)
    indptr, indices, values = (host.store_or_spill(array, spill_first=True) for array in arrays)
    return make_csr_tensor(indptr, indices, values, matrix.shape)


@dataclass(frozen=True, eq=False)
class CsrMatrix:
    """A sparse matrix whose entries stay on the GPU if they fit, and are otherwise streamed from the host.

    Every method returns tensors on `device`, wherever the entries are.

    Attributes:
        indptr: the row offsets. They are on the host, so that slicing never waits for a GPU.
        indices, values: the entries. Each is on `device` or on the host.
        chunk_entries: the approximate size of a block.
    """

    indptr: np.ndarray
    indices: Tensor
    values: Tensor
    column_count: int
    device: torch.device
    chunk_entries: int

    @classmethod
    def from_scipy(cls, matrix: sp.csr_array, runtime: Runtime, rows: slice | None = None) -> CsrMatrix:
        """Upload `matrix`, or a slice of its rows, if it fits on the GPU. Otherwise share its memory."""
        data, indices, indptr = get_csr_arrays(matrix, rows or slice(0, matrix.shape[0]))
        to_storage = runtime.to_device if runtime.fits_on_gpu(data.nbytes + indices.nbytes) else to_tensor
        values = to_storage(data.astype(np.float32, copy=False))
        return cls(indptr, to_storage(indices), values, matrix.shape[1], runtime.device, runtime.chunk_entries)

    @property
    def shape(self) -> tuple[int, int]:
        return len(self.indptr) - 1, self.column_count

    @cached_property
    def row_sizes(self) -> Tensor:
        """The number of entries in each row."""
        return self._stored_indptr.diff().to(self.device)

    @cached_property
    def row_sums(self) -> Tensor:
        return torch.cat([reduce_rows(block, block.values()) for _, block in self.iterate_blocks()])

    def iterate_blocks(self) -> Iterator[tuple[slice, Tensor]]:
        """Yield at least one slice of rows, with those rows as a CSR tensor."""
        for rows in self._block_rows:
            yield rows, self.slice_rows(rows)

    def slice_rows(self, rows: slice) -> Tensor:
        """Return consecutive rows as a CSR tensor."""
        start, stop = int(self.indptr[rows.start]), int(self.indptr[rows.stop])
        indices, values = (array[start:stop].to(self.device) for array in (self.indices, self.values))
        indptr = self._stored_indptr[rows.start : rows.stop + 1] - start
        shape = rows.stop - rows.start, self.column_count
        return make_csr_tensor(indptr.to(self.device, indices.dtype), indices, values, shape)

    def gather_rows(self, rows: np.ndarray) -> Tensor:
        """Return `matrix[rows]` as a CSR tensor."""
        indptr = compute_selected_indptr(self.indptr, rows)
        starts, sizes = self.indptr[rows], np.diff(indptr)
        entry_count = int(indptr[-1])
        storage = self.indices.device
        shifts, repeats = (torch.from_numpy(array).to(storage) for array in (starts - indptr[:-1], sizes))
        entries = shifts.repeat_interleave(repeats, output_size=entry_count)
        entries += torch.arange(entry_count, device=storage)
        indices = self.indices.index_select(0, entries).to(self.device)
        values = self.values.index_select(0, entries.to(self.values.device)).to(self.device)
        shape = len(rows), self.column_count
        return make_csr_tensor(torch.from_numpy(indptr).to(self.device, indices.dtype), indices, values, shape)

    def select_rows(self, rows: np.ndarray, runtime: Runtime, column_map: Tensor | None = None) -> CsrMatrix:
        """Return `matrix[rows]`, of any size. With `column_map`, column j becomes `column_map[j]`."""
        indptr = compute_selected_indptr(self.indptr, rows)
        entry_count = int(indptr[-1])
        indices = runtime.allocate(entry_count, dtype=self.indices.dtype, spill_first=True)
        values = runtime.allocate(entry_count, spill_first=True)
        chunks = split_csr_rows(indptr, self.chunk_entries)
        blocks = runtime.map_chunks(lambda chunk: self.gather_rows(rows[chunk]), chunks)
        for chunk, block in zip(chunks, blocks, strict=True):
            entries = slice(indptr[chunk.start], indptr[chunk.stop])
            columns = block.col_indices()
            indices[entries] = columns if column_map is None else column_map.index_select(0, columns)
            values[entries] = block.values()
        return replace(self, indptr=indptr, indices=indices, values=values)

    def map_values(
        self, function: Callable[[slice, Tensor], Tensor], runtime: Runtime, out: Tensor | None = None
    ) -> CsrMatrix:
        """Return a matrix with the same sparsity pattern, whose values `function(rows, block)` writes to `out`."""
        values = runtime.allocate(len(self.values), spill_first=True) if out is None else out
        for rows, block in self.iterate_blocks():
            values[self.indptr[rows.start] : self.indptr[rows.stop]] = function(rows, block)
        return replace(self, values=values)

    @cached_property
    def _stored_indptr(self) -> Tensor:
        return torch.from_numpy(self.indptr).to(self.indices.device)

    @cached_property
    def _block_rows(self) -> list[slice]:
        return split_csr_rows(self.indptr, self.chunk_entries)
