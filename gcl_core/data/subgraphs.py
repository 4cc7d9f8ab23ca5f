"""A graph with nodes or edges kept out."""

from dataclasses import replace

import numpy as np

from gcl_core.compute.sparse import (
    iterate_row_blocks,
    iterate_selected_rows,
    select_rows,
    slice_rows,
    stack_row_blocks,
    to_compact_csr,
)
from gcl_core.data.edge_features import with_edge_features
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.graph import Graph
from gcl_core.graph.relation import Relation, encode_undirected_edges, merge_relations


def with_relations(graph: Graph, relations: dict[str, Relation], learn: bool = False) -> Graph:
    assert graph.spec is not None
    edge_types = graph.spec.edges
    if learn:
        edge_types = {name: features.model_copy(update={"unit": None}) for name, features in edge_types.items()}
    adjacency, edge_types = merge_relations(relations, edge_types, graph.num_nodes)
    spec = graph.spec.model_copy(update={"edges": edge_types})
    return with_edge_features(replace(graph, relations=relations, adjacency=adjacency, spec=spec), learn)


def without_pairs(graph: Graph, source: np.ndarray, target: np.ndarray) -> Graph:
    """With no edge of any type or direction between those nodes."""
    hidden = encode_undirected_edges(source, target)
    if graph.relations:
        rest = {name: rows.filter_rows(~np.isin(rows.encode_pairs(), hidden)) for name, rows in graph.relations.items()}
        return with_relations(graph, rest, learn=True)
    gone = build_adjacency(source, target, graph.num_nodes)
    blocks = (block - block * slice_rows(gone, rows) for rows, block in iterate_row_blocks(graph.adjacency))
    adjacency = stack_row_blocks(map(to_compact_csr, blocks), graph.adjacency.nnz)
    return with_edge_features(replace(graph, adjacency=adjacency))


def with_nodes(graph: Graph, nodes: np.ndarray, learn: bool = False) -> Graph:
    """`nodes` are in rising order."""
    kept = replace(
        graph,
        x=select_rows(graph.x, nodes),
        labels=graph.labels[nodes],
        given_splits=None if graph.given_splits is None else graph.given_splits[:, nodes],
        ids=graph.node_ids.take(nodes),
        input_order=None,
        types=tuple(
            t._replace(start=int(nodes.searchsorted(t.start)), stop=int(nodes.searchsorted(t.stop)))
            for t in graph.types
        ),
        as_of=None if graph.as_of is None else graph.as_of[nodes],
        texts={},
        listed=None,
    )
    if not graph.relations:
        blocks = (to_compact_csr(block[:, nodes]) for block in iterate_selected_rows(graph.adjacency, nodes))
        return with_edge_features(replace(kept, adjacency=stack_row_blocks(blocks, graph.adjacency.nnz)))
    renumbered = np.full(graph.num_nodes, -1, np.int32)
    renumbered[nodes] = np.arange(len(nodes))
    relations = {}
    for name, relation in graph.relations.items():
        moved = relation.renumber_nodes(renumbered)
        relations[name] = moved.filter_rows((moved.source >= 0) & (moved.target >= 0))
    return with_relations(kept, relations, learn)
