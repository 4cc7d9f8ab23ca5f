"""Which nodes, edges and labels have come and gone since the earlier graph."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gcl_core.graph.graph import Graph
from gcl_core.graph.relation import encode_directed_edges, encode_undirected_edges
from gcl_core.tables.layout import tidy

NODES, EDGES, LABELS = "nodes", "edges", "labels"


class Count(NamedTuple):
    """Of the nodes or the edges of one type, or of the labelled nodes. A pair's repeated rows are one edge."""

    kind: str
    type: str
    before: int
    new: int
    gone: int

    @property
    def name(self) -> str:
        return f"{self.kind} ({self.type})" if self.type else self.kind


def count_nodes(before: Graph, now: Graph, places: np.ndarray) -> list[Count]:
    """`places` is each earlier node's place now, and negative if it has none."""
    counts = []
    for node_type in before.effective_types:
        own, rows = places[node_type.rows], now.get_type_rows(node_type.name)
        kept = int(np.count_nonzero(own >= 0))
        counts.append(Count(NODES, node_type.name, len(own), rows.stop - rows.start - kept, len(own) - kept))
    return counts


def count_edges(before: Graph, now: Graph, places: np.ndarray) -> tuple[list[Count], dict[str, np.ndarray]]:
    """Also returns, for each of today's relations, a flag for the rows whose pair is new."""
    if not before.relations:
        kept = _moved(before.adjacency, places, now.num_nodes).multiply(now.adjacency).nnz // 2
        return [Count(EDGES, "", before.num_edges, now.num_edges - kept, before.num_edges - kept)], {}
    assert before.spec is not None
    # Each node that has gone still has a number of its own.
    numbers = np.where(places >= 0, places, now.num_nodes + np.arange(len(places)))
    counts, is_new = [], {}
    for name, rows in now.relations.items():
        keys_of = encode_undirected_edges if before.spec.edges[name].is_symmetric else encode_directed_edges
        old_rows = before.relations[name].renumber_nodes(numbers)
        keys = keys_of(rows.source, rows.target)
        old, today = _distinct(keys_of(old_rows.source, old_rows.target)), _distinct(keys)
        new = today[~_among(today, old)]
        is_new[name] = _among(keys, new)
        shown = name if len(now.relations) > 1 else ""
        counts.append(Count(EDGES, shown, len(old), len(new), len(old) - (len(today) - len(new))))
    return counts, is_new


def have_same_edges(before: Graph, now: Graph, places: np.ndarray) -> bool:
    """With the same nodes and weights."""
    if now.num_nodes != before.num_nodes or now.num_edges != before.num_edges or (places < 0).any():
        return False
    return not (_moved(before.adjacency, places, now.num_nodes) != now.adjacency).nnz


def count_labels(before: Graph, now: Graph, known_now: np.ndarray, places: np.ndarray) -> list[Count]:
    """Of those that a predictor may learn from, which are today the nodes `known_now`."""
    had = places[before.labelled]
    if not len(had) and not len(known_now):
        return []
    # A label that has moved to the test nodes has not gone.
    gone = np.count_nonzero((had < 0) | ~now.labelled[had])
    return [Count(LABELS, "", len(had), int(np.count_nonzero(~np.isin(known_now, had))), int(gone))]


def count_relabelled(before: Graph, now: Graph, places: np.ndarray) -> int:
    """Nodes whose class is another now. Numbers and tags may well change from day to day."""
    if before.task != "classes" or now.task != "classes":
        return 0
    nodes = np.flatnonzero(before.labelled & (places >= 0) & now.labelled[places])
    old, new = (np.array([tidy(name) for name in graph.classes], str) for graph in (before, now))
    labels_before, labels_now = before.labels[nodes], now.labels.take(places[nodes])
    return int(np.count_nonzero(old[labels_before] != new[labels_now]))


def _moved(adjacency: sp.csr_array, places: np.ndarray, count: int) -> sp.csr_array:
    """Under today's numbers, without the nodes that have gone."""
    kept = np.flatnonzero(places >= 0)
    kept = kept[places[kept].argsort(kind="stable")]
    rows = adjacency if np.array_equal(kept, np.arange(len(places))) else adjacency[kept][:, kept]
    degrees = np.zeros(count + 1, np.int64)
    degrees[1 + places[kept]] = np.diff(rows.indptr)
    columns = places[kept].astype(np.int32)[rows.indices]
    return sp.csr_array((rows.data, columns, degrees.cumsum().astype(np.int32)), shape=(count, count))


def _distinct(keys: np.ndarray) -> np.ndarray:
    """Sorting is several times faster here than `np.unique`, which hashes."""
    ordered = np.sort(keys)
    return ordered[np.diff(ordered, prepend=-1) != 0]


def _among(keys: np.ndarray, ordered: np.ndarray) -> np.ndarray:
    return np.append(ordered, -1)[ordered.searchsorted(keys)] == keys
