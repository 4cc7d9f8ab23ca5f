"""What a model keeps so that the next one can be compared with it."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from pydantic import Field

from gcl_core.data.parquet import read_column, read_vectors, vectors, write_table
from gcl_core.evaluation.outcomes import PREDICTIONS, RECOMMENDATIONS, Outcomes
from gcl_core.settings import Section

ANCHORS = 1000
LINEAGE_FILE, ANCHORS_FILE = "lineage.json", "anchors.parquet"


class Lineage(Section):
    """Since the training that founded the space.

    Attributes:
        steps: how many runs have continued from it.
        first_nodes: roughly, the share of today's nodes that it saw.
        first_scores: by head, its metric, validation score and standard error. Empty until the first step.
    """

    steps: int = 0
    first_nodes: float = 1.0
    first_scores: dict[str, tuple[str, float, float]] = Field(default_factory=dict)


@dataclass(frozen=True)
class Baseline:
    """`anchors` are a sample of the known nodes, with their `vectors`. `outcomes` are by head."""

    lineage: Lineage
    anchors: np.ndarray
    vectors: np.ndarray
    outcomes: dict[str, Outcomes]

    def save(self, folder: Path) -> None:
        folder.mkdir()
        (folder / LINEAGE_FILE).write_text(self.lineage.model_dump_json())
        write_table(folder / ANCHORS_FILE, {"node": self.anchors, "vector": vectors(self.vectors)})
        for head, outcomes in self.outcomes.items():
            outcomes.save(folder / f"{head}.parquet")

    @classmethod
    def load(cls, folder: Path) -> Baseline:
        outcomes = {head: Outcomes.load(folder / f"{head}.parquet") for head in (PREDICTIONS, RECOMMENDATIONS)}
        return cls(
            Lineage.model_validate_json((folder / LINEAGE_FILE).read_bytes()),
            read_column(folder / ANCHORS_FILE, "node"),
            read_vectors(folder / ANCHORS_FILE, "vector"),
            {head: own for head, own in outcomes.items() if own},
        )
