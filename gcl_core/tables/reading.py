"""A file or a folder of part files as a table, whole or in batches."""

import csv
import zipfile
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import accumulate
from pathlib import Path
from urllib.parse import unquote

import numpy as np
import pyarrow as pa
import pyarrow.json
import pyarrow.parquet as pq

from gcl_core.errors import GclError
from gcl_core.spaces import check_one_space, space_in
from gcl_core.tables.arrow import as_text, flattened, simplified
from gcl_core.tables.budget import Budget
from gcl_core.tables.formats import streams
from gcl_core.tables.formats.delimited import Delimited, is_networkx_list
from gcl_core.tables.formats.headers import Keys
from gcl_core.tables.layout import DELIMITED, JSON_LINES, NETWORKS, parts_of, suffix
from gcl_core.tables.spool import spooled
from gcl_core.tables.table import Headers, Part, Table

BATCH_CELLS = 2**21
MAX_BATCH_ROWS = 2**14
BATCH_BYTES = 2**25
FIRST_LOOK_ROWS = 64
HIVE_NULL = "__HIVE_DEFAULT_PARTITION__"


def read_table(
    path: Path, keys: Keys, budget: Budget, sheet: str | None = None, parsed: Headers | None = None
) -> Table:
    """The files that are `parsed` already give no rows."""
    files, parsed = _filled_parts(path), parsed or {}
    read = {
        file: _with_partitions(_read_file(file, keys, budget, sheet), file, path)
        for file in files
        if file not in parsed
    }
    if not read:
        table = Table(path.name, pa.table({column: pa.array([], pa.string()) for column in parsed[files[0]]}))
    else:
        table = read[path] if path.is_file() else _concatenated(path.name, list(read.values()))
    starts = accumulate((len(read.get(file, ())) for file in files[:-1]), initial=0)
    return _keyed(replace(table, parts=list(map(Part, files, starts, strict=True))), keys)


def read_batches(path: Path, keys: Keys) -> Iterator[Table]:
    """Of a table that may be larger than memory."""
    for part in _filled_parts(path):
        with _naming(part):
            for batch in _batches(part, keys):
                yield _keyed(_with_partitions(batch, part, path), keys)


def read_columns(path: Path, keys: Keys, columns: list[str]) -> Table:
    """Those of a few columns that such a table has."""
    batches = [batch.only(*filter(batch.__contains__, columns)) for batch in read_batches(path, keys)]
    return _concatenated(path.name, batches) if batches else Table(path.name, pa.table({}))


def _filled_parts(path: Path) -> list[Path]:
    """Spark writes an empty file for an empty partition."""
    parts = parts_of(path)
    return [part for part in parts if part.stat().st_size] or parts[:1]


def _keyed(table: Table, keys: Keys) -> Table:
    if not keys.are_among(table.columns):
        raise keys.absent(table.name, ", ".join(table.columns) or None)
    return table.without_blank_rows(keys.names[0])


def _read_file(file: Path, keys: Keys, budget: Budget, sheet: str | None) -> Table:
    ending = suffix(file)
    if ending in NETWORKS:
        raise GclError(f"{file.name} holds a whole graph, so it cannot be one of several tables.")
    if sheet and ending != ".xlsx":
        raise GclError(f"{file.name} is not a workbook, so it has no sheet {sheet!r}.")
    with _naming(file):
        if ending in DELIMITED and is_networkx_list(file):
            from gcl_core.tables.formats.networks import read_edge_list  # loads pandas

            return replace(Table.from_frame(file.name, read_edge_list(file, keys, budget)), typed=False)
        if ending in DELIMITED:
            return Delimited.find(file, keys).read()
        if ending in JSON_LINES:
            return _read_json_lines(file, budget)
        if ending == ".xlsx":
            from gcl_core.tables.formats.workbooks import read_sheet  # loads pandas

            return read_sheet(file, keys, sheet, budget)
        return _read_parquet(file)


