"""BGRL: Bootstrapped Graph Latents (Thakoor et al., 2022): https://arxiv.org/abs/2102.06514"""

import copy
import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch_geometric.nn.inits import reset

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Architecture, Published, Training
from gcl_core.methods.convolutions import AugmentedTrain, Augmenter, Convolutional
from gcl_core.methods.layers import get_gcn_inputs
from gcl_core.settings import Rate
from gcl_core.training.loop import optimize

PREDICTOR_WIDTH = 512


class BGRLTrain(AugmentedTrain):
    momentum: Rate = 0.99


class BGRL(Convolutional):
    """From one view, predict what a slowly moving copy of the encoder makes of the other. There are no negatives."""

    train_settings = BGRLTrain
    activations = 60
    # The published settings for Amazon Photo, as in DGL's example, but not its 10,000 epochs at a rate of 1e-4.
    always = {
        "train.dim": 128,
        "train.lr": 0.001,
        "train.weight_decay": 1e-5,
        "train.epochs": 300,
        "train.edge_drop_1": 0.4,
        "train.edge_drop_2": 0.1,
        "train.feature_drop_1": 0.1,
        "train.feature_drop_2": 0.2,
    }
    published = {"amazon-photo": Published("10-10-80", 93.2)}

    def __init__(self, features: int, architecture: Architecture) -> None:
        widths = [2 * architecture.dim, architecture.dim]
        super().__init__(features, architecture, widths, [nn.Sequential(nn.BatchNorm1d(w), nn.PReLU()) for w in widths])

    def fit(self, graph: Graph, structure: None, settings: BGRLTrain, runtime: Runtime) -> Training:
        augmenter = Augmenter(*get_gcn_inputs(self, graph, runtime))
        target = copy.deepcopy(self).requires_grad_(False)
        with runtime.use_seed(RandomStream.TRAINING_SETUP):
            predictor = nn.Sequential(
                nn.Linear(settings.dim, PREDICTOR_WIDTH), nn.PReLU(), nn.Linear(PREDICTOR_WIDTH, settings.dim)
            )
            reset(target.layers)

        def loss(epoch: int) -> Tensor:
            # The momentum rises to 1 along a cosine.
            step = (1 - settings.momentum) * (1 + math.cos(math.pi * epoch / settings.epochs)) / 2
            for slow, fast in zip(target.parameters(), self.parameters(), strict=True):
                slow.lerp_(fast.detach(), step)
            views = augmenter.two_views(settings)
            predictions = predictor(torch.stack([self(*view) for view in views]))
            targets = torch.stack([target(*view) for view in reversed(views)])
            return 2 - 2 * F.cosine_similarity(predictions, targets, dim=2).mean()

        trained = nn.ModuleList([self, target, predictor]).to(runtime.device)
        return Training(optimize(trained, loss, settings, runtime, anneal=True))
