"""`auto` beside each dataset's own preset, and on generated graphs, whose scores say nothing about real data.

python benchmarks/auto.py [real | generated]...
"""

import sys
from statistics import geometric_mean

import numpy as np
from common import heading, row, run, scratch_home

from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.runner import run_in_memory
from gcl_core.reports.labels import CONTROLS, EMBEDDINGS
from gcl_core.tasks.recording import UNTIMED

DATASETS = "cora citeseer pubmed amazon-photo coauthor-cs coauthor-physics cornell texas wisconsin actor"
NO_STUDENT = {"distill.epochs": 0}
GENERATED = {
    **{f"homophily {h}": {"homophily": h} for h in (0, 0.2, 0.4, 0.6, 0.8, 1)},
    "4 features, homophily 0.1": {"features": 4, "homophily": 0.1},
    "4 features, homophily 0.7": {"features": 4, "homophily": 0.7},
    "512 features": {"features": 512, "homophily": 0.6},
    "degree 100, homophily 0.05": {"edges": 280_000, "homophily": 0.05, "signal": 0.7},
    "degree 100, homophily 0.35": {"edges": 280_000, "homophily": 0.35, "signal": 0.7},
    "features of pure noise": {"signal": 0, "homophily": 0.6},
    "labels from the degree": {"labels": "degree"},
    "labels non-linear in the neighbours": {"labels": "neighbours", "features": 16},
}


def real(runtime: Runtime) -> None:
    heading("Dataset", "Own preset", "auto", *CONTROLS.values(), "Time ratio")
    rows = []
    with scratch_home():
        for name in [*DATASETS.split(), "amazon-computers", "digits"]:
            own, auto = run(name, "--until", "probe"), run(name, "--preset", "auto")
            own_time, auto_time = (
                sum(s["seconds"] for s in r["stages"] if s["name"] not in UNTIMED) for r in (own, auto)
            )
            scores = [100 * result["metrics"]["probe/accuracy"] for result in (own, auto)]
            controls = [100 * auto["metrics"][f"{prefix}accuracy"] for prefix in CONTROLS]
            rows.append([*scores, *controls, auto_time / own_time])
            row(name, *rows[-1])
    *means, _ = np.mean(rows[:10], axis=0).tolist()
    row("Mean of the first ten", *means, geometric_mean(cells[-1] for cells in rows[:10]))


def generated(runtime: Runtime) -> None:
    heading("Generated graph", "auto", *CONTROLS.values())
    for seed, (name, options) in enumerate(GENERATED.items(), 100):
        graph = generate(**{"nodes": 5000, "edges": 25_000, "seed": seed} | options)
        results = run_in_memory(graph, Recipe.choose("dkgccl", "auto", NO_STUDENT), runtime)
        metrics = Findings.merged(result.findings for result in results.values()).metrics
        row(name, *(100 * metrics[f"{prefix}accuracy"] for prefix in (EMBEDDINGS, *CONTROLS)))


if __name__ == "__main__":
    parts = {"real": real, "generated": generated}
    for part in sys.argv[1:] or parts:
        Runtime().run(parts[part])
        print()
