"""A value means the same in training and in every way of serving, and what is new to the model is said."""

import json

import mlflow
import numpy as np
import onnxruntime
import pandas as pd
import pytest
import yaml
from helpers import SMALL, dense_matrix, frames, gcl, read_embeddings, write_frames
from mlflow.pyfunc import scoring_server

from gcl_core import DKGCCL, GclError, GclWarning, Model
from gcl_core.data.payments import generate_payments
from gcl_core.flows.cli.serving import embed
from gcl_core.serving.onnx_export import export_onnx


def typed_nodes():
    nodes, edges = frames()
    rng = np.random.default_rng(0)
    nodes = nodes.assign(
        visits=rng.integers(50, size=150),
        active=rng.random(150) < 0.5,
        spent=rng.lognormal(6, 2, 150).round(2),
        joined=pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(900, size=150), unit="D"),
        zip=rng.choice(["02134", "10001"], 150),
        likes=[rng.choice(["jazz", "folk", "pop"], count, replace=False).tolist() for count in rng.integers(1, 3, 150)],
        place=rng.normal(size=(150, 2)).tolist(),
    )
    return nodes, edges


def as_typed_by_hand(nodes):
    return nodes.assign(
        active=nodes.active.map({True: "Yes", False: "no"}),
        spent=nodes.spent.map("${:,.2f}".format),
        joined=nodes.joined.dt.strftime("%d.%m.%Y"),
        zip=nodes.zip.astype(int),
        likes=nodes.likes.str.join("|"),
        city=nodes.city.str.upper(),
    )


def served(tracking_uri, run_id, frame):
    """As `mlflow models serve` answers a request."""
    mlflow.set_tracking_uri(tracking_uri)
    try:
        model = mlflow.pyfunc.load_model(f"runs:/{run_id}/model")
    finally:
        mlflow.set_tracking_uri(None)  # it sets a variable, which later tests' commands would inherit
    records = json.loads(frame.to_json(orient="records", date_format="iso"))
    answer = scoring_server.invocations(
        json.dumps({"dataframe_records": records}), "application/json", model, model.metadata.get_input_schema()
    )
    over_http = np.array(json.loads(answer.response)["predictions"])
    np.testing.assert_allclose(model.predict(frame), over_http, atol=1e-4)
    return over_http


def test_every_format_and_interface_gives_the_same_vectors(tmp_path, run_flow, shared_servers):
    nodes, edges = typed_nodes()
    result = run_flow(write_frames(tmp_path / "graph", nodes, edges, "parquet"), until="distill")
    model = Model.load(result.output("model"))
    expected = model.embed_features(nodes)
    for index, frame in enumerate([nodes, as_typed_by_hand(nodes)]):
        np.testing.assert_allclose(model.embed_features(frame), expected, atol=1e-4)
        np.testing.assert_allclose(model.embed_features(frame[3:4]), expected[3:4], atol=1e-4)
        embed(result.output("model"), tmp_path / "out.parquet", str(write_frames(tmp_path / str(index), frame, None)))
        np.testing.assert_allclose(read_embeddings(tmp_path / "out.parquet")[1], expected, atol=1e-4)
        found = served(shared_servers.mlflow, result.record.mlflow_run_id, frame)
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_model_remembers_what_a_few_cells_cannot_show():
    nodes, edges = frames()
    nodes = nodes.assign(day=["13/01/2024", "02/03/2024"] * 75, price=["1.234,5", "2,000"] * 75)
    model = DKGCCL(settings=SMALL).fit((nodes, edges)).model_
    np.testing.assert_allclose(model.embed_features(nodes[1:2]), model.embed_features(nodes)[1:2], atol=1e-5)


def test_unseen_values_are_counted_and_a_column_of_them_is_refused(tmp_path):
    nodes, edges = frames()
    estimator = DKGCCL(settings=SMALL).fit((nodes, edges))
    new = nodes.assign(city=nodes.city.mask(nodes.index < 2, "Lima"), height=1.8)
    with pytest.warns(GclWarning) as caught:
        estimator.transform_features(new)
    assert [str(warning.message) for warning in caught] == [
        "the node table, height: not used, since the model was trained without it",
        "the node table, city: new to the model: 2 of 149 values, such as 'Lima'",
    ]
    estimator.save(tmp_path / "model")
    printed = gcl(
        "embed", tmp_path / "model", write_frames(tmp_path / "new", new, edges), "--out", tmp_path / "z.parquet"
    )
    assert "city: new to the model: 2 of 149" in printed.stderr
    for column, values in {"city": "Lima", "age": nodes.age * 365, "bio": "völlig anders"}.items():
        with pytest.raises(GclError, match=f"'{column}' is nearly all new to the model"):
            estimator.transform((nodes.assign(**{column: values}), edges))


