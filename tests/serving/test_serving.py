import numpy as np
import onnxruntime
import pytest
from helpers import SMALL, frames, read_embeddings, slow, write_frames

from gcl_core import DKGCCL, GclError, Model
from gcl_core.flows.cli.serving import embed
from gcl_core.serving.onnx_export import export_onnx
from gcl_core.tables.formats import streams


@pytest.fixture
def trained(tmp_path, run_flow):
    return run_flow(write_frames(tmp_path / "graph", *frames()), until="distill")


def test_embed_matches_the_run_with_edges_and_the_student_without(trained, tmp_path, monkeypatch):
    model, out, nodes = trained.output("model"), tmp_path / "out.parquet", frames()[0]
    embed(model, out, str(tmp_path / "graph"))
    (ids, found), (stored_ids, stored) = (
        read_embeddings(out),
        read_embeddings(trained.output("embeddings.parquet")),
    )
    assert ids == stored_ids
    np.testing.assert_allclose(found, stored, atol=1e-5)

    monkeypatch.setattr(streams, "BLOCK_BYTES", 1000)
    new = nodes.iloc[::-1, ::-1].replace("Rome", "Unseen")
    embed(model, out, str(write_frames(tmp_path / "new", new, None)))
    ids, found = read_embeddings(out)
    assert ids == new.id.tolist()
    np.testing.assert_allclose(found[::-1], Model.load(model).embed_features(nodes.replace("Rome", None)), atol=1e-4)

    before = out.read_bytes()
    with pytest.raises(GclError, match="lacks 1 of the model's columns: age"):
        embed(model, out, str(write_frames(tmp_path / "new", new.drop(columns="age"), None)))
    with pytest.raises(GclError, match="line 151, column 'age'"):
        embed(model, out, str(write_frames(tmp_path / "new", new.assign(age=[1] * 149 + ["old"]), None)))
    assert out.read_bytes() == before
    assert not list(tmp_path.glob(".out*"))


@pytest.mark.parametrize("scaling", [slow("none"), "row_sum", slow("binary")])
def test_onnx_matches_the_student(tmp_path, scaling):
    nodes, edges = frames()
    model = DKGCCL(settings=SMALL | {"train.scaling": scaling}).fit((nodes, edges)).model_
    export_onnx(model, tmp_path / "student.onnx")
    session = onnxruntime.InferenceSession(tmp_path / "student.onnx")
    (found,) = session.run(None, {"features": model.encode(nodes).toarray().astype(np.float32)})
    np.testing.assert_allclose(found, model.embed_features(nodes), atol=1e-3)
