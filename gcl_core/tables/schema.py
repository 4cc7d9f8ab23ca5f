"""A graph's types of node and edge, and the table of each: from graph.yaml, or from a folder's usual files."""

from difflib import get_close_matches
from pathlib import Path
from typing import Any, Self

from pydantic import Field, SecretStr, ValidationError, model_validator

from gcl_core.buckets import Remote, origin_of
from gcl_core.errors import GclError, unknown
from gcl_core.files import read_yaml
from gcl_core.graph.conventions import EDGES, UNTYPED, DateOrder, Decimal, Repeats
from gcl_core.settings import Section
from gcl_core.tables.layout import DESCRIPTIONS, NETWORKS, Kind, Moment, find_table, parts_of, suffix

# The likeness of two names, as difflib measures it.
MISSPELT_FROM = 0.8


class Entry(Section):
    """A table: a file, a folder of part files, or a query. The other fields are as in `Columns`."""

    file: Path | None = None
    sheet: str | None = None
    url: SecretStr | None = None
    query: str | None = None
    kinds: dict[str, Kind] = Field(default_factory=dict)
    decimal: Decimal | None = None
    dates: DateOrder | None = None

    @model_validator(mode="after")
    def _one_origin(self) -> Self:
        if (self.url is None) != (self.query is None) or (self.file and self.url):
            raise ValueError("Give either `file`, or `url` and `query`")
        return self

    @property
    def has_table(self) -> bool:
        return bool(self.file or self.url)


class NodeEntry(Entry):
    id: str = "id"
    label: str = "label"
    split: str = "split"
    label_time: str = "label_time"


class EdgeEntry(Entry):
    source: str = "source"
    target: str = "target"
    source_type: str = UNTYPED
    target_type: str = UNTYPED
    weight: str = "weight"
    time: str | None = None
    directed: bool | None = None
    repeats: Repeats = "sum"


class Schema(Section):
    """What graph.yaml holds."""

    nodes: dict[str, NodeEntry] = Field(default_factory=dict)
    edges: dict[str, EdgeEntry] = Field(default_factory=dict)
    cutoff: Moment | None = None

    @property
    def entries(self) -> list[Entry]:
        return [*self.nodes.values(), *self.edges.values()]

    @property
    def files(self) -> list[Path]:
        return [part for entry in self.entries if entry.file for part in parts_of(entry.file)]


def find_description(path: Path) -> Path | None:
    """The graph.yaml that the path is or holds."""
    if path.is_file():
        return path if path.suffix.lower() in (".yaml", ".yml") else None
    return next((path / name for name in DESCRIPTIONS if (path / name).is_file()), None)


def usual_tables(path: Path | None, nodes: Path | None, edges: Path | None) -> tuple[Path | None, Path | None]:
    """Those that are named, or else the folder's. A file that holds a whole graph stands for both."""
    if path and path.is_file():
        nodes, edges = nodes or (path if _holds_both(path) else None), edges or path
    elif path:
        nodes, edges = nodes or find_table(path, "nodes"), edges or find_table(path, "edges")
        if not edges and len(networks := [file for file in path.iterdir() if file.suffix.lower() in NETWORKS]) == 1:
            edges = networks[0]
    if edges and not nodes and edges.is_file() and suffix(edges) in NETWORKS:
        nodes = edges
    for table in filter(None, (nodes, edges)):
        parts_of(table)
    return nodes and nodes.resolve(), edges and edges.resolve()


def _holds_both(file: Path) -> bool:
    if suffix(file) != ".xlsx":
        return False
    from gcl_core.tables.formats.workbooks import sheet_names  # loads pandas, which a cached run is spared

    return "nodes" in sheet_names(file)


def usual_schema(nodes: Path | None, edges: Path) -> Schema:
    return Schema(nodes={UNTYPED: NodeEntry(file=nodes)} if nodes else {}, edges={EDGES: EdgeEntry(file=edges)})


