"""Python's graph objects as a Graph. Each becomes tables, and is then read as files are."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import scipy.sparse as sp

from gcl_core.data.arrays import as_matrix, is_frame
from gcl_core.data.datasets.catalog import catalog
from gcl_core.data.edge_features import with_edge_features
from gcl_core.data.sources import find_tables
from gcl_core.errors import GclError
from gcl_core.graph.feature_spec import MATRIX, FeatureSpec
from gcl_core.graph.graph import Graph
from gcl_core.tables.arrow import positions
from gcl_core.tables.assemble import assemble, assemble_part
from gcl_core.tables.ids import number_nodes, one_type, read_ids
from gcl_core.tables.layout import Columns
from gcl_core.tables.matching import columns_for
from gcl_core.tables.notes import warn_of
from gcl_core.tables.opening import GraphTables, described_tables
from gcl_core.tables.table import Table


def as_graph(data: Any, x: Any = None, columns: Columns | None = None, spec: FeatureSpec | None = None) -> Graph:
    """Reads a graph from any of these:

    - a dataset's name, a folder of tables, a graph.yaml, or a file of edges or of a whole graph
    - a PyTorch Geometric `Data` or `HeteroData`, or a NetworkX graph; their attributes serve as columns
    - an edge DataFrame, or an adjacency matrix
    - one of the last four and its `x` as a pair, in either order

    What is not used is named in a `GclWarning`, and `report` says how the rest was read.

    Args:
        data: the graph.
        x: features for its nodes: a DataFrame, or a matrix with a row for each.
        columns: other names for the columns, their kinds, the direction, the types and the cut-off.
        spec: a model's `preparation`, to prepare the features as they were in its training.

    Returns:
        The graph, with its features prepared.

    Raises:
        GclError: if the input is not a graph, or holds a value that cannot be read.
    """
    return read_graph_from(data, x, columns, spec, assemble)


def as_part(data: Any, x: Any, columns: Columns | None, spec: FeatureSpec) -> Graph:
    """As `as_graph`, for what may be only a part of a model's known graph: see `assemble_part`."""
    parts = data if isinstance(data, tuple) else (data, x)
    has_ids = any(is_frame(part) or is_network(part) or isinstance(part, str | Path) for part in parts)
    # Row numbers cannot name a few of the known nodes.
    return read_graph_from(data, x, columns, spec, assemble_part if has_ids else assemble)


def read_graph_from(
    data: Any, x: Any, columns: Columns | None, spec: FeatureSpec | None, build: Callable[..., Graph]
) -> Graph:
    is_described = columns is not None
    columns = columns or Columns()
    columns = columns_for(spec, columns.model_dump(exclude_defaults=True)) if spec else columns
    if isinstance(data, tuple) and len(data) == 2 and x is None:
        data, x = data
    if x is not None and _holds_edges(x, columns) and not _holds_edges(data, columns):
        data, x = x, data
    if isinstance(data, str) and data in catalog():
        from gcl_core.data.datasets.loading import load_dataset  # serving needs no downloader

        data = load_dataset(data)
    if isinstance(data, Graph):
        if x is not None or is_described:
            raise GclError("A Graph or a dataset has been read already, so it takes no features and no columns.")
        return _as_trained(data, spec)
    graph = build(_tables_of(data, x, columns), spec)
    if _is_geometric(data) and (spec is None or graph.labelled.any()):
        from gcl_core.data.geometric import with_masks

        graph = with_masks(graph, data)
    warn_of(graph.report)
    return graph


def _is_geometric(data: Any) -> bool:
    return type(data).__module__.startswith("torch_geometric") or hasattr(type(data), "edge_stores")


def is_network(data: Any) -> bool:
    return hasattr(data, "is_multigraph")


def is_matrix(data: Any) -> bool:
    return not (is_frame(data) or isinstance(data, Graph)) and len(getattr(data, "shape", ())) == 2


def _holds_edges(data: Any, columns: Columns) -> bool:
    if is_frame(data):
        return columns.source in Table.from_frame("the table", data[:0])
    if is_matrix(data):
        return data.shape[0] == data.shape[1]
    return isinstance(data, str | Path | Graph) or _is_geometric(data) or is_network(data)


