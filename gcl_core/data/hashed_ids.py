"""Node ids as 64-bit numbers that are the same in every graph and on every machine."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gcl_core.compute.spill import make_slices
from gcl_core.graph.graph import Graph

# Each becomes a Python string.
IDS_AT_ONCE = 2**17


def hashed_ids(graph: Graph, keys: tuple[str, ...]) -> np.ndarray:
    """A column for each key, which has 16 characters. The integer 7 and the text `7` are one id."""
    # A graph may have only one of its model's types.
    is_typed = graph.spec.flags if graph.spec else len(graph.types) > 1
    return hashed(graph.node_ids, graph.node_types if is_typed else None, keys)


def hashed(ids: pa.Array, types: pa.Array | str | None, keys: tuple[str, ...]) -> np.ndarray:
    if len(ids) > IDS_AT_ONCE:
        parts = (
            (ids[rows], types[rows] if isinstance(types, pa.Array) else types)
            for rows in make_slices(len(ids), IDS_AT_ONCE)
        )
        return np.concatenate([hashed(*part, keys) for part in parts])
    ids = ids.cast(pa.string())
    if types is not None:
        ids = pc.binary_join_element_wise(types, ids, ":")
    text = ids.to_numpy(zero_copy_only=False)
    return np.stack([pd.util.hash_array(text, hash_key=key, categorize=False) for key in keys], 1)
