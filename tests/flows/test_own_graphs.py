"""Typed graphs and every kind of target, through the commands."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from helpers import QUICK, frames, gcl, run_json, write_frames

from gcl_core.data.payments import generate_payments

pytestmark = pytest.mark.usefixtures("shared_servers")


@pytest.mark.slow
def test_payments_go_through_every_stage_and_the_other_commands(tmp_path):
    data = generate_payments(3000)
    data = data._replace(
        customers=data.customers.assign(is_fraud=data.customers.is_fraud.astype("boolean").mask(lambda s: s.index < 9))
    )
    folder, out = data.write(tmp_path / "payments", "csv"), tmp_path / "out"
    printed = gcl("run", folder, "--out", out, "--links", "--holdout", 0.1, *QUICK).stdout
    assert float(re.search(r"embeddings +([\d.]+)", printed)[1]) > 80
    for words in ("test ROC-AUC", "trivial guess", "one undirected graph", "The latest edges", "by-time"):
        assert words in printed
    embeddings = pd.read_parquet(out / "embeddings.parquet")
    assert embeddings.node_type.tolist() == ["customer"] * 3000 + ["merchant"] * 300
    assert pd.read_parquet(out / "predictions.parquet").node_id.tolist()[:9] == list(range(9))
    assert "Predictor: ROC-AUC" in printed
    assert pd.read_parquet(out / "clusters.parquet").groupby("cluster").node_type.nunique().max() == 1
    assert set(pd.read_parquet(out / "links.parquet").source_type) == {"customer"}

    gcl("embed", out / "model", folder, "--out", tmp_path / "again.parquet")
    again = pd.read_parquet(tmp_path / "again.parquet")
    np.testing.assert_allclose(np.stack(again.embedding), np.stack(embeddings.embedding), atol=1e-4)
    assert "customer:7 or merchant:7" in gcl("nearest", out, 7, check=False).stderr
    assert "merchant" in gcl("nearest", out, "merchant:7").stdout


@pytest.mark.slow
def test_a_number_is_tuned_benchmarked_and_ranked(tmp_path):
    nodes, edges = frames()
    folder = write_frames(tmp_path / "graph", nodes.assign(label=nodes.income.fillna(0) / 7), edges)
    assert "probe/val_r2" in gcl("tune", folder, "--trials", 1, "--directed", *QUICK).stdout
    printed = gcl("benchmark", "--datasets", folder, "--methods", "dkgccl,structcomp", "--directed", *QUICK).stdout
    assert "Test R² on 10 splits" in printed


@pytest.mark.slow
def test_the_advice_of_an_error_can_be_pasted(tmp_path):
    ratings = pd.DataFrame({"user id": np.arange(200) % 20, "movie_id": np.arange(200) % 11, "price": "45,000"})
    ratings.loc[0, "price"] = "52,000"
    ratings.to_csv(tmp_path / "ratings.csv", index=False)
    command = [
        tmp_path / "ratings.csv",
        "--source-column",
        "user id",
        "--target-column",
        "movie_id",
        "--until",
        "dataset",
    ]
    for advice in ("--decimal point", "--source-type user --target-type movie"):
        assert advice in " ".join(gcl("run", *command, check=False).stderr.split())
        command += shlex.split(advice)
    assert run_json(*command)["dataset"] == "ratings"
