"""Dual-Kernel Graph Community Contrastive Learning (Chen et al., 2025): https://arxiv.org/abs/2511.08287"""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor, nn

from gcl_core.compute.matmul import matmul
from gcl_core.compute.memory import get_block_bytes
from gcl_core.compute.runtime import Runtime, estimate_hop_elements
from gcl_core.graph.device_graph import DeviceAdjacency, DeviceFeatures
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Footprint, Method, Range, Training, sweep
from gcl_core.methods.dkgccl.layout import ChunkLayout
from gcl_core.methods.dkgccl.objective import Objective
from gcl_core.methods.dkgccl.settings import DKGCCLArchitecture, DKGCCLPropagate, DKGCCLTrain
from gcl_core.methods.dkgccl.tiles import build_tile_groups
from gcl_core.methods.preset_files import read_presets
from gcl_core.ops.node_tensors import map_all_nodes
from gcl_core.ops.partition.communities import MAX_PARTS
from gcl_core.ops.propagation import apply_graph_filter, compute_coarse_graph
from gcl_core.ops.propagator import SparsePropagator
from gcl_core.pipeline.stages.partition import Communities, partition
from gcl_core.training.loop import optimize

if TYPE_CHECKING:
    from gcl_core.data.shape import Shape

# Propagation holds the sum, the last hop and the next.
HOP_COPIES = 3
PRINTED_EQUATIONS = {
    "train.projections": "separate",
    "train.layer_norm": False,
    "train.kernel": "printed_linear",
    "train.coarse": "adjacency",
    "propagate.operator": "symmetric",
    "propagate.self_weight": 1,
    "distill.residual": True,
}


