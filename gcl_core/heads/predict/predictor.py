"""A blend of members, each of which gives logits: see docs/predict.md. Only the trees run on the host."""

import json
import math
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from gcl_core.compute.devices import CPU
from gcl_core.compute.runtime import Runtime
from gcl_core.data.snapshots import by_snapshot
from gcl_core.evaluation.metrics import best_threshold, measure
from gcl_core.evaluation.outcomes import Outcomes
from gcl_core.graph.conventions import EDGES
from gcl_core.graph.graph import Graph
from gcl_core.graph.splits import Split
from gcl_core.heads.predict.aggregates import MAX_AVERAGED, Aggregates, Origin
from gcl_core.heads.predict.blend import blend_weights, blended, cross_fitted, measure_blend_loss
from gcl_core.heads.predict.folds import Folds
from gcl_core.heads.predict.importance import TREES, Importance, measure_importance
from gcl_core.heads.predict.nearby_labels import nearby_labels
from gcl_core.heads.predict.on_embeddings import MAX_LANDMARKS, Kernel, Linear, count_landmarks
from gcl_core.heads.predict.target import Target
from gcl_core.heads.predict.trees import Trees
from gcl_core.ops.aggregation import NeighborAggregator, list_directed_relations
from gcl_core.ops.degree_profile import DEGREE_PROFILE_DIM
from gcl_core.ops.node_tensors import concat_columns, gather_rows, map_row_chunks
from gcl_core.serving.model_folder import PREDICTOR, PREDICTOR_WEIGHTS
from gcl_core.training.weights import load_weights, save_weights

LINEAR, KERNEL = "linear", "kernel"
# Of the numbers that it has not seen, the share that lies between `low` and `high`.
COVERAGE = 0.9
# With more validation nodes than these, choosing a few weights on them raises their score by next to nothing.
MIN_CROSS_FITTED, MAX_CROSS_FITTED = 10, 2000


class Validation(NamedTuple):
    """The target's score on nodes that each fold had not seen: of the blend, and of its linear member alone."""

    blend: float
    linear: float
    outcomes: Outcomes


class Context(NamedTuple):
    """What the graph says of some nodes: the trees' columns, and the nearby labels' logits by name."""

    x: Tensor
    labels: dict[str, Tensor]

    def of(self, rows: np.ndarray | slice) -> Context:
        return Context(self.x[rows], {name: logits[rows] for name, logits in self.labels.items()})


