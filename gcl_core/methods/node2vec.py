"""node2vec (Grover and Leskovec, 2016): https://arxiv.org/abs/1607.00653"""

from typing import Annotated

import numpy as np
import scipy.sparse as sp
import torch
from pydantic import Field

from gcl_core.compute.runtime import Runtime
from gcl_core.compute.spill import make_slices
from gcl_core.methods.base import Train
from gcl_core.methods.node_table import NodeTable
from gcl_core.methods.skip_gram import SkipGram
from gcl_core.ops.propagation import normalize_rows
from gcl_core.settings import Count, Positive, Width

WALKS_DRAWN_AT_ONCE = 2**14
WALKS_PER_STEP = 32
NEGATIVES_PER_WALK = 16
NOISE_POWER = 0.75
# Steps are drawn by rejection, which takes the longer the further p and q lie from 1.
Bias = Annotated[float, Field(ge=1 / 16, le=16)]


class Node2VecTrain(Train):
    """An epoch is one walk from each node. A low `p` favours going back, and a low `q` going further away."""

    dim: Width = 128
    epochs: Count = 10
    lr: Positive = 0.03
    walk_length: Annotated[int, Field(ge=2, le=1000)] = 80
    window: Count = 10
    p: Bias = 1
    q: Bias = 1


class Node2Vec(NodeTable):
    """Skip-gram with negative sampling on random walks."""

    train_settings = Node2VecTrain
    search_space = {"train.p": [0.25, 0.5, 1, 2, 4], "train.q": [0.25, 0.5, 1, 2, 4]}
    activations = 5

    def learn(
        self, adjacency: sp.csr_array, settings: Node2VecTrain, runtime: Runtime
    ) -> tuple[np.ndarray, list[float]]:
        rng = np.random.default_rng(runtime.seed)
        degree = np.diff(adjacency.indptr)
        linked = np.flatnonzero(degree)
        walker = Walker(adjacency, settings.p, settings.q, rng)
        model = SkipGram(len(degree), settings.dim, settings.walk_length, settings.window)
        # Walks visit a node about in proportion to its degree.
        noise = degree**NOISE_POWER / (degree**NOISE_POWER).sum()
        losses = np.zeros(settings.epochs)
        for epoch in range(settings.epochs):
            starts = rng.permutation(linked)
            for drawn in make_slices(len(starts), WALKS_DRAWN_AT_ONCE):
                walks = torch.from_numpy(walker.walk(starts[drawn], settings.walk_length)).long()
                negatives = torch.from_numpy(rng.choice(len(degree), (len(walks), NEGATIVES_PER_WALK), p=noise))
                for batch in make_slices(len(walks), WALKS_PER_STEP):
                    losses[epoch] += model.step(walks[batch], negatives[batch], settings.lr) / len(linked)
            runtime.progress(epoch + 1, settings.epochs)
        return model.centres.numpy(), losses.tolist()


class Walker:
    """Many walks at a time, a step of all at once."""

    def __init__(self, adjacency: sp.csr_array, p: float, q: float, rng: np.random.Generator) -> None:
        self.adjacency = adjacency
        self.p, self.q = p, q
        self.rng = rng
        self.cumulative = np.r_[0, normalize_rows(adjacency).data.cumsum(dtype=np.float64)]

    def walk(self, starts: np.ndarray, length: int) -> np.ndarray:
        """Walks x nodes. Every start must have an edge."""
        nodes = [starts, self._step(starts)]
        while len(nodes) < length:
            nodes.append(self._step(nodes[-1]) if self.p == self.q == 1 else self._biased_step(*nodes[-2:]))
        return np.stack(nodes, 1)

    def _step(self, nodes: np.ndarray) -> np.ndarray:
        """To a neighbour, in proportion to the edge's weight."""
        first, stop = self.adjacency.indptr[nodes], self.adjacency.indptr[nodes + 1]
        draws = self.rng.uniform(self.cumulative[first], self.cumulative[stop])
        return self.adjacency.indices[(self.cumulative.searchsorted(draws, "right") - 1).clip(first, stop - 1)]

    def _biased_step(self, before: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        after = np.empty_like(nodes)
        waiting = np.arange(len(nodes))
        while len(waiting):
            after[waiting] = tried = self._step(nodes[waiting])
            is_near = self.adjacency[before[waiting], tried] > 0
            bias = np.where(tried == before[waiting], 1 / self.p, np.where(is_near, 1, 1 / self.q))
            waiting = waiting[self.rng.random(len(waiting)) * max(1, 1 / self.p, 1 / self.q) >= bias]
        return after
