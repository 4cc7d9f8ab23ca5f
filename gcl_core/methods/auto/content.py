"""Words, tags and long vectors as compact signals, which need no edges once they are learnt."""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.csr import replace_values, to_dense
from gcl_core.compute.linalg import compute_principal_components, sample_indices
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.auto.settings import AutoArchitecture, AutoTrain
from gcl_core.methods.dkgccl.method import DKGCCL
from gcl_core.ops.tensors import make_empty_buffer, scale_columns, scale_features, to_operand
from gcl_core.pipeline.stages.partition import Communities
from gcl_core.training.loop import optimize

# For counts: the powers of a column's inverse document frequency, and of an axis's deviation, that weight them.
RARITY = 0.5
EMPHASIS = 0.25
MIN_AXES = 128
# The encoder is linear, and there are at most a few hundred communities to tell apart.
MAX_TRAINING_NODES = 25_000


class ContentSignals(NamedTuple):
    """The content on its principal axes, and DKGCCL's encoding of it before and after a ReLU."""

    plain: Tensor
    encoded: Tensor
    rectified: Tensor


class Content(nn.Module):
    """It is given whole rows of the feature matrix, and reads only its own columns."""

    def __init__(self, features: int, architecture: AutoArchitecture) -> None:
        super().__init__()
        self.scaling = architecture.scaling
        self.encoder = DKGCCL(features, architecture)
        self.width = min(features, max(MIN_AXES, 2 * architecture.axes))
        self.encoded_width = min(architecture.dim, architecture.axes)
        self.is_own = nn.Buffer(torch.zeros(features))
        self.rarity = nn.Buffer(torch.ones(features))
        self.axes = nn.Buffer(torch.zeros(features, self.width))
        self.mean = nn.Buffer(torch.zeros(self.width))
        self.encoded_axes = make_empty_buffer()
        self.encoded_mean = make_empty_buffer()

    def initialise(self, sample: Tensor) -> None:
        """The axes of the content itself."""
        rows = to_dense(self._scaled(sample))
        if self.scaling == "row_sum":
            inverse_frequency = ((1 + len(rows)) / (1 + (rows != 0).sum(0))).log() + 1
            self.rarity.copy_(inverse_frequency**RARITY)
            self.axes.copy_(self.rarity[:, None] * _unit_axes(F.normalize(rows * self.rarity), self.width, EMPHASIS))
        else:
            self.axes.copy_(_unit_axes(rows, self.width))
        self.mean.add_(self.on_axes(sample).mean(0))

    def fit(self, graph: Graph, communities: Communities, settings: AutoTrain, runtime: Runtime) -> list[float]:
        """DKGCCL's community contrast."""
        community = communities.community
        first_members = np.full(community.max() + 1, len(community))
        np.minimum.at(first_members, community, np.arange(len(community)))
        nodes = np.union1d(sample_indices(len(community), MAX_TRAINING_NODES), first_members)

        def to_inputs(x: Tensor) -> Tensor:
            return self._scaled(to_operand(x, runtime.device))

        objective = self.encoder.build_objective(graph, nodes, community, to_inputs, settings, runtime)
        return optimize(self.encoder, lambda epoch: objective.backward(), settings, runtime)

    def calibrate(self, sample: Tensor) -> None:
        """The axes of the encoding, as training has left it."""
        encoded = self.encoder.local(self._scaled(sample))
        signals = encoded, encoded.relu()
        self.encoded_mean = torch.stack([signal.mean(0) for signal in signals])
        self.encoded_axes = torch.stack([_unit_axes(signal, self.encoded_width) for signal in signals])

    def on_axes(self, inputs: Tensor) -> Tensor:
        return self._projected(self._scaled(inputs))

    def forward(self, inputs: Tensor) -> ContentSignals:
        scaled = self._scaled(inputs)
        encoded = self.encoder.local(scaled)
        return ContentSignals(
            self._projected(scaled),
            (encoded - self.encoded_mean[0]) @ self.encoded_axes[0],
            (encoded.relu() - self.encoded_mean[1]) @ self.encoded_axes[1],
        )

    def _projected(self, scaled: Tensor) -> Tensor:
        content = matmul(scaled, self.axes)
        if self.scaling == "row_sum":
            # As if each row were weighted by rarity and scaled to unit length before it was projected.
            squares = replace_values(scaled, scaled.values().square()) if scaled.is_sparse_csr else scaled.square()
            content = content / matmul(squares, self.rarity[:, None].square()).sqrt().clamp(min=1e-12)
        return content - self.mean

    def _scaled(self, inputs: Tensor) -> Tensor:
        """Return the scaled content columns, with zeros in the other columns."""
        return scale_features(scale_columns(inputs, self.is_own), self.scaling)


def _unit_axes(sample: Tensor, count: int, emphasis: float = 0) -> Tensor:
    """A map onto the leading axes whose output has unit length on average. `emphasis` favours the strong ones."""
    axes, variances = compute_principal_components(sample - sample.mean(0), count)
    gains = (variances / variances[0].clamp(min=1e-30)) ** (emphasis / 2)
    length = ((variances * gains**2).sum() / len(sample)).sqrt().clamp(min=1e-12)
    return F.pad(axes * gains / length, (0, count - axes.shape[1]))
