"""Each node's nearest nodes by hops, in the graph's own numbering."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Self

import numpy as np
from pydantic import Field

from gcl_core.compute.runtime import Runtime
from gcl_core.data.parquet import read_vectors, write_vectors
from gcl_core.ops.hop_search import TABLE_ENTRIES, find_hop_neighbors
from gcl_core.pipeline.memory import Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.settings import Section

FILE = "structure.parquet"


class Neighbours(Section):
    k: Annotated[int, Field(ge=1, le=10_000)] = 500


@dataclass(frozen=True)
class HopNeighbours(Result):
    nearest: np.ndarray

    def write(self, folder: Path) -> None:
        write_vectors(folder / FILE, "neighbours", self.nearest)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(read_vectors(folder / FILE, "neighbours"))


def _memory(sizes: Sizes) -> Need:
    nodes = sizes.shape.nodes
    return Need(nodes * min(sizes.settings.flat()["neighbours.k"], nodes) + TABLE_ENTRIES, "Lower neighbours.k")


@stage(memory=_memory, seeded=True)
def neighbours(runtime: Runtime, data: Dataset, settings: Neighbours) -> HopNeighbours:
    # If every node could be a positive there would be no negatives, and the loss would be zero.
    k = min(settings.k, data.graph.num_nodes // 2)
    return HopNeighbours(find_hop_neighbors(data.graph.adjacency, k, runtime))
