"""From a dataset's name to a checked graph."""

from pathlib import Path

import numpy as np

from gcl_core.data.datasets.catalog import Dataset, find_dataset
from gcl_core.data.datasets.download import fetch
from gcl_core.data.datasets.readers import READERS
from gcl_core.errors import GclError, ScratchSpaceError
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.graph import Graph, as_features


def load_dataset(name: str) -> Graph:
    """One of the papers' datasets, from GCL_DATASETS or downloaded into GCL_HOME.

    Args:
        name: such as `cora`. `gcl datasets` lists them, and `digits` needs no download.

    Returns:
        The graph, with its labels and its paper's protocol.

    Raises:
        GclError: if the name is unknown, or the files cannot be fetched or are damaged.
    """
    dataset = find_dataset(name)
    return read_dataset(dataset, fetch(dataset))


def read_dataset(dataset: Dataset, folder: Path) -> Graph:
    try:
        raw = READERS[dataset.reader]([folder / file for file in dataset.files])
        x, labels = as_features(raw.x), raw.labels.astype(np.int64).ravel()
        adjacency = build_adjacency(raw.edges[0], raw.edges[1], x.shape[0])
        classes = list(range(len(np.bincount(labels))))
        graph = Graph(x, adjacency, labels, classes, raw.given_splits, dataset.name, dataset.protocol, dataset.metric)
        _check_counts(graph, dataset)
    except Exception as error:  # each format's library fails in its own way on a damaged file
        if isinstance(error, MemoryError | ScratchSpaceError):
            raise
        raise GclError(
            f"The files in {folder} are not a valid {dataset.name}: {str(error).rstrip('.')}. "
            "Replace them, or delete them to download them again."
        ) from None
    return graph


def _check_counts(graph: Graph, dataset: Dataset) -> None:
    counts = {
        "nodes": (graph.num_nodes, dataset.nodes),
        "labels": (len(graph.labels), dataset.nodes),
        "edges": (graph.num_edges, dataset.edges),
        "features": (graph.num_features, dataset.features),
        "classes": (len(graph.classes), dataset.classes),
        "nodes per class": (np.bincount(graph.labels).tolist(), dataset.class_sizes),
    }
    for name, (found, expected) in counts.items():
        if expected is not None and found != expected:
            raise ValueError(f"found {found} {name} instead of {expected}")
