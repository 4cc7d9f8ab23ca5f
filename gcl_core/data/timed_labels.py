"""Labels that have times, whether they come from a table or as `y`."""

from dataclasses import replace

import numpy as np

from gcl_core.graph.graph import RANDOM, Graph
from gcl_core.graph.splits import BY_TIME, PUBLISHED, split_by_time


def before_history_ends(graph: Graph) -> np.ndarray:
    """A flag per node. The model learns from the edges up to then, so it knows what came after such a node's time."""
    if graph.as_of is None or graph.spec is None or graph.spec.history_end is None:
        return np.zeros(graph.num_nodes, bool)
    return graph.as_of < graph.spec.history_end


def labelled_without_time(graph: Graph) -> np.ndarray:
    """Such nodes would see every edge."""
    return np.flatnonzero(False if graph.as_of is None else graph.labelled & np.isinf(graph.as_of))


def with_labels_in_time(graph: Graph) -> tuple[Graph, int]:
    """Split by time, unless the user gave a split. Also returns how many labels are left out as too early."""
    early = graph.labelled & before_history_ends(graph)
    kept = graph.with_labels_of(np.flatnonzero(graph.labelled & ~early)) if early.any() else graph
    if graph.protocol == PUBLISHED:
        return replace(kept, given_splits=graph.given_splits), int(early.sum())
    by_time = split_by_time(kept)
    given, protocol = (None, RANDOM) if by_time is None else (by_time[None], BY_TIME)
    return replace(kept, given_splits=given, protocol=protocol), int(early.sum())
