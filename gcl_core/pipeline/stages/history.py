"""Where labels have times: the graph before the first of them, which is all that training may see."""

from gcl_core.compute.runtime import Runtime
from gcl_core.data.snapshots import graph_at
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.dataset import Dataset, reading_memory


@stage(memory=reading_memory)
def history(runtime: Runtime, data: Dataset) -> Dataset:
    spec = data.graph.spec
    assert spec is not None and spec.history_end is not None
    return Dataset(graph_at(data.graph, spec.history_end)[0])
