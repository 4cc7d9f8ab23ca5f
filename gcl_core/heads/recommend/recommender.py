"""Candidates from walks and positions, put in order by a ranker: see docs/recommend.md.

Only the ranker is kept. All that is known of the nodes comes from the graph that it is given.
"""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import torch
import torch.nn.functional as F
from torch import Tensor

from gcl_core.compute.devices import CPU
from gcl_core.compute.linalg import SAMPLE_ROWS, compute_principal_components, sample_indices
from gcl_core.compute.matmul import matmul
from gcl_core.compute.runtime import RandomStream, Runtime
from gcl_core.compute.spill import make_slices
from gcl_core.errors import GclError
from gcl_core.evaluation.outcomes import RECALL, Outcomes, preferring
from gcl_core.graph.graph import Graph
from gcl_core.heads.recommend.candidates import NONE, Candidates, Pairs, entries
from gcl_core.heads.recommend.edges import Edges, chosen_edge_type
from gcl_core.heads.recommend.ranker import Ranker
from gcl_core.heads.recommend.scoring import list_metrics, plain_lists
from gcl_core.ops.tensors import to_dense_tensor, to_operand
from gcl_core.serving.model_folder import RECOMMENDER, RECOMMENDER_WEIGHTS
from gcl_core.training.weights import load_weights, save_weights

FEATURE_AXES = 64
MAX_K = 1000
# The ranker learns from the hidden edges of about so many sources, hiding anew up to so many times.
TRAINING_SOURCES = 4000
MAX_HIDINGS = 3
# The seed of the hiding that is reported on. Those that the ranker learns from follow it.
TEST_HIDING = 0
SCORED_SOURCES = 4000
MIN_SCORED_SOURCES = 5
# Sources x k.
BATCH = 2**15


class Lists(NamedTuple):
    """A row for each source, best first, with NONE where it has no more candidates."""

    sources: np.ndarray
    candidates: np.ndarray
    scores: np.ndarray


