"""The third control: the method's encoder as it was before its first step."""

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.probe import evaluate, sample_split
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.splits import Probe, make_splits
from gcl_core.methods.base import Architecture, Method
from gcl_core.methods.encoders import embed_graph, initialised_encoder
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.propagate import embedding_memory
from gcl_core.pipeline.stages.scores import Tables, probing_memory, summarise
from gcl_core.settings import Section

PREFIX = "control/untrained/"


def untrained_memory(sizes: Sizes) -> list[Need]:
    """The trained embeddings wait meanwhile."""
    phases = [embedding_memory(sizes)._replace(stored=0), probing_memory(sizes)]
    return [need.beside(sizes.embeddings) for need in phases]


@stage(memory=untrained_memory, seeded=True, shared=True)
def untrained(
    runtime: Runtime,
    data: Dataset,
    seen: Dataset,
    method: type[Method],
    architecture: Architecture,
    propagate: Section,
    settings: Probe,
) -> Tables:
    graph = data.graph
    if not (splits := list(map(sample_split, make_splits(graph, settings)))):
        return Tables({})
    encoder = initialised_encoder(method, seen.graph, architecture, runtime)
    if method.calibrates and graph.as_of is not None:
        embed_graph(encoder, seen.graph, None, propagate, runtime)
    z = embed_graph(encoder, graph, None, propagate, runtime)
    if not runtime.process_group.is_main_process:
        return Tables({})
    return summarise(graph, {PREFIX: evaluate([Representation.of("untrained", z)], graph, splits, runtime)})
