"""Changing later rows changes nothing."""

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import SMALL, dense, fit, slow

from gcl_core import DKGCCL, Columns, GclError, GclWarning, Model, as_graph
from gcl_core.compute.runtime import Runtime
from gcl_core.data.payments import generate_payments
from gcl_core.evaluation.controls import edges_alone, propagated_features
from gcl_core.evaluation.links import split_links

DAY = pd.Timestamp("2025-09-01")


def with_another_future(data):
    """After DAY there are fewer transfers, and payments to other merchants, of other sizes and by a new channel."""
    payments = data.payments.copy()
    later = payments.paid_at > DAY
    payments.loc[later, ["amount", "channel"]] = 1e7, "cheque"
    payments.loc[later, "merchant_id"] = np.random.default_rng(1).integers(500, size=later.sum())
    extra = payments[later].assign(paid_at=pd.Timestamp("2031-01-01"))
    transfers = data.transfers[(data.transfers.sent_at <= DAY) | (data.transfers.index % 3 == 0)]
    return data._replace(payments=pd.concat([extra, payments]), transfers=transfers)


def both_futures(tmp_path, label_times, featureless=False, **columns):
    """Merchants have no table, so that later rows add nodes too."""
    data = generate_payments(300)
    dropped = ([] if label_times else ["reviewed_at"]) + (["age", "plan"] if featureless else [])
    data = data._replace(customers=data.customers.drop(columns=dropped).assign(is_fraud=np.arange(300) % 3))
    for name, tables in (("one", data), ("other", with_another_future(data))):
        file = tables.write(tmp_path / name) / "graph.yaml"
        description = yaml.safe_load(file.read_text())
        del description["nodes"]["merchant"]
        if not label_times:
            del description["nodes"]["customer"]["label_time"]
        file.write_text(yaml.safe_dump(description))
        yield as_graph(file, columns=Columns(**columns))


def test_nothing_after_the_cut_off_is_read(tmp_path):
    one, other = both_futures(tmp_path, label_times=False, cutoff=DAY)
    assert np.array_equal(dense(one), dense(other))
    assert (one.adjacency != other.adjacency).nnz == 0
    assert one.spec == other.spec
    assert not np.array_equal(*(dense(graph)[:300, :20] for graph in both_futures(tmp_path, label_times=False)))


@pytest.mark.parametrize(
    ("method", "preset", "featureless"),
    [("dkgccl", "auto", False), ("dkgccl", "auto", True), ("dkgccl", "general", False), slow("gtca", "general", False)],
)
def test_no_edge_after_a_labels_time_reaches_its_node(tmp_path, method, preset, featureless):
    graphs = list(both_futures(tmp_path, label_times=True, featureless=featureless))
    early = np.flatnonzero(graphs[0].as_of <= DAY.timestamp() * 1000)
    late = np.setdiff1d(np.arange(300), early)
    one, other = (fit(method, graph, preset=preset, until=None) for graph in graphs)
    assert min(len(early), len(late)) > 100
    assert np.array_equal(one["propagate"].z[early], other["propagate"].z[early])
    assert not np.allclose(one["propagate"].z[late], other["propagate"].z[late], atol=0.1)
    controls = [[z.rows(early) for z in propagated_features(graph, Runtime())] for graph in graphs]
    assert all(map(np.array_equal, *controls, strict=True))
    assert np.array_equal(*(edges_alone(graph, Runtime()).rows(early) for graph in graphs))
    if not featureless:
        students = (results["distill"].model.student_rows(graphs[0].x) for results in (one, other))
        assert np.array_equal(*students)


def test_a_nodes_edges_up_to_its_own_time_do_reach_it(tmp_path):
    data = generate_payments(300)
    last = data.customers.reviewed_at.idxmax()
    row = data.payments[:1].assign(customer_id=last, paid_at=data.customers.reviewed_at[last])
    one, other = (
        fit("dkgccl", as_graph(tables.write(tmp_path)), until="propagate")["propagate"].z
        for tables in (data, data._replace(payments=pd.concat([data.payments, row])))
    )
    assert np.flatnonzero((one != other).any(1)[:300]).tolist() == [last]


def test_a_saved_model_embeds_each_node_as_of_its_time_too(tmp_path):
    folder = generate_payments(300).write(tmp_path / "graph")
    results = fit("dkgccl", as_graph(folder), preset="auto", until=None)
    results["distill"].model.save(tmp_path / "model")
    np.testing.assert_allclose(Model.load(tmp_path / "model").embed(folder), results["propagate"].z, atol=1e-5)


def test_labels_are_split_by_time_and_need_one(tmp_path):
    data = generate_payments(300)
    graph = as_graph(data.write(tmp_path))
    train, val, test = (graph.as_of[graph.given_splits[0] == part] for part in (1, 2, 3))
    assert (len(train), len(val), len(test)) == (180, 60, 60)
    assert train.max() < val.min() <= val.max() < test.min()
    data.customers.loc[7, "reviewed_at"] = None
    with pytest.raises(GclError, match=r"row 8, column 'reviewed_at'.*Every label needs its time"):
        as_graph(data.write(tmp_path))


def test_labels_from_before_the_history_ends_are_left_out(tmp_path):
    data = generate_payments(300)
    data.customers.loc[:4, "reviewed_at"] = pd.Timestamp("2024-06-01")
    graph = as_graph(data.write(tmp_path))
    assert np.flatnonzero(~graph.labelled[:300]).tolist() == [0, 1, 2, 3, 4]
    assert "5 earlier labels are left out" in graph.report["customers.parquet"]["reviewed_at"]


