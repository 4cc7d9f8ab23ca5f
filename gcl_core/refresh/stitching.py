"""The rows of all of today's files, from those that an earlier run parsed and those of the new files.

The result is what parsing all of them would give. Whatever is out of the ordinary, such as a new class or an edge to a
node that no table lists, is left to that, since it can also name the file and the line.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gcl_core.data.merging import appended
from gcl_core.graph.feature_spec import EdgeFeatures, FeatureSpec
from gcl_core.graph.graph import UNLABELLED, Graph
from gcl_core.graph.relation import Relation
from gcl_core.refresh.parsed import Parsed, Parts
from gcl_core.tables.arrow import positions
from gcl_core.tables.ids import NEVER, first_appearances, natural_order, one_type

OLD, NEW = 0, 1
ABSENT = -1


class Unusual(Exception):
    """All files must be parsed."""


class Pool(NamedTuple):
    """The old nodes and then the new ones. `same` takes a new node to the old one with its id, if there is one."""

    ids: pa.Array
    same: np.ndarray
    starts: tuple[int, int]

    @classmethod
    def of(cls, old: Graph, new: Graph) -> Pool:
        columns = one_type([pa.chunked_array([graph.node_ids]) for graph in (old, new)])
        old_ids, new_ids = (column.combine_chunks() for column in columns)
        same = np.arange(len(old_ids) + len(new_ids), dtype=np.int32)
        for node_type in old.effective_types:
            own = new.get_type_rows(node_type.name)
            found = positions(new_ids[own], old_ids[node_type.rows])
            same[len(old_ids) + own.start + np.flatnonzero(found >= 0)] = node_type.start + found[found >= 0]
        return cls(pa.concat_arrays([old_ids, new_ids]), same, (0, len(old_ids)))


def stitched(old: Parsed, new: Parsed, spec: FeatureSpec, fresh: set[str]) -> Parsed:
    """`new` names all of today's files, and has the rows of the `fresh` ones."""
    graphs, pool = (old.rows, new.rows), Pool.of(old.rows, new.rows)
    edge_runs = {name: list(_runs(old.edges[name], parts, fresh)) for name, parts in new.edges.items()}
    node_runs = {name: list(_runs(old.nodes[name], parts, fresh)) for name, parts in new.nodes.items()}
    relations = {}
    for name, runs in edge_runs.items():
        sides = old.rows.relations[name], new.rows.relations[name].renumber_nodes(pool.same[pool.starts[NEW] :])
        relations[name] = Relation.concat(*(sides[side].slice_rows(rows) for side, rows in runs))

    # For each of today's nodes, the node of the pool that has its row.
    origins, input_order, types, start = [], [], [], 0
    for node_type in old.rows.effective_types:
        if node_type.name in node_runs:
            listed = [
                graph.to_input_order(np.arange(graph.num_nodes))[graph.get_type_rows(node_type.name)]
                for graph in graphs
            ]
            members = np.concatenate(
                [pool.starts[side] + listed[side][rows] for side, rows in node_runs[node_type.name]]
            )
        else:
            members = _named_by_edges(node_type.name, relations, spec, len(pool.ids))
        order = natural_order(pool.ids.take(members))
        origins.append(members[order])
        input_order.append(start + order.argsort())
        types.append(node_type._replace(start=start, stop=(start := start + len(members))))
    origin = np.concatenate(origins)

    places = np.full(len(pool.ids), ABSENT, np.int32)
    places[pool.same[origin]] = np.arange(len(origin))
    relations = {name: rows.renumber_nodes(places) for name, rows in relations.items()}
    has_strangers = any((end == ABSENT).any() for rows in relations.values() for end in (rows.source, rows.target))
    if has_strangers or np.count_nonzero(places != ABSENT) < len(origin):
        raise Unusual
    rows = replace(
        _with_labels(old.rows, new.rows, origin),
        x=appended(old.rows.x, new.rows.x)[origin],
        adjacency=sp.csr_array((len(origin), len(origin)), dtype=np.float32),
        ids=pool.ids.take(origin),
        input_order=np.concatenate(input_order),
        types=tuple(types) if old.rows.types else (),
        relations=relations,
        spec=spec,
    )
    return replace(new, rows=rows, nodes=_recounted(new.nodes, node_runs), edges=_recounted(new.edges, edge_runs))


def _runs(old: Parts, new: Parts, fresh: set[str]) -> Iterator[tuple[int, slice]]:
    """For each of today's files, the side that has its rows, and which those are."""
    runs = old.runs, new.runs
    for digest in new.hashes:
        side = NEW if digest in fresh else OLD
        if digest not in runs[side]:
            raise Unusual
        yield side, runs[side][digest]


def _recounted(tables: dict[str, Parts], runs: dict[str, list[tuple[int, slice]]]) -> dict[str, Parts]:
    return {
        name: parts._replace(counts=[rows.stop - rows.start for _, rows in runs[name]])
        for name, parts in tables.items()
    }


def _named_by_edges(node_type: str, relations: dict[str, Relation], spec: FeatureSpec, count: int) -> np.ndarray:
    """In the order in which they first appear."""
    tables, ends = [], []
    for name, rows in relations.items():
        features = spec.edges.get(name, EdgeFeatures(source_type=node_type, target_type=node_type))
        for end_type, nodes in ((features.source_type, rows.source), (features.target_type, rows.target)):
            if end_type == node_type:
                tables.append(name)
                ends.append(nodes)
    first = first_appearances(tables, ends, count)
    return first.argsort()[: np.count_nonzero(first != NEVER)]


def _with_labels(old: Graph, new: Graph, origin: np.ndarray) -> Graph:
    """The old graph with the labels, the split and the labels' times of those nodes of the pool."""
    if not set(new.classes) <= set(old.classes) or (new.target and not old.target):
        raise Unusual
    places = np.array([old.classes.index(name) for name in new.classes], int)
    labels = old.with_labels_of(np.zeros(0, int)).labels[np.zeros(new.num_nodes, int)]
    if new.target and new.task == "tags":
        labels[:, places] = new.labels
    elif new.target:
        labels = new.labels if new.task == "number" else np.append(places, UNLABELLED)[new.labels]
    labels = np.concatenate([old.labels, labels])[origin]
    still_used = labels.any(0).sum() if old.task == "tags" else len(np.unique(labels[labels != UNLABELLED]))
    if old.classes and still_used < len(old.classes):
        raise Unusual

    graph = replace(old, labels=labels)
    if (old.given_splits is None) != (new.given_splits is None):
        raise Unusual
    if old.given_splits is not None and new.given_splits is not None:
        graph = replace(graph, given_splits=np.hstack([old.given_splits, new.given_splits])[:, origin])
    if old.as_of is not None:
        as_of = np.full(new.num_nodes, np.inf) if new.as_of is None else new.as_of
        graph = replace(graph, as_of=np.r_[old.as_of, as_of][origin])
    return graph
