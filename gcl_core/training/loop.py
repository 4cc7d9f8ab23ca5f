"""The training loop that all methods share."""

from collections.abc import Callable
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.errors import TrainingError
from gcl_core.settings import Count, NonNegative, Positive, Section
from gcl_core.training.adam import Adam, warm_cosine
from gcl_core.training.checkpoint import Checkpoint
from gcl_core.training.weights import copy_tensors


class Schedule(Section):
    epochs: Count = 20
    lr: Positive = 0.001
    weight_decay: NonNegative = 0.0
    # Stop after so many epochs without a lower loss, and keep the best weights. 0 is off.
    patience: Annotated[int, Field(ge=0)] = 0


def optimize(
    module: nn.Module, loss: Callable[[int], Tensor], schedule: Schedule, runtime: Runtime, anneal: bool = False
) -> list[float]:
    """Trains a module with one Adam step per epoch.

    Each epoch has its own seed, so a run that resumes from a checkpoint ends as an unbroken one does.

    Args:
        module: holds every parameter to train, and all that a checkpoint must keep.
        loss: gives an epoch's loss. It may fill the gradients itself, and then returns the loss detached.
        schedule: the method's `train` settings.
        runtime: as `Method.fit` was given it.
        anneal: whether the learning rate warms up and then falls along a cosine.

    Returns:
        The loss of each epoch.

    Raises:
        TrainingError: if the loss is not finite.
    """
    adam = Adam(module.parameters(), schedule.weight_decay)
    weights = list(module.state_dict().values())
    best_weights = [weight.clone() for weight in weights] if schedule.patience else []
    losses = torch.zeros(schedule.epochs, device=runtime.device)
    state = [*weights, *best_weights, *adam.means, *adam.squares, *adam.steps, losses]
    checkpoint = Checkpoint(runtime, state)
    checkpoint.resume()
    epoch = schedule.epochs - 1
    module.train()
    for epoch in range(int(adam.steps[0]), schedule.epochs):
        with runtime.use_seed(RandomStream.EPOCH, epoch):
            value = loss(epoch)
            if value.requires_grad:
                value.backward()
        losses[epoch] = value.detach()
        if schedule.patience:
            stalled = epoch - int(losses[: epoch + 1].argmin())
            if stalled == 0:
                copy_tensors(weights, best_weights)
            elif stalled >= schedule.patience:
                break
        adam.step(schedule.lr * (warm_cosine(epoch, schedule.epochs) if anneal else 1))
        checkpoint_due = checkpoint.is_due()
        # Reading a loss would make a GPU wait at every step.
        if checkpoint_due or runtime.device.type == "cpu":
            _check_finite(losses)
        if checkpoint_due:
            checkpoint.save()
        runtime.progress(epoch + 1, schedule.epochs)
    _check_finite(losses)
    if schedule.patience:
        copy_tensors(best_weights, weights)
    return losses[: epoch + 1].tolist()


def _check_finite(losses: Tensor) -> None:
    if not (finite := losses.isfinite()).all():
        epoch = int(finite.int().argmin()) + 1
        raise TrainingError(f"Training diverged: the loss is not finite at epoch {epoch}. Lower train.lr.")
