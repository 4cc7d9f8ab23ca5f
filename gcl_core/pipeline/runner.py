"""Running the stage graph in memory, with no store and no server."""

import time
from dataclasses import replace

from gcl_core.compute.runtime import Runtime
from gcl_core.data.shape import Shape
from gcl_core.graph.graph import Graph
from gcl_core.pipeline.findings import SKIPPED
from gcl_core.pipeline.graph import READING, declare, estimate_memory
from gcl_core.pipeline.memory import check_fits
from gcl_core.pipeline.recipe import Recipe
from gcl_core.pipeline.stage import Result, Step
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.progress import print_done, progress_bar


def run_in_memory(
    graph: Graph,
    recipe: Recipe,
    runtime: Runtime,
    *until: str,
    verbose: bool | None = False,
    done: dict[str, Result] | None = None,
) -> dict[str, Result]:
    """Each step's result by its name. With `until`, of those steps and the ones that they need.

    `verbose` shows a bar for each step in a terminal or a notebook, and then its time. None shows only the bars.
    `done` are the results of an earlier call, to go on from.
    """
    results = dict(done or {})

    def run(step: Step) -> None:
        start = time.perf_counter()
        with progress_bar(step.name, shown=verbose is not False) as progress:
            inputs = {name: results[earlier.name] for name, earlier in step.inputs.items()}
            results[step.name] = step.run(inputs, runtime if verbose is False else replace(runtime, progress=progress))
        if verbose:
            print_done(step.name, time.perf_counter() - start)

    for step in declare(graph, recipe, None).steps:
        if step.name in READING and step.name not in results:
            run(step)
    shape = Shape.of(graph_of(results))
    stage_graph = declare(graph, recipe, shape)
    steps = stage_graph.leading_to(*until).steps if until else stage_graph.steps
    check_fits(estimate_memory(steps, recipe, shape, runtime.device))
    for step in steps:
        inputs = [results.get(earlier.name) for earlier in step.inputs.values()]
        if step.name not in results and all(result and SKIPPED not in result.findings.notes for result in inputs):
            run(step)
    # Frees the GPU's memory, and the caller may now modify the graph.
    runtime.cache.clear()
    return results


def graph_of(results: dict[str, Result]) -> Graph:
    """As the stages got it."""
    data = next(results[name] for name in reversed(READING) if name in results)
    assert isinstance(data, Dataset)
    return data.graph
