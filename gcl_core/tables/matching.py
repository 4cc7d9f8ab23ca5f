"""New tables beside a trained model: which of its types each one is."""

from dataclasses import replace
from typing import Any

import numpy as np
import scipy.sparse as sp

from gcl_core.errors import GclError
from gcl_core.graph.feature_spec import EdgeFeatures, FeatureSpec
from gcl_core.graph.relation import Relation
from gcl_core.tables.encoding import TERM_KINDS
from gcl_core.tables.layout import Columns, checked_columns
from gcl_core.tables.notes import UNUSED
from gcl_core.tables.opening import GraphTables


def columns_for(spec: FeatureSpec, named: dict[str, Any]) -> Columns:
    """The options of the model's training, and over them those `named` now."""
    roles = dict(spec.roles)
    if len(spec.edges) == 1 and len(spec.nodes) == 2:
        (edges,) = spec.edges.values()
        roles = {"source_type": edges.source_type, "target_type": edges.target_type} | roles
    if len(spec.edges) == 1:
        roles = next(iter(spec.edges.values())).model_dump(include={"source", "target"}, exclude_defaults=True) | roles
    kinds = roles.get("kinds", {}) | named.get("kinds", {})
    return checked_columns(roles | named | {"kinds": kinds})


def matched_to_model(tables: GraphTables, spec: FeatureSpec, partial: bool = False) -> GraphTables:
    """Under the model's names. Where it has just one type of node or of edge, the name does not matter."""
    if len(tables.nodes) == 1 == len(spec.nodes):
        ((only, _),) = spec.nodes.items()
        ends = {"source_type": only, "target_type": only}
        edges = {name: replace(o, entry=o.entry.model_copy(update=ends)) for name, o in tables.edges.items()}
        tables = replace(tables, nodes={only: next(iter(tables.nodes.values()))}, edges=edges)
    if len(tables.edges) == 1 == len(spec.edges):
        tables = replace(tables, edges={next(iter(spec.edges)): next(iter(tables.edges.values()))})

    for name, opened in tables.nodes.items():
        if name not in spec.nodes:
            known = ", ".join(filter(None, spec.nodes)) or "one, which has no name"
            found = f"the type {name}" if name else "no types; describe them in a graph.yaml"
            raise GclError(f"The model's node types are {known}, but these nodes have {found}.")
        if opened is None and not partial and (columns := spec.nodes[name].columns):
            named = ", ".join(column.name for column in columns[:10])
            raise GclError(f"The model needs a table of the {name or 'graph'}'s nodes, with the columns {named}.")
    if not spec.edges and len(tables.edges) > 1:
        raise GclError(f"The model was trained on one type of edge, but these are {len(tables.edges)}.")
    for name, edges_table in tables.edges.items() if spec.edges else ():
        if name not in spec.edges:
            raise GclError(f"The model's edge types are {', '.join(spec.edges)}, and not {name}.")
        trained, entry = spec.edges[name], edges_table.entry
        if (entry.source_type, entry.target_type) != (trained.source_type, trained.target_type):
            raise GclError(f"In the model, {name} goes from {trained.source_type} to {trained.target_type}.")
    absent = {name: f"{UNUSED}, since this graph has no such table" for name in spec.edges if name not in tables.edges}
    for name, edges_table in tables.edges.items():
        if edges_table.entry.directed and spec.edges.get(name, EdgeFeatures()).is_symmetric:
            absent[f"the direction of {name}"] = f"{UNUSED}, since the model was trained without it"
    return replace(tables, report=tables.report | ({"The model's edge types": absent} if absent else {}))


def no_edges(features: EdgeFeatures) -> Relation:
    """A relation with every part that the model expects, and no rows."""
    terms = sum(column.width for column in features.columns if column.kind in TERM_KINDS)
    numbers = sum(column.width for column in features.columns) - terms
    return Relation(
        source=np.zeros(0, np.int32),
        target=np.zeros(0, np.int32),
        weight=np.zeros(0, np.float32) if features.weight else None,
        time=np.zeros(0) if features.time else None,
        values=np.zeros((0, numbers), np.float32) if numbers else None,
        terms=sp.csr_array((0, terms), dtype=np.float32) if terms else None,
    )
