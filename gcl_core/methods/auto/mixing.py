"""From a node's blocks to its embedding, row by row: weights, landmarks, and a projection to the chosen width."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.linalg import (
    compute_gaussian_kernel,
    compute_precise_components,
    compute_whitening,
    sample_indices,
)
from gcl_core.ops.tensors import make_empty_buffer

# A block shorter than this is constant, and is left at zero.
MIN_LENGTH = 1e-5
LANDMARKS_PER_AXIS = 4
# Of the Gaussian kernel, on rows that have unit length on average.
SHARPNESS = 0.7
KERNEL_FLOOR = 1e-6


class Weighting(nn.Module):
    """Blocks side by side, each centred and as long as its weight on average."""

    def __init__(self) -> None:
        super().__init__()
        self.mean = make_empty_buffer()
        self.scale = make_empty_buffer()

    def fit(self, blocks: list[Tensor], weights: list[float]) -> None:
        self.mean = torch.cat([block.mean(0) for block in blocks])
        scales = []
        for block, weight in zip(blocks, weights, strict=True):
            length = float(block.var(0, correction=0).sum().sqrt())
            scales.append(block.new_full(block.shape[1:], weight / length if length > MIN_LENGTH else 0))
        self.scale = torch.cat(scales)

    def forward(self, blocks: list[Tensor]) -> Tensor:
        return torch.cat(blocks, 1).sub_(self.mean).mul_(self.scale)


class Landmarks(nn.Module):
    """A row's likeness to sampled nodes. It lets a linear model combine the blocks, as in `this role in that region`.

    This is Nyström's approximation of a Gaussian kernel (Williams and Seeger, 2001).
    """

    def __init__(self) -> None:
        super().__init__()
        self.weighting = Weighting()
        self.centres = make_empty_buffer()
        self.whitening = make_empty_buffer()

    def fit(self, blocks: list[Tensor], weights: list[float], count: int) -> None:
        length = sum(weight**2 for weight in weights) ** 0.5
        self.weighting.fit(blocks, [weight / length for weight in weights])
        chosen = sample_indices(len(blocks[0]), count)
        self.centres = self.weighting([block[chosen] for block in blocks])
        self.whitening = compute_whitening(self._kernel(self.centres), KERNEL_FLOOR)

    def forward(self, blocks: list[Tensor]) -> Tensor:
        return self._kernel(self.weighting(blocks)) @ self.whitening

    def _kernel(self, rows: Tensor) -> Tensor:
        return compute_gaussian_kernel(rows, self.centres, SHARPNESS)


class Projection(nn.Module):
    """Onto the leading principal axes, strongest first. Zeros fill the places for which there is no axis."""

    def __init__(self) -> None:
        super().__init__()
        self.axes = make_empty_buffer()

    def fit(self, centred: Tensor, width: int) -> None:
        axes = compute_precise_components(centred, width)
        self.axes = F.pad(axes, (0, width - axes.shape[1]))

    def forward(self, centred: Tensor) -> Tensor:
        return centred @ self.axes
