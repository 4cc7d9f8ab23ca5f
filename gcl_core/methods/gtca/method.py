"""GNN-Transformer Cooperative Architecture for Trustworthy Graph Contrastive Learning (Liang et al., AAAI 2025).

The paper and its program: https://github.com/a-hou/GTCA
"""

from pathlib import Path
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.linalg import sample_indices
from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Architecture, Method, Range, Train, Training, sweep
from gcl_core.methods.contrast import Contrast, LossForm, Temperature, loss_form
from gcl_core.methods.gtca.nodeformer import NodeFormer
from gcl_core.methods.layers import InputLayer, Matrix, dropout, graph_inputs
from gcl_core.methods.preset_files import read_presets
from gcl_core.pipeline.stages.neighbours import HopNeighbours, neighbours
from gcl_core.settings import Rate, Section, Share, Width
from gcl_core.training.loop import optimize

AUDITED_NODES = 512


class GTCAArchitecture(Architecture):
    hidden: Width = 512
    dropout: Rate = 0.5
    views: Literal["gcn+nodeformer", "gcn+gcn", "nodeformer+nodeformer"] = "gcn+nodeformer"


class GTCATrain(GTCAArchitecture, Train):
    tau: Temperature = 0.5
    topology: bool = True
    loss: LossForm = "auto"


class GTCAPropagate(Section):
    mix: Share = 0.7


class GTCA(Method):
    """A GCN view g and a NodeFormer view t are contrasted on the positives that both and the topology agree on.

    `contrast.py` has the loss. The embedding is λ·g + (1 − λ)·t of their unit rows, where λ is `propagate.mix`.
    """

    train_settings = GTCATrain
    architecture_settings = GTCAArchitecture
    propagate_settings = GTCAPropagate
    prepare = neighbours
    activations = 18
    always = {"train.scaling": "binary", "train.weight_decay": 5e-5}
    presets, published = read_presets(Path(__file__).with_name("presets.yaml"))
    search_space = {
        "neighbours.k": [100, 250, 500],
        **Method.search_space,
        "train.dropout": Range(0.0, 0.6, step=0.05),
        "propagate.mix": Range(0.0, 1.0, step=0.1),
    }
    ablations = {
        "components": {
            "no topology view": {"train.topology": False},
            "GCN twice": {"train.views": "gcn+gcn"},
            "NodeFormer twice": {"train.views": "nodeformer+nodeformer"},
        },
        "k": sweep("neighbours.k", 50, 150, 300, 600, 900),
        "width": sweep("train.dim", 64, 128, 256, 512),
        "lambda": sweep("propagate.mix", 0, 0.3, 0.5, 0.7, 0.9, 1),
    }

    def __init__(self, features: int, architecture: GTCAArchitecture) -> None:
        super().__init__(features, architecture)
        sizes = features, architecture.hidden, architecture.dim
        self.views = nn.ModuleList(
            GCNView(*sizes, architecture.dropout) if name == "gcn" else NodeFormer(*sizes)
            for name in architecture.views.split("+")
        )

    def forward(self, x: Matrix, operator: Matrix) -> Tensor:
        """2 x nodes x width, before scaling to unit rows."""
        return torch.stack([view(x, operator) for view in self.views])

    def fit(self, graph: Graph, structure: HopNeighbours, settings: GTCATrain, runtime: Runtime) -> Training:
        inputs = graph_inputs(self, graph, runtime)
        form = loss_form(settings.loss, graph.num_nodes)
        hop_neighbours = torch.from_numpy(structure.nearest).to(runtime.device)
        contrast = Contrast(settings.tau, form, runtime, hop_neighbours, settings.topology)
        losses = optimize(self, lambda epoch: contrast.backward(self(*inputs)), settings, runtime)
        anchors = torch.from_numpy(sample_indices(graph.num_nodes, AUDITED_NODES)).to(runtime.device)
        with torch.no_grad(), runtime.use_seed(RandomStream.TRAINING_SETUP):
            positives = contrast.positives(self(*inputs), anchors)
        return Training(losses, {"loss_form": form}, positives.cpu().numpy())

    def embed(self, graph: Graph, structure: object, settings: GTCAPropagate, runtime: Runtime) -> Tensor:
        first, second = F.normalize(self(*graph_inputs(self, graph, runtime)), dim=2)
        return second.lerp(first, settings.mix)


class GCNView(nn.Module):
    def __init__(self, features: int, hidden: int, outputs: int, rate: float) -> None:
        super().__init__()
        self.rate = rate
        self.first = InputLayer(features, hidden, bias=False)
        self.second = nn.Linear(hidden, outputs, bias=False)
        # Added after each propagation, not before it.
        self.first_bias = nn.Parameter(torch.zeros(hidden))
        self.second_bias = nn.Parameter(torch.zeros(outputs))
        for layer in (self.first, self.second):
            nn.init.xavier_uniform_(layer.weight)

    def forward(self, x: Matrix, operator: Matrix) -> Tensor:
        rate = self.rate if self.training else 0
        hidden = dropout((operator @ self.first(x) + self.first_bias).relu_(), rate)
        return dropout(operator @ self.second(hidden) + self.second_bias, rate)
