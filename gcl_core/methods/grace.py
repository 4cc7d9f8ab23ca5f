"""GRACE: Deep Graph Contrastive Representation Learning (Zhu et al., 2020): https://arxiv.org/abs/2006.04131"""

import torch
from torch import Tensor, nn

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import ROW_SUM_ON_CITATIONS, Architecture, Training
from gcl_core.methods.contrast import Contrast, LossForm, Temperature, loss_form
from gcl_core.methods.convolutions import AugmentedTrain, Augmenter, Convolutional
from gcl_core.methods.layers import get_gcn_inputs
from gcl_core.training.loop import optimize


class GRACETrain(AugmentedTrain):
    tau: Temperature = 0.4
    loss: LossForm = "auto"


class GRACE(Convolutional):
    """InfoNCE between two augmented views, after a projection head. The first layer is twice as wide as `dim`."""

    train_settings = GRACETrain
    activations = 30
    # The published settings for Cora's public split, as in DGL's example.
    always = {"train.dim": 256, "train.lr": 0.0005, "train.weight_decay": 1e-5, "train.epochs": 400}
    presets = ROW_SUM_ON_CITATIONS

    def __init__(self, features: int, architecture: Architecture) -> None:
        super().__init__(features, architecture, [2 * architecture.dim, architecture.dim], [nn.ReLU(), nn.ReLU()])

    def fit(self, graph: Graph, structure: None, settings: GRACETrain, runtime: Runtime) -> Training:
        augmenter = Augmenter(*get_gcn_inputs(self, graph, runtime))
        form = loss_form(settings.loss, graph.num_nodes)
        contrast = Contrast(settings.tau, form, runtime)
        with runtime.use_seed(RandomStream.TRAINING_SETUP):
            head = nn.Sequential(nn.Linear(settings.dim, settings.dim), nn.ELU(), nn.Linear(settings.dim, settings.dim))

        def loss(epoch: int) -> Tensor:
            views = torch.stack([self(*view) for view in augmenter.two_views(settings)])
            return contrast.backward(head(views))

        trained = nn.ModuleList([self, head]).to(runtime.device)
        return Training(optimize(trained, loss, settings, runtime), {"loss_form": form})
