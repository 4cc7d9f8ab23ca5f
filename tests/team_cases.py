"""Run by torchrun, for test_team.py. Each process checks that the team gives what it finds alone."""

import os
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import TINY, blobs, fit

from gcl_core import as_graph
from gcl_core.compute.memory import LOCAL_PROCESSES_VARIABLE
from gcl_core.compute.runtime import Runtime
from gcl_core.data.payments import generate_payments
from gcl_core.methods.dkgccl.method import DKGCCL
from gcl_core.methods.dkgccl.settings import DKGCCLTrain
from gcl_core.methods.encoders import new_encoder
from gcl_core.tasks.connection import Connection
from gcl_core.training import checkpoint


def loss_and_gradient(graph, community, settings, runtime):
    encoder = new_encoder(DKGCCL, graph.num_features, settings, runtime)
    with runtime.use_seed():
        nodes = np.arange(graph.num_nodes)
        loss = encoder.build_objective(graph, nodes, community, encoder.inputs, settings, runtime).backward()
    return [loss, *(parameter.grad for parameter in encoder.parameters())]


def check_gradients(team):
    # With two communities, the processes share each one's chunks.
    for kernel, parts, sparse in (("linear", 11, False), ("product", 7, True), ("printed_linear", 2, False)):
        case = blobs(200, 40, sparse=sparse), np.arange(200) % parts, DKGCCLTrain(dim=16, kernel=kernel, tau=0.3)
        together, alone = (loss_and_gradient(*case, runtime) for runtime in (team, Runtime()))
        torch.testing.assert_close(together, alone, atol=1e-6, rtol=1e-4)


def embed(graph, preset, runtime):
    results = fit("dkgccl", graph, TINY if preset == "auto" else {"train.dim": 20}, runtime, preset, "propagate")
    return results["propagate"].z, torch.tensor(results["train"].findings.series["train/loss"])


def check_embeddings(team, folder):
    payments = as_graph(generate_payments(150).write(folder))
    for graph, preset in ((blobs(400, 40), "general"), (blobs(400, 40), "auto"), (payments, "auto")):
        alone = embed(graph, preset, Runtime())
        for budget in (team.memory_budget, 2**16):
            torch.testing.assert_close(
                embed(graph, preset, replace(team, memory_budget=budget)), alone, atol=3e-3, rtol=0
            )


def check_resuming(team, folder):
    """Also by one process alone, from what the team has saved."""
    checkpoint.CHECKPOINT_SECONDS = 0
    team = replace(team, checkpoint=folder / "state" if team.process_group.is_main_process else None)
    graph, seen = blobs(400, 40), []

    def stop(done, total):
        if done == 2:
            raise KeyboardInterrupt

    for preset in ("general", "auto"):
        unbroken = embed(graph, preset, Runtime())
        for runtime in (team, Runtime(checkpoint=team.checkpoint)):
            for file in folder.glob("*") if team.checkpoint else ():
                file.unlink()
            with pytest.raises(KeyboardInterrupt):
                embed(graph, preset, replace(team, progress=stop))
            seen.clear()
            resumed = embed(graph, preset, replace(runtime, progress=lambda done, total: seen.append((done, total))))
            torch.testing.assert_close(resumed, unbroken, atol=3e-3, rtol=0)
            assert not runtime.checkpoint or preset == "general" or seen[0] == (3, 4)


if __name__ == "__main__":
    own = Path(sys.argv[1], os.environ["RANK"])
    os.environ[LOCAL_PROCESSES_VARIABLE] = os.environ["WORLD_SIZE"]
    with Connection(int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])).sharing(Runtime()) as shared:
        check_gradients(shared)
        check_embeddings(shared, own / "graph")
        check_resuming(shared, own / "checkpoints")
    (own / "passed").touch()
