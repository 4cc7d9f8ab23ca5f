"""The one declaration of what a run does. `runner.py` runs it in memory, and the flows as Prefect tasks."""

from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import torch

from gcl_core.compute.devices import get_device_memory
from gcl_core.data.shape import Shape
from gcl_core.data.signatures import WIDTH as SIGNATURE_WIDTH
from gcl_core.data.sources import DatasetSource, Source
from gcl_core.graph.graph import Graph
from gcl_core.methods.base import Method
from gcl_core.pipeline.memory import Estimate, Sizes
from gcl_core.pipeline.recipe import Recipe, Settings
from gcl_core.pipeline.stage import Result, StageGraph, Step
from gcl_core.pipeline.stages.cluster import cluster
from gcl_core.pipeline.stages.compare import compare
from gcl_core.pipeline.stages.continued import changes, dataset_again, keep_student, propagate_again, update
from gcl_core.pipeline.stages.controls import controls
from gcl_core.pipeline.stages.dataset import Dataset, dataset, given_dataset
from gcl_core.pipeline.stages.distill import distill
from gcl_core.pipeline.stages.history import history
from gcl_core.pipeline.stages.holdout import holdout, without_nodes
from gcl_core.pipeline.stages.links import links, without_edges
from gcl_core.pipeline.stages.package import package
from gcl_core.pipeline.stages.plots import plots
from gcl_core.pipeline.stages.predict import predict
from gcl_core.pipeline.stages.probe import probe, probe_supervised
from gcl_core.pipeline.stages.propagate import Embeddings, calibrate, calibrate_history, propagate, propagate_history
from gcl_core.pipeline.stages.recommend import recommend
from gcl_core.pipeline.stages.signatures import signatures
from gcl_core.pipeline.stages.text import Pretrained, text
from gcl_core.pipeline.stages.train import Trained, train
from gcl_core.pipeline.stages.untrained import untrained
from gcl_core.refresh.earlier import Earlier
from gcl_core.settings import Values

# These settings ask for further scores and heads, and change nothing of the encoder or the student.
SCORING_SECTIONS = ("probe", "cluster", "holdout", "links", "predict", "recommend", "refresh")


# The steps that make the graph. What follows them may depend on its shape.
READING = ("dataset", "text")


class Fit(NamedTuple):
    """`seen` is what training saw, and `teacher` its embeddings. They differ from the whole if labels have times."""

    structure: Result | None
    trained: Trained
    embeddings: Embeddings
    seen: Dataset
    teacher: Embeddings


def declare(source: Source | Graph, recipe: Recipe, shape: Shape | None) -> StageGraph:
    """Every step of a run.

    The `shape` is unknown until the graph has been read. Without it, this lists every step that may follow.
    """
    method, settings = recipe.method, recipe.settings(shape)
    if recipe.earlier:
        return _continuing(source, recipe.earlier, settings)
    steps = StageGraph()
    text_model = settings.text.model
    data = (
        steps.add(given_dataset, source) if isinstance(source, Graph) else steps.add(dataset, source, bool(text_model))
    )
    if text_model:
        data = steps.add(text, data, Pretrained(text_model))
    own_graph = not isinstance(source, DatasetSource)
    label_times = shape.label_times if shape else own_graph

    # First, so that a wrong type of edge is refused before anything trains.
    recommended = steps.add(recommend, data, settings.recommend) if settings.recommend.k else None

    as_read = data
    if method.needs_features and (shape.structural if shape else own_graph):
        data = steps.add(signatures, data)
    prepares = shape is None or method.needs_structure(shape)

    fit = _fit(steps, data, method, settings, label_times, prepares)
    embeddings = fit.embeddings
    model = steps.add(distill, fit.seen, fit.trained, fit.teacher, settings.distill, _model_settings(settings))

    steps.add(cluster, data, embeddings, model, settings.cluster)

    supervision = settings.probe if method.uses_labels else None
    predicted = None
    if settings.predict.when == "always" or (settings.predict.when == "own" and own_graph):
        predicted = steps.add(predict, data, embeddings, supervision, settings.probe.read_test)
    if own_graph or predicted or recommended:
        steps.add(package, data, embeddings, model, predicted, recommended, supervision)

    if settings.holdout.share:
        inner = steps.within("holdout")
        others = inner.add(without_nodes, data, settings.holdout, settings.probe)
        second_fit = _fit(inner, others, method, settings, label_times, prepares)
        second_model = inner.add(
            distill,
            second_fit.seen,
            second_fit.trained,
            second_fit.teacher,
            settings.distill,
            _model_settings(settings),
        )
        steps.add(holdout, data, others, second_fit.embeddings, second_model, settings.probe)

    is_scored = (shape is not None and shape.classes > 0) or recommended is not None
    if settings.links.when == "always" or (settings.links.when == "unlabelled" and own_graph and not is_scored):
        inner = steps.within("links")
        rest = inner.add(without_edges, data, settings.links.share)
        steps.add(links, rest, _fit(inner, rest, method, settings, label_times=False, prepares=prepares).embeddings)

    # The user's results are complete here, and are written before the scores and the baselines are computed.
    if method.uses_labels:
        scores = steps.add(probe_supervised, data, fit.seen, fit.structure, model, settings.train, settings.probe)
    else:
        scores = steps.add(probe, data, embeddings, model, settings.probe)
    control_scores = steps.add(controls, as_read, settings.probe)
    architecture = method.architecture_of(settings.train)
    untrained_scores = steps.add(untrained, data, fit.seen, method, architecture, settings.propagate, settings.probe)
    steps.add(plots, data, embeddings, scores, control_scores, untrained_scores)
    return steps