@pytest.mark.filterwarnings("ignore::gcl_core.GclWarning")
@pytest.mark.slow
def test_a_typed_model_serves_each_type(tmp_path, run_flow, shared_servers):
    data = generate_payments(200)
    folder = data.write(tmp_path / "graph")
    result = run_flow(folder, until="distill")
    model, out = Model.load(result.output("model")), tmp_path / "out.parquet"
    expected = {"customer": model.embed_features(data.customers), "merchant": model.embed_features(data.merchants)}
    for (name, vectors), frame in zip(expected.items(), data, strict=False):
        embed(result.output("model"), out, str(folder / f"{name}s.parquet"))
        assert set(pd.read_parquet(out).node_type) == {name}
        np.testing.assert_allclose(read_embeddings(out)[1], vectors, atol=1e-5)
        export_onnx(model, tmp_path / "student.onnx", name)
        inputs = {"features": dense_matrix(model.encode(frame)).astype(np.float32)}
        np.testing.assert_allclose(
            onnxruntime.InferenceSession(tmp_path / "student.onnx").run(None, inputs)[0], vectors, atol=1e-3
        )
    both = pd.concat(
        [data.customers.assign(node_type="customer"), data.merchants.assign(node_type="merchant")], ignore_index=True
    )
    found = served(shared_servers.mlflow, result.record.mlflow_run_id, both)
    np.testing.assert_allclose(found, np.vstack(list(expected.values())), atol=1e-4)

    description = yaml.safe_load((folder / "graph.yaml").read_text())
    sent = description["edges"].pop("sent")
    (folder / "graph.yaml").write_text(yaml.safe_dump(description))
    with pytest.warns(GclWarning, match="sent: not used, since this graph has no such table"):
        assert len(model.embed(folder)) == 220
    description["edges"]["gave"] = sent
    (folder / "graph.yaml").write_text(yaml.safe_dump(description))
    with pytest.raises(GclError, match="edge types are paid, sent, and not gave"):
        model.embed(folder)


@pytest.fixture(scope="module")
def habits():
    nodes, edges = frames()
    nodes = nodes.assign(
        day=["13/01/2024", "02/03/2024"] * 75,
        price=["1.234,5", "2,000"] * 75,
        wait=["00:01:30", "00:10:00"] * 75,
        active=[0, 1] * 75,
    )
    return nodes, DKGCCL(settings=SMALL).fit((nodes, edges)).model_


@pytest.mark.parametrize(
    ("column", "cells", "error"),
    [
        ("day", ["01/13/2024", "02/03/2024"], "row 2.*the model's column was day-first"),
        ("day", [45000, 45001], "is a number, but in training the column held dates"),
        ("price", ["2.5", "1.234"], "row 2.*the model's column had a comma"),
        ("price", ["1,234.5", "2,000"], "row 2.*the model's column had a comma"),
        ("wait", [90, 600], "is a number, but in training the column held durations"),
        ("age", ["2024-01-31", "2024-02-01"], "is a date, but in training the column held numbers"),
    ],
)
def test_a_cell_is_never_read_in_another_way_than_in_training(habits, column, cells, error):
    nodes, model = habits
    with pytest.raises(GclError, match=error):
        model.embed_features(nodes[:2].assign(**{column: cells}))


def test_new_gaps_and_a_flag_of_two_are_counted(habits):
    nodes, model = habits
    with pytest.warns(GclWarning) as caught:
        model.embed_features(nodes[:2].assign(income=[None, 5.0], active=[2, 1]))
    assert [str(warning.message) for warning in caught] == [
        "the node table, income: new to the model: 1 of 2 values, which are empty",
        "the node table, active: new to the model: 1 of 2 values, far outside its range",
    ]
    with pytest.raises(GclError, match="'income' is nearly all new to the model: 150 of 150 values, which are empty"):
        model.embed_features(nodes.assign(income=None))


def test_records_and_empty_tables_are_served(habits):
    nodes, model = habits
    expected = model.embed_features(nodes[:2])
    np.testing.assert_allclose(model.embed_features(nodes[:2].to_dict("records")), expected, atol=1e-6)
    np.testing.assert_allclose(model.embed_features(nodes[:2].to_dict("list")), expected, atol=1e-6)
    np.testing.assert_allclose(model.embed_features(nodes.iloc[0].to_dict()), expected[:1], atol=1e-5)
    assert model.embed_features(nodes[:0]).shape == (0, model.width)
