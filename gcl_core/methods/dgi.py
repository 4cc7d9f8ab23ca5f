"""Deep Graph Infomax (Veličković et al., 2019): https://arxiv.org/abs/1809.10341"""

import torch
from torch import Tensor, nn
from torch_geometric.nn import DeepGraphInfomax, GCNConv

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import ROW_SUM_ON_CITATIONS, Architecture, Train, Training
from gcl_core.methods.convolutions import Convolutional
from gcl_core.methods.layers import Matrix, get_gcn_inputs
from gcl_core.training.loop import optimize


class DGI(Convolutional):
    """A bilinear discriminator tells real nodes from nodes with shuffled features, given the graph's mean."""

    # The published settings, as in DGL's example.
    always = {"train.dim": 512, "train.lr": 0.001, "train.epochs": 300, "train.patience": 20}
    presets = ROW_SUM_ON_CITATIONS

    def __init__(self, features: int, architecture: Architecture) -> None:
        super().__init__(features, architecture, [architecture.dim], [nn.PReLU(architecture.dim)])

    def fit(self, graph: Graph, structure: None, settings: Train, runtime: Runtime) -> Training:
        x, operator = get_gcn_inputs(self, graph, runtime)
        with runtime.use_seed(RandomStream.TRAINING_SETUP):
            discriminator = DeepGraphInfomax(settings.dim, nn.Identity(), summary=None, corruption=None)
        trained = nn.ModuleList([self, discriminator]).to(runtime.device)
        return Training(optimize(trained, lambda epoch: self.loss(x, operator, discriminator), settings, runtime))

    def loss(self, x: Tensor, operator: Tensor, discriminator: DeepGraphInfomax) -> Tensor:
        layer: GCNConv = self.layers[0]
        activation = self.after[0]
        propagation = Matrix(operator, operator)
        # Shuffling the projected rows is shuffling the features, for one projection instead of two.
        projected = layer.lin(x)
        shuffled = projected[torch.randperm(len(projected), device=x.device)]
        real = activation(propagation @ projected + layer.bias)
        corrupted = activation(propagation @ shuffled + layer.bias)
        return discriminator.loss(real, corrupted, summary=real.mean(0).sigmoid())
