"""A model's predictions for known and new nodes, however they are asked for."""

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, frames, slow

import gcl_core
from gcl_core import DKGCCL, Columns, GclError, Model
from gcl_core.data.payments import generate_payments

KNOWN = 380
pytestmark = pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")


def probabilities(rows):
    return rows.filter(like="probability_").to_numpy()


def known_part(nodes, edges):
    ids = nodes.id[:KNOWN]
    return edges[edges.source.isin(ids) & edges.target.isin(ids)], nodes[:KNOWN]


def arrival(nodes, edges, row):
    """A new node's row, and its edges to known nodes."""
    node, ends = nodes[row : row + 1].drop(columns="label"), [*nodes.id[:KNOWN], nodes.id[row]]
    own = edges[(edges.source == nodes.id[row]) | (edges.target == nodes.id[row])]
    return own[own.source.isin(ends) & own.target.isin(ends)], node


def as_record(edges, node):
    return node.to_dict("records")[0] | {"edges": edges.to_dict("records")}


@pytest.fixture(scope="module", params=["columns", "directed", "no columns", "prone", "gtca"])
def case(request, tmp_path_factory):
    nodes, edges = frames(400)
    # Wrong labels keep the probabilities away from 0 and 1.
    nodes["label"] = nodes.label.mask(nodes.index % 4 == 0, nodes.label.shift(1))
    nodes = nodes[["id", "label"]] if request.param == "no columns" else nodes
    method = request.param if request.param in ("prone", "gtca") else ""
    settings = {"train.dim": 16, "train.epochs": 2, "distill.epochs": 0} if method else TINY
    columns = Columns(directed=True) if request.param == "directed" else None
    run = gcl_core.run(known_part(nodes, edges), columns=columns, method=method, settings=settings)
    run.model.save(folder := tmp_path_factory.mktemp("model") / "model")
    return nodes, edges, run, Model.load(folder)


def test_a_known_node_has_one_answer(case):
    nodes, edges, run, model = case
    expected = run.predictions
    by_graph = model.predict(known_part(nodes, edges)).set_index("node_id").loc[expected.node_id]
    by_id = model.predict_nodes([{"id": own} for own in expected.node_id])
    by_row = model.predict_nodes(nodes.set_index("id").loc[expected.node_id])
    for rows in (by_graph, by_id, by_row):
        np.testing.assert_allclose(probabilities(rows), probabilities(expected), atol=1e-4)
    assert by_id.node_id.tolist() == expected.node_id.tolist()


def test_a_new_node_gets_what_a_pass_over_the_whole_graph_gives_it(case):
    nodes, edges, _, model = case
    old_edges, old_nodes = known_part(nodes, edges)
    for row in range(KNOWN, KNOWN + 6):
        new_edges, node = arrival(nodes, edges, row)
        asked, as_tables = model.predict_nodes(as_record(new_edges, node)), model.predict(new_edges, node)
        whole = model.predict(pd.concat([old_edges, new_edges]), pd.concat([old_nodes, node]))[-1:]
        np.testing.assert_allclose(probabilities(as_tables), probabilities(asked), atol=1e-5)
        np.testing.assert_allclose(probabilities(asked), probabilities(whole), atol=0.01)


def test_a_days_rows_add_to_the_known_graph(case):
    nodes, edges, _, model = case
    old = known_part(nodes, edges)[0]
    # Some old rows come again, and some new ones join known nodes.
    extra = pd.DataFrame({"source": nodes.id[:20].values, "target": nodes.id[40:60].values, "weight": 9.0})
    day = pd.concat([edges.drop(old.index), old[:30], extra])
    whole = model.predict(pd.concat([edges, extra]), nodes)[KNOWN:]
    np.testing.assert_allclose(probabilities(model.predict(day, nodes[KNOWN:])), probabilities(whole), atol=2e-3)


