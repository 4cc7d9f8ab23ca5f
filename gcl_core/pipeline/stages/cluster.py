"""k-means on the embeddings and the student."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

import numpy as np
from pydantic import Field

from gcl_core.compute.runtime import Runtime
from gcl_core.data.parquet import NodeRows
from gcl_core.evaluation.clustering import AXES, Clustering, continued, k_means
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import Graph
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.changes import Changes
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.settings import Section

UNLABELLED_CLUSTERS = 10


class Cluster(Section):
    starts: Annotated[int, Field(ge=1, le=1000)] = 5
    # 0 means the number of classes, or UNLABELLED_CLUSTERS.
    k: Annotated[int, Field(ge=0, le=10_000)] = 0


@dataclass(frozen=True)
class Clusters(Result):
    rows: NodeRows
    cluster: np.ndarray

    def write(self, folder: Path) -> None:
        self.rows.write(folder / "clusters.parquet", "cluster", self.cluster)


def _memory(sizes: Sizes) -> Need:
    return Need(2 * sizes.block, arrays=sizes.embeddings + AXES * sizes.shape.nodes)


@stage(memory=_memory, seeded=True)
def cluster(
    runtime: Runtime,
    data: Dataset,
    embeddings: Embeddings,
    distilled: Distilled,
    settings: Cluster,
    changes: Changes | None = None,
) -> Clusters:
    """Each type of node apart, since the types would otherwise be the clusters. The labelled type's come first."""
    graph = data.graph
    if changes and _go_on(graph, changes.clusters, settings.k):
        types = [rows for rows in graph.type_rows if rows.stop > rows.start]
        parts = [
            continued(embeddings.get_teacher(runtime).of_nodes(rows), changes.clusters[rows], runtime) for rows in types
        ]
        return Clusters(embeddings.rows, np.concatenate(parts, dtype=np.int32))
    has_classes = graph.task == "classes" and len(graph.classes) > 1
    # Agreement with the labels says nothing of embeddings that those labels have shaped.
    scored = has_classes and not distilled.model.encoder.uses_labels
    labels = graph.labels if scored else graph.with_labels_of(None).labels

    def clustered(z: Representation, rows: slice, assign: bool = True) -> Clustering:
        usual = len(graph.classes) if has_classes and rows == graph.main_rows else UNLABELLED_CLUSTERS
        return k_means(z.of_nodes(rows), labels[rows], settings.k or usual, settings.starts, runtime, assign)

    clusterings = {"cluster/": clustered(embeddings.get_teacher(runtime), graph.main_rows)}
    assignment = np.zeros(graph.num_nodes, np.int32)
    assignment[graph.main_rows] = clusterings["cluster/"].assignment
    for rows in graph.type_rows:
        if rows != graph.main_rows and rows.stop > rows.start:
            assignment[rows] = assignment.max() + 1 + clustered(embeddings.get_teacher(runtime), rows).assignment
    if scored and (student := distilled.student(graph, runtime)):
        clusterings["cluster/student_"] = clustered(student, graph.main_rows, assign=False)
    findings = Findings()
    for prefix, clustering in clusterings.items():
        for name, by_start in clustering.scores.items():
            findings.metrics[prefix + name] = float(np.mean(by_start))
            findings.metrics[f"{prefix}{name}_std"] = float(np.std(by_start))
            findings.series[f"{prefix}{name}_by_start"] = by_start
    return Clusters(embeddings.rows, assignment, findings=findings)


def _go_on(graph: Graph, earlier: np.ndarray, k: int) -> bool:
    """Whether the earlier run's clusters are known, and are as many as are asked for."""
    is_known = all((earlier[rows] >= 0).any() for rows in graph.type_rows if rows.stop > rows.start)
    return is_known and k in (0, earlier[graph.main_rows].max() + 1)
