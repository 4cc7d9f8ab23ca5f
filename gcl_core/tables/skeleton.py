"""A graph's nodes, numbered, and the two ends of each edge."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from gcl_core.compute.threads import make_executor
from gcl_core.errors import GclError
from gcl_core.graph.graph import NodeType
from gcl_core.graph.relation import Relation
from gcl_core.tables.budget import Budget
from gcl_core.tables.edge_tables import EdgeTable
from gcl_core.tables.ids import Ids, Numbering, number_nodes, number_with_ends, one_type, read_ids
from gcl_core.tables.layout import tidy
from gcl_core.tables.node_tables import NodeTable
from gcl_core.tables.opening import GraphTables

TOTALS = {"total", "totals", "grand total", "sum"}
LOOKS_LIKE_TOTALS = "looks like a row of totals. Remove it, or move it up if it is a node."
END_ROLES = ("source", "target")
CELLS_PER_NODE = 4
ONLY_PLAIN_EDGES = "Edges with types, directions, times or columns cannot lie in files. Use fewer rows or columns"


@dataclass(frozen=True)
class Skeleton:
    """The nodes and who is linked to whom: all that is read alike for training and for a model."""

    ids: pa.Array
    input_order: np.ndarray
    types: dict[str, NodeType]
    nodes: dict[str, NodeTable]
    edges: dict[str, EdgeTable]
    relations: dict[str, Relation]
    cutoff: float | None


def read_skeleton(
    tables: GraphTables, edges: dict[str, EdgeTable], least_nodes: int, partial: bool = False
) -> Skeleton:
    """If it is `partial`, an edge may end at a node that its type's table lacks."""
    _check_room(tables, edges)
    edges, cutoff = _cut_off(edges, tables.columns.cutoff)
    columns = [(name, role) for name in edges for role in END_ROLES]

    def read_end(name: str, role: str) -> Ids:
        return read_ids(edges[name].table, getattr(edges[name].entry, role))

    def ends_of(type_name: str) -> list[tuple[str, str]]:
        return [(name, role) for name, role in columns if getattr(edges[name].entry, f"{role}_type") == type_name]

    def number(type_name: str) -> Numbering:
        opened = tables.nodes[type_name]
        listed = read_ids(opened.table, opened.entry.id) if opened else None
        own_ends = [ends.pop(end) for end in ends_of(type_name)]
        return number_with_ends(listed, own_ends) if partial and listed else number_nodes(listed, own_ends)

    # Arrow and NumPy release the GIL.
    with make_executor(sum(len(own.table) for own in edges.values()), 2) as pool:
        ends = dict(zip(columns, pool.map(read_end, *zip(*columns, strict=True)), strict=True))
        numberings = list(pool.map(number, tables.nodes))

    types, nodes = {}, {}
    found: dict[tuple[str, str], np.ndarray] = {}
    start = 0
    for (type_name, opened), numbering in zip(tables.nodes.items(), numberings, strict=True):
        types[type_name] = NodeType(type_name, start, start + len(numbering.ids), listed=opened is not None)
        found |= {
            end: at + np.int32(start) if start else at
            for end, at in zip(ends_of(type_name), numbering.ends, strict=True)
        }
        if opened:
            nodes[type_name] = NodeTable(opened, types[type_name], numbering.order)
            nodes[type_name].lines[opened.entry.id] = f"{len(numbering.ids):,} {type_name or 'node'} ids"
            if not partial or len(opened.table) > 1:
                _check_no_totals(nodes[type_name], numbering)
        start += len(numbering.ids)
    if start < least_nodes:
        names = " and ".join([o.name for o in tables.listed.values()] + [o.name for o in tables.edges.values()])
        if not start:
            raise GclError(f"There are no rows in {names}.")
        raise GclError(f"The graph has {start} nodes, which is too few. Check {names}.")

    chunks = one_type([pa.chunked_array([numbering.ids]) for numbering in numberings])
    places = np.concatenate([n.order + t.start for n, t in zip(numberings, types.values(), strict=True)])
    input_order = np.empty_like(places)
    input_order[places] = np.arange(len(places))
    relations = {name: table.relation(found[name, "source"], found[name, "target"]) for name, table in edges.items()}
    ids = pa.concat_arrays([column.combine_chunks() for column in chunks])
    return Skeleton(ids, input_order, types, nodes, edges, relations, cutoff)


def _check_room(tables: GraphTables, edges: dict[str, EdgeTable]) -> None:
    """For what cannot lie in files: a few numbers per node, and edges that are more than an adjacency."""
    budget = Budget()
    for opened in tables.listed.values():
        budget.spend(opened.name, opened.table.only(opened.entry.id).data.nbytes, CELLS_PER_NODE * len(opened.table))
    for own in edges.values():
        table, entry = own.table, own.entry
        ignored = [name for name, kind in entry.kinds.items() if kind == "ignore"]
        others = set(map(tidy, table.columns)) - set(map(tidy, [*own.roles, *ignored]))
        if len(edges) > 1 or entry.directed or entry.source_type != entry.target_type or own.times or others:
            budget.spend(table.name, table.data.nbytes, len(table) * len(table.columns), ONLY_PLAIN_EDGES)


def _cut_off(edges: dict[str, EdgeTable], cutoff: str | None) -> tuple[dict[str, EdgeTable], float | None]:
    timed = {name: table for name, table in edges.items() if table.times and len(table.table)}
    if len({table.times.dated for table in timed.values() if table.times}) > 1:
        raise GclError(f"Some of the times of {', '.join(timed)} are dates, and others plain numbers. Make them alike.")
    if cutoff is None:
        return edges, None
    if not any(table.times for table in edges.values()):
        option = next(iter(edges.values())).table.option(time="NAME")
        raise GclError(f"A cut-off needs the edges' times. Name their column, with {option}.")
    edges, time = dict(edges), None
    for name, table in edges.items():
        if name in timed:
            edges[name], time = table.until(cutoff)
        else:
            table.lines["(cut-off)"] = "it has no times, so all rows count as earlier"
    return edges, time


def _check_no_totals(nodes: NodeTable, numbering: Numbering) -> None:
    if not len(nodes.opened.table):
        return
    last = int(np.argmax(numbering.order == len(nodes.opened.table) - 1))
    if str(numbering.ids[last]).lower() in TOTALS and not any(last in end for end in numbering.ends):
        raise nodes.opened.table.error(nodes.opened.entry.id, numbering.order[[last]], LOOKS_LIKE_TOTALS)
