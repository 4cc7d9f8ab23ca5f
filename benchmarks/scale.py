"""The whole of `gcl run` on users' kinds of graph, from Parquet tables with no split column.

Only the time and memory of the generated ones mean anything.

[GCL_MEMORY_GB=3] python benchmarks/scale.py [one of CASES, or a folder of tables]...
"""

import json
import sys
from pathlib import Path

import numpy as np
from common import GCL, arxiv_graph, gcl, heading, in_own_process, row, run, scratch_home, write_tables
from watching import watched_run

from gcl_core.data.generator import generate

PRODUCTS = ["--preset", "ogbn-products"]
BRIEF = ["--set", "train.epochs=2", "--set", "distill.epochs=2"]
VOCABULARY = 8000
WORDS_PER_TEXT = 5
SHARE_ON_TOPIC = 0.35


def generated(*arguments, **options):
    return lambda folder: write_tables(generate(*arguments, **options), folder)


def featureless(nodes: int, edges: int):
    return lambda folder: write_tables(generate(nodes, edges, 2, 40), folder, features={})


def with_short_texts(folder: Path) -> Path:
    """Words follow Zipf's law, in an order of the node's own class or in one that all share."""
    graph = generate(22_000, 170_000, 4, classes=4)
    rng = np.random.default_rng(0)
    frequencies = 1 / np.arange(1, VOCABULARY + 1)
    ranks = rng.choice(VOCABULARY, (graph.num_nodes, WORDS_PER_TEXT), p=frequencies / frequencies.sum())
    orders = np.array([rng.permutation(VOCABULARY) for _ in range(len(graph.classes) + 1)])
    topics = np.where(rng.random(ranks.shape) < SHARE_ON_TOPIC, graph.labels[:, None], -1)
    texts = [" ".join(f"w{word}" for word in words) for words in orders[topics, ranks]]
    return write_tables(graph, folder, {"name": texts})


# What writes the tables, and the options for the run.
CASES = {
    "text": (with_short_texts, []),
    "classes": (generated(4500, 30_000, 64, 900, signal=6), []),
    "tenth": (generated(100_000, 3_100_000, 100, 40), PRODUCTS),
    "million": (generated(1_000_000, 31_000_000, 100, 40), PRODUCTS),
    "products": (generated(2_449_029, 76_000_000, 100, 47), PRODUCTS),
    "auto-tenth": (generated(100_000, 3_100_000, 100, 40), []),
    "auto-million": (generated(1_000_000, 31_000_000, 100, 40), []),
    "auto-products": (generated(2_449_029, 76_000_000, 100, 47), []),
    "auto-ten-million": (generated(10_000_000, 240_000_000, 100, 40), []),
    "edges-tenth": (featureless(100_000, 3_100_000), []),
    "edges-million": (featureless(1_000_000, 31_000_000), []),
    "arxiv": (lambda folder: write_tables(arxiv_graph(), folder), ["--preset", "ogbn-arxiv"]),
    # These two are about memory, which does not grow with the epochs.
    "ratings": (generated(24_492, 95_000, 300, 5), ["--preset", "amazon-ratings", *BRIEF]),
    "questions": (generated(48_921, 157_000, 301, 2), ["--preset", "questions", *BRIEF]),
}


def main() -> None:
    for name in sys.argv[1:] or CASES:
        with scratch_home() as home:
            folder, options = (home / name, CASES[name][1]) if name in CASES else (name, [])
            if name in CASES:
                in_own_process(lambda: CASES[name][0](folder))  # noqa: B023  (it is called at once)
            run("digits", "--until", "dataset")  # makes the databases
            result = watched_run(GCL, folder, *options, disk=home)
            estimates = estimated(folder, options)
            print(f"\n{name}: accuracy {100 * result['metrics']['probe/accuracy']:.1f}\n")
            heading("Stage", "Seconds", "Peak GB", "Estimated GB")
            for stage, seconds in result["seconds"].items():
                row(stage, seconds, result["gb"][stage][0], estimates.get(stage, ""))
            row("The whole command", result["wall"], result["total_gb"], max(estimates.values()))
            print(f"\nIt took {result['disk_gb']:.1f} GB of disk at most.")


def estimated(folder: Path | str, options: list[str]) -> dict[str, float]:
    """For another seed, so that the stages are not cached but the tables need not be read again."""
    plan = json.loads(gcl("run", folder, *options, "--plan", "--json", "--seed", 1)[0])
    return {stage["name"]: stage["memory_gb"] for stage in plan["stages"] if stage["memory_gb"]}


if __name__ == "__main__":
    main()
