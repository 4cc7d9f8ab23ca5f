"""A graph's tables, each with the entry that says how to read it. Files and Python objects all end here."""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from gcl_core.errors import GclError
from gcl_core.graph.conventions import EDGES, UNTYPED, Report
from gcl_core.tables.advice import Interface, spelled
from gcl_core.tables.budget import Budget
from gcl_core.tables.formats.headers import Keys
from gcl_core.tables.layout import NETWORKS, Columns, suffix, tidy
from gcl_core.tables.node_types import split_by_type
from gcl_core.tables.reading import read_table
from gcl_core.tables.schema import EdgeEntry, NodeEntry, Schema
from gcl_core.tables.table import Headers, Table

KEY_ROLES: dict[type, tuple[str, ...]] = {NodeEntry: ("id",), EdgeEntry: ("source", "target")}
OTHER_ROLES: dict[type, tuple[str, ...]] = {NodeEntry: ("label", "split", "label_time"), EdgeEntry: ("weight", "time")}
SHARED_OPTIONS = ("decimal", "dates", "directed", "repeats")
TYPE_OPTIONS = ("source_type", "target_type", "node_type")
# What a model remembers of the options, to read new tables alike.
REMEMBERED = ("id", "label", "split", "label_time", "source", "target", "weight", "kinds", *TYPE_OPTIONS)


@dataclass(frozen=True)
class Opened[E: (NodeEntry, EdgeEntry)]:
    table: Table
    entry: E

    @property
    def name(self) -> str:
        return self.table.name

    def role(self, role: str) -> str | None:
        """The role's column. Only the default name may be absent, or be taken by another role."""
        name = getattr(self.entry, role)
        if name not in (None, role):
            self.table.require(name)
            return name
        return name if name in self.table and role not in map(tidy, self.named_roles.values()) else None

    @property
    def named_roles(self) -> dict[str, str]:
        """The columns of the keys, and of the other roles that were given one."""
        kind: type = type(self.entry)
        others: list[str] = [role for role in OTHER_ROLES[kind] if getattr(self.entry, role) not in (None, role)]
        return {role: getattr(self.entry, role) for role in (*KEY_ROLES[kind], *others)}


@dataclass(frozen=True)
class GraphTables:
    """Attributes:
    nodes: by type, in the order of the output; None for a type that has no table.
    report: what was left aside on the way here.
    """

    nodes: dict[str, Opened[NodeEntry] | None]
    edges: dict[str, Opened[EdgeEntry]]
    columns: Columns
    report: Report = field(default_factory=dict)

    @property
    def listed(self) -> dict[str, Opened[NodeEntry]]:
        return {name: opened for name, opened in self.nodes.items() if opened}

    @property
    def roles(self) -> dict[str, Any]:
        roles = self.columns.model_dump(include=set(REMEMBERED), exclude_defaults=True)
        if self.columns.source_type and len(self.listed) == 1:
            roles["node_type"] = next(iter(self.listed))
        return roles


def open_files(schema: Schema, columns: Columns, interface: Interface, parsed: Headers | None = None) -> GraphTables:
    """The `interface` is `yaml` if the schema is a graph.yaml's. Files that are `parsed` already give no rows."""
    budget = Budget()
    edges_file = next(iter(schema.edges.values())).file
    if interface != "yaml" and edges_file and edges_file.is_file() and suffix(edges_file) in NETWORKS:
        return _open_network(edges_file, schema, columns, interface, budget)

    def read_all[E: (NodeEntry, EdgeEntry)](entries: dict[str, E]) -> dict[str, Opened[E]]:
        return {name: _read(entry, columns, interface, budget, parsed) for name, entry in entries.items() if entry.file}

    # One file does not keep every core busy.
    with ThreadPoolExecutor(1) as pool:
        reading_edges = pool.submit(read_all, schema.edges)
        nodes = read_all(schema.nodes)
    edges = reading_edges.result()
    if interface != "yaml":
        return described_tables(nodes[UNTYPED].table if nodes else None, edges[EDGES].table, columns, interface)
    columns = columns.model_copy(update={"cutoff": columns.cutoff or schema.cutoff})
    return typed_tables({name: nodes.get(name) for name in schema.nodes}, edges, columns, interface)


def _read[E: (NodeEntry, EdgeEntry)](
    entry: E, columns: Columns, interface: Interface, budget: Budget, parsed: Headers | None
) -> Opened[E]:
    entry = _with_keys(entry, columns)
    assert entry.file is not None
    keys = Keys({role: getattr(entry, role) for role in KEY_ROLES[type(entry)]}, interface)
    table = read_table(entry.file, keys, budget, entry.sheet, parsed)
    # The part files of a query's copy mean nothing to the user.
    return Opened(Table(table.name, table.data) if entry.query else table, entry)


def _open_network(file: Path, schema: Schema, columns: Columns, interface: Interface, budget: Budget) -> GraphTables:
    from gcl_core.tables.formats.networks import read_network  # loads pandas

    if schema.nodes[UNTYPED].file != file:
        raise GclError(f"{file.name} holds its own nodes, so it takes no node table. Add the columns to that file.")
    *frames, directed = read_network(file, columns, budget)
    nodes, edges = (
        replace(Table.from_frame(f"{file.name} ({part})", frame), typed=False)
        for part, frame in zip(("nodes", "edges"), frames, strict=True)
    )
    return described_tables(nodes, edges, columns, interface, directed)


