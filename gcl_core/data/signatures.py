"""Features from the edges alone: for methods that need features on a graph that has none, and as a control."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.data.hashed_ids import hashed_ids
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.graph.graph import Graph
from gcl_core.ops.node_tensors import LazyRows, map_row_chunks
from gcl_core.ops.propagation import make_walk_propagator

HASH_KEYS = ("gcl signature 01", "gcl signature 02")
HOP_COUNTS = (2, 8)
BITS = 64 * len(HASH_KEYS)
WIDTH = len(HOP_COUNTS) * BITS


def signatures(graph: Graph, runtime: Runtime, centres: list[float] | None = None) -> tuple[LazyRows, list[float]]:
    """Random signs, hashed from the ids and averaged over near and far neighbourhoods. Also returns their centres.

    Nodes that share neighbours get alike features, and an id gives the same signs in every graph. Without `centres`,
    this graph's own are taken out.
    """
    hashes = hashed_ids(graph, HASH_KEYS).view(np.uint8)
    operator = make_walk_propagator(DeviceAdjacency(graph.adjacency, runtime).without_sharding())
    means = [runtime.allocate(graph.num_nodes, BITS) for _ in HOP_COUNTS]
    found = torch.tensor(centres).view(-1, BITS) if centres else torch.empty(len(HOP_COUNTS), BITS)
    for columns in runtime.split_columns(graph.num_nodes, BITS, copies=2):
        signal, spare = _signs(hashes, columns, runtime), None
        for index, hops in enumerate(np.diff(HOP_COUNTS, prepend=0).tolist()):
            for _ in range(hops):
                signal, spare = operator.spmm(signal, spare), signal
            if not centres:
                found[index, columns] = signal.mean(0)
            means[index][:, columns] = signal.sub_(found[index, columns].to(signal.device))
        del signal, spare
    return LazyRows(_standardised, tuple(means), runtime.device), found.flatten().tolist()


def _signs(hashes: np.ndarray, bits: slice, runtime: Runtime) -> Tensor:
    # The eight signs of each value of a byte, with the most significant bit first.
    signs_by_byte = runtime.to_device(np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1)).float() * 2 - 1

    def signs(hashes: np.ndarray) -> Tensor:
        return F.embedding(runtime.to_device(hashes).int(), signs_by_byte).flatten(1)[:, bits]

    out = torch.empty(len(hashes), bits.stop - bits.start, device=runtime.device)
    return map_row_chunks(signs, hashes, runtime=runtime, width=BITS, out=out)


def _standardised(*means: Tensor) -> Tensor:
    return torch.cat([mean / (mean.norm(dim=1, keepdim=True).square() / BITS + 1e-12).sqrt() for mean in means], 1)
