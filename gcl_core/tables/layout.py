"""Which files hold a graph, and the options that say how to read them."""

from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, ValidationError

from gcl_core.errors import GclError, unknown
from gcl_core.graph.conventions import DateOrder, Decimal, Repeats
from gcl_core.settings import Section

DELIMITED = (".csv", ".tsv", ".txt", ".edges", ".edgelist")
JSON_LINES = (".jsonl", ".ndjson", ".json")
NETWORKS = (".graphml", ".gexf")
SUFFIXES = (*DELIMITED, *JSON_LINES, *NETWORKS, ".parquet", ".xlsx")
GZIP = ".gz"
DESCRIPTIONS = ("graph.yaml", "graph.yml")
# Folders of these table formats also hold files that are no longer part of the table.
TABLE_LOGS = ("_delta_log", ".hoodie", "metadata")

Kind = Literal["number", "date", "vector", "category", "tags", "text", "ignore"]
# YAML and Python give dates and numbers as such.
Moment = Annotated[str, BeforeValidator(str)]


class Columns(Section):
    """How to read a graph's tables. `gcl run` has an option for each field.

    Attributes:
        id, label, split: the node table's columns of those roles.
        label_time: its column of the time at which each label is to be predicted. No later edge reaches that node.
        source, target, weight: the edge table's columns of those roles.
        time: its column of times. By default its only column of dates, if it has just one.
        kinds: the kind of any column that should not be guessed. The label's is `category`, `number` or `tags`.
        directed: whether an edge points from its source to its target. By default only in a directed graph object.
        source_type, target_type: the kinds of node at the two ends. Each has its own ids.
        node_type: which of the two the node table lists, if its ids do not tell.
        cutoff: edges later than this time are left out.
        repeats: whether the weights of an edge that is listed several times add up, or the largest counts.
        decimal: the decimal mark, where `1,234` or `1.234` could be read two ways.
        dates: the order of day and month, where `01/02/2024` could be read two ways.
    """

    id: str = "id"
    label: str = "label"
    split: str = "split"
    label_time: str = "label_time"
    source: str = "source"
    target: str = "target"
    weight: str = "weight"
    time: str | None = None
    kinds: dict[str, Kind] = Field(default_factory=dict)
    directed: bool | None = None
    source_type: str | None = None
    target_type: str | None = None
    node_type: str | None = None
    cutoff: Moment | None = None
    repeats: Repeats = "sum"
    decimal: Decimal | None = None
    dates: DateOrder | None = None


def checked_columns(options: dict[str, Any]) -> Columns:
    try:
        return Columns(**options)
    except ValidationError as error:
        problem = error.errors()[0]
        name = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            raise unknown("option for columns:", name, Columns.model_fields) from None
        raise GclError(f"{name} cannot be {problem['input']!r}. {problem['msg']}.") from None


def tidy(name: object) -> str:
    """Headers match whatever their case and spacing."""
    return " ".join(str(name).split()).casefold()


def is_gzipped(file: Path) -> bool:
    return file.suffix.lower() == GZIP


def suffix(file: Path) -> str:
    """The file's format, whether or not it is gzipped."""
    ending = (file.with_suffix("") if is_gzipped(file) else file).suffix.lower()
    if ending not in SUFFIXES:
        raise GclError(f"{file} is not a table. Its name must end in one of {', '.join(SUFFIXES)}.")
    return ending


def parts_of(table: Path) -> list[Path]:
    """The file itself, or the files of a folder. As in Spark, names that start with _ or . hold no rows."""
    if table.is_file():
        suffix(table)
        return [table]
    if not table.is_dir():
        raise GclError(f"There is no file {table}.")
    if logs := [name for name in TABLE_LOGS if (table / name).is_dir()]:
        raise GclError(f"{table} has {logs[0]}, so some of its files may be outdated. Export it as plain Parquet.")
    files = [file for file in sorted(table.rglob("*")) if file.is_file()]
    parts = [file for file in files if not any(name[0] in "_." for name in file.relative_to(table).parts)]
    formats = sorted(set(map(suffix, parts)))
    if len(formats) != 1:
        raise GclError(f"{table} must hold part files of one format, but it has {' and '.join(formats) or 'none'}.")
    return parts


def find_table(folder: Path, stem: str) -> Path | None:
    """The folder's file, or folder of part files, of that name."""
    names = {stem, *(stem + ending + packing for ending in SUFFIXES for packing in ("", GZIP))}
    matches = sorted(entry for entry in folder.iterdir() if entry.name.lower() in names)
    if len(matches) > 1:
        raise GclError(f"{folder} has both {matches[0].name} and {matches[1].name}. Move one of them away.")
    return matches[0] if matches else None


def other_tables(folder: Path, used: set[Path]) -> list[str]:
    """What looks like a table, and is not among those that are read."""
    endings = (*DELIMITED[:2], *JSON_LINES[:2], *NETWORKS, ".parquet", ".xlsx", ".xls", GZIP)
    return sorted(
        entry.name
        for entry in folder.iterdir()
        if not any(table.is_relative_to(entry.resolve()) for table in used)
        and (entry.suffix.lower() in endings or entry.stem.lower() in ("nodes", "edges"))
    )
