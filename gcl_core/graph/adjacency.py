"""Building the symmetric adjacency from an edge list, by an external merge sort on the active runtime's device."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp
import torch
from numpy.typing import DTypeLike
from torch import Tensor

from gcl_core.compute.runtime import Runtime, get_active_runtime
from gcl_core.compute.sorting import sort_keys, sum_by_index
from gcl_core.compute.sparse import stack_row_blocks
from gcl_core.compute.spill import make_slices
from gcl_core.errors import GclError
from gcl_core.graph.conventions import Repeats

MAX_NODES = 2**31 - 1
MAX_WEIGHT = float(np.finfo(np.float32).max)
# key = row << 32 | column << 1 | is_reverse, where is_reverse marks the reverse of a listed edge.
ROW_SHIFT = 32
COLUMN_MASK = 2**31 - 1
# This many keys of each sorted run determine where to split the rows into blocks of equal size.
SAMPLES_PER_CHUNK = 1024

# Sources, targets and optional weights.
type EdgeList = tuple[np.ndarray | Tensor, np.ndarray | Tensor, np.ndarray | Tensor | None]


class DirectedEdges(NamedTuple):
    keys: Tensor
    weights: Tensor | None

    def slice_edges(self, start: int, stop: int) -> DirectedEdges:
        return DirectedEdges(self.keys[start:stop], None if self.weights is None else self.weights[start:stop])

    def sort(self) -> DirectedEdges:
        if self.weights is None:
            return DirectedEdges(sort_keys(self.keys), None)
        keys, order = self.keys.sort(stable=True)
        return DirectedEdges(keys, self.weights.index_select(0, order))


def build_adjacency(
    source: np.ndarray, target: np.ndarray, node_count: int, weight: np.ndarray | None = None, repeats: Repeats = "max"
) -> sp.csr_array:
    """Return the symmetric adjacency of an edge list, without self-loops and edges of weight 0.

    With `repeats="sum"`, the weights of a pair's rows add up in each direction, and the larger direction counts. So an
    edge has the same weight whether it is listed in one direction or in both.
    """
    if len(source) and not 0 <= min(source.min(), target.min()) <= max(source.max(), target.max()) < node_count:
        raise GclError(f"An edge names a node outside 0 to {node_count - 1}.")
    if weight is not None and len(weight) and not 0 <= weight.min() <= weight.max() <= MAX_WEIGHT:
        index = int(((weight >= 0) & (weight <= MAX_WEIGHT)).argmin())
        raise GclError(f"Edge {index} has weight {weight[index]}. Weights must be finite in float32, and not negative.")
    runtime = get_active_runtime()
    slices = make_slices(len(source), max(1, runtime.chunk_entries // 2)) or [slice(0, 0)]
    chunks = ((source[rows], target[rows], None if weight is None else weight[rows]) for rows in slices)
    return build_adjacency_from_chunks(chunks, node_count, len(source), repeats, runtime)


def build_adjacency_from_chunks(
    chunks: Iterable[EdgeList], node_count: int, max_edge_count: int, repeats: Repeats, runtime: Runtime
) -> sp.csr_array:
    """Do what `build_adjacency` does, for a valid edge list that arrives in one or more chunks."""
    if node_count > MAX_NODES:
        raise GclError(f"The graph has {node_count:,} nodes; the limit is {MAX_NODES:,}.")
    sorted_chunks = runtime.map_chunks(lambda chunk: _encode_both_directions(chunk, runtime).sort(), chunks)
    runs = _store_runs(sorted_chunks, 2 * max_edge_count, runtime)

    def merge_block(rows_and_runs: tuple[slice, list[DirectedEdges]]) -> sp.csr_array:
        rows, block_runs = rows_and_runs
        return _build_block(_merge_runs(block_runs, runtime), rows, node_count, repeats)

    blocks = runtime.map_chunks(merge_block, _split_runs_by_row(runs, node_count, runtime))
    return stack_row_blocks(blocks, sum(len(run.keys) for run in runs))


def _encode_both_directions(edges: EdgeList, runtime: Runtime) -> DirectedEdges:
    source, target = (runtime.to_device(_to_dtype(ends, np.int32)).long() for ends in edges[:2])
    weights = None if edges[2] is None else runtime.to_device(_to_dtype(edges[2], np.float32))
    is_kept = source != target if weights is None else (source != target) & (weights > 0)
    if not is_kept.all():
        kept = is_kept.nonzero()[:, 0]
        source, target = source.index_select(0, kept), target.index_select(0, kept)
        weights = None if weights is None else weights.index_select(0, kept)
    keys = source.new_empty(2, len(source))
    torch.add(source << ROW_SHIFT, target, alpha=2, out=keys[0])
    torch.add(target << ROW_SHIFT, source, alpha=2, out=keys[1]).add_(1)
    return DirectedEdges(keys.view(-1), None if weights is None else weights.repeat(2))


def _to_dtype(array: np.ndarray | Tensor, dtype: DTypeLike) -> np.ndarray | Tensor:
    """Convert before uploading: PyTorch supports neither NumPy's wide unsigned types nor negative strides."""
    return array if isinstance(array, Tensor) else np.ascontiguousarray(array, dtype)


