"""A model's recommendations for the nodes of any graph."""

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from gcl_core.compute.runtime import Runtime
from gcl_core.data.merging import Merged
from gcl_core.errors import GclError
from gcl_core.graph.graph import Graph
from gcl_core.heads.recommend.edges import chosen_edge_type, source_type
from gcl_core.heads.recommend.recommender import Recommender
from gcl_core.tables.arrow import as_text, positions

if TYPE_CHECKING:
    from gcl_core.model import Model


def recommendations(model: Model, given: Graph | None, ids: Any, k: int, edge_type: str) -> Iterator[pa.Table]:
    """In pieces. The arguments are those of `Model.recommend`."""
    if k < 1:
        raise GclError(f"k must be at least 1, not {k}.")
    asked, (graph, places) = _whole(model, given)
    recommender = model.recommender
    edge_type = chosen_edge_type(graph, edge_type or (recommender.edge_type if recommender else ""))
    node_type = source_type(graph, edge_type)
    if ids is None:
        in_input_order = asked.to_input_order(np.arange(asked.num_nodes))
        sources = places[in_input_order[asked.get_type_rows(node_type)]]
    else:
        sources = _find(
            graph, node_type, list(ids) if isinstance(ids, Iterable) and not isinstance(ids, str) else [ids]
        )
    if not len(sources):
        raise GclError(f"There are no {node_type or 'such'} nodes to recommend for.")
    if recommender is None or recommender.edge_type != edge_type:
        recommender = Recommender.fit(graph, edge_type, model.runtime)
    return recommender.recommend(graph, k, Runtime(recommender.seed, model.encoder.device), sources)


def _whole(model: Model, given: Graph | None) -> tuple[Graph, Merged]:
    if given:
        return given, model.completed(given)
    if model.known is None:
        raise GclError("This model does not hold its graph. Give the graph too.")
    graph = model.known.graph
    return graph, Merged(graph, np.arange(graph.num_nodes))


def _find(graph: Graph, node_type: str, ids: list[Any]) -> np.ndarray:
    rows = graph.get_type_rows(node_type)
    known = as_text(graph.node_ids[rows])
    # `gcl nearest` takes `type:id`.
    plain, bare = (
        positions(pa.array([str(own).removeprefix(prefix) for own in ids], known.type), known)
        for prefix in ("", f"{node_type}:")
    )
    places = np.where(plain < 0, bare, plain)
    if len(missing := np.flatnonzero(places < 0)):
        example = graph.node_ids[rows.start].as_py()
        raise GclError(f"There is no {node_type or 'node'} {ids[missing[0]]!r}. Their ids look like {example!r}.")
    return rows.start + places
