"""Part files as they were parsed, so that a later run need parse only those that are new."""

import json
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from gcl_core.data.graph_files import read_graph, write_graph
from gcl_core.data.sources import TableSource
from gcl_core.files import hash_of
from gcl_core.graph.feature_spec import FeatureSpec
from gcl_core.graph.graph import Features, Graph
from gcl_core.tables.matching import columns_for
from gcl_core.tables.opening import GraphTables
from gcl_core.tables.schema import Entry
from gcl_core.tables.table import Headers, Table

DESCRIPTION = "parts.json"


class Parts(NamedTuple):
    """One table's columns, and the hash of each of its files with the number of rows that it gave."""

    columns: list[str]
    hashes: list[str]
    counts: list[int]

    @property
    def runs(self) -> dict[str, slice]:
        """Each file's rows."""
        runs, start = {}, 0
        for digest, count in zip(self.hashes, self.counts, strict=True):
            runs[digest] = slice(start, start := start + count)
        return runs


@dataclass(frozen=True)
class Parsed:
    """Attributes:
    rows: see `Assembled`.
    nodes, edges: by type.
    reading: a hash of how they were read. Rows that were read in another way are of no use.
    """

    rows: Graph
    nodes: dict[str, Parts]
    edges: dict[str, Parts]
    reading: str

    @classmethod
    def of(cls, source: TableSource, tables: GraphTables, rows: Graph) -> Parsed | None:
        """None unless a table is a folder, to which a file could be added. A cut-off would move from run to run."""
        has_folder = any(entry.file and entry.file.is_dir() for entry in source.schema.entries)
        if not has_folder or source.is_live or tables.columns.cutoff is not None:
            return None
        hashes = source.part_hashes()

        def parts_of(table: Table) -> Parts:
            return Parts(table.columns, [hashes[part.file] for part in table.parts], table.rows_per_part())

        assert rows.spec is not None
        nodes = {name: parts_of(opened.table) for name, opened in tables.listed.items()}
        edges = {name: parts_of(opened.table) for name, opened in tables.edges.items()}
        return cls(replace(rows, report={}), nodes, edges, reading_of(source, rows.spec))

    def headers(self, hashes: dict[Path, str]) -> Headers:
        """Of those among a source's `part_hashes` that it holds."""
        tables = [*self.nodes.values(), *self.edges.values()]
        columns = {digest: parts.columns for parts in tables for digest in parts.hashes}
        return {file: columns[digest] for file, digest in hashes.items() if digest in columns}

    def write(self, folder: Path) -> None:
        """Without the features, which the model has too."""
        folder.mkdir()
        write_graph(folder, replace(self.rows, x=self.rows.x[:, :0]))
        (folder / DESCRIPTION).write_text(json.dumps([self.nodes, self.edges, self.reading, _checksum(self.rows.x)]))

    @classmethod
    def read(cls, folder: Path, known: Graph) -> Parsed | None:
        """None unless the `known` graph is the one that was made from them."""
        *kinds, reading, checksum = json.loads((folder / DESCRIPTION).read_bytes())
        nodes, edges = ({name: Parts(*parts) for name, parts in tables.items()} for tables in kinds)
        assert known.spec is not None
        x, rows = known.x[:, : known.spec.own_width], read_graph(folder)
        if _checksum(x) != checksum or not rows.node_ids.equals(known.node_ids):
            return None
        return cls(replace(rows, x=x), nodes, edges, reading)


def _checksum(x: Features) -> int:
    """Of each row's sum of bits, which is exact, and the same for a dense and a sparse matrix.

    The shift drops the signs' parity, since a sparse matrix does not keep a negative zero.
    """
    if isinstance(x, np.ndarray):
        return zlib.crc32(x.view(np.uint32).sum(1, dtype=np.uint32) << 1)
    sums = np.append(np.uint32(0), x.data.view(np.uint32).cumsum(dtype=np.uint32))
    return zlib.crc32(np.diff(sums[x.indptr]) << 1)


def reading_of(source: TableSource, spec: FeatureSpec) -> str:
    options = columns_for(spec, source.columns.model_dump(exclude_defaults=True))
    # The model has settled these.
    settled = {"directed", "repeats", "time", "decimal", "dates"}
    tables: dict[str, Mapping[str, Entry]] = {"nodes": source.schema.nodes, "edges": source.schema.edges}
    entries = [
        [kind, name, entry.has_table, entry.model_dump(mode="json", exclude={"file"})]
        for kind, by_type in tables.items()
        for name, entry in by_type.items()
    ]
    preparation = spec.model_dump(mode="json", include={"nodes", "edges", "history_end"})
    return hash_of([options.model_dump(exclude=settled), source.schema.cutoff, entries, preparation])
