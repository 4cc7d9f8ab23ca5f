import networkx as nx
import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
import torch
from helpers import SMALL, assert_same, blobs, dense, frames
from torch_geometric.data import Data, HeteroData
from torch_geometric.transforms import ToSparseTensor, ToUndirected
from torch_geometric.utils import from_networkx

from gcl_core import DKGCCL, Columns, GclError, GclWarning, as_graph
from gcl_core.graph.splits import Probe, make_splits


def test_python_objects_give_the_same_embeddings():
    graph = blobs()
    edge_index = torch.from_numpy(np.stack(graph.adjacency.nonzero())).long()
    network = nx.from_scipy_sparse_array(graph.adjacency)
    nx.set_node_attributes(network, dict(enumerate(graph.x)), "x")
    nodes = pd.DataFrame(graph.x).assign(id=range(120))
    edges = pd.DataFrame(edge_index.T.numpy(), columns=["source", "target"])
    expected = DKGCCL(settings=SMALL).fit_transform(graph.adjacency, x=graph.x)
    for data in (
        Data(torch.from_numpy(graph.x), edge_index),
        network,
        (nodes, edges),
        (graph.x, sp.triu(graph.adjacency)),
    ):
        np.testing.assert_allclose(DKGCCL(settings=SMALL).fit_transform(data), expected, atol=1e-4)


def test_masks_with_a_column_per_split_give_a_split_each():
    roles = torch.randint(3, (120, 4), generator=torch.Generator().manual_seed(0))
    masks = {f"{part}_mask": roles == role for role, part in enumerate(("train", "val", "test"))}
    splits = make_splits(as_graph(Data(torch.eye(120), y=torch.arange(120) % 3, **masks)), Probe())
    assert [split.test.tolist() for split in splits] == [
        column.nonzero().flatten().tolist() for column in (roles == 2).T
    ]


def test_the_unit_of_the_weights_does_not_matter_but_their_ratios_do():
    nodes, edges = frames()
    first, scaled, flat = (
        DKGCCL(settings=SMALL).fit_transform((nodes, edges.assign(weight=w)))
        for w in (edges.weight, edges.weight * 1024, 1)
    )
    np.testing.assert_allclose(first, scaled, atol=1e-4)
    assert abs(first - flat).max() > 0.01


GRAPH = blobs()
X = torch.from_numpy(GRAPH.x)
INDEX = torch.from_numpy(np.stack(GRAPH.adjacency.nonzero())).long()
EDGES = pd.DataFrame(INDEX.T.numpy(), columns=["source", "target"])


@pytest.mark.parametrize(
    "data",
    [
        ToSparseTensor()(Data(X, INDEX)),
        Data(X, adj=torch.from_numpy(GRAPH.adjacency.toarray())),
        Data(X.view(120, 3, 4).double().requires_grad_(), INDEX.int()),
        Data(edge_index=INDEX, num_nodes=120, first=X[:, 0], rest=X[:, 1:]),
        (Data(edge_index=INDEX, num_nodes=120), X),
        (pd.DataFrame(GRAPH.x), GRAPH.adjacency),
        (EDGES, GRAPH.x),
        (nx.from_pandas_edgelist(EDGES), pd.DataFrame(GRAPH.x).assign(id=range(120))[::-1]),
        nx.Graph(INDEX.T.tolist()),
    ],
    ids=["adj_t", "adj", "shapes", "names", "beside", "frame", "edges and matrix", "networkx and frame", "tensors"],
)
def test_every_place_for_edges_and_features_is_read(data):
    if isinstance(data, nx.Graph):
        nx.set_node_attributes(data, dict(enumerate(X)), "vector")
    graph, expected = as_graph(data), as_graph((GRAPH.adjacency, GRAPH.x))
    order = np.argsort(
        [column.name != "first" for column in graph.spec.nodes[""].columns for _ in range(column.width)], stable=True
    )
    np.testing.assert_allclose(dense(graph)[:, order], dense(expected), atol=1e-5)
    assert (graph.adjacency != expected.adjacency).nnz == 0


def test_half_precision_is_read():
    np.testing.assert_allclose(as_graph(Data(X.bfloat16(), INDEX)).x, as_graph(Data(X, INDEX)).x, atol=0.05)


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (Data(X, INDEX.T), "edge_index has the shape"),
        (Data(X[:50], INDEX), "edge_index names the node 119"),
        (Data(X, INDEX, edge_attr=torch.ones(3)), "edge_attr has 3 rows"),
        (Data(X.cfloat(), INDEX), "x must be real numbers"),
        (Data(X, INDEX, y=X), "y has the shape"),
        (Data(X, INDEX, train_mask=torch.arange(5)), "train_mask must have a flag"),
        ((GRAPH.adjacency, GRAPH.x[:7]), "has 120 nodes"),
        ((nx.from_pandas_edgelist(EDGES), GRAPH.x), "not in the order of their numbers"),
        ((GRAPH, GRAPH.x), "takes no features"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_be_read_is_named(data, message):
    with pytest.raises(GclError, match=message):
        as_graph(data)


def test_attributes_that_are_not_used_are_named():
    with pytest.warns(GclWarning) as caught:
        graph = as_graph(Data(X, INDEX, title="mine", n_id=torch.arange(120)))
    assert graph.num_features == 12
    assert sorted(str(warning.message).split()[2] for warning in caught) == ["n_id:", "title:"]


def test_edge_attributes_are_the_same_from_every_kind_of_object():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(30, size=(200, 2)), columns=["source", "target"]).assign(amount=rng.random(200))
    network = nx.from_pandas_edgelist(edges, edge_attr=True, create_using=nx.MultiDiGraph)
    data = Data(
        edge_index=torch.tensor(edges[["source", "target"]].to_numpy().T),
        edge_attr=torch.tensor(edges[["amount"]].to_numpy()),
    )
    expected = as_graph(edges, columns=Columns(directed=True))
    assert len(expected.relations["edges"]) == (edges.source != edges.target).sum()
    assert_same(as_graph(network), expected)
    assert_same(as_graph(data, columns=Columns(directed=True)), expected)
    assert not as_graph(network, columns=Columns(directed=False)).spec.edges["edges"].directed


def test_named_attributes_survive_from_networkx():
    network = nx.karate_club_graph()
    assert_same(as_graph(from_networkx(network)), as_graph(network))


@pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")
def test_hetero_data_has_types_and_its_reversed_copies_count_once():
    data = HeteroData()
    data["shop"].num_nodes = 7
    data["user"].update({"x": X, "y": torch.from_numpy(GRAPH.labels), "train_mask": torch.arange(120) < 60})
    data["user", "buys", "shop"].edge_index = torch.stack([torch.arange(120), torch.arange(120) % 5])
    data["user", "knows", "user"].edge_index = INDEX
    graph = as_graph(data)
    assert [(node_type.name, node_type.stop) for node_type in graph.types] == [("shop", 7), ("user", 127)]
    assert graph.num_edges == 120 + GRAPH.num_edges
    assert graph.labels.tolist() == [-1] * 7 + GRAPH.labels.tolist()
    assert graph.given_splits.nonzero()[1].tolist() == list(range(7, 67))
    assert_same(as_graph(ToUndirected()(data.clone())), graph)