class Predictor(nn.Module):
    """Attributes:
    target: the task and its classes.
    weights: of each member in the blend.
    importance: the columns and types of edge that mattered most.
    """

    def __init__(self, target: Target) -> None:
        super().__init__()
        self.target = target
        self.weights: dict[str, float] = {}
        self.importance = Importance({}, {})
        self.trees: Trees | None = None
        self.linear = Linear()
        self.kernel = Kernel()
        self.aggregates = Aggregates()

    @classmethod
    @torch.no_grad()
    def fit(cls, z: Tensor, graph: Graph, split: Split, folds: Folds, runtime: Runtime) -> tuple[Predictor, Validation]:
        """Only the labels of the split's training and validation nodes are read."""
        graph = graph.with_labels_of(split.known)
        self = cls(target := Target.of(graph))
        origins = self.aggregates.fit(graph)
        self.to(runtime.device)
        context = self._context(graph, folds.nodes, runtime)
        context = Context(context.x.cpu(), {name: logits.cpu() for name, logits in context.labels.items()})
        rows, truth = self._rows(z, folds.nodes, runtime), target.matrix(graph.labels[folds.nodes])
        runtime.progress(1, 4)

        held_out, held_out_truth = context.of(folds.validated), truth[folds.validated]
        linear = self.linear.fit(rows, graph, folds, target, runtime.without_progress()).cpu()
        members = {LINEAR: target.floored(linear), **held_out.labels}
        centered_truth = runtime.to_device(truth - torch.tensor(target.prior))
        landmark_count = count_landmarks(graph.num_nodes, len(target.prior))
        members[KERNEL] = self.kernel.fit(rows, centered_truth, folds, landmark_count, runtime).cpu()
        runtime.progress(2, 4)

        def compute_blend_loss(tree_logits: Tensor) -> float:
            return measure_blend_loss(members | {TREES: target.floored(tree_logits)}, held_out_truth, target)

        trees = Trees.fit(context.x.numpy(), truth, folds, target, compute_blend_loss, runtime.seed)
        if trees:
            members[TREES] = target.floored(trees.predict_out_of_fold(held_out.x.numpy(), folds, target))
        runtime.progress(3, 4)

        self.weights = blend_weights(members, held_out_truth, target)
        self.trees = trees if TREES in self.weights else None
        edge_types = _edge_types(graph)
        label_edge_types = dict(zip(held_out.labels, np.repeat(edge_types, 2).tolist(), strict=True))
        self.importance = measure_importance(
            trees,
            held_out.x.numpy(),
            _origins_of_aggregates(origins, edge_types),
            held_out.labels,
            label_edge_types,
            held_out_truth,
            folds,
            target,
        )
        logits = blended(members, self.weights, target, len(held_out_truth))
        labels = graph.labels[folds.nodes[folds.validated]]
        self.target = _with_decisions(target, logits, labels)
        if MIN_CROSS_FITTED <= len(labels) <= MAX_CROSS_FITTED:
            logits = cross_fitted(members, held_out_truth, target)
        outputs = [_with_decisions(target, own, labels).outputs(own) for own in (logits, linear)]
        blend_score, linear_score = (measure(target.metric, labels, own) for own in outputs)
        outcomes = Outcomes(target.metric, folds.nodes[folds.validated], labels, outputs[0])
        return self, Validation(blend_score, linear_score, outcomes)

    @torch.no_grad()
    def logits(self, z: Tensor, graph: Graph, nodes: np.ndarray, runtime: Runtime) -> Tensor:
        """Return the logits of `nodes` on the host. `graph` has the known labels, and `z` a row per node."""
        self.to(runtime.device)
        # In ascending order, since the rows may come from files.
        order = nodes.argsort()
        nodes = nodes[order]
        context, target = self._context(graph, nodes, runtime), self.target
        out = replace(runtime, device=CPU).allocate(len(nodes), len(target.prior))
        for tile in runtime.split_into_tiles(len(nodes), max(MAX_LANDMARKS, len(target.prior))):
            rows, tile_context = self._rows(z, nodes[tile], runtime), context.of(tile)
            tree_inputs = tile_context.x.cpu().numpy() if self.trees else None
            members = {name: runtime.to_device(logits) for name, logits in tile_context.labels.items()}
            members |= {LINEAR: target.floored(self.linear(rows)), KERNEL: self.kernel(rows)}
            if self.trees and tree_inputs is not None:
                members[TREES] = target.floored(runtime.to_device(self.trees.predict_logits(tree_inputs, target)))
            out[order[tile]] = blended(members, self.weights, target, len(rows), runtime.device).cpu()
        return out

    def table(self, ids: pa.Array, logits: Tensor) -> pa.Table:
        """As `predictions.parquet`."""
        return pa.table({"node_id": ids, **self.target.columns(logits)})

    def _rows(self, z: Tensor, nodes: np.ndarray, runtime: Runtime) -> Tensor:
        """As the linear probe takes them."""
        rows = gather_rows(z, nodes, len(z), runtime)
        return rows if self.target.task == "number" else F.normalize(rows)

    def _context(self, graph: Graph, nodes: np.ndarray, runtime: Runtime) -> Context:
        sides = len(_edge_types(graph))

        def compute_context(graph: Graph, nodes: np.ndarray) -> Tensor:
            aggregator = NeighborAggregator(graph, runtime)
            parts = *nearby_labels(aggregator, nodes, sides, self.target), *self.aggregates(aggregator, nodes, sides)
            return map_row_chunks(concat_columns, *parts, runtime=runtime, width=MAX_AVERAGED)

        if graph.as_of is None:
            values = compute_context(graph, nodes)
        else:
            values = by_snapshot(graph, lambda past: compute_context(past, np.arange(past.num_nodes)))[nodes]
        names = [f"labels at {hops}, side {side + 1}" for side in range(sides) for hops in ("one hop", "two hops")]
        outputs = len(self.target.prior)
        labels = values[:, : len(names) * outputs].split(outputs, 1)
        return Context(values[:, len(names) * outputs :], dict(zip(names, labels, strict=True)))

    def save(self, folder: Path) -> None:
        description = {
            "target": self.target.model_dump(mode="json"),
            "weights": self.weights,
            "importance": self.importance._asdict(),
            "trees": self.trees and self.trees.as_text(),
        }
        (folder / PREDICTOR).write_text(json.dumps(description, indent=2))
        save_weights(self, folder / PREDICTOR_WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Predictor:
        description = json.loads((folder / PREDICTOR).read_bytes())
        self = cls(Target.model_validate(description["target"]))
        self.weights = description["weights"]
        self.importance = Importance(**description["importance"])
        self.trees = description["trees"] and Trees.from_text(description["trees"])
        load_weights(self, folder / PREDICTOR_WEIGHTS)
        return self


def _edge_types(graph: Graph) -> list[str]:
    """Of each side of the labelled type of node."""
    sides = list_directed_relations(graph.spec).get(graph.spec.main_type) if graph.spec else None
    return [side.edge_type for side in sides] if sides else [EDGES]


def _origins_of_aggregates(own: list[Origin], edge_types: list[str]) -> list[tuple[Origin, str | None]]:
    """With the type of edge that each is averaged over. Roles and two hops mix all types, unless there is just one."""
    only_type = edge_types[0] if len(set(edge_types)) == 1 else None
    own = [Origin(edge_type=only_type)] * DEGREE_PROFILE_DIM + own
    averaged = [(origin, over) for over in (*edge_types, only_type) for origin in own[:MAX_AVERAGED]]
    return [*((origin, None) for origin in own), *averaged]


def _with_decisions(target: Target, logits: Tensor, labels: np.ndarray) -> Target:
    """The tags' threshold or the number's margin, from validation nodes."""
    if target.task == "tags":
        return target.model_copy(update={"threshold": best_threshold(labels, logits.numpy())[0]})
    if target.task == "number":
        errors = np.sort(np.abs(target.outputs(logits) - labels))
        # The conformal quantile (Vovk, Gammerman and Shafer, 2005), which allows for there being only so many.
        rank = min(math.ceil(COVERAGE * (len(errors) + 1)), len(errors))
        return target.model_copy(update={"margin": float(errors[rank - 1])})
    return target
