"""Which columns and types of edge matter: how much worse validation gets when each is shuffled among the nodes.

The embeddings mix all of them, and would hide any one. So this blends only the trees and the nearby labels.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gcl_core.heads.predict.aggregates import Origin
from gcl_core.heads.predict.blend import blend_weights, blended
from gcl_core.heads.predict.folds import Folds
from gcl_core.heads.predict.target import Target
from gcl_core.heads.predict.trees import Trees

TREES = "trees"
# Of all that the blend gains over the prior.
LEAST_SHARE = 0.02
MAX_SHUFFLED = 12
# More than a blend would gain on noise.
NOISE_PER_MEMBER = 3
# Where there is one type of edge, all that comes from the edges alone is ranked beside the columns.
THE_EDGES = "(the edges)"


class Importance(NamedTuple):
    """By name, largest first: each one's share of the loss that shuffling adds."""

    columns: dict[str, float]
    edge_types: dict[str, float]


def measure_importance(
    trees: Trees | None,
    x: np.ndarray,
    origins: list[tuple[Origin, str | None]],
    labels: dict[str, Tensor],
    label_edge_types: dict[str, str],
    truth: Tensor,
    folds: Folds,
    target: Target,
) -> Importance:
    """Of the validated nodes. Each column of `x` has its origin, and the type of edge that it is averaged over."""

    def members_of(x: np.ndarray) -> dict[str, Tensor]:
        return {TREES: target.floored(trees.predict_out_of_fold(x, folds, target))} if trees else {}

    def loss(members: dict[str, Tensor], weights: dict[str, float]) -> float:
        return float(target.loss(blended(members, weights, target, len(truth)), truth))

    members = labels | members_of(x)
    weights = blend_weights(members, truth, target)
    least = loss(members, weights)
    gain = loss({}, blend_weights({}, truth, target)) - least
    if gain < NOISE_PER_MEMBER * len(members):
        return Importance({}, {})
    order = np.random.default_rng(0).permutation(len(truth))

    def shares(places: dict[str, list[int]], with_labels: bool) -> dict[str, float]:
        found = {}
        for name, columns in places.items():
            shuffled = x.copy()
            shuffled[:, columns] = x[order][:, columns]
            own = [
                member
                for member, edge_type in label_edge_types.items()
                if name == THE_EDGES or (with_labels and edge_type == name)
            ]
            changed = members_of(shuffled) | {member: labels[member][torch.from_numpy(order)] for member in own}
            found[name] = (loss(members | changed, weights) - least) / gain
        ranked = sorted(found.items(), key=lambda entry: -entry[1])
        ranked = [(name, added) for name, added in ranked if added >= LEAST_SHARE]
        return {name: round(added / sum(dict(ranked).values()), 3) for name, added in ranked}

    by_column, by_edge_type = defaultdict(list), defaultdict(list)
    for place, (origin, averaged_over) in enumerate(origins):
        if origin.column:
            by_column[origin.column].append(place)
        for edge_type in {origin.edge_type, averaged_over} - {None}:
            by_edge_type[str(edge_type)].append(place)
    # Shuffling costs a pass through the trees, so only the columns that they gain most from are tried.
    gains = trees.get_split_gains() if trees else np.zeros(len(origins))
    likeliest = sorted(by_column, key=lambda name: -gains[by_column[name]].sum())[: MAX_SHUFFLED if trees else 0]
    columns = {name: by_column[name] for name in likeliest}
    if len(by_edge_type) < 2:
        columns[THE_EDGES] = [place for place, (origin, _) in enumerate(origins) if not origin.column]
    return Importance(
        shares(columns, False),
        shares(by_edge_type, True) if len(by_edge_type) > 1 else {},
    )
