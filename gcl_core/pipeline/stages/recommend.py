"""The recommender, its scores on hidden edges, and its lists for every source."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Self

import pyarrow as pa
from pydantic import Field

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.outcomes import OUTCOMES, RECOMMENDATIONS, Outcomes
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.memory import SMALLER, Need, Sizes
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.changes import Changes
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.scores import Tables
from gcl_core.settings import Section

if TYPE_CHECKING:
    from gcl_core.heads.recommend.recommender import Recommender

# For the estimate.
WORDS_PER_ARC = 14
WORDS_PER_NODE = 400
WORDS_PER_RECOMMENDATION = 8
BATCH_WORDS = 10**8


class Recommend(Section):
    """No recommender is fitted while `k` is 0. `edge_type` is needed only where there are several."""

    k: Annotated[int, Field(ge=0)] = 0
    edge_type: str = ""


@dataclass(frozen=True)
class Recommended(Tables):
    recommender: Recommender
    outcomes: Outcomes | None

    def write(self, folder: Path) -> None:
        super().write(folder)
        self.recommender.save(folder)
        if self.outcomes:
            self.outcomes.save(folder / OUTCOMES)

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        from gcl_core.heads.recommend.recommender import Recommender

        return cls({}, Recommender.load(folder), Outcomes.load(folder / OUTCOMES))


def _memory(sizes: Sizes) -> Need:
    nodes = sizes.shape.nodes
    per_node = WORDS_PER_NODE + WORDS_PER_RECOMMENDATION * min(sizes.settings.recommend.k, nodes)
    return Need(WORDS_PER_ARC * sizes.arcs + nodes * per_node + min(BATCH_WORDS, 30_000 * nodes), SMALLER)


@stage(memory=_memory, seeded=True)
def recommend(runtime: Runtime, data: Dataset, settings: Recommend, changes: Changes | None = None) -> Recommended:
    from gcl_core.heads.recommend.recommender import Recommender  # few runs need its libraries

    graph = data.graph
    recommender = replace(Recommender.fit(graph, settings.edge_type, runtime), k=settings.k)
    again = changes.validated.get(RECOMMENDATIONS) if changes else None
    scores, outcomes = recommender.score(graph, settings.k, runtime, again)
    metrics = {f"recommend/{name}": value for name, value in scores.items()}
    rows = graph.relations.get(recommender.edge_type)
    notes = {"recommended": settings.k, "recommended_latest": rows is not None and rows.time is not None}
    table = pa.concat_tables(recommender.recommend(graph, settings.k, runtime))
    return Recommended({"recommendations": table}, recommender, outcomes, findings=Findings(metrics, notes=notes))
