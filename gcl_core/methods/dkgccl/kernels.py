"""The dual-kernel losses, reduced to what each community contributes.

For node i in community j, every form of the loss is

    log(φᵢ·vectors[j, TOTAL] + offsets[j, TOTAL]) − log(φᵢ·vectors[j, POSITIVE] + offsets[j, POSITIVE])

so after this step, which is quadratic only in the communities, the cost is linear in the nodes.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.methods.dkgccl.settings import DKGCCLTrain

POSITIVE, TOTAL = 0, 1
# Far below float32's precision beside κⱼⱼ, and above the subnormal numbers that slow a CPU down.
MIN_EXPONENT = -45.0


class FeatureMap(NamedTuple):
    """The node kernel's φ, and the gradient in its input as a function of the gradient in φ and of φ itself."""

    forward: Callable[[Tensor], Tensor]
    backward: Callable[[Tensor, Tensor], Tensor]


FEATURE_MAPS = {
    "sigmoid": FeatureMap(torch.sigmoid, torch.ops.aten.sigmoid_backward),
    "relu": FeatureMap(torch.relu, lambda gradient, phi: gradient * (phi > 0)),
    "elu": FeatureMap(lambda h: F.elu(h).add_(1), lambda gradient, phi: gradient * phi.clamp(max=1)),
}


class Terms(NamedTuple):
    """For m communities, `vectors` is m x 2 x d and `offsets` is m x 2."""

    vectors: Tensor
    offsets: Tensor


def uses_community_kernel(settings: DKGCCLTrain) -> bool:
    return settings.kernel == "product" or settings.alpha < 1


def compute_community_terms(phi: Tensor, h: Tensor, sizes: Tensor, coarse: Tensor, settings: DKGCCLTrain) -> Terms:
    """Return the terms for the communities' means of φ and of h (m x d), their sizes and the coarse graph (m x m)."""
    centers = F.normalize(h)
    # Both sums are divided by κⱼⱼ = exp(1/τ), which would overflow at small τ.
    kappa = ((centers @ centers.T - 1) / settings.tau).clamp(min=MIN_EXPONENT).exp()
    weights = torch.stack([kappa * coarse, kappa], 1)
    if settings.kernel == "product":
        return Terms(weights @ phi, phi.new_zeros(len(phi), 2))
    if settings.kernel == "linear":
        positive, total = phi, sizes @ phi
    else:
        positive, total = coarse @ phi, phi.sum(0)
    alpha = settings.alpha
    node_weight = 1.0 if alpha == 1 else alpha * torch.e ** max(-1 / settings.tau, MIN_EXPONENT)
    return Terms(node_weight * torch.stack([positive, total.expand_as(positive)], 1), (1 - alpha) * weights.sum(2))
