"""SciPy CSR matrices that are read and built in blocks of rows, and so may be memory-mapped."""

from collections.abc import Iterable, Iterator
from itertools import chain, pairwise
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.compute.threads import map_in_threads

MAX_32_BIT_ENTRIES = 2**31 - 1
# In the size of a block, a row counts as this many entries, since a product has an output row for it.
ENTRIES_PER_ROW = 16


def get_index_dtype(entry_count: int) -> type[np.signedinteger]:
    """SciPy and PyTorch need one dtype for `indptr` and `indices`. Products are faster with 32 bits."""
    return np.int32 if entry_count <= MAX_32_BIT_ENTRIES else np.int64


def to_compact_csr(matrix: Any) -> sp.csr_array:
    """Return a float32 CSR matrix with the narrowest index dtype."""
    matrix = sp.csr_array(matrix, dtype=np.float32)
    matrix.indices = matrix.indices.astype(get_index_dtype(matrix.nnz), copy=False)
    matrix.indptr = matrix.indptr.astype(get_index_dtype(matrix.nnz), copy=False)
    return matrix


def compute_selected_indptr(indptr: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return the row offsets of `matrix[rows]`, for a CSR matrix with the offsets `indptr`."""
    return np.r_[0, (indptr[1:][rows] - indptr[:-1][rows]).cumsum(dtype=np.int64)]


def split_csr_rows(indptr: np.ndarray, chunk_entries: int | None = None) -> list[slice]:
    """Return at least one slice of rows, each with about `chunk_entries` entries."""
    chunk_entries = chunk_entries or spill.CHUNK_ELEMENTS
    row_count = len(indptr) - 1
    if int(indptr[-1]) + ENTRIES_PER_ROW * row_count <= chunk_entries:
        return [slice(0, row_count)]
    cumulative_sizes = indptr + ENTRIES_PER_ROW * np.arange(row_count + 1)
    starts = cumulative_sizes.searchsorted(np.arange(0, cumulative_sizes[-1], chunk_entries))
    return [slice(start, stop) for start, stop in pairwise(np.unique([*starts, row_count]).tolist())]


def get_csr_arrays(matrix: sp.csr_array, rows: slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the `data`, `indices` and `indptr` of a slice of rows. The first two are views."""
    indptr = matrix.indptr[rows.start : rows.stop + 1]
    entries = slice(indptr[0], indptr[-1])
    return matrix.data[entries], matrix.indices[entries], indptr - indptr[0]


def make_csr_view(data: np.ndarray, indices: np.ndarray, indptr: np.ndarray, column_count: int) -> sp.csr_array:
    """SciPy would copy a view of less than half of an array into RAM, but cannot detect one behind a memoryview."""
    arrays = np.asarray(data.data), np.asarray(indices.data), indptr
    return sp.csr_array(arrays, shape=(len(indptr) - 1, column_count))


def slice_rows[M: (np.ndarray, sp.csr_array)](matrix: M, rows: slice) -> M:
    """Return `matrix[rows]` without a copy."""
    if isinstance(matrix, np.ndarray):
        return matrix[rows]
    if rows.stop - rows.start == matrix.shape[0]:
        return matrix
    return make_csr_view(*get_csr_arrays(matrix, rows), matrix.shape[1])


def iterate_row_blocks(matrix: sp.csr_array) -> Iterator[tuple[slice, sp.csr_array]]:
    """Yield each block's rows and a view of its entries."""
    for rows in split_csr_rows(matrix.indptr):
        yield rows, slice_rows(matrix, rows)


def stack_row_blocks(blocks: Iterable[sp.csr_array], max_entry_count: int) -> sp.csr_array:
    """Stack one or more lazily created blocks vertically."""
    blocks = iter(blocks)
    first, second = next(blocks), next(blocks, None)
    if second is None:
        return first
    data = spill.allocate_array([max_entry_count], first.dtype)
    indices = spill.allocate_array([max_entry_count], get_index_dtype(max_entry_count))
    indptr_parts, entry_count = [np.zeros(1, indices.dtype)], 0
    for block in chain([first, second], blocks):
        indptr_parts.append(block.indptr[1:].astype(indices.dtype) + entry_count)
        entries = slice(entry_count, entry_count + block.nnz)
        data[entries], indices[entries] = block.data, block.indices
        entry_count = entries.stop
    if indices.dtype != get_index_dtype(entry_count):
        narrow_indices = spill.allocate_array([entry_count], get_index_dtype(entry_count))
        indices = np.concatenate([indices[:entry_count]], out=narrow_indices)
    indptr = np.concatenate(indptr_parts, dtype=indices.dtype)
    return make_csr_view(data[:entry_count], indices[:entry_count], indptr, first.shape[1])


def iterate_selected_rows(matrix: sp.csr_array, rows: np.ndarray) -> Iterator[sp.csr_array]:
    """Yield `matrix[rows]` in blocks."""
    indptr = compute_selected_indptr(matrix.indptr, rows)
    return map_in_threads(lambda chunk: matrix[rows[chunk]], split_csr_rows(indptr))


def select_rows(matrix: np.ndarray | sp.csr_array, rows: np.ndarray) -> np.ndarray | sp.csr_array:
    """Return `matrix[rows]`, which may be larger than memory."""
    if isinstance(matrix, np.ndarray):
        return spill.take_rows(matrix, rows)
    return stack_row_blocks(iterate_selected_rows(matrix, rows), int(np.diff(matrix.indptr)[rows].sum()))


def concat_sparse_columns(matrices: list[Any]) -> sp.csr_array:
    """Stack dense and CSR matrices horizontally."""
    if len(matrices) == 1 and sp.issparse(matrices[0]):
        return sp.csr_array(matrices[0])
    entry_count = sum(matrix.nnz if sp.issparse(matrix) else int(np.count_nonzero(matrix)) for matrix in matrices)

    def concat_block(rows: slice) -> sp.csr_array:
        return sp.hstack([sp.csr_array(slice_rows(matrix, rows)) for matrix in matrices], format="csr")

    chunks = spill.split_into_chunks(matrices[0].shape[0], entry_count)
    return stack_row_blocks(map(concat_block, chunks), entry_count)


def repeat_per_entry(value_per_row: np.ndarray, matrix: sp.csr_array) -> np.ndarray:
    return np.repeat(value_per_row, np.diff(matrix.indptr))


def iterate_upper_edges(adjacency: sp.csr_array) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield each edge of a symmetric matrix once, in sorted chunks of lower ends, higher ends and weights."""
    for rows, block in iterate_row_blocks(adjacency):
        source = repeat_per_entry(np.arange(rows.start, rows.stop, dtype=np.int32), block)
        upper = np.flatnonzero(source < block.indices)
        yield source[upper], block.indices[upper], block.data[upper]
