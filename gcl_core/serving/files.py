"""Embeddings and predictions for files of nodes. Each function also returns a report."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa

from gcl_core.compute.spill import CHUNK_ELEMENTS, make_slices
from gcl_core.data.parquet import NodeRows, vectors, write_pieces
from gcl_core.errors import GclError
from gcl_core.graph.conventions import Report
from gcl_core.graph.graph import Graph
from gcl_core.model import NODE_TYPE, Model
from gcl_core.spaces import in_space
from gcl_core.tables.arrow import as_text
from gcl_core.tables.budget import Budget
from gcl_core.tables.formats.headers import Keys
from gcl_core.tables.ids import number_nodes, read_ids
from gcl_core.tables.layout import Columns
from gcl_core.tables.notes import Tally
from gcl_core.tables.reading import read_batches, read_columns, read_table
from gcl_core.tables.skeleton import LOOKS_LIKE_TOTALS, TOTALS
from gcl_core.tables.table import Table


def embed_graph(model: Model, graph: Graph, out: Path) -> tuple[int, Report]:
    z, report = model.embed_given(graph)
    NodeRows.of(graph).write(out, "embedding", z, model.space)
    return graph.num_nodes, graph.report | report


def embed_stream(model: Model, nodes: Path, columns: Columns, out: Path) -> tuple[int, Report]:
    """Only the ids are held whole: a first pass checks them, and settles whether they are integers or text."""
    model.check_embeds_features()
    is_typed = bool(model.preparation.flags)
    keys = _keys(model, nodes, columns)
    first_pass = read_columns(nodes, keys, [*keys.names, *[NODE_TYPE] * is_typed])
    if not len(first_pass):
        raise GclError(f"{nodes.name} has no rows.")
    ids = _checked_ids(first_pass, keys.names[0])
    tally = Tally()
    lines: dict[str, str] = {}

    def pieces() -> Iterator[pa.Table]:
        done = 0
        for batch in filter(len, read_batches(nodes, keys)):
            batch = batch.read_as(columns.decimal, columns.dates, "command")
            lines.update(model.unknown_columns(batch.without(keys.names[0])))
            for rows in make_slices(len(batch), max(1, CHUNK_ELEMENTS // model.width)):
                part = batch.slice(rows)
                z = model.embed_table(part, tally, columns.node_type)
                types = {NODE_TYPE: _types_of(model, part, columns.node_type)} if is_typed else {}
                piece = pa.table({"node_id": ids[done : done + len(z)], **types, "embedding": vectors(z)})
                yield in_space(piece, model.space)
                done += len(z)

    write_pieces(out, pieces())
    return len(ids), {nodes.name: lines | tally.lines(nodes.name)}


def predict_table(model: Model, nodes: Path, columns: Columns) -> tuple[pa.Table, Report]:
    """For a node table without edges: known ids, and new nodes with their columns."""
    from gcl_core.serving.requests import Request, answer  # as `Model.answers`

    table, id_column = _node_table(model, nodes, columns)
    logits, report = answer(Request(table, id_column, [None] * len(table)), model.answers, model.preparation)
    return model.answers.predictor.table(read_ids(table, id_column).values, logits), report


def without_edges(model: Model, nodes: Path, columns: Columns) -> Graph:
    """A node table as a part of the known graph."""
    from gcl_core.serving.requests import nodes_alone

    table, id_column = _node_table(model, nodes, columns)
    return nodes_alone(table, id_column, model.type_of(table, columns.node_type), model.preparation)


def _node_table(model: Model, nodes: Path, columns: Columns) -> tuple[Table, str]:
    """With its column of ids."""
    keys = _keys(model, nodes, columns)
    table = read_table(nodes, keys, Budget(), None).read_as(columns.decimal, columns.dates, "command")
    if not len(table):
        raise GclError(f"{nodes.name} has no rows.")
    if str(table[keys.names[0]][-1]).lower() in TOTALS:
        raise table.error(keys.names[0], np.array([len(table) - 1]), LOOKS_LIKE_TOTALS)
    return table, keys.names[0]


def _keys(model: Model, nodes: Path, columns: Columns) -> Keys:
    """The id column is the one that is named, or else one that a node table had in training."""
    trained = [features.id for features in model.preparation.nodes.values() if features.id]
    errors = []
    for name in dict.fromkeys([columns.id] if columns.id != "id" else [*trained, "id"]):
        try:
            next(read_batches(nodes, Keys({"id": name})), None)
            return Keys({"id": name})
        except GclError as error:
            errors.append(error)
    raise errors[0]


def _checked_ids(table: Table, column: str) -> pa.Array:
    """In the order of the rows. Nodes of different types may share an id."""
    if NODE_TYPE not in table:
        numbering = number_nodes(read_ids(table, column), [])
        return numbering.ids.take(numbering.order.argsort())
    for name in table[NODE_TYPE].unique():
        number_nodes(read_ids(table.filter(np.asarray(table[NODE_TYPE]) == name.as_py()), column), [])
    return read_ids(table, column).values.combine_chunks()


def _types_of(model: Model, table: Table, named: str | None) -> pa.Array:
    if named is None and NODE_TYPE in table:
        return as_text(table[NODE_TYPE]).cast(pa.string())
    return pa.repeat(model.type_of(table, named), len(table))
