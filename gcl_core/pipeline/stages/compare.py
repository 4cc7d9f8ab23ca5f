"""The new model beside the one that it continues, and whether a fresh start would be better."""

import math
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from gcl_core.compute.runtime import Runtime
from gcl_core.evaluation.outcomes import PREDICTIONS, RECOMMENDATIONS, Outcomes
from gcl_core.model import Model
from gcl_core.pipeline.findings import Findings
from gcl_core.pipeline.stage import Result, stage
from gcl_core.pipeline.stages.changes import Changes
from gcl_core.pipeline.stages.predict import Predicted
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.recommend import Recommended
from gcl_core.refresh import comparison
from gcl_core.refresh.baseline import LINEAGE_FILE, Lineage
from gcl_core.refresh.drift import Drift
from gcl_core.refresh.earlier import Earlier
from gcl_core.reports.labels import percent

# The vocabularies, the scales and the embedding's axes are those of the first graph.
LEAST_FIRST_NODES = 0.5
MAX_DRIFT = 0.25
NAMED_COLUMNS = 5


@dataclass(frozen=True)
class Compared(Result):
    lineage: Lineage

    def write(self, folder: Path) -> None:
        (folder / LINEAGE_FILE).write_text(self.lineage.model_dump_json())

    @classmethod
    def read(cls, folder: Path, runtime: Runtime) -> Self:
        return cls(Lineage.model_validate_json((folder / LINEAGE_FILE).read_bytes()))


def outcomes_of(predicted: Predicted | None, recommended: Recommended | None) -> dict[str, Outcomes]:
    heads = {PREDICTIONS: predicted, RECOMMENDATIONS: recommended}
    return {name: head.outcomes for name, head in heads.items() if head and head.outcomes}


@stage()
def compare(
    runtime: Runtime,
    earlier: Earlier,
    changes: Changes,
    embeddings: Embeddings,
    predicted: Predicted | None,
    recommended: Recommended | None,
) -> Compared:
    baseline, places, found = earlier.model.baseline, changes.places, changes.findings.notes
    now = outcomes_of(predicted, recommended)
    before = _comparable_outcomes(earlier.model, predicted, recommended)
    lineage = _next_lineage(baseline.lineage if baseline else Lineage(), before, places, len(embeddings.z))

    movement = comparison.measure_movement(baseline, places, embeddings.z, runtime) if baseline else None
    compared = [comparison.compare(head, before[head], own, places) for head, own in now.items() if head in before]
    scores = [own for own in compared if own]
    doubts = [f"the {own.head} fall by more than noise" for own in scores if own.is_worse]
    doubts += [f"the {head} could no longer be fitted or scored" for head in before if head not in now]
    if found.get("relabelled"):
        doubts.append("so many labels have another class that the scores say nothing")

    metrics: dict[str, float] = {"changes/steps": lineage.steps, "changes/worse": len(doubts) > 0}
    if movement:
        metrics |= {f"changes/vectors_{name}": getattr(movement, name) for name in ("median_cosine", "found")}
    for own in scores:
        metrics |= {f"changes/{own.head}_{name}": getattr(own, name) for name in ("before", "now", "noise")}
    reasons = _reasons_to_start_afresh(lineage, now, [Drift(*row) for row in found.get("drifts", ())])
    notes = {"movement": movement, "compared": scores, "worse": doubts, "afresh": reasons}
    return Compared(lineage, findings=Findings({name: float(value) for name, value in metrics.items()}, notes=notes))


def _comparable_outcomes(
    model: Model, predicted: Predicted | None, recommended: Recommended | None
) -> dict[str, Outcomes]:
    """The earlier model's, of the heads that are asked for again. Lists of another length have another recall."""
    asked = {PREDICTIONS: predicted is not None, RECOMMENDATIONS: False}
    if recommended and model.recommender:
        old, new = model.recommender, recommended.recommender
        asked[RECOMMENDATIONS] = (old.k, old.edge_type) == (new.k, new.edge_type)
    return {head: own for head, own in (model.baseline.outcomes if model.baseline else {}).items() if asked[head]}


def _next_lineage(lineage: Lineage, before: dict[str, Outcomes], places: np.ndarray, nodes: int) -> Lineage:
    """A head's first score is that of the first model that it can still be compared with."""
    share_known_before = np.count_nonzero(places >= 0) / nodes if len(places) else 1.0
    first = {head: lineage.first_scores.get(head) or comparison.score_with_error(own) for head, own in before.items()}
    return Lineage(
        steps=lineage.steps + 1,
        first_nodes=lineage.first_nodes * share_known_before,
        first_scores={head: score for head, score in first.items() if not math.isnan(score[1])},
    )


def _reasons_to_start_afresh(lineage: Lineage, now: dict[str, Outcomes], drifts: list[Drift]) -> list[str]:
    reasons = []
    for head, (first_metric, first, first_error) in lineage.first_scores.items():
        if head in now:
            metric, score, error = comparison.score_with_error(now[head])
            if metric == first_metric and first - score > comparison.noise_of(math.hypot(first_error, error)):
                reasons.append(f"the {head} score {percent(score)}, and scored {percent(first)} at first")
    if lineage.first_nodes < LEAST_FIRST_NODES:
        reasons.append(f"the first training saw only {lineage.first_nodes:.0%} of today's nodes")
    if drifted := [drift.column for drift in drifts if (drift.all_rows or 0) > MAX_DRIFT]:
        reasons.append(f"the values of {', '.join(drifted[:NAMED_COLUMNS])} have moved far")
    return reasons
