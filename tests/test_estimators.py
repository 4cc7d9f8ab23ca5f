"""scikit-learn's contract, and `gcl_core.run`."""

import pickle
import re

import networkx as nx
import numpy as np
import pandas as pd
import pytest
from helpers import QUICK_SETTINGS, ROOT, SMALL, blobs, frames, read_embeddings, write_frames
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import r2_score
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score
from sklearn.pipeline import make_pipeline

import gcl_core
from gcl_core import DKGCCL, GTCA, Columns, GclError, as_graph

GRAPH = blobs()


def test_parameters_clone_and_repr():
    estimator = GTCA(settings={"train.epochs": 3}, seed=4, columns=Columns(directed=True))
    assert clone(estimator).get_params() == estimator.get_params()
    assert repr(DKGCCL().set_params(seed=3)) == "DKGCCL(seed=3)"
    with pytest.raises(NotFittedError):
        estimator.predict(GRAPH)


@pytest.mark.parametrize("features", [GRAPH.x, GRAPH.x[:, :1], (GRAPH.x > 0).astype(int), pd.DataFrame(GRAPH.x)])
def test_features_in_the_place_of_y_get_the_new_call(features):
    with pytest.raises(GclError, match=r"fit\(\(graph, features\)\)"):
        DKGCCL().fit(GRAPH.adjacency, features)


def test_y_is_the_target_and_never_a_feature():
    noise = np.random.default_rng(0).integers(2, size=(120, 1))
    estimator = DKGCCL("general", SMALL)
    without = estimator.fit_transform(GRAPH.adjacency, x=GRAPH.x)
    assert np.array_equal(estimator.fit_transform(GRAPH.adjacency, noise, x=GRAPH.x), without)
    assert estimator.classes_.tolist() == [0, 1]


def test_predictions_for_classes_numbers_and_tags():
    data, estimator = (GRAPH.adjacency, GRAPH.x), DKGCCL(settings=SMALL)
    names = np.array(["b", "a", "c"], object)[GRAPH.labels]
    estimator.fit(data, np.where(np.arange(120) < 80, names, None))
    assert (estimator.predict(data) == estimator.classes_[estimator.predict_proba(data).argmax(1)]).all()
    assert estimator.score(data, names) == (estimator.predict(data) == names).mean() > 0.9
    assert pickle.loads(pickle.dumps(estimator)).score(data, names) == estimator.score(data, names)

    numbers = GRAPH.x[:, 0].astype(float)
    assert estimator.fit(data, numbers).score(data, numbers) == r2_score(numbers, estimator.predict(data)) > 0.9
    tags = [[name, "x"] if name == "a" else [name] for name in names]
    assert estimator.fit(data, tags).score(data, tags) > 0.9
    assert estimator.predict(data)[1].tolist() == ["a", "x"]


def test_y_goes_by_id_where_it_has_ids():
    nodes, edges = frames()
    by_id = nodes.set_index("id").label.dropna().sample(frac=1, random_state=0)
    estimator = DKGCCL(settings=SMALL).fit(edges, by_id)
    predicted = pd.Series(estimator.predict(edges), estimator.node_ids_)
    assert estimator.score(edges, by_id.to_dict()) == (predicted[by_id.index] == by_id).mean() > 0.8
    with pytest.raises(GclError, match="no order of their own"):
        estimator.fit(edges, np.arange(150) % 3)


@pytest.mark.parametrize("folds", [2, 3])
@pytest.mark.parametrize("data", [GRAPH.adjacency, as_graph((GRAPH.adjacency, GRAPH.x))], ids=["matrix", "graph"])
@pytest.mark.slow
def test_grid_search_and_pipelines(data, folds):
    cv = KFold(folds, shuffle=True, random_state=0)
    search = GridSearchCV(DKGCCL(settings=SMALL), {"seed": [0, 1]}, cv=cv, error_score="raise").fit(data, GRAPH.labels)
    assert search.best_score_ > 0.7
    assert search.predict(data).shape == (120,)
    pipeline = make_pipeline(DKGCCL(settings=SMALL), LogisticRegression())
    assert cross_val_score(pipeline, data, GRAPH.labels, cv=cv, error_score="raise").mean() > 0.7