class DKGCCL(Method):
    """A linear encoder, h = LayerNorm(Dropout(xW + b)), learns to tell each node's community from the others.

    Training passes no messages (`kernels.py`, `objective.py`). The embeddings are its propagated output.
    """

    train_settings = DKGCCLTrain
    architecture_settings = DKGCCLArchitecture
    propagate_settings = DKGCCLPropagate
    prepare = partition
    same_on_every_device = True
    works_in_team = True
    presets, published = read_presets(Path(__file__).with_name("presets.yaml"))
    search_space = {
        # Few rates, so that trials share their partitions.
        "partition.rate": [0.005, 0.02, 0.05, 0.1],
        **Method.search_space,
        "train.dropout": Range(0.0, 0.6, step=0.05),
        "train.kernel": ["linear", "product"],
        "train.alpha": Range(0.0, 1.0, step=0.1),
        "propagate.hops": Range(0, 10),
        "propagate.self_weight": [0.05, 0.3, 1, 3],
    }
    ablations = {
        "components": {
            "no dropout": {"train.dropout": 0},
            "no propagation": {"propagate.hops": 0},
            "no distillation": {"distill.epochs": 0},
            "printed equations": PRINTED_EQUATIONS,
        },
        "kernels": {
            "node kernel alone": {"train.kernel": "linear", "train.alpha": 1},
            "community kernel alone": {"train.kernel": "linear", "train.alpha": 0},
            "linear": {"train.kernel": "linear"},
            "product": {"train.kernel": "product"},
            "feature map ReLU": {"train.feature_map": "relu"},
            "feature map ELU+1": {"train.feature_map": "elu"},
        },
        "partitioners": {name: {"partition.algorithm": name} for name in ("metis", "power", "louvain", "entropy")},
        "rate": sweep("partition.rate", 0.005, 0.02, 0.05, 0.1, 0.2),
        "dropout": sweep("train.dropout", 0, 0.1, 0.3, 0.5, 0.7),
        "alpha": sweep("train.alpha", 0, 0.25, 0.5, 0.75, 1, also={"train.kernel": "linear"}),
        "width": sweep("train.dim", 128, 256, 512, 1024, 2048),
    }

    def __init__(self, features: int, architecture: DKGCCLArchitecture) -> None:
        super().__init__(features, architecture)
        self.local_width = architecture.dim
        # With separate projections, `weight` holds the paper's W_G and W_P side by side.
        self.separate = architecture.projections == "separate"
        width = 2 * architecture.dim if self.separate else architecture.dim
        # nn.Linear's initial values, but features x width as sparse products need, from NumPy's faster generator.
        rng = np.random.default_rng(int(torch.randint(2**62, ())))
        bound = features**-0.5
        self.weight = _make_uniform_parameter(rng, (features, width), bound)
        self.bias = _make_uniform_parameter(rng, (width,), bound)
        self.norm = nn.LayerNorm(architecture.dim) if architecture.layer_norm else nn.Identity()

    def fit(self, graph: Graph, structure: Communities, settings: DKGCCLTrain, runtime: Runtime) -> Training:
        objective = self.build_objective(
            graph, np.arange(graph.num_nodes), structure.community, self.inputs, settings, runtime
        )
        return Training(optimize(self, lambda epoch: objective.backward(), settings, runtime))

    def build_objective(
        self,
        graph: Graph,
        nodes: np.ndarray,
        community: np.ndarray,
        to_inputs: Callable[[Tensor], Tensor],
        settings: DKGCCLTrain,
        runtime: Runtime,
    ) -> Objective:
        """Return the loss on `nodes`, which must include every community. `to_inputs` scales their features."""
        coarse = compute_coarse_graph(DeviceAdjacency(graph.adjacency, runtime), community, settings.coarse)
        layout = ChunkLayout.from_communities(nodes, community[nodes])
        tile_groups = build_tile_groups(
            layout, DeviceFeatures.from_features(graph.x, runtime), to_inputs, len(self.bias)
        )
        return Objective(self, layout, tile_groups, coarse, settings, runtime)

    def embed(self, graph: Graph, structure: Communities | None, settings: DKGCCLPropagate, runtime: Runtime) -> Tensor:
        """Return the teacher: ReLU(self_weight · V + the mean of SᵏV for k = 1..K)."""
        adjacency = DeviceAdjacency(graph.adjacency, runtime)
        features = DeviceFeatures.from_features(graph.x, runtime, adjacency.local_nodes)
        shape = graph.num_nodes, self.local_width
        z = map_all_nodes(lambda x: self.local(self.inputs(x)), features, shape=shape, runtime=runtime, width=shape[1])
        if settings.hops:
            community = structure.community if structure else None
            mix_hops = partial(_mix_hops, settings=settings)
            apply_graph_filter(mix_hops, z, adjacency, settings.operator, HOP_COPIES, community)
        return z.relu_()

    def local(self, inputs: Tensor) -> Tensor:
        """V: the encoder's output without dropout."""
        width = self.local_width
        return self.norm(matmul(inputs, self.weight[:, :width]).add_(self.bias[:width]))

    def needs_edges(self, settings: DKGCCLPropagate) -> bool:
        return settings.hops > 0

    def embed_alone(self, inputs: Tensor) -> Tensor:
        return self.local(inputs).relu_()

    @classmethod
    def footprint(cls, shape: Shape, train: DKGCCLTrain, propagate: DKGCCLPropagate) -> Footprint:
        """Both steps work in blocks."""
        weights = shape.features * train.dim
        buffers = 2 * min(shape.nodes * train.dim, get_block_bytes() // 4)
        community_terms = 14 * min(shape.nodes, MAX_PARTS) * train.dim
        hops = estimate_hop_elements(shape.nodes, train.dim, HOP_COPIES) if propagate.hops else 0
        return Footprint(
            width=train.dim,
            training=buffers + 4 * weights + community_terms + 10 * shape.nodes,
            embedding=weights + hops,
            # The features in the order of the communities, and their transposes.
            training_arrays=2 * shape.feature_words,
            embedding_arrays=shape.nodes * train.dim + (shape.adjacency_words if propagate.hops else 0),
        )


def _mix_hops(propagator: SparsePropagator, v: Tensor, settings: DKGCCLPropagate) -> Tensor:
    mixed = None if settings.last_hop_only else v * settings.self_weight
    for _ in range(settings.hops):
        v = propagator.spmm(v)
        if mixed is not None:
            mixed.add_(v, alpha=1 / settings.hops)
    return v if mixed is None else mixed


def _make_uniform_parameter(rng: np.random.Generator, shape: tuple[int, ...], bound: float) -> nn.Parameter:
    return nn.Parameter(torch.from_numpy(rng.random(shape, dtype=np.float32)).sub_(0.5).mul_(2 * bound))
