"""Recommendations are new, of the right type, better than the plain lists, and never see what they are scored on."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
import scipy.sparse as sp
import torch
from helpers import TINY, blobs
from sklearn.metrics import ndcg_score

import gcl_core
from gcl_core import Columns, GclError, Model, as_graph
from gcl_core.compute.runtime import Runtime
from gcl_core.data.payments import generate_payments
from gcl_core.heads.recommend import walks
from gcl_core.heads.recommend.edges import Edges
from gcl_core.heads.recommend.recommender import TEST_HIDING, Recommender
from gcl_core.heads.recommend.scoring import list_metrics, plain_lists

TYPES = Columns(source_type="user", target_type="film")


def ratings(users=300, films=200, seed=0):
    """Each user works through films with rising numbers, and skips some."""
    rng = np.random.default_rng(seed)
    film = (rng.integers(films, size=(users, 1)) + rng.integers(1, 3, (users, 15)).cumsum(1)) % films
    day = pd.Timestamp("2025-01-01") + pd.to_timedelta(np.tile(np.arange(15), users), "D")
    return pd.DataFrame({"source": np.arange(users).repeat(15), "target": film.ravel(), "at": day})


def lists(graph, k, edge_type=""):
    return pa.concat_tables(Recommender.fit(graph, edge_type, Runtime()).recommend(graph, k, Runtime())).to_pandas()


@pytest.fixture(scope="module")
def run():
    return gcl_core.run(ratings(), columns=TYPES, settings=TINY, recommend=5)


def test_it_beats_the_plain_lists_on_the_latest_edges(run):
    plain = max(run.metrics[f"recommend/{name}_recall"] for name in ("popularity", "common_neighbours"))
    assert run.metrics["recommend/recall"] > max(0.55, plain + 0.2)
    assert "on the latest edges: recall at 5" in repr(run)


def test_every_source_gets_k_new_candidates_best_first(run):
    rows = run.recommendations
    assert rows.columns.tolist() == ["node_id", "rank", "candidate_id", "score"]
    assert rows.node_id.tolist() == np.arange(300).repeat(5).tolist()
    assert rows["rank"].tolist() == [1, 2, 3, 4, 5] * 300
    assert rows.candidate_id.max() < 200
    assert rows.merge(ratings(), left_on=["node_id", "candidate_id"], right_on=["source", "target"]).empty
    assert rows.groupby("node_id").score.is_monotonic_decreasing.all()


def test_a_saved_model_gives_the_same_and_serves_a_new_user(run, tmp_path):
    run.model.save(tmp_path / "model")
    model = Model.load(tmp_path / "model")
    for graph in (None, ratings()):
        pd.testing.assert_frame_equal(model.recommend(graph, k=5), run.recommendations)
    two = model.recommend(ids=[9, "4"], k=5)
    assert two.candidate_id.tolist() == run.recommendations.set_index("node_id").candidate_id[[9, 4]].tolist()
    new = ratings()[:6].assign(source=999, target=[50, 51, 53, 54, 56, 57])
    assert 58 in model.recommend(new, k=3).candidate_id.tolist()
    with pytest.raises(GclError, match="There is no user 1000"):
        model.recommend(ids=[1000])


@pytest.mark.parametrize("directed", [False, True])
@pytest.mark.parametrize("count", [3, 12, 40])
def test_a_k_above_the_candidates_gives_all_that_are_left(directed, count):
    rng = np.random.default_rng(count)
    edges = pd.DataFrame(
        {
            "source": [0, *rng.integers(count - 1, size=2 * count)],
            "target": [1, *rng.integers(count - 1, size=2 * count)],
        }
    )
    rows = lists(as_graph(edges, pd.DataFrame({"id": range(count)}), Columns(directed=directed)), 5000)
    known = {
        *zip(edges.source, edges.target, strict=True),
        *(() if directed else zip(edges.target, edges.source, strict=True)),
    }
    left = {(a, b) for a in range(count) for b in range(count) if a != b} - known
    assert sorted(zip(rows.node_id, rows.candidate_id, strict=True)) == sorted(left)


def test_a_hidden_edge_changes_nothing_that_is_fitted():
    frame = ratings()
    is_hidden = frame.groupby("source").cumcount() >= 12
    graph = as_graph(frame, columns=TYPES)
    assert len(Edges.of(graph, "edges").hiding(TEST_HIDING)[1].own) == is_hidden.sum()
    other = as_graph(frame.assign(target=frame.target.mask(is_hidden, (frame.target + 100) % 200)), columns=TYPES)
    one, another = (Recommender.fit(own, "", Runtime()) for own in (graph, other))
    torch.testing.assert_close(one.ranker.state_dict(), another.ranker.state_dict())
    assert another.score(other, 5, Runtime())[0]["recall"] < 0.05 < 0.5 < one.score(graph, 5, Runtime())[0]["recall"]


def test_any_type_of_edge_can_be_recommended(tmp_path):
    graph = as_graph(generate_payments(200).write(tmp_path))
    with pytest.raises(GclError, match=f"--edge-type with one of {', '.join(graph.relations)}"):
        lists(graph, 3)
    for name, features in graph.spec.edges.items():
        rows, targets = lists(graph, 3, name), graph.get_type_rows(features.target_type)
        assert rows.node_id.nunique() > 190
        assert set(rows.candidate_id) <= set(graph.node_ids[targets].to_pylist())
        rest, hidden = Edges.of(graph, name).hiding(0)
        first_hidden = pd.Series(hidden.own.time).groupby(hidden.own.source).min()
        for other in rest.others:
            assert not (other.time >= first_hidden.reindex(other.source).to_numpy()).any()


def test_features_find_what_the_edges_cannot():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(400, 6)).astype(np.float32)
    x = np.r_[x, x + 0.02 * rng.normal(size=x.shape).astype(np.float32)]
    graph = as_graph(pd.DataFrame({"source": range(400), "target": range(400, 800)}), x)
    assert Recommender.fit(graph, "", Runtime()).score(graph, 5, Runtime())[0]["recall"] > 0.6


def test_walks_and_plain_lists_are_the_dense_products():
    graph = blobs(80)
    edges, sources, adjacency = Edges.of(graph, "edges"), np.arange(80), graph.adjacency.toarray()
    step, is_new = adjacency / adjacency.sum(1, keepdims=True).clip(min=1), (adjacency + np.eye(80)) == 0
    found = walks.Walks(edges, kept=80, similar=80)(sources)
    np.testing.assert_allclose(found["two steps"].toarray(), adjacency @ step, atol=1e-5)
    np.testing.assert_allclose(found["three steps"].toarray(), adjacency @ step @ step * is_new, atol=1e-5)
    plain = plain_lists(edges, sources, 6)
    for name, scores in (
        ("popularity", adjacency.sum(0) + 0 * adjacency),
        ("common_neighbours", adjacency @ adjacency),
    ):
        scores = np.where(is_new, scores, -1)
        assert np.array_equal(np.take_along_axis(scores, plain[name], 1), -np.sort(-scores)[:, :6])


def test_walks_through_hubs_are_bounded(monkeypatch):
    monkeypatch.setattr(walks, "WALKS", 0)
    monkeypatch.setattr(walks, "WALKS_PER_NODE", 50)
    star = as_graph(pd.DataFrame({"source": 0, "target": range(1, 2000)})).adjacency
    assert 50 * 2000 / 3 < (star @ walks.without_hubs(star)).nnz < 50 * 2000 * 1.5


def test_recall_and_ndcg_are_scikit_learns():
    rng = np.random.default_rng(0)
    scores, truth = rng.random((30, 40)), rng.random((30, 40)) < 0.3
    best = np.argsort(-scores)[:, :7]
    found = {name: each.mean() for name, each in list_metrics(best, sp.csr_array(truth.astype(np.float32))).items()}
    assert found["ndcg"] == pytest.approx(ndcg_score(truth, scores, k=7))
    assert found["recall"] == pytest.approx((np.take_along_axis(truth, best, 1).sum(1) / truth.sum(1)).mean())


def test_a_graph_without_edges_is_refused():
    graph = blobs()
    with pytest.raises(GclError, match="no edges"):
        lists(replace(graph, adjacency=sp.csr_array((120, 120), dtype=np.float32)), 3)
