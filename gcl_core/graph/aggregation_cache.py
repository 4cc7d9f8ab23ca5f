"""Neighbor means for a subgraph of the training graph, such as a new node with its neighbors.

One pass over the training graph records each mean over neighbors, in order. The same code then runs on the subgraph,
and each of its means is completed from the recording. That misses only what the new edges would change at the known
nodes' other neighbors, so it is exact for two hops.
"""

from collections.abc import Callable

import torch
from torch import Tensor


class AggregationCache:
    """The case of a full graph, where nothing is missing. Each method takes and returns a row per node."""

    def rewind(self) -> None:
        """Start a pass. One that ran out of memory is repeated from the beginning."""

    def complete_degree(self, degree: Tensor) -> Tensor:
        return degree

    def complete_mean(self, mean: Tensor) -> Tensor:
        """Return the mean over all neighbors, given the mean over those in the subgraph."""
        return mean

    def restore_known_rows(self, values: Tensor) -> Tensor:
        """Return `values` with the known nodes' recorded rows. It is for statistics other than means."""
        return values

    def lookup_known_rows(self, lookup: Callable[[], Tensor]) -> Tensor:
        """Return the known nodes' rows, and zeros for new nodes. What the caller then fills in is recorded too."""
        return lookup()


class CacheRecorder(AggregationCache):
    def __init__(self) -> None:
        self.tensors: list[Tensor] = []

    def rewind(self) -> None:
        self.tensors.clear()

    def complete_mean(self, mean: Tensor) -> Tensor:
        self.tensors.append(mean.clone())
        return mean

    def restore_known_rows(self, values: Tensor) -> Tensor:
        return self.complete_mean(values)

    def lookup_known_rows(self, lookup: Callable[[], Tensor]) -> Tensor:
        self.tensors.append(lookup())
        return self.tensors[-1]


class CacheReader(AggregationCache):
    """Replays a recording for one pass. Each tensor argument has an element per node of the subgraph, 0 if it is new.

    Args:
        rows: the node's row in the recording.
        is_known: whether it has such a row.
        old_degree: its number of neighbors in the training graph.
        old_fraction: the fraction of its total edge weight that goes to those neighbors.
    """

    def __init__(
        self, recorder: CacheRecorder, rows: Tensor, is_known: Tensor, old_degree: Tensor, old_fraction: Tensor
    ) -> None:
        self.recorder = recorder
        self.rows = rows
        self.is_known = is_known[:, None]
        self.old_degree = old_degree[:, None]
        self.old_fraction = old_fraction[:, None]
        self.rewind()

    def rewind(self) -> None:
        self.tensors = (tensor[self.rows] for tensor in self.recorder.tensors)

    def complete_degree(self, degree: Tensor) -> Tensor:
        return degree + self.old_degree.to(degree.device)

    def complete_mean(self, mean: Tensor) -> Tensor:
        return mean.lerp_(next(self.tensors), self.old_fraction.to(mean.device))

    def restore_known_rows(self, values: Tensor) -> Tensor:
        return torch.where(self.is_known.to(values.device), next(self.tensors), values)

    def lookup_known_rows(self, lookup: Callable[[], Tensor]) -> Tensor:
        rows = next(self.tensors)
        return rows * self.is_known.to(rows.device)