def described_tables(
    nodes: Table | None, edges: Table, columns: Columns, interface: Interface, directed: bool | None = None
) -> GraphTables:
    """One table of edges and perhaps one of nodes, as the options describe them."""
    if bool(columns.source_type) != bool(columns.target_type) or (columns.node_type and not columns.source_type):
        raise GclError(f"Name both types, as in {spelled(interface, source_type='user', target_type='movie')}.")
    ends = {"source_type": columns.source_type or UNTYPED, "target_type": columns.target_type or UNTYPED}
    by_type = {} if nodes is None else {UNTYPED: nodes}
    if nodes is not None and columns.source_type:
        by_type = split_by_type(replace(nodes, interface=interface), edges, columns)
    listed = {name: Opened(table, _with_keys(NodeEntry(), columns)) for name, table in by_type.items()}
    opened = Opened(edges, _with_keys(EdgeEntry(directed=directed, **ends), columns))
    return _with_options(dict(listed), {EDGES: opened}, columns, interface)


def typed_tables(
    nodes: dict[str, Opened[NodeEntry] | None],
    edges: dict[str, Opened[EdgeEntry]],
    columns: Columns,
    interface: Interface,
) -> GraphTables:
    """Tables whose entries name their own types, so that options which name types do not apply."""
    named = _given(columns, TYPE_OPTIONS)
    if named.keys() == {"node_type"}:
        raise GclError(f"This graph names its own types, so leave out {spelled(interface, **named)}.")
    known = {name for opened in edges.values() for name in (opened.entry.source_type, opened.entry.target_type)}
    if strangers := set(named.values()) - known:
        raise GclError(f"This graph names its own types, and has none called {min(strangers)!r}.")
    return _with_options(nodes, edges, columns.model_copy(update=dict.fromkeys(TYPE_OPTIONS)), interface)


def _given(columns: Columns, names: tuple[str, ...]) -> dict[str, Any]:
    return columns.model_dump(include=set(names), exclude_defaults=True)


def _with_keys[E: (NodeEntry, EdgeEntry)](entry: E, columns: Columns) -> E:
    keys = _given(columns, KEY_ROLES[type(entry)])
    return entry.model_copy(update={role: name for role, name in keys.items() if role not in entry.model_fields_set})


def _with_options(
    nodes: dict[str, Opened[NodeEntry] | None],
    edges: dict[str, Opened[EdgeEntry]],
    columns: Columns,
    interface: Interface,
) -> GraphTables:
    """An option that names a column holds for every table that has such a column."""
    for opened in edges.values():
        nodes.setdefault(opened.entry.source_type)
        nodes.setdefault(opened.entry.target_type)
    return GraphTables(
        {name: opened and _applied(opened, columns, interface) for name, opened in nodes.items()},
        {name: _applied(opened, columns, interface) for name, opened in edges.items()},
        columns,
    )


def _applied[E: (NodeEntry, EdgeEntry)](opened: Opened[E], columns: Columns, interface: Interface) -> Opened[E]:
    table, entry = opened.table, opened.entry
    roles = {role: name for role, name in _given(columns, OTHER_ROLES[type(entry)]).items() if name in table}
    shared = {
        name: value for name, value in _given(columns, SHARED_OPTIONS).items() if name in type(entry).model_fields
    }
    kinds = {name: kind for name, kind in columns.kinds.items() if name in table or tidy(name) == "label"}
    # A column that was the label must not turn into a feature.
    if isinstance(entry, NodeEntry) and roles.get("label", entry.label) != entry.label and entry.label != "label":
        kinds.setdefault(entry.label, "ignore")
    entry = entry.model_copy(update=roles | shared | {"kinds": entry.kinds | kinds})
    return Opened(table.read_as(entry.decimal, entry.dates, interface), entry)


def check_options_are_used(tables: GraphTables, serving: bool) -> None:
    """Every column that an option names must be in some table, and one that an entry names in its own."""
    everything: list[Opened[Any]] = [*tables.listed.values(), *tables.edges.values()]
    # A model's new tables need no labels, nor the columns that it ignores.
    for opened in () if serving else everything:
        for role in OTHER_ROLES[type(opened.entry)]:
            opened.role(role)
        for name in opened.entry.kinds:
            if tidy(name) != "label":
                opened.table.require(name)
        _check_roles_differ(opened)
    keys = {} if serving else _given(tables.columns, ("id", "source", "target"))
    for role, name in keys.items():
        if not any(opened.named_roles.get(role) == name for opened in everything):
            raise GclError(f"No table takes {name!r} as its {role} column: each names its own, or there is none.")
    nodes = [opened.table for opened in tables.listed.values()]
    edges = [opened.table for opened in tables.edges.values()]
    wanted = [(name, edges) for name in _given(tables.columns, OTHER_ROLES[EdgeEntry]).values()]
    if not serving:
        wanted += [(name, nodes) for name in _given(tables.columns, OTHER_ROLES[NodeEntry]).values()]
        wanted += [(name, nodes + edges) for name in tables.columns.kinds if tidy(name) != "label"]
    for name, candidates in wanted:
        if not candidates:
            raise GclError(f"There is no node table, so there is no column {name!r}.")
        if not any(name in table for table in candidates):
            candidates[0].require(name)


def _check_roles_differ(opened: Opened[Any]) -> None:
    ignored = [name for name, kind in opened.entry.kinds.items() if kind == "ignore"]
    taken = dict.fromkeys(map(tidy, ignored), "ignored")
    for role, name in opened.named_roles.items():
        # A label or a weight that is ignored has just lost its role.
        if tidy(name) in taken and (taken[tidy(name)] != "ignored" or role not in ("label", "weight")):
            raise GclError(f"{opened.name}, column {name!r} cannot be both {taken[tidy(name)]} and the {role}.")
        taken[tidy(name)] = f"the {role}"