def _continuing(source: Source | Graph, earlier: Earlier, settings: Settings) -> StageGraph:
    """The controls and the plots are left out: they belong to the choice of a method, which was made then."""
    steps = StageGraph()
    assert not isinstance(source, DatasetSource)
    data = steps.add(given_dataset, source) if isinstance(source, Graph) else steps.add(dataset_again, source, earlier)
    changed = steps.add(changes, data, earlier, settings.refresh)
    recommended = steps.add(recommend, data, settings.recommend, changed) if settings.recommend.k else None
    trained = steps.add(update, data, earlier, changed)
    model = steps.add(keep_student, earlier, trained)
    embeddings = steps.add(propagate_again, data, model)
    steps.add(cluster, data, embeddings, model, settings.cluster, changed)
    predicted = None
    if settings.predict.when != "never":
        predicted = steps.add(predict, data, embeddings, None, settings.probe.read_test, changed)
    compared = steps.add(compare, earlier, changed, embeddings, predicted, recommended)
    steps.add(package, data, embeddings, model, predicted, recommended, None, compared)
    steps.add(probe, data, embeddings, None, settings.probe)
    return steps


def _fit(
    steps: StageGraph, data: Dataset, method: type[Method], settings: Settings, label_times: bool, prepares: bool
) -> Fit:
    """From a dataset to its embeddings."""
    seen = steps.add(history, data) if label_times else data
    structure = None
    if method.prepare and prepares:
        structure = steps.add(method.prepare, seen, getattr(settings, method.prepare.name))
    trained = steps.add(train, seen, structure, method, settings.train, settings.probe if method.uses_labels else None)
    teacher: Embeddings
    if method.calibrates:
        first = calibrate_history if label_times else calibrate
        teacher = trained = steps.add(first, seen, structure, trained, settings.propagate)
    else:
        teacher = steps.add(
            propagate_history if label_times else propagate, seen, structure, trained, settings.propagate
        )
    embeddings = steps.add(propagate, data, None, trained, settings.propagate) if label_times else teacher
    return Fit(structure, trained, embeddings, seen, teacher)


def _model_settings(settings: Settings) -> Values:
    return {name: value for name, value in settings.flat().items() if name.partition(".")[0] not in SCORING_SECTIONS}


def estimate_memory(steps: Iterable[Step], recipe: Recipe, shape: Shape, device: torch.device) -> dict[str, Estimate]:
    method, settings = recipe.method, recipe.settings(shape)
    if shape.structural and method.needs_features:
        words = shape.feature_words + shape.nodes * SIGNATURE_WIDTH
        shape = replace(shape, features=shape.features + SIGNATURE_WIDTH, feature_words=words)
    sizes = Sizes(shape, settings, method.footprint(shape, settings.train, settings.propagate))
    estimates = {}
    for step in steps:
        if step.stage.memory:
            needs = step.stage.memory(sizes)
            # The whole graph and its embeddings wait meanwhile, or the earlier model does.
            waiting = sizes.graph + sizes.embeddings if step.scope or recipe.earlier else 0
            phases = [need.beside(waiting) for need in (needs if isinstance(needs, list) else [needs])]
            estimates[step.name] = sizes.estimate(phases, get_device_memory(device) if device.type == "cuda" else 0)
    return estimates
