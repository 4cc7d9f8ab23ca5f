"""A run's three pictures."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from gcl_core.compute.linalg import sample_indices
from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.clustering import principal_coordinates
from gcl_core.graph.graph import UNLABELLED, Graph
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.scores import Tables
from gcl_core.reports import figures
from gcl_core.reports.labels import compared

POINTS = 3000


@dataclass(frozen=True)
class Plots(Result):
    figures: dict[str, Figure]

    def write(self, folder: Path) -> None:
        for name, figure in self.figures.items():
            figure.savefig(folder / f"{name}.png")


@stage()
def plots(
    runtime: Runtime, data: Dataset, embeddings: Embeddings, probe: Tables, controls: Tables, untrained: Tables
) -> Plots:
    graph = data.graph
    drawn = {"embeddings": _scatter(graph, embeddings, runtime)}
    findings = Findings.merged(result.findings for result in (probe, controls, untrained))
    if f"probe/{graph.metric}" in findings.metrics:
        scores = {
            label: (findings.metrics[prefix + graph.metric], findings.metrics[f"{prefix}{graph.metric}_std"])
            for prefix, label in compared(findings, graph.metric).items()
        }
        drawn["controls"] = figures.comparison(scores, graph.metric)
        if graph.task == "classes":
            counts = probe.tables["confusion"]["predicted_counts"]
            drawn["confusion"] = figures.confusion(np.stack(counts.to_numpy()), graph.classes)
        elif graph.task == "number":
            drawn["fit"] = figures.fit(*(column.to_numpy() for column in probe.tables["fit"].columns))
    return Plots(drawn)


def _scatter(graph: Graph, embeddings: Embeddings, runtime: Runtime) -> Figure:
    """Of the labelled type by its labels, or without labels of all nodes by their types."""
    by_type = len(graph.types) > 1 and not graph.labelled.any()
    nodes = np.arange(graph.num_nodes)[slice(None) if by_type else graph.main_rows]
    nodes = nodes[sample_indices(len(nodes), POINTS)]
    points = principal_coordinates(embeddings.get_teacher(runtime), nodes, 2, runtime).cpu().numpy()
    if by_type:
        return figures.scatter(points, graph.type_index[nodes], [node_type.name for node_type in graph.types])
    if graph.task == "number":
        return figures.shaded_scatter(points, graph.labels[nodes])
    if graph.task == "classes":
        return figures.scatter(points, graph.labels[nodes], graph.classes)
    rarest_tag = (graph.labels[nodes] / graph.labels.sum(0).clip(min=1)).argmax(1)
    return figures.scatter(points, np.where(graph.labelled[nodes], rarest_tag, UNLABELLED), graph.classes)
