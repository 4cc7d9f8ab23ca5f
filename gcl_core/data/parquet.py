"""Matrices and tables as Parquet, read and written in pieces."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.compute.sparse import get_csr_arrays, get_index_dtype, split_csr_rows, to_compact_csr
from gcl_core.graph.graph import Graph
from gcl_core.spaces import in_space

NODE_ORDER = "node-order.parquet"
# Floats barely compress, and trying would take most of the time.
UNCOMPRESSED = {"compression": "none", "use_dictionary": False, "write_statistics": False, "write_batch_size": 2**16}


def vectors(matrix: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(matrix.ravel()), matrix.shape[1])


def write_pieces(file: Path, pieces: Iterable[pa.Table]) -> None:
    pieces = iter(pieces)
    first = next(pieces)
    with pq.ParquetWriter(file, first.schema, **UNCOMPRESSED) as writer:
        for piece in chain([first], pieces):
            writer.write_table(piece)


def write_table(file: Path, columns: dict[str, Any]) -> None:
    pq.write_table(pa.table(columns), file)


def read_table(file: Path) -> pa.Table:
    return pq.ParquetFile(file).read()


def read_column(file: Path, column: str) -> np.ndarray:
    return pq.ParquetFile(file).read([column])[0].to_numpy().copy()


@dataclass(frozen=True)
class NodeRows:
    """How values per node become the rows of a user's table: under their ids, in the order of the input."""

    ids: pa.Array
    input_order: np.ndarray | None
    types: pa.Array | None = None

    @classmethod
    def of(cls, graph: Graph) -> NodeRows:
        return cls(graph.node_ids, graph.input_order, graph.node_types)

    def named(self, nodes: np.ndarray, id_column: str = "node_id", type_column: str = "node_type") -> dict[str, Any]:
        """The columns that tell which nodes these are."""
        types = {} if self.types is None else {type_column: self.types.take(nodes)}
        return {id_column: self.ids.take(nodes), **types}

    def pieces(self, column: str, values: np.ndarray, space: str | None = None) -> Iterator[pa.Table]:
        """`node_id`, `node_type` if there are types, and the values. A matrix becomes vectors of a `space`."""
        order = np.arange(len(values)) if self.input_order is None else self.input_order
        is_in_order = _is_identity(order)
        if not (is_in_order or spill.supports_random_access(values.nbytes)):
            values, is_in_order = spill.take_rows(values, order), True

        def piece(rows: slice) -> pa.Table:
            chosen = values[rows] if is_in_order else values[order[rows]]
            table = pa.table(self.named(order[rows]) | {column: vectors(chosen) if values.ndim == 2 else chosen})
            return in_space(table, space) if space else table

        return map(piece, spill.split_into_chunks(len(values), values.size))

    def write(self, file: Path, column: str, values: np.ndarray, space: str | None = None) -> None:
        write_pieces(file, self.pieces(column, values, space))

    def write_readable(self, file: Path, column: str, values: np.ndarray, space: str | None = None) -> None:
        """Also writes, beside the file, what `read` needs to put the rows back in the nodes' order."""
        self.write(file, column, values, space)
        if self.input_order is not None:
            write_pieces(file.with_name(NODE_ORDER), [pa.table({"node": self.input_order})])

    @classmethod
    def read(cls, file: Path, column: str) -> tuple[NodeRows, np.ndarray]:
        source = pq.ParquetFile(file)
        ids = source.read(["node_id"])[0].combine_chunks()
        order_file = file.with_name(NODE_ORDER)
        order = read_column(order_file, "node") if order_file.exists() else None
        row_of_node = np.arange(len(ids)) if order is None else order.argsort()
        if pa.types.is_fixed_size_list(source.schema_arrow.field(column).type):
            values = read_vectors(file, column, order)
        else:
            values = read_column(file, column)[row_of_node]
        typed = "node_type" in source.schema_arrow.names
        types = source.read(["node_type"])[0].combine_chunks().take(row_of_node) if typed else None
        return cls(ids.take(row_of_node), order, types), values