def test_link_tests_hide_the_latest_edges_and_draw_possible_pairs():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(
        {"source": rng.integers(60, size=900), "target": rng.integers(90, size=900), "step": range(900)}
    )
    edges["amount"] = rng.normal(size=900)
    columns = Columns(source_type="user", target_type="item", time="step")
    graph = as_graph(edges, columns=columns)
    rest, pairs = split_links(graph, 0.1)
    first_seen = edges.groupby(["source", "target"]).step.min()
    hidden = first_seen[list(zip(pairs.source[pairs.is_edge], pairs.target[pairs.is_edge] - 60, strict=True))]
    assert hidden.tolist() == first_seen.sort_values()[-round(0.1 * len(first_seen)) :].tolist()
    assert rest.relations["edges"].time.max() < hidden.min()
    assert (pairs.source < 60).all() and (pairs.target >= 60).all()
    assert not graph.adjacency[pairs.source, pairs.target][~pairs.is_edge].any()
    changed = as_graph(edges.assign(amount=edges.amount.where(edges.step < hidden.min(), 99)), columns=columns)
    assert np.array_equal(split_links(changed, 0.1)[0].x, rest.x)


def timed_tables(customers=300):
    data = generate_payments(customers)
    nodes = data.customers.rename(columns={"customer_id": "id", "reviewed_at": "label_time"})
    edges = data.payments.rename(columns={"customer_id": "source", "merchant_id": "target"})
    return nodes.drop(columns="is_fraud"), edges, np.arange(customers) % 3


TYPES = {"source_type": "customer", "target_type": "merchant", "node_type": "customer"}


def test_label_times_hold_when_the_labels_come_as_y():
    nodes, edges, y = timed_tables()
    estimator = DKGCCL(settings=SMALL, columns=Columns(**TYPES))
    in_table = estimator.fit_transform((nodes.assign(label=y), edges))
    assert np.array_equal(estimator.fit_transform((nodes, edges), y), in_table)
    assert estimator.model_.spec.history_end is not None
    nodes.loc[:4, "label_time"] = pd.Timestamp("2024-06-01")
    with pytest.warns(GclWarning, match="5 labels are not used"):
        estimator.fit((nodes, edges), y)
    assert estimator.score((nodes, edges), y) == (estimator.predict((nodes, edges)) == y)[5:].mean()
    nodes.loc[7, "label_time"] = None
    with pytest.raises(GclError, match="a label for 7, which has no time"):
        estimator.fit((nodes, edges), y)


def test_an_estimator_keeps_its_cut_off():
    nodes, edges, _ = timed_tables()
    data = nodes.drop(columns="label_time"), edges
    estimator = DKGCCL(settings=SMALL, columns=Columns(cutoff=DAY, **TYPES))
    np.testing.assert_allclose(estimator.fit_transform(data), estimator.transform(data), atol=1e-5)


def test_dates_from_the_future_are_left_out_unless_asked_for():
    nodes, edges, y = timed_tables()
    nodes = nodes.assign(label=y, closed=nodes.label_time + pd.Timedelta(days=9), opened=nodes.label_time)
    edges = edges.assign(disputed=edges.paid_at.where(edges.index % 9 == 0) + pd.Timedelta(days=30))
    with pytest.warns(GclWarning, match="its dates lie in the future") as caught:
        spec = as_graph((nodes, edges), columns=Columns(time="paid_at", **TYPES)).spec
    assert len(caught) == 2
    assert "closed" in spec.nodes["customer"].unused
    assert "opened" not in spec.nodes["customer"].unused
    assert "disputed" in spec.edges["edges"].unused
    spec = as_graph((nodes, edges.drop(columns="disputed")), columns=Columns(kinds={"closed": "number"}, **TYPES)).spec
    assert "closed" not in spec.nodes["customer"].unused


@pytest.mark.parametrize("form", ["%Y%m%d", "%Y%m%d%H", "%Y%m%d%H%M", "%Y%m%d%H%M%S", "%s"])
def test_dates_without_separators_are_times(form):
    days = pd.date_range("2023-12-20", periods=50)
    stamps = days.as_unit("s").astype(int) if form == "%s" else days.strftime(form).astype(int)
    edges = pd.DataFrame({"source": range(50), "target": range(1, 51), "time": stamps})
    graph = as_graph(edges, columns=Columns(cutoff="2024-01-31"))
    assert np.array_equal(np.sort(graph.relations["edges"].time), days[:43].as_unit("ms").astype(int))
    edges.loc[3, "time"] = 0
    with pytest.raises(GclError, match="row 4, column 'time': 0 is not a time"):
        as_graph(edges, columns=Columns(time="time"))
    with pytest.warns(GclWarning, match=r"\(times\): not used, since 1 rows have none"):
        assert as_graph(edges).spec.edges["edges"].time is None


def test_a_cut_off_among_plain_numbers_is_a_number_though_it_looks_like_a_date():
    edges = pd.DataFrame({"source": range(50), "target": range(1, 51), "block": 20_000_080 + np.arange(50)})
    assert as_graph(edges, columns=Columns(time="block", cutoff=20_000_101)).num_edges == 22
