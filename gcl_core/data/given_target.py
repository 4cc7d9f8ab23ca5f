"""scikit-learn's `y` as a graph's labels."""

import warnings
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import scipy.sparse as sp

from gcl_core.data.arrays import is_frame, label_column, placeholders
from gcl_core.data.timed_labels import labelled_without_time, with_labels_in_time
from gcl_core.errors import GclError, GclWarning
from gcl_core.graph.graph import RANDOM, Graph, scatter_labels
from gcl_core.tables.arrow import as_array, from_values, positions
from gcl_core.tables.ids import one_type
from gcl_core.tables.layout import Kind
from gcl_core.tables.table import Table
from gcl_core.tables.targets import read_target

NOT_FEATURES = (
    "The second argument is the target y, as in scikit-learn: a class, a number or a list of tags for each node. "
    "For features, call fit((graph, features)) or fit(graph, x=features). Tags as a matrix must be of dtype bool."
)


def check_is_target(y: Any) -> None:
    """Before any work. A column of decimals could be one feature or the target, so it must be flattened."""
    if isinstance(y, Mapping | pd.Series):
        return
    if is_frame(y) or sp.issparse(y):
        raise GclError(NOT_FEATURES)
    try:
        array = as_array(y)
    except ValueError:  # lists of different lengths
        return
    is_column = array.ndim == 2 and array.shape[1] == 1
    if array.ndim != 1 and array.dtype.kind not in ("biuUO" if is_column else "bU"):
        raise GclError(NOT_FEATURES)


def labels_from(y: Any, graph: Graph, nodes: np.ndarray, id_column: str = "id") -> tuple[np.ndarray, pa.ChunkedArray]:
    """The nodes that `y` is about, and its values. It has a row for each of the `nodes`, or is keyed by their ids."""
    check_is_target(y)
    y = pd.Series(y).rename_axis(id_column) if isinstance(y, Mapping) else y
    values = _column(y)
    if isinstance(y, pd.Series) and (y.index.name in (id_column, "node_id") or y.index.inferred_type == "string"):
        if ((rows := _rows_by_id(y, graph, nodes)) < 0).any():
            raise GclError(
                f"y has {(rows < 0).sum():,} ids that are not in the graph, such as {y.index[rows.argmin()]}."
            )
        return nodes[rows], values
    if isinstance(y, pd.Series) and y.index.inferred_type == "integer" and not y.index.is_monotonic_increasing:
        rows = _rows_by_id(y, graph, nodes)
        if (rows >= 0).all() and (rows != np.arange(len(rows))).any():
            raise GclError(
                f"y's index could be ids, which are in another order than the nodes. "
                f"Pass y.rename_axis({id_column!r}) to go by id, or y.to_numpy() to go by position."
            )
    if graph.spec and graph.spec.nodes[graph.spec.main_type].id is None and (np.diff(graph.main_nodes) < 0).any():
        raise GclError("Without a node table the nodes have no order of their own. Give y as a dict by id.")
    if len(values) != len(nodes):
        raise GclError(
            f"y has {len(values):,} rows, but there are {len(nodes):,} nodes. Give None for those without a label."
        )
    return nodes, values


def _rows_by_id(y: pd.Series, graph: Graph, nodes: np.ndarray) -> np.ndarray:
    """Each one's place among the `nodes`, or −1."""
    return positions(*one_type([pa.chunked_array([pa.array(y.index)]), pa.chunked_array([graph.node_ids.take(nodes)])]))


def _column(y: Any) -> pa.ChunkedArray:
    if hasattr(y, "shape") and not isinstance(y, pd.Series) and as_array(y).dtype != object:
        return pa.chunked_array([label_column(as_array(y))])
    return pa.chunked_array([from_values(pd.Series(y.ravel() if isinstance(y, np.ndarray) else y))])


def with_labels(graph: Graph, nodes: np.ndarray, values: pa.ChunkedArray, kind: Kind | None) -> Graph:
    """In place of any that it has."""
    labels, classes, _ = read_target(Table("y", pa.table({"label": values}), interface="python"), "label", kind)
    graph = graph.with_target(scatter_labels(labels, nodes, graph.num_nodes), classes)
    if graph.task == "classes" and len(classes) > 2 and placeholders(np.array(classes)).any():
        _warn(f"y has the class {classes[0]}. If that stands for no label, give None or NaN in its place.")
    if len(untimed := labelled_without_time(graph)):
        raise GclError(
            f"y has a label for {graph.node_ids[untimed[0]]}, which has no time. Every label needs its time."
        )
    if graph.as_of is None:
        return graph if graph.given_splits is not None else replace(graph, protocol=RANDOM)
    graph, early = with_labels_in_time(graph)
    if early:
        _warn(f"y: {early:,} labels are not used, since they are earlier than the edges that the model learns from.")
    return graph


def _warn(message: str) -> None:
    warnings.warn(message, GclWarning, stacklevel=5)