def read_schema(file: Path) -> Schema:
    """With every path made absolute, and every edge's types named."""
    try:
        schema = Schema.model_validate(_with_text_keys(read_yaml(file)))
    except ValidationError as error:
        raise _explained(file, error.errors()[0]) from None
    if not schema.edges:
        raise GclError(f"{file} has no `edges`. Add an entry such as `edges: {{knows: {{file: edges.csv}}}}`.")
    nodes = {name: _located(file, f"nodes.{name}", entry) for name, entry in schema.nodes.items()}
    edges = {name: _located(file, f"edges.{name}", entry) for name, entry in schema.edges.items()}
    for name, entry in edges.items():
        if not entry.has_table:
            raise GclError(f"{file}: edges.{name} has no `file`, and no `url` and `query`.")
    return schema.model_copy(update={"nodes": nodes, "edges": _with_types(file, list(nodes), edges)})


def _with_text_keys(value: Any) -> Any:
    """A column or a type may be called 2024. An entry may be empty."""
    if not isinstance(value, dict):
        return value
    return {
        str(key): {} if item is None and key not in _known_keys() else _with_text_keys(item)
        for key, item in value.items()
    }


def _known_keys() -> set[str]:
    return {*NodeEntry.model_fields, *EdgeEntry.model_fields, "cutoff"}


def _explained(file: Path, problem: Any) -> GclError:
    """It never shows a value that could be an address, since that may hold a password."""
    path = [str(part) for part in problem["loc"]]
    if problem["type"] == "extra_forbidden":
        model = Schema if len(path) == 1 else NodeEntry if path[0] == "nodes" else EdgeEntry
        where = f"{file}, {'.'.join(path[:-1])}" if path[:-1] else file
        return GclError(f"{where}: {unknown('key', path[-1], model.model_fields)}")
    value = f" cannot be {problem['input']!r}" if problem["type"] in ("literal_error", "bool_parsing") else ""
    needs = "It must hold `key: value` pairs" if problem["type"] in ("model_type", "dict_type") else problem["msg"]
    return GclError(f"{file}, {'.'.join(path)}{value}: {needs.removeprefix('Value error, ')}.")


def _located(file: Path, name: str, entry: Any) -> Any:
    if entry.file is None:
        return entry
    origin = None if entry.file.is_absolute() else origin_of(file.parent)
    remote = Remote.of(entry.file) or (origin and origin / entry.file)
    table = remote.local_copy() if remote else (file.parent / entry.file.expanduser()).resolve()
    if not table.exists():
        shown = "that address. For a database, give `url` and `query`" if ":/" in str(entry.file) else entry.file
        raise GclError(f"{file}, {name}: there is no file {shown}.")
    parts_of(table)
    return entry.model_copy(update={"file": table})


def _with_types(file: Path, listed: list[str], edges: dict[str, EdgeEntry]) -> dict[str, EdgeEntry]:
    """Where there is only one type, edges need not name it."""
    at_ends = list(dict.fromkeys(name for entry in edges.values() for name in (entry.source_type, entry.target_type)))
    types = [name for name in dict.fromkeys([*listed, *at_ends]) if name != UNTYPED]
    if len(types) > 1:
        for name, entry in edges.items():
            if UNTYPED in (entry.source_type, entry.target_type):
                raise GclError(f"{file}, edges.{name}: give `source_type` and `target_type`, of {', '.join(types)}.")
        _check_spelling(file, listed, at_ends)
        return edges
    only = types[0] if types else UNTYPED
    return {name: entry.model_copy(update={"source_type": only, "target_type": only}) for name, entry in edges.items()}


def _check_spelling(file: Path, listed: list[str], at_ends: list[str]) -> None:
    """A type needs no entry, so a misspelt one would quietly become another."""
    unlisted = [name for name in at_ends if name not in listed]
    for name in listed:
        if name not in at_ends:
            raise GclError(f"{file}: no edge has the node type {name!r}. Its edges join {', '.join(at_ends)}.")
    for index, name in enumerate(unlisted):
        others = {other.casefold(): other for other in (*listed, *unlisted[:index])}
        if close := get_close_matches(name.casefold(), others, n=1, cutoff=MISSPELT_FROM):
            raise GclError(
                f"{file}: unknown node type {name!r}. Did you mean {others[close[0]]!r}? "
                f"If it is a type of its own, add `{name}: {{}}` under `nodes`."
            )
