"""The controls that no method or seed affects: raw features, propagation, the edges alone, and the trivial guess."""

from gcl_core.compute.runtime import Runtime, estimate_hop_elements
from gcl_core.data.signatures import WIDTH
from gcl_core.evaluation.controls import HOP_COUNTS, edges_alone, nothing, propagated_features, raw_features
from gcl_core.evaluation.probe import evaluate, sample_split
from gcl_core.graph.graph import Graph
from gcl_core.graph.splits import Probe, make_splits
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.scores import Tables, probe_words, summarise
from gcl_core.pipeline.stages.signatures import signing_memory


def _memory(sizes: Sizes) -> list[Need]:
    """The propagated features are dense, and [x, Sx] is twice as wide as they are."""
    shape = sizes.shape
    if not shape.classes:
        return [Need(0, arrays=sizes.embeddings)]
    copies = 1 + 2 * len(HOP_COUNTS) * shape.label_times
    smoothed = copies * shape.nodes * shape.features + shape.adjacency_words
    signing = signing_memory(sizes, 1 + 2 * shape.label_times)
    phases = [
        Need(
            max(estimate_hop_elements(shape.nodes, shape.features, 2), probe_words(sizes, 2 * shape.features)),
            arrays=smoothed,
        ),
        signing._replace(words=max(signing.words, probe_words(sizes, WIDTH))),
    ]
    remedy = "Stop before it, with --until probe"
    return [need.beside(sizes.embeddings)._replace(remedy=remedy, on_device=True) for need in phases]


@stage(memory=_memory)
def controls(runtime: Runtime, data: Dataset, settings: Probe) -> Tables:
    graph = data.graph
    if not (splits := list(map(sample_split, make_splits(graph, settings)))):
        return Tables({})
    scores = {}
    if not _only_degrees(graph):
        scores["control/raw/"] = evaluate([raw_features(graph, runtime)], graph, splits, runtime)
        scores["control/propagation/"] = evaluate(propagated_features(graph, runtime), graph, splits, runtime)
    scores["control/edges/"] = evaluate([edges_alone(graph, runtime)], graph, splits, runtime)
    scores["control/trivial/"] = evaluate([nothing(runtime)], graph, splits, runtime)
    return summarise(graph, scores)


def _only_degrees(graph: Graph) -> bool:
    return graph.spec is not None and graph.spec.structural and not graph.spec.edges
