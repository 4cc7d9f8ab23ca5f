"""The order in which an epoch visits the nodes, and their dropout masks."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime

# Multiples of four keep a GPU's loads aligned.
CHUNK_SIZES = range(4, 65, 4)
# The work per chunk, on its community's terms and sums, takes about as long as that on this many nodes.
CHUNK_OVERHEAD = 2
# An epoch's masks start at one of this many offsets into the pool.
MASK_OFFSETS = 2**16
# The distance between the masks of consecutive chunks in the pool.
MASK_CHUNK_STRIDE = 37


@dataclass(frozen=True)
class ChunkLayout:
    """The nodes sorted by community and padded, so that each chunk of slots belongs to one community.

    A sum per community is then a small dense product per chunk, and no kernel gathers or scatters single nodes.

    Attributes:
        nodes: chunks x slots, the node in each slot. A padding slot repeats its community's last node.
        is_node: chunks x slots, False for padding.
        communities: the community of each chunk.
        community_sizes: the number of nodes in each community.
    """

    nodes: np.ndarray
    is_node: np.ndarray
    communities: np.ndarray
    community_sizes: np.ndarray

    @classmethod
    def from_communities(cls, nodes: np.ndarray, node_communities: np.ndarray) -> ChunkLayout:
        """`node_communities` has an element for each of the `nodes`."""
        sizes = np.bincount(node_communities)
        chunk_size = min(CHUNK_SIZES, key=lambda size: np.ceil(sizes / size).sum() * (size + CHUNK_OVERHEAD))
        chunk_counts = -(-sizes // chunk_size)
        communities = np.repeat(np.arange(len(sizes)), chunk_counts)
        chunk_in_community = np.arange(len(communities)) - (chunk_counts.cumsum() - chunk_counts)[communities]
        stops = sizes.cumsum()[communities, None]
        starts = stops - sizes[communities, None] + chunk_size * chunk_in_community[:, None]
        positions = starts + np.arange(chunk_size)
        # NumPy has a radix sort for 16-bit integers.
        sorted_nodes = nodes[node_communities.astype(np.int16).argsort(kind="stable")]
        return cls(sorted_nodes[np.minimum(positions, stops - 1)], positions < stops, communities, sizes)


class DropoutMasks:
    """Masks that are overlapping windows of one random pool, so an epoch neither draws nor stores one per entry."""

    def __init__(self, rate: float, layout: ChunkLayout, dim: int, runtime: Runtime) -> None:
        chunk_count, chunk_size = layout.nodes.shape
        pool_size = MASK_OFFSETS + chunk_count * MASK_CHUNK_STRIDE + chunk_size * dim
        # Drawn on the CPU, so that every device trains with the same masks.
        self.pool = runtime.to_device((torch.rand(pool_size) >= rate) / (1 - rate))
        self.chunk_shape = chunk_size, dim
        self.offset = 0

    def redraw(self) -> None:
        self.offset = int(torch.randint(MASK_OFFSETS, ()))

    def __getitem__(self, chunks: slice) -> Tensor:
        """Return a view of shape chunks x slots x dim."""
        shape = chunks.stop - chunks.start, *self.chunk_shape
        strides = MASK_CHUNK_STRIDE, self.chunk_shape[1], 1
        return self.pool.as_strided(shape, strides, self.offset + chunks.start * MASK_CHUNK_STRIDE)
