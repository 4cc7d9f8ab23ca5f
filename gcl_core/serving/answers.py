"""A model's predictions for the nodes of any graph. Every interface comes here, and so gives the same."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from gcl_core.compute.runtime import Runtime
from gcl_core.data.edge_features import latest_time, with_edge_features
from gcl_core.data.merging import appended
from gcl_core.data.snapshots import graph_at
from gcl_core.errors import GclError
from gcl_core.graph.aggregation_cache import CacheReader, CacheRecorder
from gcl_core.graph.conventions import Report
from gcl_core.graph.graph import Graph
from gcl_core.heads.predict.predictor import Predictor
from gcl_core.methods.known_nodes import UNKNOWN
from gcl_core.serving.known_graph import KnownGraph

if TYPE_CHECKING:
    from gcl_core.model import Model

# More new nodes than this would change their neighbours' surroundings too much to be placed one by one.
MAX_ARRIVALS = 1000


class Recorded(NamedTuple):
    """One pass over the known graph, with all its edges."""

    graph: Graph
    z: Tensor
    recording: CacheRecorder
    degree: np.ndarray
    strength: np.ndarray
    latest: float


class Answer(NamedTuple):
    logits: Tensor
    report: Report


class Answers:
    def __init__(self, model: Model, predictor: Predictor, known: KnownGraph) -> None:
        self.model = model
        self.predictor = predictor
        self.known = known

    def prepare(self) -> None:
        """Makes the passes over the known graph that the first request would otherwise wait for."""
        _ = self.known.nodes.index
        if self.model.encoder.embeds_parts:
            _ = self._recorded
        _ = self._known_logits

    def of_known(self, rows: np.ndarray) -> Tensor:
        return self._known_logits[torch.from_numpy(rows - self.known.graph.main_rows.start)]

    def table_for(self, given: Graph) -> tuple[pa.Table, Report]:
        if not len(nodes := given.requested_nodes):
            raise GclError(f"This graph has no nodes of the type {self.model.preparation.main_type} to predict for.")
        logits, report = self.of(given, nodes)
        return self.predictor.table(given.node_ids.take(nodes), logits), report

    def of(self, given: Graph, nodes: np.ndarray, trusting: bool = False) -> Answer:
        """For those nodes of a graph that is whole, or that adds to the known one. See `KnownGraph.match`."""
        match = self.known.match(given, trusting)
        rows = match.rows
        if match.is_whole or not self._only_arrivals(given, rows, nodes):
            graph, places = self.known.whole(given, match)
            return Answer(self._embed_and_predict(graph, places[nodes])[1], self.model.report(graph))
        logits = torch.empty(len(nodes), len(self.predictor.target.prior))
        is_new = rows[nodes] == UNKNOWN
        if is_new.any():
            logits[is_new] = self._of_arrivals(self._recorded, given, rows, nodes[is_new])
        if not is_new.all():
            logits[~is_new] = self.of_known(rows[nodes[~is_new]])
        return Answer(logits, {})

    def _only_arrivals(self, given: Graph, rows: np.ndarray, nodes: np.ndarray) -> bool:
        """Whether it brings a few new nodes with their edges, and changes nothing of the known nodes asked for."""
        is_known = rows != UNKNOWN
        arrivals = np.count_nonzero(~is_known)
        if given.as_of is not None or given.cutoff is not None:
            return False
        if arrivals > (MAX_ARRIVALS if self.model.encoder.embeds_parts else 0):
            return False
        has_edges, known_neighbours = np.diff(given.adjacency.indptr) > 0, given.adjacency @ is_known
        changes_known = known_neighbours[is_known].any() or has_edges[nodes[is_known[nodes]]].any()
        return not (changes_known or self.known.has_other_columns(given, rows))

    @torch.inference_mode()
    def _of_arrivals(self, recorded: Recorded, given: Graph, rows: np.ndarray, nodes: np.ndarray) -> Tensor:
        """Their neighbours' surroundings come from the record; see `graph/aggregation_cache.py`."""
        is_known = rows != UNKNOWN
        part = with_edge_features(replace(given, cutoff=max(recorded.latest, latest_time(given))))
        places = np.where(is_known, rows, 0)
        # A known node has the features of the record, and a new one those that it came with.
        origin = np.arange(len(rows)) + len(rows) * ~is_known
        part = replace(self.known.with_labels(part, rows), x=appended(recorded.graph.x[places], part.x)[origin])

        old_strength = recorded.strength[places] * is_known
        old_fraction = old_strength / (old_strength + part.adjacency.sum(axis=1)).clip(min=1e-30)
        per_node = dict(
            rows=places, is_known=is_known, old_degree=recorded.degree[places] * is_known, old_fraction=old_fraction
        )
        replay = CacheReader(
            recorded.recording, **{name: torch.from_numpy(values) for name, values in per_node.items()}
        )
        return self._embed_and_predict(replace(part, aggregation_cache=replay), nodes)[1]

    @cached_property
    def _recorded(self) -> Recorded:
        known, recording = self.known.graph, CacheRecorder()
        graph = replace(known if known.as_of is None else graph_at(known, np.inf)[0], aggregation_cache=recording)
        # Asking for any one node records the predictor's means too.
        z, _ = self._embed_and_predict(graph, np.array([graph.main_rows.start]))
        degree = np.diff(graph.adjacency.indptr).astype(np.float32)
        return Recorded(graph, z, recording, degree, graph.adjacency.sum(axis=1), latest_time(known))

    @cached_property
    def _known_logits(self) -> Tensor:
        graph = self.known.graph
        # The record has the same embeddings, but takes memory that only new nodes are worth.
        is_recorded = "_recorded" in vars(self) and graph.as_of is None
        nodes = np.arange(graph.num_nodes)[graph.main_rows]
        return self._embed_and_predict(graph, nodes, self._recorded.z if is_recorded else None)[1]

    def _embed_and_predict(self, graph: Graph, nodes: np.ndarray, z: Tensor | None = None) -> tuple[Tensor, Tensor]:
        """Return the embeddings `z` of all nodes, and the logits of `nodes`. Both use one upload of the graph."""

        def compute(runtime: Runtime) -> tuple[Tensor, Tensor]:
            if graph.aggregation_cache:
                graph.aggregation_cache.rewind()
            embeddings = self.model.embed_prepared(graph, runtime) if z is None else z
            return embeddings, self.predictor.logits(embeddings, graph, nodes, runtime)

        return self.model.runtime.run(compute)
