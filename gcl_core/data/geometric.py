"""PyTorch Geometric's `Data` and `HeteroData` as tables."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from gcl_core.data.arrays import as_matrix, entries_of, is_sparse_tensor, label_column
from gcl_core.errors import GclError
from gcl_core.graph.conventions import EDGES, UNTYPED
from gcl_core.graph.graph import Graph, encode_split_masks
from gcl_core.graph.splits import PUBLISHED
from gcl_core.tables.arrow import as_array, from_values
from gcl_core.tables.layout import Columns
from gcl_core.tables.notes import UNUSED
from gcl_core.tables.opening import GraphTables, Opened, typed_tables
from gcl_core.tables.schema import EdgeEntry, NodeEntry
from gcl_core.tables.table import Table

MASKS = ("train_mask", "val_mask", "test_mask")
STRUCTURE = ("edge_index", "adj_t", "adj", "num_nodes")
# What samplers and splitters leave behind. It would give labels or positions away.
BOOKKEEPING = ("batch", "ptr", "n_id", "e_id", "input_id")
BOOKKEEPING_ENDINGS = ("_mask", "_idx", "_index", "_label", "_labels")
EDGE_ROLES = {"edge_weight": "weight", "edge_time": "time"}
CATEGORIES = ("edge_type", "node_type")
REVERSED = "rev_"

Attributes = Mapping[str, Any]


def geometric_tables(data: Any, columns: Columns) -> GraphTables:
    """A node's id is its row."""
    node_stores, edge_stores = _stores(data)
    unused: dict[str, str] = {}
    ends = {key: _ends(key[1], attributes) for key, attributes in edge_stores.items()}
    counts = {name: _count(name, attributes, ends) for name, attributes in node_stores.items()}
    if UNTYPED in node_stores:
        (key,) = edge_stores
        node_stores[UNTYPED], edge_stores[key] = _told_apart(
            node_stores[UNTYPED], counts[UNTYPED], len(ends[key]["source"])
        )

    nodes: dict[str, Opened[NodeEntry] | None] = {}
    for name, attributes in node_stores.items():
        table = _table(f"the {name or 'graph'}'s nodes", {"id": np.arange(counts[name])}, attributes, unused)
        is_class = "y" in attributes and pa.types.is_integer(table["label"].type) if "label" in table else False
        nodes[name] = Opened(table, NodeEntry(id="id", kinds={"label": "category"} if is_class else {}))

    edges = {}
    for key, attributes in edge_stores.items():
        source_type, name, target_type = key
        if _is_reverse_of_another(key, ends):
            unused[name] = f"{UNUSED}, since it repeats {name.removeprefix(REVERSED)} backwards"
            continue
        is_one_of_a_name = sum(other[1] == name for other in edge_stores) > 1
        name = " ".join(key) if is_one_of_a_name else name
        table = _table(f"the {name} table" if name != EDGES else "the graph's edges", ends[key], attributes, unused)
        # In a `Data`, users often list an undirected edge one way only.
        directed = source_type == target_type != UNTYPED and not _is_mirror(ends[key], ends[key])
        types = {"source_type": source_type, "target_type": target_type}
        entry = EdgeEntry(
            source="source", target="target", time="time" if "time" in table else None, directed=directed, **types
        )
        edges[name] = Opened(table, entry)
    if not edges:
        raise GclError("This HeteroData has no edges.")
    unused |= dict.fromkeys(getattr(data, "_global_store", ()), f"{UNUSED}, since it belongs to no type")
    return replace(typed_tables(nodes, edges, columns, "python"), report={"Other attributes": unused} if unused else {})


def with_masks(graph: Graph, data: Any) -> Graph:
    """A mask may have a column for each split."""
    assert graph.spec is not None
    attributes = _stores(data)[0][graph.spec.main_type]
    if MASKS[0] not in attributes:
        return graph
    rows = graph.get_type_rows(graph.spec.main_type)
    count = rows.stop - rows.start
    masks = [as_array(attributes[name]) if name in attributes else np.zeros(count, bool) for name in MASKS]
    for name, mask in zip(MASKS, masks, strict=True):
        if mask.shape[:1] != (count,) or not np.isin(mask, (0, 1)).all():
            raise GclError(f"{name} must have a flag for each of the {count:,} nodes.")
    codes = encode_split_masks(*np.broadcast_arrays(*(np.atleast_2d(mask.T) for mask in masks)))
    return replace(
        graph, given_splits=np.pad(codes, ((0, 0), (rows.start, graph.num_nodes - rows.stop))), protocol=PUBLISHED
    )


def _stores(data: Any) -> tuple[dict[str, Attributes], dict[tuple[str, str, str], Attributes]]:
    if not hasattr(data, "edge_items"):
        attributes = {name: value for name, value in data.to_dict().items() if value is not None}
        return {UNTYPED: attributes}, {(UNTYPED, EDGES, UNTYPED): attributes}
    edges = {key: store.to_dict() for key, store in data.edge_items()}
    at_ends: dict[str, Attributes] = {name: {} for key in edges for name in key[::2]}
    nodes = {name: store.to_dict() for name, store in data.node_items()}
    return nodes | {name: {} for name in at_ends if name not in nodes}, edges


