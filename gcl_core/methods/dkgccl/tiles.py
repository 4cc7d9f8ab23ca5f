"""The features of a `ChunkLayout`, split into the tiles that an epoch works on.

Shapes: c chunks of s slots, dimension d, and v views.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from torch import Tensor

from gcl_core.compute.csr import store_or_spill_matrix, transpose_csr
from gcl_core.compute.runtime import FLOAT_BYTES
from gcl_core.compute.spill import make_slices
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.methods.dkgccl.layout import ChunkLayout

TILE_MEGABYTES = 2
# A group has enough tiles for this many entries per feature. With fewer, adding up the groups' weight gradients would
# take longer than computing them.
MIN_ENTRIES_PER_FEATURE = 20


class Activations(NamedTuple):
    """What a tile's backward pass needs: the LayerNorm's input (c x s x v x d) and statistics, and φ (c x s x d)."""

    dropped: Tensor
    norm_statistics: tuple[Tensor, ...]
    phi: Tensor


@dataclass
class Tile:
    """Consecutive chunks of the layout.

    Attributes:
        communities: the community of each chunk.
        slot_weights: c x 1 x s, which is 1 for a node and 0 for padding.
        x: the scaled features, with a row per slot.
        activations: those of the current epoch, if `keeps_activations`.
    """

    chunks: slice
    communities: Tensor
    slot_weights: Tensor
    x: Tensor
    keeps_activations: bool
    activations: Activations | None = None


class TileGroup(NamedTuple):
    """Consecutive tiles whose weight gradient is one product with `x_transposed`."""

    tiles: list[Tile]
    x_transposed: Tensor


def build_tile_groups(
    layout: ChunkLayout, features: DeviceFeatures, to_inputs: Callable[[Tensor], Tensor], width: int
) -> list[TileGroup]:
    """Return the tile groups of this process's shard of the chunks, for projections of `width` columns."""
    runtime = features.runtime
    chunk_count, chunk_size = layout.nodes.shape
    shard = runtime.process_group.get_local_shard(chunk_count)
    tile_chunks = runtime.split_into_tiles(shard.stop - shard.start, chunk_size * width, TILE_MEGABYTES)
    if not tile_chunks:
        return []
    features = features.select_rows(layout.nodes[shard].ravel())
    communities = runtime.to_device(layout.communities[shard])
    slot_weights = runtime.to_device(layout.is_node[shard, None]).float()
    chunks_in_memory = runtime.block_bytes // (FLOAT_BYTES * chunk_size * width)

    def load_features(start: int, stop: int) -> Tensor:
        return to_inputs(features[start * chunk_size : stop * chunk_size])

    def build_tile(chunks: slice) -> Tile:
        x = store_or_spill_matrix(load_features(chunks.start, chunks.stop), runtime)
        layout_chunks = slice(shard.start + chunks.start, shard.start + chunks.stop)
        return Tile(layout_chunks, communities[chunks], slot_weights[chunks], x, chunks.stop <= chunks_in_memory)

    def build_group(chunk_slices: list[slice]) -> TileGroup:
        tiles = list(map(build_tile, chunk_slices))
        x = tiles[0].x if len(tiles) == 1 else load_features(chunk_slices[0].start, chunk_slices[-1].stop)
        x_transposed = transpose_csr(x) if x.is_sparse_csr else x.T
        is_view_of_tile = len(tiles) == 1 and not x.is_sparse_csr
        return TileGroup(tiles, x_transposed if is_view_of_tile else store_or_spill_matrix(x_transposed, runtime))

    entries_per_tile = max(1, features.entry_count // len(tile_chunks))
    tiles_per_group = -(-MIN_ENTRIES_PER_FEATURE * features.shape[1] // entries_per_tile)
    tiles_per_group = max(1, min(tiles_per_group, chunks_in_memory // tile_chunks[0].stop))
    return [build_group(tile_chunks[group]) for group in make_slices(len(tile_chunks), tiles_per_group)]
