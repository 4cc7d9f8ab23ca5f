"""From the rows of the edge tables to one adjacency, and to relations without loops or mirror images."""

from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.feature_spec import EdgeFeatures
from gcl_core.graph.relation import Relation, merge_relations


class Linked(NamedTuple):
    """All but the adjacency are by type of edge.

    Attributes:
        relations: empty if the adjacency says all.
        edge_types: with the units of their weights.
        lines: for the report.
    """

    adjacency: sp.csr_array
    relations: dict[str, Relation]
    edge_types: dict[str, EdgeFeatures]
    lines: dict[str, str]


def link(relations: dict[str, Relation], edge_types: dict[str, EdgeFeatures], nodes: int, is_plain: bool) -> Linked:
    """A plain graph has one undirected table of edges, with at most a weight."""
    if is_plain:
        ((name, relation),) = relations.items()
        adjacency, line = _plain_adjacency(relation, edge_types[name], nodes)
        return Linked(adjacency, {}, edge_types, {name: line})
    kept, lines = {}, {}
    for name, relation in relations.items():
        kept[name], lines[name] = _cleaned(relation, edge_types[name])
    adjacency, edge_types = merge_relations(kept, edge_types, nodes)
    return Linked(adjacency, kept, edge_types, lines)


def _plain_adjacency(relation: Relation, edge_type: EdgeFeatures, nodes: int) -> tuple[sp.csr_array, str]:
    adjacency = build_adjacency(relation.source, relation.target, nodes, relation.weight, edge_type.repeats)
    edges = adjacency.nnz // 2
    loops = relation.source == relation.target
    zeros = 0 if relation.weight is None else np.count_nonzero((relation.weight == 0) & ~loops)
    dropped = {"self-loops dropped": int(loops.sum()), "of weight 0 dropped": int(zeros)}
    dropped["repeats merged"] = len(relation) - sum(dropped.values()) - edges
    return adjacency, _described(edges, edge_type, dropped)


def _cleaned(relation: Relation, edge_type: EdgeFeatures) -> tuple[Relation, str]:
    """Without self-loops, and with an undirected edge's mirror image merged into it."""
    without_loops = relation.filter_rows(relation.source != relation.target)
    kept = without_loops.as_undirected() if edge_type.is_symmetric else without_loops
    dropped = {
        "self-loops dropped": len(relation) - len(without_loops),
        "mirror images merged": len(without_loops) - len(kept),
    }
    return kept, _described(len(kept), edge_type, dropped)


def _described(count: int, edge_type: EdgeFeatures, dropped: dict[str, int]) -> str:
    edges = f"{count:,} {'directed' if edge_type.directed else 'undirected'} edges"
    if edge_type.source_type != edge_type.target_type:
        edges = f"{count:,} edges from {edge_type.source_type} to {edge_type.target_type}"
    return ", ".join([edges, *(f"{rows:,} {what}" for what, rows in dropped.items() if rows)])
