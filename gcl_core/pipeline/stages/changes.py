"""What the later stages need to know of an earlier run. The stage that finds it is in `continued.py`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gcl_core.compute.runtime import Runtime
from gcl_core.data.parquet import read_column, write_table
from gcl_core.pipeline.stage import Result

COLUMN = "node"
VALIDATED = "validated-"


@dataclass(frozen=True)
class Changes(Result):
    """Attributes:
    places: each earlier node's place in today's graph; negative if it has gone.
    clusters: the earlier cluster of each of today's nodes; negative if it had none.
    validated: by head, those of today's nodes on which the earlier model was validated.
    """

    places: np.ndarray
    clusters: np.ndarray
    validated: dict[str, np.ndarray]

    def write(self, folder: Path) -> None:
        validated = {VALIDATED + head: nodes for head, nodes in self.validated.items()}
        for name, values in {"places": self.places, "clusters": self.clusters, **validated}.items():
            write_table(folder / f"{name}.parquet", {COLUMN: values})

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        arrays = {file.stem: read_column(file, COLUMN) for file in folder.glob("*.parquet")}
        places, clusters = arrays.pop("places"), arrays.pop("clusters")
        return cls(places, clusters, {name.removeprefix(VALIDATED): nodes for name, nodes in arrays.items()})
