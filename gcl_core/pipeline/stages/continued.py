"""The first stages of a run that continues another. They take the place of reading, training and distilling."""

import copy
from dataclasses import replace

import numpy as np

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.data.sources import TableSource
from gcl_core.graph.graph import Graph
from gcl_core.heads.predict.folds import own_split
from gcl_core.methods.encoders import copied_encoder
from gcl_core.methods.known_nodes import UNKNOWN
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.changes import Changes
from gcl_core.pipeline.stages.dataset import Dataset, described, reading_memory
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.propagate import Embeddings, embedding_memory, propagate
from gcl_core.pipeline.stages.train import Trained, training_memory
from gcl_core.refresh import counts, guards
from gcl_core.refresh.drift import measure_drift
from gcl_core.refresh.earlier import Earlier
from gcl_core.refresh.reading import read_again
from gcl_core.settings import Section, Share
from gcl_core.tables.arrow import as_text


class Refresh(Section):
    # The share of the earlier nodes, edges or labels of any type that may go. More is taken for a faulty export.
    max_loss: Share = 0.25


@stage(name="dataset", memory=reading_memory)
def dataset_again(runtime: Runtime, source: TableSource, earlier: Earlier) -> Dataset:
    graph, parsed = read_again(source, earlier.model, earlier.parsed())
    return replace(described(graph), parsed=parsed)


@stage(memory=reading_memory)
def changes(runtime: Runtime, data: Dataset, earlier: Earlier, settings: Refresh) -> Changes:
    model, now = earlier.model, data.graph
    if model.known is None:
        return Changes(np.zeros(0, int), np.full(now.num_nodes, UNKNOWN), {}, findings=Findings(notes={"counted": []}))
    before, rows = model.known.graph, model.known.nodes.rows_of(now)
    places = model.known.places(rows)

    guards.check_same_target(before, now)
    guards.check_same_kind_of_ids(before, now)
    guards.check_times_go_on(before, now)
    split = own_split(now, None)
    edges, new_rows = counts.count_edges(before, now, places)
    labels = counts.count_labels(before, now, split.known if split else np.zeros(0, int), places)
    found = [*counts.count_nodes(before, now, places), *edges, *labels]
    guards.check_little_is_lost(found, settings.max_loss)

    metrics: dict[str, float] = {"changes/changed_labels": counts.count_relabelled(before, now, places)}
    for kind in dict.fromkeys(count.kind for count in found):
        metrics[f"changes/new_{kind}"] = sum(count.new for count in found if count.kind == kind)
        metrics[f"changes/removed_{kind}"] = sum(count.gone for count in found if count.kind == kind)
    notes = {
        "counted": found,
        "drifts": measure_drift(before, now, places, new_rows),
        "same_edges": counts.have_same_edges(before, now, places),
        "relabelled": bool(metrics["changes/changed_labels"] > settings.max_loss * before.labelled.sum()),
    }
    outcomes = model.baseline.outcomes if model.baseline else {}
    validated = {head: places[own.nodes] for head, own in outcomes.items()}
    return Changes(places, _clusters(earlier, before, rows), validated, findings=Findings(metrics, notes=notes))


def _clusters(earlier: Earlier, before: Graph, rows: np.ndarray) -> np.ndarray:
    table, order = earlier.clusters(), before.to_input_order(np.arange(before.num_nodes))
    clusters = np.full(before.num_nodes, UNKNOWN)
    if table is not None and as_text(table["node_id"].combine_chunks()).equals(as_text(before.node_ids.take(order))):
        clusters[order] = table["cluster"].to_numpy()
    return np.where(rows == UNKNOWN, UNKNOWN, clusters[rows])


@stage(name="train", memory=training_memory, seeded=True)
def update(runtime: Runtime, data: Dataset, earlier: Earlier, changed: Changes) -> Trained:
    """Where labels have times, the encoder may see nothing after the first of them, and so stays as it is."""
    encoder = copied_encoder(earlier.model.encoder, runtime).to(runtime.device)
    if not changed.findings.notes.get("same_edges") and data.graph.as_of is None:
        steps = earlier.model.baseline.lineage.steps if earlier.model.baseline else 0
        # Each step draws other negatives, or their errors would add up.
        runtime = replace(runtime, seed=runtime.seed + steps + 1)
        with runtime.use_seed(RandomStream.TRAINING):
            encoder.update(data.graph.with_labels_of(None), earlier.model.settings, runtime)
    return Trained(encoder.eval())


@stage(name="distill")
def keep_student(runtime: Runtime, earlier: Earlier, trained: Trained) -> Distilled:
    """It reads only a node's own columns, and the space is the same."""
    model = earlier.model
    student = model.student and copy.deepcopy(model.student).to(runtime.device)
    bare = replace(model, known=None, predictor=None, recommender=None, baseline=None)
    return Distilled(replace(bare, encoder=trained.encoder, student=student))


@stage(name="propagate", memory=embedding_memory)
def propagate_again(runtime: Runtime, data: Dataset, distilled: Distilled) -> Embeddings:
    model = distilled.model
    return propagate.function(runtime, data, None, Trained(model.encoder), model.propagate_settings, model.space)
