from dataclasses import replace

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse as sp
from helpers import blobs

from gcl_core import GclError
from gcl_core.compute import spill
from gcl_core.data import parquet
from gcl_core.data.graph_files import read_graph, write_graph
from gcl_core.graph.adjacency import build_adjacency
from gcl_core.graph.graph import as_features


@pytest.mark.parametrize("seed", range(10))
def test_any_edge_list_gives_the_symmetric_largest_weights(seed):
    rng = np.random.default_rng(seed)
    nodes, count = rng.integers(1, 12), 8 * seed
    (source, target), weight = rng.integers(nodes, size=(2, count)), rng.integers(0, 4, count).astype(float)
    expected = np.zeros((nodes, nodes))
    for a, b, w in zip(source, target, weight, strict=True):
        expected[a, b] = expected[b, a] = max(expected[a, b], w) if a != b else 0
    assert (build_adjacency(source, target, nodes, weight).toarray() == expected).all()
    assert (build_adjacency(source[weight > 0], target[weight > 0], nodes).toarray() == (expected > 0)).all()


def test_bad_edges_and_features_are_named():
    with pytest.raises(GclError, match="outside 0 to 2"):
        build_adjacency(np.array([0]), np.array([3]), 3)
    with pytest.raises(GclError, match="row 1, column 0 is inf"):
        as_features([[1, 2], [np.inf, 3]])


@pytest.mark.parametrize("sparse", [False, True])
def test_graph_and_embeddings_survive_parquet_in_pieces(tmp_path, monkeypatch, sparse):
    monkeypatch.setattr(spill, "CHUNK_ELEMENTS", 50)
    graph, order = blobs(sparse=sparse), np.random.default_rng(0).permutation(120)
    graph = replace(
        graph, ids=pa.array([f"n{i}" for i in range(120)]), input_order=order, adjacency=graph.adjacency * 2
    )
    write_graph(tmp_path, graph)
    back = read_graph(tmp_path)
    assert sp.issparse(back.x) == sparse
    assert abs(back.x - graph.x).sum() == abs(back.adjacency - graph.adjacency).sum() == 0
    assert back.ids == graph.ids
    z = np.arange(360, dtype=np.float32).reshape(120, 3)
    parquet.NodeRows.of(back).write_readable(tmp_path / "z", "embedding", z)
    assert (parquet.read_vectors(tmp_path / "z", "embedding") == z[order]).all()
    rows, values = parquet.NodeRows.read(tmp_path / "z", "embedding")
    assert (values == z).all()
    assert rows.ids == back.node_ids
