"""What a head did on each of its validation nodes, so that a later model can be compared on the same ones."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from gcl_core.data.parquet import read_table

# The metric of outcomes whose outputs are each node's own score.
RECALL = "recall"
# The heads that have outcomes.
PREDICTIONS, RECOMMENDATIONS = "predictions", "recommendations"
OUTCOMES = "outcomes.parquet"


@dataclass(frozen=True)
class Outcomes:
    """An entry per node. `truth` and `outputs` are as `measure` takes them."""

    metric: str
    nodes: np.ndarray
    truth: np.ndarray
    outputs: np.ndarray

    def at(self, entries: np.ndarray) -> Outcomes:
        return Outcomes(self.metric, self.nodes[entries], self.truth[entries], self.outputs[entries])

    def save(self, file: Path) -> None:
        columns = {name: getattr(self, name) for name in ("nodes", "truth", "outputs")}
        table = pa.table({name: list(column) if column.ndim == 2 else column for name, column in columns.items()})
        pq.write_table(table.replace_schema_metadata({"metric": self.metric}), file)

    @classmethod
    def load(cls, file: Path) -> Outcomes | None:
        """None if there is no such file."""
        if not file.exists():
            return None
        table = read_table(file)
        columns = (np.array(column.to_pylist()) for column in table.columns)
        return cls(table.schema.metadata[b"metric"].decode(), *columns)


def preferring(nodes: np.ndarray, preferred: np.ndarray | None) -> np.ndarray:
    """The preferred ones first, and otherwise in the same order."""
    return nodes if preferred is None else nodes[np.argsort(~np.isin(nodes, preferred), kind="stable")]
