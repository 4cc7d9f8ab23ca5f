"""A Graph as a folder of Parquet and JSON files."""

import json
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow.parquet as pq

from gcl_core.data import parquet
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Graph, NodeType
from gcl_core.graph.relation import Relation

DESCRIPTION = "graph.json"
ARRAYS = ("x", "adjacency", "labels", "given_splits", "input_order", "as_of")
PLAIN_FIELDS = ("classes", "protocol", "metric", "cutoff", "target")
IDS = "ids.parquet"
COLUMN = "values"


def write_graph(folder: Path, graph: Graph) -> None:
    """A file for each array. They are numbered where their names are the user's."""
    description = {
        "arrays": _write_arrays(folder, "", {name: getattr(graph, name) for name in ARRAYS}),
        "relations": {
            name: _write_arrays(folder, f"edges-{index}-", relation.get_arrays())
            for index, (name, relation) in enumerate(graph.relations.items())
        },
        "texts": list(graph.texts),
        "types": graph.types,
        "spec": graph.spec and graph.spec.model_dump(mode="json"),
        "graph": {name: getattr(graph, name) for name in PLAIN_FIELDS},
    }
    if graph.ids is not None:
        parquet.write_table(folder / IDS, {"id": graph.ids})
    for index, texts in enumerate(graph.texts.values()):
        pq.write_table(texts, folder / f"texts-{index}.parquet")
    (folder / DESCRIPTION).write_text(json.dumps(description))


def read_graph(folder: Path) -> Graph:
    description = json.loads((folder / DESCRIPTION).read_bytes())
    return Graph(
        ids=parquet.read_table(folder / IDS)["id"].combine_chunks() if (folder / IDS).exists() else None,
        spec=description["spec"] and FeatureSpec.model_validate(description["spec"]),
        types=tuple(NodeType(*fields) for fields in description["types"]),
        relations={name: Relation(**_read_arrays(folder, parts)) for name, parts in description["relations"].items()},
        texts={name: parquet.read_table(folder / f"texts-{i}.parquet") for i, name in enumerate(description["texts"])},
        **_read_arrays(folder, description["arrays"]),
        **description["graph"],
    )


def _write_arrays(folder: Path, prefix: str, arrays: dict[str, Any]) -> dict[str, dict[str, Any]]:
    def write(name: str) -> dict[str, Any]:
        array, file = arrays[name], folder / f"{prefix}{name}.parquet"
        is_dense = isinstance(array, np.ndarray)
        if is_dense:
            parquet.write_flat(file, COLUMN, array)
        else:
            parquet.write_sparse(file, array)
        return {"file": file.name, "shape": array.shape, "entries": None if is_dense else array.nnz}

    return _for_each(write, [name for name, array in arrays.items() if array is not None])


def _read_arrays(folder: Path, layouts: dict[str, dict[str, Any]]) -> dict[str, Any]:
    def read(name: str) -> Any:
        file, shape, entries = folder / layouts[name]["file"], tuple(layouts[name]["shape"]), layouts[name]["entries"]
        return parquet.read_flat(file, shape) if entries is None else parquet.read_sparse(file, shape, entries)

    return _for_each(read, list(layouts))


def _for_each(work: Callable[[str], Any], names: list[str]) -> dict[str, Any]:
    """One file keeps one core busy."""
    with ThreadPoolExecutor(2) as pool:
        return dict(zip(names, pool.map(work, names), strict=True))
