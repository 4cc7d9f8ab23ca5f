"""Representations that need no training. A method has to beat them to have learned anything."""

from collections.abc import Iterable, Iterator

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.csr import to_dense
from gcl_core.compute.runtime import Runtime
from gcl_core.data.signatures import WIDTH, signatures
from gcl_core.data.snapshots import by_snapshot
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.device_graph import DeviceAdjacency, DeviceFeatures
from gcl_core.graph.graph import Graph
from gcl_core.ops.node_tensors import map_row_chunks
from gcl_core.ops.propagation import make_walk_propagator

HOP_COUNTS = (1, 3, 10)


def raw_features(graph: Graph, runtime: Runtime) -> Representation:
    features = DeviceFeatures.from_features(graph.x, runtime)
    return Representation("raw", graph.num_features, lambda nodes: to_dense(features[nodes]))


def nothing(runtime: Runtime) -> Representation:
    """A probe on it makes the trivial guess: the commonest class or tags, or the mean."""
    return Representation("trivial", 1, lambda nodes: torch.zeros(len(nodes), 1, device=runtime.device))


def edges_alone(graph: Graph, runtime: Runtime) -> Representation:
    """Random signs averaged over near and far neighborhoods, much as in FastRP (Chen et al., 2019)."""
    if graph.as_of is None:
        return Representation("edges", WIDTH, signatures(graph, runtime)[0].__getitem__)
    return Representation.of(
        "edges", by_snapshot(graph, lambda past: signatures(past, runtime)[0].materialize(runtime))
    )


def propagated_features(graph: Graph, runtime: Runtime) -> Iterator[Representation]:
    """Sᵏx for a few k, and [x, Sx]. They may share one buffer, so use each before asking for the next."""
    powers: Iterable[Tensor] = _iterate_powers(graph, runtime)
    if graph.as_of is not None:

        def concat_powers(snapshot: Graph) -> Tensor:
            return torch.cat([power.clone() for power in _iterate_powers(snapshot, runtime)], 1)

        powers = by_snapshot(graph, concat_powers).chunk(len(HOP_COUNTS), 1)
    for hop_count, power in zip(HOP_COUNTS, powers, strict=True):
        propagated = Representation.of(f"S^{hop_count} x", power)
        yield propagated
        if hop_count == 1:
            yield _concat_representations("[x, Sx]", raw_features(graph, runtime), propagated, runtime.device)


def _iterate_powers(graph: Graph, runtime: Runtime) -> Iterator[Tensor]:
    propagator = make_walk_propagator(DeviceAdjacency(graph.adjacency, runtime))
    power = runtime.allocate(*graph.x.shape)
    map_row_chunks(to_dense, DeviceFeatures.from_features(graph.x, runtime), runtime=runtime, out=power)
    for hop_count in np.diff(HOP_COUNTS, prepend=0).tolist():
        yield propagator.propagate(power, hop_count, out=power)


def _concat_representations(
    name: str, left: Representation, right: Representation, device: torch.device
) -> Representation:
    def concat_rows(nodes: np.ndarray) -> Tensor:
        return torch.cat([left.rows(nodes), right.rows(nodes).to(device)], 1)

    return Representation(name, left.width + right.width, concat_rows)
