"""A model that is given only some rows takes the rest from its known graph, or refuses."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from helpers import TINY, frames, gcl, read_embeddings, write_frames

import gcl_core
from gcl_core import DKGCCL, Columns, GclError

pytestmark = pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")
NODES, EDGES = frames(310)
IS_OLD = EDGES.source.isin(NODES.id[:300]) & EDGES.target.isin(NODES.id[:300]) & (EDGES.index % 50 > 0)
OLD, DAY = (EDGES[IS_OLD], NODES[:300]), (EDGES[~IS_OLD], NODES[300:])


@pytest.fixture(scope="module")
def model():
    return gcl_core.run(OLD, settings=TINY, recommend=5).model


@pytest.mark.parametrize("preset", ["auto", "general"])
def test_a_days_rows_get_the_vectors_of_the_whole_graph(preset):
    estimator = DKGCCL(preset, TINY if preset == "auto" else {"train.dim": 16, "distill.epochs": 0})
    estimator.fit_transform(OLD)
    whole = pd.DataFrame(estimator.transform((EDGES, NODES)), estimator.node_ids_)
    z = estimator.transform(DAY)
    assert estimator.node_ids_[:10].tolist() == NODES.id[300:].tolist() and len(z) > 50
    np.testing.assert_allclose(z, whole.loc[estimator.node_ids_], atol=1e-4)


def test_a_further_row_adds_to_a_known_edge(model):
    again = OLD[0][:1].assign(weight=50.0)
    whole = pd.DataFrame(model.embed((pd.concat([OLD[0], again]), OLD[1])), OLD[1].id)
    np.testing.assert_allclose(model.embed(again), whole.loc[[*again.source, *again.target]], atol=1e-5)


@pytest.mark.slow
def test_the_command_does_so_too_and_says_it(model, tmp_path):
    model.save(tmp_path / "model")
    done = gcl("embed", tmp_path, write_frames(tmp_path / "day", DAY[1], DAY[0]), "--out", tmp_path / "z.parquet")
    ids, z = read_embeddings(tmp_path / "z.parquet")
    np.testing.assert_allclose(z, pd.DataFrame(model.embed((EDGES, NODES)), NODES.id).loc[ids], atol=1e-4)
    assert "as additions to the known graph" in done.stderr
    assert pd.read_parquet(tmp_path / "z.parquet").attrs["gcl.space"] == model.space


def test_a_model_without_its_graph_refuses(model):
    bare = replace(model, known=None, predictor=None)
    with pytest.raises(GclError, match="Give the whole graph"):
        bare.embed((DAY[0], NODES))
    np.testing.assert_allclose(bare.embed((EDGES, NODES)), model.embed((EDGES, NODES)), atol=1e-5)


def test_nodes_whose_columns_have_all_changed_keep_their_edges(model):
    lists = model.recommend((DAY[0], NODES.assign(age=NODES.age + 1)))
    known = {*zip(EDGES.source, EDGES.target, strict=True), *zip(EDGES.target, EDGES.source, strict=True)}
    assert len(lists) == 10 * len(NODES) and not known & set(zip(lists.node_id, lists.candidate_id, strict=True))


def test_a_new_node_without_edges_is_recommended_known_ones(model):
    lists = model.recommend((EDGES[:0], NODES[305:306]))
    assert len(lists) == 10 and lists.candidate_id.isin(NODES.id[:300]).all()


def test_a_cut_off_holds_for_the_known_edges_too():
    edges = EDGES.assign(
        at=pd.date_range("2025-01-01", periods=len(EDGES), freq="h")
        .to_series()
        .sample(frac=1, random_state=0)
        .to_numpy()
    )
    model = gcl_core.run((edges, NODES), settings=TINY).model
    cutoff = Columns(cutoff="2025-01-05")
    alone = replace(model, known=None, predictor=None).embed_prepared(
        gcl_core.as_graph((edges, NODES), None, cutoff, model.spec)
    )
    np.testing.assert_allclose(model.embed((edges, NODES), columns=cutoff), alone, atol=1e-4)


def test_a_record_changes_only_the_columns_that_it_gives(model):
    whole = NODES[9:10].drop(columns="label").to_dict("records")[0]
    expected = model.predict_nodes(whole | {"age": 70}).probability[0]
    for others in ([], [whole | {"id": "new"}]):
        assert model.predict_nodes([{"node_id": "user-9", "age": 70}, *others]).probability[0] == pytest.approx(
            expected, abs=1e-5
        )
    with pytest.raises(GclError, match="none of the model's columns, but has agee"):
        model.predict_nodes({"id": "user-9", "agee": 70})
