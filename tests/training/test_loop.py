import numpy as np
import pytest
import torch
from helpers import blobs, fit

from gcl_core import DKGCCL, GTCA
from gcl_core.compute.runtime import Runtime
from gcl_core.errors import TrainingError
from gcl_core.training import checkpoint
from gcl_core.training.adam import Adam


def trained_weight(runtime):
    trained = fit("dkgccl", blobs(), {"train.epochs": 6}, runtime, until="train")["train"]
    return trained.encoder.weight.detach(), trained.findings.series["train/loss"]


@pytest.mark.parametrize("decoupled", [False, True])
def test_fused_adam_is_pytorchs(decoupled):
    ours, theirs = (torch.linspace(-1, 2, 9).requires_grad_() for _ in range(2))
    adam = Adam([ours], 0.1, decoupled)
    reference = torch.optim.Adam([theirs], 0.05, weight_decay=0.1, decoupled_weight_decay=decoupled)
    for _ in range(5):
        (ours.sin().sum() + theirs.sin().sum()).backward()
        adam.step(0.05)
        reference.step()
        reference.zero_grad()
    torch.testing.assert_close(ours, theirs)


def test_block_size_changes_training_only_by_rounding():
    torch.testing.assert_close(
        trained_weight(Runtime(block_bytes=1000))[0], trained_weight(Runtime())[0], atol=1e-4, rtol=0
    )


def test_training_resumes_from_a_checkpoint_to_the_same_result(tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "CHECKPOINT_SECONDS", 0)
    seen = []

    def stop_once(done, total):
        seen.append(done)
        if len(seen) == 3:
            raise KeyboardInterrupt

    runtime = Runtime(progress=stop_once, checkpoint=tmp_path / "state")
    with pytest.raises(KeyboardInterrupt):
        trained_weight(runtime)
    (weight, losses), (unbroken, unbroken_losses) = trained_weight(runtime), trained_weight(Runtime())
    assert seen == [1, 2, 3, 4, 5, 6]
    assert torch.equal(weight, unbroken)
    assert losses == unbroken_losses


def test_divergence_and_collapse_are_errors():
    graph = blobs()
    with pytest.raises(TrainingError, match="diverged"):
        DKGCCL("general", {"train.lr": 1e36, "train.layer_norm": False}).fit(graph)
    graph.x[:] = 1
    with pytest.raises(TrainingError, match="collapsed"):
        DKGCCL("general").fit(graph)


def test_patience_stops_training():
    model = GTCA(settings={"train.dim": 8, "train.hidden": 8, "train.epochs": 500, "train.patience": 3}).fit(blobs())
    assert len(model.losses_) == np.argmin(model.losses_) + 4
