"""What users stored with format 1 opens whole."""

import shutil

import numpy as np
import pandas as pd
import pytest
import yaml
from helpers import ROOT, gcl
from safetensors.numpy import load_file

from gcl_core import Model, as_graph
from gcl_core.data.shape import Shape
from gcl_core.heads.nearest import nearest_nodes
from gcl_core.methods.registry import name_of
from gcl_core.migrations import UNUSED_BY_AUTO, UNUSED_BY_PAPER
from gcl_core.pipeline.recipe import Recipe
from gcl_core.settings import flattened
from gcl_core.tasks.export import copy_results

STORED = ROOT / "tests" / "format_1"


@pytest.mark.parametrize("kind", sorted(folder.name for folder in (STORED / "models").iterdir()))
def test_a_model_gives_the_same_embeddings(kind):
    expected = load_file(STORED / "embeddings.safetensors")
    model = Model.load(STORED / "models" / kind, "cpu")
    graph = pd.read_csv(STORED / "graph" / "edges.csv") if kind.endswith("no-features") else STORED / "graph"
    np.testing.assert_allclose(model.embed(graph)[:12], expected[f"{kind}/graph"], atol=1e-4)
    assert model.embeds_features == (f"{kind}/features" in expected)
    if model.embeds_features:
        nodes = pd.read_csv(STORED / "graph" / "nodes.csv")[:12]
        np.testing.assert_allclose(model.embed_features(nodes), expected[f"{kind}/features"], atol=1e-4)


@pytest.mark.parametrize(("preset", "method"), [("auto", "dkgccl:auto"), ("dkgccl", "dkgccl")])
def test_a_tuned_preset_gives_the_same_settings(preset, method):
    file = STORED / "presets" / f"{preset}.yaml"
    written = flattened(yaml.safe_load(file.read_text()))
    recipe = Recipe.choose("dkgccl", str(file))
    settings = recipe.settings(Shape.of(as_graph(STORED / "graph"))).flat()
    assert name_of(recipe.method) == method
    unused = {"method", "train.readout", *(UNUSED_BY_AUTO if preset == "auto" else UNUSED_BY_PAPER)}
    assert {name: value for name, value in written.items() if name not in unused}.items() <= settings.items()


def test_a_store_is_listed_and_reported_beside_new_results_and_can_be_pruned(home, run_flow):
    shutil.copytree(STORED / "store", home / "store")
    assert "Deleted 0 artifacts" in gcl("cache", "prune").stdout
    run_flow()
    gcl("report", "--out", home / "report")
    now = pd.read_parquet(home / "report" / "leaderboard.parquet")
    then = pd.read_parquet(STORED / "leaderboard.parquet")
    assert list(now.columns[: len(then.columns)]) == list(then.columns)
    assert len(now) == len(then) + 1
    same = ["method", "score", "std", "seeds", "validation", "gain", "best_control", "uses_labels"]
    pd.testing.assert_frame_equal(*(board[same].sort_values("score", ignore_index=True) for board in (now[:-1], then)))
    gcl("cache", "prune", "--all")
    assert not list(home.glob("store/*/*/*"))


def test_an_out_folder_is_read_and_then_replaced_whole(run_flow, tmp_path):
    out = shutil.copytree(STORED / "results", tmp_path / "results")
    assert len(next(nearest_nodes(out / "embeddings.parquet", ["user-1"], 3))) == 3
    copy_results(run_flow(until="propagate"), out)
    assert [file.name for file in out.glob("[!.]*")] == ["embeddings.parquet"]