def _ends(edge_type: str, attributes: Attributes) -> dict[str, np.ndarray]:
    """The columns `source` and `target`, and whatever else an adjacency matrix holds."""
    of_type = "" if edge_type == EDGES else f" of {edge_type}"
    if "edge_index" in attributes:
        index = as_array(attributes["edge_index"])
        if index.ndim != 2 or len(index) != 2:
            raise GclError(f"edge_index{of_type} has the shape {index.shape}, but must have two rows. Transpose it.")
        if (index.dtype.kind not in "iu" and (index != index.round()).any()) or (index < 0).any():
            raise GclError(f"edge_index{of_type} must hold the nodes' row numbers.")
        return {"source": index[0].astype(np.int64, copy=False), "target": index[1].astype(np.int64, copy=False)}
    name = next((name for name in ("adj_t", "adj") if name in attributes), None)
    if name is None:
        return {"source": np.zeros(0, int), "target": np.zeros(0, int)}
    matrix = attributes[name]
    rows, columns, values = entries_of(matrix if is_sparse_tensor(matrix) else matrix.to_sparse())
    ends = {"source": columns, "target": rows} if name == "adj_t" else {"source": rows, "target": columns}
    return ends if values is None or (values == 1).all() else ends | {"weight" if values.ndim == 1 else name: values}


def _length(value: Any) -> int | None:
    if hasattr(value, "shape"):
        return value.shape[0] if len(value.shape) else None
    return len(value) if isinstance(value, list | tuple) else None


def _count(name: str, attributes: Attributes, ends: dict[tuple[str, str, str], dict[str, np.ndarray]]) -> int:
    """As it is given, or else as many as the edges name."""
    own = [
        columns[role]
        for key, columns in ends.items()
        for role, end in (("source", key[0]), ("target", key[2]))
        if end == name
    ]
    named = max((int(end.max()) + 1 for end in own if len(end)), default=0)
    sizes = (_length(attributes.get(key)) for key in ("x", "pos", "adj_t" if name == UNTYPED else "x"))
    count = attributes.get("num_nodes") or next(filter(None, sizes), None)
    if count is not None and named > count:
        raise GclError(f"edge_index names the {name or 'node'} {named - 1}, but there are only {count}.")
    return int(count or max(named, _length(attributes.get("y")) or 0))


def _told_apart(attributes: Attributes, nodes: int, edges: int) -> tuple[Attributes, Attributes]:
    """A `Data` keeps the attributes of nodes and of edges together."""
    of_edges = {
        name: value
        for name, value in attributes.items()
        if name.startswith("edge") or (name not in ("x", "y") and _length(value) == edges != nodes)
    }
    return {name: value for name, value in attributes.items() if name not in of_edges}, of_edges


def _table(title: str, keys: dict[str, np.ndarray], attributes: Attributes, unused: dict[str, str]) -> Table:
    count = len(next(iter(keys.values())))
    arrays: dict[str, Any] = {name: values for name, values in keys.items() if values.ndim == 1}
    matrices = {name: as_matrix(name, values) for name, values in keys.items() if values.ndim > 1}
    for name, value in attributes.items():
        if name in STRUCTURE or name in MASKS:
            continue
        if _length(value) != count and name in ("x", "edge_attr", "edge_weight"):
            raise GclError(f"{name} has {_length(value)} rows, but {title} are {count}.")
        if _length(value) != count:
            unused[name] = f"{UNUSED}, since it has no value for each node or edge"
        elif name in BOOKKEEPING or name.endswith(BOOKKEEPING_ENDINGS) or (name == "label" and "y" in attributes):
            unused[name] = f"{UNUSED}, since it may give labels away"
        elif name == "y":
            arrays["label"] = label_column(as_array(value), with_placeholders=True)
        elif name == "x" or (len(getattr(value, "shape", ())) > 1 and name not in EDGE_ROLES):
            matrices[name] = as_matrix(name, value)
        else:
            column = EDGE_ROLES.get(name, name)
            values = (
                from_values(pd.Series(value)) if isinstance(value, list | tuple) else pa.array(as_array(value).ravel())
            )
            if len(values) != count:
                raise GclError(f"{name} must have one number for each edge.")
            arrays[f"attribute {name}" if column in arrays else column] = (
                values.dictionary_encode() if name in CATEGORIES else values
            )
    return Table(title, pa.table(arrays), matrices=matrices)


def _is_mirror(ends: dict[str, np.ndarray], other: dict[str, np.ndarray]) -> bool:
    forward, backward = ends["source"] << 32 | ends["target"], other["target"] << 32 | other["source"]
    return np.array_equal(np.sort(forward), np.sort(backward))


def _is_reverse_of_another(key: tuple[str, str, str], ends: dict[tuple[str, str, str], dict[str, np.ndarray]]) -> bool:
    """As `ToUndirected` adds them."""
    original = key[2], key[1].removeprefix(REVERSED), key[0]
    return key[1].startswith(REVERSED) and original in ends and _is_mirror(ends[key], ends[original])
