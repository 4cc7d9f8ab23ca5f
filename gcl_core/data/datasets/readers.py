"""One reader per file format. Each takes a dataset's files by name."""

import gzip
import json
import zipfile
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.csv
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.data.datasets.safe_pickle import checked_csr, read_pickle
from gcl_core.graph.graph import encode_split_masks
from gcl_core.tables.spool import spooled

DIGITS_NEIGHBOURS = 10


@dataclass(frozen=True)
class Raw:
    """`edges` is 2 x E."""

    x: Any
    edges: Any
    labels: np.ndarray
    given_splits: np.ndarray | None = None


def _edges_of(neighbours: Iterable[tuple[int, list[int]]]) -> np.ndarray:
    return np.array([(node, other) for node, others in neighbours for other in others]).reshape(-1, 2).T


def digits(files: list[Path], linked_by: slice = slice(None), features: slice = slice(None)) -> Raw:
    """Each image has an edge to those that are nearest in the pixels that it is `linked_by`."""
    from sklearn.datasets import load_digits  # slow to import, and no other reader needs it

    pixels, labels = load_digits(return_X_y=True)
    points = pixels[:, linked_by]
    # Whole-number distances and a stable sort give the same graph on every machine.
    distances = (points**2).sum(1) - 2 * points @ points.T
    nearest = distances.argsort(axis=1, kind="stable")[:, : DIGITS_NEIGHBOURS + 1]
    return Raw(pixels[:, features] / 16, _edges_of(enumerate(nearest.tolist())), labels)


def digit_halves(files: list[Path]) -> Raw:
    """As in most real graphs, the edges know what the features do not: they come from the other half of the image."""
    return digits(files, linked_by=slice(32), features=slice(32, None))


def planetoid(files: list[Path]) -> Raw:
    """Test nodes are stored apart, in shuffled order. CiteSeer skips some: they get no features and class 0."""
    file = {path.name.split(".", 2)[2]: path for path in files}
    known, test, known_y, test_y, graph = (read_pickle(file[part]) for part in ("allx", "tx", "ally", "ty", "graph"))
    node = np.concatenate([np.arange(known.shape[0]), np.loadtxt(file["test.index"], dtype=np.int64)])
    stacked = sp.vstack([known, test]).tocoo()
    x = sp.csr_array((stacked.data, (node[stacked.row], stacked.col)), shape=(node.max() + 1, stacked.shape[1]))
    labels = np.zeros(x.shape[0], dtype=np.int64)
    labels[node] = np.concatenate([known_y, test_y]).argmax(1)
    return Raw(x, _edges_of(graph.items()), labels)


def csr_npz(files: list[Path]) -> Raw:
    with np.load(files[0]) as arrays:
        x, adjacency = (
            checked_csr(*(arrays[f"{name}_{part}"] for part in ("data", "indices", "indptr", "shape")))
            for name in ("attr", "adj")
        )
        return Raw(x > 0, adjacency.nonzero(), arrays["labels"])


def mask_npz(files: list[Path]) -> Raw:
    with np.load(files[0]) as arrays:
        given = encode_split_masks(*(arrays[f"{part}_masks"] for part in ("train", "val", "test")))
        return Raw(arrays["node_features"], arrays["edges"].T, arrays["node_labels"], given)


def crocodile_npz(files: list[Path]) -> Raw:
    with np.load(files[0]) as arrays:
        given = encode_split_masks(*(arrays[f"{part}_mask"].T for part in ("train", "val", "test")))
        return Raw(arrays["features"], arrays["edges"].T, arrays["label"], given)


def wiki_json(files: list[Path]) -> Raw:
    data = json.loads(files[0].read_bytes())
    return Raw(data["features"], _edges_of(enumerate(data["links"])), np.array(data["labels"]))


def ogb_zip(files: list[Path]) -> Raw:
    with zipfile.ZipFile(files[0]) as archive:

        def table(ending: str, dtype: type) -> np.ndarray:
            (name,) = (name for name in archive.namelist() if f"/{name}".endswith(f"/{ending}.csv.gz"))
            with gzip.open(archive.open(name)) as stream:
                options = pyarrow.csv.ReadOptions(autogenerate_column_names=True)
                # Its first rows would not tell that a column of whole numbers has decimals later.
                types = pyarrow.csv.ConvertOptions(default_column_type=pa.from_numpy_dtype(dtype))
                reader = pyarrow.csv.open_csv(stream, options, convert_options=types)
                rows = spooled(reader, reader.schema, files[0].name)
            return spill.concat_chunks((np.column_stack(batch.columns) for batch in rows.to_batches()), len(rows))

        labels = table("raw/node-label", np.int64)[:, 0]
        masks = [np.isin(np.arange(len(labels)), table(part, np.int64)) for part in ("train", "valid", "test")]
        return Raw(
            table("raw/node-feat", np.float32), table("raw/edge", np.int32).T, labels, encode_split_masks(*masks)
        )


READERS: dict[str, Callable[[list[Path]], Raw]] = {
    "digits": digits,
    "digit_halves": digit_halves,
    "planetoid": planetoid,
    "csr_npz": csr_npz,
    "mask_npz": mask_npz,
    "crocodile_npz": crocodile_npz,
    "wiki_json": wiki_json,
    "ogb_zip": ogb_zip,
}
