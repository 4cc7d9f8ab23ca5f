"""GTCA's cost: beside a plain dense version, exact against sampled, and as the graph grows.

python benchmarks/gtca.py [dense | forms | growth | arxiv]...
"""

import resource
import sys
import time
from functools import partial

import numpy as np
import torch
import torch.nn.functional as F
from common import arxiv_graph, heading, row, timed

from gcl_core import Graph, load_dataset
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.methods.encoders import new_encoder
from gcl_core.methods.gtca.method import GTCA
from gcl_core.methods.gtca.nodeformer import GUMBEL_SAMPLES, HEADS, NodeFormer
from gcl_core.methods.layers import Matrix, graph_inputs
from gcl_core.ops.hop_search import find_hop_neighbors
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.stages.neighbours import HopNeighbours
from gcl_core.pipeline.stages.train import train_encoder


def seconds(graph: Graph, preset: str, epochs: int, form: str = "auto") -> tuple[float, list[float]]:
    """Of the hop search, and of each epoch."""
    settings = Recipe.choose("gtca", preset, {"train.epochs": epochs, "train.loss": form}).settings(None)
    marks = [time.perf_counter()]
    hops = find_hop_neighbors(graph.adjacency, settings.neighbours.k, Runtime())
    marks.append(time.perf_counter())
    runtime = Runtime(progress=lambda *_: marks.append(time.perf_counter()))
    runtime.run(partial(train_encoder, GTCA, graph, HopNeighbours(hops), settings.train))
    search, *each = np.diff(marks).tolist()
    return search, each


def plain_nodeformer(network: NodeFormer, x: Matrix) -> torch.Tensor:
    z = F.elu(network.input_norm(network.input(x)))
    q, k, v = (layer(z).view(len(z), HEADS, -1) for layer in (network.query, network.key, network.value))
    logs = [u @ network.omega.T - u.square().sum(2, keepdim=True) / 2 for u in (q * network.scale, k * network.scale)]
    phi_q, phi_k = ((log - log.max()).exp() + 1e-6 for log in logs)
    noisy = phi_k[:, :, None] / torch.empty(len(z), 1, GUMBEL_SAMPLES, 1).exponential_()
    mixed = torch.einsum("nhm,hsmd->nhsd", phi_q, torch.einsum("nhsm,nhd->hsmd", noisy, v))
    heads = (mixed / torch.einsum("nhm,hsm->nhs", phi_q, noisy.sum(0))[..., None]).mean(2)
    return network.output(network.norm(z + network.merge(heads.flatten(1))))


def dense() -> None:
    graph, settings = load_dataset("cora"), Recipe.choose("gtca", "cora").settings(None)
    encoder, k, tau = (
        new_encoder(GTCA, graph.num_features, settings.train, Runtime()).train(),
        settings.neighbours.k,
        settings.train.tau,
    )
    x, operator = graph_inputs(encoder, graph, Runtime())
    x, eye = Matrix.of(x.tensor.to_dense()), torch.eye(graph.num_nodes, dtype=torch.bool)
    hops, adam = (
        torch.from_numpy(find_hop_neighbors(graph.adjacency, k, Runtime())).long(),
        torch.optim.Adam(encoder.parameters()),
    )
    near = torch.zeros_like(eye).scatter(1, torch.where(hops < 0, torch.arange(len(eye))[:, None], hops), True) & ~eye

    def epoch() -> None:
        g, t = F.normalize(encoder.views[0](x, operator)), F.normalize(plain_nodeformer(encoder.views[1], x))
        gg, tt, gt = ((a @ b.T / tau).exp() for a, b in ((g, g), (t, t), (g, t)))
        trusted = near.clone()
        for similarity in (gg, tt):
            trusted &= torch.zeros_like(eye).scatter(1, similarity.topk(k + 1).indices, True)
        sides = [(own * ~eye + cross, cross.diag()) for own, cross in ((gg, gt), (tt, gt.T))]
        adam.zero_grad()
        sum((both.sum(1) / (same + (both * trusted).sum(1))).log().mean() for both, same in sides).backward()
        adam.step()

    ours, plain = float(np.median(seconds(graph, "cora", 7)[1])), timed(epoch, 5)
    heading("Cora epoch", "Plain dense, s", "gcl, s", "Speed-up")
    row("exact loss", plain, ours, plain / ours)


def forms() -> None:
    heading("Nodes", "Exact epoch, s", "Sampled epoch, s")
    for nodes in (2500, 5000, 10_000):
        row(
            nodes,
            *(seconds(generate(nodes, 7 * nodes, 128), "general", 2, form)[1][-1] for form in ("exact", "sampled")),
        )


def report(graphs: dict[str, Graph]) -> None:
    heading("Graph", "Hop search, s", "An epoch, s", "Both, s", "Peak so far, GB")
    for name, graph in graphs.items():
        search, (epoch,) = seconds(graph, "general", 1)
        row(name, search, epoch, search + epoch, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20)


def growth() -> None:
    seconds(generate(10_000, 70_000, 128), "general", 1)  # pays for lazy imports
    report({f"{nodes:,} nodes": generate(nodes, 7 * nodes, 128) for nodes in (20_000, 200_000)})


def arxiv() -> None:
    report({"arXiv topology": arxiv_graph()})


if __name__ == "__main__":
    parts = {part.__name__: part for part in (dense, forms, arxiv, growth)}
    for name in sys.argv[1:] or parts:
        parts[name]()
        print()
