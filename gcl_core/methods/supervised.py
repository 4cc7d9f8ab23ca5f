"""Two references that train on labels: a GCN (Kipf and Welling, 2017: https://arxiv.org/abs/1609.02907) and an MLP."""

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import ROW_SUM_ON_CITATIONS, Architecture, Method, Range, Train, Training
from gcl_core.methods.layers import InputLayer, Matrix, dropout, graph_inputs
from gcl_core.settings import Rate, Section
from gcl_core.training.loop import optimize


class SupervisedArchitecture(Architecture):
    convolve: bool = True


class SupervisedTrain(SupervisedArchitecture, Train):
    dropout: Rate = 0.5


def _loss(graph: Graph, logits: Tensor, labels: Tensor) -> Tensor:
    if graph.task == "number":
        return F.mse_loss(logits[:, 0], ((labels - labels.mean()) / labels.std().clamp(min=1e-30)).float())
    if graph.task == "tags":
        return F.binary_cross_entropy_with_logits(logits, labels.float()) * graph.outputs
    return F.cross_entropy(logits, labels)


class GCN(Method):
    """Two layers under the loss that suits the labels. The embedding is the input of the last linear map."""

    train_settings = SupervisedTrain
    architecture_settings = SupervisedArchitecture
    uses_labels = True
    activations = 8
    always = {"train.dim": 64, "train.lr": 0.01, "train.weight_decay": 5e-4, "train.epochs": 200, "distill.epochs": 0}
    presets = ROW_SUM_ON_CITATIONS
    search_space = {**Method.search_space, "train.dropout": Range(0.0, 0.6, step=0.05)}

    def __init__(self, features: int, architecture: SupervisedArchitecture) -> None:
        super().__init__(features, architecture)
        self.layer = InputLayer(features, architecture.dim)
        self.convolve = architecture.convolve
        self.local_width = architecture.dim

    def forward(self, x: Matrix, operator: Matrix, rate: float = 0) -> Tensor:
        if not self.convolve:
            return dropout(self.layer(x).relu(), rate)
        hidden = (operator @ self.layer(x)).relu()
        return operator @ dropout(hidden, rate)

    def fit(self, graph: Graph, structure: None, settings: SupervisedTrain, runtime: Runtime) -> Training:
        x, operator = graph_inputs(self, graph, runtime)
        nodes = np.flatnonzero(graph.labelled)
        labels = torch.from_numpy(graph.labels[nodes]).to(runtime.device)
        rows = runtime.to_device(nodes)
        with runtime.use_seed(RandomStream.TRAINING_SETUP):
            head = nn.Linear(settings.dim, graph.outputs).to(runtime.device)

        def loss(epoch: int) -> Tensor:
            z = self(x, operator, settings.dropout)
            return _loss(graph, head(z[rows]), labels)

        return Training(optimize(nn.ModuleList([self, head]), loss, settings, runtime))

    def embed(self, graph: Graph, structure: object, settings: Section, runtime: Runtime) -> Tensor:
        return self(*graph_inputs(self, graph, runtime))

    def local(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs)

    def needs_edges(self, settings: Section) -> bool:
        return self.convolve

    def embed_alone(self, inputs: Tensor) -> Tensor:
        return self.layer(inputs).relu_()


class MLP(GCN):
    """The GCN without its edges."""

    always = {**GCN.always, "train.convolve": False}
