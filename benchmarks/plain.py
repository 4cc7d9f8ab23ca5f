"""The baseline: DKGCCL as one would first write it in PyTorch, on the schedule of its authors' program.

Features are dense, autograd does the loss, and the student and the probe are trained by Adam for their published
epochs. Of gcl it uses only the readers, the splits and the presets' values, none of which is timed.

python benchmarks/plain.py cora [--sample 10]
"""

import argparse
import json
import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import NamedTuple

# gcl asks PyTorch for huge pages, and a plain program would not.
os.environ["THP_MEM_ALLOC_ENABLE"] = "0"

import numpy as np
import pymetis
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core import load_dataset
from gcl_core.graph.splits import Probe, Split, make_splits
from gcl_core.methods.dkgccl.settings import DKGCCLTrain
from gcl_core.pipeline.recipe import Recipe

STUDENT_BATCH = 4096


class Schedule(NamedTuple):
    epochs: int
    lr: float = 0
    weight_decay: float = 0


# The student's and the probe's, as published with the paper's program.
SCHEDULES = {
    "cora": (Schedule(500, 0.01, 5e-5), Schedule(600, 0.1, 0.05)),
    "citeseer": (Schedule(1200, 1e-4), Schedule(1000, 1e-4, 5e-6)),
    "pubmed": (Schedule(800, 5e-4, 1e-5), Schedule(600, 0.001, 0.005)),
    "amazon-photo": (Schedule(1000, 5e-4), Schedule(1000, 0.001, 5e-4)),
    "texas": (Schedule(0), Schedule(1000, 0.05, 0.01)),
    "actor": (Schedule(0), Schedule(1000, 1e-4, 5e-6)),
}


class Clock:
    """Seconds by stage. With `sample`, a loop runs only so many epochs, and their time is scaled up."""

    def __init__(self, sample: int) -> None:
        self.sample = sample
        self.seconds = dict.fromkeys(("partition", "train", "propagate", "distill", "probe"), 0.0)

    @contextmanager
    def timing(self, stage: str, factor: float = 1) -> Iterator[None]:
        start = time.perf_counter()
        yield
        self.seconds[stage] += factor * (time.perf_counter() - start)

    def descend(
        self, stage: str, module: nn.Module, schedule: Schedule, losses: Callable[[], Iterator[Tensor]]
    ) -> None:
        """`losses` yields one epoch's losses, and a step follows each."""
        optimizer = torch.optim.Adam(module.parameters(), schedule.lr, weight_decay=schedule.weight_decay)

        def run_epochs(count: int) -> None:
            for _ in range(count):
                for loss in losses():
                    loss.backward()
                    optimizer.step()
                    optimizer.zero_grad()

        count = min(self.sample or schedule.epochs, schedule.epochs)
        # The first epoch is the slowest, and must not be scaled up.
        run_epochs(1 if self.sample else 0)
        with self.timing(stage, schedule.epochs / count):
            run_epochs(count)


def sparse(matrix: sp.sparray) -> Tensor:
    entries = matrix.tocoo()
    return torch.sparse_coo_tensor(
        np.array(entries.coords), entries.data, entries.shape, check_invariants=False
    ).float()


def dual_kernel_loss(h: Tensor, part: Tensor, average: Tensor, coarse: Tensor, train: DKGCCLTrain) -> Tensor:
    """`average` is parts x nodes, and takes each part's mean."""
    phi = torch.sigmoid(h)
    part_phi = torch.sparse.mm(average, phi)
    centres = F.normalize(torch.sparse.mm(average, h))
    everyone = torch.exp(centres @ centres.T / train.tau)
    linked = everyone * coarse
    if train.kernel == "product":
        near, total = ((phi * (kernel @ part_phi)[part]).sum(1) for kernel in (linked, everyone))
    else:
        near = train.alpha * (phi * part_phi[part]).sum(1) + (1 - train.alpha) * linked.sum(1)[part]
        total = train.alpha * (phi * phi.sum(0)).sum(1) + (1 - train.alpha) * everyone.sum(1)[part]
    return -torch.log(near / total).mean()


