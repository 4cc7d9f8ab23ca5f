"""The whole model: the encoder and its student, with the graph, the predictor and the recommender."""

from dataclasses import replace

from gcl_core.compute.linalg import sample_indices
from gcl_core.compute.runtime import Runtime
from gcl_core.graph.splits import Probe
from gcl_core.heads.predict.folds import own_split
from gcl_core.pipeline.stage import stage
from gcl_core.pipeline.stages.compare import Compared, outcomes_of
from gcl_core.pipeline.stages.dataset import Dataset
from gcl_core.pipeline.stages.distill import Distilled
from gcl_core.pipeline.stages.predict import Predicted
from gcl_core.pipeline.stages.propagate import Embeddings
from gcl_core.pipeline.stages.recommend import Recommended
from gcl_core.refresh.baseline import ANCHORS, Baseline, Lineage
from gcl_core.serving.known_graph import KnownGraph


@stage()
def package(
    runtime: Runtime,
    data: Dataset,
    embeddings: Embeddings,
    distilled: Distilled,
    predicted: Predicted | None,
    recommended: Recommended | None,
    supervision: Probe | None,
    compared: Compared | None = None,
) -> Distilled:
    predictor = predicted.predictor if predicted else None
    split = own_split(data.graph, supervision) if predictor else None
    known = KnownGraph.of(data.graph, split and split.known)
    recommender = recommended.recommender if recommended else None
    anchors = sample_indices(len(embeddings.z), ANCHORS)
    lineage = compared.lineage if compared else Lineage()
    baseline = Baseline(lineage, anchors, embeddings.z[anchors].numpy(), outcomes_of(predicted, recommended))
    model = replace(distilled.model, known=known, predictor=predictor, recommender=recommender, baseline=baseline)
    return Distilled(model)
