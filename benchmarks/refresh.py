"""Continuing from yesterday's run, beside training afresh. Each step adds 2% to the nodes and to the edges.

python benchmarks/refresh.py steps FOLDER...    # real graphs: the space after one step, and the score after ten
python benchmarks/refresh.py million [NODES]    # the time of one step
"""

import sys
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse as sp
import torch
import torch.nn.functional as F
from common import heading, row, run, scratch_home

import gcl_core
from gcl_core.compute.runtime import Runtime
from gcl_core.data.generator import generate
from gcl_core.data.parquet import vectors, write_table
from gcl_core.evaluation.probe import fit_classifiers, score
from gcl_core.evaluation.representation import Representation
from gcl_core.graph.splits import Probe, make_splits

GROWTH = 1.02
STEPS = 10
NEAREST = 10


def write_day(folder: Path, day: int, out: Path) -> Path:
    """A random share of the nodes, with their edges. Timed edges come in their order, and bring their users."""
    share, out = GROWTH ** (day - STEPS), out / f"day-{day}"
    out.mkdir()
    if (folder / "graph.yaml").exists():
        (out / "graph.yaml").write_bytes((folder / "graph.yaml").read_bytes())
        ratings, movies = (pd.read_parquet(folder / f"{name}.parquet") for name in ("ratings", "movies"))
        ratings = ratings[ratings.time <= ratings.time.quantile(share)]
        ratings.to_parquet(out / "ratings.parquet")
        movies[movies.id.isin(ratings.movie)].to_parquet(out / "movies.parquet")
        return out
    nodes, edges = (pd.read_parquet(folder / f"{name}.parquet") for name in ("nodes", "edges"))
    nodes = nodes[np.random.default_rng(0).random(len(nodes)) < share]
    nodes.to_parquet(out / "nodes.parquet")
    edges[edges.source.isin(nodes.id) & edges.target.isin(nodes.id)].to_parquet(out / "edges.parquet")
    return out


def same_nodes(old: gcl_core.Run, new: gcl_core.Run) -> tuple[torch.Tensor, torch.Tensor]:
    """Both runs' vectors of the old one's nodes, in its graph's order."""
    names = [column for column in old.embeddings if column != "embedding"]
    both = old.embeddings.merge(new.embeddings, "left", names)
    order = old.graph.input_order.argsort()
    return tuple(torch.from_numpy(np.stack(both[column]))[order] for column in ("embedding_x", "embedding_y"))


def found(old: torch.Tensor, new: torch.Tensor) -> float:
    """The percentage of the nodes that have their own old vector among the ten old ones nearest to their new one."""
    cosines = F.normalize(new) @ F.normalize(old).T
    return 100 * float(((cosines > cosines.diagonal()[:, None] + 1e-6).sum(1) < NEAREST).float().mean())


def probe_loss(graph: gcl_core.Graph, old: torch.Tensor, new: torch.Tensor) -> float | str:
    """In points, of a probe that was fitted on the old vectors."""
    if not (splits := make_splits(graph, Probe())):
        return ""
    fitted = fit_classifiers(Representation.of("z", old), graph, splits, Runtime())
    scores = (score(Representation.of("z", z), fitted, graph, splits, Runtime()) for z in (old, new))
    before, after = (np.mean([own.test(graph.metric, 1)[graph.metric] for own in each]) for each in scores)
    return 100 * (before - after)


def steps(folder: Path) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        days = [write_day(folder, day, Path(scratch)) for day in range(STEPS + 1)]
        first = last = gcl_core.run(days[0], recommend=20 if (folder / "graph.yaml").exists() else None)
        for day in days[1:]:
            last = gcl_core.run(day, start_from=last)
            if day is days[1]:
                old, new = same_nodes(first, last)
        afresh = gcl_core.run(days[-1], recommend=20 if first.recommendations is not None else None)
    metric = first.graph.metric
    names = [name for name in (f"probe/{metric}", f"predict/val_{metric}", "recommend/recall") if name in last.metrics]
    scores = [f"{name}: {100 * last.metrics[name]:.1f} / {100 * afresh.metrics[name]:.1f}" for name in names]
    row(
        folder.name,
        found(old, new),
        probe_loss(first.graph, old, new),
        found(*same_nodes(first, last)),
        "; ".join(scores),
    )


def million(nodes: int) -> None:
    graph = generate(round(GROWTH * nodes), round(GROWTH * 31 * nodes), 100, 40)
    upper = sp.triu(graph.adjacency, format="coo")
    with scratch_home() as home:
        folder, results = home / "graph", home / "results"

        def arrive(day: int, rows: slice, edges: np.ndarray) -> None:
            tables = {
                "nodes": {
                    "id": np.arange(graph.num_nodes)[rows],
                    "x": vectors(graph.x[rows]),
                    "label": graph.labels[rows],
                },
                "edges": {"source": upper.row[edges], "target": upper.col[edges]},
            }
            for name, columns in tables.items():
                (folder / name).mkdir(parents=True, exist_ok=True)
                write_table(folder / name / f"day-{day}.parquet", columns)

        run("digits", "--until", "dataset")  # makes the databases
        arrive(0, slice(nodes), upper.col < nodes)
        fresh = run(folder, "--out", results)
        arrive(1, slice(nodes, None), upper.col >= nodes)
        step = run(folder, "--from", results, "--out", results)
    heading("Stage", "Afresh, s", "One step, s")
    for name in fresh["seconds"] | step["seconds"]:
        row(name, *(own["seconds"].get(name, "") for own in (fresh, step)))
    row("The whole command", fresh["wall"], step["wall"])
    row("Peak GB", *(max(own["gb"].values()) for own in (fresh, step)))


if __name__ == "__main__":
    job, *arguments = sys.argv[1:]
    if job == "million":
        million(int(arguments[0]) if arguments else 1_000_000)
    else:
        warnings.simplefilter("ignore", gcl_core.GclWarning)
        heading("Graph", "Found after one step, %", "The old probe loses", "Found after ten", "Continued / afresh")
        for folder in arguments:
            steps(Path(folder))
