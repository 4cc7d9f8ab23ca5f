"""From a graph's tables to the graph."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy.sparse as sp

from gcl_core.data.edge_features import with_edge_features
from gcl_core.data.snapshots import graph_at, history_end
from gcl_core.data.timed_labels import with_labels_in_time
from gcl_core.errors import GclError
from gcl_core.graph.conventions import UNTYPED, Report
from gcl_core.graph.feature_spec import EdgeFeatures, FeatureSpec, NodeFeatures
from gcl_core.graph.graph import UNLABELLED, Features, Graph
from gcl_core.graph.relation import Relation
from gcl_core.tables.edge_tables import EdgeTable
from gcl_core.tables.linking import Linked, link
from gcl_core.tables.matching import matched_to_model, no_edges
from gcl_core.tables.node_tables import NodeTable, labelled_table, own_features
from gcl_core.tables.node_types import check_one_kind
from gcl_core.tables.opening import GraphTables, check_options_are_used
from gcl_core.tables.same_columns import other_columns
from gcl_core.tables.skeleton import Skeleton, read_skeleton
from gcl_core.tables.timing import Times


class Assembled(NamedTuple):
    """`rows` is what the tables say, before any row has met another: a graph with the nodes' own features, the labels
    as they were read, every row of every edge table as its `relations`, and an empty adjacency.
    """

    graph: Graph
    rows: Graph


def assemble(tables: GraphTables, spec: FeatureSpec | None = None, keep_texts: bool = True) -> Graph:
    """With a model's `spec`, features are prepared as they were in its training, and labels are not read."""
    if spec is None:
        return assemble_for_training(tables, keep_texts).graph
    check_options_are_used(tables, serving=True)
    return with_edge_features(_as_trained(matched_to_model(tables, spec), spec, partial=False))


def assemble_part(tables: GraphTables, spec: FeatureSpec) -> Graph:
    """What may be only a part of a model's known graph. It has `listed`, and not yet the features from its edges."""
    check_options_are_used(tables, serving=True)
    return _as_trained(matched_to_model(tables, spec, partial=True), spec, partial=True)


def assemble_for_training(tables: GraphTables, keep_texts: bool) -> Assembled:
    check_options_are_used(tables, serving=False)
    edges = {name: EdgeTable.for_training(opened) for name, opened in tables.edges.items()}
    skeleton = read_skeleton(tables, edges, least_nodes=2)
    labelled = labelled_table(skeleton.nodes)
    label_times = labelled.label_times() if labelled else None
    as_of = _as_of(skeleton, labelled, label_times)
    history = None if as_of is None else history_end(list(skeleton.relations.values()), as_of)
    if as_of is not None and history is None:
        raise GclError("Hardly any edge is as early as the labels' times, so there is nothing to learn from.")

    edge_types, relations = _learn_edges(skeleton, skeleton.cutoff if history is None else history)
    (first, *others) = edge_types.values()
    is_plain = not others and first.is_symmetric and not (first.time or first.columns)
    # Arrow and NumPy release the GIL, so the edges are joined while the nodes' columns are read.
    with ThreadPoolExecutor(1) as pool:
        linking = pool.submit(link, relations, edge_types, len(skeleton.ids), is_plain)
        if labelled and labelled.label:
            pool.submit(lambda: labelled.target)  # fills its cache; an error is raised again where it is read
        known_by = _known_by(skeleton, as_of)
        learnt = {name: table.learn_features(known_by) for name, table in skeleton.nodes.items()}

    _note_edges(skeleton, linked := linking.result())
    node_types = {name: learnt[name][0] if name in learnt else NodeFeatures(id=None) for name in skeleton.types}
    with_columns = [name for name, features in node_types.items() if features.columns]
    spec = FeatureSpec(
        nodes=node_types,
        edges={} if is_plain else linked.edge_types,
        repeats=first.repeats,
        plain_columns=other_columns(next(iter(tables.edges.values()))) if is_plain else [],
        roles=tables.roles,
        main_type=labelled.node_type.name if labelled else [*with_columns, *node_types][0],
        history_end=history,
    )
    rows = _rows(skeleton, spec, {name: x for name, (_, x) in learnt.items()}, relations, as_of)
    graph = replace(rows, adjacency=linked.adjacency, relations=linked.relations)
    if history is None:
        graph = with_edge_features(graph, learn=True)
    else:
        graph = with_edge_features(replace(graph, spec=graph_at(graph, history, learn=True)[0].spec))
    if main := skeleton.nodes.get(spec.main_type):
        graph, rows = main.add_labels(graph), main.add_labels(rows)
        graph = main.in_time(graph, label_times) if label_times else graph
    texts = {name: table.texts(node_types[name]) for name, table in skeleton.nodes.items()} if keep_texts else {}
    texts = {name: columns for name, columns in texts.items() if columns.num_columns}
    return Assembled(
        replace(graph, texts=texts, report=_report(tables, skeleton, spec)), replace(rows, spec=graph.spec)
    )


