"""The `auto` of format 1, as far as its saved models need it. It embeds, and cannot be trained."""

from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.csr import to_torch_csr
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Method, Training
from gcl_core.methods.dkgccl.method import DKGCCL
from gcl_core.methods.dkgccl.settings import DKGCCLTrain, Hops
from gcl_core.ops.propagation import normalize_adjacency, normalize_rows
from gcl_core.ops.tensors import make_empty_buffer
from gcl_core.settings import Section, Width

DISTANT_HOPS = 10
EXPECTATION_WEIGHT = 0.5
BUFFERS = ("rarity", "feature_axes", "encoder_axes", "signal_mean", "bend", "expectation", "mean", "scale", "weights")


class FirstTrain(DKGCCLTrain):
    axes: Width = 128


class FirstPropagate(Section):
    hops: Hops = 2


class FirstAuto(Method):
    train_settings = FirstTrain
    propagate_settings = FirstPropagate
    rarity: Tensor
    feature_axes: Tensor
    encoder_axes: Tensor
    signal_mean: Tensor
    bend: Tensor
    expectation: Tensor
    mean: Tensor
    scale: Tensor
    weights: Tensor

    def __init__(self, features: int, architecture: FirstTrain) -> None:
        super().__init__(features, architecture)
        self.linear = DKGCCL(features, architecture)
        encoder_width = min(architecture.dim, architecture.axes)
        self.signal_widths = [min(features, 2 * architecture.axes), encoder_width, encoder_width]
        self.local_width = sum(self.signal_widths)
        for name in (*BUFFERS, "smoothness"):
            setattr(self, name, make_empty_buffer())

    def fit(self, graph: Graph, structure: Any, settings: Any, runtime: Runtime) -> Training:
        raise NotImplementedError("Train with the preset auto.")

    def local(self, inputs: Tensor) -> Tensor:
        features = matmul(inputs, self.feature_axes)
        if self.architecture.scaling == "row_sum":
            squared_lengths = (inputs * inputs) @ self.rarity[:, None].square()
            features = features / squared_lengths.sqrt().clamp(min=1e-12)
        v = self.linear.local(inputs)
        signals = [features, v @ self.encoder_axes[0], F.relu(v) @ self.encoder_axes[1]]
        return torch.cat(signals, 1) - self.signal_mean

    def embed(self, graph: Graph, structure: Any, settings: FirstPropagate, runtime: Runtime) -> Tensor:
        blocks = self._blocks(graph, settings.hops, runtime)
        widths = [block.shape[1] for block in blocks]
        parts = zip(blocks, self.mean.split(widths), self.scale.split(widths), self.weights.tolist(), strict=True)
        return torch.cat([(block - mean) * scale * weight for block, mean, scale, weight in parts if weight], 1)

    def _blocks(self, graph: Graph, far_hops: int, runtime: Runtime) -> list[Tensor]:
        local = self.encode_features(DeviceFeatures.from_features(graph.x, runtime)).to(self.device)
        features, v, rectified = local.split(self.signal_widths, 1)
        average = to_torch_csr(normalize_rows(graph.adjacency), self.device)
        walk = to_torch_csr(normalize_adjacency(graph.adjacency), self.device)

        def far(signal: Tensor) -> Tensor:
            signal = matmul(walk, signal)
            return torch.stack([signal := matmul(walk, signal) for _ in range(max(2, far_hops) - 1)]).sum(0)

        leading = features[:, : len(self.bend)]
        distant = near = matmul(average, leading)
        for _ in range(DISTANT_HOPS - 1):
            distant = matmul(average, distant)
            distant -= distant.mean(0)
        return [
            features,
            rectified,
            torch.cat([near, matmul(average, rectified)], 1),
            far(features),
            far(v).addmm_(local, self.expectation, alpha=EXPECTATION_WEIGHT),
            torch.cat([matmul(average, leading.square()), (near @ self.bend).abs_()], 1),
            torch.from_numpy(np.log1p(np.diff(graph.adjacency.indptr), dtype=np.float32)[:, None]).to(self.device),
            F.normalize(distant, eps=1e-18),
        ]
