"""The feature matrix's columns in three groups, which call for different treatment."""

from typing import NamedTuple

import numpy as np

from gcl_core.graph.graph import Graph

# A vector or a category is narrow up to this width, and so many narrow columns can each be looked at alone.
NARROW_WIDTH = 32
MAX_NUMBERS = 64


class ColumnGroups(NamedTuple):
    """A flag per column in each.

    Attributes:
        numbers: measurements, flags and small categories, and the summaries of edges' times and columns.
        content: words, tags, large categories and long vectors, of which no single column means much.
        roles: node types, and counts of edges.
    """

    numbers: np.ndarray
    content: np.ndarray
    roles: np.ndarray


def column_groups(graph: Graph) -> ColumnGroups:
    groups = ColumnGroups(*np.zeros((3, graph.num_features), bool))
    spec = graph.spec
    if spec is None:
        (groups.numbers if graph.num_features <= NARROW_WIDTH else groups.content)[:] = True
        return groups
    columns = [column for features in spec.nodes.values() for column in features.columns]
    is_narrow = [column.width <= NARROW_WIDTH and column.kind not in ("text", "tags") for column in columns]
    narrow = np.repeat(np.array(is_narrow, bool), [column.width for column in columns])
    narrow &= narrow.sum() <= MAX_NUMBERS
    groups.numbers[: len(narrow)] = narrow
    groups.content[: len(narrow)] = ~narrow
    groups.roles[len(narrow) : spec.own_width] = True
    start = spec.own_width
    for edge_type in spec.edges.values():
        stop = start + sum(len(scaler.centre) for scaler in edge_type.scalers)
        only_counts = not (edge_type.weight or edge_type.time or edge_type.columns)
        (groups.roles if only_counts else groups.numbers)[start:stop] = True
        start = stop
    return groups