def _learn_edges(skeleton: Skeleton, last_time: float | None) -> tuple[dict[str, EdgeFeatures], dict[str, Relation]]:
    edge_types, relations = {}, {}
    for name, table in skeleton.edges.items():
        edge_types[name], relations[name] = table.learn_columns(skeleton.relations[name], last_time)
        if UNTYPED in skeleton.types:
            ends = table.entry.source, table.entry.target
            check_one_kind(table.table, ends, relations[name].source, relations[name].target, skeleton.ids)
    return edge_types, relations


def _known_by(skeleton: Skeleton, as_of: np.ndarray | None) -> np.ndarray | None:
    """Per node, the date after which nothing may reach it. None if no dates set such a limit."""
    dated = any(edges.times and edges.times.dated for edges in skeleton.edges.values())
    if not dated or (as_of is None and skeleton.cutoff is None):
        return None
    cutoff = np.full(len(skeleton.ids), np.inf if skeleton.cutoff is None else skeleton.cutoff)
    return cutoff if as_of is None else np.minimum(as_of, cutoff)


def _as_trained(tables: GraphTables, spec: FeatureSpec, partial: bool) -> Graph:
    rows, skeleton = _rows_as_trained(tables, spec, partial, least_nodes=1)
    linked = _linked_as_trained(rows, spec)
    _note_edges(skeleton, linked)
    return replace(rows, adjacency=linked.adjacency, relations=linked.relations, report=_report(tables, skeleton, None))


def labelled_rows(tables: GraphTables, spec: FeatureSpec, partial: bool) -> Graph:
    """The `Assembled.rows` of tables that are matched to a model, with its preparation and their own labels."""
    rows, skeleton = _rows_as_trained(tables, spec, partial, least_nodes=0 if partial else 2)
    if main := skeleton.nodes.get(spec.main_type):
        rows = main.add_labels(rows)
        main.check_label_times(rows)
    return replace(rows, report=_report(tables, skeleton, None))


def graph_of_rows(rows: Graph, spec: FeatureSpec) -> Graph:
    """From `labelled_rows` of a whole graph."""
    linked = _linked_as_trained(rows, spec)
    graph = with_edge_features(replace(rows, adjacency=linked.adjacency, relations=linked.relations, spec=spec))
    return graph if graph.as_of is None else with_labels_in_time(graph)[0]


