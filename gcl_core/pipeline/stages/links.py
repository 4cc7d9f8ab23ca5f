"""Link prediction: a dataset without some edges, and their scores under the embeddings of it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Literal, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from gcl_core.compute.runtime import Runtime
from gcl_core.data.graph_files import read_graph
from gcl_core.data.parquet import read_column, write_table
from gcl_core.evaluation.controls import edges_alone, raw_features
from gcl_core.evaluation.links import Pairs, has_times, link_metrics, link_scores, split_links
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.stage import Skip, stage
from gcl_core.pipeline.stages.dataset import Dataset, reading_memory
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.scores import Tables
from gcl_core.settings import Section

PAIRS = "pairs.parquet"


class Links(Section):
    when: Literal["unlabelled", "always", "never"] = "unlabelled"
    share: Annotated[float, Field(gt=0, le=0.5)] = 0.1


@dataclass(frozen=True)
class WithoutEdges(Dataset):
    pairs: Pairs

    def write(self, folder: Path) -> None:
        super().write(folder)
        write_table(folder / PAIRS, self.pairs._asdict())

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(read_graph(folder), Pairs(*(read_column(folder / PAIRS, name) for name in Pairs._fields)))


@stage(name="dataset", memory=reading_memory)
def without_edges(runtime: Runtime, data: Dataset, share: float) -> WithoutEdges:
    if (split := split_links(data.graph, share)) is None:
        raise Skip("Link prediction was not scored: there are too few edges or non-edges.")
    return WithoutEdges(*split)


@stage()
def links(runtime: Runtime, rest: WithoutEdges, embeddings: Embeddings) -> Tables:
    graph, pairs = rest.graph, rest.pairs
    scores = link_scores(embeddings.get_teacher(runtime), graph, pairs, runtime)
    metrics = {f"links/{name}": value for name, value in link_metrics(scores, pairs).items()}
    for control in (raw_features(graph, runtime), edges_alone(graph, runtime)):
        found = link_metrics(link_scores(control, graph, pairs, runtime), pairs)
        metrics |= {f"links/{control.name}_{name}": value for name, value in found.items()}
    table = {
        **embeddings.rows.named(pairs.source, "source", "source_type"),
        **embeddings.rows.named(pairs.target, "target", "target_type"),
        "score": scores,
        "is_edge": pairs.is_edge,
        "split": np.where(pairs.is_test, "test", "val"),
    }
    return Tables({"links": pa.table(table)}, findings=Findings(metrics, notes={"latest_links": has_times(graph)}))
