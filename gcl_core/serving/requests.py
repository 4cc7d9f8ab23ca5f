"""Nodes that are asked for one by one: by a known id, or with their columns and edges. See docs/predict.md."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import scipy.sparse as sp
import torch

from gcl_core.data.arrays import is_frame
from gcl_core.errors import GclError, unknown
from gcl_core.graph.conventions import EDGES, Report
from gcl_core.graph.feature_spec import EdgeFeatures, FeatureSpec, NodeFeatures
from gcl_core.graph.graph import Graph
from gcl_core.methods.known_nodes import UNKNOWN
from gcl_core.ops.aggregation import list_directed_relations
from gcl_core.serving.answers import Answer, Answers
from gcl_core.serving.known_graph import KnownGraph
from gcl_core.tables.arrow import as_text, cleaned, flattened, mask, positions
from gcl_core.tables.assemble import assemble_part
from gcl_core.tables.ids import read_ids
from gcl_core.tables.layout import Columns, tidy
from gcl_core.tables.opening import GraphTables, Opened
from gcl_core.tables.schema import EdgeEntry, NodeEntry
from gcl_core.tables.table import Table

REQUEST = "the request"
ENDS = ("source", "target")


class Request(NamedTuple):
    """`nodes` has a row for each, with its id under `id_column`. `edges` has what each said of its edges, or None."""

    nodes: Table
    id_column: str
    edges: list[Any]
    # Over HTTP, a field that a record leaves out cannot be told from a gap.
    gaps_keep_known: bool = False

    @classmethod
    def of_records(cls, records: list[Mapping[str, Any]], spec: FeatureSpec) -> Request:
        """A node without an id gets one that no graph has."""
        id_column = spec.nodes[spec.main_type].id or "id"
        id_keys = [tidy(id_column), "id", "node_id"]
        keys = dict.fromkeys(key for record in records for key in record)
        own = {tidy(column.name) for column in spec.nodes[spec.main_type].columns}
        naming = [key for name in id_keys for key in keys if tidy(key) == name and name not in own]
        names = [key for key in keys if key != EDGES and key not in naming]
        ids = [next(filter(None, (_id_text(record.get(key)) for key in naming)), None) for record in records]
        columns: dict[str, list[Any]] = {
            id_column: [f"(row {row + 1})" if given is None else given for row, given in enumerate(ids)]
        }
        columns |= {name: [record.get(name) for record in records] for name in names}
        return cls(_table(REQUEST, columns), id_column, [record.get(EDGES) for record in records], True)


def answer_records(nodes: Any, answers: Answers, spec: FeatureSpec) -> tuple[pa.Table, Report]:
    """One record, a list of them or a table. `node_id` is each one's id as text."""
    if isinstance(nodes, Mapping):
        nodes = [nodes]
    elif hasattr(nodes, "iloc"):
        nodes = nodes.reset_index(drop=not any(nodes.index.names)).to_dict("records")
    elif is_frame(nodes):
        nodes = pa.table(nodes).to_pylist()
    if not (isinstance(nodes, list) and nodes and all(isinstance(record, Mapping) for record in nodes)):
        raise GclError("A request is one or more records, each with a known id, or with a node's columns and edges.")
    request = Request.of_records(nodes, spec)
    logits, report = answer(request, answers, spec)
    return answers.predictor.table(request.nodes[request.id_column], logits), report


def answer(request: Request, answers: Answers, spec: FeatureSpec) -> Answer:
    table, main = request.nodes, spec.nodes[spec.main_type]
    ids = as_text(read_ids(table, request.id_column).values).combine_chunks()
    rows = answers.known.rows_of_ids(ids, spec.main_type)
    edges = _edge_rows(request, ids.to_pylist(), spec)
    has_edges = np.array([not _is_missing(own) and len(own) > 0 for own in request.edges])
    names = table.without(request.id_column).columns if main.is_matrix else [column.name for column in main.columns]
    filled = [mask(cleaned(table[name]).is_valid()) for name in names if name in table]
    has_values = np.any(filled, axis=0) if filled else np.zeros(len(table), bool)

    if not filled and (strange := answers.model.unknown_columns(table.without(request.id_column))):
        raise GclError(
            f"{table.name} has none of the model's columns, but has {', '.join(strange)}. Is it the right one?"
        )
    by_id: np.ndarray = ~(has_values | has_edges)
    if len(strangers := np.flatnonzero((~has_values if main.columns else by_id) & (rows == UNKNOWN))):
        needed = "its columns, and its edges if it has any" if main.columns else "its edges"
        raise table.error(
            request.id_column, strangers, f"is not a node that the model knows. For a new one, give {needed}."
        )
    logits = torch.empty(len(table), len(answers.predictor.target.prior))
    if by_id.any():
        logits[by_id] = answers.of_known(rows[by_id])
    if by_id.all():
        return Answer(logits, {})
    is_listed = has_values | (rows == UNKNOWN)
    listed = table.filter(is_listed)
    patched = np.flatnonzero(rows[is_listed] != UNKNOWN) if request.gaps_keep_known and not main.is_matrix else rows[:0]
    if len(patched) == len(listed) > 0:
        listed = _with_every_column(listed, main)
    part = assemble_part(_tables(listed, request.id_column, edges, spec, spec.main_type), spec)
    if len(patched):
        nodes = _places(part, ids.filter(is_listed))[patched]
        part = _with_known_values(part, nodes, listed.filter(rows[is_listed] != UNKNOWN), answers.known)
    logits[~by_id], report = answers.of(part, _places(part, ids.filter(~by_id)), trusting=True)
    return Answer(logits, part.report | report)


