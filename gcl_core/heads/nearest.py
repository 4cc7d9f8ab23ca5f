"""The nodes with the highest cosine to some nodes, or to all, from a file of embeddings."""

from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from gcl_core.data.parquet import read_vectors
from gcl_core.errors import GclError, unknown
from gcl_core.heads.index import Index
from gcl_core.spaces import check_one_space, space_in
from gcl_core.tables.arrow import as_text, positions

TYPE = "node_type"
RECALL = 0.97
# Queries x k.
BATCH = 2**20


def nearest_nodes(
    file: Path, ids: Sequence[str] | None, k: int, node_type: str | None = None, among: Path | None = None
) -> Iterator[pa.Table]:
    """In pieces: for each of the `ids`, or for every node, the k others, which may have to be of one type.

    They are found in the same file, or `among` another's. `query_id` and any `query_type` name the node, then come
    `rank`, `node_id`, any `node_type`, and `similarity`.
    """
    own_names = read_names(file)
    names = read_names(among) if among else own_names
    if among:
        _check_comparable(file, among)
    queries = np.arange(len(own_names)) if ids is None else _find(file, own_names, ids)
    candidates = _of_type(names, node_type)
    themselves = positions(_qualified(own_names), _qualified(names)) if among else np.arange(len(names))
    own_z = _unit_vectors(file)
    z = _unit_vectors(among) if among else own_z
    # One more, since a node finds itself.
    index = Index(z if node_type is None else z[candidates], own_z if ids is None else own_z[queries], k + 1, RECALL)
    query_names = own_names.rename_columns(["query_id", "query_type"][: own_names.num_columns])
    for batch in np.array_split(queries, -(-len(queries) * index.k // BATCH)):
        similarity, found = index.search(own_z[batch])
        is_other = candidates[found] != themselves[batch, None]
        ranks = is_other.cumsum(1)
        rows, places = np.nonzero(is_other & (ranks <= k))
        asked, others = query_names.take(batch[rows]), names.take(candidates[found[rows, places]])
        columns = dict(zip(asked.column_names, asked.columns, strict=True)) | {"rank": ranks[rows, places]}
        columns |= dict(zip(others.column_names, others.columns, strict=True))
        yield pa.table(columns | {"similarity": similarity[rows, places]})


def _check_comparable(*files: Path) -> None:
    spaces = {str(file): space_in(pq.read_schema(file)) for file in files}
    if unnamed := [file for file, space in spaces.items() if space is None]:
        raise GclError(f"{unnamed[0]} does not say which space its vectors lie in. Write it again, with `gcl embed`.")
    check_one_space(spaces)


def _unit_vectors(file: Path) -> np.ndarray:
    z = read_vectors(file, "embedding")
    z /= np.sqrt(np.einsum("nd,nd->n", z, z)).clip(min=1e-12)[:, None]
    return z


def _qualified(names: pa.Table) -> pa.ChunkedArray:
    """`type:id`, or the id where there are no types."""
    return pc.binary_join_element_wise(*map(as_text, names.columns[::-1]), pa.scalar(":", pa.large_string()))


def read_names(file: Path) -> pa.Table:
    """`node_id`, and any `node_type`."""
    with suppress(pa.ArrowException, OSError):
        source = pq.ParquetFile(file)
        if {"node_id", "embedding"} <= set(source.schema_arrow.names):
            return source.read(["node_id", TYPE]).combine_chunks()
    raise GclError(f"{file} is not an embeddings file. Give a run's embeddings.parquet.")


def _of_type(names: pa.Table, node_type: str | None) -> np.ndarray:
    if node_type is None:
        return np.arange(len(names))
    if TYPE not in names.column_names:
        raise GclError("These nodes have no types, so leave out --type.")
    if not len(rows := np.flatnonzero(pc.equal(names[TYPE], node_type))):
        raise unknown("node type", node_type, pc.unique(names[TYPE]).to_pylist())
    return rows


def _find(file: Path, names: pa.Table, wanted: Sequence[str]) -> np.ndarray:
    """Where types share an id, `type:id` tells which is meant."""
    ids, asked = as_text(names["node_id"]), pa.array(wanted, pa.large_string())
    rows = positions(asked, ids)
    if TYPE in names.column_names:
        qualified = _qualified(names)
        last_rows = len(ids) - 1 - positions(asked, ids[::-1])
        if len(shared := np.flatnonzero((rows >= 0) & (rows != last_rows))):
            choices = qualified.filter(pc.equal(ids, wanted[int(shared[0])])).to_pylist()
            raise GclError(f"Several nodes have that id. Give {' or '.join(choices)}.")
        rows = np.where(rows < 0, positions(asked, qualified), rows)
    if len(missing := np.flatnonzero(rows < 0)):
        example = names["node_id"][0].as_py()
        raise GclError(f"{file.name} has no node {wanted[int(missing[0])]!r}. Its ids look like {example!r}.")
    return rows
