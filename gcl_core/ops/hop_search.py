"""Each node's k nearest nodes by hops: a breadth-first search that stops at k, for many sources at once."""

import numpy as np
import scipy.sparse as sp

from gcl_core.compute.runtime import Runtime
from gcl_core.compute.spill import make_slices

NONE = -1
UNSEEN, SEEN = np.iinfo(np.int32).max, -1
TABLE_ENTRIES = 2**25
MAX_SOURCES = 256


def find_hop_neighbors(adjacency: sp.csr_array, k: int, runtime: Runtime) -> np.ndarray:
    """Return nodes x k neighbors, nearest first, padded with NONE in a small component. The seed breaks ties."""
    nodes = adjacency.shape[0]
    k = max(1, min(k, nodes - 1))
    rng = np.random.default_rng(runtime.seed)
    sources = min(max(1, TABLE_ENTRIES // nodes), MAX_SOURCES)
    marks = np.full(sources * nodes, UNSEEN, np.int32)
    out = np.empty((nodes, k), np.int32)
    for rows in make_slices(nodes, sources):
        out[rows] = _search(adjacency, np.arange(rows.start, rows.stop), k, marks, rng)
        runtime.progress(rows.stop, nodes)
    return out


def _enumerate_segments(lengths: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For consecutive segments of these lengths, return each element's segment and its offset in it."""
    segment = np.repeat(np.arange(len(lengths)), lengths)
    return segment, np.arange(len(segment)) - (lengths.cumsum() - lengths)[segment]


def _search(
    adjacency: sp.csr_array, sources: np.ndarray, k: int, marks: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """`marks` has an entry per source and node. It is UNSEEN throughout before and after."""
    nodes, count = adjacency.shape[0], len(sources)
    queue = np.full((count, k + 1), NONE, np.int32)
    queue[:, 0] = sources
    head, size = np.zeros(count, int), np.ones(count, int)
    touched = [np.arange(count) * nodes + sources]
    marks[touched[0]] = SEEN
    while (waiting := np.where(size <= k, size - head, 0)).any():
        owner, offset = _enumerate_segments(waiting)
        node = queue[owner, head[owner] + offset]
        first, degree = adjacency.indptr[node], adjacency.indptr[node + 1] - adjacency.indptr[node]
        # k + 1 of a hub's neighbors fill any queue, and a round follows only about as many edges as fit into it.
        follow = degree.clip(max=k + 1)
        before = follow.cumsum() - follow
        now = before - before[np.arange(len(node)) - offset] <= (k - size[owner]).clip(min=k // 4)
        owner, first, degree, follow = owner[now], first[now], degree[now], follow[now]
        head += np.bincount(owner, minlength=count)
        entry, step = _enumerate_segments(follow)
        rotation = rng.integers(2**31, size=len(owner))
        reached = adjacency.indices[first[entry] + (rotation[entry] + step) % degree[entry]]
        owner = owner[entry]
        # A node reached twice in this round counts where it came first.
        cell = owner * nodes + reached
        position = np.arange(len(reached), dtype=np.int32)
        np.minimum.at(marks, cell, position)
        new = np.flatnonzero(marks[cell] == position)
        touched.append(cell[new])
        marks[touched[-1]] = SEEN
        added = np.bincount(owner[new], minlength=count)
        owner, offset = _enumerate_segments(added)
        fits = (slot := size[owner] + offset) <= k
        queue[owner[fits], slot[fits]] = reached[new[fits]]
        size = (size + added).clip(max=k + 1)
    marks[np.concatenate(touched)] = UNSEEN
    return queue[:, 1:]
