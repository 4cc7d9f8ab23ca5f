"""A run that continues another, in memory."""

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, TINY, frames
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

import gcl_core
from gcl_core import Columns, GclError, Model
from gcl_core.data.payments import generate_payments
from gcl_core.evaluation.outcomes import Outcomes
from gcl_core.heads.predict import folds
from gcl_core.refresh.comparison import compare

pytestmark = pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")
NODES, EDGES = frames(420)
FIRST = 400


def graph_of(rows, nodes=NODES):
    nodes = nodes[rows]
    return EDGES[EDGES.source.isin(nodes.id) & EDGES.target.isin(nodes.id)], nodes


def vectors(run):
    return pd.DataFrame(np.stack(run.embeddings.embedding), run.embeddings.node_id)


def found_again(old, new):
    """The share of the old nodes whose new vector has their old one among its ten nearest."""
    common = old.index.intersection(new.index)
    cosines = normalize(new.loc[common]) @ normalize(old.loc[common]).T
    return np.mean((cosines > cosines.diagonal()[:, None]).sum(1) < 10)


@pytest.fixture(scope="module")
def first():
    return gcl_core.run(graph_of(slice(FIRST)), settings=TINY | {"distill.epochs": 1}, recommend=5)


def test_a_step_keeps_the_space_and_a_fresh_run_does_not(first):
    today = graph_of(slice(5, None))
    step, fresh = gcl_core.run(today, start_from=first), gcl_core.run(today, settings=TINY)
    old, new = vectors(first), vectors(step)
    assert new.index.tolist() == today[1].id.tolist()
    assert step.model.space == first.model.space == step.embeddings.attrs["gcl.space"] != fresh.model.space
    assert found_again(old, new) > 0.98 > 0.5 > found_again(old, vectors(fresh))
    assert step.metrics["changes/vectors_found"] > 0.98

    labels = NODES.set_index("id").label.dropna()
    known, arrived = labels.index.intersection(old.index), labels.index.difference(old.index)
    assert LogisticRegression().fit(old.loc[known], labels[known]).score(new.loc[arrived], labels[arrived]) > 0.9
    clusters = first.clusters.merge(step.clusters, on="node_id")
    assert (clusters.cluster_x == clusters.cluster_y).mean() > 0.95
    np.testing.assert_array_equal(step.model.embed_features(NODES[:3]), first.model.embed_features(NODES[:3]))
    # The heads know the new nodes, and no longer the removed ones.
    assert step.model.predict_nodes({"id": "user-410"}).label[0] == NODES.label[410]
    assert set(step.recommendations.node_id) == set(new.index) >= set(step.recommendations.candidate_id)
    assert len(step.recommendations) == 5 * len(new)


def test_the_changes_are_counted(first):
    (old_edges, _), (edges, nodes) = graph_of(slice(FIRST)), graph_of(slice(5, None))
    metrics = gcl_core.run((edges, nodes), start_from=first).metrics
    counts = [metrics[f"changes/{how}_{kind}"] for kind in ("nodes", "edges", "labels") for how in ("new", "removed")]
    assert counts == [
        20,
        5,
        len(edges.index.difference(old_edges.index)),
        len(old_edges.index.difference(edges.index)),
        18,
        5,
    ]


def test_the_same_graph_gives_the_same_vectors(first):
    step = gcl_core.run(graph_of(slice(FIRST)), start_from=first)
    np.testing.assert_array_equal(vectors(step), vectors(first))
    assert step.metrics["changes/predictions_before"] == step.metrics["changes/predictions_now"]
    assert not step.findings.notes["worse"] and not step.findings.notes["afresh"]


@pytest.mark.slow
def test_a_column_that_has_moved_is_named(first):
    step = gcl_core.run(graph_of(slice(None), NODES.assign(age=NODES.age + 8)), start_from=first)
    drifts = {column: all_rows for column, all_rows, _ in step.findings.notes["drifts"]}
    assert drifts.pop("age") > 0.25 and max(drifts.values()) < 0.05
    assert "A fresh start would likely be better: the values of age" in repr(step)


def test_scrambled_labels_are_worse(first):
    scrambled = NODES.assign(label=NODES.label.sample(frac=1, random_state=0).to_numpy())
    step = gcl_core.run(graph_of(slice(None), scrambled), start_from=first)
    assert step.findings.notes["worse"]
    assert step.metrics["changes/predictions_now"] < 0.5 < 0.9 < step.metrics["changes/predictions_before"]


@pytest.mark.parametrize("share", [1, 0.95])
def test_labels_that_fall_into_one_class_are_worse(first, share):
    nodes = NODES.assign(label=NODES.label.mask(NODES.index < share * len(NODES), "red"))
    with pytest.warns(gcl_core.GclWarning, match="worse than the earlier run"):
        assert gcl_core.run(graph_of(slice(None), nodes), start_from=first).metrics["changes/worse"]


def test_a_window_may_slide_but_ids_and_times_must_stay_alike():
    rng = np.random.default_rng(0)
    edges = pd.DataFrame(rng.integers(300, size=(3000, 2)), columns=["source", "target"])
    edges["at"] = pd.date_range("2025-01-01", periods=3000, freq="h")
    before = gcl_core.run(edges[:2000], settings=TINY | {"links.when": "never"})
    assert gcl_core.run(edges[1000:], start_from=before).metrics["changes/removed_edges"] > 900
    last = edges[-1:]
    for row, message in (
        (last.assign(source="C7"), "now there is 'C7'"),
        (last.assign(at=pd.Timestamp("2205-01-01")), "2205"),
    ):
        with pytest.raises(GclError, match=message):
            gcl_core.run(pd.concat([edges, row]), start_from=before)


