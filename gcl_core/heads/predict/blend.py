"""The members' logits are added up with the weights that make the validation labels likeliest, which calibrates."""

import numpy as np
import torch
from scipy.optimize import minimize
from torch import Tensor

from gcl_core.compute.devices import CPU
from gcl_core.compute.linalg import sample_indices
from gcl_core.heads.predict.target import Target

# The members that say nothing of a node. Only their weights may be negative: a node's label is missing from its
# neighbours' means, so a negative weight on those would find it again, on validation nodes alone.
PRIOR, CONSTANT = "prior", "constant"
PENALTY = 0.5
MAX_LOGITS = 400_000
PARTS = 5


def blend_weights(members: dict[str, Tensor], truth: Tensor, target: Target) -> dict[str, float]:
    """By name, of those that get any."""
    rows = sample_indices(len(truth), MAX_LOGITS // truth.shape[1])
    constants = _constants(target)
    names = [*constants, *members]
    truth = truth[rows].double()
    logits = [*(logit.expand_as(truth) for logit in constants.values()), *(m[rows] for m in members.values())]
    stacked = torch.stack([member.double() for member in logits]).flatten(1)

    def objective(values: np.ndarray) -> tuple[float, np.ndarray]:
        weights = torch.tensor(values, requires_grad=True)
        with torch.enable_grad():
            logits = (weights @ stacked).view_as(truth)
            loss = (target.loss(logits, truth) + PENALTY * weights.square().sum()) / len(truth)
            loss.backward()
        assert weights.grad is not None
        return loss.item(), weights.grad.numpy()

    bounds = [(None if name in constants else 0, None) for name in names]
    weights = minimize(objective, np.zeros(len(names)), jac=True, bounds=bounds).x
    return {name: float(weight) for name, weight in zip(names, weights, strict=True) if weight}


def measure_blend_loss(members: dict[str, Tensor], truth: Tensor, target: Target) -> float:
    """Return the mean loss under the best weights."""
    logits = blended(members, blend_weights(members, truth, target), target, len(truth))
    return float(target.loss(logits, truth)) / len(truth)


def cross_fitted(members: dict[str, Tensor], truth: Tensor, target: Target) -> Tensor:
    """Each row's blend, under weights that were chosen on other rows. With few rows the chosen ones flatter."""
    logits = torch.empty_like(truth)
    parts = torch.arange(len(truth)) % min(PARTS, len(truth))
    for part in parts.unique():
        own, others = ({name: rows[keep] for name, rows in members.items()} for keep in (parts == part, parts != part))
        weights = blend_weights(others, truth[parts != part], target)
        logits[parts == part] = blended(own, weights, target, int((parts == part).sum()))
    return logits


def blended(
    members: dict[str, Tensor], weights: dict[str, float], target: Target, rows: int, device: torch.device = CPU
) -> Tensor:
    members = members | _constants(target, device)
    total = torch.zeros(rows, len(target.prior), device=device)
    for name, weight in weights.items():
        total.add_(members[name], alpha=weight)
    return total


def _constants(target: Target, device: torch.device = CPU) -> dict[str, Tensor]:
    prior = torch.tensor(target.prior, device=device)
    return {PRIOR: target.link(prior), CONSTANT: torch.ones_like(prior)}
