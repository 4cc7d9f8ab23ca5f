"""The linear probe on the embeddings and the student."""

from dataclasses import replace

import pyarrow as pa
import torch

from gcl_core.compute.linalg import sample_indices
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.metrics import count_pairs, predicted_classes
from gcl_core.evaluation.probe import Score, evaluate
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import Graph
from gcl_core.graph.splits import Probe, count_labelled, explain_unscorable, get_protocol_name, make_splits
from gcl_core.methods.base import Train
from gcl_core.methods.encoders import embed_graph
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.scores import Tables, probing_memory, summarise
from gcl_core.pipeline.stages.train import train_encoder

PLOTTED_NODES = 3000


@stage(memory=probing_memory)
def probe(
    runtime: Runtime, data: Dataset, embeddings: Embeddings, distilled: Distilled | None, settings: Probe
) -> Tables:
    """A student that an earlier run has scored is not given."""
    graph = data.graph
    scores = evaluate([embeddings.get_teacher(runtime)], graph, make_splits(graph, settings), runtime)
    return with_student(scores, distilled, graph, settings, runtime)


@stage(name="probe", memory=probing_memory, seeded=True)
def probe_supervised(
    runtime: Runtime,
    data: Dataset,
    seen: Dataset,
    structure: Result | None,
    distilled: Distilled,
    train: Train,
    settings: Probe,
) -> Tables:
    """The model has seen the first split's training labels, which other splits test on. So each trains its own."""
    graph, model = data.graph, distilled.model
    runtime = replace(runtime, checkpoint=None)
    scores = []
    splits = zip(make_splits(graph, settings), make_splits(seen.graph, settings), strict=True)
    for index, (split, as_seen) in enumerate(splits):
        encoder = model.encoder
        if index:
            encoder, _ = train_encoder(
                type(encoder), seen.graph.with_labels_of(as_seen.train), structure, train, runtime
            )
        z = embed_graph(encoder, graph, structure if graph.as_of is None else None, model.propagate_settings, runtime)
        scores += evaluate([Representation.of("teacher", z)], graph, [split], runtime)
    return with_student(scores, distilled, graph, settings, runtime)


def with_student(
    scores: list[Score], distilled: Distilled | None, graph: Graph, settings: Probe, runtime: Runtime
) -> Tables:
    """The stage's result, from the embeddings' scores on every split."""
    splits = make_splits(graph, settings)
    if not splits:
        result = Tables({})
        result.findings.notes["not_scored"] = f"No classifier was fitted: {explain_unscorable(graph, settings)}."
        return result

    by_prefix = {"probe/": scores}
    if distilled and (student := distilled.student(graph, runtime)):
        # A student that the first split's labels have shaped is sound on that split's test nodes alone.
        sound_splits = splits[:1] if distilled.model.encoder.uses_labels else splits
        by_prefix["probe/student_"] = evaluate([student], graph, sound_splits, runtime)
    elif distilled and distilled.model.embeds_features:
        by_prefix["probe/student_"] = scores
    result = summarise(graph, by_prefix)

    truth = torch.cat([score.truth for score in scores])
    outputs = torch.cat([score.outputs for score in scores])
    if graph.task == "classes":
        counts = count_pairs(truth, predicted_classes(outputs), (graph.outputs, graph.outputs)).cpu().numpy()
        result.tables["confusion"] = pa.table({"label": graph.classes, "predicted_counts": list(counts)})
    elif graph.task == "number":
        sample = sample_indices(len(truth), PLOTTED_NODES)
        result.tables["fit"] = pa.table(
            {"label": truth[sample].cpu().numpy(), "predicted": outputs[sample].cpu().numpy()}
        )
    result.findings.notes.update(
        protocol=get_protocol_name(graph, settings),
        splits=len(splits),
        test_share=len(truth) / len(splits) / count_labelled(graph),
    )
    for part, prefix in (("test", "probe/"), ("validation", "probe/val_")):
        if prefix + graph.metric not in result.findings.metrics:
            why = (
                "There are no labelled test nodes"
                if part == "test" and not len(truth)
                else f"All {part} nodes have one label"
            )
            result.findings.notes["not_scored"] = f"{why}, so there are no {part} scores."
    return result
