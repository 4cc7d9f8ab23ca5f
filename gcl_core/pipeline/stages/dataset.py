"""The graph, checked and in one form."""

from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Self

from gcl_core.compute.runtime import Runtime
from gcl_core.data.datasets.loading import read_dataset
from gcl_core.data.graph_files import read_graph, write_graph
from gcl_core.data.shape import Shape
from gcl_core.data.sources import Source, TableSource
from gcl_core.graph.graph import Graph
from gcl_core.graph.splits import Probe, explain_unscorable
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import SMALLER, Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.refresh.parsed import Parsed
from gcl_core.serving.model_folder import PARSED
from gcl_core.tables.assemble import assemble_for_training
from gcl_core.tables.targets import positive_class


@dataclass(frozen=True)
class Dataset(Result):
    """`parsed` is only written: it is for a later run."""

    graph: Graph
    parsed: Parsed | None = field(default=None, kw_only=True)

    def write(self, folder: Path) -> None:
        write_graph(folder, self.graph)
        if self.parsed:
            self.parsed.write(folder / PARSED)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(read_graph(folder))


def reading_memory(sizes: Sizes) -> Need:
    """The tables, and the edge list while it is sorted."""
    arrays = 2 * sizes.shape.feature_words + 4 * sizes.arcs
    return Need(2 * sizes.shape.edge_words + 16 * sizes.shape.nodes, SMALLER, arrays, sizes.stored_graph)


@stage(memory=reading_memory)
def dataset(runtime: Runtime, source: Source, keep_texts: bool) -> Dataset:
    if isinstance(source, TableSource):
        tables = source.open()
        graph, rows = assemble_for_training(tables, keep_texts)
        return replace(described(graph), parsed=Parsed.of(source, tables, rows))
    return described(read_dataset(source.dataset, source.dataset.local_folder() or source.dataset.download_folder))


@stage(name="dataset")
def given_dataset(runtime: Runtime, graph: Graph) -> Dataset:
    """Where the Python API starts."""
    return described(graph)


def described(graph: Graph) -> Dataset:
    notes = {"metric": graph.metric, "columns": graph.report, "scorable": not explain_unscorable(graph, Probe())}
    notes["target"] = graph.target
    if graph.metric == "roc_auc":
        notes["positive_class"] = str(graph.classes[positive_class(graph)])
    return Dataset(graph, findings=Findings(notes=asdict(Shape.of(graph)) | notes))