def test_cross_validation_hides_the_graphs_own_labels():
    noise = np.random.default_rng(0).integers(2, size=120)
    graph = GRAPH.with_target(noise, [0, 1])
    scores = cross_val_score(DKGCCL(settings=SMALL), graph, noise, cv=3, scoring="roc_auc", error_score="raise")
    assert scores.mean() == pytest.approx(0.5, abs=0.15)


def test_rows_come_with_their_ids():
    nodes, edges = frames()
    estimator = clone(DKGCCL("general", SMALL).set_output(transform="pandas"))
    ordered, shuffled = (
        estimator.fit_transform((table, edges)) for table in (nodes, nodes.sample(frac=1, random_state=0))
    )
    pd.testing.assert_frame_equal(shuffled.loc[nodes.id], ordered, check_names=False)
    assert estimator.transform_features(nodes[5:7]).index.tolist() == ["user-5", "user-6"]
    assert estimator.fit_transform(nx.grid_2d_graph(4, 5)).index.tolist() == list(nx.grid_2d_graph(4, 5))
    typed = estimator.set_params(columns=Columns(source_type="a", target_type="b")).fit_transform(edges)
    assert typed.index[0] == ("a", edges.source[0])


def test_progress_is_shown_on_request(capsys):
    DKGCCL(settings=SMALL).fit(GRAPH)
    assert not capsys.readouterr().err
    DKGCCL(settings=SMALL, verbose=True).fit(GRAPH)
    assert "train" in capsys.readouterr().err


def test_run_returns_what_the_command_does(tmp_path, run_flow):
    folder = write_frames(tmp_path / "graph", *frames())
    command, function = run_flow(folder), gcl_core.run(folder, settings=QUICK_SETTINGS)
    assert function.metrics == pytest.approx(command.record.findings.metrics)
    assert function.scores.accuracy["embeddings"] == function.metrics["probe/accuracy"]
    np.testing.assert_allclose(
        np.stack(function.embeddings.embedding), read_embeddings(command.output("embeddings.parquet"))[1]
    )
    for name in ("predictions", "clusters"):
        pd.testing.assert_frame_equal(getattr(function, name), pd.read_parquet(command.output(f"{name}.parquet")))
    np.testing.assert_allclose(function.model.embed(folder), np.stack(function.embeddings.embedding), atol=1e-5)


def test_the_examples_in_the_docs_run(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for example in re.findall(r"```python\n(.*?)```", (ROOT / "docs" / "python.md").read_text(), re.DOTALL):
        exec(example, names)
    assert names["result"].scores.accuracy["embeddings"] > 0.9
    assert names["search"].best_score_ > 0.9


def test_negative_values_of_y_are_values():
    data, estimator = (GRAPH.adjacency, GRAPH.x), DKGCCL(settings=SMALL)
    with pytest.warns(gcl_core.GclWarning, match="y has the class -1"):
        assert estimator.fit(data, GRAPH.labels - 1).classes_.tolist() == [-1, 0, 1]
    numbers = np.round(100 * GRAPH.x[:, 0]).astype(int)
    assert estimator.fit(data, numbers).score(data, numbers) == r2_score(numbers, estimator.predict(data))


def test_a_series_that_could_go_by_id_or_by_position_is_refused():
    shuffled = pd.Series(GRAPH.labels).sample(frac=1, random_state=0)
    estimator = DKGCCL(settings=SMALL)
    with pytest.raises(GclError, match=r"y.rename_axis\('id'\)"):
        estimator.fit(GRAPH, shuffled)
    assert estimator.fit(GRAPH, shuffled.rename_axis("id")).score(GRAPH, GRAPH.labels) > 0.9


@pytest.mark.slow
def test_a_search_can_vary_one_setting():
    search = GridSearchCV(DKGCCL("general", SMALL), {"settings__train.epochs": [3]}, cv=2).fit(GRAPH, GRAPH.labels)
    assert search.best_estimator_.settings == SMALL | {"train.epochs": 3}
    assert len(search.best_estimator_.losses_) == 3
