"""Where a run's graph comes from."""

import tempfile
import weakref
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any

from gcl_core.buckets import Remote, absolute, local
from gcl_core.data.datasets.catalog import Dataset, catalog
from gcl_core.errors import GclError, unknown
from gcl_core.files import content_hash, hash_of, remove
from gcl_core.graph.conventions import Report
from gcl_core.tables.advice import Interface
from gcl_core.tables.layout import DESCRIPTIONS, NETWORKS, Columns, is_gzipped, other_tables, parts_of, suffix
from gcl_core.tables.notes import UNUSED
from gcl_core.tables.schema import Entry, Schema, find_description, read_schema, usual_schema, usual_tables

if TYPE_CHECKING:
    from gcl_core.tables.opening import GraphTables
    from gcl_core.tables.table import Headers

USUAL_FEATURES = 1000


@dataclass(frozen=True)
class DatasetSource:
    dataset: Dataset
    is_live = False

    @property
    def name(self) -> str:
        return self.dataset.name

    @property
    def size(self) -> int:
        """A rough measure of the work, for ordering jobs."""
        return self.dataset.nodes * (self.dataset.features or USUAL_FEATURES)

    def content(self) -> str | None:
        """A hash of what the graph is made from; None until its files are here."""
        if (folder := self.dataset.local_folder()) is None:
            return None
        return hash_of([vars(self.dataset), [content_hash(folder / file) for file in self.dataset.files]])


@dataclass(frozen=True)
class TableSource:
    """Attributes:
    folder: where the tables or their graph.yaml lie.
    interface: how advice is spelled, which changes no result.
    unread: the folder's other tables.
    """

    name: str
    folder: Path
    schema: Schema
    columns: Columns
    interface: Interface
    unread: tuple[str, ...] = ()

    @property
    def size(self) -> int:
        return sum(file.stat().st_size for file in self.schema.files)

    @property
    def place(self) -> str:
        """The folder, or the address that it is a copy of."""
        return absolute(self.folder)

    @property
    def is_live(self) -> bool:
        """Whether only running its queries tells what it holds."""
        return any(entry.query for entry in self.schema.entries)

    @property
    def report(self) -> Report:
        return {"Other files": dict.fromkeys(self.unread, UNUSED)} if self.unread else {}

    def content(self, columns: Columns | None = None) -> str:
        """Not the files' names or places, so that moving them keeps the cache. Nor a database's address.

        With `columns`, as if those were its options.
        """
        schema = self._schema_of_files
        entries = [
            [name, entry.model_dump(exclude={"file", "url", "query"}, exclude_unset=True), _files_of(entry)]
            for name, entry in (*schema.nodes.items(), *schema.edges.items())
        ]
        return hash_of([(columns or self.columns).model_dump(), schema.cutoff, entries])

    def part_hashes(self) -> dict[Path, str]:
        """Of each file, and of all else about it that says what its rows are."""
        parts = (
            zip(parts_of(entry.file), _files_of(entry), strict=True) for entry in self.schema.entries if entry.file
        )
        return {file: hash_of(description) for pairs in parts for file, description in pairs}

    def open(self, parsed: Headers | None = None) -> GraphTables:
        """Files that are `parsed` already give no rows."""
        from gcl_core.tables.opening import open_files  # loads Arrow and NumPy, which a cached run is spared

        return open_files(self._schema_of_files, self.columns, self.interface, parsed)

    @cached_property
    def _schema_of_files(self) -> Schema:
        """Each query is run once, into files that last as long as this source."""
        if not self.is_live:
            return self.schema
        from gcl_core.tables.formats.database import copy_query

        scratch = Path(tempfile.mkdtemp(prefix="gcl-"))
        weakref.finalize(self, remove, scratch)

        def copied(part: str, name: str, entry: Any) -> Any:
            if not entry.query:
                return entry
            folder = scratch / f"the query of {part}.{name.replace('/', '-')}"
            copy_query(f"graph.yaml, {part}.{name}", entry.url.get_secret_value(), entry.query, self.folder, folder)
            return entry.model_copy(update={"file": folder})

        parts = {part: getattr(self.schema, part).items() for part in ("nodes", "edges")}
        copies = {part: {name: copied(part, name, entry) for name, entry in items} for part, items in parts.items()}
        return self.schema.model_copy(update=copies)


type Source = DatasetSource | TableSource


def _files_of(entry: Entry) -> list[object]:
    """The folders of a part file may name columns."""
    if entry.file is None:
        return []
    return [
        [part.relative_to(entry.file).parts[:-1], suffix(part), is_gzipped(part), content_hash(part)]
        for part in parts_of(entry.file)
    ]


def local_graph(address: str) -> Path:
    """The path itself, or a copy from a bucket. Of a prefix, that is only its graph.yaml or its two tables."""
    if (remote := Remote.of(address)) is None:
        return Path(address)
    names = remote.names()
    descriptions = [name for name in names if name in DESCRIPTIONS]
    tables = [name for name in names if name.lower().partition(".")[0] in ("nodes", "edges") or name.endswith(NETWORKS)]
    return remote.local_copy(descriptions or tables or None)


def find_source(graph: str, nodes: Path | None, edges: Path | None, columns: Columns, interface: Interface) -> Source:
    """A dataset's name wins over a folder of that name; `./cora` is the folder."""
    if graph not in catalog():
        return find_tables(graph, nodes, edges, columns, interface)
    if nodes or edges or columns != Columns():
        raise GclError(f"{graph} is a dataset, which takes no table options. For a folder, write ./{graph}.")
    return DatasetSource(catalog()[graph])


def find_tables(
    graph: str, nodes: Path | None, edges: Path | None, columns: Columns, interface: Interface
) -> TableSource:
    """`graph` is a folder, a graph.yaml, one file of edges or of a whole graph, or empty."""
    path = local_graph(graph).resolve() if graph else None
    nodes, edges = nodes and local(nodes), edges and local(edges)
    if path and not path.exists():
        raise unknown("dataset or folder", graph, catalog())
    if path and (description := find_description(path)):
        if nodes or edges:
            raise GclError(f"{description} names the tables, so leave out the node and edge tables.")
        schema, folder, interface = read_schema(description), description.parent, "yaml"
    else:
        nodes, edges = usual_tables(path, nodes, edges)
        if edges is None:
            raise GclError(
                "There is no edge table. Give a dataset's name, a file of edges, "
                "or a folder with a graph.yaml or with edges.csv, .parquet or the like."
            )
        schema, folder = usual_schema(nodes, edges), path if path and path.is_dir() else edges.parent
    used = {entry.file for entry in schema.entries if entry.file}
    unread = other_tables(folder, used) if path and path.is_dir() else []
    is_named_file = path and path.is_file() and path.name.partition(".")[0] not in ("graph", "edges")
    name = path.name.partition(".")[0] if path and is_named_file else folder.name
    return TableSource(f"./{name}" if name in catalog() else name, folder, schema, columns, interface, tuple(unread))
