"""A graph as it was at earlier times, so that no edge reaches a node whose label is from before it.

Everything that is learnt, from the scales to the encoder, is learnt on the first snapshot: the history. Each node is
then embedded in the latest snapshot that is not after its own time.
"""

from collections.abc import Callable
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from gcl_core.data.subgraphs import with_nodes
from gcl_core.graph.graph import Graph
from gcl_core.graph.relation import Relation

if TYPE_CHECKING:
    from torch import Tensor

SNAPSHOTS = 8
# The history must be worth learning from: it ends once this share of the nodes with times have an edge.
ACTIVE_SHARE = 0.1


def first_edge_times(relations: list[Relation], nodes: int) -> np.ndarray:
    """Per node: infinite if it has no edge, and minus infinity if it has one without a time."""
    first = np.full(nodes, np.inf)
    for relation in relations:
        times = np.full(len(relation), -np.inf) if relation.time is None else relation.time
        for end in (relation.source, relation.target):
            np.minimum.at(first, end, times)
    return first


def history_end(relations: list[Relation], as_of: np.ndarray) -> float | None:
    """The first label time by which enough has happened; None if there is no such time."""
    timed = np.isfinite(as_of)
    first = first_edge_times([relation for relation in relations if relation.time is not None], len(as_of))
    enough = np.quantile(first[timed], ACTIVE_SHARE, method="lower")
    later = as_of[timed & (as_of >= enough)]
    return float(later.min()) if len(later) else None


def graph_at(graph: Graph, time: float, learn: bool = False) -> tuple[Graph, np.ndarray]:
    """With the edges up to that time, and the nodes known by then. Also returns which nodes those are."""
    relations = {name: relation.filter_until(time) for name, relation in graph.relations.items()}
    known = first_edge_times(list(relations.values()), graph.num_nodes) < np.inf
    for node_type in graph.types:
        known[node_type.rows] |= node_type.listed
    nodes = np.flatnonzero(known) if graph.types else np.arange(graph.num_nodes)
    cutoff = min(time, np.inf if graph.cutoff is None else graph.cutoff)
    earlier = replace(graph, relations=relations, as_of=None, cutoff=cutoff if cutoff < np.inf else None)
    return with_nodes(earlier, nodes, learn), nodes


def snapshot_times(as_of: np.ndarray) -> np.ndarray:
    """From the first label's time on. The last is infinite, and serves the nodes that have no time."""
    timed = as_of[np.isfinite(as_of)]
    # A few different times, such as the ends of months, each get their own.
    if len(times := np.unique(timed)) > SNAPSHOTS:
        times = np.quantile(timed, np.arange(SNAPSHOTS) / SNAPSHOTS, method="lower")
    return np.unique([*times, np.inf])


def by_snapshot(graph: Graph, compute: Callable[[Graph], Tensor]) -> Tensor:
    """Each node's row of what is computed on its snapshot, which has only the labels from before its time."""
    if graph.as_of is None:
        return compute(graph)
    assert graph.spec is not None and graph.spec.history_end is not None
    as_of = graph.as_of.clip(min=graph.spec.history_end)
    times = snapshot_times(as_of)
    own_snapshot = times.searchsorted(as_of, "right") - 1
    out = None
    for index in np.unique(own_snapshot):
        nodes: np.ndarray = np.flatnonzero(own_snapshot == index)
        past, known = graph_at(graph, times[index])
        past = past.with_labels_of(np.flatnonzero(past.labelled & (as_of[known] < times[index])))
        rows = compute(replace(past, x_as_of=graph.x[known]))
        out = rows.new_empty(graph.num_nodes, rows.shape[1]) if out is None else out
        out[nodes] = rows[known.searchsorted(nodes)].to(out.device)
    assert out is not None
    return out
