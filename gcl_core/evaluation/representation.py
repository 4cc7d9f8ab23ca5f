"""What is scored: a vector per node."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime


@dataclass(frozen=True)
class Representation:
    """Rows are made on demand, as copies, so that a wide or sparse representation is never held whole."""

    name: str
    width: int
    rows: Callable[[np.ndarray], Tensor]

    @classmethod
    def of(cls, name: str, z: Tensor) -> Representation:
        return cls(name, z.shape[1], lambda nodes: z.index_select(0, torch.from_numpy(nodes).to(z.device)))

    def on_device(self, nodes: np.ndarray, runtime: Runtime, unit: bool) -> Tensor:
        """A copy of the rows, scaled to `unit` length or as they are."""
        tiles = runtime.split_into_tiles(len(nodes), self.width, megabytes=4)
        if len(tiles) <= 1:
            return self._tile(nodes, runtime, unit)
        # In rising order, since the rows may come from a file.
        order = nodes.argsort()
        out = torch.empty(len(nodes), self.width, device=runtime.device)
        for tile in tiles:
            out.index_copy_(
                0, torch.from_numpy(order[tile]).to(out.device), self._tile(nodes[order[tile]], runtime, unit)
            )
        return out

    def _tile(self, nodes: np.ndarray, runtime: Runtime, unit: bool) -> Tensor:
        rows = self.rows(nodes).to(runtime.device)
        return rows.div_(rows.norm(dim=1, keepdim=True).clamp(min=1e-12)) if unit else rows

    def of_nodes(self, nodes: slice) -> Representation:
        return Representation(self.name, self.width, lambda own: self.rows(own + nodes.start))

    def unit_rows(self, nodes: np.ndarray, runtime: Runtime) -> Tensor:
        return self.on_device(nodes, runtime, unit=True)