def _store_runs(sorted_chunks: Iterable[DirectedEdges], max_key_count: int, runtime: Runtime) -> list[DirectedEdges]:
    """Copy the sorted chunks into one allocation, which spills if it is too large."""
    storage, runs, key_count = None, [], 0
    for keys, weights in sorted_chunks:
        storage = storage or DirectedEdges(
            runtime.allocate(max_key_count, dtype=keys.dtype),
            None if weights is None else runtime.allocate(max_key_count),
        )
        run = storage.slice_edges(key_count, key_count + len(keys))
        run.keys.copy_(keys)
        if run.weights is not None and weights is not None:
            run.weights.copy_(weights)
        runs.append(run)
        key_count += len(keys)
    return runs


def _split_runs_by_row(
    runs: list[DirectedEdges], node_count: int, runtime: Runtime
) -> Iterator[tuple[slice, list[DirectedEdges]]]:
    """Yield blocks of rows, each with its slice of every run."""
    if len(runs) == 1:
        yield slice(0, node_count), runs
        return
    stride = max(1, runtime.chunk_entries // SAMPLES_PER_CHUNK)
    sample = sort_keys(torch.cat([run.keys[::stride] for run in runs]))
    first_rows = (sample[:: runtime.chunk_entries // stride] >> ROW_SHIFT).tolist()
    row_bounds = sorted({0, node_count, *first_rows})
    key_bounds = torch.tensor(row_bounds, device=sample.device) << ROW_SHIFT
    offsets = torch.stack([torch.searchsorted(run.keys, key_bounds) for run in runs], 1).tolist()  # bounds x runs
    for rows, (starts, stops) in zip(pairwise(row_bounds), pairwise(offsets), strict=True):
        yield slice(*rows), list(map(DirectedEdges.slice_edges, runs, starts, stops, strict=True))


def _merge_runs(runs: list[DirectedEdges], runtime: Runtime) -> DirectedEdges:
    keys = runtime.to_device(torch.cat([run.keys for run in runs]))
    weight_runs = [run.weights for run in runs if run.weights is not None]
    merged = DirectedEdges(keys, runtime.to_device(torch.cat(weight_runs)) if weight_runs else None)
    return merged if len(runs) == 1 else merged.sort()


def _build_block(edges: DirectedEdges, rows: slice, node_count: int, repeats: Repeats) -> sp.csr_array:
    """Merge the repeats among sorted edges, and return their rows on the host."""
    keys, weights = edges
    if repeats == "sum" and weights is None:
        keys, weights = keys.unique_consecutive(return_counts=True)
    elif repeats == "sum" and weights is not None:
        keys, groups = keys.unique_consecutive(return_inverse=True)
        weights = sum_by_index(groups, weights.double(), len(keys))
    if weights is None:
        pairs = (keys >> 1).unique_consecutive()
        data = np.ones(len(pairs), np.float32)
    else:
        pairs, groups = (keys >> 1).unique_consecutive(return_inverse=True)
        maxima = torch.zeros(len(pairs), device=pairs.device).scatter_reduce_(0, groups, weights.float(), "amax")
        data = maxima.cpu().numpy()
    first_pairs = torch.arange(rows.start, rows.stop + 1, device=pairs.device) << (ROW_SHIFT - 1)
    indptr = torch.searchsorted(pairs, first_pairs, out_int32=True)
    indices = pairs.bitwise_and_(COLUMN_MASK).int()
    return sp.csr_array((data, indices.cpu().numpy(), indptr.cpu().numpy()), shape=(rows.stop - rows.start, node_count))