@dataclass(frozen=True)
class Recommender:
    edge_type: str
    ranker: Ranker
    seed: int
    # How many its run listed for each source.
    k: int = 0

    @classmethod
    def fit(cls, graph: Graph, edge_type: str, runtime: Runtime) -> Recommender:
        """Without the edges that `score` hides."""
        edge_type = chosen_edge_type(graph, edge_type)
        edges = Edges.of(graph, edge_type)
        if not len(edges.own):
            raise GclError("There are no edges to learn recommendations from.")
        seen, _ = edges.hiding(TEST_HIDING)
        return cls(edge_type, _trained_ranker(seen, _unit_features(graph), runtime), runtime.seed)

    def score(
        self, graph: Graph, k: int, runtime: Runtime, again: np.ndarray | None = None
    ) -> tuple[dict[str, float], Outcomes | None]:
        """Recall and NDCG at `k` on hidden edges of its training graph, beside the plain lists'. Empty if too few.

        Where only some sources are scored, those that an earlier model was are taken `again`.
        """
        seen, tested = Edges.of(graph, self.edge_type).hiding(TEST_HIDING)
        if len(sources := _with_edges(tested, SCORED_SOURCES, again)) < MIN_SCORED_SOURCES:
            return {}, None
        own = np.vstack([batch.candidates for batch in self._lists(seen, _unit_features(graph), sources, k, runtime)])
        lists = {"": own} | {f"{name}_": plain for name, plain in plain_lists(seen, sources, own.shape[1]).items()}
        hidden = tested.known[sources]
        scores = {prefix + name: each for prefix in lists for name, each in list_metrics(lists[prefix], hidden).items()}
        outcomes = Outcomes(RECALL, sources, np.diff(hidden.indptr), scores[RECALL])
        return {name: float(each.mean()) for name, each in scores.items()}, outcomes

    def recommend(
        self, graph: Graph, k: int, runtime: Runtime, sources: np.ndarray | None = None
    ) -> Iterator[pa.Table]:
        """`recommendations.parquet` in pieces. By default for every node of the source type, in the input's order."""
        edges = Edges.of(graph, self.edge_type)
        if sources is None:
            sources = graph.to_input_order(np.arange(graph.num_nodes))[edges.sources]
        for batch in self._lists(edges, _unit_features(graph), sources, k, runtime):
            rows, places = np.nonzero(batch.candidates != NONE)
            yield pa.table(
                {
                    "node_id": graph.node_ids.take(batch.sources[rows]),
                    "rank": places + 1,
                    "candidate_id": graph.node_ids.take(batch.candidates[rows, places]),
                    "score": batch.scores[rows, places],
                }
            )

    @torch.no_grad()
    def _lists(
        self, edges: Edges, features: Tensor | None, sources: np.ndarray, k: int, runtime: Runtime
    ) -> Iterator[Lists]:
        k = min(k, edges.targets.stop - edges.targets.start)
        if k > MAX_K:
            raise GclError(f"At most {MAX_K:,} candidates can be recommended for a node, not {k:,}.")
        candidates = Candidates(edges, features, sources, k, runtime.without_progress())
        ranker = self.ranker.to(candidates.runtime.device)
        for batch in make_slices(len(sources), BATCH // max(k, 20)):
            pairs = candidates(sources[batch])
            log_probabilities, indices = ranker(pairs).topk(k)
            best = pairs.candidates.gather(1, indices)
            yield Lists(sources[batch], best.cpu().numpy(), log_probabilities.exp().cpu().numpy())
            runtime.progress(batch.stop, len(sources))

    def save(self, folder: Path) -> None:
        (folder / RECOMMENDER).write_text(
            json.dumps({"edge_type": self.edge_type, "inputs": len(self.ranker.mean), "seed": self.seed, "k": self.k})
        )
        save_weights(self.ranker, folder / RECOMMENDER_WEIGHTS)

    @classmethod
    def load(cls, folder: Path) -> Recommender:
        description = json.loads((folder / RECOMMENDER).read_bytes())
        ranker = Ranker(description["inputs"])
        load_weights(ranker, folder / RECOMMENDER_WEIGHTS)
        return cls(description["edge_type"], ranker, description["seed"], description.get("k", 0))


def _trained_ranker(edges: Edges, features: Tensor | None, runtime: Runtime) -> Ranker:
    batches, shares = [], []
    for seed in range(TEST_HIDING + 1, TEST_HIDING + 1 + MAX_HIDINGS):
        rest, hidden = edges.hiding(seed)
        sources = _with_edges(hidden, TRAINING_SOURCES)
        # Even with nothing to learn from, one source shows what the evidence is.
        sources = sources if len(sources) else np.array([edges.sources.start])
        batches.append(pairs := Candidates(rest, features, sources, 1, runtime.without_progress())(sources))
        own = hidden.known[sources]
        counts = np.diff(own.indptr).clip(min=1)[:, None]
        shares.append(torch.from_numpy(entries(own, pairs.candidates.cpu().numpy()) / counts).float())
        runtime.progress(seed, MAX_HIDINGS)
        if sum(map(len, shares)) >= TRAINING_SOURCES:
            break
    with runtime.use_seed(RandomStream.TRAINING):
        ranker = Ranker(pairs.evidence.shape[2]).to(runtime.device)
        candidates, evidence, base = ([*map(runtime.to_device, parts)] for parts in zip(*batches, strict=True))
        all_pairs = Pairs(_stacked(candidates, NONE), _stacked(evidence), _stacked(base))
        ranker.fit(all_pairs, runtime.to_device(_stacked(shares)))
    return ranker


def _stacked(parts: Sequence[Tensor], filler: float = 0) -> Tensor:
    """Batches differ in their number of places."""
    places = max(part.shape[1] for part in parts)
    return torch.cat(
        [F.pad(part, (0, 0) * (part.ndim - 2) + (0, places - part.shape[1]), value=filler) for part in parts]
    )


def _with_edges(edges: Edges, at_most: int, preferred: np.ndarray | None = None) -> np.ndarray:
    sources = np.flatnonzero(np.diff(edges.known.indptr))
    sample = sources[sample_indices(len(sources), at_most)]
    if preferred is None:
        return sample
    return np.sort(preferring(np.union1d(sample, np.intersect1d(sources, preferred)), preferred)[:at_most])


def _unit_features(graph: Graph) -> Tensor | None:
    """The nodes' own columns on their principal axes. Those from the edges would give hidden ones away."""
    if graph.spec and graph.spec.structural:
        return None
    x = graph.x[:, : graph.spec.own_width - graph.spec.flags] if graph.spec else graph.x
    sample = to_dense_tensor(x[sample_indices(graph.num_nodes, SAMPLE_ROWS)], CPU)
    axes, _ = compute_principal_components(sample - sample.mean(0), FEATURE_AXES)
    return F.normalize(matmul(to_operand(x, CPU), axes) - sample.mean(0) @ axes)
