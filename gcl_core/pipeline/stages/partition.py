"""A community for each node."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gcl_core.compute.runtime import Runtime, estimate_hop_elements
from gcl_core.data.parquet import NodeRows
from gcl_core.graph.device_graph import DeviceAdjacency
from gcl_core.ops.partition.communities import Partition, find_communities
from gcl_core.ops.partition.metis import MAX_METIS_EDGES, MAX_METIS_NODES
from gcl_core.ops.partition.power import VECTOR_DIM
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import SMALLER, Need, Sizes
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.dataset import Dataset

FILE = "structure.parquet"
METIS_WORDS_PER_EDGE = 48
METIS_WORDS_PER_NODE = 60
COARSENING_WORDS_PER_NODE = 24


@dataclass(frozen=True)
class Communities(Result):
    rows: NodeRows
    community: np.ndarray

    def write(self, folder: Path) -> None:
        self.rows.write_readable(folder / FILE, "community", self.community)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(*NodeRows.read(folder / FILE, "community"))


def _memory(sizes: Sizes) -> list[Need]:
    nodes = sizes.shape.nodes
    if getattr(sizes.settings, "partition").algorithm == "power":  # noqa: B009  (only some methods have it)
        return [
            Need(
                estimate_hop_elements(nodes, VECTOR_DIM, copies=2),
                SMALLER,
                sizes.shape.adjacency_words + VECTOR_DIM * nodes,
            )
        ]
    seen = METIS_WORDS_PER_EDGE * min(sizes.shape.edges, MAX_METIS_EDGES) + METIS_WORDS_PER_NODE * min(
        nodes, MAX_METIS_NODES
    )
    return [Need(COARSENING_WORDS_PER_NODE * nodes, SMALLER, 3 * sizes.arcs), Need(seen, SMALLER)]


@stage(memory=_memory, seeded=True)
def partition(runtime: Runtime, data: Dataset, settings: Partition) -> Communities:
    community = find_communities(DeviceAdjacency(data.graph.adjacency, runtime), settings)
    findings = Findings({"partition/communities": int(community.max()) + 1})
    return Communities(NodeRows.of(data.graph), community, findings=findings)
