"""One DKGCCL epoch beside the plain formulation, on the CPU or a GPU. Needs no Prefect or MLflow.

python benchmarks/epoch.py [--device cuda] [arxiv | products]...
"""

import argparse
import resource
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import numpy as np
import psutil
from common import heading, row, timed

from gcl_core.compute.matmul import enable_onednn_matmul
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.device_graph import DeviceFeatures
from gcl_core.methods.dkgccl.layout import ChunkLayout
from gcl_core.methods.dkgccl.method import DKGCCL
from gcl_core.methods.dkgccl.objective import Objective
from gcl_core.methods.dkgccl.settings import DKGCCLTrain
from gcl_core.methods.dkgccl.tiles import build_tile_groups
from gcl_core.methods.encoders import new_encoder
from gcl_core.settings import section_of
from gcl_core.training.adam import Adam

import torch  # isort: skip  (after gcl_core, as in a real run)

# An epoch's cost depends on the sizes alone, not on the edges.
SIZES = {"arxiv": (169_343, 128), "products": (2_449_029, 100)}


def plain_loss(h: torch.Tensor, community: torch.Tensor, coarse: torch.Tensor, train: DKGCCLTrain) -> torch.Tensor:
    sizes, phi = community.bincount()[:, None], h.sigmoid()
    phi_mean, h_mean = (h.new_zeros(len(sizes), h.shape[1]).index_add(0, community, part) / sizes for part in (phi, h))
    centres = h_mean / h_mean.norm(dim=1, keepdim=True)
    kappa, alpha = torch.exp(centres @ centres.T / train.tau), train.alpha
    near = alpha * (phi * phi_mean[community]).sum(1) + (1 - alpha) * (kappa * coarse).sum(1)[community]
    every = alpha * phi @ phi.sum(0) + (1 - alpha) * kappa.sum(1)[community]
    return -torch.log(near / every).mean()


def measure(size: str, device: str, plain: bool) -> tuple[float, float]:
    """Seconds per epoch, and the gigabytes that training adds to the features."""
    nodes, features = SIZES[size]
    preset = DKGCCL.presets[f"ogbn-{size}"]
    train = DKGCCLTrain(**section_of(preset, "train"))
    parts = round(preset["partition.rate"] * nodes)
    runtime = Runtime.from_device(device)
    rng = np.random.default_rng(0)
    x, community = rng.standard_normal((nodes, features), np.float32), rng.permutation(nodes) % parts
    coarse = (torch.eye(parts) + torch.rand(parts, parts) / parts).to(runtime.device)
    before, encoder = psutil.Process().memory_info().rss, new_encoder(DKGCCL, features, train, runtime)
    adam, on_gpu = Adam(encoder.parameters()), runtime.device.type == "cuda"
    backward: Callable[[], object]
    if plain:
        inputs, members = torch.from_numpy(x).to(runtime.device), torch.from_numpy(community).to(runtime.device)

        def backward() -> None:
            h = encoder.norm(torch.dropout(torch.addmm(encoder.bias, inputs, encoder.weight), train.dropout, True))
            plain_loss(h, members, coarse, train).backward()
    else:
        layout = ChunkLayout.from_communities(np.arange(nodes), community)
        tile_groups = build_tile_groups(layout, DeviceFeatures.from_features(x, runtime), encoder.inputs, train.dim)
        backward = Objective(encoder, layout, tile_groups, coarse, train, runtime).backward

    def epoch() -> None:
        backward()
        adam.step(train.lr)
        if on_gpu:
            torch.cuda.synchronize()

    with nullcontext() if plain else enable_onednn_matmul():
        epoch()
        seconds = timed(epoch, 20 if on_gpu else 3)
    peak = (
        torch.cuda.max_memory_allocated()
        if on_gpu
        else 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before
    )
    return seconds, peak / 2**30


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sizes", nargs="*", default=list(SIZES))
    parser.add_argument("--device", default="auto")
    arguments = parser.parse_args()
    heading("Size", "Plain, ms", "gcl, ms", "Speed-up", "Plain, GB", "gcl, GB", "Share of the memory")
    for size in arguments.sizes:
        # A process each, so that one's peak does not hide the other's.
        with ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1) as pool:
            plain, ours = (pool.submit(measure, size, arguments.device, kind).result() for kind in (True, False))
        row(size, 1000 * plain[0], 1000 * ours[0], plain[0] / ours[0], plain[1], ours[1], ours[1] / plain[1])


if __name__ == "__main__":
    main()
