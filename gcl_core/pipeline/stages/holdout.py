"""What serving will be like: a dataset without some nodes, and their scores under the model trained on it."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import pyarrow as pa
from pydantic import Field

from gcl_core.compute.runtime import Runtime
from gcl_core.data.graph_files import read_graph
from gcl_core.data.parquet import read_column, write_table
from gcl_core.data.subgraphs import with_nodes
from gcl_core.evaluation.probe import Score, fit_classifiers, score
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.graph import TEST, Graph
from gcl_core.graph.splits import Probe, explain_unscorable, make_splits
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import Skip, stage
from gcl_core.pipeline.stages.dataset import Dataset, reading_memory
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.propagate import Embeddings, embedding_memory
from gcl_core.pipeline.stages.scores import Tables, summarise
from gcl_core.settings import Section

HELD_OUT = "held-out.parquet"


class Holdout(Section):
    share: Annotated[float, Field(ge=0, le=0.5)] = 0.0


@dataclass(frozen=True)
class WithoutNodes(Dataset):
    """`held_out` are nodes of the whole graph."""

    held_out: np.ndarray

    def write(self, folder: Path) -> None:
        super().write(folder)
        write_table(folder / HELD_OUT, {"node": self.held_out})

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(read_graph(folder), read_column(folder / HELD_OUT, "node"))


@stage(name="dataset", memory=reading_memory)
def without_nodes(runtime: Runtime, data: Dataset, settings: Holdout, probe: Probe) -> WithoutNodes:
    held_out = _held_out_nodes(data.graph, settings.share)
    seen = with_nodes(data.graph, np.delete(np.arange(data.graph.num_nodes), held_out))
    if not len(held_out) or explain_unscorable(seen, probe):
        raise Skip("No nodes were kept out of training: there are too few labels.")
    return WithoutNodes(seen, held_out)


def _held_out_nodes(graph: Graph, share: float) -> np.ndarray:
    """A share of the labelled nodes. If the graph has one split of its own, they come from its test nodes."""
    eligible = graph.labelled
    count = round(share * eligible.sum())
    if graph.given_splits is not None and len(graph.given_splits) == 1:
        tested = eligible & (graph.given_splits[0] == TEST)
        eligible = tested if tested.any() else eligible
    return np.sort(np.random.default_rng(0).permutation(np.flatnonzero(eligible))[:count])


def _memory(sizes: Sizes) -> Need:
    return embedding_memory(sizes).beside(sizes.graph + 2 * sizes.embeddings)._replace(stored=0)


@stage(memory=_memory)
def holdout(
    runtime: Runtime, data: Dataset, seen: WithoutNodes, embeddings: Embeddings, distilled: Distilled, settings: Probe
) -> Tables:
    """The encoder, the student and the probe have seen only the other nodes."""
    graph = data.graph
    splits = make_splits(seen.graph, settings)
    tests = [split._replace(test=seen.held_out) for split in splits]

    def scores(before: Representation, after: Representation) -> list[Score]:
        return score(after, fit_classifiers(before, seen.graph, splits, runtime), graph, tests, runtime)

    model = distilled.model
    by_prefix = {
        "holdout/": scores(
            embeddings.get_teacher(runtime), Representation.of("teacher", model.embed_prepared(graph, runtime))
        )
    }
    if model.embeds_features:
        before, after = (Representation.of("student", model.student_rows(x)) for x in (seen.graph.x, graph.x))
        by_prefix["holdout/student_"] = scores(before, after)
    result = summarise(graph, by_prefix)
    result.tables["holdout"] = pa.table({"node_id": graph.node_ids.take(seen.held_out)})
    return result