def _tables_of(data: Any, x: Any, columns: Columns) -> GraphTables:
    if isinstance(data, str | Path):
        if x is not None:
            raise GclError(
                "Files take no features beside them. Add those to the node table, or pass both as DataFrames."
            )
        source = find_tables(str(data), None, None, columns, "python")
        return replace(source.open(), report=source.report)
    if _is_geometric(data):
        return _from_geometric(data, x, columns)
    if is_network(data):
        from gcl_core.tables.formats.networks import network_frames

        node_frame, edge_frame = network_frames(data, columns)
        nodes = _with_features(Table.from_frame("the graph's nodes", node_frame), x, columns.id)
        return described_tables(
            nodes, Table.from_frame("the graph's edges", edge_frame), columns, "python", data.is_directed()
        )
    if is_frame(data):
        edges = Table.from_frame("the edge table", data).without_blank_rows(columns.source)
        if is_frame(x):
            return described_tables(_node_table(x, columns.id), edges, columns, "python")
        rows = None if x is None else _with_features(_numbered(as_matrix("x", x).shape[0], columns.id), x, columns.id)
        return described_tables(rows, edges, columns, "python")
    if _holds_edges(data, columns):
        matrix = sp.coo_array(as_matrix("The adjacency matrix", data))
        arcs = {columns.source: matrix.row, columns.target: matrix.col, columns.weight: matrix.data}
        nodes = _with_features(_numbered(matrix.shape[0], columns.id), x, columns.id)
        return described_tables(nodes, Table("the adjacency matrix", pa.table(arcs)), columns, "python")
    shape = f" of the shape {tuple(data.shape)}" if hasattr(data, "shape") else ""
    raise GclError(f"A {type(data).__name__}{shape} is not a graph. See help(gcl_core.as_graph) for what is.")


def _from_geometric(data: Any, x: Any, columns: Columns) -> GraphTables:
    from gcl_core.data.geometric import geometric_tables

    tables = geometric_tables(data, columns.model_copy(update={"kinds": columns.kinds if x is None else {}}))
    if x is None:
        return tables
    if len(tables.nodes) > 1:
        raise GclError("A HeteroData takes no features beside it. Set them as `x` of their node type.")
    ((name, opened),) = tables.listed.items()
    entry = opened.entry.model_copy(update={"kinds": opened.entry.kinds | columns.kinds})
    return replace(tables, nodes={name: replace(opened, table=_with_features(opened.table, x, "id"), entry=entry)})


def _numbered(count: int, id_column: str) -> Table:
    return Table("the features' row numbers", pa.table({id_column: np.arange(count)}))


def _node_table(frame: Any, id_column: str) -> Table:
    return Table.from_frame("the node table", frame).without_blank_rows(id_column)


def _with_features(nodes: Table, x: Any, id_column: str) -> Table:
    """A DataFrame is matched by its ids if it has any, and a matrix by its rows."""
    if x is None:
        return nodes
    ids = nodes[id_column]
    is_numbered = pa.types.is_integer(ids.type) and np.array_equal(ids, np.arange(len(ids)))
    if not is_frame(x):
        matrix = as_matrix("x", x)
        _check_rows(nodes, matrix.shape)
        if not is_numbered and pa.types.is_integer(ids.type) and np.array_equal(np.sort(ids), np.arange(len(ids))):
            raise GclError(
                "The graph's nodes are not in the order of their numbers. Give the features as a DataFrame with ids."
            )
        return replace(nodes, matrices=nodes.matrices | {"features" if MATRIX in nodes else MATRIX: matrix})
    extra = Table.from_frame("the node table", x)
    if id_column in extra:
        extra = _node_table(x, id_column)
    elif is_numbered:
        _check_rows(nodes, x.shape)
        extra = replace(extra, data=extra.data.append_column(id_column, ids))
    else:
        extra = _node_table(x.rename_axis(id_column), id_column)
    return _joined(nodes, extra, id_column)


def _check_rows(nodes: Table, shape: tuple[int, ...]) -> None:
    if shape[0] != len(nodes):
        raise GclError(f"The graph has {len(nodes)} nodes, so the features need as many rows; their shape is {shape}.")


def _joined(nodes: Table, extra: Table, id_column: str) -> Table:
    """In the graph's order. Rows for other ids become nodes without edges, where the graph has no columns to fill."""
    number_nodes(read_ids(extra, id_column), [])  # refuses repeated ids
    own, given = one_type([read_ids(table, id_column).values for table in (nodes, extra)])
    rows = positions(own, given)
    if (rows < 0).any():
        raise GclError(f"The node table lacks {(rows < 0).sum():,} of the graph's nodes, such as {own[rows.argmin()]}.")
    if nodes.columns == [id_column]:
        return Table(extra.name, extra.data.take(np.r_[rows, np.setdiff1d(np.arange(len(extra)), rows)]))
    if len(extra) > len(nodes):
        raise GclError(
            f"The node table has {len(extra) - len(nodes):,} ids that are not in the graph. Add those nodes."
        )
    added = extra.without(id_column).data.take(rows)
    data = pa.table([*nodes.data.columns, *added.columns], names=[*nodes.data.column_names, *added.column_names])
    return replace(nodes, data=data)


def _as_trained(graph: Graph, spec: FeatureSpec | None) -> Graph:
    if spec is None:
        return graph
    if graph.spec is None:
        prepared = assemble(_tables_of(graph.adjacency, graph.x, columns_for(spec, {})), spec)
        return replace(graph, x=prepared.x, spec=spec)
    if spec.text_model and graph.texts:
        from gcl_core.data.sentences import with_sentences

        graph = with_sentences(graph, spec.text_model)
    if spec.signatures and graph.spec == spec.model_copy(update={"signatures": None}):
        graph = with_edge_features(replace(graph, spec=spec))
    if graph.spec != spec:
        raise GclError("This Graph's features were scaled for another model. Pass the data that it was made from.")
    return graph
