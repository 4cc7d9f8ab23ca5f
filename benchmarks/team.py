"""Two processes of one thread beside one, on a generated graph of a million nodes. It needs two cores, and Linux.

One process of two threads exchanges nothing, and so shows what the second core is worth on this machine.

python benchmarks/team.py [ogbn-products | auto]...
"""

import os
import sys
from pathlib import Path

import numpy as np
from common import GCL, heading, in_own_process, row, scratch_home, write_tables
from watching import watched_run

from gcl_core.data.generator import generate
from gcl_core.data.parquet import read_vectors
from gcl_core.flows.servers import LOOPBACK, free_port

NODES, EDGES = 1_000_000, 31_000_000
STAGES = ("train", "propagate")


def measure(start: list[str], folder: Path, preset: str) -> dict:
    with scratch_home():
        result = watched_run(start, folder, "--preset", preset, "--until", "propagate")
        return result | {"z": read_vectors(Path(result["embeddings"]), "embedding")}


def main() -> None:
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--master-addr", LOOPBACK]
    times = "One, s", "Two, s", "Two threads, s", "Speed-up"
    heading("Preset", "Stage", *times, "One, GB", "Each of two, GB", "Share")
    with scratch_home() as home:
        in_own_process(lambda: write_tables(generate(NODES, EDGES, 100, 40), home / "graph"))
        for preset in sys.argv[1:] or ["ogbn-products", "auto"]:
            one = measure(["env", "OMP_NUM_THREADS=1", *GCL], home / "graph", preset)
            two = measure([*torchrun, "--master-port", str(free_port()), "-m", "gcl_core"], home / "graph", preset)
            threads = measure(["env", "OMP_NUM_THREADS=2", *GCL], home / "graph", preset)
            for stages in (*zip(STAGES, strict=True), STAGES):
                seconds = [sum(own["seconds"][stage] for stage in stages) for own in (one, two, threads)]
                gb = [max(own["gb"][stage][0] for stage in stages) for own in (one, two)]
                row(preset, " and ".join(stages), *seconds, seconds[0] / seconds[1], *gb, gb[1] / gb[0])
            difference = np.linalg.norm(one["z"] - two["z"]) / np.linalg.norm(one["z"])
            print(f"\nThe embeddings differ by {difference:.1e} of their length.\n")


if __name__ == "__main__":
    if len(os.sched_getaffinity(0)) > 2:
        os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    main()
