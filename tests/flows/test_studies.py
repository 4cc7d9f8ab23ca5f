"""The ablation study and the search, through the real commands."""

import json
import subprocess

import optuna
import pandas as pd
import pytest
import yaml
from helpers import BIN, QUICK, eventually, frames, gcl, write_frames

from gcl_core.flows.ablation import ablation_plans
from gcl_core.flows.search import count_trials
from gcl_core.methods.registry import find_method
from gcl_core.reports.ablation import Variant, write_ablation


@pytest.mark.parametrize("method", ["dkgccl", "gtca"])
def test_every_ablation_is_a_valid_plan(method):
    assert len(ablation_plans("cora", method, [], None)) == 1 + sum(map(len, find_method(method).ablations.values()))


@pytest.mark.slow
def test_an_ablation_reuses_stages_and_ends_in_tables(home, shared_servers):
    gcl("ablation", "digits", "--groups", "components", *QUICK)
    (folder,) = home.glob("reports/ablation-*")
    table = pd.read_parquet(folder / "ablation.parquet").set_index("variant")
    assert table.score["no distillation"] == table.score["preset"] > table.score["no propagation"]
    assert (folder / "components.png").exists()
    assert [len(list(home.glob(f"store/{stage}/*"))) for stage in ("partition", "train")] == [1, 3]


@pytest.mark.slow
def test_a_collapsed_variant_is_a_row_that_says_so(tmp_path, run_flow):
    run = run_flow(until="probe").record
    write_ablation(
        [Variant("preset", "preset", run, None), Variant("maps", "ReLU", None, "The embeddings collapsed.")], tmp_path
    )
    assert "| ReLU | collapsed |" in (tmp_path / "ablation.md").read_text()


@pytest.mark.slow
def test_a_search_resumes_after_a_kill_and_writes_a_preset(home, tmp_path, shared_servers):
    arguments = ["tune", "digits", "--trials", "4", "--set", "train.dim=16", "--out", tmp_path / "best.yaml"]
    with subprocess.Popen([BIN / "gcl", *arguments]) as first:
        try:
            eventually(lambda: len(list(home.glob("store/probe/*"))) >= 3)
        finally:
            first.kill()
    assert "never seen by the search" in gcl(*arguments).stdout
    (database,) = home.glob("tuning/*/study.db")
    study = optuna.load_study(study_name="gcl", storage=f"sqlite:///{database}")
    assert count_trials(study) == {"complete": 4, "pruned": 0, "fail": 0}
    assert yaml.safe_load((tmp_path / "best.yaml").read_text())["probe"]["first_split_only"]
    plan = json.loads(
        gcl("run", "digits", "--preset", tmp_path / "best.yaml", "--until", "probe", "--plan", "--json").stdout
    )
    assert all(stage["cached"] for stage in plan["stages"])
    trials = shared_servers.mlflow_runs("tags.variant like 'trial%' and status = 'FINISHED'")
    assert len(trials) >= 8
    assert all("mlflow.parentRunId" in run.data.tags and "probe/accuracy" not in run.data.metrics for run in trials)


SCRIPTED = """
import torch
from gcl_core import Method, Training

class Scripted(Method):
    \"\"\"Each trial is noisier than all before it.\"\"\"
    always = {"train.epochs": 4}

    def __init__(self, features, architecture):
        super().__init__(features, architecture)
        self.noise = torch.nn.Buffer(torch.zeros(()))

    def fit(self, graph, structure, settings, runtime):
        if settings.lr not in RATES:
            RATES.append(settings.lr)
        self.noise.fill_(0.3 * 2 ** RATES.index(settings.lr))
        return Training([])

    def embed(self, graph, structure, settings, runtime):
        return torch.from_numpy(graph.x) + self.noise * torch.randn(graph.x.shape)

RATES = []
"""


@pytest.mark.slow
def test_trials_that_lag_behind_the_median_are_pruned_before_their_full_training(shared_servers, tmp_path, home):
    (tmp_path / "scripted.py").write_text(SCRIPTED)
    printed = gcl("tune", "digits", "--method", "scripted:Scripted", "--trials", 6, cwd=tmp_path).stdout
    assert "Trials: 4 complete, 2 pruned\nChanges: none beat the preset" in printed
    assert len(list(home.glob("store/train/*"))) == 4 * 2 + 2


@pytest.mark.slow
def test_presets_of_one_name_and_targets_of_one_graph_each_keep_their_row(shared_servers, run_flow, tmp_path, home):
    for folder, width in (("a", 8), ("b", 16)):
        (tmp_path / folder).mkdir()
        (tmp_path / folder / "preset.yaml").write_text(f"train: {{dim: {width}, epochs: 2}}")
    gcl("benchmark", "--datasets", "digits", "--methods", "dkgccl:a/preset.yaml,dkgccl:b/preset.yaml", cwd=tmp_path)
    board = pd.read_parquet(max(home.glob("reports/benchmark-*")) / "leaderboard.parquet")
    assert sorted(board.method) == ["dkgccl (preset.yaml, train.dim=16)", "dkgccl (preset.yaml, train.dim=8)"]

    folder = write_frames(tmp_path / "people", *frames())
    run_flow(folder)
    run_flow(folder, columns={"label": "city"})
    run_flow(folder, {"probe.read_test": False}, seed=1)
    gcl("report", "--out", tmp_path / "report")
    board = pd.read_parquet(tmp_path / "report" / "leaderboard.parquet")
    assert board[["dataset", "status"]][2:].to_numpy().tolist() == [
        ["people (label: label)", "ok"],
        ["people (label: label)", "not scored"],
        ["people (label: city)", "ok"],
    ]
