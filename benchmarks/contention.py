"""Two `gcl run` commands at once on the same cores, beside one alone.

python benchmarks/contention.py GRAPH...
"""

import argparse
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from common import gcl, heading, row, run, scratch_home, timed


def run_concurrently(graph: str, command_count: int, work_directory: str) -> None:
    """Each command has a store of its own, so that none finds another's work cached."""
    with ThreadPoolExecutor(command_count) as pool:
        stores = [f"{work_directory}/{command_count}-{index}" for index in range(command_count)]
        list(pool.map(lambda store: gcl("run", graph, GCL_STORE=store), stores))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("graphs", nargs="+")
    arguments = parser.parse_args()
    heading("Graph", "One, s", "Two at once, s", "Ratio")
    with scratch_home() as home:
        run("digits", "--until", "dataset")  # creates MLflow's database
        for graph in arguments.graphs:
            one, two = (timed(partial(run_concurrently, graph, count, str(home))) for count in (1, 2))
            row(graph, one, two, two / one)


if __name__ == "__main__":
    main()
