"""The features that come from the edges. They are made again whenever edges are kept out, or would give those away."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gcl_core.compute import spill
from gcl_core.compute.sparse import concat_sparse_columns, to_compact_csr
from gcl_core.compute.threads import make_executor
from gcl_core.data.summaries import half_lives_of, summarise
from gcl_core.graph.column_spec import Scaler
from gcl_core.graph.feature_spec import EdgeFeatures, Signatures
from gcl_core.graph.graph import Features, Graph
from gcl_core.graph.relation import Relation
from gcl_core.tables.scaling import apply_scaler, learn_scales


class Block(NamedTuple):
    """Some columns of the features. They are zero outside the `rows`."""

    rows: slice
    values: Features


def joined(blocks: list[Block], nodes: int) -> Features:
    """Sparse if any block is."""
    if len(blocks) == 1 and blocks[0].values.shape[0] == nodes:
        return blocks[0].values
    if any(sp.issparse(block.values) for block in blocks):
        return to_compact_csr(concat_sparse_columns([_padded(block, nodes) for block in blocks]))
    ends = np.cumsum([0, *(block.values.shape[1] for block in blocks)])
    x = spill.allocate_array((nodes, ends[-1]))
    if any(block.values.shape[0] < nodes for block in blocks):
        x.fill(0)

    def place(index: int) -> None:
        x[blocks[index].rows, ends[index] : ends[index + 1]] = blocks[index].values

    with make_executor(nodes, 2) as pool:
        list(pool.map(place, range(len(blocks))))
    return x


def _padded(block: Block, nodes: int) -> sp.csr_array:
    values = concat_sparse_columns([block.values])
    starts = np.pad(values.indptr, (block.rows.start, nodes - block.rows.stop), "edge")
    return sp.csr_array((values.data, values.indices, starts), shape=(nodes, values.shape[1]))


def widened(x: Features, width: int, start: int = 0) -> Features:
    """With columns of zeros around it."""
    if isinstance(x, np.ndarray):
        return x if x.shape[1] == width else np.pad(x, ((0, 0), (start, width - start - x.shape[1])))
    return to_compact_csr(sp.csr_array((x.data, x.indices + start, x.indptr), shape=(x.shape[0], width)))


def with_edge_features(graph: Graph, learn: bool = False) -> Graph:
    """Only the own columns of `graph.x` are kept. With `learn`, the half-lives and scales are this graph's."""
    spec = graph.spec
    if spec is None or not (spec.edges or spec.structural):
        return graph
    everyone = slice(0, graph.num_nodes)
    blocks = [Block(everyone, graph.x[:, : spec.own_width])] if spec.own_width else []
    edge_types = {}
    for name, features in spec.edges.items():
        edge_types[name], sides = _summaries(graph, graph.relations[name], features, learn)
        blocks += sides
    learnt: dict[str, object] = {"edges": edge_types}
    if spec.signatures:
        values, learnt["signatures"] = _signatures(graph, spec.signatures)
        blocks.append(Block(everyone, values))
    if spec.structural:
        blocks.append(Block(everyone, _log_degree(graph)))
    return replace(graph, x=joined(blocks, graph.num_nodes), spec=spec.model_copy(update=learnt))


def latest_time(graph: Graph) -> float:
    if graph.cutoff is not None:
        return graph.cutoff
    times = [relation.time for relation in graph.relations.values() if relation.time is not None]
    return max((float(time.max()) for time in times if len(time)), default=0.0)


def _summaries(
    graph: Graph, relation: Relation, features: EdgeFeatures, learn: bool
) -> tuple[EdgeFeatures, list[Block]]:
    """A block for the sources and one for the targets, or just one if those play the same part."""
    half_lives = half_lives_of(relation.time) if learn and relation.time is not None else features.half_lives
    latest = latest_time(graph)
    now = latest if graph.as_of is None else np.where(np.isinf(graph.as_of), latest, graph.as_of)
    sides = [(relation, features.source_type), (relation.reverse(), features.target_type)]
    if features.is_symmetric:
        sides = [(relation.symmetrize(), features.source_type)]

    def side(index: int) -> tuple[Scaler, Block]:
        rows = graph.get_type_rows(sides[index][1])
        logarithms, statistics = summarise(sides[index][0], rows, now, half_lives)
        if learn:
            scaler = Scaler.from_scales(learn_scales(logarithms, robust=False) + learn_scales(statistics))
        else:
            scaler = features.scalers[index]
        return scaler, Block(rows, apply_scaler(scaler, np.hstack([logarithms, statistics]))[0])

    # NumPy releases the GIL.
    with make_executor(len(relation), len(sides)) as pool:
        scalers, blocks = zip(*pool.map(side, range(len(sides))), strict=True)
    return features.model_copy(update={"half_lives": half_lives, "scalers": list(scalers)}), list(blocks)


def _log_degree(graph: Graph) -> np.ndarray:
    if graph.as_of is not None:
        # It would count later edges. Each snapshot has its own.
        return np.zeros((graph.num_nodes, 1), np.float32)
    return np.log1p(np.diff(graph.adjacency.indptr), dtype=np.float32)[:, None]


def _signatures(graph: Graph, learnt: Signatures) -> tuple[np.ndarray, Signatures]:
    from gcl_core.compute.runtime import get_active_runtime
    from gcl_core.data import signatures  # needs pandas and PyTorch, unlike the rest

    if graph.as_of is not None:
        # They would carry later edges. Each snapshot has its own.
        return np.zeros((graph.num_nodes, signatures.WIDTH), np.float32), learnt
    runtime = get_active_runtime()
    values, centres = signatures.signatures(graph, runtime, learnt.centres)
    host_values = runtime.to_host(values.materialize(runtime)).numpy()
    return host_values, Signatures(centres=centres) if learnt.centres == [] else learnt