def probe(z: Tensor, labels: Tensor, split: Split, schedule: Schedule, clock: Clock) -> float:
    """The test accuracy at the epoch that is best on validation."""
    train, val, test = map(torch.from_numpy, split)
    classifier = nn.Linear(z.shape[1], int(labels.max()) + 1)
    test_by_validation: dict[float, float] = {}

    def losses() -> Iterator[Tensor]:
        yield F.cross_entropy(classifier(z[train]), labels[train])
        correct = classifier(z).argmax(1).eq(labels).float()
        test_by_validation.setdefault(float(correct[val].mean()), float(correct[test].mean()))

    clock.descend("probe", classifier, schedule, losses)
    return test_by_validation[max(test_by_validation)]


def run(name: str, sample: int) -> dict[str, object]:
    graph = load_dataset(name)
    settings = Recipe.choose("dkgccl", name).settings(None)
    train, hops, nodes = settings.train, settings.propagate.hops, graph.num_nodes
    student_schedule, probe_schedule = SCHEDULES[name]
    x = torch.from_numpy(sp.csr_array(graph.x).toarray())
    if train.scaling == "row_sum":
        x = F.normalize(x, p=1)
    clock = Clock(sample)
    torch.manual_seed(0)

    with clock.timing("partition"):
        links = pymetis.CSRAdjacency(graph.adjacency.indptr.astype(int), graph.adjacency.indices.astype(int))
        found = pymetis.part_graph(round(settings.partition.rate * nodes), links, recursive=False).vertex_part
        part = np.unique(found, return_inverse=True)[1]
        average = sp.coo_array((1 / np.bincount(part)[part], (part, np.arange(nodes)))).tocsr()
        looped = graph.adjacency + 2 * sp.eye_array(nodes)
        walk = sp.diags_array(1 / looped.sum(1)) @ looped
        coarse = torch.from_numpy((average @ walk @ average.T).toarray()).float()
        structure = torch.from_numpy(part), sparse(average), coarse

    layers = [nn.Linear(graph.num_features, train.dim), nn.Dropout(train.dropout)]
    encoder = nn.Sequential(*layers, *([nn.LayerNorm(train.dim)] if train.layer_norm else []))
    schedule = Schedule(train.epochs, train.lr, train.weight_decay)
    clock.descend("train", encoder, schedule, lambda: iter([dual_kernel_loss(encoder(x), *structure, train)]))

    with clock.timing("propagate"), torch.no_grad():
        powers = [encoder.eval()(x)]
        operator = sparse(walk)
        for _ in range(hops):
            powers.append(torch.sparse.mm(operator, powers[-1]))
        v = powers[0]
        z = F.relu(settings.propagate.self_weight * v + sum(powers[1:]) / hops if hops else v)

    if student_schedule.epochs:
        teacher = z
        student = nn.Sequential(nn.Linear(train.dim, train.dim), nn.ReLU(), nn.Linear(train.dim, train.dim), nn.ReLU())

        def student_losses() -> Iterator[Tensor]:
            order = torch.randperm(nodes)
            # The last, partial batch is dropped unless it is the only one.
            for start in range(0, max(1, nodes - STUDENT_BATCH + 1), STUDENT_BATCH):
                batch = order[start : start + STUDENT_BATCH]
                yield F.smooth_l1_loss(student(v[batch]), teacher[batch])

        clock.descend("distill", student, student_schedule, student_losses)
        z = student(v).detach()

    labels = torch.from_numpy(graph.labels)
    accuracies = [probe(z, labels, split, probe_schedule, clock) for split in make_splits(graph, Probe())]
    accuracy = None if sample else float(np.mean(accuracies))
    return {"seconds": sum(clock.seconds.values()), "stages": clock.seconds, "accuracy": accuracy}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", choices=SCHEDULES)
    parser.add_argument("--sample", type=int, default=0, help="epochs to time in each loop; 0 runs them all")
    arguments = parser.parse_args()
    print(json.dumps(run(arguments.dataset, arguments.sample)))