def write_vectors(file: Path, column: str, matrix: np.ndarray) -> None:
    write_pieces(
        file, (pa.table({column: vectors(matrix[rows])}) for rows in spill.split_into_chunks(len(matrix), matrix.size))
    )


def write_flat(file: Path, column: str, array: np.ndarray) -> None:
    """An array of any shape, row after row in one column. That is several times faster than a column of lists."""
    write_pieces(
        file, (pa.table({column: array[rows].ravel()}) for rows in spill.split_into_chunks(len(array), array.size))
    )


def read_flat(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    out = spill.allocate_array([int(np.prod(shape))], pq.read_schema(file).types[0].to_pandas_dtype())
    start = 0
    for piece in row_groups(file):
        out[start : start + len(piece)] = piece[0].to_numpy()
        start += len(piece)
    return out.reshape(shape)


def row_groups(file: Path, columns: list[str] | None = None) -> Iterator[pa.Table]:
    with pq.ParquetFile(file) as source:
        for index in range(source.num_row_groups):
            yield source.read_row_group(index, columns)


def read_vectors(file: Path, column: str, order: np.ndarray | None = None) -> np.ndarray:
    """The column as a matrix. With `order`, the file's row r becomes row order[r]."""
    source = pq.ParquetFile(file)
    kind = source.schema_arrow.field(column).type
    shape, dtype = (source.metadata.num_rows, kind.list_size), np.dtype(kind.value_type.to_pandas_dtype())
    order = None if order is None or _is_identity(order) else order
    if order is not None and not spill.supports_random_access(dtype.itemsize * shape[0] * shape[1]):
        return spill.take_rows(read_vectors(file, column), order.argsort())
    out = spill.allocate_array(shape, dtype, spill_first=False)
    start = 0
    for piece in row_groups(file, [column]):
        rows = slice(start, start + len(piece))
        out[rows if order is None else order[rows]] = as_matrix(piece[column])
        start = rows.stop
    return out


def _is_identity(order: np.ndarray) -> bool:
    return bool((order[1:] > order[:-1]).all())


def as_matrix(lists: pa.ChunkedArray) -> np.ndarray:
    return _flat(lists).reshape(len(lists), -1)


def _flat(lists: pa.ChunkedArray) -> np.ndarray:
    return (lists.chunk(0) if lists.num_chunks == 1 else lists.combine_chunks()).flatten().to_numpy()


def write_sparse(file: Path, matrix: sp.csr_array) -> None:
    """A row per row, with lists of columns and of values. Values that are all 1 are left out."""
    matrix = to_compact_csr(matrix)
    has_values = matrix.nnz and not matrix.data.min() == 1 == matrix.data.max()

    def piece(rows: slice) -> pa.Table:
        data, indices, starts = get_csr_arrays(matrix, rows)
        parts = {"indices": indices.astype(np.int32, copy=False)} | ({"data": data} if has_values else {})
        return pa.table({name: pa.ListArray.from_arrays(starts.astype(np.int32), part) for name, part in parts.items()})

    write_pieces(file, map(piece, split_csr_rows(matrix.indptr)))


def read_sparse(file: Path, shape: tuple[int, int], entries: int) -> sp.csr_array:
    indices = spill.allocate_array([entries], get_index_dtype(entries))
    data = spill.allocate_array([entries])
    lengths = [np.zeros(1, int)]
    start = 0
    for piece in row_groups(file):
        columns = _flat(piece["indices"])
        span = slice(start, start + len(columns))
        indices[span] = columns
        data[span] = _flat(piece["data"]) if "data" in piece.column_names else 1
        lengths += [np.diff(chunk.offsets) for chunk in piece["indices"].chunks]
        start = span.stop
    starts = np.concatenate(lengths).cumsum().astype(indices.dtype)
    return to_compact_csr(sp.csr_array((data, indices, starts), shape=shape))