def _batches(file: Path, keys: Keys) -> Iterator[Table]:
    if suffix(file) in DELIMITED:
        yield from Delimited.find(file, keys).batches()
    elif suffix(file) == ".parquet":
        source = _open_parquet(file)
        start = 0
        for batch in source.iter_batches(
            _rows_per_batch(source, min(MAX_BATCH_ROWS, BATCH_CELLS // len(source.schema)))
        ):
            records = np.arange(start, start + len(batch))
            yield Table(file.name, flattened(pa.table(batch)), records=records, space=space_in(source.schema_arrow))
            start += len(batch)
    else:
        yield _read_file(file, keys, Budget(), sheet=None)


def _rows_per_batch(source: pq.ParquetFile, most: int) -> int:
    """By the size of the first rows. A long text that repeats is stored once, so the file's size says nothing."""
    first = next(source.iter_batches(FIRST_LOOK_ROWS), None)
    return max(1, min(most, BATCH_BYTES * len(first) // max(1, first.nbytes) if first else most))


def _read_parquet(file: Path) -> Table:
    source = _open_parquet(file)
    batches = source.iter_batches(_rows_per_batch(source, MAX_BATCH_ROWS * 4))
    data = flattened(spooled(batches, source.schema_arrow, file.name))
    return Table(file.name, data, space=space_in(source.schema_arrow))


def _open_parquet(file: Path) -> pq.ParquetFile:
    """So that no group of rows is read whole."""
    return pq.ParquetFile(file, pre_buffer=False, buffer_size=2**20)


def _read_json_lines(file: Path, budget: Budget) -> Table:
    with streams.open_text(file) as text:
        if text.read(100).lstrip().startswith("["):
            raise GclError(f"{file.name} is one JSON list. Save it as JSON Lines, with an object on each line.")
    stream = streams.open_bytes(file, lambda size: budget.spend(file.name, size))
    try:
        data = pyarrow.json.read_json(stream, pyarrow.json.ReadOptions(block_size=streams.BLOCK_BYTES))
    except pa.ArrowInvalid as error:
        if " changed from " not in str(error):
            raise
        raise GclError(
            f"{file.name}: {error}. Give that field one type, with null for a gap, or save as CSV."
        ) from None
    return Table(file.name, flattened(data), place=lambda record: f"record {record + 1}")


def _with_partitions(table: Table, part: Path, folder: Path) -> Table:
    """In `day=2024-01-31/part-0.parquet`, the folder's name holds a column."""
    if part == folder:
        return table
    data = table.data
    for name, equals, value in (name.partition("=") for name in part.relative_to(folder).parts[:-1]):
        if equals and unquote(name) not in table:
            cell = pa.scalar(None if value == HIVE_NULL else unquote(value), pa.string())
            data = data.append_column(unquote(name), pa.repeat(cell, len(table)))
    return replace(table, name=str(part.relative_to(folder.parent)), data=data)


def _concatenated(name: str, parts: list[Table]) -> Table:
    first = parts[0]
    check_one_space({part.name: part.space for part in parts})
    for part in parts:
        if odd := sorted(part.headers.keys() ^ first.headers.keys()):
            raise GclError(f"{part.name} and {first.name} differ in their columns: only one has {odd[0]!r}.")
    columns = [_joined(name, column, parts) for column in first.columns]
    starts = np.cumsum([0, *map(len, parts)])
    # It must not hold on to the parts' cells.
    places = [(part.name, replace(part, data=pa.table({}))) for part in parts]

    def place(record: int) -> str:
        index = int(starts.searchsorted(record, "right")) - 1
        part_name, part = places[index]
        return part.where(record - starts[index]) + ("" if part_name == name else f" of {part_name}")

    remarks = [remark for part in parts for remark in part.remarks]
    data = pa.table(columns, names=first.columns)
    return replace(first, name=name, data=data, place=place, records=None, remarks=remarks)


def _joined(name: str, column: str, parts: list[Table]) -> pa.ChunkedArray:
    """Parts of one table may differ in a column's type, as when one has only gaps. Text can stand for any."""
    pieces = [part.only(column).data.rename_columns([column]) for part in parts]
    if len({piece.schema.types[0] for piece in pieces}) == 1:
        return pa.concat_tables(pieces)[0]
    try:
        return pa.concat_tables(pieces, promote_options="permissive")[0]
    except pa.ArrowException:
        pass
    try:
        return pa.chunked_array([chunk for piece in pieces for chunk in as_text(simplified(piece[0])).chunks])
    except pa.ArrowException:
        raise GclError(f"The parts of {name} have different types in the column {column!r}.") from None


@contextmanager
def _naming(file: Path) -> Iterator[None]:
    try:
        yield
    except MemoryError:
        raise
    except (
        UnicodeDecodeError,
        pa.ArrowException,
        OSError,
        EOFError,
        zlib.error,
        csv.Error,
        zipfile.BadZipFile,
    ) as error:
        if isinstance(error, UnicodeDecodeError) or "UTF8" in str(error):
            raise GclError(f"{file.name} is not UTF-8 text. Save it as CSV UTF-8.") from None
        raise GclError(f"{file.name} cannot be read: {str(error)[:200]}") from None
