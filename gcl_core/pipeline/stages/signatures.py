"""For a method that needs features, on a graph that has none."""

from dataclasses import replace

from gcl_core.compute.runtime import Runtime, estimate_hop_elements
from gcl_core.data.edge_features import with_edge_features
from gcl_core.data.signatures import BITS, WIDTH
from gcl_core.data.snapshots import graph_at
from gcl_core.graph.feature_spec import Signatures
from gcl_core.pipeline.memory import SMALLER, Need, Sizes
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.dataset import Dataset


def signing_memory(sizes: Sizes, copies: int) -> Need:
    """With so many copies of the signatures."""
    nodes = sizes.shape.nodes
    return Need(
        estimate_hop_elements(nodes, BITS, copies=2), SMALLER, copies * WIDTH * nodes + sizes.shape.adjacency_words
    )


@stage(memory=lambda sizes: signing_memory(sizes, copies=3))
def signatures(runtime: Runtime, data: Dataset) -> Dataset:
    assert data.graph.spec is not None
    spec = data.graph.spec.model_copy(update={"signatures": Signatures()})
    graph = replace(data.graph, spec=spec)
    if spec.history_end is not None:
        graph = replace(graph, spec=graph_at(graph, spec.history_end)[0].spec)
    return Dataset(with_edge_features(graph))
