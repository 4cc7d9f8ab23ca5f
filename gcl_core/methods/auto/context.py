"""What a node's content says of its surroundings: an MLP that is contrasted across the edges."""

import numpy as np
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.runtime import Runtime
from gcl_core.methods.layers import dropout
from gcl_core.ops.node_tensors import gather_rows
from gcl_core.training.loop import Schedule, optimize

HIDDEN_PER_OUTPUT = 4
BATCH = 1024
TAU = 0.7
DROPOUT = 0.3
LEARNING_RATE = 0.005
STEPS_PER_EPOCH = 2


class Context(nn.Module):
    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.hidden = nn.Linear(inputs, HIDDEN_PER_OUTPUT * outputs)
        self.output = nn.Linear(HIDDEN_PER_OUTPUT * outputs, outputs)

    def forward(self, content: Tensor) -> Tensor:
        # Rows of unit length, as columns of unit variance.
        return F.normalize(self.output(self.hidden(content * self.hidden.in_features**0.5).relu()))

    def fit(self, content: Tensor, smoothed: Tensor, adjacency: sp.csr_array, epochs: int, runtime: Runtime) -> None:
        """Each node must pick its own neighbour's `smoothed` content from those of a batch."""
        degree = np.diff(adjacency.indptr)
        linked = np.flatnonzero(degree)

        def loss(step: int) -> Tensor:
            rng = np.random.default_rng([runtime.seed, step])
            nodes: np.ndarray = rng.choice(linked, min(BATCH, len(linked)), replace=False)
            neighbours = adjacency.indices[adjacency.indptr[nodes] + rng.integers(degree[nodes])]
            sampled = (
                gather_rows(content, nodes, len(degree), runtime),
                gather_rows(smoothed, neighbours, len(degree), runtime),
            )
            own, theirs = (self(dropout(rows, DROPOUT)) for rows in sampled)
            return F.cross_entropy(own @ theirs.T / TAU, torch.arange(len(nodes), device=own.device))

        optimize(self, loss, Schedule(epochs=STEPS_PER_EPOCH * epochs, lr=LEARNING_RATE), runtime)
