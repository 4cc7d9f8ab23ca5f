"""Models, results, parsed rows and stores of format 3 open and give their original outputs."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import ROOT, read_embeddings

import gcl_core
from gcl_core import Model
from gcl_core.buckets import Remote
from gcl_core.refresh.earlier import EarlierFolder
from gcl_core.refresh.parsed import reading_of
from gcl_core.tasks.request import RunRequest
from gcl_core.tasks.result import stored_records
from gcl_core.tasks.store import open_store

pytestmark = pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")
GRAPH_BY_RUN = {
    "payments": "payments",
    "payments-continued": "payments-later",
    "users": "users",
    "users-continued": "users-later",
    "users-number": "users-number",
    "users-tags": "users-tags",
    "users-no-features": "users-no-features",
}


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    directory = tmp_path_factory.mktemp("format-3")
    shutil.unpack_archive(ROOT / "tests" / "format_3" / "files.tar.xz", directory)
    return directory


def assert_table_matches(actual, expected_file):
    pd.testing.assert_frame_equal(actual, pd.read_parquet(expected_file), atol=1e-3, check_exact=False)


@pytest.mark.parametrize(("run", "graph"), GRAPH_BY_RUN.items())
def test_model_reproduces_embeddings_and_predictions(stored, run, graph):
    results, expected = stored / "results" / run, stored / "expected" / run
    model = Model.load(results, "cpu")
    _, embeddings = read_embeddings(results / "embeddings.parquet")
    np.testing.assert_allclose(model.embed(stored / "graphs" / graph), embeddings, atol=1e-4)
    assert model.space == pd.read_parquet(results / "embeddings.parquet").attrs["gcl.space"]
    assert_table_matches(model.predict(), expected / "predictions.parquet")
    record = json.loads((expected / "record.json").read_text())
    assert_table_matches(model.predict_nodes(record), expected / "new-node.parquet")


@pytest.mark.parametrize(("run", "table"), [("payments", "customers.parquet"), ("users", "nodes")])
def test_student_reproduces_embeddings(stored, run, table):
    nodes = pd.read_parquet(stored / "graphs" / run / table)[:12]
    expected = np.stack(pd.read_parquet(stored / "expected" / run / "student.parquet").embedding)
    actual = Model.load(stored / "results" / run, "cpu").embed_features(nodes)
    np.testing.assert_allclose(actual, expected, atol=1e-4)


@pytest.mark.parametrize("run", ["payments", "payments-continued", "users", "users-continued"])
def test_recommender_reproduces_recommendations(stored, run):
    results = stored / "results" / run
    assert_table_matches(Model.load(results, "cpu").recommend(k=3), results / "recommendations.parquet")


@pytest.mark.parametrize(("run", "step_count"), [("payments", 1), ("users", 1), ("users-continued", 2)])
def test_run_continues_in_the_same_space(stored, run, step_count):
    results = stored / "results" / run
    graph = stored / "graphs" / f"{run.removesuffix('-continued')}-later"
    continued = gcl_core.run(graph, start_from=results)
    assert continued.model.space == Model.load(results).space
    assert continued.metrics["changes/steps"] == step_count
    assert continued.metrics["changes/vectors_found"] > 0.9


def test_parsed_rows_remain_reusable(stored):
    earlier = EarlierFolder(stored / "results" / "users")
    source = RunRequest.checked(graph=str(stored / "graphs" / "users-later"), start_from=str(earlier.folder)).source()
    parsed = earlier.parsed()
    assert parsed.reading == reading_of(source, earlier.model.spec)
    assert sorted(file.name for file in parsed.headers(source.part_hashes())) == ["part-0.parquet"] * 2


def assert_store_is_complete(directory):
    store = open_store()
    artifacts = store.artifacts()
    assert len(artifacts) == len(list(directory.glob("*/*/manifest.json"))) > 10
    assert all(map(store.is_whole, artifacts))
    assert [record.graph for record in stored_records()] == ["payments"]
    (package,) = store.artifacts("package")
    with store.reading(package):
        assert Model.load(package.path / "model").recommender.edge_type == "paid"


def test_local_store_opens(stored, home):
    assert_store_is_complete(shutil.copytree(stored / "store", home / "store"))


def test_bucket_store_opens(stored, bucket, monkeypatch):
    monkeypatch.setenv("GCL_STORE", f"{bucket}/store")
    for file in (stored / "store").rglob("*.*"):
        (Remote.of(bucket) / file.relative_to(stored)).upload(file)
    assert_store_is_complete(stored / "store")
