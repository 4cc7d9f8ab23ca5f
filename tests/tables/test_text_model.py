"""With the real all-MiniLM-L6-v2, from the Hugging Face cache or downloaded into it."""

import shutil

import numpy as np
import pandas as pd
import pytest
from helpers import SMALL, frames, metrics, read_embeddings, write_frames

from gcl_core import DKGCCL, GclError, Model, as_graph
from gcl_core.tables.pretrained_files import model_folder

NAME = "all-MiniLM-L6-v2"
TOPICS = {
    "animal": "dog cat horse rabbit tiger lion sheep goat wolf bear deer fox zebra monkey camel otter "
    "mouse cow pig elk",
    "food": "bread pasta rice soup pizza salad cheese butter cake pie curry stew noodles yogurt "
    "sushi tacos jam tofu oats fries",
    "tool": "hammer wrench saw drill pliers chisel screwdriver axe shovel clamp rake crowbar "
    "mallet lathe trowel vise rasp awl hoe spanner",
}


@pytest.fixture(scope="module", autouse=True)
def pretrained():
    try:
        return model_folder(NAME)
    except GclError as error:
        pytest.skip(str(error))


@pytest.mark.slow
def test_words_that_share_no_letters_are_classified_and_served(tmp_path, run_flow):
    nodes = pd.DataFrame(
        [(word, topic) for topic, words in TOPICS.items() for word in words.split()], columns=["name", "label"]
    )
    nodes = nodes.assign(id=range(60), split=["train", "train", "val", "test"] * 15)
    folder = write_frames(tmp_path / "graph", nodes, pd.DataFrame({"source": [0], "target": [25]}))
    request = {"quick": False, "columns": {"kinds": {"name": "text"}}}
    plain = run_flow(folder, until="probe", **request)
    result = run_flow(folder, {"text.model": NAME}, **request)
    assert metrics(plain)["probe/accuracy"] < 0.6 < 0.85 < metrics(result)["probe/accuracy"]
    assert run_flow(folder, {"text.model": NAME}, seed=1, until="train", **request).computed == {"partition", "train"}

    model = Model.load(result.output("model"))
    assert model.spec.text_model.name == NAME
    z = read_embeddings(result.output("embeddings.parquet"))[1]
    np.testing.assert_allclose(model.embed(folder), z, atol=1e-3)
    new = model.embed_features(pd.DataFrame({"name": ["giraffe", "lasagna"]}))
    assert nodes.label[(new @ z.T).argmax(1)].tolist() == ["animal", "food"]


@pytest.mark.slow
def test_a_folder_counts_by_its_files(tmp_path, pretrained, run_flow):
    own = shutil.copytree(pretrained, tmp_path / "own")
    folder = write_frames(tmp_path / "graph", *frames())
    settings = {"text.model": str(own)}
    graph = as_graph(folder)
    estimator = DKGCCL(settings=SMALL | settings)
    np.testing.assert_allclose(estimator.fit_transform(graph), estimator.transform(graph), atol=1e-4)
    model = run_flow(folder, settings, until="distill").output("model")
    (own / "sentence_bert_config.json").write_text('{"max_seq_length": 4}')
    assert "text" in run_flow(folder, settings, until="text").computed
    with pytest.raises(GclError, match="not those that it had in training"):
        Model.load(model).embed(folder)


def test_without_text_or_without_the_model_there_is_an_error(tmp_path):
    nodes, edges = frames()
    with pytest.raises(GclError, match="no column of text"):
        DKGCCL(settings={"text.model": NAME}).fit((nodes.drop(columns="bio"), edges))
    with pytest.raises(GclError, match="is not a folder"):
        DKGCCL(settings={"text.model": str(tmp_path / "absent")}).fit((nodes, edges))
