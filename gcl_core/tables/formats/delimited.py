"""CSV and its kin. Every cell is read as text, so that `007` and `NA` reach the caller as they were written."""

import csv
import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from gcl_core.compute import spill
from gcl_core.errors import GclError
from gcl_core.tables.arrow import mask, matches
from gcl_core.tables.cells.times import EPOCH_FROM
from gcl_core.tables.formats import streams
from gcl_core.tables.formats.headers import HEADER_WITHIN_ROWS, Keys
from gcl_core.tables.layout import is_gzipped
from gcl_core.tables.spool import spooled
from gcl_core.tables.table import Table

DELIMITERS = ",;\t|"
# Stands for any run of spaces and tabs.
SPACES = " "
COMMENT_MARKS = ("#", "%")
# Below the top of a file, `#tag` is more likely an id.
LATER_COMMENT = r"^[#%](\s|#|$)"
INTEGER = r"-?\d+"
# As `write_edgelist` has it by default: `1 2 {'weight': 4}`.
NETWORKX_EDGE = r"([^\s,;]+ ){2}\{.*\}"
# No text holds it, so Arrow gives whole lines.
NO_DELIMITER = "\x1f"

# The module only finds headers and words errors, but by default it refuses a cell of 131,072 characters.
csv.field_size_limit(max(csv.field_size_limit(), streams.BLOCK_BYTES))


def _cells(line: str, delimiter: str) -> list[str]:
    if delimiter == SPACES:
        return line.split()
    return next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])


def _first_lines(file: Path) -> list[str]:
    lines: list[str] = []
    with streams.open_text(file) as stream:
        for line in islice(iter(partial(stream.readline, streams.BLOCK_BYTES), ""), HEADER_WITHIN_ROWS):
            if len(line) == streams.BLOCK_BYTES:
                raise GclError(
                    f"{file.name} has a line of over {streams.BLOCK_BYTES:,} characters, which is the limit."
                )
            lines.append(line)
            if sum(map(len, lines)) > streams.BLOCK_BYTES:
                break
    return lines


def is_networkx_list(file: Path) -> bool:
    rows = (line for line in _first_lines(file) if line.strip() and not line.startswith(COMMENT_MARKS))
    return bool(re.fullmatch(NETWORKX_EDGE, next(rows, "").strip()))


def _edge_list_names(cells: list[str], keys: Keys) -> list[str]:
    """A third number is by custom the weight, unless it is as large as a timestamp. A fourth is the time."""
    roles: dict[int, str | None] = {}
    for position, cell in enumerate(cells[2:4], 2):
        if re.fullmatch(r"\d+\.?\d*(e[-+]?\d+)?", cell.strip()):
            role = "time" if float(cell) >= EPOCH_FROM else "weight" if position == 2 else None
            roles[position] = role if role not in roles.values() else None
    return [*keys.names, *(roles.get(position) or f"column {position + 1}" for position in range(2, len(cells)))]