def _rows_as_trained(tables: GraphTables, spec: FeatureSpec, partial: bool, least_nodes: int) -> tuple[Graph, Skeleton]:
    timed = tables.columns.cutoff is not None
    edges = {name: EdgeTable.for_model(opened, spec.edges.get(name), timed) for name, opened in tables.edges.items()}
    skeleton = read_skeleton(tables, edges, least_nodes, partial)
    main = skeleton.nodes.get(spec.main_type)
    label_times = main.label_times() if main and spec.history_end is not None else None
    if main and label_times:
        main.lines[label_times.column] = "each node is embedded as it was at this time"
    relations = {name: table.encode_columns(skeleton.relations[name]) for name, table in skeleton.edges.items()}
    relations |= {name: no_edges(features) for name, features in spec.edges.items() if name not in relations}
    blocks = {name: table.apply_features(spec.nodes[name], spec) for name, table in skeleton.nodes.items()}
    rows = _rows(skeleton, spec, blocks, relations, _as_of(skeleton, main, label_times))
    listed = np.zeros(rows.num_nodes, bool)
    for table in skeleton.nodes.values():
        listed[table.node_type.rows] = table.is_listed
    return replace(rows, listed=listed if partial else None), skeleton


def _linked_as_trained(rows: Graph, spec: FeatureSpec) -> Linked:
    edge_types = spec.edges or dict.fromkeys(rows.relations, EdgeFeatures(repeats=spec.repeats))
    return link(rows.relations, edge_types, rows.num_nodes, is_plain=not spec.edges)


def _rows(
    skeleton: Skeleton,
    spec: FeatureSpec,
    blocks: dict[str, Features | None],
    relations: dict[str, Relation],
    as_of: np.ndarray | None,
) -> Graph:
    """As yet without labels."""
    count = len(skeleton.ids)
    return Graph(
        x=own_features(blocks, skeleton.types, spec, count),
        adjacency=sp.csr_array((count, count), dtype=np.float32),
        labels=np.full(count, UNLABELLED),
        ids=skeleton.ids,
        input_order=skeleton.input_order,
        spec=spec,
        types=() if UNTYPED in skeleton.types else tuple(skeleton.types.values()),
        relations=relations,
        cutoff=skeleton.cutoff,
        as_of=as_of,
    )


def _as_of(skeleton: Skeleton, nodes: NodeTable | None, times: Times | None) -> np.ndarray | None:
    if nodes is None or times is None:
        return None
    table = nodes.opened.table
    if np.isnan(times.values).all():
        raise GclError(f"{table.name}, column {times.column!r} is empty. Every label needs its time.")
    edge_times = [edges.times for edges in skeleton.edges.values() if edges.times]
    if not edge_times:
        raise GclError(
            f"The labels have times, but the edges have none. Name their column, with {table.option(time='NAME')}."
        )
    if edge_times[0].dated != times.dated:
        wanted = "dates" if edge_times[0].dated else "plain numbers"
        raise GclError(f"{table.name}, column {times.column!r} must hold {wanted}, as the edges' times do.")
    as_of = np.full(len(skeleton.ids), np.inf)
    as_of[nodes.node_type.rows] = np.where(np.isnan(times.values), np.inf, times.values)
    return as_of


def _note_edges(skeleton: Skeleton, linked: Linked) -> None:
    for name, table in skeleton.edges.items():
        table.lines[f"{table.entry.source}, {table.entry.target}"] = linked.lines[name]


def _report(tables: GraphTables, skeleton: Skeleton, learnt: FeatureSpec | None) -> Report:
    report: Report = {}
    parts = [(nodes.opened.table, nodes.lines, name) for name, nodes in skeleton.nodes.items()]
    parts += [(edges.table, edges.lines, name) for name, edges in skeleton.edges.items()]
    for table, lines, name in parts:
        places = {column: place for place, column in enumerate(table.columns)}
        ordered = dict(sorted(lines.items(), key=lambda line: places.get(line[0], -1)))
        skipped = {"(skipped)": "; ".join(dict.fromkeys(table.remarks))} if table.remarks else {}
        report[f"{table.name} ({name})" if table.name in report else table.name] = ordered | skipped
    unlisted = [node_type for node_type in skeleton.types.values() if not node_type.listed]
    others = {t.name or "ids": f"{t.stop - t.start:,} nodes, from the edges" for t in unlisted}
    if learnt and learnt.structural:
        others["(features)"] = "none, so the embeddings come from the edges alone"
    return report | ({"Nodes": others} if others else {}) | tables.report
