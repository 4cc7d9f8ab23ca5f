import shutil

import numpy as np
import pandas as pd
import pytest
import scipy.sparse as sp
from helpers import frames, metrics, needs_real_data, write_frames

from gcl_core import GclError, Model, load_dataset
from gcl_core.data.generator import generate
from gcl_core.graph.splits import Probe, make_splits


def test_a_run_predicts_the_unlabelled_and_is_cached_by_content(tmp_path, run_flow):
    nodes, edges = frames()
    nodes.loc[0, "label"] = "=1+1"
    result = run_flow(write_frames(tmp_path / "here", nodes, edges))
    predictions = pd.read_parquet(result.output("predictions.parquet"))
    assert predictions.node_id.tolist() == nodes.id[nodes.label.isna()].tolist()
    assert (predictions.label == np.array(["red", "green", "blue"])[np.arange(9, 150, 10) % 3]).mean() > 0.9
    assert predictions.filter(like="probability_").sum(axis=1).tolist() == pytest.approx([1] * 15)
    assert pd.read_parquet(result.output("clusters.parquet")).node_id.tolist() == nodes.id.tolist()
    moved = shutil.move(tmp_path / "here", tmp_path / "there")
    assert not run_flow(moved).computed
    assert "train" in run_flow(write_frames(moved, nodes, edges[1:]), until="train").computed


def communities():
    source, target = generate(1200, 8000, classes=12, homophily=0.95).adjacency.nonzero()
    return pd.DataFrame({"source": source, "target": target})


@pytest.mark.slow
def test_without_labels_there_are_link_scores_and_a_reason(tmp_path, run_flow):
    result = run_flow(write_frames(tmp_path / "graph", None, communities()), quick=False)
    assert "no labels" in result.record.findings.notes["not_scored"]
    assert metrics(result)["links/roc_auc"] > 0.7
    assert set(pd.read_parquet(result.output("links.parquet")).split) == {"val", "test"}
    with pytest.raises(GclError, match="needs edges"):
        Model.load(result.output("model")).embed_features(np.ones((1, 3)))


def test_without_test_rows_only_validation_is_reported(tmp_path, run_flow):
    nodes, edges = frames()
    scores = metrics(run_flow(write_frames(tmp_path / "graph", nodes.assign(split=["train", None] * 75), edges)))
    assert scores["probe/val_accuracy"] > 0.8
    assert "probe/accuracy" not in scores


@needs_real_data
@pytest.mark.slow
def test_cora_written_as_csv_scores_like_the_dataset(tmp_path, run_flow):
    cora = load_dataset("cora")
    ids, roles = np.array([f"paper{i}" for i in range(cora.num_nodes)]), np.full(cora.num_nodes, "", object)
    for role, nodes in make_splits(cora, Probe())[0]._asdict().items():
        roles[nodes] = role
    nodes = pd.DataFrame(cora.x.toarray().astype(int)).add_prefix("word").assign(id=ids, label=cora.labels, split=roles)
    source, target = sp.triu(cora.adjacency).nonzero()
    folder = write_frames(tmp_path / "graph", nodes, pd.DataFrame({"source": ids[source], "target": ids[target]}))
    dataset, tables = (
        metrics(run_flow(graph, settings, quick=False, preset="cora", until="probe"))["probe/accuracy"]
        for graph, settings in (("cora", {"probe.first_split_only": True}), (folder, {}))
    )
    assert dataset > 0.79
    assert tables == pytest.approx(dataset, abs=0.005)


@pytest.mark.slow
def test_two_signed_features_are_no_worse_than_raw(tmp_path, run_flow):
    nodes, edges = frames(600)
    scores = metrics(
        run_flow(write_frames(tmp_path / "graph", nodes[["id", "age", "income", "label"]], edges), quick=False)
    )
    assert scores["probe/accuracy"] > scores["control/raw/accuracy"]
