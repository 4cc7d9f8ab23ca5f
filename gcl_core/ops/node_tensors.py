"""Tensors with a row per node.

Such a tensor may be larger than the device's memory, and in a process group each process holds only its shard of the
rows. The functions here take care of both, so that an algorithm is written for one chunk on the device.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime

TILE_MEGABYTES = 4


@dataclass(frozen=True)
class LazyRows:
    """A node tensor whose rows are `function` of the `inputs`' rows. It is computed on demand, and never stored."""

    function: Callable[..., Tensor]
    inputs: tuple[NodeTensor, ...]
    device: torch.device

    def __len__(self) -> int:
        return len(self.inputs[0])

    def __getitem__(self, rows: slice | np.ndarray | Tensor) -> Tensor:
        return self.function(*(tensor[rows].to(self.device) for tensor in self.inputs))

    def materialize(self, runtime: Runtime) -> Tensor:
        return map_row_chunks(lambda rows: rows, self, runtime=runtime, width=self[:0].shape[1])


type NodeTensor = Tensor | LazyRows


def concat_columns(*chunks: Tensor) -> Tensor:
    return chunks[0] if len(chunks) == 1 else torch.cat(chunks, 1)


def _count_rows(rows: Any) -> int:
    return len(rows) if isinstance(rows, LazyRows) else rows.shape[0]


def map_row_chunks(
    function: Callable[..., Tensor], *inputs: Any, runtime: Runtime, width: int = 0, out: Tensor | None = None
) -> Tensor:
    """Apply `function` to each chunk of the inputs' rows, and return the results as one tensor.

    Args:
        inputs: node tensors or `DeviceFeatures`, whose chunks arrive on the device, or NumPy arrays.
        width: the number of columns of the widest intermediate result. By default that of the first input.
        out: the tensor to write to. It may be one of the inputs.
    """
    row_count = _count_rows(inputs[0])
    tiles = runtime.split_into_tiles(row_count, max(1, width or inputs[0].shape[1]), TILE_MEGABYTES)
    for rows in tiles or [slice(0, 0)]:
        chunks = (array[rows] for array in inputs)
        result = function(*(runtime.to_device(chunk) if isinstance(chunk, Tensor) else chunk for chunk in chunks))
        if out is None and len(tiles) <= 1:
            return result
        out = runtime.allocate(row_count, result.shape[1]) if out is None else out
        out[rows] = result
    assert out is not None
    return out


def map_all_nodes(function: Callable[..., Tensor], *inputs: Any, shape: tuple[int, int], **options: Any) -> Tensor:
    """Do what `map_row_chunks` does on each process's shard, and return the rows of all nodes, of that `shape`."""
    runtime: Runtime = options["runtime"]
    output = allocate_for_all_nodes(*shape, runtime)
    local_nodes = runtime.process_group.get_local_shard(len(output))
    map_row_chunks(function, *inputs, out=output[local_nodes], **options)
    return runtime.process_group.all_gather_rows(output)


def update_row_chunks(function: Callable[..., None], *tensors: Tensor, runtime: Runtime, width: int) -> None:
    """Call `function(rows, *chunks)` for each chunk of rows on the device. It modifies the chunks in place."""
    for rows in runtime.split_into_tiles(len(tensors[0]), width, megabytes=1):
        stored_chunks = [tensor[rows] for tensor in tensors]
        chunks = [runtime.to_device(chunk) for chunk in stored_chunks]
        function(rows, *chunks)
        for stored_chunk, chunk in zip(stored_chunks, chunks, strict=True):
            if stored_chunk.device != chunk.device:
                stored_chunk.copy_(chunk)


def load_columns(tensor: Tensor, columns: slice, runtime: Runtime) -> Tensor:
    """Return all rows of some columns as a contiguous float32 tensor on the device. It may be `tensor` itself."""
    return runtime.to_device(tensor[:, columns]).float().contiguous()


def map_column_chunks(
    function: Callable[[Tensor], Tensor],
    tensor: Tensor,
    column_slices: list[slice],
    runtime: Runtime,
    out: Tensor | None = None,
) -> Tensor:
    """Apply a function that treats each column independently, as propagation does. `out` may be `tensor`."""
    for columns in column_slices or [slice(0, 0)]:
        result = function(load_columns(tensor, columns, runtime))
        if out is None and len(column_slices) <= 1:
            return runtime.store_or_spill(result)
        out = runtime.allocate(len(result), tensor.shape[1]) if out is None else out
        out[:, columns] = result
        # The next chunk needs its memory.
        del result
    assert out is not None
    return out


def take_rows(tensor: Tensor, rows: np.ndarray, runtime: Runtime) -> Tensor:
    """Return `tensor[rows]` for any number of local rows. Ascending `rows` read a memory-mapped tensor sequentially."""
    return map_row_chunks(
        lambda chunk: _index_rows(tensor, chunk, runtime), rows, runtime=runtime, width=tensor.shape[1]
    )


def gather_rows(tensor: NodeTensor, nodes: np.ndarray, node_count: int, runtime: Runtime) -> Tensor:
    """Return the rows of a few `nodes` on the device, whichever process holds them. All processes must call it."""
    group = runtime.process_group
    if group.size == 1:
        return _index_rows(tensor, nodes, runtime)
    local_nodes = group.get_local_shard(node_count)
    local_positions = np.flatnonzero((nodes >= local_nodes.start) & (nodes < local_nodes.stop))
    local_rows = _index_rows(tensor, nodes[local_positions] - local_nodes.start, runtime)
    rows = local_rows.new_zeros(len(nodes), local_rows.shape[1])
    rows[runtime.to_device(local_positions)] = local_rows
    group.all_reduce_sum(rows)
    return rows


def _index_rows(tensor: NodeTensor, rows: np.ndarray, runtime: Runtime) -> Tensor:
    if isinstance(tensor, LazyRows):
        return tensor[rows]
    indices = runtime.to_device(rows) if tensor.is_cuda else torch.from_numpy(rows)
    return runtime.to_device(tensor.index_select(0, indices))


def find_zero_rows(tensor: Tensor, runtime: Runtime) -> np.ndarray:
    """Return the indices of the rows that are all zeros."""
    tiles = runtime.split_into_tiles(len(tensor), tensor.shape[1]) or [slice(0, 0)]
    return torch.cat([~tensor[rows].any(1) for rows in tiles]).nonzero()[:, 0].cpu().numpy()


def sum_row_chunks(function: Callable[..., Tensor], *tensors: Tensor, runtime: Runtime) -> Tensor:
    """Return the sum of `function` over all chunks of rows, in all processes."""
    blocks = runtime.split_into_blocks(len(tensors[0]), max(1, tensors[0].shape[1])) or [slice(0, 0)]
    partial_sums = [function(*(runtime.to_device(tensor[rows]) for tensor in tensors)) for rows in blocks]
    total = torch.stack(partial_sums).sum(0)
    runtime.process_group.all_reduce_sum(total)
    return total


def allocate_for_all_nodes(node_count: int, width: int, runtime: Runtime) -> Tensor:
    """Allocate a tensor for `ProcessGroup.all_gather_rows`. A process seldom reads the rows of the others."""
    return runtime.allocate(node_count, width, spill_first=runtime.process_group.size > 1)


def copy_node_table(table: Tensor, runtime: Runtime) -> Tensor:
    """Return a copy of a table that a model stores for each node, and mostly reads sequentially."""
    return runtime.allocate(*table.shape, dtype=table.dtype, spill_first=True).copy_(table)