@pytest.mark.parametrize("case", ["columns"], indirect=True)
def test_a_new_node_needs_no_pass_and_a_changed_one_gets_a_new_answer(case, monkeypatch):
    nodes, _, _, model = case
    known = nodes.drop(columns="label")[9:10].to_dict("records")[0]
    before, after = (
        model.predict_nodes(record) for record in (known, known | {"age": 99, "bio": "likes green things"})
    )
    assert np.abs(probabilities(before) - probabilities(after)).max() > 0.01
    model.answers.prepare()
    sizes, embed = [], Model.embed_prepared
    monkeypatch.setattr(
        Model,
        "embed_prepared",
        lambda self, graph, runtime: sizes.append(graph.num_nodes) or embed(self, graph, runtime),
    )
    alone = {name: value for name, value in known.items() if name != "id"}
    rows = model.predict_nodes([alone | {"edges": ["user-1", "user-4"]}, {"id": "user-9"}, alone])
    assert sizes == [4]
    np.testing.assert_allclose(probabilities(rows)[1], probabilities(before)[0], atol=1e-6)
    np.testing.assert_allclose(probabilities(rows).sum(1), 1, atol=1e-5)


@pytest.mark.parametrize("case", ["columns"], indirect=True)
@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edges": ["nobody"]}, "does not know.*'nobody'"),
        ({"edges": "user-1"}, "must be a list"),
        ({"edges": [{"weight": 2}]}, "needs its other end"),
        ({"edges": {"calls": ["user-1"]}}, "Unknown type of edge"),
        ({"age": "old"}, "column 'age'"),
        (dict.fromkeys(["age", "income", "city", "bio"]), "'new' is not a node that the model knows"),
    ],
)
def test_a_bad_request_gets_a_short_error(case, change, message):
    nodes, _, _, model = case
    with pytest.raises(GclError, match=message):
        model.predict_nodes(nodes[:1].to_dict("records")[0] | {"id": "new"} | change)


@pytest.mark.parametrize("label_times", [slow(False), True])
def test_a_new_customer_comes_with_typed_and_timed_edges(tmp_path, label_times):
    data = generate_payments(400)
    data = data._replace(customers=data.customers.assign(is_fraud=data.customers.age > data.customers.age.median()))
    new = data.customers[-1:].drop(columns=["is_fraud", "reviewed_at"])
    if not label_times:
        data = data._replace(customers=data.customers.drop(columns="reviewed_at"))

    def written(name, tables):
        description = tables.write(tmp_path / name) / "graph.yaml"
        lines = description.read_text().splitlines(keepends=True)
        description.write_text("".join(line for line in lines if label_times or "label_time" not in line))
        return description

    run = gcl_core.run(written("known", data), settings=TINY)
    by_id = run.model.predict_nodes({"customer_id": 5})
    np.testing.assert_allclose(
        probabilities(by_id), probabilities(run.model.predict(tmp_path / "known")[5:6]), atol=1e-5
    )

    new, paid = new.assign(customer_id=9999), data.payments[:8].assign(customer_id=9999)
    record = new.to_dict("records")[0] | {"edges": {"paid": paid.drop(columns="customer_id").to_dict("records")}}
    grown = data._replace(customers=pd.concat([data.customers, new]), payments=pd.concat([data.payments, paid]))
    whole = run.model.predict(written("grown", grown))[-1:]
    np.testing.assert_allclose(probabilities(run.model.predict_nodes(record)), probabilities(whole), atol=0.02)


def test_the_estimator_gives_the_same_and_keeps_it_when_saved(tmp_path):
    nodes, edges = frames(300)
    expected = probabilities(gcl_core.run((edges, nodes), settings=TINY).predictions)
    (estimator := DKGCCL(settings=TINY)).fit_transform((edges, nodes))
    estimator.save(tmp_path / "model")
    for own in (estimator, DKGCCL.load(tmp_path / "model")):
        np.testing.assert_allclose(own.predict_proba((edges, nodes))[nodes.label.isna()], expected, atol=1e-5)