def _with_every_column(table: Table, features: NodeFeatures) -> Table:
    data = table.data
    for name in dict.fromkeys(column.name for column in features.columns if column.name not in table):
        data = data.append_column(name, pa.nulls(len(table)))
    return replace(table, data=data)


def _with_known_values(part: Graph, nodes: np.ndarray, table: Table, known: KnownGraph) -> Graph:
    """For those known nodes, wherever their rows of the table have a gap."""
    assert part.spec is not None
    columns, own = part.spec.nodes[part.spec.main_type].columns, part.spec.get_type_columns(part.spec.main_type)
    gaps = np.column_stack([mask(cleaned(table[column.name]).is_null()) for column in columns])
    old = known.graph.x[known.nodes.rows_of(part)[nodes]]
    x, old = (sp.csr_array(matrix).toarray() for matrix in (part.x, old))
    x[nodes, own] = np.where(gaps.repeat([column.width for column in columns], 1), old[:, own], x[nodes, own])
    return replace(part, x=x)


def nodes_alone(table: Table, id_column: str, node_type: str, spec: FeatureSpec) -> Graph:
    """A node table as a part of a graph, without edges."""
    return assemble_part(_tables(table, id_column, {}, spec, node_type), spec)


def _places(part: Graph, ids: pa.Array) -> np.ndarray:
    return part.main_rows.start + positions(ids, as_text(part.node_ids[part.main_rows]))


def _tables(
    nodes: Table, id_column: str, edges: dict[str, list[dict[str, Any]]], spec: FeatureSpec, node_type: str
) -> GraphTables:
    types: dict[str, Opened[NodeEntry] | None] = {node_type: Opened(nodes, NodeEntry(id=id_column))}
    opened = {}
    for name, rows in (edges or {next(iter(spec.edges), EDGES): []}).items():
        features = spec.edges.get(name, EdgeFeatures())
        needed = [*ENDS, features.weight, features.time, *(column.name for column in features.columns)]
        columns = dict.fromkeys([key for row in rows for key in row] or filter(None, needed))
        table = _table(
            f"the edges {name}" if len(spec.edges) > 1 else "the edges",
            {key: [row.get(key) for row in rows] for key in columns},
        )
        ends = [features.source_type, features.target_type] if spec.edges else [spec.main_type] * 2
        opened[name] = Opened(table, EdgeEntry(source_type=ends[0], target_type=ends[1]))
        types |= {end: None for end in ends if end not in types}
    return GraphTables(types, opened, Columns())


def _edge_rows(request: Request, ids: list[str], spec: FeatureSpec) -> dict[str, list[dict[str, Any]]]:
    """By type of edge, each with both ends."""
    rows = defaultdict(list)
    for row, (own_id, edges) in enumerate(zip(ids, request.edges, strict=True)):
        where = f"{request.nodes.name}, {request.nodes.where(row)}"
        for name, edge, own_end in _edges_of(edges, spec, where):
            trained = spec.edges[name].model_dump(include=set(ENDS)) if spec.edges else spec.roles
            other_end = "target" if own_end == "source" else "source"
            cells = dict(edge) if isinstance(edge, Mapping) else {other_end: edge}
            for end in ENDS:
                # By its role, or by the name that its column had in training.
                key = end if end in cells else trained.get(end, end)
                cells[end] = _id_text(cells.pop(key, None))
            given = [cells[end] for end in ENDS]
            if given.count(None) == 2 or (None not in given and own_id not in given):
                raise GclError(f'{where}: an edge needs its other end, as in {{"{other_end}": ID}}, but is {edge!r}.')
            rows[name].append(cells | {end: own_id for end in ENDS if cells[end] is None})
    return rows


def _edges_of(edges: Any, spec: FeatureSpec, where: str) -> Iterator[tuple[str, Any, str]]:
    """Each with its type, and the end at which the node lies unless the edge says otherwise."""
    if _is_missing(edges):
        return
    sides = list_directed_relations(spec).get(spec.main_type, [])
    ends = {side.edge_type: "target" if side.end == "target" else "source" for side in reversed(sides)} or {
        EDGES: "source"
    }
    if not isinstance(edges, Mapping):
        if len(ends) > 1 and len(edges):
            raise GclError(f"{where}: give the edges by their types, which are {', '.join(ends)}.")
        edges = {next(iter(ends)): edges}
    for name, own in edges.items():
        if name not in ends:
            raise unknown("type of edge", name, ends)
        if not isinstance(own, list | tuple | np.ndarray):
            raise GclError(f"{where}: the edges must be a list of ids or of records, not {own!r}.")
        yield from ((name, edge, ends[name]) for edge in own)


def _is_missing(value: Any) -> bool:
    return value is None or (isinstance(value, float) and value != value) or type(value).__name__ == "NAType"


def _id_text(value: Any) -> str | None:
    """pandas makes floats of whole numbers wherever one is missing."""
    if _is_missing(value):
        return None
    return str(int(value)) if isinstance(value, float) and value.is_integer() else str(value)


def _table(name: str, columns: dict[str, list[Any]]) -> Table:
    try:
        return Table(
            name, flattened(pa.table({key: pa.array(cells, from_pandas=True) for key, cells in columns.items()}))
        )
    except pa.ArrowException, OverflowError, TypeError:
        import pandas as pd  # slower, but it reads a column of mixed types

        return Table.from_frame(name, pd.DataFrame(columns))
