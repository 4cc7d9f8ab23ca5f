"""A graph's adjacency and features on a runtime's device.

Each array is uploaded once per run, and stays in `Runtime.cache` with what is derived from it. An array that does not
fit is streamed from the host in blocks. In a process group, each process has the rows of its own shard of the nodes.
The views here are cheap to create, and hide all of that from the algorithms.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np
import scipy.sparse as sp
import torch
from torch import Tensor

from gcl_core.compute import spill
from gcl_core.compute.csr import CsrMatrix, get_entry_rows
from gcl_core.compute.distributed import SINGLE_PROCESS
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.graph import Features


class DeviceAdjacency:
    """The rows `local_nodes` of a graph's adjacency A, with its normalized form."""

    def __init__(self, adjacency: sp.csr_array, runtime: Runtime) -> None:
        self.host_matrix = adjacency
        self.runtime = runtime
        self.node_count: int = adjacency.shape[0]
        self.local_nodes = runtime.process_group.get_local_shard(self.node_count)

    def get_cached[T](self, name: str, create: Callable[[], T]) -> T:
        """Return a value that depends only on the graph's edges. The first call of a run creates it."""
        key = name, self.local_nodes.start, self.local_nodes.stop
        return self.runtime.cache.get_or_create(self.host_matrix, key, create)

    def without_sharding(self) -> DeviceAdjacency:
        """Return a view of all rows, for work that a process does by itself."""
        return DeviceAdjacency(self.host_matrix, replace(self.runtime, process_group=SINGLE_PROCESS))

    def find_entries(self, source: np.ndarray, target: np.ndarray) -> np.ndarray:
        """Return the indices into `matrix.values` of a few existing edges, without those of other processes."""
        indptr, indices, local_nodes = self.host_matrix.indptr, self.host_matrix.indices, self.local_nodes
        entries = [
            indptr[row] - indptr[local_nodes.start] + (indices[indptr[row] : indptr[row + 1]] == column).argmax()
            for row, column in zip(source.tolist(), target.tolist(), strict=True)
            if local_nodes.start <= row < local_nodes.stop
        ]
        return np.array(entries, np.int64)

    @property
    def matrix(self) -> CsrMatrix:
        return self.get_cached("matrix", lambda: CsrMatrix.from_scipy(self.host_matrix, self.runtime, self.local_nodes))

    @property
    def row_normalized(self) -> CsrMatrix:
        """D⁻¹A, which averages over each node's neighbors."""
        return self.get_cached("row_normalized", lambda: normalize_rows(self.matrix, self.runtime))

    @property
    def mean_weight(self) -> Tensor:
        """The mean weight of all edges, as a scalar tensor. It is 1 if there is none."""
        total = self.matrix.row_sums.sum(dtype=torch.float64)
        self.runtime.process_group.all_reduce_sum(total)
        return (total / self.host_matrix.nnz if self.host_matrix.nnz else torch.ones_like(total)).float()


def normalize_rows(matrix: CsrMatrix, runtime: Runtime) -> CsrMatrix:
    """Return `matrix` with each row divided by its sum."""

    def normalize_block(rows: slice, block: Tensor) -> Tensor:
        return block.values() / matrix.row_sums[rows].index_select(0, get_entry_rows(block))

    return matrix.map_values(normalize_block, runtime)


@dataclass(frozen=True, eq=False)
class DeviceFeatures:
    """The `rows` of a feature matrix. Indexing returns a dense or CSR tensor on the device.

    Indexing with a slice may return a view of the graph's features, which must not be modified.
    """

    storage: Tensor | CsrMatrix
    rows: slice
    runtime: Runtime

    @classmethod
    def from_features(cls, x: Features, runtime: Runtime, rows: slice | None = None) -> DeviceFeatures:
        rows = rows or slice(0, x.shape[0])
        if isinstance(x, np.ndarray):
            return cls(runtime.get_resident(x), rows, runtime)
        return cls(runtime.cache.get_or_create(x, "matrix", lambda: CsrMatrix.from_scipy(x, runtime)), rows, runtime)

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows.stop - self.rows.start, self.storage.shape[1]

    @property
    def entry_count(self) -> int:
        """The number of stored values: all of a dense matrix's, or the non-zero ones of a sparse matrix."""
        if isinstance(self.storage, Tensor):
            return self.storage[self.rows].numel()
        return int(self.storage.indptr[self.rows.stop] - self.storage.indptr[self.rows.start])

    def __getitem__(self, rows: slice | np.ndarray) -> Tensor:
        storage, offset = self.storage, self.rows.start
        if isinstance(rows, slice):
            start, stop, _ = rows.indices(self.shape[0])
            rows = slice(offset + start, offset + stop)
            return storage.slice_rows(rows) if isinstance(storage, CsrMatrix) else self.runtime.to_device(storage[rows])
        if isinstance(storage, CsrMatrix):
            return storage.gather_rows(offset + rows)
        return self.runtime.to_device(storage.index_select(0, torch.from_numpy(offset + rows).to(storage.device)))

    def select_rows(self, rows: np.ndarray) -> DeviceFeatures:
        """Return a copy of any number of rows, which is placed like every other large array."""
        storage, runtime = self.storage, self.runtime
        rows = self.rows.start + rows
        selected: Tensor | CsrMatrix
        if isinstance(storage, CsrMatrix):
            selected = storage.select_rows(rows, runtime)
        elif storage.is_cuda:
            selected = runtime.store_or_spill(storage.index_select(0, runtime.to_device(rows)), spill_first=True)
        else:
            selected = torch.from_numpy(spill.take_rows(storage.numpy(), rows))
        return DeviceFeatures(selected, slice(0, len(rows)), runtime)
