"""Numbers as ramps between their quantiles, so that a linear model can bend (Gorishniy, Rubachev and Babenko, 2022)."""

import torch
from torch import Tensor, nn

from gcl_core.compute.linalg import compute_principal_components
from gcl_core.ops.tensors import make_empty_buffer

# The outer ones leave out the outliers.
QUANTILES = (0.01, 0.25, 0.5, 0.75, 0.99)
MIN_DEVIATION = 1e-6


class Ramps(nn.Module):
    """Each column is given as it is and as four ramps, at equal weight. The output has unit length on average."""

    def __init__(self) -> None:
        super().__init__()
        self.knots = make_empty_buffer()
        self.mean = make_empty_buffer()
        self.axes = make_empty_buffer()

    @property
    def width(self) -> int:
        return self.axes.shape[-1]

    def fit(self, sample: Tensor, width: int, plain_weight: float) -> None:
        """`width` is the most principal axes to keep."""
        knots = sample.quantile(sample.new_tensor(QUANTILES), dim=0).T
        # A column that is nearly constant, such as a rare flag, has its one ramp between its extremes.
        is_flat = knots[:, 0] == knots[:, -1]
        knots[is_flat, 0], knots[is_flat, -1] = sample.amin(0)[is_flat], sample.amax(0)[is_flat]
        self.knots = knots.contiguous()
        parts = self._parts(sample)
        self.mean = parts.mean(0)
        variances = parts.var(0, correction=0)
        variances[:, 1:] = variances[:, 1:].sum(1, keepdim=True)
        gains = torch.where(variances > MIN_DEVIATION**2, variances.rsqrt(), 0)
        gains[:, 0] *= plain_weight
        axes, strengths = compute_principal_components(((parts - self.mean) * gains).flatten(1), width)
        length = (strengths.sum() / len(sample)).sqrt().clamp(min=MIN_DEVIATION)
        # In the layout that loading gives it, or a cached run would round otherwise.
        self.axes = (gains.view(-1, 1) * axes / length).contiguous()

    def forward(self, x: Tensor) -> Tensor:
        return (self._parts(x) - self.mean).flatten(1) @ self.axes

    def _parts(self, x: Tensor) -> Tensor:
        """Rows x columns x (the value, then its ramps). Between equal knots a ramp is always 0."""
        low, high = self.knots[:, :-1], self.knots[:, 1:]
        slopes = torch.where(high - low > MIN_DEVIATION * (1 + low.abs()), 1 / (high - low), 0)
        return torch.cat([x[..., None], ((x[..., None] - low) * slopes).clamp(0, 1)], 2)