def test_chance_seldom_makes_a_model_worse():
    rng, nodes, verdicts = np.random.default_rng(0), np.arange(1000), {0.8: [], 0.72: []}
    for accuracy in [*verdicts] * 100:
        before, now = (Outcomes("accuracy", nodes, nodes * 0, (rng.random(1000) > p) * 1) for p in (0.8, accuracy))
        verdicts[accuracy].append(compare("", before, now, nodes).is_worse)
    assert np.mean(verdicts[0.8]) < 0.02 < 0.8 < np.mean(verdicts[0.72])


def test_a_large_graph_validates_on_the_same_nodes_again(monkeypatch):
    monkeypatch.setattr(folds, "CROSS_VALIDATED_UP_TO", 100)
    before = gcl_core.run(graph_of(slice(FIRST)), settings=TINY)
    ((_, _, common, *_),) = gcl_core.run(graph_of(slice(None)), start_from=before).findings.notes["compared"]
    assert common == len(before.model.baseline.outcomes["predictions"].nodes) < 100


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda edges, nodes: (edges, nodes.drop(columns="income")), "lost the column 'income'"),
        (lambda edges, nodes: (edges, nodes.assign(height=1.8)), "new column 'height'"),
        (lambda edges, nodes: (edges.drop(columns="weight"), nodes), "lost the column 'weight'"),
        (lambda edges, nodes: (edges, nodes.assign(age="old")), "column 'age'"),
        (lambda edges, nodes: (edges, nodes.assign(city=3)), "column 'city'.* is a number"),
        (lambda edges, nodes: (edges, nodes.assign(bio=None)), "column 'bio' is empty now"),
        (lambda edges, nodes: (edges, nodes.assign(label=nodes.index % 3)), "100% of the labels"),
        (lambda edges, nodes: (edges, nodes.assign(label=None)), "labels are missing"),
        (lambda edges, nodes: (edges[:0], nodes), "edges are missing"),
        (lambda edges, nodes: (edges[:0], nodes[:0]), "no rows"),
        (lambda edges, nodes: (edges[: len(edges) // 2], nodes), "looks cut short"),
        (lambda edges, nodes: graph_of(slice(380, None)), "one more part file"),
    ],
)
def test_a_faulty_export_is_refused(first, change, message):
    with pytest.raises(GclError, match=message):
        gcl_core.run(change(*graph_of(slice(None))), start_from=first)


def test_what_is_meant_is_allowed(first):
    edges, nodes = graph_of(slice(250))
    options = {
        "columns": Columns(kinds={"height": "ignore"}),
        "settings": TINY | {"distill.epochs": 1, "refresh.max_loss": 1},
    }
    assert len(gcl_core.run((edges, nodes.assign(height=1.8)), start_from=first, **options).embeddings) == 250


@pytest.mark.parametrize(
    "options", [{"settings": {"propagate.width": 8}}, {"method": "gtca"}, {"preset": "general"}, {"links": True}]
)
def test_the_method_and_its_settings_stay(first, options):
    with pytest.raises(GclError, match=r"earlier run's method|keeps"):
        gcl_core.run(graph_of(slice(None)), start_from=first, **options)


def test_the_options_are_remembered_and_test_labels_change_nothing():
    nodes = NODES.rename(columns={"label": "colour"}).assign(
        part=np.resize(["train", "val", "test", "test"], len(NODES))
    )
    before = gcl_core.run(graph_of(slice(FIRST), nodes), columns=Columns(label="colour", split="part"), settings=TINY)
    flipped = nodes.assign(colour=nodes.colour.mask(nodes.part == "test", "red"))
    one, other = (gcl_core.run(graph_of(slice(None), own), start_from=before) for own in (nodes, flipped))
    assert one.metrics["predict/accuracy"] > 0.9
    pd.testing.assert_frame_equal(one.predictions, other.predictions)


@pytest.mark.parametrize("method", ["dkgccl:general", "prone", "gtca"])
@pytest.mark.slow
def test_other_methods_continue(method, tmp_path):
    before = gcl_core.run(
        graph_of(slice(FIRST)), method=method, settings={"train.dim": 32, "train.epochs": 2, "distill.epochs": 0}
    )
    before.model.save(tmp_path / "model")
    step = gcl_core.run(graph_of(slice(None)), start_from=tmp_path)
    assert step.model.space == before.model.space
    assert found_again(vectors(before), vectors(step)) > 0.95


@pytest.mark.slow
def test_a_typed_graph_with_label_times_continues(tmp_path):
    data = generate_payments(400)
    earlier = data._replace(payments=data.payments.sample(frac=0.97, random_state=0))
    before = gcl_core.run(earlier.write(tmp_path / "before"), settings=TINY)
    step = gcl_core.run(data.write(tmp_path / "now"), start_from=before)
    assert step.model.space == before.model.space and step.metrics["changes/new_edges"] > 0
    assert step.metrics["changes/vectors_median_cosine"] > 0.99


@pytest.mark.parametrize("name", ["auto", "dkgccl"])
def test_a_model_of_format_1_continues(name):
    folder = ROOT / "tests" / "format_1"
    model = Model.load(folder / "models" / name)
    step = gcl_core.run(folder / "graph", start_from=model)
    np.testing.assert_allclose(vectors(step), model.embed(folder / "graph"), atol=1e-5)
    assert step.model.space == model.space and step.model.known
