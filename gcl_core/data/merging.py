"""A known graph with further nodes and edges."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gcl_core.compute.sparse import to_compact_csr
from gcl_core.data.edge_features import latest_time, with_edge_features
from gcl_core.data.subgraphs import with_relations
from gcl_core.graph.graph import Features, Graph, NodeType, scatter_labels
from gcl_core.graph.relation import Relation, encode_directed_edges
from gcl_core.tables.ids import one_type


class Merged(NamedTuple):
    """`places` is where each node of the addition lies in the `graph`."""

    graph: Graph
    places: np.ndarray


def merged(known: Graph, addition: Graph, rows: np.ndarray) -> Merged:
    """`rows` is each added node's place in the known graph, and negative for a new one.

    A listed node's columns replace its old ones. A row of edges that the known graph has already is not counted again.
    The addition's cut-off holds for the known edges too.
    """
    assert known.spec is not None
    old_places, places, types = _places(known, addition, rows)
    count = len(old_places) + int(np.count_nonzero(rows < 0))
    # Each node's row among those of both graphs, one after the other.
    origin = np.empty(count, np.int64)
    origin[old_places] = np.arange(known.num_nodes)
    is_given = (rows < 0) | (True if addition.listed is None else addition.listed)
    origin[places[is_given]] = known.num_nodes + np.flatnonzero(is_given)

    own = slice(0, known.spec.own_width)
    ids = one_type([pa.chunked_array([graph.node_ids]) for graph in (known, addition)])
    graph = replace(
        known,
        x=appended(known.x[:, own], addition.x[:, own])[origin],
        labels=scatter_labels(known.labels, old_places, count),
        ids=pa.concat_arrays([column.combine_chunks() for column in ids]).take(origin),
        input_order=None,
        types=types,
        cutoff=later_cutoff(known, addition) if addition.cutoff is None else addition.cutoff,
        as_of=_label_times(known, addition, old_places, places, count),
        report=addition.report,
    )
    if not known.relations:
        before, added = _moved(known.adjacency, old_places, count), _moved(addition.adjacency, places, count)
        adjacency = before + _without_known(added, before) if known.spec.repeats == "sum" else before.maximum(added)
        return Merged(with_edge_features(replace(graph, adjacency=to_compact_csr(adjacency))), places)
    relations = {}
    for name, old in known.relations.items():
        new = addition.relations[name].renumber_nodes(places)
        new = new.as_undirected() if known.spec.edges[name].is_symmetric else new
        old = (old if addition.cutoff is None else old.filter_until(addition.cutoff)).renumber_nodes(old_places)
        relations[name] = old.concat(new.filter_rows(~np.isin(_row_hashes(new), _row_hashes(old))))
    return Merged(with_relations(graph, relations), places)


def later_cutoff(known: Graph, addition: Graph) -> float | None:
    """The time from which both together count recency."""
    timed = [
        graph for graph in (known, addition) if any(r.time is not None and len(r) for r in graph.relations.values())
    ]
    return max(map(latest_time, timed), default=None)


def appended(first: Features, second: Features) -> Features:
    """In the format of the first."""
    if sp.issparse(first):
        return to_compact_csr(sp.vstack([first, to_compact_csr(second)], format="csr"))
    return np.vstack([first, second if isinstance(second, np.ndarray) else second.toarray()])


def _places(known: Graph, addition: Graph, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray, tuple[NodeType, ...]]:
    """Of the known nodes and of the added ones. New nodes follow the known ones of their type."""
    old_places, places = np.empty(known.num_nodes, np.int32), np.empty(addition.num_nodes, np.int32)
    types, start = [], 0
    for node_type in known.types or [NodeType("", 0, known.num_nodes)]:
        own = addition.get_type_rows(node_type.name)
        new = own.start + np.flatnonzero(rows[own] < 0)
        middle = start + node_type.stop - node_type.start
        old_places[node_type.rows] = np.arange(start, middle)
        places[new] = middle + np.arange(len(new))
        types.append(node_type._replace(start=start, stop=middle + len(new)))
        start = types[-1].stop
    known_rows = rows[rows >= 0]
    places[rows >= 0] = old_places[known_rows]
    return old_places, places, tuple(types) if known.types else ()


def _label_times(
    known: Graph, addition: Graph, old_places: np.ndarray, places: np.ndarray, count: int
) -> np.ndarray | None:
    """A known label keeps its time. Any other added node has the time that it is given, or sees every edge."""
    if known.as_of is None:
        return None
    as_of = np.full(count, np.inf)
    as_of[old_places] = known.as_of
    as_of[places] = np.inf if addition.as_of is None else addition.as_of
    as_of[old_places[known.labelled]] = known.as_of[known.labelled]
    return as_of


def _moved(adjacency: sp.csr_array, places: np.ndarray, count: int) -> sp.csr_array:
    arcs = adjacency.tocoo()
    return sp.csr_array((arcs.data, (places[arcs.row], places[arcs.col])), shape=(count, count))


def _without_known(added: sp.csr_array, known: sp.csr_array) -> sp.csr_array:
    """An edge that comes again with its known weight is the known one."""
    arcs = added.tocoo()
    if arcs.nnz:
        arcs.data = np.where(np.isclose(known[arcs.row, arcs.col], arcs.data), 0, arcs.data)
    return arcs.tocsr()


def _row_hashes(rows: Relation) -> np.ndarray:
    return rows.hash_rows(encode_directed_edges(rows.source, rows.target))