@dataclass
class Delimited:
    """Attributes:
    top_lines: how many lie above the first row, the header included.
    """

    file: Path
    keys: Keys
    delimiter: str
    names: list[str]
    top_lines: int
    has_header: bool
    skipped: list[str] = field(default_factory=list)

    @classmethod
    def find(cls, file: Path, keys: Keys) -> Delimited:
        """An edge list may lack a header."""
        lines = _first_lines(file)
        for number, line in enumerate(lines, 1):
            # Prose in a comment could hold the names too, so spaces do not count there.
            spaces = "" if line.startswith(COMMENT_MARKS) or set(line) & set(",;|") else SPACES
            for delimiter in (*sorted(DELIMITERS, key=line.count, reverse=True), *spaces):
                for names in (_cells(line, delimiter), _cells(line.lstrip("#% "), delimiter)):
                    if keys.are_among(names) and (delimiter != SPACES or _spaced_alike(names, lines[number:])):
                        return cls(file, keys, delimiter, names, number, True)
        rows = (number for number, line in enumerate(lines) if line.strip() and not line.startswith(COMMENT_MARKS))
        if keys.of_edges and (number := next(rows, -1)) >= 0:
            delimiter = max(",;|", key=lines[number].count)
            delimiter = delimiter if delimiter in lines[number] else _blank_delimiter(lines[number:])
            if len(cells := _cells(lines[number], delimiter)) > 1:
                return cls(file, keys, delimiter, _edge_list_names(cells, keys), number, False)
        raise keys.absent(file.name, lines[0] if lines else None)

    def read(self) -> Table:
        if self._is_empty():
            return self._table(pa.table([pa.array([], pa.string())] * len(self.names), names=self.names))
        with self._explaining():
            table = self._table(self._parsed())
        if not self.has_header:
            self._check_first_row_is_an_edge(table)
        return self._without_repeated_headers(table)

    def _parsed(self) -> pa.Table:
        """Reading a file whole uses every core."""
        stream = streams.open_bytes(self.file)
        if not is_gzipped(self.file) and spill.fits_in_memory(self.file.stat().st_size, spill_first=True):
            return pyarrow.csv.read_csv(stream, **self._options())
        reader = pyarrow.csv.open_csv(stream, **self._options())
        return spooled(reader, reader.schema, self.file.name)

    def batches(self) -> Iterator[Table]:
        if self._is_empty():
            return
        start = 0
        with self._explaining():
            for batch in pyarrow.csv.open_csv(streams.open_bytes(self.file), **self._options()):
                table = self._table(pa.Table.from_batches([batch]))
                yield self._without_repeated_headers(replace(table, records=np.arange(start, start + len(table))))
                start += len(table)

    def _options(self) -> dict[str, Any]:
        def on_ragged(row: Any) -> str:
            self.skipped.append(row.text)
            return "skip" if self._holds_nothing(row.text) else "error"

        spaced = self.delimiter == SPACES
        names = [str(position) for position in range(1 if spaced else len(self.names))]
        return {
            "read_options": pyarrow.csv.ReadOptions(
                skip_rows=self.top_lines, column_names=names, block_size=streams.BLOCK_BYTES
            ),
            "parse_options": pyarrow.csv.ParseOptions(
                delimiter=NO_DELIMITER if spaced else self.delimiter,
                quote_char=False if spaced else '"',
                newlines_in_values=not spaced,
                invalid_row_handler=on_ragged,
            ),
            "convert_options": pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
        }

    def _holds_nothing(self, line: str) -> bool:
        return not line.replace(self.delimiter, "").strip() or bool(re.match(LATER_COMMENT, line.lstrip()))

    def _table(self, data: pa.Table) -> Table:
        if self.delimiter == SPACES and data.num_columns < len(self.names):
            data = self._split_at_spaces(data[0])
        lines_above = self.top_lines - self.has_header
        remarks = [f"skipped {lines_above} lines above the {'header' if self.has_header else 'edges'}"] * bool(
            lines_above
        )
        remarks += [] if self.has_header else [f"there is no header, so the columns are {', '.join(self.names)}"]
        remarks += [f"skipped {len(self.skipped)} blank lines and comments"] if self.skipped else []
        data = data.rename_columns(self.names)
        return Table(self.file.name, data, False, self._place, remarks=remarks, semicolons=self.delimiter == ";")

    def _without_repeated_headers(self, table: Table) -> Table:
        """As files that were joined end to end have them, perhaps with a byte-order mark."""
        columns = table.data.columns
        if not self.has_header or pc.index(columns[-1], self.names[-1]).as_py() < 0:
            return table
        is_header = np.ones(len(table), bool)
        for column, name in zip(columns, self.names, strict=True):
            is_header &= mask(pc.equal(pc.utf8_trim(column, '\ufeff" '), name.strip()))
        table.remarks.extend([f"skipped {is_header.sum()} repeats of the header"] if is_header.any() else [])
        return table.filter(~is_header)

    def _split_at_spaces(self, lines: pa.ChunkedArray) -> pa.Table:
        lines = pc.ascii_trim_whitespace(lines)
        if (empty := matches(lines, f"^$|{LATER_COMMENT}")).any():
            self.skipped += lines.filter(empty).to_pylist()
            lines = lines.filter(~empty)
        cells = pc.ascii_split_whitespace(lines)
        if not mask(pc.equal(pc.list_value_length(cells), len(self.names))).all():
            raise pa.ArrowInvalid("The lines differ in their number of cells.")
        return pa.table([pc.list_element(cells, position) for position in range(len(self.names))], names=self.names)

    def _check_first_row_is_an_edge(self, table: Table) -> None:
        """It might be a header with other names. Those are no numbers, and do not come again."""
        ends = [table[name] for name in self.keys.names]
        first = [end[0].as_py() for end in ends]
        if all(re.fullmatch(INTEGER, cell.strip()) for cell in first):
            return
        comes_again = [pc.any(pc.is_in(end[1:], pa.array(first))).as_py() for end in ends]
        if not any(comes_again):
            raise self.keys.absent(self.file.name, _first_lines(self.file)[self.top_lines])

    def _is_empty(self) -> bool:
        return next(self._records(), None) is None

    def _records(self) -> Iterator[tuple[int, list[str]]]:
        """Each record with its line. This is slow, and serves only to word an error."""
        with streams.open_text(self.file) as stream:
            lines = islice(iter(partial(stream.readline, streams.BLOCK_BYTES), ""), self.top_lines, None)
            if self.delimiter == SPACES:
                numbered = enumerate(lines, self.top_lines + 1)
                yield from ((number, line.split()) for number, line in numbered if not self._holds_nothing(line))
                return
            reader = csv.reader(lines, delimiter=self.delimiter)
            for cells in reader:
                if len(cells) == len(self.names) or not self._holds_nothing(self.delimiter.join(cells)):
                    yield self.top_lines + reader.line_num, cells

    def _place(self, record: int) -> str:
        line, _ = next(islice(self._records(), record, None))
        return f"line {line}"

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except pa.ArrowInvalid as error:
            if "straddl" in str(error):
                raise GclError(
                    f"{self.file.name} has an unclosed quote, or a row of over {streams.BLOCK_BYTES:,} bytes."
                ) from None
            for line, cells in self._records():
                if len(cells) != len(self.names) and not self.has_header and line <= HEADER_WITHIN_ROWS:
                    raise self.keys.absent(self.file.name, _first_lines(self.file)[0]) from None
                if len(cells) != len(self.names):
                    quoting = "" if self.delimiter == SPACES else f", or quote values that contain {self.delimiter!r}"
                    raise GclError(
                        f"{self.file.name}, line {line}: {len(cells)} cells, but the header has {len(self.names)}. "
                        f"Remove the line{quoting}."
                    ) from None
            raise


def _spaced_alike(names: list[str], later_lines: list[str]) -> bool:
    """A title that happens to hold the names is not followed by rows of as many words."""
    row = next((line for line in later_lines if line.strip()), None)
    return row is None or len(row.split()) == len(names)


def _blank_delimiter(lines: list[str]) -> str:
    """Tabs alone, if every line has as many, since the cells may then hold spaces."""
    tabs = {line.count("\t") for line in lines if line.strip() and not line.startswith(COMMENT_MARKS)}
    return "\t" if len(tabs) == 1 and tabs != {0} else SPACES
